"""The LiteLLM plugin. Each attempt at a request passes up to three of its steps.

1. `run` keeps the messages. It cannot pick: it narrows only model names, and a model in two regions has one.
2. The deployment filter picks. LiteLLM skips it for a deployment's id, and repeats it to probe a group.
3. The pre-call hook sees the deployment that is really called, so it has the last word on the limits.

A cascade makes up to three such requests, one after another: see `cascade`.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from secrets import token_hex
from typing import Any, NamedTuple

from gar._utils import GarError, StrPath, require
from gar.gateway.abilities import TooLong
from gar.gateway.attempts import Attempt, Attempts
from gar.gateway.call import Call
from gar.gateway.cascade import claim, wrap
from gar.gateway.choice import Gateway
from gar.gateway.limits import Deployment, Limits, id_of, labels_of, metadata_of, order_of
from gar.gateway.params import asking_for_usage, cached_apart
from gar.gateway.picked import as_picked, note_for_spend_logs
from gar.gateway.responses import Response, Unavailable
from gar.gateway.usage import Used
from gar.gateway.view import Place, View
from gar.router import GARRouter
from gar.traffic import AlreadyReported, UnknownRequest

_CHATS = "acompletion", "aresponses", "anthropic_messages"  # the calls whose input is one prompt
_ERRORS = {TooLong: "ContextWindowExceededError", Unavailable: "ServiceUnavailableError"}


class _Mark(NamedTuple):
    """What a call's answer needs, to be booked."""

    id: str
    place: Place
    routed: bool
    deployment: str | None  # its id, if a later request can go on from the answer


