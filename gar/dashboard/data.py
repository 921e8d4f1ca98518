"""Choosing a study, or uploading a log and a pool."""

import logging
from collections.abc import Callable
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any

import ipywidgets as w

from gar._utils import GarError
from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.dashboard.stored import is_built_in
from gar.dashboard.uploads import Files, grid_of, log_of, pool_of, upload_button
from gar.studies import STUDIES, Study, load_study, study_of

OWN = "own"
_SERVED = ""  # among the baselines: none is stated, so the log's served_by is today
_READERS: dict[str, Callable[[Files], Any]] = {"log": log_of, "pool": pool_of, "grid": grid_of}


class DataPanel:
    def __init__(self, session: Session) -> None:
        self.session, first = session, session.setup.study
        self._studies = {first.name if is_built_in(first) else OWN: first}
        self._read: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        self._uploaded: Study | None = None  # what those files make, once there are a log and a pool

        self.study = w.Dropdown(description="Study")
        self.baseline = w.Dropdown(description="What you run today")
        self.uploads = {
            kind: upload_button(session, kind.title(), partial(self._receive, kind), multiple=kind != "pool")
            for kind in _READERS
        }
        self.files, self.forget = html(), w.Button(description="Clear the uploads").add_class("gar-quiet")
        session.on(self.study, lambda key: self._move_to(self.named(key)))
        session.on(self.baseline, lambda name: session.change(session.setup.setting(baseline=name or None)))
        session.on(self.forget, self._forget)
        buttons = box("gar-row", html(MACROS.hint("Or upload")), *self.uploads.values())
        self.view = card("Data", self.study, buttons, self.files, self.forget, self.baseline)

    def show(self, outcome: Outcome) -> None:
        study = outcome.setup.study
        own = [(self._studies[OWN].name, OWN)] if OWN in self._studies else []
        self.study.options = [*zip(STUDIES, STUDIES, strict=True), *own]
        self.study.value = next(key for key, known in self._studies.items() if known is study)
        choices, stated = outcome.run.choices, outcome.settings.baseline
        mixes: list[tuple[str, Any]] = (
            [(f"as served: {choices.served.in_words()}", _SERVED)] if choices.served else []
        )
        mixes += [(choices.today_name, stated)] if isinstance(stated, dict) else []
        self.baseline.options = [*mixes, *zip(study.pool.names, study.pool.names, strict=True)]
        self.baseline.value = (
            stated if isinstance(stated, dict) else _SERVED if choices.mix.paired else choices.today.name
        )
        self.files.value = MACROS.files(self._names, study is self._uploaded)
        reveal(self.files, bool(self._names))
        reveal(self.forget, bool(self._names))

    @property
    def studies(self) -> list[Study]:
        return list(self._studies.values())

    def named(self, key: str) -> Study:
        if key not in self._studies:
            self.session.say(f"Loading {key}. A real study is downloaded the first time…", "busy")
            self._studies[key] = load_study(key)
        return self._studies[key]

    def _receive(self, kind: str, files: Files) -> None:
        """A file is kept only if it can be read, and fits those that are there."""
        name = ", ".join(files) if len(files) < 3 else f"{next(iter(files))} and {len(files) - 1} more"
        self.session.say(f"Reading {name}…", "busy")
        logger, caught = logging.getLogger("gar"), BufferingHandler(1000)
        caught.addFilter(lambda record: record.module in ("reader", "layouts", "formats"))
        logger.addHandler(caught)
        try:
            read, names = self._read | {kind: _READERS[kind](files)}, self._names | {kind: name}
        finally:
            logger.removeHandler(caught)
        notes = [record.getMessage() for record in caught.buffer]  # such as of gaps in a trace
        if missing := [needed for needed in ("log", "pool") if needed not in read]:
            self.session.say(
                " ".join([f"Read {name}.", *notes, f"Now upload the {' and the '.join(missing)}."])
            )
        else:
            try:
                self._move_to(study := study_of(**read, name=names["log"]), *notes)
            except GarError as error:
                others = " and ".join(other for key, other in names.items() if key != kind)
                raise GarError(
                    f"{error} {name} was not kept. To replace {others} too, clear the uploads first."
                ) from None
            self._studies[OWN] = self._uploaded = study
        self._read, self._names = read, names

    def _move_to(self, study: Study, *notes: str) -> None:
        setup, dropped = self.session.setup.moved_to(study)
        self.session.change(setup)
        self.session.say(" ".join([*notes, *dropped]))

    def _forget(self, _: None) -> None:
        self._read, self._names, self._uploaded = {}, {}, None
