"""From rows, each one model's run of one query, to a `Log`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gar._utils import GarError
from gar.data.columns import BLANKS, one_of_each
from gar.data.log import OUTCOMES, Log
from gar.data.readers.fields import TEXTS
from gar.data.readers.lengths import from_responses, refuse_hidden, with_lengths, with_reasoning
from gar.data.readers.matching import TwoPrompts, firsts, models_of, queries_of
from gar.data.readers.queries import as_queries
from gar.data.tables import check_limit

MAX_MODELS = 200
MAX_CELLS = 20_000_000  # queries times models
MIN_FOR_ZEROS = 10  # in fewer queries, a column of zeros is no surprise


@dataclass
class Part:
    """What one file holds. `rows` has checked fields, and the file's row numbers as its index.

    Where `prompt` may differ from run to run of a query, the column `gist` holds the part that may not.
    A chat's `asked` is all its user turns. The column `failed` marks the calls that are known to have failed,
    `left_open` those whose missing score is known to be no failure, and `hidden` those whose reasoning was
    not logged. `effort` has the labels of `efforts.effort_in`.
    """

    source: str
    rows: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    unit: str = "row"
    loose_ids: bool = False  # whether an id may be another question's elsewhere, so that prompts decide


def assemble(source: str, parts: Sequence[Part], lengths: Sequence[Path] = ()) -> Log:
    """`lengths` are the tables in which a user states output tokens."""
    notes = [note for part in parts for note in part.notes]
    parts = [part for part in parts if len(part.rows)]
    if not any(part.rows["correct"].notna().any() for part in parts):
        raise GarError(" ".join([f"{source} holds no scores.", *notes[:5], "Give a log of scored answers."]))
    counted = [from_responses(with_reasoning(part.rows, notes), notes) for part in parts]
    rows = pd.concat(counted, ignore_index=True)
    for name in (*TEXTS, "effort"):
        rows[name] = rows[name].fillna("").astype("str") if name in rows else ""
    rows = with_lengths(rows, lengths, notes)
    refuse_hidden(source, rows)
    failed = rows["correct"].isna() & (rows["failed"].eq(True) if "failed" in rows else False)
    rows["correct"] = rows["correct"].mask(failed, 0.0)
    ends = np.cumsum([len(part.rows) for part in parts])

    def place(row: int) -> str:
        part = parts[at := int(np.searchsorted(ends, row, side="right"))]
        return f"{part.source}, {part.unit} {part.rows.index[row - ends[at]]}"

    model, models, runs = models_of(rows, notes)
    check_limit(source, len(models), MAX_MODELS, "models")
    first_seen = {name: place(row) for name, row in zip(models, firsts(model), strict=True)}
    try:
        query, about = queries_of(rows, model, place, notes)
    except TwoPrompts:
        if not all(part.loose_ids for part in parts):
            raise
        # A harness numbers the samples of each run anew, after any shuffle.
        unnumbered = rows.drop(columns="gist", errors="ignore").assign(query_id="")
        notes.append("The runs give the same id to different questions, so queries are matched by prompt.")
        query, about = queries_of(unnumbered, model, place, notes)
    check_limit(source, len(about) * len(models), MAX_CELLS, "queries times models")

    cell, shape = query * len(models) + model, (len(about), len(models))
    outcomes: dict[str, Any] = {
        name: _means(rows.get(name), cell, shape[0] * shape[1]).reshape(shape) for name in OUTCOMES
    }
    if "cost_usd" in rows and rows["cost_usd"].notna().any():
        billed = _means(rows["cost_usd"], cell, shape[0] * shape[1]).reshape(shape)
    else:
        billed = None
    if "latency_ms" in rows:  # The mean of several waits would hide the tail, so the first run's stands.
        first = rows["latency_ms"].astype(float).groupby(cell).first()
        outcomes["latency_ms"].flat[first.index] = first.to_numpy()
    about["input_tokens"] = _means(rows.get("input_tokens"), query, len(about))
    if "chat_tokens" in rows:
        about["input_tokens"] = about["input_tokens"].fillna(rows["chat_tokens"].groupby(query).mean())
    if "timestamp" in rows:
        about["timestamp"] = rows["timestamp"].groupby(query).min()

    answered = ~np.isnan(outcomes["correct"])
    _check_overlap(source, answered, first_seen)
    scored = rows["correct"].notna().to_numpy()
    some_unscored = answered.flat[cell[~scored]].any()
    left_open = ~scored & (rows["left_open"].eq(True).to_numpy() if "left_open" in rows else False)
    explained = np.zeros(shape, bool)
    explained.flat[cell[left_open]] = True
    counts = {
        "Calls that ended in an error or a time-out, which count as wrong": failed.sum(),
        "Calls that were lost or got no verdict, and so have no score": left_open.sum(),
        "Rows with no score": (~scored & ~left_open).sum(),
        "Queries that no model has a score for, left out": (~answered.any(axis=1)).sum(),
        "Repeated runs, averaged with the first of their query and model": scored.sum() - answered.sum(),
    }
    notes += [f"{what}: {count:,}." for what, count in counts.items() if count]
    notes += _on_zeros(outcomes, models)
    log = Log(
        as_queries(about.assign(**_limits(rows, query))),
        tuple(models),
        **outcomes,
        source=source,
        first_seen=first_seen,
        **_of_one_run(rows, cell, shape),
        cost_usd=billed,
        runs=runs,
        unrun=tuple(compress(models, explained.any(axis=0) & (explained | answered).all(axis=0))),
        served_by=_served_by(rows, query),
        notes=tuple(dict.fromkeys(notes)),
        unscored=_means(pd.Series(~scored), cell, answered.size).reshape(shape) if some_unscored else None,
    )
    return log[answered.any(axis=1)]


def _of_one_run(rows: pd.DataFrame, cell: np.ndarray, shape: tuple[int, int]) -> dict[str, Any]:
    """The text and confidence of one run in each cell; and, where there are more, that run's own outcomes.

    It is drawn by lot from the scored ones. The first would not do, since a file may be sorted by score.
    """
    size = shape[0] * shape[1]
    repeated = np.bincount(cell, minlength=size)[cell] > 1
    drawn = ~repeated
    lots = np.random.default_rng(0).random(repeated.sum()) + rows["correct"].isna().to_numpy()[repeated]
    drawn[pd.Series(lots, np.flatnonzero(repeated)).groupby(cell[repeated]).idxmin().to_numpy(int)] = True

    def cells(name: str, wanted: np.ndarray, empty: Any = np.nan) -> np.ndarray | None:
        if name not in rows or not (known := wanted & rows[name].notna().to_numpy()).any():
            return None
        values = np.full(size, empty)
        values[cell[known]] = rows[name].to_numpy(values.dtype)[known]
        return values.reshape(shape)

    if texts := [rows[name].mask(rows[name] == "") for name in ("response", "response_text") if name in rows]:
        rows = rows.assign(response=reduce(pd.Series.fillna, texts))
    return {
        "response": cells("response", drawn, None),
        "confidence": cells("confidence", drawn),
        "own_correct": cells("correct", drawn & repeated),
        "own_tokens": cells("output_tokens", drawn & repeated),
    }


def _served_by(rows: pd.DataFrame, query: np.ndarray) -> np.ndarray | None:
    """One row of a query may state it for all."""
    if "served_by" not in rows:
        return None
    names = rows["served_by"].fillna("").astype("str")
    return one_of_each(names.mask(names.str.lower().isin(BLANKS)), query)


def _on_zeros(outcomes: dict[str, np.ndarray], models: list[str]) -> list[str]:
    """Exports often write 0 for "not measured", which would make a model look free or instant."""
    notes = []
    for name, cells in outcomes.items():
        zero = (cells == 0).any(axis=0) & ~(cells > 0).any(axis=0)
        if zero.any() and len(cells) >= MIN_FOR_ZEROS:
            fix = "Check the scorer" if name == "correct" else "If 0 means not known, leave the cells empty"
            names = ", ".join(compress(models, zero))
            notes.append(f"{name} is 0 in every row of {names:.300}, and is taken as it stands. {fix}.")
    return notes


def _means(values: pd.Series | None, groups: np.ndarray, size: int) -> np.ndarray:
    if values is None:
        return np.full(size, np.nan)
    known = values.notna().to_numpy()
    with np.errstate(invalid="ignore"):
        sums = np.bincount(groups[known], values.to_numpy(float)[known], size)
        return sums / np.bincount(groups[known], minlength=size)


def _limits(rows: pd.DataFrame, query: np.ndarray) -> dict[str, pd.Series]:
    """What limits each query. Where its rows differ, lists are joined, and the least max_tokens holds."""
    limits = {}
    if "max_tokens" in rows:
        limits["max_tokens"] = rows["max_tokens"].groupby(query).min()
    for name in rows.columns.intersection(["needs", "allowed_models"]):
        stated = pd.DataFrame({"query": query, name: rows[name]}).dropna().drop_duplicates()
        joined: dict[int, tuple[str, ...]] = {}
        for at, names in stated.itertuples(index=False):
            joined[at] = tuple(sorted({*joined[at], *names})) if at in joined else names
        limits[name] = pd.Series(joined, dtype=object)
    return limits


def _check_overlap(source: str, answered: np.ndarray, first_seen: dict[str, str]) -> None:
    for (name, place), scored in zip(first_seen.items(), answered.T, strict=True):
        if not scored.any():
            raise GarError(f"{place}: no row of the model {name!r} has a score. Score them, or remove them.")
    if len(first_seen) > 1 and answered.sum(axis=1).max() < 2:
        raise GarError(
            f"In {source}, each query met only one model, so the models cannot be compared. To collect the "
            "overlap, take a random sample of a few hundred queries, run every model on the same queries, "
            "and log each answer under the same query_id. If they did share queries, check that the ids "
            "and datasets are spelt alike for every model."
        )
