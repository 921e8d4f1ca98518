"""The cascades that await an answer. They hold prompts, so they live in memory only, and not for long."""

import time
from collections import OrderedDict
from sys import getsizeof
from typing import Any, NamedTuple

from gar.data import Query
from gar.router import Decision
from gar.service.bodies import FeedbackBody
from gar.traffic import Chain, Step, Traffic
from gar.traffic.chain import unchained
from gar.traffic.requests import capped

MAX_OPEN = 20_000
MAX_MB = 200  # of what their callers sent
MAX_AGE_S = 3600  # from when a call is due
SWEEP_S = 10


class _Held(NamedTuple):
    chain: Chain
    size: int
    cap_name: str | None


class OpenCascades:
    """By the id of the call that each awaits. Past a limit, the oldest is dropped. For one event loop."""

    def __init__(self) -> None:
        self._held: OrderedDict[str, _Held] = OrderedDict()
        self._bytes, self._sweep_at = 0, 0.0

    def __len__(self) -> int:
        self._sweep()
        return len(self._held)

    def open(self, traffic: Traffic, first: Decision, query: Query, cap_name: str | None) -> None:
        texts = [query.prompt, *(query.allowed_regions or ()), *(query.allowed_models or ())]
        self._hold(_Held(Chain(traffic, first, query), sum(map(getsizeof, texts)), cap_name))

    def feedback(self, traffic: Traffic, body: FeedbackBody) -> tuple[Step, str | None]:
        """What follows a call, and its caller's name for a token limit."""
        reply = body.reply()
        held = self._drop(body.id) if body.id in self._held else None
        if held is None or time.time() > held.chain.due + MAX_AGE_S:
            held = _resumed(traffic, body)
        if held is None:
            return unchained(traffic, body.id, reply, body.cost_usd), None
        step = held.chain.failed() if reply is None else held.chain.answered(reply, body.cost_usd)
        if step.next is not None and body.request is None:  # Else the client carries it.
            self._hold(held)
        return step, held.cap_name

    def end(self, call_id: str) -> None:
        if call_id in self._held:
            self._drop(call_id)

    def _hold(self, held: _Held) -> None:
        assert held.chain.next is not None
        self._sweep()
        self._held[held.chain.next.id] = held
        self._bytes += held.size
        while len(self._held) > MAX_OPEN or self._bytes > MAX_MB * 1e6:
            self._drop(next(iter(self._held)))

    def _drop(self, call_id: str) -> _Held:
        held = self._held.pop(call_id)
        self._bytes -= held.size
        return held

    def _sweep(self) -> None:
        if (now := time.time()) >= self._sweep_at:
            self._sweep_at = now + SWEEP_S
            for call_id in [key for key, held in self._held.items() if now > held.chain.due + MAX_AGE_S]:
                self._drop(call_id)


def _resumed(traffic: Traffic, body: FeedbackBody) -> _Held | None:
    """A cascade that began elsewhere, from what its client has sent again."""
    if body.request is None:
        return None
    earlier = [(one.id, one.reply()) for one in body.earlier]
    chain = Chain.resumed(traffic, body.request.query(), earlier, body.id)
    return None if chain is None else _Held(chain, 0, body.request.cap_name)


def params_of(call: Decision, cap_name: str | None) -> dict[str, Any]:
    return call.params if call.max_tokens is None else capped(call.model.params, call.max_tokens, cap_name)


def outcome(step: Step, cap_name: str | None) -> dict[str, Any]:
    """A step as JSON."""
    further = step.next and {
        "id": step.next.id,
        "model": step.next.model.name,
        "region": step.next.model.region,
        "params": params_of(step.next, cap_name),
        "why": step.why,
        "violated": step.next.violated,
        "carbon_g": step.next.carbon_g,
        "cost_usd": step.next.cost_usd,
    }
    one = step.stands
    stands = one and {"id": one.id, "model": one.model, "region": one.region, "cut": step.cut}
    return {"next": further, "stands": stands, "why": step.why, "certified": step.certified}
