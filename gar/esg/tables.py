"""Rows of a table: a label, cells, and the year that stands above each cell."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from gar.esg import quantities
from gar.esg.pdf import Box, Page

MAX_LINES = 1000  # More than a legible page holds. Each row is compared with every heading.

_CELL = re.compile(rf"[(+−–-]?{quantities.NUMBER}\)?%?\)?[*†‡^]*[a-z]?|[–—-]|n/?a|n\.a\.?", re.I)
_ORNAMENT = re.compile(r"[^\w\s–—-]+|[A-Za-z]|\(\w\)|\[\w\]|pp")
_NAMES_A_NUMBER = re.compile(r"(?:scopes?|categor\w+|cat\.|table|gri|co|and|&|\+|\b[123],)$", re.I)
# What may follow the cells: a unit, or a standard's code for the figure.
_TAIL = re.compile(rf"(?<=\d) +(?:\(?{quantities.MASS.pattern}\)?|(?:GRI )?30\d-\d|E1-\d) *$", re.I)
_YEAR = re.compile(quantities.YEAR)
_SCRAP = re.compile(r"[\d–-]")
_ENDS_IN_SCRAP = re.compile(r"(?<!\S)[\de]$")
_OPENS_PERIOD = re.compile(r" *(?:to|[–-]) +\w")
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
        return self.page.text[self.start : self.end].replace("\n", " ")

    @cached_property
    def plain(self) -> str:
        return self.page.plain(self.start, self.end).replace("\n", " ")

    @cached_property
    def cells(self) -> list[Cell]:
        found = re.finditer(r"\S+", _TAIL.sub("", self.plain))
        words = [Cell(word[0], self.start + word.start(), self.start + word.end()) for word in found]
        cells: list[Cell] = []
        for before, word in reversed(list(pairwise([Cell("", 0, 0), *words]))):
            if _CELL.fullmatch(word.text):
                if len(word.text) <= 2 and _NAMES_A_NUMBER.search(before.text):
                    break
                if cells and self._groups_thousands(word, cells[0]):
                    cells[0] = Cell(f"{word.text} {cells[0].text}", word.start, cells[0].end)
                else:
                    cells.insert(0, word)
            elif word.text == "t" or not _ORNAMENT.fullmatch(word.text):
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

    @cached_property
    def lines(self) -> list[Line]:
        """PDFium can break a row at a lone digit or a raised mark. Such pieces are joined again."""
        lines: list[Line] = []
        for found in islice(re.finditer(r"\S(?:[^\n]*\S)?", self.page.text), MAX_LINES):
            line = Line(self.page, *found.span())
            if lines and (_SCRAP.match(found[0]) or _ENDS_IN_SCRAP.search(lines[-1].text[-2:])):
                a, b = (
                    self.page.box(lines[-1].end - 1, lines[-1].end),
                    self.page.box(line.start, line.start + 1),
                )
                if b.left > a.left and min(a.top, b.top) - max(a.bottom, b.bottom) > 0.4 * min(
                    a.height, b.height
                ):
                    line.start = lines.pop().start
            lines.append(line)
        return lines

    @cached_property
    def mark(self) -> str | None:
        return quantities.decimal_mark(self.page.text)

    @cached_property
    def only_unit(self) -> re.Match[str] | None:
        units = list(quantities.MASS.finditer(self.page.text))
        agree = len({quantities.tonnes(1, unit) for unit in units}) == 1
        return units[0] if agree and not all(map(quantities.is_amount, units)) else None

    @cached_property
    def is_index(self) -> bool:
        return bool(re.search(r"(?i)\bindex\b|contents|\bpages?\s*\n", self.page.text))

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
                if _OPENS_PERIOD.match(line.plain, found.end()):
                    continue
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
        if self._is_interrupted(nearest, row, span):
            return []
        level = [
            column
            for column in above
            if abs(column.box.bottom - nearest.box.bottom) < 1.3 * nearest.box.height
            and column.box.left > label_ends
            and (column in over or column.line == nearest.line)
        ]
        return sorted(level, key=lambda column: column.box.left)

    def _is_interrupted(self, column: Column, row: Line, cells: Box) -> bool:
        """Whether words stand over the cells after some rows: another table's heading, or a paragraph."""
        in_body = False
        for line in self.lines[column.line + 1 : column.line + 80]:
            if line is row:
                break
            if re.search(r"\d\S* +\S*\d\S*\s*$", line.text[-40:]):
                in_body = True
            elif in_body and re.search(r"[A-Za-z]{2}[.)]?\s*$", line.text[-8:]) and not line.cells:
                box = self.page.box(line.start, line.end)
                if box.left < cells.middle < box.right and cells.bottom < box.bottom < column.box.bottom:
                    return True
        return False

    def cell_under(self, column: Column, heading: list[Column], row: Line) -> Cell | None:
        """A year's one cell. None if it is blank, or if the year spans several, as regions or units."""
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
        is_full = len(row.cells) == len(heading) and boxes[row.cells[0]].right > heading[0].box.left - reach
        return row.cells[heading.index(column)] if is_full else None

    def amount(self, cell: Cell) -> float | None:
        found = re.fullmatch(r"(\d[\d.,'’ ]*)%?[*†‡^]*[a-jln-z]?", cell.text)
        return quantities.number(found[1], self.mark) if found else None
