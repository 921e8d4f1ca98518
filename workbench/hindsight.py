"""Routing under caps at a given predicted accuracy: by a carbon price, and by the best plan in hindsight."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from gar._utils import GarError
from gar.policies import Estimates, Price
from gar.policies.caps import with_shadow_prices
from gar.policies.dispatch import at_rest


def expected(e: Estimates, choice: np.ndarray) -> float:
    """The mean predicted accuracy of these picks."""
    return float(e.p[np.arange(len(e)), choice].mean())


def priced_for(e: Estimates, accuracy: float) -> Price:
    """GAR-Price at the carbon price that gives this mean `p`, with shadow prices for any caps."""
    low, high, policy = 1e-4, 100.0, Price(price=1)
    for _ in range(13):
        policy = with_shadow_prices(policy.replace(price=(price := np.sqrt(low * high))), e)
        reached = expected(e, at_rest(policy.offer(e), policy, e)) >= accuracy
        low, high = (price, high) if reached else (low, price)
    return policy


def least_carbon(e: Estimates, accuracy: float) -> np.ndarray:
    """The plan with the least estimated carbon that has this mean `p` and keeps each region's cap.

    It has shape (queries, choices), and each row sums to 1. All but a few rows are a single choice.
    """
    n, k = e.p.shape
    in_region = np.tile(e.choices.region == np.arange(len(e.choices.caps))[:, None], n)
    solution = linprog(
        e.carbon_g.ravel() / e.carbon_g.mean(),
        A_ub=sparse.vstack([sparse.csr_array(-e.p.reshape(1, -1)), sparse.csr_array(in_region)]),
        b_ub=n * np.r_[-accuracy, e.choices.caps],
        A_eq=sparse.kron(sparse.eye_array(n), np.ones((1, k))),
        b_eq=np.ones(n),
        method="highs-ipm",
    )
    if not solution.success:
        raise GarError(f"No plan reaches an accuracy of {accuracy:.3f} within the caps: {solution.message}")
    return solution.x.reshape(n, k)
