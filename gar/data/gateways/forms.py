"""A logged request as a chat completion, from Anthropic's, the Responses API's or a tracer's form."""

import json
from collections.abc import Iterator
from contextlib import suppress
from math import isfinite
from typing import Any

from gar.data.queries import MAX_TOKENS
from gar.data.readers.prompts import messages_in

Json = dict[str, Any]

_NUMBERS = (*MAX_TOKENS, "temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
_AS_LOGGED = ("stop", "parallel_tool_calls", "functions", "function_call")
PARAMS = (*_NUMBERS, *_AS_LOGGED, "stop_sequences", "tools", "tool_choice", "response_format", "text")
_ROLES = {"human": "user", "ai": "assistant", "gpt": "assistant", "model": "assistant", "developer": "system"}
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")  # of use only to the model that wrote them


class NoChat(Exception):
    """It holds something that a chat completion cannot."""


def chat_in(request: Any) -> list[Json]:
    """The messages of a request's body, or of a list of turns. It is empty if there are none.

    >>> chat_in({"instructions": "Be brief.", "input": "Hi"})
    [{'role': 'system', 'content': 'Be brief.'}, {'role': 'user', 'content': 'Hi'}]
    """
    if isinstance(request, dict) and "messages" not in request and "input" in request:
        turns = request["input"]
        turns = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
        request = {"system": request.get("instructions"), "messages": turns}
    turns = messages_in(request)
    if not isinstance(turns, list) or not any(isinstance(turn, dict) and _is_turn(turn) for turn in turns):
        return []
    chat: list[Json] = []
    for message in (message for turn in turns for message in _messages(_filled(turn))):
        if "tool_calls" in message and chat and "tool_calls" in chat[-1]:  # their results follow them all
            chat[-1]["tool_calls"] += message["tool_calls"]
        else:
            chat.append(message)
    return chat


def params_in(logged: Json) -> Json:
    """Logs write numbers as text, no limit as "inf" or -1, and a schema as the name of its class."""
    if logged.get("previous_response_id") or logged.get("conversation"):
        raise NoChat  # the earlier turns are with the provider
    names = {"max_output_tokens": "max_tokens", "stop_sequences": "stop"}
    logged = {names.get(key, key): value for key, value in logged.items() if value not in (None, [], "")}
    params = {key: logged[key] for key in _AS_LOGGED if key in logged}
    for key in filter(logged.__contains__, _NUMBERS):
        with suppress(TypeError, ValueError, OverflowError):
            if isfinite(number := float(logged[key])) and (number > 0 or key not in MAX_TOKENS):
                params[key] = int(number) if number.is_integer() else number
    match logged:
        case {"text": {"format": {"type": "json_schema", **schema}}}:
            params["response_format"] = {"type": "json_schema", "json_schema": schema}
        case {"response_format": dict(form)} | {"text": {"format": dict(form)}}:
            params["response_format"] = form
    if "tools" not in logged:
        return {key: value for key, value in params.items() if key != "parallel_tool_calls"}
    if not isinstance(logged["tools"], list):
        raise NoChat
    match logged.get("tool_choice"):
        case {"type": "tool" | "function", "name": name}:
            params["tool_choice"] = {"type": "function", "function": {"name": name}}
        case {"type": "auto" | "none" | "any" as choice} | choice if choice:
            params["tool_choice"] = "required" if choice == "any" else choice
    return params | {"tools": [_tool(_filled(tool)) for tool in logged["tools"]]}


def _is_turn(item: Json) -> bool:
    return "role" in item or item.get("type") in ("function_call", "function_call_output")


def _filled(item: Any) -> Json:
    """Parquet gives each record the keys of all the others."""
    if not isinstance(item, dict):
        raise NoChat
    return {key: value for key, value in item.items() if value is not None}


def _messages(turn: Json) -> Iterator[Json]:
    match turn:
        case {"type": "function_call", "call_id": id_, "name": name, "arguments": arguments}:
            yield {"role": "assistant", "content": None, "tool_calls": [_call(id_, name, arguments)]}
        case {"type": "function_call_output", "call_id": id_, "output": output}:
            yield _result(id_, output)
        case {"role": "tool", "tool_call_id": id_}:
            yield _result(id_, turn.get("content", ""))
        case {"role": str(role)}:
            yield from _spoken(_ROLES.get(role.lower(), role.lower()), turn)
        case _ if turn.get("type") not in _THOUGHTS:
            raise NoChat


def _spoken(role: str, turn: Json) -> Iterator[Json]:
    """Anthropic has calls to tools, and their results, among the parts of a turn."""
    content, calls, parts = turn.get("content"), turn.get("tool_calls") or [], []
    if role not in ("system", "user", "assistant", "function") or not isinstance(calls, list):
        raise NoChat
    if not all("function" in _filled(call) for call in calls):
        raise NoChat
    for part in content if isinstance(content, list) else ():
        match part:
            case {"type": "tool_use", "id": id_, "name": name, "input": arguments}:
                calls = [*calls, _call(id_, name, json.dumps(arguments, ensure_ascii=False))]
            case {"type": "tool_result", "tool_use_id": id_}:
                yield _result(id_, part.get("content") or "")
            case _ if not (isinstance(part, dict) and part.get("type") in _THOUGHTS):
                parts.append(part)
    content = (parts or None) if isinstance(content, list) else content
    kept = {key: turn[key] for key in ("name", "function_call") if turn.get(key)}
    if content is not None or calls or kept:
        said = None if content is None else _content(content)
        yield {"role": role, "content": said, **kept} | ({"tool_calls": list(calls)} if calls else {})


def _content(content: Any) -> str | list[Json]:
    """Text alone is joined, since not every server takes parts."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise NoChat
    parts = [_part({"text": part} if isinstance(part, str) else _filled(part)) for part in content]
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _part(part: Json) -> Json:
    match part:
        case {"text": str(text)} | {"refusal": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
        case {"type": "image", "source": {"url": str(url)}} | {"image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image_url" | "input_audio" | "file" as kind} if kind in part:
            return {"type": kind, kind: part[kind]}
    raise NoChat


def _call(id_: Any, name: Any, arguments: Any) -> Json:
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def _result(id_: Any, content: Any) -> Json:
    if not isinstance(text := _content(content), str):
        raise NoChat
    return {"role": "tool", "tool_call_id": id_, "content": text}


def _tool(tool: Json) -> Json:
    match tool:
        case {"function": dict(function)}:
            pass
        case {"name": _, "input_schema": schema}:
            function = {key: tool[key] for key in ("name", "description") if key in tool}
            function["parameters"] = schema
        case {"type": "function"}:
            function = {key: value for key, value in tool.items() if key != "type"}
        case _:
            raise NoChat  # one that the provider runs, such as a search of the web
    return {"type": "function", "function": function}
