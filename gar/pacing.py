"""Prices that move from one request to the next, to hold a carbon budget or a region's cap.

Their state is plain numbers and lists, so a service can save it as JSON. Spending is counted in budgets:
a request that emits B has spent 1.
"""

from abc import ABC, abstractmethod
from math import exp, inf

MIN_PRICE, MAX_PRICE = 1e-4, 10.0  # bounded, so that lambda comes back soon after an impossible spell


class Pacer(ABC):
    """Keeps the accounts of a budget, and the price that holds it."""

    room = inf  # the most that the next request may be expected to spend

    def __init__(self, budget_g: float, window: int | None, price: float) -> None:
        self.budget_g, self.window, self.price = budget_g, window, price
        self.count = 0
        self.spent = 0.0
        self.recent = [0.0] * (window or 1)  # a ring
        self.recent_sum = 0.0

    def charge(self, carbon_g: float) -> None:
        """Count one more request. Its ticket is the `count` before this call."""
        spend, slot = carbon_g / self.budget_g, self.count % len(self.recent)
        self.recent_sum += spend - self.recent[slot]
        self.recent[slot] = spend
        self.spent += spend
        self.count += 1
        self.update(spend, 1)

    def settle(self, ticket: int, extra_g: float) -> None:
        """Correct a request that was charged at its estimate, by what it really emitted on top of that."""
        extra = extra_g / self.budget_g
        self.spent += extra
        if self.count - ticket <= len(self.recent):
            self.recent[ticket % len(self.recent)] += extra
            self.recent_sum += extra
        self.update(extra, 0)

    @abstractmethod
    def update(self, spend: float, requests: int) -> None:
        """Move the price, after `requests` new requests (1, or 0 for a correction) spent this much."""


class WindowPacer(Pacer):
    """Eq. 9: lambda <- max(0, lambda + eta (mean carbon of the last W requests / B - 1))."""

    def __init__(self, budget_g: float, window: int, price: float, eta: float) -> None:
        super().__init__(budget_g, window, price)
        self.eta = eta

    def update(self, spend: float, requests: int) -> None:
        if requests:  # a correction is in the window, and so counts from the next request on
            price = self.price + self.eta * (self.recent_sum / min(self.count, len(self.recent)) - 1)
            self.price = _bounded(price, 0.0)


class GuardedPacer(Pacer):
    """Dual descent on each request's own overrun, aimed `headroom` below B.

    The guard bars a choice that is expected to take the window, or the total so far, past B.
    """

    STEP = 0.01

    def __init__(self, budget_g: float, window: int, price: float, headroom: float) -> None:
        super().__init__(budget_g, window, price)
        self.aim = 1 - headroom
        self.room = 1.0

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

    STEP = 0.005
    LEAN = 0.6  # the logarithm of the price rises this much for a debt of 1%
    MIN_SCALE = 30  # in budgets: early on, 1% is less than a single request

    def __init__(self, budget_g: float, price: float) -> None:
        super().__init__(budget_g, None, price)
        self.base = price

    def update(self, spend: float, requests: int) -> None:
        self.base = _descend(self.base, self.STEP * (spend - requests))
        debt = (self.spent - self.count) / max(self.MIN_SCALE, self.count / 100)
        self.price = _descend(self.base, self.LEAN * debt)


class RegionCaps:
    """A price on each capped region, in the units of a policy's cost, and a guard behind it."""

    STEP = 0.02  # of the mean cost of a request
    SLACK = 0.005  # the share of traffic by which a region may run over

    def __init__(self, caps: list[float]) -> None:
        self.caps = caps
        self.prices = [0.0] * len(caps)
        self.counts = [0] * len(caps)
        self.count = 0
        self.total_cost = 0.0

    def full(self) -> list[bool]:
        """Which regions one more request would take past their cap."""
        n = self.count + 1
        return [
            count + 1 > (cap + self.SLACK) * n and count >= cap * n
            for count, cap in zip(self.counts, self.caps, strict=True)
        ]

    def charge(self, region: int, cost: float) -> None:
        self.counts[region] += 1
        self.count += 1
        self.total_cost += cost
        step = self.STEP * self.total_cost / self.count
        self.prices[region] += step
        self.prices = [max(p - step * cap, 0.0) for p, cap in zip(self.prices, self.caps, strict=True)]


def _descend(price: float, step: float) -> float:
    """A step in the logarithm, since the right price differs a hundredfold from one pool to another."""
    return _bounded(price * exp(step if step < 20 else 20), MIN_PRICE)


def _bounded(price: float, least: float) -> float:
    return least if price < least else MAX_PRICE if price > MAX_PRICE else price
