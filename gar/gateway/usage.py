"""What a call through LiteLLM used."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from gar.data import CHARACTERS_PER_TOKEN
from gar.traffic.answers import usage_in


class Used(NamedTuple):
    """None is not known."""

    output_tokens: float
    input_tokens: int | None
    cost_usd: float | None

    @classmethod
    def of(cls, usage: Mapping[str, Any], cost_usd: float | None, response: Any) -> Self:
        used = usage_in(usage, cost_usd)
        # LiteLLM gives 0 tokens where a deployment states no usage, as in a stream that did not ask for it.
        return cls(used["output_tokens"] or _counted(response), used["input_tokens"], used["cost_usd"])


def _counted(response: Any) -> float:
    """An answer's tokens, from its characters."""
    characters = 0
    for choice in getattr(response, "choices", ()):
        if message := getattr(choice, "message", None):
            calls = [call.function.arguments for call in message.tool_calls or ()]
            texts = [message.content, getattr(message, "reasoning_content", None), *calls]
        else:
            texts = [choice.text]
        characters += sum(len(text or "") for text in texts)
    return characters / CHARACTERS_PER_TOKEN
