"""Prices that move from one request to the next, to hold a carbon budget or a region's cap.

Their state is plain numbers and lists, so a service can save it as JSON. Spending is counted in budgets:
a request that emits B has spent 1.
"""

from abc import ABC, abstractmethod
from math import exp, inf

# Lambda is bounded, so that it comes back soon after an impossible spell. GAR-PD's moves by sums, and
# GAR-Budget's by factors, so the second can come back from further.
MAX_DUAL = 10.0
MIN_PRICE, MAX_PRICE = 1e-4, 100.0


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


class RegionCaps:
    """A toll on each region, in the units of a policy's cost, and a guard behind it.

    The guard alone would turn requests away at random. A toll turns away those that gain least, so it
    follows demand by dual descent, and rises steeply as a region nears its guard.
    """

    AIM, SLACK = 0.003, 0.009  # the share of traffic past a cap at which the toll rises, and the guard acts
    LEAN = 2.0  # by then, the logarithm of the toll has risen this much
    DROP = 0.05  # for each request, while under a tenth of a cap is used: the toll is out of date
    EASE = 0.1  # under the cap it falls by only this: room that is saved serves a cleaner season

    def __init__(self, caps: list[float], tolls: list[float] | None = None) -> None:
        self.caps, self.tuned = caps, tolls is not None
        self.prices = list(tolls or [0.0] * len(caps))
        self.counts = [0] * len(caps)
        self.count = 0
        self.total_cost = 0.0

    def tolls(self) -> list[float]:
        """What each region costs the next request: infinity, if that would take it past the guard."""
        n, scale, tolls = self.count + 1, max(3, (self.SLACK - self.AIM) * self.count), []
        for price, count, cap in zip(self.prices, self.counts, self.caps, strict=True):
            over = count - (cap + self.AIM) * self.count
            if count + 1 > (cap + self.SLACK) * n and count >= cap * n:
                tolls.append(inf)
            else:
                lean = self.LEAN * min(over / scale, 2)
                ease = self.EASE * max(over / max(scale, 10), -1)
                tolls.append(price * exp(lean if over > 0 else ease))
        return tolls

    def charge(self, region: int, cost: float, wanted: int | None = None) -> None:
        """Count a request. `wanted` is the region that it would have taken at `prices`, if another."""
        self.counts[region] += 1
        self.count += 1
        self.total_cost += cost
        mean = self.total_cost / self.count
        if self.count == 1 and not self.tuned:
            self.prices = [mean * (cap < 1) for cap in self.caps]
        step = max(1 / (self.count + 2000) if self.tuned else 5 / (self.count + 20), 2e-4)
        wanted, least, most = region if wanted is None else wanted, 0.003 * mean, 1e4 * mean
        for i, cap in enumerate(self.caps):
            if cap < 1:
                idle = i != wanted and self.counts[i] + 5 < cap * self.count / 10
                change = -self.DROP if idle else step * ((i == wanted) - cap - self.AIM)
                price = self.prices[i] * exp(change)
                self.prices[i] = (
                    least if price < least else price if price < most else max(most, self.prices[i])
                )


def _descend(price: float, step: float) -> float:
    """A step in the logarithm, since the right price differs a hundredfold from one pool to another."""
    return _bounded(price * exp(step if step < 20 else 20), MIN_PRICE, MAX_PRICE)


def _bounded(price: float, least: float, most: float) -> float:
    return least if price < least else most if price > most else price
