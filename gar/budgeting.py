"""Where GAR-Budget's price starts, and how much headroom it keeps."""

from bisect import bisect_left
from dataclasses import replace
from functools import cache

import numpy as np

from gar.dispatch import best
from gar.metrics import windows_over
from gar.pacing import MAX_PRICE, MIN_PRICE
from gar.policies import Budget
from gar.replay import Run, Workload
from gar.tolls import tolled, with_tolls

HEADROOMS = (0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.14, 0.16, 0.18, 0.2, 0.23, 0.26, 0.3, 0.35, 0.4, 0.5)
# The aim is 5% of windows over. The log must stay under half of that, since new traffic brings new surprises.
# But past a point, headroom only chases the log's few runaway answers, and then the aim itself is enough.
WINDOWS_OVER, AMPLE_HEADROOM = 0.05, 0.23
MAX_REQUESTS = 20_000


def at_fixed_price(workload: Workload, policy: Budget, share: float = 1.0) -> tuple[float, Run]:
    """The lowest unmoving price that spends at most that `share` of the budget here, and its run."""
    offer = policy.offer(workload.estimates)

    def run(price: float) -> Run:
        fixed = with_tolls(replace(policy, price=price), workload.estimates)
        return workload.score(best(tolled(offer, fixed, workload.estimates), workload.estimates))

    low, high = MIN_PRICE, MAX_PRICE
    for _ in range(14):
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

    @cache
    def tried(headroom: float) -> tuple[float, Budget]:
        start = at_fixed_price(workload, policy, 1 - headroom)[0]
        candidate = with_tolls(replace(policy, headroom=headroom, price=start), workload.estimates)
        return windows_over(workload.replay(candidate), budget, policy.window or 1), candidate

    def enough(headroom: float) -> bool:
        return tried(headroom)[0] <= (WINDOWS_OVER if headroom >= AMPLE_HEADROOM else WINDOWS_OVER / 2)

    place = bisect_left(HEADROOMS, True, key=enough)
    if place < len(HEADROOMS):
        return tried(HEADROOMS[place])[1], []
    # Long answers that no headroom can absorb. More of it would cost accuracy and gain next to nothing.
    fewest = min(over for over, _ in map(tried, HEADROOMS))
    over, candidate = next(one for one in map(tried, HEADROOMS) if one[0] <= fewest + WINDOWS_OVER / 4)
    return candidate, [
        f"On the log, {over:.1%} of windows of {policy.window} requests run more than 5% over the budget, "
        "because single answers are so long. A longer window would hold better."
    ]
