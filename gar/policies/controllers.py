"""Controllers: each holds one constraint over a stream of requests, with a state of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from math import exp, inf
from typing import Any, ClassVar

from gar.policies.choices import Choices
from gar.policies.estimates import Estimates

# Lambda is bounded, so that it comes back soon after an impossible spell. GAR-PD's moves by sums, and
# GAR-Budget's by factors, so the second can come back from further.
MAX_DUAL = 10.0
MIN_PRICE, MAX_PRICE = 1e-4, 100.0


class Controller:
    """Sees each request before its pick and after it. Subclasses override what they need.

    Its state is the attributes that `moving` names: plain numbers and lists, which are saved as JSON under
    its `name`. Stored files hold both, so to rename either takes a migration.
    """

    name: ClassVar[str]
    moving: ClassVar[tuple[str, ...]] = ()
    gives_way: ClassVar[bool] = False  # whether it comes last, where not all controllers can be satisfied
    leads: ClassVar[bool] = False  # whether it steers before all others, which then have the last word
    later: Sequence["Controller"] = ()  # those that steer after this one; the dispatcher sets it

    def begin(self, e: Estimates) -> None:
        """These requests are about to be steered and charged, in their order."""

    def steer(self, values: list[float], costs: list[float], price: float) -> list[float]:
        """One request's value of each choice, less this controller's own charges. -inf bars a choice."""
        return values

    def steer_among(
        self, choices: list[int], values: list[float], costs: list[float], price: float
    ) -> list[float] | None:
        """A short cut for batches: `steer`, given only the best choice of each of the `groups`.

        None where it would bar some of a group and not the rest, or has no short cut. Then `steer` is called.
        """
        return None

    def groups(self) -> Sequence[int] | None:
        """A label for each choice, the same for those that `steer` charges alike. None if that is all."""
        return None

    def nearest(self, values: list[float]) -> list[float]:
        """Where `steer` bars all that is left: the values of the choices that break its limit least."""
        return values

    def closed(self, e: Estimates) -> Any:
        """A mask of the choices that a cascade should not make a further call to just now."""
        return False

    def charge(self, carbon_g: float, choice: int = 0, cost: float = 0.0) -> None:
        """Count a request that went to `choice`. `cost` is in the policy's units."""

    def settle(self, ticket: int, extra_g: float) -> None:
        """Correct an earlier request by what it emitted on top of its estimate."""

    def move(self, old: int, new: int) -> None:
        """A request that was charged to one choice has gone to another."""

    def terms(self, choices: Choices) -> Any:
        """What gives its state a meaning, as JSON. A refitted router with the same terms goes on from it."""

    def state(self) -> dict[str, Any]:
        return {key: copy(getattr(self, key)) for key in self.moving}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update({key: copy(state[key]) for key in self.moving})

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        nearest = next(vars(one) for one in cls.__mro__ if {"steer", "steer_among"} & vars(one).keys())
        if "steer_among" not in nearest:  # one from further up would go round this `steer`
            cls.steer_among = Controller.steer_among  # type: ignore[method-assign]


class Pacer(Controller, ABC):
    """Keeps the accounts of a budget, and moves the carbon price to hold it.

    Spending is counted in budgets: a request that emits B has spent 1.
    """

    name = "pacer"
    moving: ClassVar[tuple[str, ...]] = ("price", "count", "spent", "recent", "recent_sum")

    def __init__(self, budget_g: float, window: int | None, price: float) -> None:
        self.budget_g, self.window, self.price = budget_g, window, price
        self.count = 0
        self.spent = 0.0
        self.recent = [0.0] * (window or 1)  # a ring
        self.recent_sum = 0.0

    def charge(self, carbon_g: float, choice: int = 0, cost: float = 0.0) -> None:
        spend, slot = carbon_g / self.budget_g, self.count % len(self.recent)
        self.recent_sum += spend - self.recent[slot]
        self.recent[slot] = spend
        self.spent += spend
        self.count += 1
        self.update(spend, 1)

    def settle(self, ticket: int, extra_g: float) -> None:
        extra = extra_g / self.budget_g
        self.spent += extra
        if self.count - ticket <= len(self.recent):
            self.recent[ticket % len(self.recent)] += extra
            self.recent_sum += extra
        self.update(extra, 0)

    def terms(self, choices: Choices) -> Any:
        return [self.budget_g, self.window]

    @abstractmethod
    def update(self, spend: float, requests: int) -> None:
        """Move the price, after `requests` new requests (1, or 0 for a correction) spent this much."""


