"""From findings to settings: what would change, at what risk, and what a person has agreed to."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from gar._utils import GarError, suggest
from gar.esg.budget import Budget
from gar.esg.findings import (
    ABSOLUTE_TARGET,
    BOUNDS,
    FIELDS,
    INTENSITY_TARGET,
    Findings,
    Risk,
    Value,
    frame,
    html,
    show,
)
from gar.router import GarSettings
from gar.router.settings import period_named

if TYPE_CHECKING:
    import pandas as pd

    from gar.data import ModelPool

BUDGET = "budget_g"  # the tick for the budget, whichever setting it goes into
# A target acts only through the budget, so ticking any part of it ticks the budget.
_ALIASES = dict.fromkeys(("budget", "budget_kg", "ceiling_g"), BUDGET)
_ALIASES |= {name: BUDGET for name, about in FIELDS.items() if about.risk == "high"}


@dataclass(frozen=True)
class Change:
    """One thing to tick. `name` is a finding's field, or the setting that the target goes into."""

    name: str
    old: Value | None
    new: Value
    risk: Risk
    verified: bool
    applied: bool
    page: int
    quote: str


@dataclass(frozen=True, repr=False)
class Proposal:
    """What a report would change in `base`. `confirm`, `reject` and `select` each return a new proposal."""

    findings: Findings
    base: GarSettings
    year: int | None
    baseline_g: float | None
    growth: float
    baseline_pue: float | None  # None if nothing states it
    baseline_kg: float | None = None
    period: str = "month"
    choices: Mapping[str, bool] = field(default_factory=dict)

    def _is_applied(self, name: str) -> bool:
        return self.choices.get(name, name in self.findings and self.findings[name].verified)

    @property
    def _target(self) -> tuple[str, ...]:
        return ABSOLUTE_TARGET if ABSOLUTE_TARGET[0] in self.findings else INTENSITY_TARGET

    def _plan(self) -> Budget | str:
        """The budget, or why there is none."""
        if self._target[0] not in self.findings:
            return "no reduction target was found"
        if missing := [name for name in self._target if name not in self.findings]:
            return f"the target's {' and '.join(missing)} was not found"
        cut, due, since = (float(self.findings[name].value) for name in self._target)
        if due <= since:
            return "the target's year is not after its base year"
        if self.year is None or not (self.baseline_kg or self.baseline_g):
            return "it needs the year to plan for, and the kilograms that you emit in a month"
        baseline_pue = self.baseline_pue or 1.0
        pue = float(self.findings["pue"].value) if self._is_applied("pue") else self.base.pue or baseline_pue
        absolute = self._target is ABSOLUTE_TARGET
        budget = Budget(
            cut,
            int(since),
            int(due),
            self.year,
            self.baseline_g,
            self.growth,
            absolute,
            baseline_pue,
            pue,
            self.baseline_kg,
            self.period,
        )
        return (
            budget
            if budget.value > 0
            else f"the pledge leaves no carbon in {self.year}, which no router can meet"
        )

    @property
    def budget(self) -> Budget | None:
        """The proposed budget with its arithmetic, confirmed or not. `notes` says why, if there is none."""
        plan = self._plan()
        return plan if isinstance(plan, Budget) else None

    @property
    def changes(self) -> list[Change]:
        old = {**self.base.disclosures, "pue": self.base.pue}
        changes = [
            Change(name, old.get(name), f.value, f.risk, f.verified, self._is_applied(name), f.page, f.quote)
            for name, f in self.findings.items()
            if f.risk != "high"
        ]
        if budget := self.budget:
            cut, applied = self.findings[self._target[0]], self._is_applied(BUDGET)
            verified = all(self.findings[name].verified for name in self._target)
            changes.append(
                Change(
                    budget.setting,
                    getattr(self.base, budget.setting),
                    budget.value,
                    "high",
                    verified,
                    applied,
                    cut.page,
                    cut.quote,
                )
            )
        return changes

    @property
    def notes(self) -> list[str]:
        """The budget's arithmetic and state, or why there is no budget."""
        plan = self._plan()
        if isinstance(plan, str):
            return [f"No budget is proposed: {plan}."]
        notes = plan.arithmetic
        if self.baseline_pue is None and plan.pue != plan.baseline_pue:
            notes.append(
                "The baseline is taken to be counted at a PUE of 1. If it was counted at more, "
                "this budget is too loose: give your pool, or the baseline's PUE."
            )
        if self.base.budget_g is not None:
            notes.append(
                f"Your settings also have a budget_g of {self.base.budget_g:g}, which a router spends up to. "
                "If it came from an earlier report, start from settings without it."
            )
        if self._is_applied(BUDGET):
            return [*notes, "The budget is confirmed. It is a ceiling: the router does not spend up to it."]
        return [*notes, "The budget can cost accuracy or latency, so it waits for you to confirm it."]

    @property
    def settings(self) -> GarSettings:
        """`base` with the applied changes."""
        applied = {change.name: change.new for change in self.changes if change.applied}
        options: dict[str, Any] = {"pue": applied.pop("pue")} if "pue" in applied else {}
        if (budget := self.budget) and budget.setting in applied:
            options |= {budget.setting: applied.pop(budget.setting), "period": self.period}
            applied |= {name: self.findings[name].value for name in self._target}
        if applied:
            # Figures from an earlier report would pass for this one's.
            own = {name: value for name, value in self.base.disclosures.items() if name not in FIELDS}
            options["disclosures"] = own | applied
        return self.base.replace(**options)

    def confirm(self, *names: str) -> Self:
        """Apply these too: "budget", or an unverified finding that you have checked yourself."""
        return self._choose(names, True)

    def reject(self, *names: str) -> Self:
        return self._choose(names, False)

    def select(self, names: Iterable[str]) -> Self:
        """Apply exactly these, as from a list of tick boxes."""
        return self.reject(*(change.name for change in self.changes)).confirm(*names)

    def _choose(self, names: Iterable[str], applied: bool) -> Self:
        offered = [_ALIASES.get(change.name, change.name) for change in self.changes]
        chosen = [_ALIASES.get(name.lower(), name.lower()) for name in names]
        for name in chosen:
            if name == BUDGET and name not in offered and applied:
                raise GarError(f"There is no budget to confirm: {self._plan()}.")
            if name in FIELDS and name not in offered and applied:
                raise GarError(f"There is no {name} to confirm: it was not found in the report.")
            if name != BUDGET and name not in FIELDS:
                raise GarError(f"{name!r} is not a field. {suggest(name, [*offered, 'budget'])}")
        return replace(self, choices={**self.choices, **dict.fromkeys(chosen, applied)})

    def to_dict(self) -> dict[str, Any]:
        """The document that `gar esg --json` prints."""
        budget, derived = self.budget, ("budget_kg", "budget_g", "arithmetic")
        return {
            "findings": {name: finding.to_dict() for name, finding in self.findings.items()},
            "settings": self.settings.model_dump(mode="json"),
            "changes": [asdict(change) for change in self.changes],
            "budget": budget and asdict(budget) | {name: getattr(budget, name) for name in derived},
            "notes": [*self.findings.notes, *self.notes],
            "extractor": self.findings.extractor,
            "pages": list(self.findings.pages),
        }

    def to_frame(self) -> "pd.DataFrame":
        columns = ["name", "old", "new", "risk", "verified", "applied", "page"]
        return frame([asdict(change) for change in self.changes], columns)

    def __repr__(self) -> str:
        lines = [
            f"  [{'x' if c.applied else ' '}] {c.name}: {show(c.old, c.name)} -> {show(c.new, c.name)}"
            f"  ({c.risk} risk{'' if c.verified else ', UNVERIFIED'})"
            for c in self.changes
        ]
        return "\n".join(
            ["Changes to the settings ([x] is applied)" if lines else "No changes", *lines, *self.notes]
        )

    def _repr_html_(self) -> str:
        return html(self.to_frame(), self.notes)


