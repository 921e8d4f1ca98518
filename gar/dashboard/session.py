"""What the parts of the page share: the present outcome, and the line that reports on each action."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ipywidgets as w
import numpy as np

from gar._utils import GarError
from gar.dashboard.link import Link
from gar.dashboard.markup import MACROS, box, html
from gar.dashboard.outcome import Outcome
from gar.dashboard.state import Setup


class Refusal(GarError):
    """Of a typed number. The click that leaves a field is an action too, so this outlasts one more."""


class Session:
    """An action either gives a new outcome, or fails with a message and changes nothing.

    Either way the page is then drawn from the outcome, so controls, results and downloads always agree.
    """

    def __init__(self, setup: Setup, draw: Callable[[], None]) -> None:
        self.recent: deque[Outcome] = deque(maxlen=4)  # whose work need not be done again
        self.outcome = self.outcome_of(setup)
        self.notice, self.link = html(), Link()
        close = w.Button(description="Close").add_class("gar-quiet")
        close.on_click(lambda _: self.say(""))
        self.banner = box("gar-banner", self.notice, close)
        self._draw, self._acting = draw, False
        self._refused: tuple[w.Widget | None, str] | None = None  # the last action's field and `Refusal`
        self._unread = ""
        self.say("")
        self._fitted = {(id(setup.study), setup.settings.kind.accuracy_estimator)}

    @property
    def setup(self) -> Setup:
        return self.outcome.setup

    def outcome_of(self, setup: Setup) -> Outcome:
        self.recent.append(outcome := Outcome.of(setup, self.recent))
        return outcome

    def change(self, setup: Setup) -> None:
        if (fit := (id(setup.study), setup.settings.kind.accuracy_estimator)) not in self._fitted:
            self.say(f"Fitting the estimators on {setup.study.name}. This is done once…", "busy")
        self.outcome = self.outcome_of(setup)
        self._fitted.add(fit)

    def put(self, **fields: Any) -> None:
        """Change fields of the `Setup`."""
        self.change(replace(self.setup, **fields))

    def set(self, **options: Any) -> None:
        """Change settings of the router, and say so if that leaves every result as it was."""
        old = self.outcome
        self.change(self.setup.setting(**options))
        runs = old.run, self.outcome.run
        if old.settings != self.outcome.settings and all(
            np.array_equal(*(getattr(run, name) for run in runs))
            for name in ("carbon_g", "correct", "violated")
        ):
            self.say("That is applied, but it changes no pick on these queries.")

    def say(self, text: str, kind: str = "info") -> None:
        """`kind` is info, warning, error, or busy for a line that goes when the action ends."""
        self._kind = kind
        lines = (MACROS.notice(*line) for line in ((self._unread, "error"), (text, kind)) if line[0])
        self.notice.value = "".join(lines)
        self.banner.layout.display = None if self.notice.value else "none"

    def on(self, widget: w.Widget, action: Callable[[Any], None]) -> None:
        """Act on a button's click or a widget's new value, unless the page itself is setting that value."""

        def act(event: Any) -> None:
            if not self._acting:
                with self.acting(widget):
                    action(None if event is widget else event.new)

        if isinstance(widget, w.Button):
            widget.on_click(act)
        else:
            widget.observe(act, "selected_index" if isinstance(widget, w.Tab) else "value")

    @contextmanager
    def acting(self, widget: w.Widget | None = None) -> Iterator[None]:
        before, refused, self._refused, self._acting = self.outcome, self._refused, None, True
        self._unread = refused[1] if refused and refused[0] is not widget else ""
        self.say("")
        with self.link.working():
            with self._reporting(widget):
                yield
            # What cannot be drawn is taken back, or half the page would show it.
            for self.outcome in (self.outcome, before):  # noqa: B020
                with self._reporting(widget):
                    self._draw()
                    break
            if self._kind == "busy":
                self.say("")
        self._unread, self._acting = "", False

    @contextmanager
    def _reporting(self, widget: w.Widget | None) -> Iterator[None]:
        try:
            yield
        except GarError as error:
            self._refused = (widget, str(error)) if isinstance(error, Refusal) else None
            self.say(str(error), "error")
        except KeyboardInterrupt:
            self.say("Interrupted.")
        except Exception as error:  # Voilà shows no traceback, so the page would just stop responding
            logging.getLogger("gar.dashboard").exception("An action failed.")
            self.say(f"GAR failed, which is a fault of its own. {type(error).__name__}: {error}", "error")
