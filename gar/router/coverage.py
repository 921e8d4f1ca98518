"""What a log can tell of a ceiling: how many requests it covers, and whether the target fits under it."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gar._utils import carbon, figures
from gar.policies import Backtest, Result
from gar.policies.ceiling import TOP, FixedCeiling
from gar.policies.dispatch import Dispatcher
from gar.router.settings import GarSettings

MAX_REQUESTS = 10_000
CONFLICT = "the ceiling and the accuracy target conflict"


def at_rung(backtest: Backtest, policy: Any, rung: int) -> Result:
    """A tuned policy under one unmoving price of a ceiling."""
    ceiling = FixedCeiling(policy.in_force, rung)
    return policy.play(backtest, Dispatcher(policy, backtest.choices, backtest.judge, ceiling))


def under_ceiling(train: Backtest, test: Backtest, policy: Any, settings: GarSettings) -> Result:
    """A run on `test`, at the price that holds the ceiling on `train`. With no volume, it is free."""
    most_g = settings.ceiling_g or (settings.volume and 1000 * (settings.budget_kg or 0) / settings.volume)
    if not most_g or (usual := train.replay(policy)).carbon_g.mean() <= most_g:
        return test.replay(policy)
    return settled(train, usual, test, policy, most_g)[0]


def settled(
    train: Backtest, usual: Result, test: Backtest, policy: Any, most_g: float, sample: int = MAX_REQUESTS
) -> tuple[Result, bool]:
    """The run on `test`, and whether it takes the least carbon. `usual` is `train` with no ceiling.

    Like a live ceiling, it shares the requests between two neighbouring prices, so as to end on `most_g`.
    """
    every = -(-len(train) // sample)
    some, scale = train[::every], usual.carbon_g.mean() / usual.carbon_g[::every].mean()

    @cache
    def grams(rung: int) -> float:
        return float(scale * at_rung(some, policy, rung).carbon_g.mean() if rung else usual.carbon_g.mean())

    rung = _lowest(lambda one: grams(one) <= most_g)
    ceiling, least = FixedCeiling(policy.in_force, rung), grams(rung) > most_g
    if not least:
        ceiling.eased = (most_g - grams(rung)) / (grams(rung - 1) - grams(rung))
    return policy.play(test, Dispatcher(policy, test.choices, test.judge, ceiling)), least


def _lowest(enough: Callable[[int], bool]) -> int:
    return 0 if enough(0) else bisect_left(range(TOP), True, lo=1, key=enough)


def ceiling_in_words(backtest: Backtest, policy: Any, settings: GarSettings, run: Result) -> str:
    """`run` is what the tuned policy does with no ceiling. With none in the settings, there are no words."""
    if settings.period is None:
        return ""
    sample = backtest[:: -(-len(backtest) // MAX_REQUESTS)]

    @cache
    def point(rung: int) -> tuple[float, float]:
        result = at_rung(sample, policy, rung) if rung else run
        return float(result.carbon_g.mean()), float(result.correct.mean())

    (usual_g, usual), (least_g, least), period = point(0), point(TOP), settings.period
    if settings.budget_kg is None:
        most_g, case, both = settings.ceiling_g or 0.0, "On the log", carbon(usual_g)
        text = (
            f"The ceiling is a mean of {carbon(most_g)} a request over each {period}. The router emits "
            f"{carbon(usual_g)} at its accuracy of {usual:.1%}, and the least is {carbon(least_g)}"
        )
    else:
        budget_g, volume = 1000 * settings.budget_kg, settings.volume or len(backtest)
        covers = [f"{int(budget_g / g):,}" if g > 0 else "any number of" for g in (usual_g, least_g)]
        most_g, both = budget_g / volume, carbon(volume * usual_g)
        case = f"At {volume:,.0f} requests a {period}"
        text = (
            f"The ceiling of {carbon(budget_g)} a {period} covers {covers[0]} requests at the "
            f"router's accuracy of {usual:.1%}, and {covers[1]} at the least carbon"
        )
    text += f", where accuracy is {least:.1%} (modelled)."
    if settings.budget_kg is not None and settings.volume is None:
        if usual_g <= most_g:
            return f"{text} To see whether your traffic fits, give its requests a {period} with --volume."
        case = f"The log's own {len(backtest):,} requests would pass it. At that many a {period}"
    if usual_g <= most_g:
        return f"{text} {case}, the router emits {both}: the ceiling holds, and changes no pick."
    text += f" {case}, {CONFLICT}: to keep both takes a ceiling above {both}."
    if least_g > most_g:
        times = figures(least_g / most_g)
        return f"{text} Even the least carbon is {times} times this one, so it cannot be held."
    rung = _lowest(lambda one: point(one)[0] <= most_g)
    accuracy = np.interp(most_g, *np.transpose([point(rung), point(rung - 1)]))
    return f"{text} The ceiling wins, and would leave an accuracy of about {accuracy:.1%}."
