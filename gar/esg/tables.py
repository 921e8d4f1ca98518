"""Rows of a table: a label, cells, and the year that stands above each cell."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from gar.esg import quantities
from gar.esg.pdf import Box, Page

_CELL = re.compile(rf"[(+−–-]?{quantities.NUMBER}\)?%?\)?[*†‡^]*[a-z]?|[–—-]|n/?a|n\.a\.?", re.I)
_ORNAMENT = re.compile(r"[^\w\s–—-]+|[A-Za-z]|\(\w\)|\[\w\]|pp")
_NAMES_A_NUMBER = re.compile(r"(?:scopes?|categor\w+|cat\.|table|gri|and|&|\+|[123],)$", re.I)
_YEAR = re.compile(quantities.YEAR)
_RUNNING_TEXT = re.compile(r"\b(?:in|by|since|of|the|our|we|for|and|report)\b", re.I)


class Cell(NamedTuple):
    text: str
    start: int
    end: int


class Column(NamedTuple):
    year: int
    box: Box
    line: int


@dataclass
class Line:
    """A line of text, split into the label and the cells that end it, if any."""

    page: Page
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.page.text[self.start : self.end]

    @cached_property
    def plain(self) -> str:
        return self.page.plain(self.start, self.end)

    @cached_property
    def cells(self) -> list[Cell]:
        words = [
            Cell(w[0], self.start + w.start(), self.start + w.end()) for w in re.finditer(r"\S+", self.plain)
        ]
        cells: list[Cell] = []
        for before, word in reversed(list(pairwise([Cell("", 0, 0), *words]))):
            if _CELL.fullmatch(word.text):
                if len(word.text) <= 2 and _NAMES_A_NUMBER.search(before.text):
                    break
                if cells and self._groups_thousands(word, cells[0]):
                    cells[0] = Cell(f"{word.text} {cells[0].text}", word.start, cells[0].end)
                else:
                    cells.insert(0, word)
            elif not (_ORNAMENT.fullmatch(word.text) or (not cells and quantities.MASS.match(word.text))):
                break
        return [] if all(_YEAR.fullmatch(cell.text) for cell in cells) else cells

    def _groups_thousands(self, left: Cell, right: Cell) -> bool:
        if not (re.fullmatch(r"\d{1,3}", left.text) and re.match(r"\d{3}(?!\d)", right.text)):
            return False
        a, b = self.page.box(left.start, left.end), self.page.box(right.start, right.end)
        return b.left - a.right < 0.4 * a.height

    @property
    def label(self) -> str:
        if not self.cells:
            return self.plain.strip()
        before, after = self.cells[0].start - self.start, self.cells[-1].end - self.start
        return f"{self.plain[:before]} {self.plain[after:]}".strip()


class Sheet:
    """The lines of a page, and its year headings, found by position rather than by reading order."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.lines = [Line(page, *found.span()) for found in re.finditer(r"\S[^\n]*", page.text)]

    @cached_property
    def mark(self) -> str | None:
        return quantities.decimal_mark(self.page.text)

    @cached_property
    def _columns(self) -> list[Column]:
        columns = []
        for index, line in enumerate(self.lines):
            if "20" not in line.text and "Y" not in line.text:
                continue
            running = len(_RUNNING_TEXT.findall(line.text))
            if running > 1 and not re.search(rf"{quantities.YEAR}\S{{0,3}} +{quantities.YEAR}", line.text):
                continue
            for found in _YEAR.finditer(line.plain):
                box = self.page.box(line.start + found.start(), line.start + found.end())
                columns.append(Column(quantities.year(found[0]), box, index))
        return columns

    def heading(self, row: Line) -> list[Column]:
        """The nearest years above a row's cells, from left to right."""
        span = self.page.box(row.cells[0].start, row.cells[-1].end)
        label_ends = self.page.box(row.start, row.start + 1).left if row.label else -1e9
        above = [column for column in self._columns if column.box.bottom > span.bottom + span.height / 2]
        over = [c for c in above if c.box.right > span.left - 25 and c.box.left < span.right + 25]
        if not over:
            return []
        nearest = min(over, key=lambda column: column.box.bottom)
        level = [
            column
            for column in above
            if abs(column.box.bottom - nearest.box.bottom) < 1.3 * nearest.box.height
            and column.box.left > label_ends
            and (column in over or column.line == nearest.line)
        ]
        return sorted(level, key=lambda column: column.box.left)

    def cell_under(self, column: Column, heading: list[Column], row: Line) -> Cell | None:
        """The one cell of a year. None if it is blank, or if the year spans several, as regions or units."""
        if len(row.cells) >= 2 * len(heading) + (len(heading) == 2):
            return None
        gaps = [b.box.middle - a.box.middle for a, b in pairwise(heading)]
        reach = min(gaps, default=120) / 2
        boxes = {cell: self.page.box(cell.start, cell.end) for cell in row.cells}
        near = [
            cell
            for cell, box in boxes.items()
            if min(abs(box.left - column.box.left), abs(box.right - column.box.right)) < reach * 0.8
        ]
        if len(near) == 1:
            return near[0]
        return row.cells[heading.index(column)] if len(row.cells) == len(heading) else None

    def amount(self, cell: Cell) -> float | None:
        found = re.fullmatch(r"(\d[\d.,'’ ]*)%?[*†‡^]*[a-jln-z]?", cell.text)
        return quantities.number(found[1], self.mark) if found else None
