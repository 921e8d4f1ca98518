"""One logged request, with what it takes to send it again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gar.data.readers.prompts import messages_in, parse_cell

REDACTED = ("redacted-by-litellm", "litellm_truncated")  # LiteLLM's marks for text that it did not keep
_PARAMS = (
    "tools", "tool_choice", "parallel_tool_calls", "response_format", "max_tokens", "max_completion_tokens",
    "temperature", "top_p", "stop", "seed", "frequency_penalty", "presence_penalty", "reasoning_effort",
)  # fmt: skip


class Request(NamedTuple):
    id: str  # the log's own; where it has none, or repeats it, the row's number is part of it
    time: float | None
    model: str
    messages: list[dict[str, Any]]
    params: dict[str, Any]
    input_tokens: float | None
    output_tokens: float | None
    response: str | None
    reference: str | None
    dataset: str | None
    session_id: str | None


def request_of(row: Mapping[str, Any]) -> Request | None:
    """None if the row has no whole prompt."""
    prompt, body, params = (_value(row[name]) for name in ("prompt", "body", "params"))
    messages = _messages(prompt) or _messages(body)
    if not messages and row["prompt"] and prompt not in ({}, [], "null"):
        messages = [{"role": "user", "content": row["prompt"]}]
    if not messages or any(mark in str(messages) for mark in REDACTED):
        return None
    given = {k: v for one in (params, body, prompt) if isinstance(one, dict) for k, v in one.items()}
    sent = {name: _value(given[name]) for name in _PARAMS if given.get(name) not in (None, [], "")}
    found = {**row, "messages": messages, "params": sent, "response": _answer(row["response"])}
    return Request(*(found[name] for name in Request._fields))


def _value(cell: Any) -> Any:
    nested = isinstance(cell, str) and cell.startswith(("[", "{", '"[', '"{'))
    value = parse_cell(cell) if nested else None
    return cell if value is None else _value(value)


def _messages(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, dict) and "messages" not in value and "input" in value:  # the Responses API
        turns = [{"role": "user", "content": value["input"]}] if isinstance(value["input"], str) else None
        value = {"system": value.get("instructions"), "messages": turns or value["input"]}
    turns = messages_in(value)
    if not isinstance(turns, list) or not all(isinstance(turn, dict) and "role" in turn for turn in turns):
        return []
    return [{key: v for key, v in turn.items() if v is not None or key == "content"} for turn in turns]


def _answer(cell: str | None) -> str | None:
    """The text of a chat completion, or of a message; or else the cell as it is."""
    match _value(cell):
        case {"choices": [{"message": {"content": text}}, *_]} | {"role": _, "content": text}:
            cell = text if isinstance(text, str) else None
        case {"choices": _} | {"object": _}:
            cell = None
    return None if cell in (None, "{}", "null") or any(mark in str(cell) for mark in REDACTED) else cell
