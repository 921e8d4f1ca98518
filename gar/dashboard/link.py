"""How the browser knows whether Python has caught up with the user, and whether it is still there.

Messages reach Python in their order. So `link.js` sends a number after each thing that the user does, and
waits for it to come back. But a widget holds a new value back until Python has dealt with its last one, so
the number can overtake that value. The page is up to date once a second number, sent on the return of the
first, has come back too. It also sends one every few seconds.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

import ipywidgets as w

from gar.dashboard.markup import MACROS, box, html, resource

BEAT_S = 2.0


class Link:
    def __init__(self) -> None:
        self._asked, self._answer, self._beats = w.Text("0"), html("0"), 0
        self._asked.observe(lambda _: self._beat(), "value")
        self.view = box(
            "gar-link", html(MACROS.link(resource("link.js"))), box("gar-wire", self._asked, self._answer)
        )

    @contextmanager
    def working(self) -> Iterator[None]:
        """No number comes back during an action, so a thread shows that Python is still alive."""

        def pulse() -> None:
            while not done.wait(BEAT_S):
                self._beat()

        done, thread = Event(), Thread(target=pulse, daemon=True)
        self.view.add_class("gar-working")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.view.remove_class("gar-working")

    def _beat(self) -> None:
        self._beats += 1
        self._answer.value = MACROS.hint(f"{self._asked.value} {self._beats}")