class WindowPacer(Pacer):
    """Eq. 9: lambda <- max(0, lambda + eta (mean carbon of the last W requests / B - 1))."""

    def __init__(self, budget_g: float, window: int, price: float, eta: float) -> None:
        super().__init__(budget_g, window, price)
        self.eta = eta

    def update(self, spend: float, requests: int) -> None:
        if requests:
            self._move(self.recent_sum / min(self.count, len(self.recent)) - 1)

    def settle(self, ticket: int, extra_g: float) -> None:
        super().settle(ticket, extra_g)
        missed = min((self.count - ticket) / len(self.recent), 1)  # of the W updates that it is part of
        self._move(missed * extra_g / self.budget_g)

    def _move(self, overrun: float) -> None:
        self.price = _bounded(self.price + self.eta * overrun, 0.0, MAX_DUAL)


class GuardedPacer(Pacer):
    """Dual descent on each request's own overrun, aimed `headroom` below B.

    The guard bars a choice that is expected to take the window, or the total so far, past B. If all
    are, the cheapest stays.
    """

    moving = (*Pacer.moving, "room")

    STEP = 0.01

    def __init__(self, budget_g: float, window: int, price: float, headroom: float) -> None:
        super().__init__(budget_g, window, price)
        self.aim = 1 - headroom
        self.room = 1.0  # the most that the next request may be expected to spend

    def steer(self, values: list[float], costs: list[float], price: float) -> list[float]:
        if max(costs) <= self.room:
            return values
        pairs = list(zip(values, costs, strict=True))
        room = max(self.room, min([cost for value, cost in pairs if value > -inf], default=inf))
        return [value if cost <= room else -inf for value, cost in pairs]

    def steer_among(
        self, choices: list[int], values: list[float], costs: list[float], price: float
    ) -> list[float] | None:
        return values if max(costs) <= self.room else None

    def update(self, spend: float, requests: int) -> None:
        self.price = _descend(self.price, self.STEP * (spend - requests * self.aim))
        staying = self.recent_sum - self.recent[self.count % len(self.recent)]
        in_window, in_total = len(self.recent) - staying, self.count + 1 - self.spent
        self.room = in_window if in_window < in_total else in_total


class YearlyPacer(Pacer):
    """Dual descent for a budget with no window. The price also leans against the debt run up so far.

    Nobody knows when the year's last request comes, so the debt is kept small at all times. A hard guard
    would do that too, but it bars the long answers that gain most, and costs accuracy.
    """

    moving = (*Pacer.moving, "base")

    STEP = 0.008
    LEAN = 1.0  # the logarithm of the price rises this much for a debt of 1%
    REPAY = 0.0005  # and goes on rising by this much for each request, until the debt is paid
    MIN_SCALE = 30  # in budgets: early on, 1% is less than a single request

    def __init__(self, budget_g: float, price: float) -> None:
        super().__init__(budget_g, None, price)
        self.base = price

    def update(self, spend: float, requests: int) -> None:
        debt = (self.spent - self.count) / max(self.MIN_SCALE, self.count / 100)
        repaying = requests * self.REPAY * (-1 if debt < -1 else 1 if debt > 1 else debt)
        self.base = _descend(self.base, self.STEP * (spend - requests) + repaying)
        self.price = _descend(self.base, self.LEAN * debt)


def _descend(price: float, step: float) -> float:
    """A step in the logarithm, since the right price differs a hundredfold from one pool to another."""
    return _bounded(price * exp(step if step < 20 else 20), MIN_PRICE, MAX_PRICE)


def _bounded(price: float, least: float, most: float) -> float:
    return least if price < least else most if price > most else price
