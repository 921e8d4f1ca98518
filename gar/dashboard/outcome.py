"""What comes of a `Setup`: a router that is tuned on one part of a study, and scored on the other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gar.dashboard.state import Setup
from gar.metrics import summarise
from gar.policies import Backtest, Policy, Result
from gar.policies.demand import PERIOD_DAYS
from gar.router import GARRouter, GarSettings
from gar.router.coverage import settled
from gar.router.fitting import Trial

SLACK = 0.01  # a moving price ends this near its budget by chance
SAMPLE = 900  # of the tuning queries to settle a budget on, since a ceiling takes them one at a time


class Tuned:
    """The slow part. Volume, waiting and the carbon budget have no say in it, so outcomes share it."""

    def __init__(self, setup: Setup) -> None:
        self.key = self.key_of(setup)
        settings = self.key[-1]
        home = setup.study.trial(settings.kind, **setup.estimators)
        self.trial = home.placed(setup.pool)
        self.router = self.trial.router(settings)
        self.train, self.test = (part.workload(settings) for part in (self.trial.train, self.trial.test))
        self.today = home.test.workload(GarSettings(pue=settings.pue, baseline=settings.baseline)).today()
        self._runs: dict[tuple[Backtest, float], tuple[Backtest, Result]] = {}

    @staticmethod
    def key_of(setup: Setup) -> tuple[Any, ...]:
        settings = setup.settings.replace(budget_kg=None, ceiling_g=None, disclosures={})
        return id(setup.study), setup.traced, settings.build(), settings

    def replay(self, part: Backtest, wait_hours: float) -> tuple[Backtest, Result]:
        """`train` or `test` with that much time to wait, and the router's run on it with no budget."""
        if (part, wait_hours) not in self._runs:
            self._runs = {key: kept for key, kept in self._runs.items() if key[1] in (0, wait_hours)}
            waiting = part.waiting(wait_hours) if wait_hours else part
            self._runs[part, wait_hours] = waiting, waiting.replay(self.router.policy)
        return self._runs[part, wait_hours]


class Point(NamedTuple):
    carbon_g: float
    accuracy: float

    @classmethod
    def of(cls, run: Result) -> Self:
        return cls(float(run.carbon_g.mean()), float(run.correct.mean()))


@dataclass(frozen=True, eq=False)
class Outcome:
    setup: Setup
    tuned: Tuned
    backtest: Backtest  # the held-out queries, under the settings
    run: Result
    free: Result  # the same run with no carbon budget; the very same, if that changes no pick
    least: bool  # whether the budget left it only the least carbon

    @classmethod
    def of(cls, setup: Setup, earlier: Iterable[Self] = ()) -> Self:
        """It repeats no work of the `earlier` outcomes."""
        key, limits = Tuned.key_of(setup), (setup.wait_hours, setup.ceiling_g)
        alike = [one for one in earlier if one.tuned.key == key]
        for one in alike:
            if (one.setup.wait_hours, one.setup.ceiling_g) == limits:
                return replace(one, setup=setup)
        tuned = alike[0].tuned if alike else Tuned(setup)
        test, free = tuned.replay(tuned.test, setup.wait_hours)
        run, least = free, False
        if setup.ceiling_g:
            train, usual = tuned.replay(tuned.train, setup.wait_hours)
            if usual.carbon_g.mean() > setup.ceiling_g:
                run, least = settled(train, usual, test, tuned.router.policy, setup.ceiling_g, SAMPLE)
        return cls(setup, tuned, test, run, free, least)

    @property
    def settings(self) -> GarSettings:
        return self.setup.settings

    @property
    def trial(self) -> Trial:
        return self.tuned.trial

    @property
    def policy(self) -> Policy:
        """As it was tuned."""
        return self.tuned.router.policy

    @property
    def baseline(self) -> Result:
        return self.tuned.today

    def router(self) -> GARRouter:
        """A fresh router with nothing spent. A carbon price that moves starts where the run left it."""
        tuned = self.tuned.router
        router = GARRouter.of(tuned.predictor, tuned.choices, self.policy, self.settings, tuned.notes)
        for pacer in router.dispatcher.pacers[:1]:
            pacer.restore(pacer.state() | dict.fromkeys(("price", "base"), float(self.free.price[-1])))
        return router

    @cached_property
    def headline(self) -> dict[str, float]:
        """The router's row of `metrics.summarise`, and today's accuracy, carbon and bill."""
        row = summarise({"": self.run}, self.baseline, self.settings.latency_ms).iloc[0].to_dict()
        base = self.baseline
        today = {"accuracy": base.correct, "carbon_g": base.carbon_g, "cost_usd": base.cost_usd}
        return row | {f"baseline_{name}": values.mean() for name, values in today.items()}

    @property
    def waiting(self) -> tuple[Point, Point]:
        """The router if every request starts at once, and if it may wait. Neither has a carbon budget."""
        return Point.of(self.tuned.replay(self.tuned.test, 0)[1]), Point.of(self.free)

    @cached_property
    def budget(self) -> dict[str, Any]:
        """The `status` of the carbon budget: it "holds", "costs" accuracy, or is "out of reach"."""
        free, held = Point.of(self.free), Point.of(self.run)
        over = held.carbon_g / (self.setup.ceiling_g or np.inf) - 1
        status = "out of reach" if self.least and over > 0 else "holds" if held == free else "costs"
        usual = self.tuned.replay(self.tuned.train, self.setup.wait_hours)[1]  # which decides whether it acts
        enough_g = max(free.carbon_g, float(usual.carbon_g.mean()))
        return {"status": status, "free": free, "held": held, "over": over, "enough_g": enough_g}

    @cached_property
    def least_g(self) -> float | None:
        """Where the policy overruns its own budget for each request: the least that the limits allow."""
        budget_g = getattr(self.policy, "budget_g", None)
        if not budget_g or self.run.carbon_g.mean() <= budget_g * (1 + SLACK):
            return None
        return float(self.backtest.replay(self.settings.limits).carbon_g.mean())

    def year(self, price_per_kwh: Mapping[str, float]) -> pd.DataFrame:
        """Rows baseline, router and saved. `cost` is that of the electricity, and NaN unless every zone that
        is used has a price. `cost_usd` is the bill for the models.
        """
        rows, requests = {}, self.setup.volume * PERIOD_DAYS["year"] / PERIOD_DAYS[self.setup.period]
        for name, run in (("baseline", self.baseline), ("router", self.run)):
            prices = np.array([price_per_kwh.get(zone, np.nan) for zone in run.choices.zones])
            cost = run.energy_wh * prices[run.choices.region[run.choice]]
            figures = [run.carbon_g, run.energy_wh, cost, 1000 * run.cost_usd]
            rows[name] = np.mean(figures, axis=1) * requests / 1000
        rows["saved"] = rows["baseline"] - rows["router"]
        columns = ["carbon_kg", "energy_kwh", "cost", "cost_usd"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns)
