"""Everything that decides a figure on the page. Each view, file and undo is worked out from one `Setup`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from gar.data import ModelPool, place_of
from gar.policies import Cascade, Fixed, Policy, Price, PrimalDual, built_in
from gar.policies.demand import PERIOD_DAYS
from gar.router.settings import OPTIONS, GarSettings, defaults_for
from gar.studies import TRACED_ZONES, Study

MOST_WAIT_HOURS = 168  # no start is planned further ahead


@dataclass(frozen=True, eq=False)
class Setup:
    """The state of the controls. `options` also keeps those that the policy ignores, for when it changes."""

    study: Study
    options: Mapping[str, Any] = field(default_factory=dict)  # of `GarSettings`, but for volume and period
    traced: bool = False  # every model runs in all six traced regions
    volume: float = 30_000_000  # requests in a period
    period: str = "month"
    wait_hours: float = 0.0
    tariff: float | None = None  # the user's price for a kWh
    before_report: Mapping[str, Any] = field(default_factory=dict)  # of the options that a report has set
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
        policy = self.policy
        if name in GarSettings.model_fields.keys() - OPTIONS.keys():
            return True
        if name == "gamma_c" and type(policy) in built_in():  # it acts only against a stated amount of carbon
            return isinstance(policy, PrimalDual) or (isinstance(policy, Fixed) and policy.c_cap is not None)
        if name in ("max_cut", "max_calls") and isinstance(policy, Cascade):
            return not (policy.per_task and self.uses("per_task"))
        return not policy.idle(name)

    @cached_property
    def settings(self) -> GarSettings:
        own = OPTIONS.keys() & self.policy.options()
        options = {name: OPTIONS[name].default for name in own if not self.uses(name)}
        options |= {name: value for name, value in self.options.items() if self.uses(name)}
        if self.ceiling_g:
            options |= {"period": self.period, "volume": self.volume if options.get("budget_kg") else None}
        return GarSettings(**options)

    @property
    def ceiling_g(self) -> float | None:
        """What the carbon budget leaves for each request, if there is one."""
        budget_kg = self.options.get("budget_kg")
        return 1000 * budget_kg / self.volume if budget_kg else self.options.get("ceiling_g")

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

    @property
    def can_wait(self) -> bool:
        return self.study.grid.span(tuple(self.regions.values())) is not None

    def setting(self, **options: Any) -> Self:
        """What is set by hand is no longer a report's to undo."""
        before = {name: value for name, value in self.before_report.items() if name not in options}
        return replace(self, options={**self.options, **options}, before_report=before)

    def reporting(self, **options: Any) -> Self:
        """With the options that a report proposes, which `unreported` takes back."""
        before = {name: getattr(self.settings, name) for name in options} | dict(self.before_report)
        return replace(self.setting(**options), before_report=before)

    def unreported(self) -> Self:
        return self.setting(**self.before_report)

    def over(self, period: str) -> Self:
        """The same traffic and budget, stated for another period."""
        scale = PERIOD_DAYS[period] / PERIOD_DAYS[self.period]
        options, before = (
            {**one, "budget_kg": float(f"{one['budget_kg'] * scale:.5g}")} if one.get("budget_kg") else one
            for one in (self.options, self.before_report)
        )
        volume = max(round(float(f"{self.volume * scale:.5g}")), 1)
        return replace(self, period=period, volume=volume, options=options, before_report=before)

    def choosing(self, policy: type[Policy] | Policy) -> Self:
        """Another policy. It has its own default for each option that was never moved."""
        moved = {n: v for n, v in self.options.items() if n not in OPTIONS or v != OPTIONS[n].default}
        return replace(self, options=moved | defaults_for(policy, moved) | {"policy": policy})

    def loading(self, settings: GarSettings) -> Self:
        """Exactly these settings. If they name a region where no model is at home, the models spread out."""
        options: dict[str, Any] = dict(settings) | {"policy": settings.build()}
        period, volume = options.pop("period"), options.pop("volume")
        timed = self.over(period) if period not in (None, self.period) else self
        home = replace(timed, options=options, traced=False, volume=volume or timed.volume, before_report={})
        named = set(map(place_of, [*(settings.regions or ()), *settings.region_caps]))
        return replace(home, traced=self.traceable and not named <= home.regions.keys())

    def moved_to(self, study: Study) -> tuple[Self, list[str]]:
        """The same controls for another study, and a sentence on each setting that cannot apply to it."""
        moved, dropped, today = replace(self, study=study), [], self.settings.baseline
        moved = replace(moved, traced=self.traced and moved.traceable)
        if today and not {*([today] if isinstance(today, str) else today)} <= {*study.pool.names}:
            moved = moved.setting(baseline=None)
            dropped.append("This pool has other models, so choose again what you run today.")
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
        if self.wait_hours and not moved.can_wait:
            moved = replace(moved, wait_hours=0.0)
            dropped.append("This grid is the same at every hour, so nothing waits.")
        return moved, dropped
