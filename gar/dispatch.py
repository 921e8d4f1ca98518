"""From a policy's offer to picks: the one loop behind a single request, a replay and the service."""

from collections.abc import Sequence
from copy import copy
from math import inf
from typing import Any, NamedTuple

import numpy as np

from gar.choices import Choices, Estimates
from gar.errors import GarError
from gar.pacing import RegionCaps
from gar.policies import SET_ASIDE, Offer, Policy, greatest

# What changes as requests come. The rest of a dispatcher follows from its policy.
MOVING = ("price", "count", "spent", "recent", "recent_sum", "room", "base", "prices", "counts", "total_cost")
CHUNK = 4096
NOISE = 1e-12  # values this close are tied, so that rounding never decides a pick


class Picks(NamedTuple):
    """Arrays with an entry for each request."""

    choice: np.ndarray
    violated: np.ndarray
    price: np.ndarray | float  # lambda as each request met it; one figure if it never moves


class Dispatcher:
    """Runs a policy over requests in their order, and keeps what it must remember between them."""

    def __init__(self, policy: Policy, choices: Choices) -> None:
        self.policy = policy
        self.pacer = policy.pacer()
        self.caps = RegionCaps(choices.caps, policy.tolls) if choices.capped else None
        self._region: list[int] = choices.region.tolist()

    @property
    def price(self) -> float:
        return self.policy.price if self.pacer is None else self.pacer.price

    @property
    def ticket(self) -> int:
        """The next request's place in the budget's accounts, by which `pacer.settle` finds it again."""
        return 0 if self.pacer is None else self.pacer.count

    def decide(self, e: Estimates, realised_g: np.ndarray | None = None) -> Picks:
        """Pick for each request.

        A budget is charged `realised_g` of the choice that was made, after it was made. Without that, it
        is charged the estimate, which `pacer.settle` can correct later.
        """
        if len(e) > CHUNK:
            rows = [slice(start, start + CHUNK) for start in range(0, len(e), CHUNK)]
            parts = [self.decide(e[r], None if realised_g is None else realised_g[r]) for r in rows]
            choice, violated, price = (np.hstack(column) for column in zip(*parts, strict=True))
            return Picks(choice, violated, price if len(price) == len(e) else self.price)
        offer = self.policy.offer(e)
        if self.pacer is None and self.caps is None:
            return Picks(best(offer.gain - self.policy.price * offer.cost, e), offer.violated, self.price)
        return self._in_turn(offer, e, e.carbon_g if realised_g is None else realised_g)

    def state(self) -> dict[str, Any]:
        """What has been learnt and spent so far, ready for JSON."""
        parts = {"pacer": self.pacer, "caps": self.caps}
        return {
            name: {key: copy(value) for key, value in vars(part).items() if key in MOVING}
            for name, part in parts.items()
            if part is not None
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from the `state` of a dispatcher with the same policy and choices."""
        if _shape(state) != _shape(self.state()):
            raise GarError(
                "That state is from a router with another policy, window or set of capped regions."
            )
        for name, values in state.items():
            vars(getattr(self, name)).update({key: copy(value) for key, value in values.items()})

    def copy(self) -> "Dispatcher":
        """A dispatcher in the same state, to try a request on without counting it."""
        twin = copy(self)
        twin.pacer, twin.caps = copy(self.pacer), copy(self.caps)
        twin.restore(self.state())
        return twin

    def _in_turn(self, offer: Offer, e: Estimates, charged_g: np.ndarray) -> Picks:
        # Each pick moves the price of the next. On rows this short, lists beat arrays several times over.
        pacer, caps, price, room = self.pacer, self.caps, self.price, inf
        picks, prices, violated = [], [], offer.violated
        for i, (gains, costs) in enumerate(zip(offer.gain.tolist(), offer.cost.tolist(), strict=True)):
            if pacer is not None:
                price, room = pacer.price, pacer.room
            values = [gain - price * cost for gain, cost in zip(gains, costs)]  # noqa: B905
            if caps is not None:
                pairs = list(zip(values, self._region, strict=True))
                base, tolls = caps.prices, caps.tolls()
                wanted = max([(value - price * base[r], r) for value, r in pairs])[1]
                with_tolls = [-inf if tolls[r] == inf else value - price * tolls[r] for value, r in pairs]
                values = with_tolls if (within_caps := max(with_tolls) > -inf) else values
            pick = _best_of(values, e, i)
            if costs[pick] > room:  # the guard: of the same rank, take the best that fits or the cheapest
                rank = values[pick] + SET_ASIDE / 2
                room = max(room, min(cost for cost, value in zip(costs, values) if value > rank))  # noqa: B905
                pick = _best_of([v if cost <= room else -inf for v, cost in zip(values, costs)], e, i)  # noqa: B905
            if pacer is not None:
                pacer.charge(charged_g.item(i, pick))
            if caps is not None:
                caps.charge(self._region[pick], costs[pick], wanted)
                violated[i] |= not within_caps or gains[pick] < 1.5 * SET_ASIDE
            picks.append(pick)
            prices.append(price)
        return Picks(np.array(picks, dtype=np.intp), violated, np.array(prices))


def best(values: np.ndarray, e: Estimates) -> np.ndarray:
    """The column of each row's greatest value. Ties go to lower latency, higher accuracy, less carbon."""
    tied = greatest(values, within=NOISE)
    if np.count_nonzero(tied) > len(values):
        tied = greatest(-e.carbon_g, greatest(e.p, greatest(-np.nan_to_num(e.latency_ms), tied)))
    return tied.argmax(axis=1)


def _shape(state: dict[str, Any]) -> dict[str, dict[str, int]]:
    return {
        name: {key: len(value) if isinstance(value, list) else 0 for key, value in part.items()}
        for name, part in state.items()
    }


def _best_of(values: Sequence[float], e: Estimates, row: int) -> int:
    ranked = sorted(values)
    if len(ranked) > 1 and ranked[-1] - ranked[-2] <= NOISE:
        return int(best(np.array([values]), e[row : row + 1])[0])
    return values.index(ranked[-1])
