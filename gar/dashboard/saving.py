"""Saving and loading the settings, and downloading the router."""

from dataclasses import replace

import ipywidgets as w

from gar._utils import GarError
from gar.dashboard import stored
from gar.dashboard.data import DataPanel
from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.dashboard.state import Setup
from gar.dashboard.uploads import Files, upload_button
from gar.estimators import EmbeddingFeatures


class SavingPanel:
    """A router's file runs to megabytes, so it is made on request, and withdrawn when a control moves."""

    def __init__(self, session: Session, data: DataPanel) -> None:
        self.session, self._data = session, data
        self.settings_link, self.router_link, self.about = html(), html(), html()
        self.load = upload_button(session, "Load", self._load, accept=".json")
        self.reset = w.Button(description="Reset")
        self.build = w.Button(description="Export the router").add_class("gar-primary")
        self._built_for: Outcome | None = None
        session.on(self.reset, self._reset)
        session.on(self.build, self._build)
        settings = box("gar-row", html(MACROS.hint("Settings")), self.settings_link, self.load, self.reset)
        self.view = card("Take it with you", settings, self.build, self.router_link, self.about)

    def show(self, outcome: Outcome) -> None:
        try:
            self.settings_link.value = MACROS.download(
                "Save", "settings.json", stored.to_json(outcome.setup).encode()
            )
        except GarError as error:
            self.settings_link.value = MACROS.hint(str(error))
        embeds = isinstance(outcome.trial.predictor.features, EmbeddingFeatures)
        self.about.value = MACROS.router_origin(outcome, embeds)
        if self._built_for is not outcome:
            self._built_for, self.router_link.value = None, ""
        reveal(self.build, self._built_for is None)
        reveal(self.router_link, self._built_for is not None)

    def _load(self, files: Files) -> None:
        ((name, content),) = files.items()
        settings, page = stored.read(content, name)
        found = page and stored.study_for(page, self._data.studies, self._data.named)
        study = found or self.session.setup.study
        other = f" {stored.other_data(page, study)}" if page and not found else ""
        try:
            self.session.change(stored.restored(replace(self.session.setup, study=study), settings, page))
        except GarError as error:
            raise GarError(f"{name} does not fit {study.name}. {error}{other}") from None
        if found:
            self.session.say(f"Loaded {name}, with the data that it was saved on: {study.name}.")
        elif page:
            self.session.say(f"Loaded the settings in {name}.{other}", "warning")
        else:
            self.session.say(
                f"Loaded the settings in {name}. It names no data, so they are applied to {study.name}."
            )

    def _reset(self, _: None) -> None:
        self.session.change(Setup(self.session.setup.study, estimators=self.session.setup.estimators))

    def _build(self, _: None) -> None:
        content = self.session.outcome.router().to_bytes()
        label = f"Download router.gar ({max(len(content) / 1e6, 0.1):.1f} MB)"
        self.router_link.value = MACROS.download(label, "router.gar", content, "gar-primary")
        self._built_for = self.session.outcome
