"""The columns of a log: the names that they go by, and the values that they may hold."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gar.data.columns import Column
from gar.data.readers.prompts import read_prompts
from gar.data.readers.scores import scores
from gar.data.tables import Table

# Each field's own name comes first.
NAMES = {
    "query_id": ("query_id", "sample_id", "doc_id", "question_id", "prompt_id", "test_idx"),
    "model": ("model", "model_name", "model_id", "provider_id"),
    "correct": ("correct", "is_correct", "score", "exact_match", "acc", "accuracy", "judge_score", "rating"),
    "prompt": (
        "prompt", "question", "query", "input", "messages", "prompt_raw", "conversations",
    ),
    "dataset": ("dataset", "eval_name", "task", "benchmark"),
    "served_by": ("served_by",),
    "input_tokens": (
        "input_tokens", "prompt_tokens", "prompt_token_count", "tokens_prompt", "prompt_eval_count",
    ),
    "output_tokens": (
        "output_tokens", "completion_tokens", "candidates_token_count", "tokens_completion", "eval_count",
    ),
    "reasoning_tokens": (
        "reasoning_tokens", "thinking_tokens", "think_tokens", "thought_tokens", "thoughts_tokens",
        "thoughts_token_count", "reasoning_output_tokens", "tokens_reasoning", "native_tokens_reasoning",
    ),
    "total_tokens": ("total_tokens", "total_token_count"),
    "cache_read_tokens": ("cache_read_tokens", "cache_read_input_tokens", "cached_tokens"),
    "cache_write_tokens": ("cache_write_tokens", "cache_creation_input_tokens", "cache_write_input_tokens"),
    "response": ("response", "model_response", "completion", "response_output"),
    # These may hold only a part of the answer, so they give its text and never its length.
    "response_text": (
        "response_text", "model_output", "raw_output", "actual_output", "generated_text", "output_text",
        "output", "prediction",
    ),
    "confidence": (
        "confidence", "confidence_score", "model_confidence", "answer_confidence", "token_probability",
        "token_prob", "avg_logprob", "avg_logprobs", "mean_logprob", "logprob", "log_probability", "logprobs",
    ),
    "reasoning_content": ("reasoning_content", "reasoning_text", "reasoning_trace", "thinking_content"),
    "latency_ms": ("latency_ms", "latency_s", "latency_sec", "latency_seconds"),
    "energy_wh": ("energy_wh", "energy_kwh", "energy_j", "energy_joules"),
    "cost_usd": ("cost_usd", "total_cost_usd", "total_cost", "response_cost", "cost"),
    "timestamp": ("timestamp", "timestamp_utc"),
    "deadline": ("deadline", "deadline_utc"),
}  # fmt: skip
OUT_OF = ("max_score", "score_max", "out_of", "max_points")
TEXTS = ("query_id", "model", "prompt", "dataset")
OF_A_CALL = tuple(field for field in NAMES if field not in (*TEXTS, "served_by", "timestamp", "deadline"))
OF_AN_ANSWER = ("response_text", "confidence")  # only cascades read these, and they never stop a log

_UNITS = {"s": 1e3, "sec": 1e3, "seconds": 1e3, "kwh": 1e3, "j": 1 / 3600, "joules": 1 / 3600}  # to ms or Wh
_OTHER_MONEY = "[€£¥₹¢]"
_FIELD_OF = {name: field for field, names in NAMES.items() for name in names}


def values(column: Column, name: str) -> np.ndarray | pd.Series:
    """A column that goes by this name, checked and in its field's own unit."""
    field = _FIELD_OF[name]
    if field in (*TEXTS, "served_by", "response", "response_text", "reasoning_content"):
        return column.text()
    if field == "correct":
        return scores(column)
    if field in ("timestamp", "deadline"):
        return column.times()
    if field == "cost_usd":
        return amounts(_without_dollars(column), "usd")
    return amounts(column, "tokens" if field.endswith("tokens") else name.rpartition("_")[2])


def amounts(column: Column, unit: str) -> np.ndarray:
    numbers = column.numbers(unit, whole=unit == "tokens")
    column.check(
        numbers < 0, "It cannot be negative. Correct it, or leave the cell empty if it is not known."
    )
    return numbers * _UNITS.get(unit, 1)


def _without_dollars(column: Column) -> Column:
    fix = "Costs are in US dollars. Convert them, or remove the column."
    column.check(column.cells.notna() & bool(re.search(_OTHER_MONEY, column.label)), fix)
    if pd.api.types.is_numeric_dtype(column.cells):
        return column
    text = column.text()
    column.check(text.str.contains(_OTHER_MONEY), fix)
    bare = text.str.replace("^(?:US)?[$] ?|[ \xa0]?[$]$", "", regex=True)
    return replace(column, cells=column.cells.mask(bare != text, bare))


def read_fields(table: Table, *fields: str) -> pd.DataFrame:
    """Those of the fields that the table has, by row number. Chats bring the columns of `read_prompts`."""
    found = {field: name for field in fields if (name := table.find(*NAMES[field]))}
    columns: dict[Any, Any] = {}
    for field, name in found.items():
        if field == "prompt":
            columns.update(read_prompts(table[name], name == "messages", "eval_name" in table).items())
        elif field == "correct":
            columns[field] = scores(table[name], out_of(table))
        else:
            columns[field] = values(table[name], name)
    return pd.DataFrame(columns, table.frame.index)


def out_of(table: Table) -> Column | None:
    return table[name] if (name := table.find(*OUT_OF)) else None
