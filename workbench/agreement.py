"""Whether two runs agree. Processors round differently, and that can tip a pick that was nearly tied."""

import re
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from workbench import reports

SHARE = 0.01  # a number may be off by this share of itself,
UNITS = 2  # or a decimal by this many units of its last digit

# A number that is not part of a name, such as llama-3.1-8b.
_NUMBER = re.compile(r"(?<![\w.+-])([+-]?\d+(?:,\d{3})*(?:\.\d+)?)(?![\w-]|\.\d)")


def difference(saved: str, fresh: str) -> str | None:
    """The first line that differs in its words, or in a number by more than the tolerance.

    >>> difference("saves 4.1% of 0.00123 g", "saves 4.3% of 0.00124 g")
    >>> print(difference("saves 4.1%", "saves 4.4%"))
    saved: saves 4.1%
    fresh: saves 4.4%
    """
    for old, new in zip_longest(saved.splitlines(), fresh.splitlines(), fillvalue="(nothing)"):
        a, b = _NUMBER.split(old), _NUMBER.split(new)
        if a[::2] != b[::2] or not all(map(_close, a[1::2], b[1::2])):
            return f"saved: {old}\nfresh: {new}"
    return None


def table_difference(saved: Path, fresh: Path) -> str | None:
    """The first column of a CSV file with other text, or a number off by over 1% of the column's largest."""
    old, new = pd.read_csv(saved), pd.read_csv(fresh)
    if list(old) != list(new) or len(old) != len(new):
        return "its rows or columns differ"
    for name in old:
        a, b = old[name], new[name]
        near = a == b
        if a.dtype.kind in "if" and b.dtype.kind in "if":
            near |= (a - b).abs() <= SHARE * a[a.abs() < float("inf")].abs().max()
        if (rows := old.index[~(near | a.isna() & b.isna())]).size:
            return f"{name} in row {rows[0] + 1} was {a[rows[0]]}, and is now {b[rows[0]]}"
    return None


def section_differences(report: Path, stem: str, fresh: Path) -> list[str]:
    """How what a notebook has just written in `fresh` departs from its part of a saved report."""
    if (saved := reports.sections(report).get(stem)) is None:
        return [f"README.md has no section for {stem}"]
    if odd := set(reports.files(report, stem)) ^ set(reports.files(fresh, stem)):
        return [f"{file} is in only one of the two" for file in sorted(odd)]
    found = {"README.md": difference(saved, (fresh / f"{stem}.md").read_text(encoding="utf-8").strip())}
    for file in reports.files(fresh, stem):
        if file.suffix == ".csv":
            found[str(file)] = table_difference(report / file, fresh / file)
    return [f"{file}: {what}" for file, what in found.items() if what]


def _close(a: str, b: str) -> bool:
    x, y = float(a.replace(",", "")), float(b.replace(",", ""))
    decimals = max(len(text.partition(".")[2]) for text in (a, b))
    allowed = max(SHARE * max(abs(x), abs(y)), UNITS * 10.0**-decimals if decimals else 0)
    return abs(x - y) <= allowed * (1 + 1e-9)
