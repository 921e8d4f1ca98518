"""Result tables as text: rounded, with their headings and intervals."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gar._utils import columns, figures

# A column's heading and format. "g" means three significant figures, never in scientific notation.
Column = tuple[str, str]
COLUMNS: dict[str, Column] = {
    "accuracy": ("Accuracy", ".3f"),
    "accuracy_change": ("Change in accuracy", "+.3f"),
    "budget_g": ("Budget (g CO₂e a request)", "g"),
    "carbon_g": ("g CO₂e a request", "g"),
    "cost_change": ("Change in the bill", "+.1%"),
    "cost_usd": ("US$ a request", "g"),
    "in_time": ("Latency OK", ".1%"),
    "latency_mean_ms": ("Mean latency (ms)", ",.0f"),
    "latency_p95_ms": ("p95 latency (ms)", ",.0f"),
    "macro_accuracy": ("Macro accuracy", ".3f"),
    "saving": ("Carbon saved", ".1%"),
    "share": ("Share", ".1%"),
    "violations": ("Violations", ".1%"),
    "windows_over": ("Windows over budget", ".1%"),
}


def as_text(table: pd.DataFrame, formats: Mapping[str, Column]) -> pd.DataFrame:
    """Every cell as it is shown, under its heading. X_low and X_high join X as an interval."""
    shown = []
    for name in table:
        if re.sub("_(low|high)$", "", str(name)) in set(table) - {name}:
            continue
        plain = str(name).replace("_", " ")
        heading, form = formats.get(name) or COLUMNS.get(name) or (plain[:1].upper() + plain[1:], "g")
        cells = [_cell(value, form) for value in table[name]]
        if f"{name}_low" in table:
            ends = zip(cells, table[f"{name}_low"], table[f"{name}_high"], strict=True)
            cells = [
                f"{cell} [{_cell(low, form)}, {_cell(high, form)}]" if low < high else cell
                for cell, low, high in ends
            ]
        shown.append(pd.Series(cells, name=heading, dtype=object))
    return pd.concat(shown, axis=1)


def in_blocks(table: pd.DataFrame, align: str, width: int) -> str:
    """A table of text. Columns that do not fit go on below, where the first column is repeated."""
    cells = [[str(name), *table[name]] for name in table]
    sizes, blocks = [max(map(len, column)) + 2 for column in cells], [[0, 1]]
    for place in range(2, len(cells)):
        if sum(sizes[i] for i in (*blocks[-1], place)) - 2 > width:
            blocks.append([0])
        blocks[-1].append(place)
    return "\n\n".join(
        columns(list(zip(*(cells[i] for i in block), strict=True)), "".join(align[i] for i in block))
        for block in blocks
    )


def _cell(value: Any, form: str) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if form == "g":
        return figures(round(value, 12)) if isinstance(value, float) else format(value, ",")
    return re.sub(r"^[+-](?=[0.]+%?$)", "", format(value, form))  # a zero has no sign
