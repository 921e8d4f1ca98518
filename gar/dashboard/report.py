"""ESG import: a report's findings to tick, and what they would do to the results."""

from datetime import date
from functools import partial
from typing import Any

import ipywidgets as w

from gar import esg
from gar._utils import GarError
from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.dashboard.state import Setup
from gar.dashboard.typed import Field, Quantity
from gar.dashboard.uploads import Files, upload_button
from gar.esg.findings import BOUNDS, show
from gar.esg.proposal import BUDGET
from gar.policies.demand import PERIOD_DAYS

_FIELDS = {
    "year": ("Year to plan for", Quantity("year", *BOUNDS["year"], whole=True)),
    "baseline_kg": ("Base year (kg a month)", Quantity("kg", most=1e10, excluded=(0,))),
    "baseline_pue": ("Base year's PUE", Quantity(least=1, most=10)),
    "growth": ("Traffic (× base year)", Quantity(least=0.001, most=1000)),
}


class ReportTab:
    """It keeps only the report and what the user says of it. Both columns of the effect follow the page."""

    title = "ESG import"

    def __init__(self, session: Session) -> None:
        self.session = session
        self.findings: esg.Findings | None = None
        self.ticks: dict[str, w.Checkbox] = {}
        self._name = ""
        self._typed: dict[str, Any] = {"year": date.today().year, "growth": 1.0}
        self._proposed: Setup | None = None

        self.upload = upload_button(session, "Upload a PDF", self._read, accept=".pdf")
        readers = [("Rules, on this machine", "rules"), ("Claude, at Anthropic", "claude")]
        self.extractor = w.Dropdown(description="Read by", options=readers)
        self.fields = {
            name: Field(session, label, quantity, partial(self._typed.__setitem__, name))
            for name, (label, quantity) in _FIELDS.items()
        }
        self.apply = w.Button(description="Apply to the settings").add_class("gar-primary")
        self.undo = w.Button(description="Undo")
        self.privacy, self.budget, self.effect, self.remarks = html(), html(), html(), html()
        session.on(self.extractor, lambda _: None)  # the page is drawn after every action
        session.on(self.apply, lambda _: session.change(self._proposed or session.setup))
        session.on(self.undo, lambda _: session.change(session.setup.unreported()))

        self._rows, fields = (
            box("gar-findings"),
            box("gar-fields", *(one.view for one in self.fields.values())),
        )
        self._found = box(
            "gar-columns",
            card("Findings: tick what to apply", self.remarks, self._rows, classes="gar-wide"),
            box(
                "gar-stack gar-slim",
                card("The effect", self.effect, box("gar-row", self.apply, self.undo)),
                card("From pledge to budget", fields, self.budget),
            ),
        )
        choice = box("gar-fields", self.extractor, self.upload.add_class("gar-primary"))
        self.view = box(
            "gar-stack", card("Settings from a sustainability report", choice, self.privacy), self._found
        )

    def show(self, outcome: Outcome) -> None:
        sending = self.extractor.value == "claude"
        self.privacy.value = (
            MACROS.notice(esg.SENDING_NOTICE, "warning")
            if sending
            else MACROS.hint("The report stays on this machine. Nothing changes until you apply it.")
        )
        reveal(self._found, self.findings is not None)
        if self.findings is None:
            return
        reveal(self.undo, applied := bool(outcome.setup.before_report))
        self.remarks.value, self._proposed = MACROS.report(self._name, self.findings), None
        try:
            # Once applied, ticks are still weighed against the page without them, so one can be taken back.
            without = self.session.outcome_of(outcome.setup.unreported())
            setup = self._propose(self.findings, without)
            if setup.settings != outcome.settings:
                self.effect.value = MACROS.effect(outcome, self.session.outcome_of(setup), "If applied")
                self._proposed = setup
            else:
                self.effect.value = MACROS.effect(outcome, without, "If undone" if applied else "If applied")
        except GarError as error:
            self.effect.value, self.budget.value = MACROS.notice(str(error), "error"), ""
        self.apply.disabled = self._proposed is None

    def _propose(self, findings: esg.Findings, without: Outcome) -> Setup:
        """A field that is left empty follows the page: today's carbon at its volume, and its PUE."""
        setup, months = without.setup, PERIOD_DAYS[without.setup.period] / PERIOD_DAYS["month"]
        today_kg = float(f"{without.headline['baseline_carbon_g'] * setup.volume / 1000 / months:.3g}")
        stated: dict[str, Any] = {"baseline_kg": today_kg, "baseline_pue": without.baseline.choices.pue}
        for name, field in self.fields.items():
            field.view.placeholder = field.quantity.write(stated[name]) if name in stated else " "
            field.show(self._typed.get(name))
        stated |= {name: value for name, value in self._typed.items() if value is not None}
        stated["baseline_kg"] *= months
        proposal = esg.propose(findings, setup.settings, period=setup.period, **stated)
        if BUDGET in self.ticks:
            self.ticks[BUDGET].disabled = proposal.budget is None
            self.ticks[BUDGET].value &= proposal.budget is not None
        proposal = proposal.select(name for name, tick in self.ticks.items() if tick.value)
        budget, proposed = proposal.budget, proposal.settings
        reveal(self.fields["growth"].view, bool(budget and not budget.absolute))  # a total does not grow
        # A pledge that took the place of a tighter budget would raise the carbon.
        looser = bool(budget and setup.ceiling_g and 1000 * budget.value / setup.volume >= setup.ceiling_g)
        self.budget.value = MACROS.pledge(proposal, self._typed.get("baseline_kg") is None, looser)
        changes = {name: getattr(proposed, name) for name in ("pue", "disclosures")}
        changes = {name: value for name, value in changes.items() if value != getattr(setup.settings, name)}
        if budget and self.ticks[BUDGET].value and not looser:
            changes |= {"budget_kg": proposed.budget_kg, "ceiling_g": None}
        return setup.reporting(**changes)

    def _read(self, files: Files) -> None:
        ((name, content),) = files.items()
        self.session.say(f"Reading {name}…", "busy")
        findings = esg.extract(content, self.extractor.value, name=name)
        # The parts of a pledge act only through the budget, so they share one tick box.
        groups = {BUDGET: [found for found in findings.values() if found.risk == "high"]}
        groups |= {
            found.field: [found]
            for found in sorted(findings.values(), key=lambda f: f.risk == "low")
            if found.risk != "high"
        }
        unasked = {change.name for change in esg.propose(findings).changes if change.applied}
        self.findings, self._name, self.ticks, rows = findings, name, {}, []
        for key, group in groups.items():
            if group:
                self.ticks[key] = tick = w.Checkbox(key in unasked, indent=False, tooltip=f"Apply {key}")
                self.session.on(tick, lambda _: None)
                lines = [
                    (found, esg.FIELDS[found.field].meaning, show(found.value, found.field))
                    for found in group
                ]
                rows.append(box(f"gar-finding gar-find-{key}", tick, html(MACROS.finding(lines))))
        self._rows.children = rows
