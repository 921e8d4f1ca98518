"""Logs as tables: long, with a row for each query and model, or wide, with a column for each model."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from gar._utils import GarError
from gar.data.readers.answers import confidences, without_giveaways
from gar.data.readers.assembly import Part
from gar.data.readers.effort_columns import efforts
from gar.data.readers.fields import NAMES, OF_A_CALL, TEXTS, read_fields
from gar.data.readers.headers import HEADER, on_names, with_known_names
from gar.data.readers.limits import with_limits
from gar.data.readers.scores import LEFT_OPEN, failures, on_judges
from gar.data.readers.wide import as_long
from gar.data.tables import NotThisTable, Table, TableSource, read_tables, stem_of, suffix_of

_OR_REMOVE = "or remove the row if it is a total or a note."
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|avg|mean|overall)\W*", re.IGNORECASE)
_STATUS = ("status", "error", "error_message", "error_type", "finish_reason")  # may say why there is no score


def read_tabular(source: TableSource, in_folder: bool = False) -> list[Part]:
    """A part for each table. One with no `model` column is of the model that names its sheet or file."""
    try:
        tables = read_tables(source, HEADER)
    except GarError as error:
        if in_folder and suffix_of(Path(str(source))) == ".txt":  # most such files are no tables
            raise NotThisTable(str(error)) from error
        raise
    parts = []
    for table in tables:
        title = table.sheet or in_folder * stem_of(Path(str(source)))
        try:
            parts.append(_part(with_known_names(table), title))
        except NotThisTable as error:
            if len(tables) == 1:
                raise
            parts.append(Part(table.source, pd.DataFrame(), [*table.notes, f"Skipped: {error}"]))
    _refuse_shared_ids([part for part in parts if len(part.rows) and "prompt" not in part.rows])
    return parts


def _refuse_shared_ids(sheets: list[Part]) -> None:
    """Sheets may each count their queries from 1. With no prompts, that looks just like a second run."""
    if len(sheets) < 2:
        return
    keys = ["query_id", "model", "dataset", "effort"]
    runs = pd.concat({sheet.source: sheet.rows.filter(keys).drop_duplicates() for sheet in sheets}).fillna("")
    if len(again := runs[runs.duplicated()]):
        (source, row), query = again.index[0], again["query_id"].iloc[0]
        raise GarError(
            f"{source}, row {row}: an earlier sheet has the query {query!r:.60} for this model too. If they "
            "are two queries, add a column dataset or prompt. If they are two runs, put them on one sheet."
        )


def _part(table: Table, title: str) -> Part:
    model, correct = table.find(*NAMES["model"]), table.find(*NAMES["correct"])
    named_by = [name for field in ("query_id", "prompt") if (name := table.find(*NAMES[field]))]
    if not named_by and "id" not in table:
        summary = table.sheet or not (correct and model)
        raise (NotThisTable if summary else GarError)(table.lacks("query_id", "or 'prompt'"))
    if model and not correct:
        raise NotThisTable(table.lacks("correct"))
    if correct and not model and not title:
        raise GarError(table.lacks("model"))
    rows = read_fields(table, *TEXTS)
    if not named_by:  # "id" often numbers rows, not queries, so it is the last resort
        rows["query_id"] = table["id"].text()
    # Names come before numbers, so that a row of totals is not blamed for its scores.
    _refuse_totals(table, rows)
    unnamed = (rows.filter(["query_id", "prompt"]) == "").all(axis=1)
    table[(named_by or ["id"])[0]].check(unnamed, f"Give the query's id or prompt, {_OR_REMOVE}")
    if model:
        table[model].check(rows["model"] == "", f"Name the model, {_OR_REMOVE}")
    if (
        effort := efforts(table, rows.filter(["query_id", "dataset", "prompt"]), wide=not correct)
    ) is not None:
        rows["effort"] = effort
    amounts = [field for field in OF_A_CALL if field != "confidence"] if correct else ["input_tokens"]
    rows = with_limits(rows.assign(**read_fields(table, *amounts, "timestamp", "served_by")), table)
    notes = list(table.notes)
    # Each sheet may number its queries anew, and some tools give prompt_id to a template.
    loose_ids = "prompt" in rows and bool(table.sheet or named_by[0] in ("prompt_id", "test_idx"))
    if not correct:
        rows = without_giveaways(table.source, as_long(table, rows, notes), notes)
        return Part(table.source, rows, notes, loose_ids=loose_ids)
    if name := table.find(*NAMES["confidence"]):
        rows["confidence"] = confidences(table[name], notes)
    rows = without_giveaways(table.source, rows, notes)
    reports = [table[name] for name in (correct, *_STATUS) if name in table]
    rows["failed"] = np.any([failures(column) for column in reports], axis=0)
    if "status" in table:
        rows["left_open"] = table["status"].text().str.lower().isin(LEFT_OPEN)
        rows["failed"] &= ~rows["left_open"]
    if "scored_by" in table:
        notes += on_judges(table["scored_by"])
    if "thoughts_token_count" in table and "candidates_token_count" in table:
        rows["beside"] = True
    notes += on_names(table)
    if not model:
        rows["model"] = title
        notes.append("Tables with no 'model' column take the model's name from the sheet's or the file's.")
    return Part(table.source, rows, notes, loose_ids=loose_ids)


def _refuse_totals(table: Table, rows: pd.DataFrame) -> None:
    """A last row that is called "Mean" would pass for one more query, since a mean is a valid score."""
    if rows.empty:
        return
    last = rows.iloc[-1].filter(["query_id", "prompt", "dataset"])
    if len(words := last[last != ""]) == 1 and _TOTAL.fullmatch(words.iloc[0]):
        table[table.find(*NAMES[words.index[0]]) or "id"].check(
            rows.index == rows.index[-1],
            "Remove the rows that sum up the log. If this one is a query, give it another id.",
        )