def propose(
    findings: Findings,
    base: GarSettings | None = None,
    *,
    year: int | None = None,
    baseline_kg: float | None = None,
    period: str | None = None,
    baseline_g: float | None = None,
    growth: float = 1.0,
    baseline_pue: float | None = None,
    pool: "ModelPool | None" = None,
) -> Proposal:
    """Apply verified findings of low and medium risk to `base`, and propose a budget.

    A budget needs the `year` to plan for and `baseline_kg`, which is what you emit in a `period`: by default
    a month. With `baseline_g` in its place, the ceiling is on a request's mean.
    `growth` is the traffic in `year` as a multiple of the baseline's. `baseline_pue` is the PUE that the
    baseline was counted at: by default that of `base`, else that of `pool`, else 1.
    """
    base = base or GarSettings()
    if baseline_kg is not None and baseline_g is not None:
        raise GarError("baseline_kg and baseline_g are two ways to state the baseline. Give one of them.")
    for name, value, low, high, hint in (
        ("year", year, *BOUNDS["year"], "Give a year such as 2027."),
        ("baseline_kg", baseline_kg, 1e-12, 1e12, "Give kilograms of CO2e for each period, above 0."),
        ("baseline_g", baseline_g, 1e-12, 1e9, "Give grams of CO2e for each request, above 0."),
        ("growth", growth, 1e-6, 1e9, "Give traffic as a multiple of the base year's: 1.5 is 50% more."),
        ("baseline_pue", baseline_pue, 1, 10, "Give a PUE from 1 to 10."),
    ):
        in_range = isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high
        if value is not None and (not in_range or (name == "year" and value % 1)):
            raise GarError(f"{name} is {value!r:.40}. {hint}")
    counted_at = baseline_pue or base.pue or (None if pool is None else pool.pue)
    return Proposal(
        findings,
        base,
        None if year is None else int(year),
        None if baseline_g is None else float(baseline_g),
        float(growth or 1),
        None if counted_at is None else float(counted_at),
        None if baseline_kg is None else float(baseline_kg),
        period_named(period or "month"),
    )
