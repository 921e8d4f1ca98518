"""Caps on a region's share of the traffic, held by a shadow price on each region."""

from dataclasses import replace
from math import exp, inf
from operator import or_
from typing import Any, TypeVar

import numpy as np

from gar.policies.bill import with_dollar_price
from gar.policies.choices import Choices, Estimates
from gar.policies.controllers import Controller
from gar.policies.dispatch import NOISE, Rule

R = TypeVar("R", bound=Rule)


class RegionCaps(Controller):
    """A shadow price on each region, in the units of a policy's cost, and a guard behind it.

    The guard holds each cap, but alone it would turn requests away at random. A price turns away those that
    gain least, so it follows demand by dual descent, and rises steeply as a region fills. No price applies
    until demand is past a cap, so a cap that does not bind changes nothing.
    """

    name = "caps"
    moving = ("prices", "counts", "demand", "ages", "count", "total_cost")

    START = 100  # a cap is a share of at least this many requests, or it would bar the very first
    AIM = 0.0  # the share of traffic past a cap that dual descent aims at
    LEAN = 2.0  # the logarithm of the price rises this much while the last of a region's room is taken
    DROP = 0.05  # for each request, while under a tenth of a cap is used: the price is out of date
    EASE = 0.1  # under the cap it falls by only this: room that is saved serves a cleaner season

    def __init__(self, caps: list[float], region: list[int], prices: list[float] | None = None) -> None:
        """`caps` and the starting `prices` are by region, and `region` gives that of each choice."""
        self.caps, self.region = caps, region
        self.prices = list(prices or [0.0] * len(caps))
        self.tuned = [price > 0 for price in self.prices]
        self.counts = [0] * len(caps)
        self.demand = [0] * len(caps)  # the requests that a region got, or lost only to its own cap
        self.ages = [0] * len(caps)  # the requests that its price has applied to
        self.count = 0
        self.total_cost = 0.0
        # Of the request in hand: the prices that apply, the region that it would take at them with no lean or
        # guard, and the regions that it would take but for their own caps.
        self._seen: tuple[list[bool], int, list[int]] | None = None

    def full(self, n: int) -> list[bool]:
        """Which regions the guard closes to the next request, if caps are shares of `n` requests."""
        counts = self.counts  # Shares are compared, since 0.29 * 100 < 29 in floats.
        full = [(counts[i] + 1) / n > cap for i, cap in enumerate(self.caps)]
        if not all(full):
            return full
        # Some region must round up. Caps that add up to 100% even out in any order. With more than that,
        # the region that is next to have room goes first, so that all are back within their caps soonest.
        due = [(counts[i] + 1) / cap if counts[i] / n < cap else inf for i, cap in enumerate(self.caps)]
        return [when == inf or (when > min(due) and sum(self.caps) > 1 + 1e-9) for when in due]

    def priced(self, n: int) -> list[bool]:
        """Which regions' prices apply. Tuned prices were found together, so they start together."""
        past = [self.demand[i] / n > cap for i, cap in enumerate(self.caps)]
        return list(map(or_, past, self.tuned)) if any(past) else past

    def ramp(self) -> tuple[float, float]:
        """In requests: how far past its cap a region's price starts to rise, and over how many it does."""
        width = 6 if self.count < 2000 else 0.003 * self.count
        return -width, width

    def steer(self, values: list[float], costs: list[float], price: float) -> list[float]:
        n = self.count + 1 if self.count >= self.START else self.START
        priced, full, (start, width) = self.priced(n), self.full(n), self.ramp()
        tops, tolls = [-inf] * len(full), [0.0] * len(full)
        for value, r in zip(values, self.region):  # noqa: B905
            if value > tops[r]:
                tops[r] = value
        wanted, most, taken = 0, -inf, -inf
        for r, top in enumerate(tops):
            toll = price * self.prices[r] if priced[r] else 0.0
            if top - toll >= most:
                wanted, most = r, top - toll
            if full[r]:
                toll = inf
            elif toll:
                over = self.counts[r] - self.caps[r] * self.count - start
                lean = (
                    self.LEAN * min(over / width, 2)
                    if over > 0
                    else self.EASE * max(over / max(width, 10), -1)
                )
                toll *= exp(lean)
            tolls[r] = toll
            if top - toll > taken:
                taken = top - toll
        if self._seen is None:  # a request is steered again if all its choices are barred
            lost = [r for r, top in enumerate(tops) if top > taken + NOISE]
            if lost and not any(priced) and not self._binds(values, costs, price, full):
                lost = []
            self._seen = priced, wanted, lost
        return [value - tolls[r] for value, r in zip(values, self.region)]  # noqa: B905

    def closed(self, e: Estimates) -> np.ndarray:
        return np.take(self.full(max(self.count + 1, self.START)), self.region)

    def _binds(self, values: list[float], costs: list[float], price: float, full: list[bool]) -> bool:
        """Whether a request would take a full region if there were no caps. A budget may bar it anyway."""
        for controller in self.later:
            values = controller.steer(values, costs, price)
        tied = max(values) - NOISE
        return all(full[r] for value, r in zip(values, self.region, strict=True) if value >= tied)

    def charge(self, carbon_g: float, choice: int = 0, cost: float = 0.0) -> None:
        region = self.region[choice]
        priced, wanted, lost = self._seen or (self.priced(max(self.count + 1, self.START)), region, [])
        self._seen = None
        for i in {region, *lost}:
            self.demand[i] += 1
        self.counts[region] += 1
        self.count += 1
        self.total_cost += cost
        mean = self.total_cost / self.count
        least, most = 0.003 * mean, 1e4 * mean
        for i, cap in enumerate(self.caps):
            if priced[i] and cap < 1:
                age = self.ages[i] = self.ages[i] + 1
                if age == 1 and not self.tuned[i]:
                    self.prices[i] = mean
                step = max(1 / (age + 2000) if self.tuned[i] else 5 / (age + 20), 2e-4)
                idle = i != wanted and self.counts[i] + 5 < cap * self.count / 10
                change = -self.DROP if idle else step * ((i == wanted) - cap - self.AIM)
                price = self.prices[i] * exp(change)
                self.prices[i] = (
                    least if price < least else price if price < most else max(most, self.prices[i])
                )

    def move(self, old: int, new: int) -> None:
        for tally in (self.counts, self.demand):
            tally[self.region[old]] -= 1
            tally[self.region[new]] += 1

    def terms(self, choices: Choices) -> Any:
        return [list(choices.places), self.caps]


