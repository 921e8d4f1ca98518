"""The rivals that call a list of models in turn, until an answer's score passes its threshold."""

from functools import cache
from itertools import combinations
from math import comb

import numpy as np

from gar.estimators.judge import Belief
from gar.estimators.regression import expit
from gar.frontier import Curve, pareto
from gar.policies import Backtest
from gar.policies.price import SWEPT
from gar.policies.result import Calls
from workbench.rivals.arena import Arena, Outcomes, weigh

MAX_PLANS = 20_000  # a larger pool gets fewer thresholds
MAX_TASKS = 30  # any smaller datasets count as one
BORROWED = (30, 300, 3000)  # how many queries' worth of the whole log a dataset's search leans on
CONFIDENCES = expit(np.arange(-5, 16, 0.1))  # token probabilities crowd near 1


def answer_scores(backtest: Backtest) -> np.ndarray:
    """For each query and model, our judge's out-of-fold chance that the answer is right, from it alone."""
    assert backtest.judge is not None and backtest.fold is not None
    n, scores = len(backtest), np.empty_like(backtest.prediction.p)
    before = Belief.before(backtest.prediction.p, backtest.prediction.tokens, backtest.fold)
    for model in range(len(backtest.pool)):
        answers = backtest.answers.at((slice(None), model))
        after = backtest.judge.update(before, np.full(n, model), answers, np.zeros(n, bool))
        scores[:, model] = expit(after.logit[:, model])
    return scores


def frugal_gpt(arena: Arena) -> "Lists":
    """Up to three models, with a list for each dataset as far as that helps."""
    count = int(np.clip((MAX_PLANS / max(comb(len(arena.home), 3), 1)) ** 0.5, 3, 20))
    thresholds = np.sin(np.linspace(0, np.pi / 2, count + 2)[1:-1]) ** 2
    rank = (-np.bincount(arena.task)).argsort(kind="stable").argsort()
    levels = np.searchsorted(thresholds, answer_scores(arena.backtest))
    return Lists(arena, levels, 3, rank[arena.task].clip(max=MAX_TASKS))


def confidence_threshold(arena: Arena) -> "Lists":
    """One pair of models and one threshold. An answer with no confidence counts as the least sure."""
    assert arena.backtest.log.confidence is not None
    levels = np.searchsorted(CONFIDENCES, np.nan_to_num(arena.backtest.log.confidence))
    return Lists(arena, levels, 2, np.zeros_like(arena.task))


