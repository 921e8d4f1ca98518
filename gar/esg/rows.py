"""Figures from tables. A row counts only if every word of its label fits a company-wide total."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from gar.esg import quantities
from gar.esg.checks import PUE
from gar.esg.findings import Claim
from gar.esg.quantities import MASS
from gar.esg.tables import Cell, Line, Sheet

SCOPE = re.compile(
    r"scopes?[\s-]*([123])(?:(?![\d.,]\d)|(?=\d\b))((?:\s*(?:,|&|\+|and|/|-|–|to)\s*[123]\b(?![,.]\d))*)",
    re.I,
)
BASES = {
    "location": re.compile(r"\b(?:location|region)[\s–-]*bas|\blocation\b|\bLBM?\b", re.I),
    "market": re.compile(r"\bmarket[\s–-]*bas|\bmarket\b|\bMBM?\b", re.I),
}
_ANY = "total totals sub subtotal all global group worldwide company our of the from in and for by on annual"
_EMISSIONS = f"""{_ANY} gross absolute ghg ghgs greenhouse emissions emission carbon footprint equivalent
    equivalents operations operational own owned controlled control sources gri esrs metric based included
    consolidated"""
_WORDS = {
    "scope1": f"{_EMISSIONS} direct location market region",
    "scope2": f"""{_EMISSIONS} indirect energy purchased electricity heat heating steam cooling consumption
        use location region market method methodology approach basis lbm mbm lb mb""",
    "scope3": f"{_EMISSIONS} other indirect value chain categories",
    "renewable_electricity_pct": f"""{_ANY} renewable renewables electricity power energy share percentage
        percent proportion rate ratio purchased sourced procured consumed consumption used use usage sources
        matched with as to is that coverage operations""",
    "pue": f"""{_ANY} pue power usage effectiveness average mean weighted fleet wide across data center
        centers centre centres datacenter datacenters ratio trailing month ttm""",
}
WORDS = {kind: set(words.split()) for kind, words in _WORDS.items()}
_TOPIC = re.compile(r"scope|based|total|renewable|pue|usage eff")
_SUBJECT = re.compile(r"scope|renewable|pue|usage eff")
_TOTAL = re.compile(r"total", re.I)
_RATE = re.compile(r"\)? *(?:/|per\b|intensity)", re.I)
_OTHER_MEASURE = re.compile(r"\b(?:[kMGT]Wh|[GTP]J|intensity)\b")
_OTHER_BOUNDARY = re.compile(r"equity[\s-]+(?:share|basis|approach)|financed|portfolio|investee", re.I)


class Mention(NamedTuple):
    """One place that states a figure. `year` is the figure's own, and `dated` is the evidence for it."""

    claim: Claim
    weight: float = 1
    year: int | None = None
    dated: str = ""


def scopes(text: str) -> set[str]:
    """
    >>> scopes("Scopes 1 & 2") == {"1", "2"}, scopes("Scope 3 (total)")
    (True, {'3'})
    """
    return {digit for found in SCOPE.findall(text) for digit in re.findall("[123]", "".join(found))}


def basis(text: str) -> str | None:
    named = [name for name, pattern in BASES.items() if pattern.search(text)]
    return named[0] if len(named) == 1 else None


def fits(kind: str, label: str, company: str = "") -> bool:
    """Whether a label says nothing beyond `kind`, such as a region, a gas or a category."""
    label = MASS.sub(" ", SCOPE.sub(" ", label)).lower()
    label = re.sub(r"combustion of fuels? (?:and|&) operation of facilities", " ", label)
    label = re.sub(r"greenhouse\s+gas(?:es)?|co\s?2\s?-?e\w*|co2(?= emissions)|gri\s*305\S*|e1-6", " ", label)
    if kind.startswith("scope") and re.search(r"%|/|\bcat(?:egory)?\b|\d\.\d", label):
        return False
    words = set(re.findall(r"[^\W\d]{2,}", label)) - set(company.lower().split())
    # A footnote's letter may be glued to a word.
    return all(word in WORDS[kind] or (len(word) > 6 and word[:-1] in WORDS[kind]) for word in words)


def read_rows(sheet: Sheet, latest: int, company: str) -> Iterator[Mention]:
    """Each usable row's figure for its newest year, up to `latest`."""
    if not _SUBJECT.search(sheet.page.text.lower()):
        return
    wanted, topic = -1, _TOPIC if "scope" in sheet.page.text.lower() else _SUBJECT
    for index, line in enumerate(sheet.lines):
        if topic.search(line.text.lower()):
            wanted = index + 2
        if index > wanted or not re.search(r"\d", line.text[-30:]) or not line.cells:
            continue
        first, label = _label(sheet.lines, index)
        if not (field := _field(sheet, first, index, label, company)):
            continue
        cell, year, dated, weight = _newest(sheet, index, latest)
        value = sheet.amount(cell) if cell else None
        if value is not None and field.startswith("scope"):
            unit = _unit(sheet, first, label)
            value = quantities.tonnes(value, unit) if unit else None
        if value is not None and (field != "pue" or 1 < value < 3):
            quote = sheet.page.quote(sheet.lines[first].start, line.end)
            yield Mention(
                Claim(field, value, sheet.page.number, quote),
                weight + bool(_TOTAL.search(label)),
                year,
                dated,
            )


