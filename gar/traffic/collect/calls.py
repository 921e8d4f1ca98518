"""One call to a model, and what became of it."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from gar.data import ModelMetadata


@dataclass(frozen=True, eq=False)
class Call:
    name: str  # of the pool's entry, or of the judge
    model: ModelMetadata | None  # None for a judge that GAR has no figures for
    body: dict[str, Any]
    optional: dict[str, Any] = field(default_factory=dict)  # sent too, unless the model refuses them
    judges: bool = False

    @cached_property
    def key(self) -> str:
        """The same for the same model, messages and parameters, so that nothing stale is ever reused."""
        return sha256(json.dumps(self.body, sort_keys=True).encode()).hexdigest()


class Outcome(NamedTuple):
    """A `lost` call brought no answer, through no fault of the model's. An `open` one is still to be made."""

    status: Literal["ok", "failed", "lost", "open"]
    error: str | None = None
    billed: bool = True  # whether it may have been
    text: str = ""
    tool_calls: str = ""
    confidence: float | None = None
    cut: bool | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    latency_ms: float | None = None
    cost_usd: float | None = None  # as the endpoint stated it
    cached: bool = False

    @property
    def response(self) -> str:
        return "\n".join(filter(None, (self.text, self.tool_calls)))


IN_FLIGHT = Outcome("lost", "The run ended while the call was in flight.")
UNSENT = Outcome("open", billed=False)
