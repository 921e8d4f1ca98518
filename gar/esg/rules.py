"""The offline extractor: gather every mention of a field, and answer only where they agree."""

import math
import re
from collections import Counter, defaultdict
from datetime import date

from gar.esg import quantities
from gar.esg.company import read_company
from gar.esg.findings import ABSOLUTE_TARGET, INTENSITY_TARGET, Claim
from gar.esg.pdf import Page, Report
from gar.esg.prose import read_figures, read_sentences, read_targets
from gar.esg.quantities import YEAR
from gar.esg.rows import Mention, basis, read_rows
from gar.esg.tables import Sheet

_UNSPECIFIED = "scope2_unspecified_tco2e"
_NOT_NOW = re.compile(r"\bby\b|target|goal|base|from|since|level")
_METHOD = re.compile(r"(?:market|location)[\s-]+bas")
_BASE_YEAR = re.compile(rf"[Bb]ase(?:line)? [Yy]ear(?::| is| of)? +({YEAR})")
_PERIOD = re.compile(
    r"Annual [Rr]eport 20\d\d(?! ?[/–-])|(?<![/–-])20\d\d (?:Integrated )?[Aa]nnual [Rr]eport|"
    r"(?:eporting (?:[Pp]eriod|[Yy]ear)|ear end(?:ed|ing))"
    rf"(?:[^.\d]{{0,25}}(?:\d\d?\b[^.\d]{{0,14}}){{0,2}}{YEAR}){{1,2}}"
)


def read(report: Report, numbers: list[int]) -> list[Claim]:
    pages = [report.page(number) for number in numbers]
    latest = _latest_year(pages)
    company = read_company(pages)
    mentions: list[Mention] = []
    targets: list[tuple[int, list[Claim]]] = []
    for page in pages:
        sheet = Sheet(page)
        mentions += read_rows(sheet, latest, str(company.value) if company else "")
        for text, quote in read_sentences(page):
            mentions += read_figures(text, quote, page.number, latest, sheet.mark)
            targets += read_targets(text, quote, page.number, latest)
    year = _reporting_year(mentions, pages, latest)
    by_field = defaultdict(list)
    for mention in mentions:
        if mention.year is None or (mention.year == year.value if year else mention.year >= latest - 1):
            by_field[mention.claim.field].append(mention)
    _name_the_method(by_field, pages)
    claims = [company, year, *map(_agreed, by_field.values()), *_target(targets, pages, latest)]
    return [claim for claim in claims if claim]


def _latest_year(pages: list[Page]) -> int:
    """The year of writing: the cover's, else the last that is often named, and not as a deadline."""
    cover, *others = map(_years_spoken_of, pages)
    counts = sum(others, cover)
    if not counts:
        return date.today().year
    commonest, most = counts.most_common(1)[0]
    if max(cover, default=0) >= commonest - 1:
        return max(cover)
    return max(year for year, count in counts.items() if count >= most / 4)


def _years_spoken_of(page: Page) -> Counter[int]:
    named = (
        quantities.year(found[0])
        for found in re.finditer(r"20[0-4]\d\b(?:[/-]\d\d\b)?|FY ?\d\d\b", page.text)
        if not _NOT_NOW.search(page.text[max(0, found.start() - 12) : found.end() + 8].lower())
    )
    return Counter(year for year in named if year <= date.today().year + 1)


def _reporting_year(mentions: list[Mention], pages: list[Page], latest: int) -> Claim | None:
    """The newest year of the emissions tables, else the period that the report declares."""
    dated = [
        mention
        for mention in mentions
        if (mention.year or 0) >= latest - 2 and "scope" in mention.claim.field
    ]
    if dated:
        newest = max(dated, key=lambda mention: (mention.weight > 1, mention.year))
        return Claim("reporting_year", newest.year or 0, newest.claim.page, newest.dated)
    declared = [
        Mention(Claim("reporting_year", year, page.number, page.quote(start, found.end())))
        for page in pages
        for found in _PERIOD.finditer(page.text)
        for start, year in [(found.start() - found[0][0].islower(), quantities.years(found[0])[-1])]
        if latest - 1 <= year <= latest
    ]
    return _agreed(declared)


def _name_the_method(by_field: dict[str, list[Mention]], pages: list[Page]) -> None:
    """A bare "Scope 2" takes the report's only method. Beside two it could be either, and is dropped."""
    named = " ".join(found for page in pages for found in _METHOD.findall(page.text.lower()))
    if named or any(name.startswith(("scope2_l", "scope2_m")) for name in by_field):
        bare = by_field.pop(_UNSPECIFIED, [])
        if (method := basis(named)) and (field := f"scope2_{method}_tco2e") not in by_field:
            by_field[field] = [
                mention._replace(claim=mention.claim._replace(field=field)) for mention in bare
            ]


def _agreed(mentions: list[Mention]) -> Claim | None:
    """The value that clearly outweighs its rivals. A rounded figure backs the exact one."""
    if not mentions:
        return None
    tolerance = 0.01 if mentions[0].claim.field.startswith("scope") else 0
    groups: list[list[Mention]] = []
    for mention in sorted(mentions, key=lambda m: (-m.weight, -len(f"{m.claim.value:f}".strip("0."))))[:200]:
        value = float(mention.claim.value)
        group = next(
            (g for g in groups if math.isclose(float(g[0].claim.value), value, rel_tol=tolerance)), None
        )
        if group is None:
            groups.append([mention])
        else:
            group.append(mention)
    best, *rivals = sorted(groups, key=_weight, reverse=True)
    if tolerance and len(groups) > 2:
        # Divisions or regions, beside the total that they add up to.
        *parts, whole = sorted(groups, key=lambda group: group[0].claim.value)
        if math.isclose(
            sum(float(g[0].claim.value) for g in parts), float(whole[0].claim.value), rel_tol=0.005
        ):
            return whole[0].claim
    return best[0].claim if not rivals or _weight(best) >= 1.5 * _weight(rivals[0]) else None


def _weight(group: list[Mention]) -> float:
    return sum(mention.weight for mention in group)


def _target(targets: list[tuple[int, list[Claim]]], pages: list[Page], latest: int) -> list[Claim]:
    """One pledge: absolute before intensity, near-term before long-term, then the plainest and nearest."""
    for fields in (ABSOLUTE_TARGET, INTENSITY_TARGET):
        ranked = [
            ((int(parts[1].value) > latest + 14, -plainness, parts[1].value), parts)
            for plainness, parts in targets
            if parts[0].field == fields[0]
        ]
        if not ranked:
            continue
        first = min(rank for rank, _ in ranked)
        nearest = [parts for rank, parts in ranked if rank == first]
        cut = _agreed([Mention(parts[0]) for parts in nearest])
        if cut is None:
            return []
        same = [parts for parts in nearest if parts[0].value == cut.value]
        bases = [Mention(parts[2]) for parts in same if len(parts) == 3] or [
            Mention(Claim(fields[2], quantities.year(found[1]), page.number, page.quote(*found.span())))
            for page in pages
            for found in _BASE_YEAR.finditer(page.text)
        ]
        base = _agreed(bases)
        return [*max(same, key=len)[:2], *([base] if base else [])]
    return []
