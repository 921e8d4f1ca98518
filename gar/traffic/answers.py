"""A model's reply, read as the log's answers were."""

from collections.abc import Mapping
from math import inf
from typing import Any

from gar.data.replies import confidence_of, text_of
from gar.router.decision import if_known

_AT_A_LIMIT = "length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"


def answer_in(response: Mapping[str, Any]) -> dict[str, Any]:
    """The `text`, `confidence` and `cut` of a `gar.Reply`, from the whole reply of an API.

    >>> answer_in({"choices": [{"message": {"content": "39"}, "finish_reason": "length"}]})
    {'text': '39', 'confidence': None, 'cut': True}
    """
    holders = [response, *map(response.get, ("choices", "candidates", "incomplete_details"))]
    firsts = (one[0] if isinstance(one, list) and one else one for one in holders)
    keys = "finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "reason"
    reasons = [one.get(key) for one in firsts if isinstance(one, Mapping) for key in keys]
    reason = next((one for one in reasons if isinstance(one, str)), None)
    confidence = if_known(confidence_of(response))
    return {"text": text_of(response), "confidence": confidence, "cut": cut_by(reason)}


def usage_in(usage: Mapping[str, Any], cost_usd: Any = None) -> dict[str, Any]:
    """The `input_tokens`, `output_tokens` and `cost_usd` of a chat completion. A 0 becomes None: not known.

    Some servers leave reasoning out of completion_tokens, so that only the total has it. A gateway's
    `cost_usd` is of the tokens that were stated, so it is then too low, and is dropped.

    >>> usage_in({"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 930}, 0.5)
    {'input_tokens': 10, 'output_tokens': 920, 'cost_usd': None}
    """
    counts = (usage.get(f"{part}_tokens") for part in ("completion", "prompt", "total"))
    stated, read, total = (round(positive(count)) for count in counts)
    written = max(stated, total - read) if read else stated
    cost_usd = positive(cost_usd) if 0 < stated == written else None
    return {"input_tokens": read or None, "output_tokens": written or None, "cost_usd": cost_usd or None}


def positive(value: Any) -> float:
    """A server's number, or its text. Anything but a positive number is 0."""
    try:
        return float(value) if 0 < float(value) < inf else 0.0
    except (TypeError, ValueError, OverflowError):
        return 0.0


def cut_by(finish_reason: str | None) -> bool | None:
    """Whether an answer that ended for this reason stopped at a token limit. None if no reason is given."""
    return None if finish_reason is None else finish_reason.lower() in _AT_A_LIMIT
