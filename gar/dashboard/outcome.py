"""What the controls ask for, and what comes of it: tuned on one part of a study, scored on the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from gar.data import ModelPool, place_of
from gar.metrics import summarise
from gar.policies import Backtest, Policy, Price, Result
from gar.router import GARRouter
from gar.router.coverage import under_ceiling
from gar.router.fitting import Trial
from gar.router.settings import OPTIONS, GarSettings, defaults_for
from gar.studies import TRACED_ZONES, Study

DAYS = 365


@dataclass(frozen=True, eq=False)
class Setup:
    """The state of the controls. `options` also keeps those that the policy ignores, for when it changes."""

    study: Study
    options: Mapping[str, Any] = field(default_factory=dict)
    traced: bool = False  # every model runs in all six traced regions
    estimators: Mapping[str, Any] = field(default_factory=dict)  # as keywords of `gar.fit`

    @cached_property
    def policy(self) -> Policy:
        """The policy that is asked for, before any tuning."""
        policy = GarSettings(policy=self.options.get("policy", Price)).build()
        return policy.replace(
            **{name: self.options[name] for name in policy.options() if name in self.options}
        )

    def uses(self, name: str) -> bool:
        """Whether this setting has any effect, given the policy and the other settings."""
        return name in GarSettings.model_fields.keys() - OPTIONS.keys() or not self.policy.idle(name)

    @cached_property
    def settings(self) -> GarSettings:
        idle = {
            name: OPTIONS[name].default
            for name in OPTIONS.keys() & self.policy.options()
            if not self.uses(name)
        }
        return GarSettings(**idle | {name: value for name, value in self.options.items() if self.uses(name)})

    @cached_property
    def pool(self) -> ModelPool:
        return self.study.pool.placed(*TRACED_ZONES) if self.traced else self.study.pool

    @cached_property
    def regions(self) -> dict[str, str]:
        """The pool's name for each of its places."""
        names: dict[str, str] = {}
        for choice in self.pool.choices:
            names.setdefault(place_of(choice.region), choice.region)
        return names

    @property
    def traceable(self) -> bool:
        """Only a built-in study is known to have a trace for all six regions."""
        return self.study.standard_region is not None

    def setting(self, **options: Any) -> Self:
        return replace(self, options={**self.options, **options})

    def choosing(self, policy: type[Policy] | Policy) -> Self:
        """Another policy. It has its own default for each option that was never moved."""
        moved = {n: v for n, v in self.options.items() if n not in OPTIONS or v != OPTIONS[n].default}
        return replace(self, options=moved | defaults_for(policy, moved) | {"policy": policy})

    def loading(self, settings: GarSettings) -> Self:
        """Exactly these settings. If they name a region where no model is at home, the models spread out."""
        named = set(map(place_of, [*(settings.regions or ()), *settings.region_caps]))
        at_home = replace(self, options=dict(settings) | {"policy": settings.build()}, traced=False)
        return replace(at_home, traced=self.traceable and not named <= at_home.regions.keys())

    def moved_to(self, study: Study) -> tuple[Self, list[str]]:
        """The same controls for another study, and a sentence on each setting that cannot apply to it."""
        moved, dropped = replace(self, study=study).setting(baseline=None), []
        moved = replace(moved, traced=self.traced and moved.traceable)
        if moved.regions.keys() != self.regions.keys() or moved.traced != self.traced:
            if not self.traced and (self.settings.regions or self.settings.region_caps):
                dropped.append("This pool has other regions, so the limits on regions were lifted.")
            elif self.traced:
                dropped.append("The models of this pool run in their own regions, with no limits on them.")
            moved = moved.setting(regions=None, region_caps={})
        if self.settings.latency_ms is not None and not study.log.knows_latency:
            moved = moved.setting(latency_ms=None)
            dropped.append("Latency is not known for every model, so the latency limit was lifted.")
        if self.settings.max_cost is not None and study.pool.unpriced:
            moved = moved.setting(max_cost=None)
            dropped.append("A price is not known for every model, so the limit on the bill was lifted.")
        return moved, dropped


@dataclass(frozen=True, eq=False)
class Outcome:
    """The router that was tuned on `trial.train`, with its result and the baseline's on `trial.test`."""

    setup: Setup
    trial: Trial
    router: GARRouter
    backtest: Backtest  # `trial.test`, under the settings
    run: Result
    baseline: Result

    @classmethod
    def of(cls, setup: Setup) -> Self:
        settings = setup.settings
        home = setup.study.trial(settings.kind, **setup.estimators)
        trial = home.placed(setup.pool)
        router, backtest = trial.router(settings), trial.test.workload(settings)
        baseline = home.test.workload(GarSettings(pue=settings.pue, baseline=settings.baseline)).today()
        train = trial.serving(settings.kind).train.workload(settings)
        run = under_ceiling(train, backtest, router.policy, settings)
        return cls(setup, trial, router, backtest, run, baseline)

    @property
    def settings(self) -> GarSettings:
        return self.setup.settings

    @cached_property
    def headline(self) -> dict[str, float]:
        """The router's row of `metrics.summarise`, and the baseline's accuracy and carbon."""
        row = summarise({"": self.run}, self.baseline, self.settings.latency_ms).iloc[0].to_dict()
        base = self.baseline
        return row | {"baseline_accuracy": base.correct.mean(), "baseline_carbon_g": base.carbon_g.mean()}

    def year(self, requests_a_day: float, price_per_kwh: Mapping[str, float]) -> pd.DataFrame:
        """Rows router, baseline and saved. `cost` is that of the electricity, and NaN unless every zone that
        is used has a price. `cost_usd` is the bill for the models.
        """
        rows = {}
        for name, run in (("router", self.run), ("baseline", self.baseline)):
            prices = np.array([price_per_kwh.get(zone, np.nan) for zone in run.choices.zones])
            cost = run.energy_wh * prices[run.choices.region[run.choice]]
            figures = [run.carbon_g, run.energy_wh, cost, 1000 * run.cost_usd]
            rows[name] = np.mean(figures, axis=1) * requests_a_day * DAYS / 1000
        rows["saved"] = rows["baseline"] - rows["router"]
        columns = ["carbon_kg", "energy_kwh", "cost", "cost_usd"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns)
