"""Rules for text: matching a name, splitting a list, safe CSV, rounded numbers, amounts and columns."""

import csv
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import isfinite
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
WIDTH = 80  # of text, where no terminal says otherwise

# A cell that a spreadsheet would run. One that only looks so after apostrophes counts too, so that dropping
# the first apostrophe always undoes the change.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)('*[\t\r]|['\s]*[=+\-@])")


def in_any_case(known: Mapping[str, T]) -> Callable[[str, T], T]:
    """Like `known.get`, but a name that is not there as spelt is tried in any letter case.

    >>> find = in_any_case({"MMLU": 1, "Code": 2, "code": 3})
    >>> find("mmlu", 0), find("Code", 0), find("code", 0), find("chat", 0)
    (1, 2, 3, 0)
    """
    values = {name.casefold(): value for name, value in known.items()} | dict(known)
    return lambda name, default: values.get(name, values.get(name.casefold(), default))


def split_list(*texts: str, spaces: bool = False) -> list[str]:
    """The items of lists that are typed with commas, semicolons or bars. With `spaces`, those part items too.

    >>> split_list("DE, FR|rack 7", "PL;"), split_list("pue budget", spaces=True)
    (['DE', 'FR', 'rack 7', 'PL'], ['pue', 'budget'])
    """
    items = re.split(r"[,;|\s]" if spaces else r"[,;|]", ",".join(texts))
    return [item.strip() for item in items if item.strip()]


def to_csv(table: "pd.DataFrame", **options: Any) -> tuple[str, int]:
    """A table as CSV, and how many texts got an apostrophe in front so that no spreadsheet runs them."""
    textual = table.select_dtypes(exclude=["number", "bool"])
    cells = {*table.columns, *(cell for name in textual for cell in table[name].unique().tolist())}
    texts = [cell for cell in cells if isinstance(cell, str)]
    if guarded := {text: f"'{text}" for text in texts if _FORMULA.match(text)}:
        table = table.copy()
        for name in textual:
            table[name] = table[name].map(lambda cell: guarded.get(cell, cell))
        table = table.rename(columns=guarded)
    # csv may leave a carriage return unquoted, and then what follows it would start a row.
    quoting = csv.QUOTE_NONNUMERIC if "\r" in "".join(texts) else csv.QUOTE_MINIMAL
    return table.to_csv(index=False, lineterminator="\n", quoting=quoting, **options), len(guarded)


def figures(value: float, digits: int = 3) -> str:
    """Significant figures, without an exponent.

    >>> figures(0.0000123456), figures(0.05), figures(1234.5), figures(0)
    ('0.0000123', '0.0500', '1,230', '0')
    """
    if value == 0 or not isfinite(value):
        return f"{value:g}"
    rounded = f"{value:.{digits - 1}e}"
    return f"{float(rounded):,.{max(digits - 1 - int(rounded.split('e')[1]), 0)}f}"


class CarbonUnit(NamedTuple):
    """The unit that amounts of carbon are shown in. Those that are read together, as in a column, share one.

    >>> unit = CarbonUnit.of([0.0042, 0.31, 1.5])
    >>> unit.name, unit.number(0.0042), unit.amount(1.5)
    ('mg', '4.20', '1,500 mg')
    """

    name: str
    grams: float

    @classmethod
    def of(cls, grams: Iterable[float]) -> "CarbonUnit":
        """The largest unit in which the middle amount is 1 or more."""
        sizes = sorted(abs(amount) for amount in grams if amount and isfinite(amount)) or [1.0]
        middle = float(f"{sizes[(len(sizes) - 1) // 2]:.3g}")
        units = cls("tonnes", 1e6), cls("kg", 1e3), cls("g", 1.0)
        return next((unit for unit in units if middle >= unit.grams), cls("mg", 1e-3))

    def number(self, grams: float) -> str:
        return figures(round(grams, 12) / self.grams)  # less than that is rounding error

    def amount(self, grams: float) -> str:
        return f"{self.number(grams)} {self.name}"


def carbon(grams: float) -> str:
    """One amount of carbon, in the unit that suits it.

    >>> carbon(0.000012), carbon(0.0456), carbon(0.9999), carbon(52_000), carbon(3.4e6), carbon(0)
    ('0.0120 mg', '45.6 mg', '1.00 g', '52.0 kg', '3.40 tonnes', '0 g')
    """
    return CarbonUnit.of([grams]).amount(grams)


def dollars(usd: float) -> str:
    """A sum of money. One request costs too little to read, so show `dollars(1000 * usd)` for 1,000 of them.

    >>> dollars(0.01234), dollars(12.3), dollars(-1234.5), dollars(0)
    ('$0.0123', '$12.30', '-$1,230', '$0')
    """
    size = round(abs(usd), 12)
    return f"{'-' * bool(size and usd < 0)}${f'{size:.2f}' if 1 <= size < 100 else figures(size)}"


def columns(rows: Sequence[Sequence[str]], align: str) -> str:
    """Plain columns, never wrapped or cut, so that grep and a narrow terminal lose nothing.

    >>> print(columns([["model", "g"], ["a", "0.25"]], "<>"))
    model     g
    a      0.25
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map("{:{}{}}".format, row, align, widths)).rstrip() for row in rows)


def wrapped(text: str, width: int = WIDTH, lead: str = "") -> str:
    """A paragraph that hangs from its `lead`. A name, a flag or a path is never split.

    >>> print(wrapped("Send it to llama-3.1-8b today.", 22, "Next  "))
    Next  Send it to
          llama-3.1-8b
          today.
    """
    wrapper = textwrap.TextWrapper(
        width, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(text)
