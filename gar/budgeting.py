"""Where GAR-Budget's price starts, and how much headroom it keeps."""

from dataclasses import replace

import numpy as np

from gar.dispatch import best
from gar.metrics import windows_over
from gar.pacing import MAX_PRICE, MIN_PRICE
from gar.policies import Budget
from gar.replay import Run, Workload
from gar.tolls import tolled, with_tolls

HEADROOMS = (0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.14, 0.16, 0.18, 0.2, 0.23, 0.26, 0.3, 0.35, 0.4, 0.5)
WINDOWS_OVER = 0.025  # half of the 5% that is promised, since new traffic brings new surprises
MAX_REQUESTS = 20_000


def at_fixed_price(workload: Workload, policy: Budget, share: float = 1.0) -> tuple[float, Run]:
    """The lowest unmoving price that spends at most that `share` of the budget here, and its run."""
    offer = policy.offer(workload.estimates)

    def run(price: float) -> Run:
        fixed = with_tolls(replace(policy, price=price), workload.estimates)
        return workload.score(best(tolled(offer, fixed, workload.estimates), workload.estimates))

    low, high = MIN_PRICE, MAX_PRICE
    for _ in range(16):
        middle = float(np.sqrt(low * high))
        low, high = (
            (low, middle) if run(middle).carbon_g.mean() <= share * policy.budget_g else (middle, high)
        )
    return high, run(high)


def tune_budget(workload: Workload, policy: Budget) -> tuple[Budget, list[str]]:
    """The least headroom that keeps the windows within the budget on this workload, and any warning."""
    workload, budget = workload[:MAX_REQUESTS], policy.budget_g
    price, run = at_fixed_price(workload, policy)
    if (least := run.carbon_g.mean()) > budget:
        return replace(policy, price=price), [
            f"The budget of {budget:.3g} g cannot be met: the least that the pool and the limits allow is "
            f"{least:.3g} g a request. The router will take the choices that emit least."
        ]
    if policy.window is None:
        return replace(policy, price=price), []

    tried = []
    for headroom in HEADROOMS:
        candidate = replace(
            policy, headroom=headroom, price=at_fixed_price(workload, policy, 1 - headroom)[0]
        )
        candidate = with_tolls(candidate, workload.estimates)
        tried.append((windows_over(workload.replay(candidate), budget, policy.window), candidate))
        if tried[-1][0] <= WINDOWS_OVER:
            return candidate, []
    # Long answers that no headroom can absorb. More of it would cost accuracy and gain next to nothing.
    fewest = min(over for over, _ in tried)
    over, candidate = next(one for one in tried if one[0] <= fewest + WINDOWS_OVER / 2)
    return candidate, [
        f"On the log, {over:.1%} of windows of {policy.window} requests run more than 5% over the budget, "
        "because single answers are so long. A longer window would hold better."
    ]
