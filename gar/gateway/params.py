"""What the plugin changes in a call: the pool's params, the token cap, and what it needs to hear back."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import Any

from gar._utils import require
from gar.data.efforts import effort_in, thinking_budget
from gar.data.queries import MAX_TOKENS
from gar.traffic.requests import capped, room_in

Request = dict[str, Any]

_EFFORTS = "reasoning_effort", "thinking"
_HOLDERS = "reasoning", "output_config", "chat_template_kwargs", "extra_body"  # of an effort, and of more
_CAP_NAMES = {"aresponses": "max_output_tokens", "anthropic_messages": "max_tokens"}


def efforts_among(request: Mapping[str, Any]) -> Request:
    """The parameters in which a request may state a reasoning effort."""
    return {key: request[key] for key in (*_EFFORTS, *_HOLDERS) if key in request}


def with_params(request: Request, params: Request, sets_effort: bool) -> Request:
    """With a pool entry's params. If the pick `sets_effort`, no other spelling of an effort may stay."""
    if not (sets_effort or effort_in(params)):
        return request | deepcopy(params)
    request, params = _without_effort(request), deepcopy(params)
    both = [
        key for key in _HOLDERS if isinstance(request.get(key), dict) and isinstance(params.get(key), dict)
    ]
    request |= params | {key: request[key] | params[key] for key in both}
    if isinstance(request.get("reasoning"), dict) and "reasoning_effort" in params:  # which would hide it
        request["reasoning"] = request["reasoning"] | {"effort": request.pop("reasoning_effort")}
    return request


def with_cap(request: Request, cap: int, asked: Mapping[str, Any], call_type: Any) -> Request:
    """With the router's cap, or else with any lower limit that the caller `asked` for."""
    if cap <= (budget := _thinking_budget(request)):  # A provider would refuse it, or LiteLLM think less.
        cap += budget
    own = {key: room for key in MAX_TOKENS if (room := room_in({key: asked.get(key)}))}
    name = _CAP_NAMES.get(getattr(call_type, "value", call_type)) or next(reversed(own), None)
    return capped(request, int(min([cap, *own.values()])), name)


def asking_for_usage(request: Request) -> Request:
    """These streams state usage only if asked. Asking in `extra_body` adds no chunk for the caller."""
    bare = request.get("stream") and not request.get("stream_options")
    if not (bare and request["model"].startswith(("openai/", "hosted_vllm/"))):
        return request
    body = {"stream_options": {"include_usage": True}} | (request.get("extra_body") or {})
    return request | {"extra_body": body}


def asking_for_logprobs(request: Request) -> Request:
    """Unless LiteLLM would refuse the call for it."""
    if (
        "logprobs" in (request.get("allowed_openai_params") or ())
        or _as_sent(request, logprobs=True) is not None
    ):
        return request | {"logprobs": True}
    return request


def cached_apart(request: Request, model: str) -> Request:
    """LiteLLM keys its cache by the group, so one model's answer would be given for another's."""
    if (cache := require("litellm", "litellm").cache) is None:
        return request
    control = request.get("cache") or {}
    own = (
        control.get("namespace") or (request.get("metadata") or {}).get("redis_namespace") or cache.namespace
    )
    return request | {"cache": control | {"namespace": ":".join(filter(None, [own, "gar", model]))}}


def _without_effort(params: Mapping[str, Any], parent: str = "") -> Request:
    kept = {}
    for key, value in params.items():
        if key in _HOLDERS and isinstance(value, Mapping) and parent in ("", "extra_body"):
            if rest := _without_effort(value, key):
                kept[key] = rest
        elif key not in _EFFORTS and not (parent and effort_in({parent: {key: value}})):
            kept[key] = value
    return kept


def _thinking_budget(request: Request) -> int:
    """The tokens that are set aside for thinking: as stated, or as LiteLLM derives them from an effort."""
    return thinking_budget(request.get("thinking") or (_as_sent(request) or {}).get("thinking"))


def _as_sent(request: Request, logprobs: bool | None = None) -> Request | None:
    """What LiteLLM makes of the request's effort and of `logprobs`, for its provider. None if it refuses."""
    effort = request.get("reasoning_effort")
    stated = effort if isinstance(effort, str) else None
    return _translated(request["model"], request.get("custom_llm_provider"), stated, logprobs)


@lru_cache(256)
def _translated(
    model: str, provider: str | None, effort: str | None, logprobs: bool | None
) -> Request | None:
    litellm = require("litellm", "litellm")
    with suppress(litellm.BadRequestError):
        name, provider, *_ = litellm.get_llm_provider(model, provider)
        known = litellm.get_supported_openai_params(name, provider) or ()
        effort = effort if "reasoning_effort" in known else None
        return dict(
            litellm.get_optional_params(
                name, custom_llm_provider=provider, reasoning_effort=effort, logprobs=logprobs
            )
        )
    return None
