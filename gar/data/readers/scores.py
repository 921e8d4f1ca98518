"""Scores, as words or as numbers on any stated scale; and the words for a call that failed."""

import re
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd

from gar.data.columns import Column

# Right, then wrong. From "wahr" on, these are what Excel writes in other languages.
_PAIRS = (
    "true/false yes/no y/n t/f pass/fail passed correct/incorrect right/wrong ✓/✗ "
    "wahr/falsch vrai/faux verdadero/falso vero/falso "
    "verdadeiro/falso waar/onwaar sant/falskt sand/falsk sann/usann tosi/epätosi prawda/fałsz "
    "pravda/nepravda igaz/hamis doğru/yanliş истина/ложь"
)
WORDS = {word: 1 - at for pair in _PAIRS.split() for at, word in enumerate(pair.split("/"))}
# What is written for a call that gave no answer. A cell that starts with # is a spreadsheet's own error.
_FAILURE = (
    r"^[^#]*(?:error|\berr\b|exception|time[d _-]*out|failed|failure|crash|refus|rate[ _-]?limit|exceeded"
    r"|overflow|too[ _-](?:long|large)|\boom\b|out[ _-]of[ _-]memory)"
)
LEFT_OPEN = ("lost", "unscored")  # in `status`: the score is missing through no fault of the model's
MODEL_LABELLED = "model-labelled"  # in `scored_by`: a judge model gave the score
_SHARES = r"(?i)(correct|match|\bacc|accuracy)$"
_OUT_OF = r"(?:/|out[ _]?of)[ _]?"
_FROM_TO = r"[01][ _]?(?:-|–|_| |\.\.|to)[ _]?"
_PERCENT = r"%|pct|percent"
_SCALED_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(.+?)[ _]?[(\[](?:(?:{_OUT_OF}|{_FROM_TO}|max\.? ?)([1-9][0-9]*)|{_PERCENT})[)\]]",
        r"(.+?)[ _]out[ _]?of[ _]?([1-9][0-9]*)",
        rf"(.*(?:score|rating|accuracy|confidence))[ _]?(?:(?:{_OUT_OF}|{_FROM_TO})([1-9][0-9]*)|{_PERCENT})",
    )
]
_SCALED_CELL = rf"^([^/%]*?) ?(?:{_OUT_OF}([0-9]+)|%)$"


def without_scale(label: str) -> tuple[str, float | None]:
    """A column's name, and the top of the scale that it states.

    >>> [without_scale(label) for label in ("Score (1-10)", "rating_out_of_5", "llama-3-1-8")]
    [('Score', 10.0), ('rating', 5.0), ('llama-3-1-8', None)]
    """
    text = unicodedata.normalize("NFKC", label[:300])
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _SCALED_NAMES)), None)
    return (found[1], float(found[2] or 100)) if found else (label, None)


def failures(column: Column) -> np.ndarray:
    """A mask of the cells that report a failed call, such as "timeout" or "Error 429"."""
    if pd.api.types.is_numeric_dtype(column.cells):
        return np.zeros(len(column.cells), bool)
    codes, texts = column.distinct()
    texts = texts.str.lower()
    return np.asarray(texts.str.contains(_FAILURE) & ~texts.str.fullmatch("no[ _-]?errors?"), bool)[codes]


def on_judges(scored_by: Column) -> list[str]:
    """A note for each judge that the column names."""
    counts = scored_by.text().value_counts()
    return [
        f"{count:,} scores are {label:.200}. Accuracy there is that judge's opinion, and is not measured."
        for label, count in counts.items()
        if str(label).lower().startswith(MODEL_LABELLED)
    ]


def scores(column: Column, out_of: Column | None = None, otherwise: str = "") -> np.ndarray:
    """From 0 to 1, with NaN where a cell is empty or is one of the `failures`.

    Each is divided by the top of its scale: its own, as in "7/10", or that in `out_of` or the column's name.
    """
    marks, top = marks_of(column)
    values = marks.numbers(words=WORDS)
    # A verdict or a share may stand beside the points that it was worked out from.
    if out_of is not None and not (re.search(_SHARES, column.label) and not (values > 1).any()):
        stated = out_of.numbers()
        out_of.check(stated <= 0, "Give the best score that an answer can get, such as 10.")
        top = np.where(np.isnan(top), stated, top)
    top = np.where(np.isnan(top), without_scale(column.label)[1] or np.nan, top)
    if (top > 1).any():
        word = marks.text().str.lower().isin(list(WORDS)).to_numpy()
        top[word] = 1
        column.check(np.isnan(top) & (values > 0), "Other rows say what they are out of. Say it here too.")
    column.check(values < 0, f"A score cannot be negative. Leave it empty if there is none.{otherwise}")
    column.check(
        values > top * (1 + 1e-6), "That is past the top of its scale. Correct the one or the other."
    )
    if (unscaled := np.isnan(top) & (values > 1 + 1e-6)).any():
        column.check(unscaled, _ask_for_scale(column.label, values[unscaled].max()) + otherwise)
    return np.minimum(values / np.nan_to_num(top, nan=1), 1)


def marks_of(column: Column) -> tuple[Column, np.ndarray]:
    """The cells less the scale that each states; and the top of that, or NaN."""
    top = np.full(len(column.cells), np.nan)
    if pd.api.types.is_numeric_dtype(column.cells):
        return column, top
    cells = column.cells.mask(failed) if (failed := failures(column)).any() else column.cells
    codes, texts = replace(column, cells=cells).distinct()
    if (scaled := np.asarray(texts.str.contains("[/%fF]") & texts.str.match("[0-9.,]{1,20}"), bool)).any():
        parts = texts.str.slice(0, 60).str.extract(_SCALED_CELL, flags=re.IGNORECASE)
        rows = (scaled & parts[0].notna().to_numpy())[codes]
        top[rows] = parts[1].astype(float).fillna(100).to_numpy()[codes[rows]]
        column.check(top == 0, "A score cannot be out of 0.")
        cells = cells.mask(rows, parts[0].to_numpy()[codes])
    return replace(column, cells=cells), top


def _ask_for_scale(label: str, highest: float) -> str:
    top = next((top for top in (5, 10, 100) if highest <= top), int(np.ceil(highest)))
    name = f"{label:.60} (out of {top})"
    return (
        f"Scores reach {highest:g}, and nothing says what they are out of. If it is {top}, divide them by "
        f"{top}; or in a table, name the column {name!r} or add a column max_score."
    )


def looks_like_scores(column: Column) -> bool:
    """Whether most cells are numbers or scores, be they in range or not."""
    text = column.text().str.lower()[~failures(column)]
    text = text[text.str.contains(r"[^-]") & ~text.isin(["na", "n/a", "nan", "null", "none"])]
    number = text.str.fullmatch(rf"[-+0-9.,e %]+(?:{_OUT_OF}[0-9]+)?")
    return bool(len(text)) and (text.isin(list(WORDS)) | number).mean() > 0.5
