"""From a policy's offer to picks: the one loop behind a single request, a replay and the service."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from math import inf, nan
from typing import Any, NamedTuple, Protocol

import numpy as np

from gar._utils import GarError
from gar._utils.rows import greatest
from gar.policies.ceiling import Ceiling
from gar.policies.choices import Choices
from gar.policies.contenders import Contenders, contenders
from gar.policies.controllers import Controller, Pacer
from gar.policies.estimates import Estimates

CHUNK = 4096
RUN = 10_000  # a promise is for a run of this many requests, and not just for endless traffic
NOISE = 1e-12  # values this close are tied, so that rounding never decides a pick
LEAD = 1.5 * NOISE  # and a value this far ahead is not tied, however it is rounded
FEW = 32  # for fewer requests than this, it does not pay to find their contenders
BLOCK = 512  # where the price moves, they are found for this many at a time


class Offer(NamedTuple):
    """What a policy makes of some requests. The pick is the greatest gain - price * cost."""

    gain: np.ndarray  # (queries, choices), and -inf for a choice that the policy passes over
    cost: np.ndarray  # (queries, choices)
    feasible: np.ndarray | None  # (queries, choices), or None if there are no limits
    violated: np.ndarray  # (queries,)
    unguarded: np.ndarray | None = None  # the gain with no safeguards, where those took some away

    @property
    def plain_gain(self) -> np.ndarray:
        return self.gain if self.unguarded is None else self.unguarded


class Picks(NamedTuple):
    """Arrays with an entry for each request."""

    choice: np.ndarray
    violated: np.ndarray
    price: np.ndarray | float  # lambda as each request met it; one figure if it never moves


class Rule(Protocol):
    """A `Policy`, as far as the modules that run it need to know."""

    @property
    def in_force(self) -> Any: ...

    def feasible(self, e: Estimates) -> np.ndarray | None: ...

    def play(self, backtest: Any, dispatcher: "Dispatcher") -> Any: ...


class Dispatcher:
    """Runs a policy over requests in their order. Its accounts are in its `controllers`."""

    def __init__(
        self, policy: Rule, choices: Choices, judge: Any = None, ceiling: Ceiling | None = None
    ) -> None:
        self.policy = policy.in_force
        self.controllers: list[Controller] = [*filter(None, [ceiling]), *self.policy.controllers(choices)]
        if len({controller.name for controller in self.controllers}) < len(self.controllers):
            raise GarError(f"Two controllers of {self.policy.label} share a name. Give each its own.")
        self.screen, self.planner = self.policy.screen(), self.policy.planner(choices, judge)
        self._index()

    def sharing(self, other: "Dispatcher") -> "Dispatcher":
        """From now on, it keeps its accounts in another's controllers."""
        self.controllers = other.controllers
        self._index()
        return self

    def led_by(self, controller: Controller) -> "Dispatcher":
        """With the same accounts, and one more controller, which steers first of those that do not lead."""
        twin = copy(self)
        twin.controllers = sorted([controller, *self.controllers], key=lambda one: not one.leads)
        twin._index()
        return twin

    def without_controllers(self) -> "Dispatcher":
        self.controllers = []
        self._index()
        return self

    def _index(self) -> None:
        self.pacers = [one for one in self.controllers if isinstance(one, Pacer)]
        self.ceiling = next((one for one in self.controllers if isinstance(one, Ceiling)), None)
        self.limited = len(self.controllers) > (self.ceiling is not None)  # by more than a ceiling
        self._steering = [one for one in self.controllers if type(one).steer is not Controller.steer]
        for i, one in enumerate(self.controllers):
            one.later = self.controllers[i + 1 :]

    @property
    def price(self) -> float:
        """The carbon price: the highest that a budget asks for, or else the policy's own."""
        return max([pacer.price for pacer in self.pacers]) if self.pacers else self.policy.price

    @property
    def ticket(self) -> int:
        """The next request's place in the budgets' accounts, by which `settle` finds it again."""
        return self.pacers[0].count if self.pacers else 0

    def decide(self, e: Estimates, realised_g: np.ndarray | None = None) -> Picks:
        """Pick for each request.

        A budget is charged `realised_g` of the choice that was made, after it was made. Without that, it
        is charged the estimate, which `settle` can correct later. Requests in doubt are marked in `e`.
        """
        if self.screen is not None:
            self.screen.mark(e)
        if self.planner is not None:
            self.planner.open(e)
        for controller in self.controllers:
            controller.begin(e)
        picks = self._decide(e, realised_g)
        for moved in (e.pressed, e.kept):  # A ceiling or a conversation may take a pick past a limit.
            if moved is not None and np.count_nonzero(moved) and (met := self.policy.feasible(e)) is not None:
                picks.violated[(moved > 0) & ~met[np.arange(len(e)), picks.choice]] = True
        return picks if e.unserved is None else picks._replace(violated=picks.violated | e.unserved)

    def _decide(self, e: Estimates, realised_g: np.ndarray | None) -> Picks:
        if len(e.p) > CHUNK:
            if self.screen is not None:  # so that each part marks the whole
                e.doubt = np.zeros(len(e), dtype=int) if e.doubt is None else e.doubt
                e.traded = np.full(len(e), -1)
            rows = [slice(start, start + CHUNK) for start in range(0, len(e), CHUNK)]
            parts = [self._decide(e[r], None if realised_g is None else realised_g[r]) for r in rows]
            choice, violated, price = (np.hstack(column) for column in zip(*parts, strict=True))
            return Picks(choice, violated, price if len(price) == len(e) else self.price)
        policy = self.policy
        offer = policy.offer(e)
        if self.screen is not None or not self.controllers:
            choice = at_rest(offer, policy, e)
            if self.screen is not None and self.screen.revise(e, offer, policy, choice):
                offer = policy.offer(e)
                choice = at_rest(offer, policy, e)
            if not self.controllers:
                return Picks(choice, offer.violated, policy.price)
        return self._in_turn(offer, e, e.carbon_g if realised_g is None else realised_g)

    def place(self, offer: Offer, e: Estimates) -> Picks:
        """Pick from an offer that is not the policy's own: that of a cascade's further calls."""
        for controller in self.controllers:
            controller.begin(e)
        return self._in_turn(offer, e, e.carbon_g)

    def settle(self, ticket: int, extra_g: float) -> None:
        for controller in self.controllers:
            controller.settle(ticket, extra_g)

    def move(self, old: int, new: int) -> None:
        for controller in self.controllers:
            controller.move(old, new)

    def state(self) -> dict[str, Any]:
        """What has been learnt and spent so far, ready for JSON."""
        return {controller.name: controller.state() for controller in self.controllers}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from the `state` of a dispatcher with the same policy and choices."""
        if _shape(state) != _shape(self.state()):
            raise GarError(
                "That state is from a router with another policy, window or set of capped regions."
            )
        for controller in self.controllers:
            controller.restore(state[controller.name])

    def copy(self) -> "Dispatcher":
        """A dispatcher in the same state, to try a request on without counting it."""
        twin = copy(self)
        twin.screen, twin.planner = copy(self.screen), copy(self.planner)
        twin.controllers = [copy(controller) for controller in self.controllers]
        for controller in twin.controllers:
            controller.restore(controller.state())
        twin._index()
        return twin

    def _in_turn(self, offer: Offer, e: Estimates, charged_g: np.ndarray) -> Picks:
        # Each pick moves the price of the next. On rows this short, lists beat arrays several times over.
        pacers, steering, charges = self.pacers, self._steering, [one.charge for one in self.controllers]
        price, only = self.policy.price, pacers[0] if len(pacers) == 1 else None
        picks, prices, ties = [], [], _Ties(offer, e, price)
        for i, (choices, gains, costs, low, high) in enumerate(self._contenders(offer)):
            if pacers:
                price = self.price if only is None else only.price
            place = 0 if low < price < high else None
            if steering and place is not None:  # with none to steer, there is just one contender
                values: Any = [gain - price * cost for gain, cost in zip(gains, costs)]  # noqa: B905
                for one in steering:
                    if (values := one.steer_among(choices, values, costs, price)) is None:
                        break
                place = None if values is None else _clearly_best(values)
            if place is None:
                pick, cost = self._among_all(offer, e, i, price, ties)
            else:
                pick, cost = choices[place], costs[place]
            for charge in charges:
                charge(charged_g.item(i, pick), pick, cost)
            picks.append(pick)
            prices.append(price)
        return Picks(np.array(picks, dtype=np.intp), offer.violated, np.array(prices))

    def _contenders(self, offer: Offer) -> Iterable[Contenders]:
        """Those of each request, where it pays to find them and every controller can do with them."""
        n, width = offer.gain.shape
        if n < FEW or any(type(one).steer_among is Controller.steer_among for one in self._steering):
            return repeat(([], [], [], nan, nan), n)
        groups = list(zip([0] * width, *filter(None, (one.groups() for one in self._steering)), strict=True))
        size, moves = BLOCK if self.pacers else n, bool(self.pacers)
        return chain.from_iterable(  # each block is at the price that it starts on
            contenders(offer.gain[i : i + size], offer.cost[i : i + size], groups, self.price, LEAD, moves)
            for i in range(0, n, size)
        )

    def _among_all(
        self, offer: Offer, e: Estimates, row: int, price: float, ties: "_Ties"
    ) -> tuple[int, float]:
        """One request's pick, and its cost."""
        costs = offer.cost[row].tolist()
        plain = [gain - price * cost for gain, cost in zip(offer.gain[row].tolist(), costs)]  # noqa: B905
        values = plain.copy()
        for one in self._steering:
            values = one.steer(values, costs, price)
        if (pick := _clearly_best(values)) is None:
            if max(values) == -inf:
                values, broken = self._second_best(offer, e, row, price)
                offer.violated[row] |= broken
            if values == plain and price == ties.price:
                pick = ties.broken.item(row)
            elif (pick := _clearly_best(values)) is None:
                pick = best(np.array([values]), e[row : row + 1]).item()
        return pick, costs[pick]

    def _second_best(self, offer: Offer, e: Estimates, row: int, price: float) -> tuple[list[float], bool]:
        """Values for a request whose choices the controllers all bar, and whether that breaks a limit.

        It takes another feasible choice; else any that it may use; else it overrides a bar.
        """
        costs = offer.cost[row].tolist()
        for mask, broken in ((offer.feasible, False), (e.allowed, True)):
            gain = e.p[row] if mask is None else np.where(mask[row], e.p[row], -inf)
            values = (gain - price * offer.cost[row]).tolist()
            for one in self._steering:
                values = one.steer(values, costs, price)
            if max(values) > -inf:
                return values, broken
        in_order = sorted(self.controllers, key=lambda one: one.gives_way)
        values = ((gain if in_order[-1].gives_way else offer.gain[row]) - price * offer.cost[row]).tolist()
        for one in in_order:
            values = (
                steered if max(steered := one.steer(values, costs, price)) > -inf else one.nearest(values)
            )
        return values, True


