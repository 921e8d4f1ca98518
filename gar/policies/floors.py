"""The searches for accuracy floors: one for all queries, or GAR-Target's one for each dataset."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gar.policies.backtest import Backtest, numbered_tags
from gar.policies.caps import with_shadow_prices
from gar.policies.dispatch import Dispatcher

STEPS = 12
SCAN = np.linspace(0, 1, 21).tolist()
MIN_QUERIES = 20  # a smaller dataset gets the pooled floor


class Step(NamedTuple):
    low: float
    high: float
    tau: float
    accuracy: float


class Search(NamedTuple):
    tau: float
    accuracy: float
    aim: float
    path: list[Step]

    @property
    def reached(self) -> bool:
        return self.accuracy >= self.aim - 1e-12


def accuracy_at(backtest: Backtest, policy: Any, tau: float, guarded: bool = False) -> float:
    """The guards of region caps and of the bill take requests one at a time, so unless it is `guarded`, only
    their starting prices hold those limits.
    """
    policy = with_shadow_prices(replace(policy, tau=tau), backtest.estimates)
    if guarded or not _limited(backtest, policy):
        return float(backtest.replay(policy).correct.mean())
    dispatcher = Dispatcher(policy, backtest.choices, backtest.judge).without_controllers()
    return float(policy.play(backtest, dispatcher).correct.mean())


def _limited(backtest: Backtest, policy: Any) -> bool:
    return bool(backtest.choices.capped or policy.max_cost)


def best_reachable(backtest: Backtest, policy: Any) -> tuple[float, float]:
    """The lowest floor with the best accuracy that any floor gives, and that accuracy."""
    accuracies = [accuracy_at(backtest, policy, tau) for tau in SCAN]
    return SCAN[int(np.argmax(accuracies))], max(accuracies)


def search_floor(
    backtest: Backtest, policy: Any, aim: float, top: tuple[float, float] | None = None
) -> Search:
    """Bisect for a low floor that reaches `aim`. If none does, give the floor that comes nearest.

    Accuracy need not rise with the floor, so the top of the bracket is always a floor seen to reach the aim.
    It starts at `top`, which is what `best_reachable` gives.
    """
    low, (high, reached), path = 0.0, top or best_reachable(backtest, policy), []
    highest = high
    if (at_zero := accuracy_at(backtest, policy, 0.0)) >= aim:
        high, reached, path = 0.0, at_zero, [Step(low, high, 0.0, at_zero)]
    for _ in range(STEPS if reached >= aim > at_zero else 0):
        tau = (low + high) / 2
        path.append(Step(low, high, tau, accuracy := accuracy_at(backtest, policy, tau)))
        if accuracy >= aim:
            high, reached = tau, accuracy
        else:
            low = tau
    if _limited(backtest, policy):  # the router with its guards has the last word
        steps = {min(high + rise, highest) for rise in [0, *np.geomspace(0.002, 1, 10).tolist()]}
        tried = {}
        for tau in sorted(steps):
            tried[tau] = accuracy_at(backtest, policy, tau, guarded=True)
            if tried[tau] >= aim:
                break
        high, reached = max(tried.items(), key=lambda item: item[1])
    return Search(high, reached, aim, path)


def search_floors(backtest: Backtest, policy: Any, target: float) -> tuple[dict[str, Search], Search]:
    """A search for each dataset and a pooled one. Each aims at the same share of its best accuracy.

    That share is the macro-accuracy `target` over the mean of the datasets' best accuracies.
    """
    tags, task = numbered_tags(backtest.dataset)
    parts = {tag: backtest[task == i] for i, tag in enumerate(tags)}
    best = {tag: best_reachable(part, policy) for tag, part in parts.items()}
    share = target / max(float(np.mean([accuracy for _, accuracy in best.values()])), 1e-12)
    searches = {
        tag: search_floor(part, policy, share * best[tag][1], best[tag])
        for tag, part in parts.items()
        if len(part) >= MIN_QUERIES
    }
    top = best_reachable(backtest, policy)
    return searches, search_floor(backtest, policy, share * top[1], top)
