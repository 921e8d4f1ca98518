"""The search for the highest carbon price that still keeps an accuracy promise."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from gar.policies.backtest import Backtest
from gar.policies.caps import with_shadow_prices
from gar.policies.certificate import Certificate, PairedTest
from gar.policies.dispatch import NOISE
from gar.policies.path import picks_by_price
from gar.policies.result import Result

# Fixed before any data is seen. Testing them in order and stopping at the first failure spends the
# confidence only once (fixed-sequence testing). Accuracy is not monotone in the price, so no bisection.
TESTED = np.r_[1e-4, 1e-3, np.geomspace(0.004, 4, 120), 8, 16, 50, 1000].tolist()
MOST_QUERIES = 10_000_000
AMPLE = 6  # advice asks for this many times the least that could do, since estimates need queries too
MIN_TASK = 100  # the queries that a task needs for a price of its own


class Shown(NamedTuple):
    certificate: Certificate
    runs: dict[Backtest, Result]  # of the last price that was tried, in each of `cases_of`


def certify(policy: Any, backtest: Backtest, most: float = np.inf, candidates: Any = None) -> Shown:
    """Raise the price of a `Price` until the target cannot be shown, for requests with or without tags.

    The final estimators' predictions of their own log prove nothing, but can veto a price: where queries
    look alike, some folds keep the better model at a price that moves all traffic off it.

    `candidates` is the policy at each price that has passed, from one that walks the prices itself.
    """
    log, test, cases = backtest.log, paired_test(policy, backtest), cases_of(backtest)
    passed = list(candidates or _walk(policy, backtest, most, cases))

    # Controllers move as requests come, which the walk left out. So the router itself has the last word.
    own = [] if backtest.in_sample is None else [backtest.final(), backtest.final().untagged()]
    certified = None
    for price in reversed(passed or TESTED[:1]):
        candidate = candidates[price] if candidates else policy.replace(price=price, shadow_prices=None)
        candidate = with_shadow_prices(candidate, backtest.estimates)
        runs, scores = {}, []
        for case in dict.fromkeys([backtest, *cases]):
            runs[case] = case.replay(candidate)
            scores.append(runs[case].correct)
            if price in passed[1:] and test.margin(scores[-1]) < 0:
                break  # the lowest price has all its scores, for the advice below
        reached = (case.replay(candidate).correct.mean() >= test.target - NOISE for case in own)
        if passed and min(map(test.margin, scores)) >= 0 and all(reached):
            certified = price
            break

    accuracies, prices = log.correct.mean(axis=0), policy.safeguards.task_prices if policy.safeguards else {}
    tags = Counter(tag for tag in ([] if log.queries.dataset is None else log.queries.dataset) if tag)
    today = policy.keeps_today
    certificate = Certificate(
        price=certified,
        target=test.target,
        confidence=policy.confidence,
        queries=len(log),
        accuracy=float(scores[0].mean()),
        bound=test.target + test.margin(scores[0]),
        best_model=log.models[accuracies.argmax()],
        best_accuracy=float(accuracies.max()),
        keep=test.most_owed if policy.accuracy is None else None,
        today=backtest.choices.today_name if today else None,
        stays=today and test.most_owed <= 1 and not backtest.choices.not_today.all(),
        more_queries=None if certified or candidates else _more_queries(policy, backtest, scores),
        task_mix={tag: count / tags.total() for tag, count in sorted(tags.items())},
        tasks=backtest.by_task(scores[0], today) if tags else {},
        certified_tasks=sorted(tag for tag in tags if certified and prices.get(tag.casefold())),
        conditions=policy.replace(certificate=None).conditions(backtest.choices),
    )
    return Shown(certificate, {case: runs[case] for case in cases})


def task_prices(policy: Any, backtest: Backtest, most: float) -> dict[str, float]:
    """The highest price that each task with enough queries passes on its own, or 0 if there is none."""
    if backtest.log.queries.dataset is None:
        return {}
    tags = np.array([(tag or "").casefold() for tag in backtest.log.queries.dataset], dtype=object)
    large = sorted(tag for tag, count in Counter(tags).items() if tag and count >= MIN_TASK)
    parts = ((tag, backtest[tags == tag]) for tag in large)
    return {tag: max(_walk(policy, part, most, cases_of(part)), default=0.0) for tag, part in parts}


def paired_test(policy: Any, backtest: Backtest) -> PairedTest:
    return PairedTest(backtest.reference(policy.keeps_today), policy.keep, policy.accuracy, policy.confidence)


def cases_of(backtest: Backtest) -> list[Backtest]:
    """With and without tags, at the grid's mean. The hour can only raise a request's predicted accuracy."""
    untimed = backtest.untimed()
    return [untimed] if backtest.bare is None else [untimed, untimed.untagged()]


def _walk(policy: Any, backtest: Backtest, most: float, cases: list[Backtest]) -> list[float]:
    """The prices that pass, up to the first that does not, or to `most`."""
    test, cells = paired_test(policy, backtest), np.arange(len(backtest)) * len(backtest.choices)
    prices, estimates = [one for one in TESTED if one <= most], [case.estimates[:] for case in cases]
    for step, picks in enumerate(picks_by_price(policy, backtest.estimates, estimates, prices)):
        if any(test.margin(backtest.correct.take(cells + choice)) < 0 for choice in picks):
            return prices[:step]
    return prices


def _more_queries(policy: Any, backtest: Backtest, scores: list[np.ndarray]) -> int | None:
    """About how many more queries would certify a price; None if the target is out of reach."""
    test, n = paired_test(policy, backtest), len(backtest)
    sizes = np.geomspace(10, MOST_QUERIES, 400)

    def enough(scores: list[np.ndarray]) -> float:
        return next((size for size in sizes if min(test.margin(one, size) for one in scores) >= 0), np.inf)

    # A short log also gives poor estimates. With more queries, they come to know at least the best model.
    means = np.broadcast_to(
        backtest.choices.spread(backtest.log.correct).mean(axis=0), backtest.correct.shape
    )
    alone = backtest.believing(p=means).replay(policy.replace(price=TESTED[0], shadow_prices=None)).correct
    least = enough([alone])
    size = max(AMPLE * (least if least < np.inf else enough(scores)), 2 * n)
    return None if size == np.inf else int(np.ceil((size - n) / 10) * 10)
