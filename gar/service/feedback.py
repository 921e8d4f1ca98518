"""Feedback, for a call that any replica routed."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException

from gar.router.decision import time_of
from gar.router.sessions import Pin
from gar.service.bodies import FeedbackBody
from gar.service.cascades import OpenCascades, outcome
from gar.service.routing import pin_response
from gar.traffic import AlreadyReported, Traffic, UnknownRequest
from gar.traffic.sql.spool import Spool

MAX_KEPT = 200_000
KEPT_S = 3600.0  # for another replica to save its call, or to be started again and forward it
RETRY_S = 1.0
PORTION = 500

_ID = re.compile("[0-9a-f]{24}")
_OF_USAGE = "id", "output_tokens", "input_tokens", "latency_ms", "cost_usd", "failed"
_KEPT = "That call cannot be found in the ledger just now. Its feedback is kept, and will count when it can."


class Feedback:
    """In an outage, feedback for another replica's call is kept on this disk. For one event loop."""

    def __init__(self, cascades: OpenCascades) -> None:
        self._cascades = cascades
        self._kept: dict[str, Pin] = {}  # a body's JSON by its id, as in the spool
        self._spool: Spool | None = None

    def __len__(self) -> int:
        return len(self._kept)

    async def take(self, traffic: Traffic, body: FeedbackBody) -> tuple[dict[str, Any], int]:
        """The reply and its status."""
        judges = traffic.judges
        if judges or body.id not in traffic.ledger.latest:  # A cascade must not go on from a call twice.
            await traffic.synced(filter(_ID.fullmatch, (body.id, *(one.id for one in body.earlier))))
        if body.id in self._kept:
            raise AlreadyReported
        try:
            step, cap_name = self._book(traffic, body)
        except UnknownRequest:
            if not _may_come(traffic, body.id):
                raise
            return self._keep(traffic, body), 202
        await traffic.synced()
        if traffic.store is not None and traffic.store.was_outdone(body.id):
            if step.next is not None:  # Nobody will be told to make it.
                self._cascades.end(step.next.id)
                traffic.cancel(step.next.id)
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
        if (spool := self._spool_of(traffic)) and time.monotonic() >= spool.retry_at:
            spool.add((), {body.id: kept})
        unknown = dict.fromkeys(("carbon_g", "cost_usd", "saving_usd", "next"))
        whole = reply is not None and not reply.cut
        stands = {"id": body.id, "model": None, "region": None, "cut": False} if whole else None
        price = traffic.router.cascade.price
        return {"id": body.id, **unknown, "lambda": price, "stands": stands, "why": _KEPT, "certified": False}

    async def catch_up(self, traffic: Traffic) -> None:
        """For as long as the service runs: count what is kept, also by a process that has been killed."""
        while True:
            await asyncio.sleep(RETRY_S)
            if traffic.store is None or traffic.store.problem or not (spool := self._spool_of(traffic)):
                continue
            kept = list((spool.some(MAX_KEPT)[1] | self._kept).items())
            for some in (dict(kept[start : start + PORTION]) for start in range(0, len(kept), PORTION)):
                await traffic.synced(some)
                for call_id, (body, since) in list(some.items()):
                    if call_id in traffic.ledger.latest:
                        self._cascades.end(call_id)  # as its client was told
                        with suppress(ValueError):  # It has had its feedback.
                            self._book(traffic, FeedbackBody.model_validate_json(body))
                    elif traffic.store.problem or time.time() < since + KEPT_S:
                        del some[call_id]
                await traffic.synced()
                spool.remove((), some)
                for call_id in some:
                    self._kept.pop(call_id, None)

    def _spool_of(self, traffic: Traffic) -> Spool | None:
        if self._spool is None and traffic.store is not None:
            self._spool = Spool(traffic.store.url, "feedback")
        return self._spool


def _may_come(traffic: Traffic, call_id: str) -> bool:
    """Whether a call that was not found may be in the ledger, or in the spool of a cut-off replica."""
    if (store := traffic.store) is None or not _ID.fullmatch(call_id):
        return False
    recent = abs(time.time() - time_of(call_id)) < KEPT_S
    return bool(store.problem) or (recent and (store.has_failed or not store.is_local))
