"""The paper's four variants of GAR."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from gar._utils import carbon, in_any_case
from gar._utils.rows import greatest, operand
from gar.policies.backtest import Backtest, macro_accuracy
from gar.policies.base import Policy
from gar.policies.controllers import Pacer, WindowPacer
from gar.policies.dispatch import best
from gar.policies.estimates import Estimates
from gar.policies.floors import search_floors
from gar.policies.options import LEARNT, WINDOW, BudgetGrams, Option, grams, share

CAP_QUANTILE = 0.9  # GAR-Fixed's cap, if none is given, is this quantile of plain GAR's requests
DEFAULT_BUDGET_SHARE = 0.65  # of always-largest


@dataclass(frozen=True, kw_only=True)
class Fixed(Policy, name="fixed", label="GAR-Fixed"):
    """GAR, with a cap on each request's carbon.

    If nothing fits, the cap goes, and that is a violation.
    """

    colour, marker = "#56B4E9", "s"
    needs = ("c_cap",)
    not_shortlisted = "over the carbon cap"

    c_cap: Annotated[
        float | None,
        Field(gt=0),
        Option(
            "Carbon cap (g a request)", "GAR-Fixed's cap on one request, g CO2e.", grams, shown="cap {} g"
        ),
    ] = None

    def shortlist(self, e: Estimates, feasible: np.ndarray) -> np.ndarray:
        return feasible & ((1 + self.gamma_c) * e.carbon_g <= self.c_cap)

    def fit(self, backtest: Backtest, quantile: float = CAP_QUANTILE) -> Self:
        uncapped = Policy.fit(self.replace(c_cap=np.inf), backtest)
        if self.c_cap is not None:
            return uncapped.replace(c_cap=self.c_cap)
        picked = backtest.estimates.carbon_g[np.arange(len(backtest)), backtest.replay(uncapped).choice]
        cap = float((1 + self.gamma_c) * np.quantile(picked, quantile))
        note = f"c_cap = {carbon(cap)}, which {quantile:.0%} of plain GAR's requests stay under."
        return uncapped.replace(c_cap=cap).noting(note)

    def sweep(self, backtest: Backtest, points: int) -> dict[float, Self]:
        # The cap changes what counts as a violation, and no pick.
        return Policy.sweep(self.replace(c_cap=np.inf), backtest, points)


@dataclass(frozen=True, kw_only=True)
class Epsilon(Policy, name="epsilon", label="GAR-ε"):
    """The least carbon within ε of the best predicted accuracy."""

    colour, marker = "#E69F00", "^"
    ignores = ("keep", "accuracy")
    not_shortlisted = "more than ε below the best accuracy"

    epsilon: Annotated[
        float,
        Field(ge=0, le=1),
        share(
            "Tolerance ε (points of accuracy)",
            "How far below the best predicted accuracy GAR-ε may go.",
            slider=(0, 0.5),
            step=0.005,
            shown="epsilon {}",
        ),
    ] = 0.05

    def shortlist(self, e: Estimates, feasible: np.ndarray) -> np.ndarray:
        return greatest(e.p, feasible, within=self.epsilon + 1e-12)

    def sweep(self, backtest: Backtest, points: int) -> dict[float, Self]:
        return self.over("epsilon", np.linspace(0, 1, points) ** 2)


@dataclass(frozen=True, kw_only=True)
class Target(Policy, name="target", label="GAR-Target"):
    """GAR, with a floor for each dataset that reaches a macro accuracy.

    Any other tag, or none, gets the pooled floor `tau`.
    """

    colour, marker = "#CC79A7", "D"
    needs = ("floors",)
    reaches_target_by = "floors"

    tau: Annotated[float | None, LEARNT] = None
    floors: Annotated[dict[str, float] | None, LEARNT] = None

    def floor(self, e: Estimates) -> np.ndarray | float | None:
        if e.dataset is None or not self.floors:
            return self.tau
        tags, floor_of = e.dataset.tolist(), in_any_case(self.floors)
        floors = {tag: floor_of(tag or "", self.tau or 0.0) for tag in set(tags)}
        return np.array([floors[tag] for tag in tags])[:, None]

    def fit(self, backtest: Backtest) -> Self:
        if self.floors is not None:
            return self
        scores = backtest.reference(self.keeps_today)
        target = self.target(np.array([macro_accuracy(one, backtest.dataset) for one in scores.T]))
        searches, pooled = search_floors(backtest, self.replace(floors={}), target)
        policy = self.replace(floors={tag: search.tau for tag, search in searches.items()}, tau=pooled.tau)
        if pooled.reached:
            return policy
        reached = macro_accuracy(backtest.replay(policy).correct, backtest.dataset)
        note = f"No floors reach a macro accuracy of {target:.3f}. These come nearest, with {reached:.3f}."
        return policy.noting(note)

    def sweep(self, backtest: Backtest, points: int) -> dict[float, Self]:
        keeps = np.linspace(0.5, 1, max(points // 5, 3)) ** 0.5
        return self.replace(floors=None, accuracy=None).over("keep", keeps)

    def setting(self) -> str:
        ends = (f"{end((self.floors or {'': self.tau or 0}).values()):.2f}" for end in (min, max))
        return f"tau {' to '.join(dict.fromkeys(ends))}"


@dataclass(frozen=True, kw_only=True)
class PrimalDual(Policy, name="primal-dual", label="GAR-PD"):
    """The paper's moving price on carbon, which steers toward a budget.

    It takes the greatest p - lambda c~ / B among the feasible choices, with lambda moved by Eq. 9.
    """

    colour, marker = "#D55E00", "v"
    ignores = ("keep", "accuracy")
    needs = ("budget_g",)
    wins_by = "the best accuracy for its carbon"
    loses_by = "a worse trade of accuracy for carbon"

    budget_g: BudgetGrams = None
    window: Annotated[int, Field(ge=1, le=1_000_000), WINDOW] = 100
    eta: Annotated[
        float, Field(gt=0), Option("Step size η", "GAR-PD's step size.", (0.001, 1), advanced=True)
    ] = 0.05
    price: Annotated[float, LEARNT] = 0.0

    def gain(self, e: Estimates) -> np.ndarray:
        return e.p

    def cost(self, e: Estimates) -> np.ndarray:
        return e.carbon_g * operand((1 + self.gamma_c) / self.budget_g)  # type: ignore[operator]

    def pacer(self) -> Pacer:
        assert self.budget_g is not None
        return WindowPacer(self.budget_g, self.window, self.price, self.eta)

    def fit(self, backtest: Backtest) -> Self:
        policy, e = with_budget(self, backtest), backtest.estimates
        offer = policy.offer(e)
        least = backtest.score(best(np.where(offer.gain > -np.inf, -offer.cost, -np.inf), e)).carbon_g.mean()
        return policy.noting(out_of_reach(policy.budget_g, least)) if least > policy.budget_g else policy

    def sweep(self, backtest: Backtest, points: int) -> dict[float, Self]:
        return self.over("budget_g", budgets(backtest, points))


def with_budget(policy: Any, backtest: Backtest) -> Any:
    """The policy with the default budget, if it has none."""
    if policy.budget_g is not None:
        return policy
    budget = max(DEFAULT_BUDGET_SHARE * float(backtest.largest().carbon_g.mean()), 1e-12)
    note = f"The budget is {carbon(budget)} a request: {DEFAULT_BUDGET_SHARE:.0%} of always-largest."
    return policy.replace(budget_g=budget).noting(note)


def out_of_reach(budget_g: float, least_g: float) -> str:
    return (
        f"The budget of {carbon(budget_g)} cannot be met: the least that the pool and the limits allow is "
        f"{carbon(least_g)} a request."
    )


def budgets(backtest: Backtest, points: int) -> np.ndarray:
    """From what the thriftiest choice emits to more than the hungriest does. Half as many, being slow."""
    mean_g = backtest.carbon_g.mean(axis=0).clip(1e-12)
    return np.geomspace(mean_g.min(), 1.5 * mean_g.max(), points // 2)
