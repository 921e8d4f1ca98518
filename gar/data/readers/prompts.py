"""A table's column of prompts, whose cells may be chats: lists of messages, or such lists written as text."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gar.data.chats import ChatText, is_chat, read_chat
from gar.data.columns import Column
from gar.data.queries import CHARACTERS_PER_TOKEN

_OPENS_A_CHAT = r"""\[\s*\{\s*["']|\{\s*["'](?:role|content|(?s:.*["'])?messages)["']"""
_OPENS_TEXTS = r"""\[\s*["']"""
_LISTS = list | tuple | np.ndarray


def read_prompts(column: Column, only_chats: bool = False, listed: bool = False) -> pd.DataFrame:
    """The column `prompt` and, if there are chats, each one's `chat`, `chat_tokens`, `asked` and `needs`.

    With `only_chats`, text that opens as a list of messages must be one. For `listed`, see `unlisted`.
    """
    text = unlisted(column.text(), listed)
    opens = _opening(text, _OPENS_A_CHAT)
    if column.cells.dtype != object and not opens.any():
        return text.to_frame("prompt")
    written = cache(_written_chat)  # a long table has each chat once for each model
    chats = [
        (written(cell) if opened else None) if isinstance(cell, str) else _chat(cell)
        for cell, opened in zip(column.cells, opens, strict=True)
    ]
    found = np.array([chat is not None for chat in chats])
    if only_chats or found.mean() > 0.5:
        broken = opens & ~found & (only_chats or _opening(text, r"""\[\s*\{\s*["']role"""))
        column.check(broken, "That is no list of messages. Check that it was not cut short.")
    if not found.any():
        return text.to_frame("prompt")

    def of_chats(texts: list[Any]) -> pd.Series:
        return replace(column, cells=pd.Series(texts, text.index, dtype=object)).text()

    return pd.DataFrame(
        {
            "prompt": text.mask(found, of_chats(chats)),
            "chat_tokens": [np.nan if c is None else c.characters / CHARACTERS_PER_TOKEN for c in chats],
            "asked": of_chats([chat and chat.asked for chat in chats]).where(found),
            "chat": pd.Series(chats, text.index, dtype=object),
            "needs": pd.Series([getattr(chat, "needs", ()) or None for chat in chats], text.index, object),
        }
    )


def unlisted(texts: pd.Series, listed: bool = False) -> pd.Series:
    """Lists of turns, as RouterBench writes its text, joined.

    One such cell may be what a user typed. So all must be, unless the table is known to be `listed`.
    """
    opens = _opening(texts, _OPENS_TEXTS)
    if not opens.any() or not (listed or (opens.sum() > 1 and (opens | (texts == "")).all())):
        return texts

    @cache
    def joined(text: str) -> str:
        turns = parse_cell(text)
        if isinstance(turns, list) and all(isinstance(turn, str) for turn in turns):
            return str(read_chat(turns)).encode(errors="replace").decode()
        return text

    return texts.mask(opens, texts[opens].map(joined))


def _opening(texts: pd.Series, pattern: str) -> np.ndarray:
    """A mask of the texts that open with this pattern. Few have its bracket, and that is quicker to test."""
    opens = texts.str.startswith(("[", "{")).to_numpy(bool, copy=True)
    if opens.any():
        opens[opens] = texts[opens].str.match(pattern)
    return opens


def _written_chat(text: str) -> ChatText | None:
    """The chat that a text spells out, if it does."""
    messages = messages_in(value := parse_cell(text))
    return _chat(value) if is_chat(messages) and any("role" in one for one in messages) else None


def parse_cell(text: str) -> Any:
    """The value that is written as JSON, or as Python or NumPy prints it. None if there is none."""
    text = text.strip()
    for parse in (json.loads, _literal):
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
    return None


def _literal(text: str) -> Any:
    # NumPy puts a line break for a comma between items. Python prints none within a string.
    if "\n" in text or ", dtype=object)" in text:
        text = re.sub(r"""(?<=[}'"])\r?\n(?= +[{'"])""", ",", text)
        text = re.sub(r"(?<=\]),\s+dtype=object\)", ")", text.replace("': array([", "': (["))
    return ast.literal_eval(text)


def _chat(cell: Any) -> ChatText | None:
    messages = messages_in(cell)
    if not isinstance(messages, _LISTS):
        return None
    chat = read_chat(messages)
    if isinstance(cell, Mapping) and isinstance(tools := cell.get("tools"), _LISTS) and len(tools):
        chat.needs = tuple(sorted({*chat.needs, "tools"}))
    return chat


def messages_in(value: Any) -> Any:
    """A list of messages, from a request's whole body, a lone message or a list of turns."""
    system = []
    if isinstance(value, Mapping):
        if value.get("system") is not None:  # Anthropic's API has it beside the messages
            system = [{"role": "system", "content": value["system"]}]
        value = [value] if "role" in value else value.get("messages")
    return [*system, *map(_message, value)] if isinstance(value, _LISTS) else value


def _message(turn: Any) -> Any:
    """With a role and a content, from ShareGPT's, Gemini's or LangChain's form too."""
    if not isinstance(turn, Mapping):
        return turn
    if "from" in turn and "value" in turn:
        return {"role": turn["from"], "content": turn["value"]}
    if "parts" in turn and "content" not in turn:
        return {**turn, "content": turn["parts"]}
    if "role" not in turn and turn.get("type") in ("system", "human", "ai", "tool"):
        return {**turn, "role": turn["type"]}
    return turn
