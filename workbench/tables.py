"""Result tables in Markdown, CSV and LaTeX."""

import html
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from gar import _utils
from gar._utils import carbon as amount

__all__ = ["amount", "chosen", "escape", "tabulate", "to_csv", "to_latex", "to_markdown", "widen"]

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


def tabulate(rows: Mapping[Any, Any], *names: str) -> pd.DataFrame:
    """A row for each key. `names` are those of the key's parts.

    >>> tabulate({("GAR", 1): {"x": 0.5}}, "policy", "seed").reset_index().to_dict("records")
    [{'policy': 'GAR', 'seed': 1, 'x': 0.5}]
    """
    return pd.DataFrame.from_dict(dict(rows), orient="index").rename_axis(list(names))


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
    rounded = table.map(lambda cell: float(f"{round(cell, 12) + 0:.4g}") if isinstance(cell, float) else cell)
    return _utils.to_csv(rounded, float_format="%.12g")[0]


def _numeric(text: pd.DataFrame) -> list[bool]:
    return [all(re.fullmatch(r"[-+–\d.,%×\[\] ]*", cell) for cell in cells) for cells in text.to_numpy().T]