class GarPlugin(Gateway):
    """A LiteLLM routing plugin: `Router(model_list, plugins=[GarPlugin("router.gar")])`.

    `state` is the ledger's path or URL. With `shadow`, it decides and records, and changes no request. With
    `share`, it routes that share of them. It adds its own callback to LiteLLM, and `close` removes it.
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
        self._litellm = require("litellm", "litellm")
        super().__init__(router, fallback, state, live_grid, shadow, share)
        self._attempts = Attempts()
        logger = require("litellm.integrations.custom_logger", "litellm").CustomLogger
        self._hooks = type("GarHooks", (_Hooks, logger), {})(self)
        self._closed = False
        self._hook_in()

    async def run(self, context: Any) -> Any:
        """Keep the context for the steps that follow. It has the messages in one form for every API."""
        if self._hooks not in self._litellm.callbacks:
            self._hook_in()
        self.refresh()
        self._attempts.begin(Attempt(context, claim(self, context.raw_messages)))
        return context

    def close(self) -> None:
        self._closed = True
        self._litellm.logging_callback_manager.remove_callback_from_all_lists(self._hooks)
        super().close()

    def _view_of(self, router: GARRouter) -> View:
        view = super()._view_of(router)
        # These would let a router's file say where a call goes, and with what key.
        reserved = {
            *self._litellm.types.utils.all_litellm_params,
            "model",
            "messages",
            "stream",
            "extra_headers",
        }
        if barred := reserved.intersection(key for place in view.models for key in view.params(place)):
            raise GarError(
                f"The pool's params set {min(barred)}, which belongs in LiteLLM's model_list. Move it there."
            )
        if view.cascades:  # before its first request, which must already pass through the wrapper
            wrap(self._litellm.Router)
        return view

    def _hook_in(self) -> None:
        """Without its callback the plugin checks nothing, so no request may go on without it."""
        if self._closed:
            raise GarError("This GarPlugin is closed. Give the Router a new one.")
        self._litellm.callbacks.append(self._hooks)

    @contextmanager
    def _refusing(self, model: Any) -> Iterator[None]:
        """A 400 is not retried and starts no cooldown, and LiteLLM still goes on to its fallbacks."""
        try:
            yield
        except GarError as error:
            kind = getattr(self._litellm, _ERRORS.get(type(error), "BadRequestError"))
            raise kind(str(error), model=model, llm_provider="") from None

    async def _call(self, attempt: Attempt, request: Mapping[str, Any], ours: bool) -> Call:
        """With its arm drawn. Once it comes to `ours`, with all that other workers know of it."""
        call = self._attempts.call_of(attempt, request)
        self.meet(call, request)
        if ours and not call.ours:
            call.previous = Response.of(request.get("previous_response_id"))
            session_id = call.session_id if call.routed else None
            if names := list(filter(None, (session_id, call.previous and call.previous.name))):
                await self.synced(names, patient=self.share > 0)
            self.recall(call)
        return call

    async def _filter(
        self, group: str, deployments: list[Deployment], request: Mapping[str, Any]
    ) -> list[Deployment]:
        attempt = self._attempts.find(request)
        # Groups that are probed side by side, each in a task, may never be called: nothing is booked.
        if attempt is None or attempt.task is not asyncio.current_task():
            return Limits.of(*metadata_of(request)).within(deployments)
        if probed := [d for d in deployments if d in attempt.picked]:
            return probed
        context = attempt.context
        call = await self._call(attempt, request, self.may_be_ours(group, deployments))
        if (order := request.get("_target_order")) is not None:  # LiteLLM would drop a pick of another.
            deployments = [d for d in deployments if order_of(d) == order]
        candidates = [d for d in deployments if d["litellm_params"]["model"] in context.candidate_models]
        if not candidates or request.get("fallback_depth"):  # A further call would go to another group.
            call.cascade = False
        attempt.picked = self.select(
            candidates or deployments, context.structured_messages, {}, call, request
        )
        if call.decision is not None:
            context.signals["gar"] = call.signals()
        return attempt.picked

    async def _sending(self, request: dict[str, Any], call_type: Any) -> dict[str, Any] | None:
        """Refuse a call that may not or cannot go there. Else book it, and give it back if it is changed."""
        if (attempt := self._attempts.find(request)) is None:
            self._within_limits(self.view, request, None)
            return None
        attempt.sent, ours = True, bool(labels_of(request)[0])
        call = await self._call(attempt, request, ours)
        view = call.view if attempt.picked and call.view else self.view
        stand_in = self._within_limits(view, request, call.next if attempt.picked else None)
        call.ours |= ours
        if call.previous:
            call.previous.check(request)
        # The mark goes on the call's record, as metadata may be shared. The proxy keeps it over retries.
        details = request["litellm_logging_obj"].model_call_details
        details.pop(self._hooks.key, None)
        changed = None
        if call.routed:
            changed = self._routed(attempt, call, view, stand_in, request, call_type)
        elif call.ours:
            self.look(call, stand_in, attempt.context.structured_messages)
            self.pass_by(call, stand_in)
        booked = call.id if changed or not call.routed else None
        note_for_spend_logs(request, attempt.context.signals, call if booked and call.routed else None)
        if booked and call.next:
            if not (call.decision and call.decision.may_follow):  # A cascade books its own answers.
                deployment = id_of(request) if call_type == "aresponses" else None
                details[self._hooks.key] = _Mark(booked, call.next, bool(call.routed), deployment)
            if not call.routed:
                attempt.context.signals["gar"] = call.signals()
            await self.synced(patient=bool(call.routed))
        return changed

    def _within_limits(self, view: View, request: Mapping[str, Any], picked: Place | None) -> Deployment:
        stand_in = view.entries.stand_in(request, picked and picked[0])
        if objection := Limits.of(*metadata_of(request)).objection(stand_in):
            raise GarError(objection)
        return stand_in

    def _routed(
        self, attempt: Attempt, call: Call, view: View, stand_in: Deployment, request: dict, call_type: Any
    ) -> dict[str, Any] | None:
        """The request as it is to be sent. None if it goes to none of the router's choices."""
        place = view.place(stand_in)
        if not (attempt.picked and place == call.next):
            if call.follows:
                raise GarError(
                    "A further call of a cascade must go to the deployment that was picked for it."
                )
            call.decision = call.chain = None
            if call_type in _CHATS:
                self.check(stand_in, attempt.context.structured_messages, call)
        if place not in view.models:
            return None
        if place != call.next:  # Called by its id, so the filter did not book it.
            self.book(call, place)
        if call.tried:  # A caller who bypasses the router keeps their own params.
            request = cached_apart(as_picked(request, view, place, call, call_type), place[0])
        return asking_for_usage(request) if call_type == "acompletion" else request

    async def _answered(self, details: Mapping[str, Any], response: Any) -> None:
        """Pin a response before its caller has the id, since their next request may go to any worker."""
        mark: _Mark | None = details.get(self._hooks.key)
        if mark is None or mark.deployment is None or self.traffic is None:
            return
        with self.guarded("Noting a response's id"):
            found = Response.of(getattr(getattr(response, "response", response), "id", None))
            if found and found.deployment in (None, mark.deployment):  # A cached one may be another's.
                with self._lock:
                    Response(found.id, mark.deployment, mark.place[0], mark.routed).pin(
                        self.traffic.ledger.pins
                    )
                await self.synced(patient=mark.routed)

    def _failed(self, details: Mapping[str, Any]) -> None:
        """It is not known whether LiteLLM will try again. If it does, the request is booked anew."""
        if (mark := details.get(self._hooks.key)) is not None and self.traffic is not None:
            with self.guarded("Taking back a failed call"), suppress(AlreadyReported, UnknownRequest):
                self.traffic.cancel(mark.id, for_good=False)

    async def _succeeded(self, details: Mapping[str, Any], response: Any, latency_ms: float) -> None:
        if (mark := details.get(self._hooks.key)) is None:
            return
        logged = details["standard_logging_object"]
        tokens, read, cost_usd = Used.of(logged, logged["response_cost"], response)
        if tokens or logged["cache_hit"]:
            self.report(mark.id, mark.place, tokens, read, latency_ms, cost_usd, bool(logged["cache_hit"]))
        await self._answered(details, response)  # for a stream that LiteLLM makes up, which passes no hook
        await self.synced(patient=False)  # LiteLLM's other loggers wait for this one.


