"""What the controls ask for, and what comes of it: tuned on one part of a study, scored on the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from gar.baselines import always
from gar.evidence import Trial
from gar.metrics import Bootstrap, interval, macro_accuracy
from gar.pool import ModelPool
from gar.regions import zone_of
from gar.replay import Run, Workload
from gar.router import GARRouter
from gar.settings import POLICY_OPTIONS, GarSettings, ignored_by
from gar.studies import TRACED_ZONES, Study
from gar.tuning import Tuned, build_router, recipe_for, tune

DAYS = 365


@dataclass(frozen=True, eq=False)
class Setup:
    """The state of the controls. `options` also keeps those that the policy ignores, for when it changes."""

    study: Study
    options: Mapping[str, Any] = field(default_factory=dict)
    traced: bool = False  # every model runs in all six traced regions
    baseline: str | None = None  # the model to compare with; else the largest

    def uses(self, name: str) -> bool:
        """Whether this setting has any effect, given the policy and the other settings."""
        policy = self.options.get("policy", "price")
        given = {key for key in POLICY_OPTIONS[policy] if self.options.get(key) is not None}
        if name in ignored_by(policy):
            return False
        if name in ("keep", "accuracy", "confidence"):
            overruled = ("price" if policy == "price" else "tau") in given
            return not overruled and not (name == "keep" and "accuracy" in given)
        return name != "gamma_l" or self.options.get("latency_ms") is not None

    @cached_property
    def settings(self) -> GarSettings:
        return GarSettings(**{name: value for name, value in self.options.items() if self.uses(name)})

    @cached_property
    def pool(self) -> ModelPool:
        return self.study.pool.placed(*TRACED_ZONES) if self.traced else self.study.pool

    @cached_property
    def regions(self) -> dict[str, str]:
        """The pool's name for each of its zones."""
        names: dict[str, str] = {}
        for choice in self.pool.choices:
            names.setdefault(zone_of(choice.region), choice.region)
        return names

    @property
    def traceable(self) -> bool:
        """Only a built-in study is known to have a trace for all six regions."""
        return self.study.standard_region is not None

    def setting(self, **options: Any) -> Self:
        return replace(self, options={**self.options, **options})

    def loading(self, settings: GarSettings) -> Self:
        """Exactly these settings. If they name a region where no model is at home, the models spread out."""
        named = set(map(zone_of, [*(settings.regions or ()), *settings.region_caps]))
        at_home = replace(self, options=settings.model_dump(), traced=False)
        return replace(at_home, traced=self.traceable and not named <= at_home.regions.keys())

    def moved_to(self, study: Study) -> tuple[Self, list[str]]:
        """The same controls for another study, and a sentence on each setting that cannot apply to it."""
        moved, dropped = replace(self, study=study, baseline=None), []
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
        return moved, dropped


@dataclass(frozen=True, eq=False)
class Outcome:
    """The policy as tuned on `trial.train`, with its run and the baseline's on `trial.test`."""

    setup: Setup
    trial: Trial
    tuned: Tuned
    workload: Workload
    run: Run
    baseline: Run

    @classmethod
    def of(cls, setup: Setup) -> Self:
        settings, study = setup.settings, setup.study
        home = study.trial(recipe_for(settings))
        trial = Trial(
            home.forecaster, home.train.replace(pool=setup.pool), home.test.replace(pool=setup.pool)
        )
        workload, tuned = trial.test.workload(settings), tune(trial.train, settings)
        baseline = always(home.test, setup.baseline or study.pool.largest.name, settings)
        return cls(setup, trial, tuned, workload, workload.replay(tuned.policy), baseline)

    @property
    def settings(self) -> GarSettings:
        return self.setup.settings

    @cached_property
    def router(self) -> GARRouter:
        """The very router that `run` scores. It has seen none of `trial.test`."""
        return build_router(self.trial.forecaster, self.trial.train, self.settings, self.tuned)

    @cached_property
    def headline(self) -> dict[str, float]:
        """Accuracy, carbon and saving with their intervals, named as `metrics.summarise` names them."""
        run, base = self.run, self.baseline
        columns = np.column_stack([run.correct, run.carbon_g, base.correct, base.carbon_g])
        accuracy, carbon, base_accuracy, base_carbon = Bootstrap(len(run)).means(columns).T
        with np.errstate(invalid="ignore", divide="ignore"):  # a baseline can emit nothing
            saving = 1 - carbon / base_carbon
        return {
            **interval("accuracy", accuracy),
            **interval("carbon_g", carbon),
            **interval("saving", saving),
            "macro_accuracy": macro_accuracy(run.correct, run.dataset),
            "baseline_accuracy": base_accuracy[0],
            "baseline_carbon_g": base_carbon[0],
            "latency_p95_ms": float(np.quantile(run.latency_ms, 0.95, method="inverted_cdf")),
            "in_time": float((run.latency_ms <= (self.settings.latency_ms or np.inf)).mean()),
            "violations": float(run.violated.mean()),
        }

    def year(self, requests_a_day: float, price_per_kwh: Mapping[str, float]) -> pd.DataFrame:
        """Rows router, baseline and saved. The cost is NaN unless every zone that is used has a price."""
        rows = {}
        for name, run in (("router", self.run), ("baseline", self.baseline)):
            prices = np.array([price_per_kwh.get(zone, np.nan) for zone in run.choices.zones])
            cost = run.energy_wh * prices[run.choices.region[run.choice]]
            rows[name] = np.mean([run.carbon_g, run.energy_wh, cost], axis=1) * requests_a_day * DAYS / 1000
        rows["saved"] = rows["baseline"] - rows["router"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=["carbon_kg", "energy_kwh", "cost"])
