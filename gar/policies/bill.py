"""A limit on the bill, as a share of today's. A price on dollars aims at it, and a guard holds it."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from gar._utils import dollars
from gar.data.billing import no_price
from gar.policies.controllers import Controller
from gar.policies.dispatch import NOISE, RUN, best, least_price, values_at_rest
from gar.policies.estimates import Estimates

LEAST, MOST = 1e-4, 1e6  # the price of dollars, in gain for the bill of a mean request


class BillGuard(Controller):
    """Each request earns `max_cost` times what today would be billed, and pays for its pick.

    A choice that may cost more than the request earns is barred, unless earlier requests have saved the rest.
    """

    name = "bill"
    moving = ("saved_usd",)
    gives_way = True  # to a region's cap: a bill can be made up for later

    def __init__(self, policy: Any) -> None:
        self.policy, self.saved_usd = policy, 0.0
        self._batch: Any = None  # the requests in hand, and what each choice costs past their earnings
        self._row, self._wanted = 0, -1

    def begin(self, e: Estimates) -> None:
        e.held_back = np.zeros(len(e), dtype=bool)
        self._batch, self._row = (e, overruns(e, self.policy)) if len(e) else None, 0

    def steer(self, values: list[float], costs: list[float], price: float) -> list[float]:
        over, room = self._batch[1][self._row].tolist(), max(self.saved_usd, 0.0)
        if max(over) <= room:
            return values
        if self._wanted < 0:
            self._wanted = values.index(max(values))
        return [value if usd <= room else -inf for value, usd in zip(values, over, strict=True)]

    def steer_among(
        self, choices: list[int], values: list[float], costs: list[float], price: float
    ) -> list[float] | None:
        for choice in choices:
            if not ((usd := self._batch[1].item(self._row, choice)) <= 0 or usd <= self.saved_usd):
                return None
        return values

    def closed(self, e: Estimates) -> np.ndarray:
        return overruns(e.replace(follows=True), self.policy) > max(self.saved_usd, 0.0)

    def nearest(self, values: list[float]) -> list[float]:
        over = np.where(np.array(values) > -inf, self._batch[1][self._row], inf)
        return np.where(over <= over.min(), values, -inf).tolist()

    def charge(self, carbon_g: float, choice: int = 0, cost: float = 0.0) -> None:
        if self._batch is None:  # a call that bypassed the router has no estimate
            return
        (e, over), row, wanted = self._batch, self._row, self._wanted
        if wanted >= 0 and over.item(row, wanted) > max(self.saved_usd, 0.0):
            e.held_back[row] = e.p.item(row, choice) < e.p.item(row, wanted) - NOISE
        self.saved_usd -= over.item(row, choice)
        self._batch, self._row, self._wanted = self._batch if row + 1 < len(e) else None, row + 1, -1


def bill_in_words(run: Any, today: Any, max_cost: float | None = None) -> str:
    """What one `Result` does to the bill of another."""
    then, now = 1000 * run.cost_usd.mean(), 1000 * today.cost_usd.mean()
    if np.isnan(then + now):
        unpriced = {*run.model[np.isnan(run.cost_usd)], *today.model[np.isnan(today.cost_usd)]}
        return f"What it does to the bill is not known. {no_price(sorted(unpriced))}"
    if np.isclose(then, now, rtol=5e-4, atol=0):
        text = f"The bill stays at {dollars(now)} for 1,000 requests."
    else:
        change = ("rises" if then > now else "falls") + (f" by {abs(then / now - 1):.1%}" if now else "")
        text = f"The bill {change}, from {dollars(now)} to {dollars(then)} for 1,000 requests."
    if max_cost is None:
        return text + " To forbid that, set --max-cost 1.0." * bool(then > 1.0005 * now)
    if then > 1.0005 * max_cost * now:
        text += f" That is over the limit of {max_cost:g} times today's."
    return text


def overruns(e: Estimates, policy: Any) -> np.ndarray:
    """The `overrun` of each query and choice."""
    return np.asarray(overrun(policy, e.billed_usd, e.today_usd[:, None], e.choices.not_today))


def overrun(policy: Any, usd: Any, today_usd: Any, other: Any) -> Any:
    """What a pick may cost, less what its request earns. Only a model `other` than today's needs a margin."""
    return usd * (1 + policy.bill_margin * other) - policy.max_cost * today_usd


def bill_margin(estimated: np.ndarray, billed: np.ndarray) -> float:
    """Two standard errors of one model's bill over another's, from how far each call's estimate was off.

    The log's luck and a run's add up. A quarter of the run is taken to leave today's model.
    """
    error = np.sqrt(((billed - estimated) ** 2).mean(axis=0)) / estimated.mean(axis=0).clip(1e-30)
    return float(2 * np.sqrt(2 * (error**2).mean() * (1 / len(billed) + 4 / RUN)))


def with_dollar_price(policy: Any, e: Estimates) -> Any:
    """The policy with the least price on dollars that keeps the bill here, with two standard errors to spare.

    The guard alone would turn requests away at random. A price turns away those that gain least.
    """
    if policy.max_cost is None or policy.in_force is not policy:  # the second has no price to set
        return policy
    if getattr(policy, "plan", None):  # a cascade's takes its answers to find
        return policy
    e = e.sample()
    values = values_at_rest(replace(policy, dollar_price=0.0).plain_offer(e), policy, e.choices)
    # A model is billed the same in every region, so only its best one can win.
    rows, usd = np.arange(len(e)), e.cost_usd
    cells, mean_usd = e.choices.best_of_each_model(values) + len(e.choices) * rows[:, None], usd.mean()
    arrays = values, usd, overruns(e, policy), e.p, e.latency_ms, e.carbon_g
    values, usd, over, p, latency_ms, carbon_g = (np.asfortranarray(array.take(cells)) for array in arrays)
    few = Estimates(e.choices, p, latency_ms, carbon_g)  # to break ties by

    def spent(price: float) -> np.ndarray:
        return over[rows, best(values - price * usd, few)]

    return replace(policy, dollar_price=least_dollar_price(spent, mean_usd))


def least_dollar_price(spent: Callable[[float], np.ndarray], mean_usd: float, steps: int = 12) -> float:
    """`spent` gives each request's `overrun`, at a price on dollars."""

    def enough(price: float) -> bool:
        over = spent(price)
        return bool(over.mean() + 2 * over.std() / np.sqrt(len(over)) <= 0)

    return (
        0.0 if not mean_usd or enough(0.0) else least_price(enough, LEAST / mean_usd, MOST / mean_usd, steps)
    )
