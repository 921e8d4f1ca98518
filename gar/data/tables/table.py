"""What every format is read into."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from gar._utils import GarError, suggest
from gar.data.columns import Column, decimal_mark
from gar.data.tables.opening import check_shape

BATCH = 5000  # rows that are held as Python objects at one time


class NotThisTable(GarError):
    """The file holds something else than the table that was asked for."""


def plain(header: object) -> str:
    """A column's name in lower case, with "_" between its words.

    >>> plain(" Query ID "), plain("Latency (ms)"), plain("Intensity gCO₂eq/kWh")
    ('query_id', 'latency_ms', 'intensity_gco2eq_kwh')
    """
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", str(header)).casefold()))


def squashed(header: object) -> str:
    """The same with nothing between its words, so that "queryId" and "query_id" agree."""
    return plain(header).replace("_", "")


@dataclass(frozen=True)
class Table:
    """`frame` has `plain` column names, no empty rows, and each row's number as its index.

    Rows are numbered as a spreadsheet shows them; in JSON Lines by line; in a DataFrame as by `iloc`.
    `table[name]` is a `Column`, which reads the cells as text, numbers or times.
    """

    source: str
    frame: pd.DataFrame
    labels: dict[str, str]  # each column's name as it was written
    semicolons: bool = False
    sheet: str | None = None  # its title, if the workbook has several tables
    title: str = ""  # the start of any text above the header
    notes: tuple[str, ...] = ()  # on what the file holds beside these rows, for the user to see

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has."""
        return next((name for name in names if name in self.labels), None)

    def __contains__(self, name: str) -> bool:
        return name in self.labels

    def __len__(self) -> int:
        return len(self.frame)

    def lacks(self, name: str, alternative: str = "") -> str:
        """The message for a column that is missing."""
        hint = suggest(name, self.labels.values()).replace("Known", "Its columns")
        wanted = f"{name!r} {alternative}".strip()
        return f"{self.source} has no column {wanted}. {hint:.300} Add or rename a column."

    def __getitem__(self, name: str) -> Column:
        if name not in self:
            raise GarError(self.lacks(name))
        return Column(self.source, self.labels[name], self.frame[name], self._decimal_mark)

    def _decimal_mark(self) -> str | None:
        """What the first rows show. It is "?" if they or the separator hint at commas, but not both."""
        texts = (cell for cell in self.frame.head(1000).to_numpy().flat if isinstance(cell, str))
        cells = [text.strip().encode(errors="replace").decode() for text in texts]
        mark = decimal_mark(pd.Series(cells, dtype="str"))
        return (mark or "?") if self.semicolons else "?" if mark == "," else mark


def table_of(source: str, frame: pd.DataFrame, header: Collection[str], **more: Any) -> Table:
    """`frame` has the file's own column names and row numbers. `header` is as for `read_tables`."""
    check_shape(source, *frame.shape)
    known = {squashed(name): name for name in header}
    labels: dict[str, str] = {}
    columns: dict[str, pd.Series] = {}
    for position, (written, cells) in enumerate(frame.items()):
        name, label = known.get(squashed(written), plain(written)), str(written).strip()
        if name in labels:
            if name in header or label == labels[name]:
                raise GarError(
                    f"{source} has two columns {labels[name]!r} and {label!r}. Remove or rename one."
                )
            name = f"{name}_{position}"
        if name:
            labels[name], columns[name] = label, cells
    frame = pd.DataFrame(columns, copy=False)
    idle = _rows_of(frame, dict.fromkeys(labels, ""))
    if len(labels) > 1:  # files that were joined end to end repeat their header
        idle = idle.append(_rows_of(frame, labels))
    if len(idle) == len(frame):
        raise GarError(f"{source} has no rows of data. Check that the export finished.")
    return Table(source, frame.drop(idle) if len(idle) else frame, labels, **more)


def _rows_of(frame: pd.DataFrame, texts: dict[str, str]) -> pd.Index:
    """The rows that hold just these texts."""
    rows = frame.index
    for name, text in texts.items():
        if rows.empty:
            break
        cells = frame[name] if len(rows) == len(frame) else frame[name].loc[rows]
        if pd.api.types.is_numeric_dtype(cells):
            rows = rows[cells.isna() & (not text)]
        else:
            rows = rows[Column("", name, cells).text().isin([text, f"\ufeff{text}"])]
    return rows


def numbered(frame: pd.DataFrame, first: int) -> pd.DataFrame:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    if isinstance(frame.columns, pd.MultiIndex):  # as pivot leaves them: ("correct", "small")
        frame = frame.set_axis(["|".join(map(str, levels)).strip("|") for levels in frame.columns], axis=1)
    return frame.set_axis(pd.RangeIndex(first, first + len(frame)))


def as_cells(values: Sequence[Any]) -> pd.Series:
    """Text is stored compactly. Anything else stays as it is, so that no long id is rounded."""
    if isinstance(next((value for value in values if value is not None), ""), str):
        try:
            return pd.Series(pa.array(values, pa.large_string()), dtype="str")
        except (pa.ArrowException, UnicodeEncodeError):
            pass
    return pd.Series(values, dtype=object)
