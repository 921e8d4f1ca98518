"""GAR-Budget: the most accuracy within a carbon budget, and the headroom that this takes."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from gar._utils.rows import operand
from gar.policies.backtest import Backtest
from gar.policies.base import TUNED_FOR
from gar.policies.caps import with_shadow_prices
from gar.policies.controllers import MAX_PRICE, MIN_PRICE, GuardedPacer, Pacer, YearlyPacer
from gar.policies.dispatch import at_rest, least_price
from gar.policies.estimates import Estimates
from gar.policies.options import LEARNT, WINDOW, BudgetGrams
from gar.policies.paper import budgets, out_of_reach, with_budget
from gar.policies.price import Price
from gar.policies.result import Result

HEADROOMS = (0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.14, 0.16, 0.18, 0.2, 0.23, 0.26, 0.3, 0.35, 0.4, 0.5)
# The aim is 5% of windows over. The log must stay under half of that, since new traffic brings new surprises.
# But past a point, headroom only chases the log's few runaway answers, and then the aim itself is enough.
WINDOWS_OVER, AMPLE_HEADROOM = 0.05, 0.23
MAX_REQUESTS = 20_000

Spending = Callable[[float], tuple[float, Result]]


@dataclass(frozen=True, kw_only=True)
class Budget(Price, name="budget", label="GAR-Budget"):
    """The most accuracy within a carbon budget: GAR-Price's choice, with the price moved to hold it.

    `price` is where the price starts, and `headroom` is the share of the window that is kept for surprises.
    `fit` chooses each of the two that is left at its default.
    """

    colour, marker = "#332288", "X"
    ignores = (*TUNED_FOR, "gamma_c")
    needs = ("budget_g",)

    budget_g: BudgetGrams = None
    window: Annotated[int | None, Field(ge=1, le=1_000_000), WINDOW] = 100
    price: Annotated[float, LEARNT] = 0.05
    headroom: Annotated[float, LEARNT] = 0.15

    def cost(self, e: Estimates) -> np.ndarray:
        return e.carbon_g / operand(self.budget_g)

    def pacer(self) -> Pacer:
        assert self.budget_g is not None
        if self.window is None:
            return YearlyPacer(self.budget_g, self.price)
        return GuardedPacer(self.budget_g, self.window, self.price, self.headroom)

    def fit(self, backtest: Backtest) -> Self:
        policy, backtest = with_budget(self, backtest), backtest[:MAX_REQUESTS]
        spending = policy._spending(backtest)
        price, run = spending(1.0)
        if (least := run.carbon_g.mean()) > policy.budget_g:
            note = f"{out_of_reach(policy.budget_g, least)} The router takes the choices that emit least."
            policy = policy.replace(price=price).noting(note)
        elif self.window is None:
            policy = policy.replace(price=price)
        else:
            given = self.headroom != Budget.headroom
            policy = policy._with_headroom(backtest, spending, (self.headroom,) if given else HEADROOMS)
        return policy if self.price == Budget.price else policy.replace(price=self.price)

    def sweep(self, backtest: Backtest, points: int) -> dict[float, Self]:
        return self.over("budget_g", budgets(backtest, points))

    def at_fixed_price(self, backtest: Backtest, share: float = 1.0) -> tuple[float, Result]:
        """The lowest unmoving price that spends at most that `share` of the budget here, and its result."""
        return self._spending(backtest)(share)

    def _spending(self, backtest: Backtest) -> Spending:
        """`at_fixed_price` for any share. Their searches begin with the same prices, which are tried once."""
        e, budget_g = backtest.estimates, self.budget_g or 0
        offer = self.offer(e)

        def run(price: float) -> Result:
            policy = with_shadow_prices(self.replace(price=price), e)
            return backtest.score(at_rest(policy.offer(e) if policy.max_cost else offer, policy, e))

        mean_g = cache(lambda price: run(price).carbon_g.mean())

        def spending(share: float) -> tuple[float, Result]:
            price = least_price(lambda price: mean_g(price) <= share * budget_g, MIN_PRICE, MAX_PRICE, 14)
            return price, run(price)

        return spending

    def _with_headroom(self, backtest: Backtest, spending: Spending, headrooms: tuple[float, ...]) -> Self:
        """The least headroom that keeps the windows within the budget here."""

        @cache
        def tried(headroom: float) -> tuple[float, Self]:
            start = spending(1 - headroom)[0]
            policy = with_shadow_prices(self.replace(headroom=headroom, price=start), backtest.estimates)
            return backtest.replay(policy).windows_over(self.budget_g or 0, self.window or 1), policy

        def enough(headroom: float) -> bool:
            return tried(headroom)[0] <= (WINDOWS_OVER if headroom >= AMPLE_HEADROOM else WINDOWS_OVER / 2)

        if (place := bisect_left(headrooms, True, key=enough)) < len(headrooms):
            return tried(headrooms[place])[1]
        # Long answers that no headroom can absorb. More of it would cost accuracy and gain next to nothing.
        fewest = min(over for over, _ in map(tried, headrooms))
        over, policy = next(one for one in map(tried, headrooms) if one[0] <= fewest + WINDOWS_OVER / 4)
        cause = "single answers are so long. A longer window would hold better"
        if self.max_cost is not None:
            cause = "of the limit on the bill, or of single long answers. Raise that limit, or the budget"
        return policy.noting(
            f"On the log, {over:.1%} of windows of {self.window} requests run more than 5% over the budget, "
            f"because {cause}."
        )