class _Hooks:
    """The methods of LiteLLM's CustomLogger. That base is added at run time, since LiteLLM is optional."""

    def __init__(self, plugin: GarPlugin) -> None:
        super().__init__()
        self._plugin = plugin
        self.key = f"gar_{token_hex(8)}"  # LiteLLM drops a callback whose public fields match another's.

    async def async_filter_deployments(
        self,
        model: str,
        healthy_deployments: list[Deployment],
        messages: Any,
        request_kwargs: Any = None,
        **_: Any,
    ) -> list[Deployment]:
        with self._plugin._refusing(model):
            return await self._plugin._filter(model, healthy_deployments, request_kwargs or {})

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> Any:
        with self._plugin._refusing(kwargs.get("model")):
            return await self._plugin._sending(kwargs, call_type)

    async def async_post_call_success_deployment_hook(
        self, request_data: dict[str, Any], response: Any, call_type: Any
    ) -> None:
        await self._plugin._answered(_details(request_data), response)

    async def async_post_call_failure_deployment_hook(
        self, request_data: Mapping[str, Any], *_: Any, **__: Any
    ) -> None:
        self._plugin._failed(_details(request_data))

    async def async_post_call_streaming_deployment_hook(
        self, request_data: dict[str, Any], response_chunk: Any, call_type: Any
    ) -> None:
        if hasattr(response_chunk, "response"):
            await self.async_post_call_success_deployment_hook(request_data, response_chunk, call_type)

    async def async_log_success_event(
        self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        await self._plugin._succeeded(kwargs, response_obj, 1000 * (end_time - start_time).total_seconds())


def _details(request: Mapping[str, Any]) -> Mapping[str, Any]:
    """LiteLLM's record of a call."""
    holder = request if "litellm_logging_obj" in request else request.get("litellm_params")
    return getattr((holder or {}).get("litellm_logging_obj"), "model_call_details", {})
