"""One fit of a router in service, and the file from which the next may come."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import Any

from gar._utils import StrPath, read_bytes
from gar.grid import BIDDING_ZONES, LiveGrid
from gar.policies.ceiling import Ceiling
from gar.router import GARRouter
from gar.router.archive import MAX_MB
from gar.traffic.entries import Meter
from gar.traffic.ledger import Ledger
from gar.traffic.standing import Review

WATCH_S = 1.0

_logger = logging.getLogger("gar.traffic")


class Release:
    """A router, with all that is replaced together with it. `name` is what the ledger calls it."""

    def __init__(self, router: GARRouter, name: str | None, live_grid: bool) -> None:
        homes = [model.region for model in (router.choices.largest, *router.choices.today_models)]
        self.live = LiveGrid((*router.choices.regions, *homes, *BIDDING_ZONES), fallback=router.grid)
        self.router = router.replace(grid=self.live if live_grid else router.grid)
        fresh = self.router.dispatcher.state()  # What a ceiling has spent is for the ledger alone to say.
        saved = {name: state for name, state in router.dispatcher.state().items() if name != Ceiling.name}
        self.router.dispatcher.restore(fresh | saved)
        self.name, self.meter, self.review = name, Meter(self.router, name), Review(self.router)

    @cached_property
    def shadow(self) -> GARRouter:
        """The same router, for requests that it does not steer."""
        return self.router.replace(budget_kg=None, ceiling_g=None)

    def start(self, ledger: Ledger) -> None:
        self.router.lock, self.router.sessions = ledger.lock, ledger.pins
        self.review.standing()
        if self.router.grid is self.live:
            self.live.start()

    def stop(self) -> None:
        self.live.stop()


class RouterFile:
    """The `router` that a file held at first. Its `name` is the start of the file's SHA-256."""

    def __init__(self, path: StrPath) -> None:
        self.path, self._shown = os.path.abspath(path), str(path)
        self.problem: str | None = None  # why what the file holds now is not in use
        self.check: Callable[[GARRouter], object] = lambda router: None  # raises for a new one that is unfit
        self._stamp = self._stat()
        self.router, self.name = self._load()
        self._ready: list[Release] = []
        self._wake, self._stopped = threading.Event(), False

    def watch(self, prepare: Callable[[GARRouter, str], Release]) -> None:
        """Load each new version in the background, so that no request waits for it."""

        def run() -> None:
            while not self._stopped:
                self._wake.wait(WATCH_S)
                self._wake.clear()
                if not self._stopped:
                    self._look(prepare)

        threading.Thread(target=run, name="gar-router", daemon=True).start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def take(self) -> Release | None:
        """The new version, once."""
        try:
            return self._ready.pop() if self._ready else None
        except IndexError:  # Another thread has it.
            return None

    def refuse(self, problem: str) -> None:
        self.problem = problem
        _logger.error("%s", problem)

    def _look(self, prepare: Callable[[GARRouter, str], Release]) -> None:
        if (stamp := self._stat()) == self._stamp:
            return
        self._stamp = stamp
        try:
            router, name = self._load()
            if name != self.name:
                router.decide("Can this router take a prompt?", charge=False)
                self.check(router)
                self._ready[:], self.name = [prepare(router, name)], name
                _logger.warning(
                    "%s has changed. Routing goes on with %s, %s.", self._shown, name, router.policy.label
                )
            self.problem = None
        except Exception as error:
            self.refuse(f"The new {self._shown} is not used, and the router before it goes on. {error}")

    def _load(self) -> tuple[GARRouter, str]:
        content = read_bytes(self.path, MAX_MB)
        return GARRouter.from_bytes(content, self._shown), sha256(content).hexdigest()[:12]

    def _stat(self) -> Any:
        with suppress(OSError):
            found = os.stat(self.path)
            return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return None
