"""Choosing a study, or uploading a log and a pool."""

import logging
from collections.abc import Callable
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any

import ipywidgets as w

from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.dashboard.uploads import Files, grid_of, log_of, pool_of, upload_button
from gar.studies import STUDIES, Study, load_study, study_of

OWN = "own"
_SERVED = ""  # among the baselines: none is stated, so the log's served_by is today
_READERS: dict[str, Callable[[Files], Any]] = {"log": log_of, "pool": pool_of, "grid": grid_of}


class DataPanel:
    def __init__(self, session: Session) -> None:
        self.session, first = session, session.setup.study
        self._studies = {first.name if session.setup.traceable and first.name in STUDIES else OWN: first}
        self._read: dict[str, Any] = {}
        self._names: dict[str, str] = {}

        self.study = w.Dropdown(description="Study")
        self.baseline = w.Dropdown(description="Compare with always using")
        self.uploads = {
            kind: upload_button(session, kind.title(), partial(self._receive, kind), multiple=kind != "pool")
            for kind in _READERS
        }
        self.files, self.forget = html(), w.Button(description="Clear the uploads").add_class("gar-quiet")
        session.on(self.study, self._choose)
        session.on(self.baseline, lambda name: session.set(baseline=name or None))
        session.on(self.forget, self._forget)
        buttons = box("gar-row", html(MACROS.hint("Or upload")), *self.uploads.values())
        self.view = card("Data", self.study, buttons, self.files, self.forget, self.baseline)

    def show(self, outcome: Outcome) -> None:
        study = outcome.setup.study
        own = [(self._studies[OWN].name, OWN)] if OWN in self._studies else []
        self.study.options = [*zip(STUDIES, STUDIES, strict=True), *own]
        self.study.value = next(key for key, known in self._studies.items() if known is study)
        choices, stated = outcome.router.choices, outcome.settings.baseline
        mixes: list[tuple[str, Any]] = (
            [(f"as served: {choices.served.in_words()}", _SERVED)] if choices.served else []
        )
        mixes += [(choices.today_name, stated)] if isinstance(stated, dict) else []
        self.baseline.options = [*mixes, *zip(study.pool.names, study.pool.names, strict=True)]
        self.baseline.value = (
            stated if isinstance(stated, dict) else _SERVED if choices.mix.paired else choices.today.name
        )
        self.files.value = MACROS.files(self._names)
        reveal(self.files, bool(self._names))
        reveal(self.forget, bool(self._names))

    def _choose(self, key: str) -> None:
        if key not in self._studies:
            self.session.say(f"Loading {key}. A real study is downloaded the first time…", "busy")
            self._studies[key] = load_study(key)
        self._move_to(self._studies[key])

    def _receive(self, kind: str, files: Files) -> None:
        """A file that can be read is kept even if it does not fit the others, which may be replaced next."""
        name = ", ".join(files) if len(files) < 3 else f"{next(iter(files))} and {len(files) - 1} more"
        self.session.say(f"Reading {name}…", "busy")
        logger, caught = logging.getLogger("gar"), BufferingHandler(1000)
        caught.addFilter(lambda record: record.module in ("reader", "layouts", "formats"))
        logger.addHandler(caught)
        try:
            self._read[kind], self._names[kind] = _READERS[kind](files), name
        finally:
            logger.removeHandler(caught)
        notes = [record.getMessage() for record in caught.buffer]  # such as of gaps in a trace
        if missing := [needed for needed in ("log", "pool") if needed not in self._read]:
            self.session.say(
                " ".join([f"Read {name}.", *notes, f"Now upload the {' and the '.join(missing)}."])
            )
            return
        study = study_of(**self._read, name=self._names["log"])
        self._move_to(study, *notes)
        self._studies[OWN] = study

    def _move_to(self, study: Study, *notes: str) -> None:
        setup, dropped = self.session.setup.moved_to(study)
        self.session.change(setup)
        self.session.say(" ".join([*notes, *dropped]))

    def _forget(self, _: None) -> None:
        self._read, self._names = {}, {}
