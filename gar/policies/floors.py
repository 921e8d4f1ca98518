"""The searches for accuracy floors: one for all queries, or GAR-Target's one for each dataset."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gar.policies.backtest import Backtest, numbered_tags
from gar.policies.bill import with_dollar_price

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


def accuracy_at(backtest: Backtest, policy: Any, tau: float) -> float:
    policy = with_dollar_price(replace(policy, tau=tau), backtest.estimates)
    return float(backtest.replay(policy).correct.mean())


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
    if (at_zero := accuracy_at(backtest, policy, 0.0)) >= aim:
        return Search(0.0, at_zero, aim, [Step(low, high, 0.0, at_zero)])
    for _ in range(STEPS if reached >= aim else 0):
        tau = (low + high) / 2
        path.append(Step(low, high, tau, accuracy := accuracy_at(backtest, policy, tau)))
        if accuracy >= aim:
            high, reached = tau, accuracy
        else:
            low = tau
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
