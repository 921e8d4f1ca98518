"""A gateway's router and ledger: taking up a new router, and booking what the router did not pick."""

import asyncio
import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Any

from gar._utils import GarError, StrPath
from gar.data import Query
from gar.gateway.call import Call
from gar.gateway.limits import Deployment
from gar.gateway.view import Place, View
from gar.router import GARRouter
from gar.traffic import AlreadyReported, RouterFile, Traffic, UnknownRequest, health
from gar.traffic.rollout import share_of

PATIENCE_S = 0.1  # the longest that a request which is not routed waits for the ledger

_logger = logging.getLogger("gar.gateway")


class Books:
    """No fault of the router or the ledger gets past these methods: the request must go on.

    `fallback` is the model for a request that the router fails on: by default the pool's largest. If it is
    named, traffic goes there even when the router's file cannot be opened. The rest is as in `Traffic`.
    """

    def __init__(
        self,
        router: GARRouter | StrPath,
        fallback: str | None = None,
        state: StrPath | None = None,
        live_grid: bool = True,
        shadow: bool = False,
        share: float | None = None,
    ) -> None:
        self.traffic: Traffic | None = None
        self.failures = self.refused = 0
        self._fallback, self._share = fallback, share_of(shadow, share)
        self._view, self._lock = View(None, fallback), RLock()
        self._saving: set[asyncio.Task] = set()  # The loop does not hold them.
        try:
            source = router if isinstance(router, GARRouter) else RouterFile(router)
        except GarError as error:
            if fallback is None:
                raise
            self._unloaded = f"{error} Every routed request goes to the fallback, {fallback}."
            _logger.error("%s", self._unloaded)
            return
        self._view = self._view_of(source if isinstance(source, GARRouter) else source.router)
        if isinstance(source, RouterFile):
            source.check = self._view_of
        self.traffic = Traffic(source, state, live_grid, shadow, share)
        self._lock = self.traffic.lock  # The router does not change while it is held.

    @property
    def share(self) -> float:
        return self._share if self.traffic is None else self.traffic.share

    @property
    def view(self) -> View:
        """Of the router that is in use, whoever took it up."""
        if self.traffic is not None and self.traffic.router is not self._view.router:
            with self.guarded("Taking up the new router"):
                self._view = self._view_of(self.traffic.router)
        return self._view

    def refresh(self) -> None:
        """Take up a new router, if its file has changed."""
        if self.traffic is not None:
            with self.guarded("Taking up the new router"):
                self.traffic.refresh()

    async def synced(self, names: Iterable[str] = (), patient: bool = True) -> None:
        """As `Traffic.synced`. Unless it is `patient`, a ledger that is slow is left to finish by itself."""
        if self.traffic is None or self.traffic.store is None:
            return
        if patient:
            with self.guarded("Saving to the ledger"):
                await self.traffic.synced(names=names)
            return
        self._saving.add(task := asyncio.create_task(self.synced(names)))
        task.add_done_callback(self._saving.discard)
        await asyncio.wait([task], timeout=PATIENCE_S)

    def book(self, call: Call, place: Place) -> None:
        """Charge a routed call to a choice that the router did not pick. Its usage follows in `report`."""
        call.next = place
        if self.traffic is not None:
            with suppress(Exception), self._lock:  # The failure that led here has been counted.
                call.id = self.traffic.assign(self.view.index(place), call.id, call.team)
                self.traffic.keep(call.session_id, place[0])

    def pass_by(self, call: Call, deployment: Deployment) -> None:
        """Book a call that is not routed, at the deployment that it is on its way to."""
        if self.traffic is not None:
            with self.guarded("Booking a request that is not routed"):
                call.next, region = self.view.booked_as(deployment)
                query, place = Query(dataset=call.dataset, session_id=call.session_id), (call.next[0], region)
                call.entry = self.traffic.pass_by(place, call.shadow, query, call.team, call.id)
                call.id = call.entry.id

    def report(
        self,
        request_id: str,
        place: Place,
        output_tokens: float,
        input_tokens: int | None,
        latency_ms: float,
        cost_usd: float | None = None,
        cached: bool = False,
    ) -> None:
        """Feed usage back, for the place that answered. The pool's own prices win over `cost_usd`."""
        if self.traffic is None:
            return
        model = self.view.models.get(place)
        served_by = None if model is None else (model.name, model.region)
        cost_usd = None if model and model.has_own_price else cost_usd
        with self.guarded("Counting a call's usage"), suppress(AlreadyReported, UnknownRequest):
            usage = output_tokens, input_tokens, latency_ms
            self.traffic.settle(request_id, *usage, served_by, cost_usd, cached=cached)

    def health(self) -> dict[str, Any]:
        """As the service's /health, with counts of the requests that routing failed on, or no model took."""
        self.refresh()
        counts = {"failures": self.failures, "refused": self.refused}
        if self.traffic is None:
            return {"status": "degraded", "problems": [self._unloaded], "router": None} | counts
        return health(self.traffic) | counts

    def close(self) -> None:
        if self.traffic is not None:
            self.traffic.close()

    @contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed(f"{what} failed ({cause_of(error)}). The request goes on.")

    def failed(self, message: str) -> None:
        """Count a failure of routing, and log the first few."""
        self.failures += 1
        if self.failures <= 10 or self.failures % 1000 == 0:
            _logger.error("%s (Failure %d.)", message, self.failures)

    def _view_of(self, router: GARRouter) -> View:
        """It raises for a router that cannot serve here, so that a new file of that kind is not taken up."""
        return View(router, self._fallback)


def cause_of(error: Exception) -> str:
    """For a log. Its message could quote the prompt, so that is left out."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {where.filename}:{where.lineno}"
