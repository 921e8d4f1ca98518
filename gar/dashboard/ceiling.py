"""Where a carbon budget would settle, found on the tuning queries and scored on the held-out ones."""

from bisect import bisect_left
from functools import cache

from gar.policies import Backtest, Policy, Result
from gar.policies.ceiling import TOP, FixedCeiling
from gar.policies.dispatch import Dispatcher
from gar.router.coverage import at_rung

SAMPLE = 900  # of the tuning queries, since a ceiling takes them one at a time


def settled(
    train: Backtest, usual: Result, test: Backtest, policy: Policy, most_g: float
) -> tuple[Result, bool]:
    """The run on `test`, and whether it takes the least carbon. `usual` is `train` with no budget.

    Like a live ceiling, it shares the requests between two neighbouring prices, so as to end on the budget.
    """
    every = -(-len(train) // SAMPLE)
    sample, scale = train[::every], usual.carbon_g.mean() / usual.carbon_g[::every].mean()

    @cache
    def grams(rung: int) -> float:
        return float(scale * at_rung(sample, policy, rung).carbon_g.mean() if rung else usual.carbon_g.mean())

    rung = bisect_left(range(TOP), True, lo=1, key=lambda one: grams(one) <= most_g)
    ceiling, least = FixedCeiling(policy.in_force, rung), grams(rung) > most_g
    if not least:
        ceiling.eased = (most_g - grams(rung)) / (grams(rung - 1) - grams(rung))
    return policy.play(test, Dispatcher(policy, test.choices, test.judge, ceiling)), least
