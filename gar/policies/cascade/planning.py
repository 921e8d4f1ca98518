"""Fits a cascade's `Plan` for one carbon price, by playing it out on a backtest."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gar.estimators.regression import expit
from gar.policies.backtest import Backtest
from gar.policies.cascade.chains import LATE, NO_CUT, TERMS, Chains, Plan, Prospects
from gar.policies.cascade.planner import Planner
from gar.policies.dispatch import RUN, least_price

PATHS = 4000  # random orders of calls, along which the bonus is learnt
TRUST = 0.25  # a reward is this much the judge's opinion, which is steadier, and for the rest the real score
OWN = 30.0  # the ridge penalty on what one model's bonus does not share with the others'


class _End(NamedTuple):
    """How some chains ended."""

    reward: np.ndarray  # less the price of the calls from here on
    cut: np.ndarray
    scores: np.ndarray  # (queries, models): the reward that each model's whole answer would have had


def planned(policy: Any, backtest: Backtest) -> Any:
    """The policy with a plan for its price."""
    calls = min(policy.max_calls, len(backtest.choices.first_of))
    policy = policy.replace(plan=Plan(calls, 0.0 if policy.max_cut and calls > 1 else NO_CUT))
    if calls > 1:
        policy = policy.replace(plan=_Game(policy, backtest).with_bonus())
    return with_cut_price(policy, backtest)


def with_cut_price(policy: Any, backtest: Backtest) -> Any:
    """With the least price on cut final answers that keeps to `max_cut`, with a standard error to spare."""
    if not policy.max_cut:
        return policy
    game = _Game(policy, backtest)
    rows = np.arange(len(backtest))[:: -(-len(backtest) // 4000)]
    chains, spare = game.chains[rows], np.sqrt(policy.max_cut * (1 / len(rows) + 1 / RUN))

    def enough(price: float) -> bool:
        chains.plan = replace(policy.plan, cut_price=price)
        return bool(game.play(chains, rows).cut.mean() <= max(policy.max_cut - spare, 0))

    price = 0.0 if enough(0.0) else least_price(enough, 0.001, 1000, 8)
    return policy.replace(plan=replace(policy.plan, cut_price=price))


class _Game:
    """A backtest at the level of models, with no regions or controllers."""

    def __init__(self, policy: Any, backtest: Backtest) -> None:
        self.policy, self.backtest = policy, backtest
        self.chains = Planner(policy, backtest.choices, backtest.judge).chains(backtest.estimates)

    def call(
        self, chains: Chains, rows: np.ndarray, model: np.ndarray, caps: np.ndarray
    ) -> tuple[Chains, Any]:
        """The chains after these calls, and what each call really cost."""
        at, backtest = (np.arange(len(rows)), model), self.backtest
        answers, cut = backtest.answers.at((rows, model)).under(caps[at])
        waited = self.policy.latency_ms and backtest.waited_ms(rows, model, caps[at]) / self.policy.latency_ms
        cost = chains.fixed[at] + chains.variable[at] * answers.tokens / chains.belief.expected[at].clip(1)
        return chains.after(model, answers, cut, waited), cost

    def play(self, chains: Chains, rows: np.ndarray) -> _End:
        """From where they stand, to their ends."""
        b, i, cut_price = chains.belief, np.arange(len(rows)), chains.plan.cut_price
        best, held = chains.in_hand(cut_price)
        scores = TRUST * expit(b.logit) + (1 - TRUST) * self.backtest.log.correct[rows]
        cut = ~b.whole[i, best] if chains.calls else np.ones(len(rows), dtype=bool)
        end = _End(np.where(cut, 0, scores[i, b.called[i, best] if chains.calls else 0]), cut, scores)
        if chains.calls < chains.plan.calls and len(rows):
            calls = chains.prospects(best, held)
            values = calls.worth - calls.penalty
            go_on = values.max(axis=1) > (held if chains.calls else -np.inf)
            after, cost = self.call(
                chains[go_on], rows[go_on], values[go_on].argmax(axis=1), calls.cap[go_on]
            )
            later = self.play(after, rows[go_on])
            end.reward[go_on], end.cut[go_on], end.scores[go_on] = (
                later.reward - cost,
                later.cut,
                later.scores,
            )
        return end

    def with_bonus(self) -> Plan:
        """What a call teaches, by regression along random orders of models, from the last call backwards.

        This is Longstaff and Schwartz's method for pricing an option.
        """
        plan, (n, models), rng = self.chains.plan, self.chains.fixed.shape, np.random.default_rng(0)
        paths = np.arange(min(PATHS, 2 * n * models))
        rows = paths * n // len(paths)
        order = np.argsort(rng.random((len(paths), models)) - (paths[:, None] % models == range(models)), 1)
        distinct, at = np.unique(rows, return_inverse=True)  # until the first call, a query's paths agree
        chains, path = self.chains[distinct], []
        for model in order.T[: plan.calls]:
            calls, p = chains.prospects(*chains.in_hand(plan.cut_price)), expit(chains.belief.logit[at])
            chains = self.call(chains[at], rows, model, calls.cap[at])[0]
            path.append((chains, Prospects(*(column[at, model] for column in calls)), p))
            at = paths

        weights = np.zeros((len(chains.judge.reading_), plan.calls, models, TERMS))
        possible = np.cumprod([call.penalty < LATE / 2 for _, call, _ in path], axis=0) > 0
        for step, (chains, call, p) in reversed(list(enumerate(path))):
            chains.plan = replace(plan, bonus=weights.tolist())
            end, relied = self.play(chains, rows), (paths, call.relies_on)
            # The luck of the answer that it would have had anyway is taken out, as a control variate.
            taught = (end.reward - call.plain - (end.scores[relied] - p[relied])).clip(-2, 2)
            terms = call.terms * possible[step, :, None]
            weights[:, step] = _ridge(terms, taught, chains.belief.fit, order[:, step], weights.shape)
        return replace(plan, bonus=weights.round(6).tolist())


def _ridge(X: np.ndarray, y: np.ndarray, fold: np.ndarray, model: np.ndarray, shape: Any) -> np.ndarray:
    """Weights for each fit and model, shrunk toward those that all models share."""
    fits, _, models, width = shape
    products = (X[:, :, None] * np.column_stack([X, y])[:, None]).reshape(len(X), -1)
    cell = fold % fits * models + model
    sums = np.stack([np.bincount(cell, one, fits * models) for one in products.T], 1)
    sums = sums.reshape(fits, models, width, width + 1)
    sums = sums.sum(axis=0) - sums * (np.arange(fits) < fits - 1)[:, None, None, None]
    gram, moment = sums[..., :-1], sums[..., -1:]
    shared = np.linalg.solve(gram.sum(axis=1) + np.eye(width), moment.sum(axis=1))[:, None]
    return (shared + np.linalg.solve(gram + OWN * np.eye(width), moment - gram @ shared))[..., 0]
