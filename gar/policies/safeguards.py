"""What keeps a certificate true when the traffic, the grid or the caller differs from the log."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np

from gar._utils.rows import greatest
from gar.data.pool import JOULES_PER_WH
from gar.policies.backtest import Backtest
from gar.policies.dispatch import NOISE, Offer, shadow_prices_of
from gar.policies.estimates import Estimates
from gar.policies.result import Result

FLAGGED = 0.008  # the share of requests like the log's that are taken for unlike it
UNUSUAL = 0.25  # the share of the log that counts as its unusual end
RIDGE = 1e-4  # differences between predicted accuracies of less than about its root are taken for noise


class Doubt(IntEnum):
    """Why a request goes to the most accurate model, whatever its estimates say."""

    NONE, PROMPT, TAG, DRIFT, TASK, OWED, LENGTH = range(7)

    def __str__(self) -> str:
        return (
            "",
            "the prompt is unlike those in the log",
            "the log has no query of this dataset",
            "recent traffic has drifted away from the log",
            "no saving could be certified for this dataset",
            "recent requests have given up all the accuracy that the promise allows",
            "recent answers are much longer or shorter than the log's",
        )[self]


@dataclass(frozen=True)
class Safeguards:
    """What was true of the log when a price was certified. The lists have an entry for each model.

    The price sets each request's predicted accuracy under these conditions. Today's grid then picks the least
    carbon that is no less accurate, so neither the grid nor the length of a request can lower it.
    """

    grams_per_wh: list[float]  # in its cleanest region, at the grid's mean
    unit_g: float
    by_zone: dict[str, float]  # the same grams for a watt-hour, in each region
    ranks: list[int]  # the highest serves a request that is in doubt
    unusual: float | None = None  # the novelty from which a prompt is among the log's most unusual
    unlike: float | None = None  # and from which it is unlike the log
    tags: list[str] | None = None  # None if a new tag is no surprise
    task_prices: dict[str, float] = field(default_factory=dict)  # a task's highest price; 0 if it has none
    owed: list[float] | None = None  # a pick owes [0] times the best model's predicted accuracy, plus [1]
    best: int = 0  # that model
    today: list[float] | None = None  # if these weights on all models' stand for today's, in that one's place
    inputs: list[float] | None = None  # the tokens of the log's median prompt, and of its longest

    @classmethod
    def of(cls, backtest: Backtest) -> Self:
        choices, log = backtest.choices, backtest.log
        mean = choices.grid.mean(choices.regions).take(choices.region) * (choices.pues / 1000)
        grams = [min(mean[choices.model == m], default=mean.max()) for m in range(len(choices.pool))]
        unit_g = choices.reference_wh * max(grams[m] for m in choices.model) + 1e-30

        # On an easy log all good models tie, and the largest of them is the best bet for anything else.
        behind = log.correct[:, [log.correct.mean(axis=0).argmax()]] - log.correct
        tied = behind.mean(axis=0) <= 2 * behind.std(axis=0) / np.sqrt(len(log))
        order = np.lexsort([log.correct.mean(axis=0), tied * [model.params_b for model in choices.pool]])

        novelty = backtest.prediction.novelty
        unusual, unlike = (None if novelty is None else _exceeded_by(novelty, s) for s in (UNUSUAL, FLAGGED))
        by_zone = {choices.places[r]: float(g) for r, g in zip(choices.region, mean, strict=True)}
        ranks, tags = np.argsort(order).tolist(), _known_tags(log.queries.dataset)
        inputs = np.quantile(log.queries.prompt_tokens(), [0.5, 1]).tolist()
        grams = list(map(float, grams))
        return cls(grams, float(unit_g), by_zone, ranks, unusual, unlike, tags, inputs=inputs)

    def owing(
        self, target: float, runs: Iterable[tuple[Backtest, np.ndarray, Result]], today: bool = False
    ) -> Self:
        """With the predicted accuracy that matches the target, by these runs of the certified price.

        Each comes with its backtest, and the `final_p` of its estimates.
        """
        offsets, weights = [], None
        for backtest, final_p, run in runs:
            accuracies = backtest.log.correct.mean(axis=0)
            best, share = int(accuracies.argmax()), target / accuracies.max().clip(1e-9)
            picked, most = final_p[np.arange(len(run)), run.called[:, 0]], backtest.prediction.p[:, best]
            if today:
                weights = weights or _standing_for_today(backtest)
                share, most = (
                    target / backtest.reference(today).mean().clip(1e-9),
                    backtest.prediction.p @ weights,
                )
            offsets.append(picked.mean() - share * most.mean() - (run.correct.mean() - target))
        if best not in backtest.choices.model:
            return self
        return replace(self, owed=[float(share), float(min(offsets))], best=best, today=weights)

    @cached_property
    def _grams_per_wh(self) -> np.ndarray:
        return np.array([self.grams_per_wh])

    def as_certified(self, e: Estimates) -> Estimates:
        """The estimates on the log's grid, for answers of the length that the router itself expects.

        A prompt that is longer than any of the log counts as an ordinary one. Its carbon would otherwise
        outweigh any accuracy, in a trade that the log never tested.
        """
        energy_wh, input_tokens = e.own_energy_wh, e.input_tokens
        if self.inputs and max(input_tokens.tolist(), default=0) > self.inputs[1]:
            input_tokens = np.where(input_tokens > self.inputs[1], self.inputs[0], input_tokens)
            reading = np.array([item.joules_per_input_token for item in e.choices.items]) / JOULES_PER_WH
            energy_wh = energy_wh - (e.input_tokens - input_tokens)[:, None] * reading
        carbon_g = energy_wh * e.choices.spread(self._grams_per_wh)
        latency_ms = e.latency_ms if e.own_latency_ms is None else e.own_latency_ms
        usual = Estimates(e.choices, e.p, latency_ms, carbon_g, self.unit_g, e.allowed, e.dataset)
        usual.input_tokens, usual.tokens, usual.own_energy_wh = input_tokens, e.own_tokens, energy_wh
        usual.chain_gain = e.chain_gain
        return usual

    def crowded(self, cost: np.ndarray, usual: Estimates, policy: Any) -> np.ndarray:
        """With what region caps add to the cost of each model, in the region that is then its cheapest."""
        if not (usual.choices.capped and any(policy.shadow_prices or ())):
            return cost
        choices, most = usual.choices, max(self.by_zone.values())
        grams = np.array([self.by_zone.get(zone, most) for zone in choices.places])[choices.region]
        extra = (usual.own_energy_wh * grams - usual.carbon_g) / self.unit_g
        return cost + choices.over_regions(np.minimum, extra + shadow_prices_of(policy, choices))

    def offer(self, plain: Callable[[Estimates], Offer], policy: Any, e: Estimates) -> Offer:
        """The `plain` offer of a policy, less the choices that are less accurate than was certified."""
        usual, choices, price = self.as_certified(e), e.choices, policy.price
        then = plain(usual)
        ordinary = e.doubt is None and e.max_price is None and e.own_latency_ms is None and e.traded is None
        if ordinary and not choices.capped and not np.count_nonzero(usual.carbon_g != e.carbon_g):
            return then
        now = plain(e)
        cost = self.crowded(then.cost, usual, policy)
        values = then.gain - (price if e.max_price is None else np.minimum(e.max_price, price)) * cost
        merit = e.final_p
        if e.doubt is not None:
            doubted, ranks = e.doubt[:, None] > 0, np.take(self.ranks, choices.model)
            merit = np.where(doubted, ranks, merit)
            values = np.where(doubted & (then.gain > -np.inf), ranks, values)
        pick = values.argmax(axis=1)
        if e.traded is not None:
            pick = np.where((e.traded < 0) | (e.doubt is not None and e.doubt > 0), pick, e.traded)
        pick = (np.arange(0, values.size, len(choices)) + pick)[:, None]
        enough = merit >= merit.take(pick)
        if e.own_latency_ms is not None:  # a longer answer may make that pick too slow
            enough |= greatest(merit, now.gain > -np.inf)
        gain = np.where(enough, np.minimum(now.gain, then.gain.take(pick)), -np.inf)
        if choices.capped:
            # A model whose regions cannot take all traffic gives up the requests that lose least by it.
            charged = now.cost + shadow_prices_of(policy, choices)
            top = (gain - price * charged).max(axis=1, keepdims=True)
            cheapest = choices.over_regions(np.minimum, charged)
            lesser = top - (values.take(pick) - values).clip(0) - 2 * NOISE + price * cheapest
            confined = choices.confined.take(pick % len(choices)) & (now.gain > -np.inf)
            gain = np.where(confined & ~enough, lesser, gain)
        return Offer(gain, now.cost, now.feasible, now.violated, now.gain)


def _standing_for_today(backtest: Backtest) -> list[float]:
    """Weights on the models' predicted accuracies that follow today's, but for a constant.

    They are today's shares, unless the log shows which model gets which query, or a model is not on offer. A
    live request shows neither, so a regression adds what the models on offer can tell of them.
    """
    choices, p = backtest.choices, backtest.prediction.p
    offered = np.isin(np.arange(p.shape[1]), choices.model)
    shares, seen = choices.today_shares * offered, (p - p.mean(axis=0)) * offered
    rest = (choices.mix.weights(backtest.log) * p).sum(axis=1) - p @ shares
    gram = seen.T @ seen + RIDGE * len(p) * np.eye(len(shares))
    return (shares + np.linalg.solve(gram, seen.T @ rest)).tolist()


def _exceeded_by(scores: np.ndarray, share: float) -> float:
    """The score that this share of new queries exceeds, by the conformal rank. A tie does not exceed it."""
    return float(np.sort(scores)[min(ceil((len(scores) + 1) * (1 - share)), len(scores)) - 1]) + 1e-6


def _known_tags(dataset: np.ndarray | None) -> list[str] | None:
    """The log's tags, if a new one is rare. Its chance is the share that were seen once (Good and Turing)."""
    counts = Counter(tag.casefold() for tag in (() if dataset is None else dataset) if tag)
    return sorted(counts) if counts and list(counts.values()).count(1) <= FLAGGED * counts.total() else None
