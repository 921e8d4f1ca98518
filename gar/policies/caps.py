"""Caps on a region's share of the traffic, held by a shadow price on each region."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import exp, inf
from typing import Any, TypeVar

import numpy as np

from gar.policies.bill import with_dollar_price
from gar.policies.choices import Choices
from gar.policies.controllers import Controller
from gar.policies.dispatch import NOISE, Rule
from gar.policies.estimates import Estimates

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
        self.tuned = {r for r, price in enumerate(self.prices) if price > 0 and caps[r] < 1}
        self.counts = [0] * len(caps)
        self.demand = [0] * len(caps)  # the requests that a region got, or lost only to its own cap
        self.ages = [0] * len(caps)  # the requests that its price has applied to
        self.count = 0
        self.total_cost = 0.0
        self._capped = [(r, cap) for r, cap in enumerate(caps) if cap < 1]  # no other is ever priced or full
        # Of the request in hand: the regions whose prices apply, the one that it would take at them with no
        # lean or guard, and those that it would take but for their own caps.
        self._seen: tuple[list[int], int, Iterable[int]] | None = None

    def full(self, n: int) -> list[int]:
        """The regions that the guard closes to the next request, if caps are shares of `n` requests."""
        counts = self.counts  # Shares are compared, since 0.29 * 100 < 29 in floats.
        full = [r for r, cap in self._capped if (counts[r] + 1) / n > cap]
        if len(full) < len(counts):
            return full
        # Some region must round up. Caps that add up to 100% even out in any order. With more than that,
        # the region that is next to have room goes first, so that all are back within their caps soonest.
        due = [(counts[r] + 1) / cap if counts[r] / n < cap else inf for r, cap in self._capped]
        return [r for r in full if due[r] == inf or (due[r] > min(due) and sum(self.caps) > 1 + 1e-9)]

    def priced(self, n: int) -> list[int]:
        """The regions whose prices apply. Tuned prices were found together, so they start together."""
        past = [r for r, cap in self._capped if self.demand[r] / n > cap]
        return [*self.tuned.union(past)] if 0 < len(past) < len(self._capped) else past

    def ramp(self) -> tuple[float, float]:
        """In requests: how far past its cap a region's price starts to rise, and over how many it does."""
        width = 6 if self.count < 2000 else 0.003 * self.count
        return -width, width

    def groups(self) -> list[int]:
        return [r if self.caps[r] < 1 else -1 for r in self.region]

    def steer(self, values: list[float], costs: list[float], price: float) -> list[float]:
        return self._tolled(range(len(values)), values, costs, price) or []

    def _tolled(
        self, choices: Sequence[int], values: list[float], costs: list[float], price: float
    ) -> list[float] | None:
        n = self.count + 1 if self.count >= self.START else self.START
        priced, full, region = self.priced(n), self.full(n), self.region
        plain, tolls = [0.0] * len(self.caps), [0.0] * len(self.caps)
        for r in priced:
            start, width = self.ramp()
            over = self.counts[r] - self.caps[r] * self.count - start
            if over > 0:
                lean = self.LEAN * (over / width if over < 2 * width else 2)
            else:
                lean = self.EASE * max(over / (width if width > 10 else 10), -1)
            plain[r] = price * self.prices[r]
            tolls[r] = plain[r] * exp(lean)
        for r in full:
            tolls[r] = inf
        steered, wanted, most, taken = [], 0, -inf, -inf
        for choice, value in zip(choices, values):  # noqa: B905
            r = region[choice]
            if (worth := value - plain[r]) > most or (worth == most and r > wanted):
                wanted, most = r, worth
            steered.append(worth := value - tolls[r])
            if worth > taken:
                taken = worth
        if self._seen is None:  # a request is steered again if all its choices are barred
            lost = {region[choice] for choice, value in zip(choices, values) if value > taken + NOISE}  # noqa: B905
            if lost and not priced:
                if len(values) < len(region):  # `_binds` needs every choice
                    return None
                lost = lost if self._binds(values, costs, price, full) else set()
            self._seen = priced, wanted, lost
        return steered

    steer_among = _tolled

    def closed(self, e: Estimates) -> np.ndarray:
        return np.isin(self.region, self.full(max(self.count + 1, self.START)))

    def _binds(self, values: list[float], costs: list[float], price: float, full: list[int]) -> bool:
        """Whether a request would take a full region if there were no caps. A budget may bar it anyway."""
        for controller in self.later:
            values = controller.steer(values, costs, price)
        tied = max(values) - NOISE
        return all(r in full for value, r in zip(values, self.region, strict=True) if value >= tied)

    def charge(self, carbon_g: float, choice: int = 0, cost: float = 0.0) -> None:
        region = self.region[choice]
        priced, wanted, lost = self._seen or (self.priced(max(self.count + 1, self.START)), region, ())
        self._seen = None
        for r in {region, *lost}:
            self.demand[r] += 1
        self.counts[region] += 1
        self.count += 1
        self.total_cost += cost
        mean = self.total_cost / self.count
        least, most = 0.003 * mean, 1e4 * mean
        for r in priced:
            cap, tuned = self.caps[r], r in self.tuned
            age = self.ages[r] = self.ages[r] + 1
            if age == 1 and not tuned:
                self.prices[r] = mean
            step = 1 / (age + 2000) if tuned else 5 / (age + 20)
            if r != wanted and self.counts[r] + 5 < cap * self.count / 10:
                change = -self.DROP
            else:
                change = (step if step > 2e-4 else 2e-4) * ((r == wanted) - cap - self.AIM)
            price = self.prices[r] * exp(change)
            self.prices[r] = least if price < least else price if price < most else max(most, self.prices[r])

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
        self.tuned = set() if prices is None else set(self.priced(0))

    def full(self, n: int) -> list[int]:
        counts = self.counts
        return [
            r for r, cap in self._capped if counts[r] + 1 > (cap + self.SLACK) * n and counts[r] >= cap * n
        ]

    def priced(self, n: int) -> list[int]:
        return [r for r, _ in self._capped]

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
    offer, caps = rule.plain_offer(e.sample()), e.choices.caps  # safeguards depend on these prices
    gain, cost = np.ascontiguousarray(offer.gain.T), offer.cost.T  # NumPy reduces short rows slowly
    regret = (gain - gain.max(axis=0)).clip(-1e9)  # finite, to be subtracted
    values = regret / rule.price - cost
    worth = np.array([values[e.choices.region == region].max(axis=0) for region in range(len(caps))])
    prices = np.array(rule.shadow_prices or np.zeros(len(caps)))
    # Where traffic has nowhere else to go, no finite price would move it: that is left to the guard.
    most = 10 * (offer.cost.mean() + 0.1 / rule.price)
    for _ in range(100):
        before = prices.copy()
        for region, cap in enumerate(caps):
            prices[region] = 0
            if cap < 1:  # the price at which just that share still prefers the region
                elsewhere = np.delete(worth - prices[:, None], region, axis=0).max(axis=0)
                prices[region] = np.clip(np.quantile(worth[region] - elsewhere, 1 - cap), 0, most)
        prices -= prices.min()
        if np.abs(prices - before).max() <= 0.003 * prices.max():
            break
    return replace(policy, shadow_prices=prices.tolist())