@dataclass
class _Ties:
    """The picks at a policy's starting price, found for a whole batch when its first tie is met.

    Ties come in crowds: at a price of 0, all of a model's regions are tied.
    """

    offer: Offer
    e: Estimates
    price: float

    @cached_property
    def broken(self) -> np.ndarray:
        return best(self.offer.gain - self.price * self.offer.cost, self.e)


def at_rest(offer: Offer, policy: Any, e: Estimates) -> np.ndarray:
    """The picks at a policy's starting price and shadow prices, were neither ever to move."""
    return best(values_at_rest(offer, policy, e.choices), e)


def values_at_rest(offer: Offer, policy: Any, choices: Choices) -> np.ndarray:
    cost = offer.cost + shadow_prices_of(policy, choices) if choices.capped else offer.cost
    return offer.gain - (cost if policy.price == 1 else policy.price * cost)


def shadow_prices_of(policy: Any, choices: Choices) -> np.ndarray | float:
    """What its region's cap adds to the cost of each choice, at the start."""
    return np.take(policy.shadow_prices, choices.region) if policy.shadow_prices and choices.capped else 0.0


def least_price(enough: Callable[[float], bool], low: float, high: float, steps: int) -> float:
    """The least price that is `enough`, by bisection on its logarithm. It is `high` if none is."""
    for _ in range(steps):
        middle = float(np.sqrt(low * high))
        low, high = (low, middle) if enough(middle) else (middle, high)
    return float(high)