def _label(lines: list[Line], index: int) -> tuple[int, str]:
    """A row's label with the lines that it wraps from, and the first of those."""
    first, label = index, lines[index].label
    while first > max(0, index - 3) and not lines[first - 1].cells and not SCOPE.match(label):
        above = lines[first - 1].label
        if not (
            re.match(r"[a-z(%]|$", label) or MASS.match(label) or re.search(r"\b(?:of|and|from)$", above)
        ):
            break
        first, label = first - 1, f"{above} {label}"
    return first, label


def _field(sheet: Sheet, first: int, index: int, label: str, company: str) -> str | None:
    row = sheet.lines[index]
    if PUE.search(label):
        return "pue" if fits("pue", label, company) else None
    if re.search("renewable", label, re.I):
        name = "renewable_electricity_pct"
        is_share = (
            re.search("(?i)%|percent", label + row.cells[0].text) and "total energy" not in label.lower()
        )
        return (
            name
            if is_share and re.search("(?i)electricity|power", label) and fits(name, label, company)
            else None
        )
    above = sheet.lines[max(0, first - 20) : first][::-1]
    if not scopes(label):
        label = f"{_parent(sheet, row, label, above)} {label}"
    named = scopes(label)
    if len(named) != 1 or not fits(kind := f"scope{min(named)}", label, company):
        return None
    if all("%" in cell.text for cell in row.cells):
        return None
    for line in above:
        if _OTHER_BOUNDARY.search(line.text) and len(line.text) < 80 and not line.cells:
            return None
        if len(quantities.years(line.text)) > 1:
            break
    if kind != "scope2":
        return f"{kind}_tco2e"
    section = next(
        (basis(line.text) for line in above[:2] if "2" not in scopes(line.text) and basis(line.text)), None
    )
    return f"scope2_{basis(label) or section or 'unspecified'}_tco2e"


def _parent(sheet: Sheet, row: Line, label: str, above: list[Line]) -> str:
    """The label that gives a row its scope: "Scope 2" over a method, or a scope over the rows it sums."""
    if basis(label) and not _TOTAL.search(label):
        parent = next((line for line in above[:2] if scopes(line.text) or not basis(line.text)), None)
        if parent and scopes(parent.plain) == {"2"} and not (parent.cells and "emission" in label.lower()):
            return "Scope 2"
    elif _TOTAL.search(label):
        parts = 0.0
        for line in above:
            if len(line.cells) == len(row.cells):
                parts += sheet.amount(line.cells[-1]) or 0
            elif scopes(line.plain):
                total = sheet.amount(row.cells[-1])
                return line.label if total and math.isclose(parts, total, rel_tol=0.005) else ""
    return ""


def _newest(sheet: Sheet, index: int, latest: int) -> tuple[Cell | None, int | None, str, float]:
    """A row's newest cell, its year, the line that gives that year, and how far to trust the row."""
    row = sheet.lines[index]
    heading = sheet.heading(row)
    if len(heading) > 1 or (heading and len(row.cells) > 1):
        near = " ".join(line.text for line in sheet.lines[max(0, heading[0].line - 1) : heading[-1].line + 2])
        latest += not re.search(r"(?i)target|goal|forecast|plan|ambition", near)
        newest = max((column.year for column in heading if column.year <= latest), default=None)
        columns = [column for column in heading if column.year == newest]
        # A last column such as "2023 vs 2022" repeats the year.
        if len(columns) == 2 and re.search(r"(?i)\bvs?\b|change|varia|%", sheet.lines[columns[1].line].text):
            columns.pop()
        if len(columns) != 1:
            return None, None, "", 0
        line = sheet.lines[columns[0].line]
        return sheet.cell_under(columns[0], heading, row), newest, sheet.page.quote(line.start, line.end), 2
    is_page_number = re.fullmatch(r"\d{1,3}", row.cells[0].text) and not MASS.search(row.text)
    if len(row.cells) > 1 or (is_page_number and sheet.is_index):
        return None, None, "", 0
    above = [sheet.lines[heading[0].line]] if heading and index - heading[0].line < 8 else []
    for line in above + sheet.lines[max(0, index - 25) : index][::-1]:
        if stated := quantities.years(line.text):
            if max(stated) - min(stated) > 1 or max(stated) > latest:
                break
            if max(stated) < latest - 1 and "base" in line.text.lower():
                return None, None, "", 0
            return row.cells[0], max(stated), sheet.page.quote(line.start, line.end), 1
    return row.cells[0], None, "", 1


def _unit(sheet: Sheet, first: int, label: str) -> re.Match[str] | None:
    """The row's own unit, else the nearest above it, else the only one on the page."""
    if unit := MASS.search(label):
        return unit
    for line in sheet.lines[max(0, first - 40) : first][::-1]:
        unit = MASS.search(line.plain)
        if unit and not _RATE.match(line.plain, unit.end()) and not quantities.is_amount(unit):
            return unit
        if not line.cells and len(line.text) < 80 and (_OTHER_MEASURE.search(line.text) or unit):
            return None
    return sheet.only_unit
