"""Feedback, for a call that any replica routed."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException

from gar._utils import GarError
from gar.router.sessions import Pin
from gar.service.bodies import FeedbackBody
from gar.service.cascades import OpenCascades, outcome
from gar.service.routing import pin_response
from gar.traffic import AlreadyReported, Traffic, UnknownRequest
from gar.traffic.sql.spool import Spool

MAX_KEPT = 200_000
CATCH_UP_S = 60.0  # after an outage, other replicas may take this long to save what they routed in it
RETRY_S = 1.0
PORTION = 500

_ID = re.compile("[0-9a-f]{24}")
_OF_USAGE = "id", "output_tokens", "input_tokens", "latency_ms", "cost_usd", "failed"
_KEPT = "The ledger cannot be read just now, so this feedback is kept, and will count when it can."


class Feedback:
    """In an outage, feedback for another replica's call is kept on this disk. For one event loop."""

    def __init__(self, cascades: OpenCascades) -> None:
        self._cascades = cascades
        self._kept: dict[str, Pin] = {}  # a body's JSON by its id, as in the spool
        self._spool: Spool | None = None
        self._task: asyncio.Task | None = None

    def __len__(self) -> int:
        return len(self._kept)

    def resume(self, traffic: Traffic) -> None:
        """Go on with what an earlier process had kept."""
        if traffic.store is not None and self._spool is None:
            self._spool = Spool(traffic.store.url, "feedback")
            if left := self._spool.some(MAX_KEPT)[1]:
                self._kept, traffic.store.failed_at = left | self._kept, time.monotonic()
        if self._kept and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._catch_up(traffic))

    async def take(self, traffic: Traffic, body: FeedbackBody) -> tuple[dict[str, Any], int]:
        """The reply and its status."""
        judges = traffic.router.policy.judges
        if judges or body.id not in traffic.ledger.latest:  # A cascade must not go on from a call twice.
            await traffic.synced(filter(_ID.fullmatch, (body.id, *(one.id for one in body.earlier))))
        if body.id in self._kept:
            raise AlreadyReported
        try:
            step, cap_name = self._book(traffic, body)
        except UnknownRequest:
            if not (_ID.fullmatch(body.id) and _behind(traffic)):
                raise
            return self._keep(traffic, body), 202
        await traffic.synced()
        if traffic.store is not None and traffic.store.was_outdone(body.id):
            raise AlreadyReported
        carbon_g, bill = step.usage
        dollars = {"cost_usd": bill.cost_usd, "saving_usd": bill.saving_usd}
        answer = {"id": body.id, "carbon_g": carbon_g, **dollars, "lambda": traffic.router.cascade.price}
        return answer | (outcome(step, cap_name) if judges or body.tells_of_the_answer else {}), 200

    def _book(self, traffic: Traffic, body: FeedbackBody) -> Any:
        result = self._cascades.feedback(traffic, body)
        if response_id := body.stored_as:
            pin_response(traffic, response_id, traffic.ledger.latest[body.id])
        return result

    def _keep(self, traffic: Traffic, body: FeedbackBody) -> dict[str, Any]:
        if len(self._kept) >= MAX_KEPT:
            raise HTTPException(
                503, "The ledger cannot be read. Send this again later.", {"Retry-After": "10"}
            )
        reply = body.reply()
        usage: Any = {key: getattr(body, key) for key in _OF_USAGE} | {"cut": reply and reply.cut}
        bare = FeedbackBody(**usage, response_id=body.stored_as)  # with no answer or prompt
        self._kept[body.id] = kept = Pin(bare.model_dump_json(exclude_defaults=True), time.time())
        self.resume(traffic)
        if self._spool is not None and time.monotonic() >= self._spool.retry_at:
            self._spool.add((), {body.id: kept})
        unknown = dict.fromkeys(("carbon_g", "cost_usd", "saving_usd", "next"))
        whole = reply is not None and not reply.cut
        stands = {"id": body.id, "model": None, "region": None, "cut": False} if whole else None
        price = traffic.router.cascade.price
        return {"id": body.id, **unknown, "lambda": price, "stands": stands, "why": _KEPT, "certified": False}

    async def _catch_up(self, traffic: Traffic) -> None:
        assert traffic.store is not None and self._spool is not None
        while self._kept:
            await asyncio.sleep(RETRY_S)
            ids = list(self._kept)
            for some in (ids[start : start + PORTION] for start in range(0, len(ids), PORTION)):
                if traffic.store.problem:
                    break
                await traffic.synced(some)
                due = [one for one in some if one in traffic.ledger.latest or not _behind(traffic)]
                for call_id in due:
                    with suppress(GarError):
                        self._book(traffic, FeedbackBody.model_validate_json(self._kept[call_id].value))
                await traffic.synced()
                self._spool.remove((), {call_id: self._kept.pop(call_id) for call_id in due})


def _behind(traffic: Traffic) -> bool:
    store = traffic.store
    return store is not None and (bool(store.problem) or time.monotonic() < store.failed_at + CATCH_UP_S)
