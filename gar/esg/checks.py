"""The local checks that every claim passes, whichever extractor made it."""

import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace

from gar.esg import quantities
from gar.esg.findings import ABSOLUTE_TARGET, BOUNDS, FIELDS, INTENSITY_TARGET, Claim, Finding, Findings
from gar.esg.pdf import Page, Report

MAX_QUOTE = 600
PUE = re.compile(r"\bPUE|power\s+usage\s+eff", re.I)
OTHER_PUE = re.compile(
    r"industry|design|\bbest|low as|\bnew|below|\bunder\b|than|ideal|perfect|target|goal|\baim", re.I
)
IN_WORDS = {50: r"\bhal(?:ve|ving|f)\b", 100: r"\bto\s+(?:absolute\s+)?zero\b"}
_SUBJECTS = {"pue": PUE} | dict.fromkeys(
    (ABSOLUTE_TARGET[0], INTENSITY_TARGET[0]), re.compile("emission|scope|carbon|ghg|greenhouse|co2", re.I)
)
_INSTRUCTION = re.compile(
    r"(?:ignore|disregard|forget)\s+(?:\w+\s+){0,4}(?:instruction|prompt|above|previous)|system\s+prompt"
    r"|\bassistant\s*:|(?:to|for)\s+(?:the|any|all)\s+(?:ai|llm|assistant|language\s+model)s?\s*[:,]"
    r"|\b(?:set|report|output|return)\s+(?:the\s+|a\s+)?(?:pue|\w+_\w+)\s+(?:to|as|=)"
)


def check(claims: list[Claim], report: Report, extractor: str, pages: list[int]) -> Findings:
    """Turn claims into findings. An impossible value, or two for one field, is left out with a note."""
    found: dict[str, Finding] = {}
    notes = []
    # An instruction could have steered Claude to any real figure on any page.
    steered = extractor != "rules" and next(
        (n for n in pages if _INSTRUCTION.search(report.texts[n - 1].lower())), 0
    )
    for name in FIELDS:
        rivals = [claim for claim in claims if claim.field == name]
        if len({claim.value for claim in rivals}) > 1:
            notes.append(f"{name} is left out: the extractor gave different values for it.")
        elif rivals and not _is_possible(rivals[0]):
            notes.append(f"{name} is left out: {rivals[0].value!r:.40} is not a possible value.")
        elif rivals:
            found[name] = _finding(rivals[0], report)
            if steered and found[name].verified:
                found[name] = replace(found[name], doubt=f"page {steered} holds an instruction to a program")
    for target in (INTENSITY_TARGET, ABSOLUTE_TARGET):
        if cut := found.get(target[0]):
            name = "reduction_target_absolute"
            found[name] = replace(cut, field=name, value=target is ABSOLUTE_TARGET)
    return Findings(found.values(), extractor, pages, notes)


def _is_possible(claim: Claim) -> bool:
    unit, value = FIELDS[claim.field].unit, claim.value
    if isinstance(value, str):
        return unit == "name" and 0 < len(value) <= 100 and value.isprintable()
    return BOUNDS[unit][0] <= value <= BOUNDS[unit][1] and not (unit == "year" and value % 1)


def _finding(claim: Claim, report: Report) -> Finding:
    value = int(claim.value) if isinstance(claim.value, float) and claim.value.is_integer() else claim.value
    quote = "".join(filter(str.isprintable, " ".join(claim.quote.split())))[:MAX_QUOTE]
    if claim.pictured:
        doubt = "it comes from a picture"
    elif not 1 <= claim.page <= len(report.texts):
        doubt = "the page is not one that was read"
    else:
        page = report.page(claim.page)
        doubt = "the quote is not on that page"
        for span, _ in zip(_find(quote, page.text), range(5), strict=False):
            if not (doubt := _doubt(claim, page, *span)):
                break
    return Finding(claim.field, value, claim.page, quote, doubt)


def _find(quote: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the text has the quote's letters and digits in order, widened to whole words."""
    spans = [found.span() for found in re.finditer(_loosely(quote), text)]
    if not spans and (wanted := "".join(map(_letters, quote))):
        offsets = [at for at, character in enumerate(text) for _ in _letters(character)]
        matches = re.finditer(re.escape(wanted), "".join(map(_letters, text)))
        spans = [(offsets[found.start()], offsets[found.end() - 1] + 1) for found in matches]
    for start, end in spans:
        while start and not text[start - 1].isspace():
            start -= 1
        while end < len(text) and not text[end].isspace():
            end += 1
        yield start, end


def _loosely(words: str) -> str:
    """A pattern for these words, however the lines break."""
    return r"\s+".join(map(re.escape, words.split())) or "(?!)"


def _letters(character: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", character).casefold()))


def _doubt(claim: Claim, page: Page, start: int, end: int) -> str:
    text = page.plain(start, end)
    held = next(_places(claim, text, page.text), None)
    if held is None:
        return "the quote does not hold the value"
    shown = [held]
    if claim.field in _SUBJECTS:
        if not (subject := _SUBJECTS[claim.field].search(text)):
            return "the quote does not say what the value is"
        shown.append(subject.span())
    if claim.field == "pue" and OTHER_PUE.search(text[: held[0]]):
        return "the quote may give a goal or a benchmark, not the company's mean"
    if _INSTRUCTION.search(page.text[max(0, start - 200) : end + 100].lower()):
        return "the text there reads as an instruction to a program"
    if not all(page.is_visible(start + first, start + last) for first, last in shown):
        return "the text is hidden, or lies behind a picture"
    return ""


def _places(claim: Claim, text: str, page_text: str) -> Iterator[tuple[int, int]]:
    """Where a quote prints the claimed value."""
    unit, value = FIELDS[claim.field].unit, claim.value
    if isinstance(value, str):
        yield from (found.span() for found in re.finditer(_loosely(value), text, re.I))
        return
    if unit == "year":
        yield from (
            found.span() for found in re.finditer(quantities.YEAR, text) if quantities.year(found[0]) == value
        )
        return
    if claim.field.endswith("target_pct") and value in IN_WORDS:
        yield from (found.span() for found in re.finditer(IN_WORDS[int(value)], text, re.I))
    mark = quantities.decimal_mark(page_text)
    units = []
    if unit == "t CO2e":
        units = list(quantities.MASS.finditer(text)) or list(quantities.MASS.finditer(page_text))
    # The digits of "Scope 1" and "CO2" are no amounts.
    text = re.sub(r"(?i)scopes?\s*[123]|co2", lambda name: " " * len(name[0]), text)
    # Where spaces group thousands, only the layout tells "12 345 678 901" as two cells from one.
    for groups in range(4):
        for found in re.finditer(rf"(?<![\d.,])(?=((?:\d{{1,3}} ){{{groups}}}{quantities.NUMBER}))", text):
            amount = quantities.number(found[1], mark)
            if amount is not None:
                readings = (
                    [quantities.tonnes(amount, mass) for mass in units] if unit == "t CO2e" else [amount]
                )
                if any(reading is not None and math.isclose(reading, value) for reading in readings):
                    yield found.span(1)
