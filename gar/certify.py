"""The search for the highest carbon price that still keeps an accuracy promise."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import betaincinv

from gar.certificate import Certificate, conditions
from gar.dispatch import best
from gar.evidence import Evidence
from gar.policies import Price, from_settings
from gar.settings import DEFAULT_KEEP, GarSettings
from gar.tolls import tolled, with_tolls

# Fixed before any data is seen. Testing them in order and stopping at the first failure spends the
# confidence only once (fixed-sequence testing). Accuracy is not monotone in the price, so no bisection.
PRICES = np.r_[1e-4, 1e-3, np.geomspace(0.004, 4, 120), 8, 16, 50, 1000].tolist()
MOST_QUERIES = 10_000_000


def lower_bound(mean: np.ndarray, square: np.ndarray, n: float, confidence: float) -> np.ndarray:
    """A lower confidence bound on the mean of values from 0 to 1, given their mean and mean square.

    This is Gaffke's bound, with a beta distribution matched to its two moments. It counts one unseen worst
    case, so a few lucky queries certify nothing, and for marks of 0 or 1 it is exactly Clopper-Pearson.

    >>> round(float(lower_bound(np.array(1.0), np.array(1.0), 59, 0.95)), 3)
    0.95
    """
    if confidence == 0.5:
        return mean
    centre = (mean * n / (n + 1)).clip(1e-12)
    variance = (square * n / (n + 1) - centre**2).clip(1e-18) / (n + 2)
    size = centre * (1 - centre) / variance - 1
    return betaincinv(centre * size, (1 - centre) * size, 1 - confidence)


class Promise:
    """The test of one target: paired differences, the pick's mark less what is owed on that query.

    With `keep`, what is owed is that share of a model's mark. The log cannot say for sure which model is
    best, so the test must pass against every one. A test that needs all to pass needs no correction.
    """

    def __init__(self, marks: np.ndarray, settings: GarSettings) -> None:
        self.confidence = settings.confidence
        if settings.accuracy is None:
            self.most_owed = settings.keep or DEFAULT_KEEP
            self.owed, self.span = self.most_owed * marks, 1 + self.most_owed
        else:
            self.most_owed = settings.accuracy
            self.owed, self.span = np.full((len(marks), 1), settings.accuracy), 1.0
        self._rest = self.most_owed - self.owed
        self._rest_mean, self._rest_square = self._rest.mean(axis=0), (self._rest**2).mean(axis=0)
        self.target = float(self.owed.mean(axis=0).max())

    def margin(self, correct: np.ndarray, n: float | None = None) -> float:
        """The lower bound on accuracy less the target. With `n`, as if there were that many such queries."""
        mean = correct.mean() + self._rest_mean
        square = (correct @ correct + 2 * correct @ self._rest) / len(correct) + self._rest_square
        bound = lower_bound(mean / self.span, square / self.span**2, n or len(correct), self.confidence)
        return float(bound.min() * self.span - self.most_owed) + 1e-12


def certify(evidence: Evidence, settings: GarSettings, fitted: Evidence | None = None) -> Certificate:
    """Raise the price until the target cannot be shown, for requests with or without tags and times.

    `fitted` holds the final estimators' forecasts of their own log. They prove nothing, but can veto a price:
    where queries look alike, some folds keep the better model at a price that moves all traffic off it.
    """
    log = evidence.log
    workloads = [
        evidence.workload(settings, tags, hourly)
        for tags in (True, False)[: 1 + (evidence.untagged is not None)]
        for hourly in (True, False)[: 1 + (log.queries.timestamp is not None)]
    ]
    promise, policy = Promise(log.correct, settings), from_settings(Price, settings, price=0.0)
    offers = [policy.offer(workload.estimates) for workload in workloads]

    passed = []
    for step, price in enumerate(PRICES):
        policy = replace(policy, price=price)
        if step < 3 or step % 6 == 0:  # tolls change little from one price to the next
            policy = with_tolls(policy, workloads[0].estimates)
        picks = (
            best(tolled(o, policy, w.estimates), w.estimates) for o, w in zip(offers, workloads, strict=True)
        )
        if any(promise.margin(w.marks(choice)) < 0 for w, choice in zip(workloads, picks, strict=True)):
            break
        passed.append(policy)

    # Tolls move as requests come, which the search left out. So the router itself has the last word.
    certified, shown = None, None
    own = [] if fitted is None else [fitted.workload(settings, tags) for tags in (True, False)]
    for candidate in reversed(passed or [policy]):
        final = with_tolls(replace(candidate, tolls=None), workloads[0].estimates)
        marks = [workload.replay(final).correct for workload in workloads]
        reached = (workload.replay(final).correct.mean() >= promise.target - 1e-12 for workload in own)
        if passed and min(map(promise.margin, marks)) >= 0 and all(reached):
            certified, shown = candidate.price, marks[0]
            break

    more = None
    if shown is None:
        shown = marks[0]
        sizes = np.geomspace(len(log), max(MOST_QUERIES, len(log)), 400)
        enough = next((n for n in sizes if min(promise.margin(m, n) for m in marks) >= 0), None)
        more = None if enough is None else int(np.ceil((enough - len(log)) / 10) * 10)

    accuracies = log.correct.mean(axis=0)
    tags = Counter(tag for tag in ([] if log.queries.dataset is None else log.queries.dataset) if tag)
    return Certificate(
        price=certified,
        target=promise.target,
        confidence=settings.confidence,
        queries=len(log),
        accuracy=float(shown.mean()),
        bound=promise.target + promise.margin(shown),
        best_model=log.models[accuracies.argmax()],
        best_accuracy=float(accuracies.max()),
        keep=promise.most_owed if settings.accuracy is None else None,
        more_queries=more,
        task_mix={tag: count / tags.total() for tag, count in sorted(tags.items())},
        conditions=conditions(workloads[0].choices, settings),
    )
