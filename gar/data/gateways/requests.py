"""One logged request, with what it takes to send it again."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gar._utils import split_list
from gar.data.efforts import is_among
from gar.data.gateways.forms import PARAMS, NoChat, chat_in, params_in
from gar.data.readers.prompts import parse_cell
from gar.data.regions import lies_in

LIMITS = ("allowed_regions", "allowed_models")
_HOLDERS = ("metadata", "litellm_metadata", "requester_metadata", "spend_logs_metadata")


class Request(NamedTuple):
    """`messages` and `params` are those of a chat completion, whatever API was logged."""

    id: str  # the log's own; where it has none, or repeats it, the row's number is part of it
    time: float | None
    model: str
    messages: list[dict[str, Any]]
    params: dict[str, Any]
    input_tokens: float | None
    output_tokens: float | None
    reference: str | None
    dataset: str | None
    allowed_regions: list[list[str]]  # each list that was logged: all of them hold
    allowed_models: list[list[str]]

    def allows(self, model: str, regions: tuple[str, ...]) -> bool:
        """Whether it may go to a model that answers from any of these regions. With none, from anywhere."""
        return all(is_among(model, names) for names in self.allowed_models) and all(
            regions and all(lies_in(region, names) for region in regions) for names in self.allowed_regions
        )


def request_of(row: Mapping[str, Any]) -> Request:
    """Raises `NoChat` if the row cannot be sent as one."""
    holders = [_value(row[name]) for name in ("metadata", "params", "body", "prompt")]
    body, prompt = holders[2:]
    messages = chat_in(body) or chat_in(prompt)
    if not messages and row["prompt"] and prompt not in ({}, [], "null"):
        messages = [{"role": "user", "content": row["prompt"]}]
    if not messages:
        raise NoChat
    given = {"max_tokens": row["max_tokens"], "tools": row["tools"] if "{" in (row["tools"] or "") else None}
    given |= {k: v for one in holders[1:] if isinstance(one, dict) for k, v in one.items()}
    system = row["system"] or given.get("instructions") or given.get("system")
    if system and messages[0]["role"] != "system":
        messages = chat_in([{"role": "system", "content": system}]) + messages
    params = params_in({key: _value(value) if key in PARAMS else value for key, value in given.items()})
    limits = {
        key: [_names(one) for one in (*row[key], *_stated(holders, key)) if one not in (None, "", "null")]
        for key in LIMITS
    }
    found = {**row, "messages": messages, "params": params, **limits}
    return Request(*(found[name] for name in Request._fields))


def _value(cell: Any) -> Any:
    nested = isinstance(cell, str) and cell.startswith(("[", "{", '"[', '"{'))
    value = parse_cell(cell) if nested else None
    return cell if value is None else _value(value)


def _stated(holders: list[Any], key: str) -> Iterator[Any]:
    for holder in (one for one in holders if isinstance(one, dict)):
        yield holder.get(key)
        yield from _stated([_value(holder.get(name)) for name in _HOLDERS], key)


def _names(listed: Any) -> list[str]:
    """From a list, or any spelling of one. What is misread names nothing, and so allows nothing."""
    return split_list(re.sub(r"""[][{}'"]""", ",", str(listed)))
