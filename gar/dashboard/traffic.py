"""Your traffic: how much of it there is, how long it may wait, and the carbon that it may emit."""

import ipywidgets as w

from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.dashboard.state import MOST_WAIT_HOURS
from gar.dashboard.typed import Field, Quantity
from gar.policies.demand import PERIOD_DAYS


class TrafficPanel:
    def __init__(self, session: Session) -> None:
        self.session = session
        requests, hours = Quantity("requests", least=1, whole=True), Quantity("hours", most=MOST_WAIT_HOURS)
        self.volume = Field(session, "Requests", requests, lambda volume: session.put(volume=volume))
        self.period = w.Dropdown(description="In each", options=list(PERIOD_DAYS))
        self.budget = Field(session, "", Quantity("kg", excluded=(0,)), self._limit, "no budget")
        self.mean = Field(
            session,
            "Or a mean (mg a request)",
            Quantity("mg", excluded=(0,)),
            lambda mg: self._limit(ceiling_g=mg and mg / 1000),
            "no budget",
        )
        self.wait = Field(
            session, "Work may wait (hours)", hours, lambda h: session.put(wait_hours=h or 0.0), "no waiting"
        )
        self.emits, self.flat = (
            html(),
            html(MACROS.hint("To let work wait for a cleaner hour, upload an hourly grid.")),
        )
        session.on(self.period, lambda period: session.change(session.setup.over(period)))
        volume = box("gar-fields", self.volume.view, self.period)
        self.view = card(
            "Your traffic", volume, self.budget.view, self.mean.view, self.emits, self.wait.view, self.flat
        )

    def show(self, outcome: Outcome) -> None:
        setup, settings = outcome.setup, outcome.settings
        self.period.value = setup.period
        self.budget.view.description = f"Carbon budget (kg a {setup.period})"
        self.volume.show(setup.volume)
        self.budget.show(settings.budget_kg)
        self.mean.show(settings.ceiling_g and 1000 * settings.ceiling_g)
        self.wait.show(setup.wait_hours or None)
        self.emits.value = MACROS.emits(outcome)
        reveal(self.mean.view, settings.ceiling_g is not None)  # only a settings file brings one
        reveal(self.wait.view, setup.can_wait)
        reveal(self.flat, not setup.can_wait)

    def _limit(self, budget_kg: float | None = None, ceiling_g: float | None = None) -> None:
        self.session.change(self.session.setup.setting(budget_kg=budget_kg, ceiling_g=ceiling_g))
