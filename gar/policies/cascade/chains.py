"""A cascade's one rule: take the action with the most expected accuracy, less the price of its carbon.

An action is to keep an answer in hand, or to call another model under a token cap. A call is worth its own
answer, and also what it teaches, since the cascade may go on. That second part is `Plan.bonus`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gar.estimators.judge import Belief, Judge
from gar.estimators.judge.answers import Answers
from gar.estimators.judge.cuts import NO_CAP, Cuts, cap
from gar.estimators.regression import expit

# As prices in right answers, each worse than the one before: to break a limit, to end on a cut answer where
# that is not allowed, and to call a model that may not be called.
LATE, NO_CUT, BARRED = 1e6, 1e8, 1e10
CUT_MARGIN = 0.05  # in right answers: what a cut is taken to lose, beyond its estimate
CALL_MARGIN = 0.005  # and the least that a call must be expected to teach, for that to count
AFTER_CUT = 0.6  # roughly what is left of a model's chance once another's answer has been cut
CLOSE = 0.15  # two actions whose worths differ by about this much are a close call
TERMS = 5


@dataclass(frozen=True)
class Plan:
    """What a cascade has learnt for one carbon price. `planning.planned` fits it."""

    calls: int  # the most for a request
    cut_price: float = NO_CUT  # in right answers: what ending on a cut answer costs, on top of being wrong
    bonus: list[list[list[list[float]]]] | None = None  # (fits, calls, models, TERMS)

    @cached_property
    def weights(self) -> np.ndarray | None:
        """The bonus as (calls, TERMS, fits, models)."""
        return None if self.bonus is None else np.array(self.bonus).transpose(1, 3, 0, 2).copy()


class Prospects(NamedTuple):
    """For each request and model, what a call would bring."""

    worth: np.ndarray  # the chain's expected accuracy, less the price of this call and of later ones
    penalty: np.ndarray  # to take off that: `LATE` or more, or else 0
    cap: np.ndarray  # infinite if there is none
    spent: np.ndarray  # the share of its tokens that it is expected to use, under that cap
    # `planning` fits the bonus from these three.
    plain: np.ndarray  # the worth if the call taught nothing, before its own price
    relies_on: Any  # the model whose answer that counts on
    terms: Any


@dataclass(slots=True)
class Chains:
    """Requests that have had the same number of calls. Arrays are (queries, models), unless they say."""

    judge: Judge
    plan: Plan
    belief: Belief
    fixed: np.ndarray  # a call's price in right answers: the part that no cap saves,
    variable: np.ndarray  # and the part that follows the answer's length
    barred: np.ndarray  # `BARRED`, or else 0
    wait: np.ndarray | None  # the p95 of a call, as a share of the latency limit
    left: np.ndarray  # (queries, 1): the share of that limit that is left
    least_cap: np.ndarray | None  # (models,), if any has one

    def __getitem__(self, rows: np.ndarray) -> "Chains":
        wait = None if self.wait is None else self.wait[rows]
        arrays = self.fixed[rows], self.variable[rows], self.barred[rows], wait, self.left[rows]
        return Chains(self.judge, self.plan, self.belief[rows], *arrays, self.least_cap)

    @property
    def calls(self) -> int:
        return self.belief.called.shape[1]

    def after(self, model: np.ndarray, answers: Answers, cut: np.ndarray, waited: Any) -> "Chains":
        """Once each request's `model` has answered, in this share of the latency limit."""
        belief, barred = self.judge.update(self.belief, model, answers, cut), self.barred.copy()
        barred[np.arange(len(model)), model] = BARRED
        left = self.left if self.wait is None else self.left - waited[:, None]
        arrays = self.fixed, self.variable, barred, self.wait, left
        return Chains(self.judge, self.plan, belief, *arrays, self.least_cap)

    def in_hand(self, cut_price: float) -> tuple[np.ndarray, np.ndarray]:
        """For each request: which of its calls gave the best answer, and that answer's worth."""
        b, rows = self.belief, np.arange(len(self.left))
        if not self.calls:
            return rows * 0, np.full(len(rows), -cut_price)
        worth = np.where(b.whole, expit(b.logit[rows[:, None], b.called]), -cut_price)
        best = worth.argmax(axis=1)
        return best, worth[rows, best]

    def prospects(self, best: np.ndarray, held: np.ndarray) -> Prospects:
        """`best` and `held` are from `in_hand`."""
        b, plan, rows, held = self.belief, self.plan, np.arange(len(held))[:, None], held[:, None]
        p, variable, penalty = expit(b.logit), self.variable * b.stretch, self.barred
        if (wait := self.wait) is not None:
            wait = wait * b.stretch
            penalty = penalty + LATE * wait * (wait > self.left)
        goes_on, after_cut = self.calls + 1 < plan.calls, None
        if goes_on:
            other, cost = self._next_best(AFTER_CUT * p - self.fixed - variable, penalty, wait)
            after_cut = p[rows, other], cost + self.fixed[rows, other], variable[rows, other]
        own, spent, caps = self._capped(p, variable, held, after_cut)
        cost = self.fixed + variable * spent
        alone = own - cost
        if plan.calls == 1:
            return Prospects(alone, penalty, caps, spent, own, None, None)

        # A call teaches most where what follows it is a close call.
        later: Any = -BARRED
        relies_on = b.called[rows, best[:, None]] if self.calls else 0
        if goes_on:
            other, later = self._next_best(alone, penalty, wait)
            later = alone[rows, other] - later
            relies_on = np.where(later > held, other, relies_on)
        rival, terms = np.maximum(held, later), np.ones((TERMS, *p.shape))
        plain, sure, new = np.maximum(own, rival), np.maximum(held, 0), np.maximum(own, 0)
        terms[1], terms[2] = own - rival, np.maximum(own, sure) - later
        terms[1:3] = np.exp(np.maximum(np.abs(terms[1:3]) * (-1 / CLOSE), -50))
        # What it would be worth to know for certain whether the new answer is right, or the one in hand.
        terms[3] = new + (1 - new) * np.maximum(rival, 0)
        terms[4] = sure + (1 - sure) * np.maximum(new, later)
        terms[3:] = 4 * (terms[3:] - np.maximum(plain, 0))
        terms *= rival > -LATE / 2
        if plan.weights is not None:
            bonus = np.add.reduce(terms * plan.weights[self.calls].take(b.fit, axis=1))
            alone = np.maximum(alone, np.minimum(plain + bonus, 1) - cost - CALL_MARGIN)
        relies_on = np.where(own >= rival, np.arange(p.shape[1]), relies_on)
        return Prospects(alone, penalty, caps, spent, plain, relies_on, terms.transpose(1, 2, 0))

    def _next_best(self, values: np.ndarray, penalty: np.ndarray, wait: Any) -> tuple[np.ndarray, np.ndarray]:
        """For each model, the best of the others, and that one's penalty if it were called afterwards."""
        rows, models = np.arange(len(values))[:, None], np.arange(values.shape[1])
        if wait is None:
            order = (values - penalty).argsort(axis=1)
            other = np.where(models == order[:, -1:], order[:, -2:-1], order[:, -1:])
            return other, penalty[rows, other]
        late = LATE * (wait[:, :, None] + wait[:, None] > self.left[:, :, None])
        penalties = penalty[:, None] + late + BARRED * np.eye(len(models))
        other = (values[:, None] - penalties).argmax(axis=2)
        return other, penalties[rows, models, other]

    def _capped(
        self, p: np.ndarray, variable: np.ndarray, held: np.ndarray, after_cut: Any
    ) -> tuple[Any, ...]:
        """Each call under its best cap: its expected accuracy, the share of tokens that it uses, and the cap.

        Where a cap cuts, the answer in hand stands, or another model is called. `after_cut` is that one's
        chance and the two parts of its price. Arrays are (caps, models, queries), which NumPy is quickest at.
        """
        b, sure = self.belief, np.maximum(held, 0)
        cuts = Cuts(*self.judge.cuts_.take(b.fit, axis=3))
        instead = _given(sure.T, cuts.other_odds) + (held - sure).T
        if after_cut is not None:
            chance, fixed, rest = (column.T for column in after_cut)
            instead = np.maximum(instead, _given(chance, cuts.other_odds) - fixed - rest * cuts.other_tokens)
        right = _given(p.T, cuts.own_odds)
        lost = cuts.share * (right + CUT_MARGIN - instead)
        expected, spent = b.expected.T, variable.T * cuts.spent
        # A whole answer could be followed up too, so to cut it is never a gain, whatever comes instead.
        total = np.maximum(lost, cuts.share * (right * (1 - instead) + CUT_MARGIN) / 2) + spent
        if self.least_cap is not None:
            total += BARRED * (cap(cuts.factor, cuts.power[0], expected) < self.least_cap[:, None])
        at = (total.argmin(axis=0) * p.size + np.arange(p.size).reshape(expected.shape)).T
        caps = cap(cuts.factor.take(at), cuts.power[0].T, expected.T)
        caps[caps >= NO_CAP] = np.inf
        return p - lost.take(at), cuts.spent.take(at), caps


def _given(p: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """A chance, once its odds are multiplied by a factor."""
    return factor / (factor + (1 / np.maximum(p, 1e-30, order="C") - 1))