def best(values: np.ndarray, e: Estimates) -> np.ndarray:
    """The column of each row's greatest value. Ties go to lower latency, higher accuracy, less carbon."""
    if len(values) == 1 and _clearly_best(values.tolist()[0]) is not None:
        return values.argmax(1)
    tied = greatest(values, within=NOISE)
    if np.count_nonzero(tied) != len(values):
        refuse_nan(values)
        tied = greatest(-e.carbon_g, greatest(e.p, greatest(-np.nan_to_num(e.latency_ms), tied)))
    return tied.argmax(axis=1)


def _clearly_best(values: list[float]) -> int | None:
    """The place of one request's greatest value. None if that is tied or barred, or if any is NaN."""
    top = second = -inf
    for value in values:
        if value <= second:
            continue
        if value > top:
            top, second = value, top
        elif value <= top:
            second = value
        else:
            return None
    return values.index(top) if top - second > NOISE else None


def refuse_nan(values: np.ndarray) -> None:
    if np.isnan(values).any():
        raise GarError(
            "The policy gives a choice a gain or cost of NaN. If it reads latency, that is not known for "
            "every model: add latency_ms to the log or ms_per_token to the pool."
        )


def _shape(state: dict[str, Any]) -> dict[str, dict[str, int]]:
    return {
        name: {key: len(value) if isinstance(value, Sequence) else 0 for key, value in part.items()}
        for name, part in state.items()
    }
