"""Result tables as text: rounded, with their intervals, in Markdown, CSV and LaTeX."""

import csv
import html
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

# A column's heading and format. "g" means three significant figures, never in scientific notation.
Column = tuple[str, str]
COLUMNS: dict[str, Column] = {
    "accuracy": ("Accuracy", ".3f"),
    "accuracy_change": ("Change in accuracy", "+.3f"),
    "budget_g": ("Budget (g CO₂e a request)", "g"),
    "carbon_g": ("g CO₂e a request", "g"),
    "in_time": ("Latency OK", ".1%"),
    "latency_mean_ms": ("Mean latency (ms)", ",.0f"),
    "latency_p95_ms": ("p95 latency (ms)", ",.0f"),
    "macro_accuracy": ("Macro accuracy", ".3f"),
    "saving": ("Carbon saved", ".1%"),
    "share": ("Share", ".1%"),
    "violations": ("Violations", ".1%"),
    "windows_over": ("Windows over budget", ".1%"),
}
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--"},
    **{
        "<": "$<$",
        ">": "$>$",
        "|": "$|$",
        "[": "{[}",
        "]": "{]}",
        "₂": "$_2$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
    },
    **{"ε": r"$\varepsilon$", "η": r"$\eta$", "λ": r"$\lambda$", "τ": r"$\tau$", "γ": r"$\gamma$"},
    **{"×": r"$\times$", "−": "$-$", "±": r"$\pm$"},
}


def figures(value: float, digits: int = 3) -> str:
    """Significant figures, without an exponent.

    >>> figures(0.0000123456), figures(0.05), figures(1234.5), figures(0)
    ('0.0000123', '0.0500', '1,230', '0')
    """
    if value == 0 or not np.isfinite(value):
        return f"{value:g}"
    rounded = f"{value:.{digits - 1}e}"
    return f"{float(rounded):,.{max(digits - 1 - int(rounded.split('e')[1]), 0)}f}"


def widen(tidy: pd.DataFrame, rows: str, columns: str, value: str) -> pd.DataFrame:
    """A column for each label in `columns`, holding `value` with its interval."""
    parts = {name: part.set_index(rows) for name, part in tidy.groupby(columns, sort=False)}
    ends = ("", "_low", "_high")
    return pd.DataFrame({f"{name}{end}": part[value + end] for name, part in parts.items() for end in ends})


def chosen(table: pd.DataFrame, columns: list[str] | None) -> pd.DataFrame:
    """The table with its index as columns, then only those asked for, each with its interval."""
    index = [name for name in table.index.names if name is not None]
    if not index and not pd.api.types.is_integer_dtype(table.index):
        table, index = table.rename_axis("name"), ["name"]
    table = table.reset_index(drop=not index)
    if columns is None:
        return table
    names = [name + end for name in dict.fromkeys([*index, *columns]) for end in ("", "_low", "_high")]
    return table[[name for name in names if name in table or name in columns]]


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


def escape(text: object) -> str:
    r"""Text that Markdown shows as it is: no emphasis, link, formula, table cell or HTML.

    >>> print(escape("<b>[a](b)|$x$"))
    &lt;b&gt;[a]&#40;b)&#124;&#36;x&#36;
    """
    # Entities, since Jupyter takes some backslash escapes for the start of a formula.
    active = r"[\\`*|$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(:\[]|^[#+-](?!\d)"
    return re.sub(active, lambda sign: f"&#{ord(sign[0])};", html.escape(" ".join(str(text).split()), False))


def to_markdown(text: pd.DataFrame) -> str:
    rule = ["---:" if numeric else ":---" for numeric in _numeric(text)]
    rows = [map(escape, text.columns), rule, *(map(escape, row) for row in text.to_numpy())]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def to_latex(text: pd.DataFrame, caption: str) -> str:
    """A `tabular` for the booktabs package. The caption is a comment, so that a paper can set its own."""
    head, *body = (
        " & ".join(" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in [text.columns, *text.to_numpy()]
    )
    align = "".join("r" if numeric else "l" for numeric in _numeric(text))
    lines = [
        f"% {' '.join(caption.split())}",
        rf"\begin{{tabular}}{{{align}}}",
        r"\toprule",
        head,
        r"\midrule",
    ]
    return "\n".join([*lines, *body, r"\bottomrule", r"\end{tabular}", ""])


def to_csv(table: pd.DataFrame) -> str:
    """Four significant figures. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> str:
        if isinstance(value, str):
            return "'" + value if _FORMULA.match(value) else value
        if pd.isna(value):
            return ""
        return f"{float(f'{round(value, 12) + 0:.4g}'):.12g}" if isinstance(value, float) else str(value)

    text = table.astype(object).map(cell).rename(columns=cell)
    # csv may leave a carriage return unquoted, and then what follows it would start a row.
    quoting = csv.QUOTE_ALL if "\r" in "".join([*text.columns, *text.to_numpy().flat]) else csv.QUOTE_MINIMAL
    return text.to_csv(index=False, lineterminator="\n", quoting=quoting)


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


def _numeric(text: pd.DataFrame) -> list[bool]:
    return [all(re.fullmatch(r"[-+–\d.,%×\[\] ]*", cell) for cell in cells) for cells in text.to_numpy().T]
