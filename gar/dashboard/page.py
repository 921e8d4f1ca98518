"""The whole page: the headline numbers, the panels beside them and the tabs below."""

from os import PathLike
from typing import Any

import ipywidgets as w

from gar._utils import StrPath, read_text
from gar.dashboard import stored
from gar.dashboard.controls import SettingsPanel
from gar.dashboard.data import DataPanel
from gar.dashboard.markup import MACROS, box, html, stylesheet
from gar.dashboard.prompt import PromptTab
from gar.dashboard.regions import RegionsPanel
from gar.dashboard.report import ReportTab
from gar.dashboard.results import ResultsTab
from gar.dashboard.saving import SavingPanel
from gar.dashboard.session import Session
from gar.dashboard.state import Setup
from gar.dashboard.traffic import TrafficPanel
from gar.dashboard.zones import GridTab
from gar.grid import LiveGrid
from gar.policies import Policy
from gar.router import GARRouter, GarSettings
from gar.router.fitting import STEPS
from gar.studies import Study, load_study


class Dashboard:
    """Display it in a notebook. It opens on `study`, with the settings and keywords of `gar.fit`.

    With no study, it opens on the built-in one that a settings file was saved on, or else on the demo.
    """

    def __init__(
        self,
        study: Study | str | None = None,
        settings: GarSettings | Policy | StrPath | None = None,
        live_grid: LiveGrid | None = None,
        **options: Any,
    ) -> None:
        estimators = {keyword: options.pop(keyword) for keyword in STEPS if keyword in options}
        page = None
        if isinstance(settings, str | PathLike):
            settings, page = stored.read(read_text(settings, limit_mb=1), str(settings))
        study = study or (page and stored.study_for(page, (), load_study)) or "demo"
        setup = Setup(study if isinstance(study, Study) else load_study(study), estimators=estimators)
        setup = stored.restored(setup, GarSettings.of(settings, **options), page)
        self.session = session = Session(setup, self._draw)
        self.data, self.panel = DataPanel(session), SettingsPanel(session)
        self.traffic, self.regions = TrafficPanel(session), RegionsPanel(session)
        self.saving = SavingPanel(session, self.data)
        self.grid, self.prompt, self.report = GridTab(live_grid), PromptTab(session), ReportTab(session)
        self.results = ResultsTab(session, self.grid.prices)
        self._panels = self.data, self.panel, self.traffic, self.regions, self.saving
        self._tabs = self.results, self.prompt, self.grid, self.report

        self.header, self.headline = html().add_class("gar-top"), html().add_class("gar-headline")
        self.tabs = w.Tab([tab.view for tab in self._tabs], titles=[tab.title for tab in self._tabs])
        session.on(self.tabs, lambda _: None)
        side = box("gar-side", *(panel.view for panel in self._panels))
        body = box("gar-body", self.headline, side, self.tabs)
        self.view = box(
            "gar-app mathjax_ignore", stylesheet(), session.link.view, session.banner, self.header, body
        )
        with session.acting():
            if page and not stored.saved_on(page, setup.study):
                session.say(f"The settings were loaded. {stored.other_data(page, setup.study)}", "warning")

    @property
    def settings(self) -> GarSettings:
        """The settings on screen."""
        return self.session.outcome.settings

    @property
    def router(self) -> GARRouter:
        """A fresh copy of the router whose results are on screen."""
        return self.session.outcome.router()

    def close(self) -> None:
        """Stop following the live grid, and take the page away."""
        self.grid.close()
        self.view.close()

    def _draw(self) -> None:
        """The numbers go first, since they are quick. A tab is drawn only while it is open."""
        outcome = self.session.outcome
        self.header.value = MACROS.header(outcome.setup.study)
        self.headline.value = MACROS.headline(outcome)
        for part in (*self._panels, self._tabs[self.tabs.selected_index or 0]):
            part.show(outcome)

    def __repr__(self) -> str:
        return f"Dashboard({self.session.setup.study.name})"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return self.view._repr_mimebundle_(**options) | {"text/plain": repr(self)}
