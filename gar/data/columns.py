"""One column of a user's table, as text, numbers or times, however they were spelt."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from gar._utils import GarError

BLANKS = ("", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none")  # in numbers and times only

_EXPONENT = r"(?:e[+-]?[0-9]+)?"
_NUMBER = {  # by decimal mark; the other mark, a space or an apostrophe may group thousands
    mark: rf"[+-]?(?:(?:[1-9][0-9]{{0,2}}(?:[{other} '’][0-9]{{3}})+|[0-9]+)(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+){_EXPONENT}"
    for mark, other in (".,", ",.")
}
_YEAR_LAST = r"^([0-9]{1,2})([./-])([0-9]{1,2})[./-]([0-9]{4}|[0-9]{2}),?((?:[ T].*)?)$"
_YEAR_FIRST = r"[0-9]{4}[./-][0-9]"
_MONTH_NAME = r"(?:JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)"
_OFFSET = r"[ T:][0-9]{2}(?:[.,][0-9]+)? ?(?:[AP]M)? ?(?:Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?)$"
_YEARS_2000_TO_2100 = (946_684_800, 4_102_444_800)


def decimal_mark(text: pd.Series) -> str | None:
    """The decimal mark that most cells prove, or None if none does.

    >>> decimal_mark(pd.Series(["1,234", "0,5"])), decimal_mark(pd.Series(["1,234", "7"]))
    (',', None)
    """
    marked = text[text.str.contains("[.,]")]
    votes = int(marked.str.fullmatch(_NUMBER["."]).sum() - marked.str.fullmatch(_NUMBER[","]).sum())
    return "." if votes > 0 else "," if votes < 0 else None


@dataclass(frozen=True)
class Column:
    """`cells` is indexed by row number. Each method gives one value for each cell, in order."""

    source: str
    label: str
    cells: pd.Series
    table_mark: Callable[[], str | None] = lambda: "."  # the decimal mark that the rest of the table shows
    unit: str = "row"  # what the index counts

    def check(self, bad: Any, fix: str) -> None:
        """Refuse the first cell that the mask `bad` marks."""
        if len(found := np.flatnonzero(bad)):
            cell = _spell(self.cells.iloc[found[0]])
            value = f"{cell!r:.60}" if cell else "empty"
            more = f" ({len(found):,} rows in all)" if len(found) > 1 else ""
            row = self.cells.index[found[0]]
            raise GarError(f"{self.source}, {self.unit} {row}: {self.label} is {value}{more}. {fix}")

    def text(self) -> pd.Series:
        """The cells without the space around them; "" where empty. "NA" and "007" stay as they are."""
        cells = self.cells
        if not isinstance(cells.dtype, pd.StringDtype):
            cells = pd.Series([_spell(cell) for cell in cells.tolist()], cells.index, dtype="str")
        cells = (cells.fillna("") if cells.hasnans else cells).astype("str")
        # Prompts are most of a log's memory, so they are copied only if there is space to strip.
        pieces = (cells.iloc[start : start + 10_000] for start in range(0, len(cells), 10_000))
        return cells if all(piece.str.strip().equals(piece) for piece in pieces) else cells.str.strip()

    def distinct(self) -> tuple[np.ndarray, pd.Series]:
        """A code for each cell, and the `text` of each code. Cells that repeat are then read only once."""
        cells = self.cells if isinstance(self.cells.dtype, pd.StringDtype) else self.text()
        codes, texts = pd.factorize(cells, use_na_sentinel=False)
        return codes, replace(self, cells=pd.Series(texts)).text()

    def numbers(
        self, unit: str = "", words: Mapping[str, float] | None = None, whole: bool = False
    ) -> np.ndarray:
        """Finite floats, with NaN where a cell is empty.

        `unit` is a lower-case pattern that may follow each number. `words` gives the value of lower-case
        words, such as "true". Where numbers are `whole` as a rule, 1,234 is not in doubt.
        """
        if pd.api.types.is_numeric_dtype(self.cells):
            values = self.cells.to_numpy(dtype=float, na_value=np.nan)
        elif self.cells.dtype == object:
            # A number stored as a number has no spelling to doubt.
            stored = np.array(
                [isinstance(c, float | int) and abs(c) < 1e300 for c in self.cells.tolist()], bool
            )
            values = np.empty(len(stored))
            values[stored] = self.cells[stored].astype(float)
            values[~stored] = replace(self, cells=self.cells[~stored])._spelt_numbers(
                unit, words or {}, whole
            )
        else:
            values = self._spelt_numbers(unit, words or {}, whole)
        self.check(np.isinf(values), "Give a finite number, or leave the cell empty.")
        return values

    def times(self, zone: str | None = None) -> np.ndarray:
        """Seconds since 1970, with NaN where a cell is empty. Times with no offset are in `zone`, or UTC."""
        if pd.api.types.is_datetime64_any_dtype(self.cells):
            return self._seconds(self.cells, zone)
        codes, _ = pd.factorize(text := self.text())
        once = replace(self, cells=text[~text.duplicated()])
        return once._spelt_times(zone)[codes]

    def _plain(self) -> pd.Series:
        text = self.text()
        if not text.str.isascii().all():
            text = text.str.normalize("NFKC").str.replace("\u2212", "-")
        text = text.str.lower()
        return text.mask(text.isin(BLANKS), "")

    def _spelt_numbers(self, unit: str, words: Mapping[str, float], whole: bool) -> np.ndarray:
        codes, text = self.distinct()
        if text.str.fullmatch("[0-9]{1,15}").all():  # counts, with no spelling to doubt
            return text.astype("double[pyarrow]").to_numpy(float)[codes]
        text = replace(self, cells=text)._plain()
        values = np.full(len(text), np.nan)
        if words:
            word = text.str.removesuffix(".")
            known = word.isin(list(words)).to_numpy()
            values[known] = word[known].map(words)
            text = text.mask(known, "")
        if unit:
            text = text.str.replace(rf"([0-9]) ?(?:{unit})$", r"\1", regex=True)
        mark = decimal_mark(text)
        if mark is None and (marked := text.str.contains("[.,]") & text.str.fullmatch(_NUMBER["."])).any():
            mark = self.table_mark()
            # With nothing to go by, 1,234 is in doubt; so is 1.234 where the table hints at decimal commas.
            doubtful = marked & text.str.contains("," if mark is None else "[.,]")
            if whole and doubtful.any() and mark in (None, "?"):
                mark = "." if text.str.contains(",").any() else ","
            elif mark in (None, "?"):
                self.check(
                    (marked if whole else doubtful).to_numpy()[codes],  # 4.096 tokens may be a mean
                    "Its separator is ambiguous: it may mark decimals or thousands. "
                    "Write numbers with no thousands separator, as 1234 or 1.2340.",
                )
        mark = "," if mark == "," else "."
        given = (text != "").to_numpy()
        self.check(
            (given & ~text.str.fullmatch(_NUMBER[mark]).to_numpy())[codes],
            f"Give a number such as 0{mark}5{''.join(f', {word}' for word in list(words)[:2])}, "
            "or leave the cell empty.",
        )
        digits = text[given].str.replace(f"[^0-9e{mark}+-]", "", regex=True).str.replace(",", ".")
        values[given] = digits.str.removeprefix("+").astype("double[pyarrow]")
        return values[codes]

    def _spelt_times(self, zone: str | None) -> np.ndarray:
        text = self._plain().str.upper()
        seconds = np.full(len(text), np.nan)
        counted = text.str.fullmatch(r"[0-9]+(?:[.,][0-9]+)?(?:E\+?[0-9]+)?").to_numpy()
        seconds[counted] = _since_1970(text[counted].str.replace(",", ".").astype(float).to_numpy())
        self.check(
            counted & np.isnan(seconds),
            "That is no count of seconds since 1970; it may be a spreadsheet's serial date. "
            "Write times as 2024-06-01T12:00Z.",
        )
        text = self._year_first(text).str.replace(r"(?:UTC|GMT)([+-])", r"\1", regex=True)
        named = text.str.contains(_MONTH_NAME) & text.str.contains(r"(?:^|[ ,/-])[0-9]{4}(?:$|[ ,T])")
        dated = ~counted & (text.str.match(_YEAR_FIRST + "|[0-9]{8}T") | named).to_numpy()
        has_offset = text.str.contains(_OFFSET).to_numpy()
        for aware in (True, False):
            if (rows := dated & (has_offset == aware)).any():
                part = replace(self, cells=self.cells[rows])
                seconds[rows] = part._seconds(_stamps(text[rows], aware), zone)
        self.check((text != "").to_numpy() & np.isnan(seconds), "Write times as 2024-06-01T12:00Z.")
        return seconds

    def _year_first(self, text: pd.Series) -> pd.Series:
        """Turn 31/01/2024 and 1/31/2024 round, where the column shows which it holds."""
        rows = text.str.match(_YEAR_LAST).to_numpy()
        if not rows.any():
            return text
        first, mark, second, year, clock = (cells for _, cells in text[rows].str.extract(_YEAR_LAST).items())
        a, b = first.astype(int), second.astype(int)
        part = replace(self, cells=self.cells[rows])
        day_first, month_first = bool((a > 12).any() or (mark == ".").all()), bool((b > 12).any())
        if day_first == month_first:
            part.check(a != b, "Day and month are ambiguous. Write dates year first, as 2024-06-01.")
        if not month_first and a.nunique() <= year.nunique():
            part.check(year.str.len() == 2, "Day and year are ambiguous. Write dates as 2024-06-01.")
        month, day = (second, first) if day_first else (first, second)
        year = year.mask(year.str.len() == 2, "20" + year)
        text = text.copy()
        text[rows] = (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + clock).to_numpy()
        return text

    def _seconds(self, stamps: pd.Series, zone: str | None) -> np.ndarray:
        if stamps.dt.tz is None:
            local = stamps.dt.tz_localize(time_zone(zone or "UTC"), ambiguous="NaT", nonexistent="NaT")
            self.check(
                local.isna() & stamps.notna(),
                f"The clock change in {zone} repeats or skips that time, so it is ambiguous. "
                "Write times in UTC, or with their offset, as 2024-10-27T02:30+01:00.",
            )
            stamps = local
        return (
            (stamps - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy(float, na_value=np.nan)
        )


def one_of_each(names: pd.Series, group: np.ndarray) -> np.ndarray | None:
    """A name for each group, or None where it has none; and None for all, if no group has one.

    Where a request came twice, and two models served it, lots decide. A file may be sorted by model.
    """
    order = np.random.default_rng(0).permutation(len(names))
    drawn = names.iloc[order].groupby(group[order]).first()
    return np.array(drawn.to_numpy(object, na_value=None)) if drawn.notna().any() else None


def _spell(cell: Any) -> str:
    """A stored value as it would be typed: 7.0 is "7", and a missing value is ""."""
    if isinstance(cell, str):
        return cell.encode(errors="replace").decode()  # JSON can hold half of an emoji
    if isinstance(cell, np.ndarray):
        return str(cell.tolist())
    if pd.isna(cell) is True:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _since_1970(counts: np.ndarray) -> np.ndarray:
    """Seconds from counts of s, ms, µs or ns. Only one of these puts a count in this century."""
    seconds = np.full(len(counts), np.nan)
    for scaled in (counts / per_second for per_second in (1, 1e3, 1e6, 1e9)):
        seconds = np.where(np.digitize(scaled, _YEARS_2000_TO_2100) == 1, scaled, seconds)
    return seconds


def _stamps(text: pd.Series, aware: bool) -> pd.Series:
    # A zone's abbreviation (CST, IST) names several offsets, and would be read by the machine's own zone.
    words = text.str.replace(
        rf"{_MONTH_NAME}[A-Z]*|(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|[AP]M", "", regex=True
    )
    text = text if aware else text.mask(words.str.contains(r"[A-Z]{2}|Z|:.*[+-]"))
    stamps = pd.to_datetime(text, format="ISO8601", utc=aware, errors="coerce").dt.as_unit("us")
    if (rest := stamps.isna().to_numpy()).any():
        spelt = pd.to_datetime(text[rest], format="mixed", yearfirst=True, utc=aware, errors="coerce")
        stamps[rest] = spelt.dt.as_unit("us").array
    return stamps


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise GarError(f"{name!r} is not a time zone. Give a name such as Europe/Berlin, or UTC.") from None
