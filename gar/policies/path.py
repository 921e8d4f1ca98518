"""A policy's picks at each of many carbon prices, with less work than an offer at each."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from gar.policies.caps import with_shadow_prices
from gar.policies.dispatch import at_rest, best, shadow_prices_of
from gar.policies.estimates import Estimates

Picker = Callable[[Any, list[float]], Iterable[np.ndarray]]


def picks_by_price(
    policy: Any, tuned_on: Estimates, cases: list[Estimates], prices: list[float]
) -> Iterator[tuple[np.ndarray, ...]]:
    """At each price, for each case, a choice of the model that each request gets if no controller moves."""
    policy = policy.replace(price=0.0, shadow_prices=None)
    for e in cases if policy.screen() else ():
        policy.screen().mark(e)
    pickers = [_picker(policy, e) for e in cases]
    # Regions' shadow prices change little from one price to the next, so a run of prices shares them.
    starts = [0, 1, 2, *range(6, len(prices), 6)] if tuned_on.choices.capped else range(0, len(prices), 12)
    for start, end in pairwise([*(range(len(prices)) if policy.max_cost else starts), None]):
        if run := prices[start:end]:
            policy = with_shadow_prices(policy.replace(price=run[0]), tuned_on)
            yield from zip(*(pick(policy, run) for pick in pickers), strict=True)


def _picker(policy: Any, e: Estimates) -> Picker:
    """It relies on what holds for every policy: a gain and a cost do not depend on the carbon price."""
    choices, safeguards = e.choices, policy.safeguards
    if safeguards is None and not policy.max_cost:
        offer = policy.offer(e)
        return lambda tuned, run: _along(offer.gain, offer.cost + shadow_prices_of(tuned, choices), e, run)
    # The short cut below is what `Safeguards.offer` comes to, if all of a model's regions serve alike.
    by_region = e.allowed is not None or (policy.latency_ms and choices.network_ms.any())
    if safeguards is None or e.max_price is not None or (by_region and (choices.capped or policy.max_cost)):
        return lambda tuned, run: (at_rest((one := tuned.replace(price=p)).offer(e), one, e) for p in run)

    free, usual = policy.replace(dollar_price=0.0), safeguards.as_certified(e)
    plain = free.plain_offer(usual)
    gain = plain.gain if e.doubt is None else np.where(e.doubt[:, None] > 0, free.offer(e).gain, plain.gain)
    # A model's regions all cost the same here, so one stands for them.
    first = np.array(sorted(choices.first_of.values()))
    usd = usual.cost_usd if policy.max_cost else np.zeros(gain.shape)
    arrays = choices.over_regions(np.maximum, gain), usd, e.p, e.latency_ms, e.carbon_g
    gain, usd, p, latency_ms, carbon_g = (array[:, first] for array in arrays)
    ties = Estimates(choices, p, latency_ms, carbon_g)

    def pick(tuned: Any, run: list[float]) -> np.ndarray:
        cost = safeguards.crowded(plain.cost, usual, tuned)[:, first]
        return first[_along(gain - tuned.dollar_price * usd, cost, ties, run)]

    return pick


def _along(gain: np.ndarray, cost: np.ndarray, e: Estimates, prices: list[float]) -> np.ndarray:
    """The best columns, as (prices, requests). Each wins on one interval, so the ends settle most picks."""
    picks = np.tile(best(gain - prices[0] * cost, e), (len(prices), 1))
    if len(prices) > 1 and len(moved := np.flatnonzero(best(gain - prices[-1] * cost, e) != picks[0])):
        values = gain[moved] - np.array(prices[1:])[:, None, None] * cost[moved]
        rows = np.tile(moved, len(values))
        ties = Estimates(e.choices, e.p[rows], e.latency_ms[rows], e.carbon_g[rows])
        picks[1:, moved] = best(values.reshape(len(rows), -1), ties).reshape(len(values), -1)
    return picks