class Lists:
    """For each fold, task and price, the plan that does best on the other folds.

    A plan is a list of `models`, and for each but the last a bar: the next is called if the answer's level
    is at most that. Every plan is tried whose list runs from less energy to more.
    """

    def __init__(self, arena: Arena, levels: np.ndarray, calls: int, task: np.ndarray) -> None:
        self.arena, self.levels, self.task = arena, levels, task
        self._shape: tuple[int, ...] = len(arena.tests), task.max() + 1
        self._group = np.ravel_multi_index((arena.fold, task), self._shape)
        models, bars, sums = [], [], []
        by_cost = arena.backtest.prediction.energy_wh.mean(axis=0).argsort().tolist()
        for size in range(1, calls + 1):
            grid = np.array(list(np.ndindex((levels.max() + 1,) * (size - 1))), dtype=int)
            for listed in combinations(by_cost, size):
                models.append(np.tile([*listed, *[-1] * (calls - size)], (len(grid), 1)))
                bars.append(np.pad(grid, [(0, 0), (0, calls - size)], constant_values=-1))
                sums.append(self._sums(listed))
        self.models, self.bars = np.vstack(models), np.vstack(bars)
        self.plan = self._search(np.concatenate(sums, axis=-1))

    def calls(self, point: int) -> Calls:
        """What each query does under its plan for the swept price with that index."""
        n, plan = len(self.task), self.plan[self.arena.fold, self.task, point]
        models = self.models[plan]
        goes_on = np.take_along_axis(self.levels, models[:, :-1], axis=1) <= self.bars[plan]
        final = goes_on.cumprod(axis=1).sum(axis=1)
        choice = np.where(np.arange(models.shape[1]) <= final[:, None], self.arena.home[models], -1)
        return Calls(choice, np.full(choice.shape, np.inf), final, np.zeros(n, bool))

    def curves(self) -> tuple[Curve, Curve]:
        """As published, and informed: twice the task's usual carbon gets the plan for twice the price."""
        arena, task = self.arena, self.task
        _, distinct, same = np.unique(self.plan, axis=2, return_index=True, return_inverse=True)
        runs = [arena.backtest.score_calls(self.calls(point)) for point in distinct]
        correct, carbon_g = np.stack([(run.correct, run.carbon_g) for run in runs], axis=2)[
            :, :, same.ravel()
        ]
        carbon = arena.our_carbon.sum(axis=1) + 1e-30
        relative = carbon / (np.bincount(task, carbon) / np.bincount(task))[task]
        point = np.searchsorted(np.sqrt(SWEPT[1:] * SWEPT[:-1]), relative[:, None] * SWEPT)
        informed = (np.take_along_axis(one, point, axis=1) for one in (correct, carbon_g))
        return Outcomes(correct, carbon_g).curve(), Outcomes(*informed).curve()

    def _sums(self, listed: tuple[int, ...]) -> np.ndarray:
        """Right answers and energy, of shape (2, folds, tasks, this list's plans)."""
        Y, E, count = self.arena.correct, self.arena.energy, self.levels.max() + 1
        total, cell, shape = np.zeros((2, *self._shape)), self._group, self._shape
        for step, model in enumerate(listed):
            gain = Y[:, model] - Y[:, listed[step - 1]] if step else Y[:, model]
            if step:
                cell, shape = cell * count + self.levels[:, listed[step - 1]], (*shape, count)
                total = total[..., None]
            added = np.array(
                [np.bincount(cell, one, np.prod(shape)).reshape(shape) for one in (gain, E[:, model])]
            )
            for axis in range(3, added.ndim):
                added = added.cumsum(axis=axis)
            total = total + added
        return total.reshape(2, *self._shape, -1)

    def _search(self, sums: np.ndarray) -> np.ndarray:
        """How much each task borrows from the others is cross-validated within the training folds."""
        folds, sizes = range(len(self.arena.tests)), np.bincount(self.arena.fold)

        @cache
        def best(left_out: frozenset[int], borrowed: float) -> np.ndarray:
            train = [k for k in folds if k not in left_out]
            own = sum(sums[:, k] for k in train)
            pooled = np.sum(own, axis=1, keepdims=True) / sizes[train].sum()
            return np.array([_best_plans(*one) for one in (own + borrowed * pooled).swapaxes(0, 1)])

        def worth(k: int, borrowed: float) -> float:
            plans = {j: best(frozenset({j, k}), borrowed)[None] for j in folds if j != k}
            scored = [np.take_along_axis(sums[:, j], plan, axis=2) for j, plan in plans.items()]
            right, energy = np.sum(scored, axis=(0, 2))
            return weigh(right - SWEPT * energy)

        options = BORROWED if sums.shape[2] > 1 else BORROWED[:1]
        return np.array([best(frozenset({k}), max(options, key=lambda b: worth(k, b))) for k in folds])


def _best_plans(right: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """For each swept price."""
    low, high = energy.argmin(), right.argmax()
    slope = (right[high] - right[low]) / max(energy[high] - energy[low], 1e-30)
    # No plan below the line from the cheapest to the most accurate is best at any price.
    kept = np.flatnonzero(
        (right - right[low] >= slope * (energy - energy[low]) - 1e-6) & (energy <= energy[high])
    )
    kept = np.union1d(kept, [low, high])
    kept = kept[pareto(right[kept], energy[kept])]
    return kept[(right[kept] - SWEPT[:, None] * energy[kept]).argmax(axis=1)]
