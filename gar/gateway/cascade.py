"""A cascade through LiteLLM. Each of its calls is a whole request to the Router, with the caller's metadata.

No hook of LiteLLM's can do this. One that swapped the answer would have it logged, priced and cached as the
first call's, and none is given the Router. So `Router.acompletion` is wrapped.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from copy import copy
from functools import partial, wraps
from typing import Any

from gar._utils import require
from gar.gateway.books import cause_of
from gar.gateway.call import Call
from gar.gateway.choice import Gateway
from gar.gateway.limits import METADATA
from gar.gateway.usage import Used
from gar.router.run import Reply
from gar.traffic import Chain, Step
from gar.traffic.answers import answer_in
from gar.traffic.requests import can_be_judged

Request = dict[str, Any]

_under_way: ContextVar["_Cascade | None"] = ContextVar("gar_cascade", default=None)
_logger = logging.getLogger("gar.gateway")


def claim(gateway: Gateway, messages: Any) -> Call | None:
    """The call of a cascade that this task is making. One that LiteLLM makes in the middle of it is not."""
    cascade = _under_way.get()
    if not (cascade and cascade.gateway in (None, gateway) and cascade.messages == messages):
        return None
    # A request stays a cascade or a single call, as it began, though the router changes under it.
    if cascade.gateway is None and (gateway in cascade.passed or not gateway.view.cascades):
        cascade.passed.add(gateway)
        return None
    cascade.gateway = gateway
    return cascade.call


def wrap(router_class: Any) -> None:
    """Once, for good. A request that no plugin comes to `claim` goes on as it did."""
    if getattr(plain := router_class.acompletion, "runs_cascades", False):
        return

    @wraps(plain)
    async def acompletion(self: Any, *args: Any, **request: Any) -> Any:
        asked = dict(zip(("model", "messages", "stream"), args, strict=False)) | request
        if not (can_be_judged(asked) and can_be_judged(getattr(self, "default_litellm_params", None) or {})):
            return await plain(self, *args, **request)
        return await _Cascade(partial(plain, self, *args), asked.get("messages")).run(request)

    vars(acompletion)["runs_cascades"] = True
    router_class.acompletion = acompletion


class _Cascade:
    def __init__(self, complete: Callable[..., Awaitable[Any]], messages: Any) -> None:
        self._complete, self.messages, self.call = complete, messages, Call(cascade=True)
        self.gateway: Gateway | None = None
        self.passed: set[Gateway] = set()  # those that had no cascade router when it came to them
        self._answers: dict[str, Any] = {}  # by the id of their call

    async def run(self, request: Request) -> Any:
        as_asked, call = _with_own_metadata(request), self.call  # LiteLLM writes to the metadata.
        response, latency_ms = await self._ask(call, request)
        if self.gateway is None or call.decision is None or not call.decision.may_follow:
            return response
        try:
            return await self._follow(call, response, latency_ms, as_asked)
        except Exception as error:  # The caller must get an answer that has been paid for.
            self.gateway.failed(f"A cascade failed ({cause_of(error)}), so its latest answer stands.")
            return next(reversed(self._answers.values()), response)
        finally:
            await self.gateway.synced()

    async def _follow(self, first: Call, response: Any, latency_ms: float, request: Request) -> Any:
        assert first.chain is not None
        chain, calls = first.chain, 1
        step = self._answered(chain, first, response, latency_ms)
        while (further := step.next) is not None:
            call = Call(further.id, routed=True, view=first.view, decision=further, follows=True)
            calls += 1
            try:
                response, latency_ms = await self._ask(call, _as_further(request))
            except Exception as error:
                step = chain.failed()
                _logger.warning("%s (%s)", step.why, type(error).__name__)
            else:
                step = self._answered(chain, call, response, latency_ms)
        assert step.stands is not None
        answer = self._answers[step.stands.id]
        headers = {"x-gar-calls": str(calls), "x-gar-certified": str(step.certified).lower()}
        answer._hidden_params["additional_headers"] = (
            answer._hidden_params.get("additional_headers") or {}
        ) | headers
        return answer

    async def _ask(self, call: Call, request: Request) -> tuple[Any, float]:
        self.call, token, began = call, _under_way.set(self), time.perf_counter()
        try:
            return await self._complete(**request), 1000 * (time.perf_counter() - began)
        finally:
            _under_way.reset(token)

    def _answered(self, chain: Chain, call: Call, response: Any, latency_ms: float) -> Step:
        assert call.decision is not None
        self._answers[call.decision.id] = _without_logprobs(response) if call.added_logprobs else response
        whole, hidden = response.model_dump(warnings=False), response._hidden_params
        tokens, read, cost_usd = Used.of(whole.get("usage") or {}, hidden.get("response_cost"), response)
        reply = Reply(**answer_in(whole), output_tokens=tokens, input_tokens=read, latency_ms=latency_ms)
        if hidden.get("cache_hit"):
            return chain.answered(reply, 0.0, cached=True)
        return chain.answered(reply, None if call.decision.model.has_own_price else cost_usd)


def _with_own_metadata(request: Request, copied: Callable[[Any], Any] = dict) -> Request:
    return request | {key: copied(request[key]) for key in METADATA if isinstance(request.get(key), Mapping)}


def _as_further(request: Request) -> Request:
    """With a record of its own, so that it is logged and billed, and bound to its pick.

    The proxy's reservation of budget is the first call's: a second call that settled it would go uncounted.
    """
    internal = require("litellm.litellm_core_utils.internal_call_metadata", "litellm")
    request = _with_own_metadata(request, internal.without_budget_reservation)
    request.pop("litellm_call_id", None)
    if (
        record := request.pop("litellm_logging_obj", None)
    ) is not None:  # The proxy's, with a team's loggers.
        for event in ("success", "failure"):
            lists = (
                getattr(record, f"dynamic_{kind}{event}_callbacks", None) or () for kind in ("", "async_")
            )
            if own := [callback for some in lists for callback in some]:
                request[f"{event}_callback"] = own
    return request | {"num_retries": 0, "disable_fallbacks": True}


def _without_logprobs(response: Any) -> Any:
    """A copy, since LiteLLM may have yet to cache the answer."""
    response = copy(response)
    response.choices = list(map(copy, response.choices))
    for choice in response.choices:
        if hasattr(choice, "logprobs"):
            del choice.logprobs
    return response
