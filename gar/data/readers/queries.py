"""A file of queries to route."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from gar._utils import GarError
from gar.data.queries import Queries
from gar.data.readers.fields import NAMES, TEXTS, read_fields
from gar.data.readers.limits import LIMITS, allowed, refuse_near_names, with_limits
from gar.data.tables import Table, TableSource, read_tables

FIELDS = ("query_id", "prompt", "dataset", "input_tokens", "timestamp", "deadline")
_SESSION = ("session_id", "conversation_id")
_LISTS = ("allowed_regions", "allowed_models", "needs")


def read_queries(source: TableSource) -> Queries:
    """Queries from a table with a `prompt` column, in its order. Without ids, they are numbered from 1.

    A workbook's sheets follow each other. What is not read is logged as a warning.

    >>> read_queries(pd.DataFrame({"Query ID": ["007"], "Prompt": ["NA"]})).query_id
    array(['007'], dtype=object)
    """
    tables = read_tables(
        source, [*(name for field in FIELDS for name in NAMES[field]), "id", *LIMITS, *_SESSION]
    )
    others = [table for table in tables if not table.find(*NAMES["prompt"])]
    if len(others) == len(tables):
        raise GarError(tables[0].lacks("prompt"))
    rows = pd.concat([_rows(table) for table in tables if table.find(*NAMES["prompt"])], ignore_index=True)
    if (unnamed := rows["query_id"].isna()).any():
        rows["query_id"] = rows["query_id"].mask(unnamed, (rows.index + 1).astype(str))
    for note in [*(n for t in tables for n in t.notes), *(f"Skipped: {t.lacks('prompt')}" for t in others)]:
        logging.getLogger("gar.data").warning(note)
    return as_queries(rows)


def _rows(table: Table) -> pd.DataFrame:
    refuse_near_names(table)
    rows = with_limits(read_fields(table, *FIELDS), table)
    empty = rows["prompt"] == ""
    if "chat" in rows:
        empty &= rows["needs"].isna() | rows["chat"].isna()  # a picture may be the whole question
        rows["input_tokens"] = rows.get("input_tokens", rows["chat_tokens"]).fillna(rows["chat_tokens"])
        rows["prompt"] = rows["chat"].where(rows["chat"].notna(), rows["prompt"])  # as a live chat has it
    table[table.find(*NAMES["prompt"]) or ""].check(empty, "Give the query's text, or remove the row.")
    rows["query_id"] = pd.Series(dtype="str")
    if name := table.find(*NAMES["query_id"], "id"):
        rows["query_id"] = table[name].text()
        table[name].check(rows["query_id"] == "", "Give every query an id, or remove the column.")
    if name := table.find(*_SESSION):
        rows["session_id"] = table[name].text().replace("", None)
    if "allowed_regions" in table:
        rows["allowed_regions"] = allowed(table, "regions")
    return rows


def as_queries(rows: pd.DataFrame) -> Queries:
    """A row for each query, as columns. An empty column is left out, but for `deadline`."""
    columns: dict[str, Any] = {}
    for field in rows.columns.intersection([*FIELDS, *_LISTS, "max_tokens", "session_id"]):
        cells = rows[field]
        if field in TEXTS and not (field == "prompt" and "chat" in rows):
            cells = cells.mask(cells == "")
        if cells.notna().any() or field == "deadline":
            objects = field in (*TEXTS, *_LISTS, "session_id")
            columns[field] = cells.to_numpy(object, na_value=None) if objects else np.array(cells, float)
    return Queries(len(rows), **columns)
