"""Telling which request a hook of LiteLLM's is called for, since they are given no handle on it."""

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from gar.gateway.call import Call
from gar.gateway.limits import Deployment, metadata_of

# LiteLLM may make calls of its own in the middle of an attempt, such as to classify the prompt.
REMEMBERED = 8


@dataclass
class Attempt:
    """One pass through a Router that has the plugin, from `run` to the call."""

    context: Any
    of_cascade: Call | None = None
    task: object = field(default_factory=asyncio.current_task)
    trace: str | None = None
    call: Call | None = None
    picked: list[Deployment] = field(default_factory=list)
    sent: bool = False


class Attempts:
    """The latest attempts of each task."""

    def __init__(self) -> None:
        self._latest: ContextVar[tuple[Attempt, ...]] = ContextVar("gar_attempts", default=())

    def begin(self, attempt: Attempt) -> None:
        self._latest.set((attempt, *self._latest.get())[:REMEMBERED])

    def find(self, request: Mapping[str, Any]) -> Attempt | None:
        """None for another Router's request, since callbacks are global, and for a call inside a call."""
        attempts, signals = self._latest.get(), _metadata(request).get("routing_plugin_signals")
        # LiteLLM puts a context's signals in the metadata, where a call that shares it may replace them.
        for attempt in [one for one in attempts if one.context.signals is signals] or attempts[:1]:
            if not attempt.sent and (
                attempt.call is None or attempt.trace == request.get("litellm_trace_id")
            ):
                return attempt
        return None

    def call_of(self, attempt: Attempt, request: Mapping[str, Any]) -> Call:
        """A retry has the trace and the messages of an attempt before it. Releases flag it differently."""
        if attempt.call is None:
            notes, messages = _metadata(request), attempt.context.structured_messages
            attempt.trace = request.get("litellm_trace_id")
            again = (
                notes.get("previous_models")
                or notes.get("attempted_retries")
                or request.get("fallback_depth")
            )
            earlier = (
                other.call
                for other in self._latest.get()
                if other.call
                and (other.trace, other.context.structured_messages) == (attempt.trace, messages)
            )
            attempt.call = attempt.of_cascade or (next(earlier, Call()) if again else Call())
        return attempt.call


def _metadata(request: Mapping[str, Any]) -> dict[str, Any]:
    """Both fields as one, for LiteLLM's own notes."""
    return {key: value for part in metadata_of(request) for key, value in part.items()}