class LooseCaps(RegionCaps):
    """As files of format version 1 route: prices always apply, and the guard acts `SLACK` past a cap."""

    START, AIM, SLACK = 1, 0.003, 0.009

    def __init__(self, caps: list[float], region: list[int], prices: list[float] | None = None) -> None:
        super().__init__(caps, region, prices)
        self.tuned = [prices is not None] * len(caps)

    def full(self, n: int) -> list[bool]:
        pairs = zip(self.counts, self.caps, strict=True)
        return [count + 1 > (cap + self.SLACK) * n and count >= cap * n for count, cap in pairs]

    def priced(self, n: int) -> list[bool]:
        return [True] * len(self.caps)

    def ramp(self) -> tuple[float, float]:
        return self.AIM * self.count, max(3, (self.SLACK - self.AIM) * self.count)


def upgraded_state(state: dict[str, Any]) -> dict[str, Any]:
    """A dispatcher's state, with what format version 1 did not keep of its caps."""
    if caps := state.get("caps"):
        added = {"demand": caps["counts"], "ages": [caps["count"]] * len(caps["counts"])}
        return state | {"caps": added | caps}
    return state


def with_shadow_prices(policy: R, e: Estimates) -> R:
    """The policy with the starting prices that keep its bill and caps here. Any that it has are a guess."""
    policy = with_dollar_price(policy, e)
    rule: Any = policy.in_force
    if not e.choices.capped or rule.price == 0:
        return policy
    offer, caps = rule.offer(e.sample()), e.choices.caps
    gain = offer.plain_gain  # safeguards depend on these prices
    regret = (gain - gain.max(axis=1, keepdims=True)).clip(-1e9)  # finite, to be subtracted
    values = regret / rule.price - offer.cost
    worth = np.array([values[:, e.choices.region == region].max(axis=1) for region in range(len(caps))])
    prices = np.array(rule.shadow_prices or np.zeros(len(caps)))
    # Where traffic has nowhere else to go, no finite price would move it: that is left to the guard.
    most = 10 * (offer.cost.mean() + 0.1 / rule.price)
    for _ in range(100):
        before = prices.copy()
        for region, cap in enumerate(caps):  # the price at which just that share still prefers the region
            elsewhere = np.delete(worth - prices[:, None], region, axis=0).max(axis=0)
            prices[region] = np.clip(np.quantile(worth[region] - elsewhere, 1 - cap), 0, most) * (cap < 1)
        prices -= prices.min()
        if np.abs(prices - before).max() <= 0.003 * prices.max():
            break
    return replace(policy, shadow_prices=prices.tolist())
