"""Figures and pledges that a report states in sentences."""

import re
from collections.abc import Iterator

from gar.esg import quantities
from gar.esg.checks import IN_WORDS, OTHER_PUE, PUE
from gar.esg.findings import ABSOLUTE_TARGET, INTENSITY_TARGET, Claim
from gar.esg.pdf import Page
from gar.esg.quantities import MASS, NUMBER, SPACED_NUMBER, YEAR
from gar.esg.rows import SCOPE, Mention, basis, fits, scopes


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.I)


# A full stop, a bullet, or a capital that opens a line which the last one does not lead into.
_BREAK = re.compile(
    r"[.!?;]\d{0,2}\s+(?![a-z\d])|[•●▪■►◦]|\n(?=[–-] )"
    r"|\n(?<!, \n)(?=[A-Z][a-z])(?!Scope|Net|Zero|Green|Power|Decem|March|June)"
)
_TOPIC = re.compile(
    r"%|percent|per cent|zero|halv|scope|pue|usage eff|carbon (?:pric|fee|tax)|shadow|price on"
)
_PERCENT = rf"(?<![\d.,])(?<!\d[–-])({NUMBER}) ?(?:%|per ?cent)"
_DUE = _pattern(
    r"\b(?:by|before|until|no later than) (?:the )?(?:end of |year[ -]end |end[ -])?"
    rf"(?:\d\d? \w+ |\w+ \d\d?, )?(?:(?:fiscal|financial|calendar) )?(?:year )?({YEAR})"
)
# A deadline in other words. It counts only if it lies ahead.
_AHEAD = _pattern(
    rf"\b(?:in|for|and|to|target|goal) ({YEAR})|({YEAR}) (?:[\w-]+ ){{0,2}}(?:target|goal|ambition)"
)
_BASE = _pattern(
    r"\b(?:from|against|versus|vs\.?|compared (?:to|with)|relative to|below|over|on"
    r"|base(?:line)?(?: year)?(?: of|:)?)"
    rf" (?:(?:a|an|our|the|its|fiscal|financial|year) ){{0,3}}({YEAR})|({YEAR}) (?:base|levels)"
)
_CUTS = _pattern(r"\b(?:reduc(?:e|ing|tions?)|cut(?:ting)?|lower(?:ing)?|decreas(?:e|ing)|halv(?:e|ing))\b")
_EMISSIONS = _pattern(r"emission|\bghg|greenhouse|carbon (?:footprint|intensity)|\bco2|scopes? ?1")
_INTENSITY = _pattern(r"intensity|\bper (?!cent|year|annum)|\w/[a-z]|\bspecific\b")
_OTHERS = _pattern(
    r"government|\bIEA\b|IPCC|scenario|division|subsidiar|business unit|global (?:net|emissions|ghg|co2)"
    r"|\b(?:EU|UK|nation|countr\w+|world|planet|society|economy|industry|sector)"
    r"(?:['’]s| has| must| needs?| to | target| goal)"
)
_PARTS = _pattern(
    r"suppl(?:y|ier)|customer|client|product|portfolio|financed|travel|fleet|vehicle|methane|logistic|packag"
    r"|transport|tenant|refrigera|waste|water|\b[NS]Ox|\bair\b|embodied|headquarter|\bFLAG\b"
)
_PLANNED = _pattern(r"target|goal|\baim|commit|ambition|\bwill\b|\bplan|pledge|expect|intend|toward|aspir")
_ACHIEVED = _pattern(r"\b(?:reduced|achieved|fell|decreased|have cut|already|so far|to date)\b")
_PLACE = re.compile(
    r"\b[Oo]ur [A-Z][a-z]+ data|\b(?:[Ii]n|[Aa]t|across|for) (?:our |the |its )?(?!FY|Scope)[A-Z][A-Za-z.]+"
    r"|\b(?:sites?|offices?|plant|factory|stores?)\b"
)
_NET_ZERO = _pattern(r"net[ -]{1,2}zero")
_RENEWABLE = _pattern(
    rf"{_PERCENT} (?:of (?:[\w’'-]+ ){{0,5}}electricity (?:[\w,-]+ ){{0,8}}renewable"
    r"|(?:certified )?renewable electricity)"
    rf"|renewable electricity (?:[a-z]+ ){{0,5}}(?:was|reached|to|for|at|represented|is) {_PERCENT}"
)
# A verb leads to the ratio and no number follows it, or this would read a table's row by its first cell.
_RATIO = re.compile(r"\b(?:of|was|is|to|at|reached|averaged) ([12][.,]\d{1,3})\b(?! ?[%\d])")
_STATED = _pattern(
    r"(?:\b(?:were|was|totall?ed|totall?ing|amounted to|reached|stood at|of|at|are)|[:=]) "
    rf"(?:approximately |about |around )?({SPACED_NUMBER}) ?"
)
_PRICE = _pattern(
    r"(?:internal|shadow) (?:carbon (?:pric|fee|tax)|price (?:on|of|for) carbon)|carbon shadow pric"
)
_CURRENCY = r"(?:[$€£¥₹]|USD|EUR|GBP|CHF|JPY|AUD|CAD|INR|yen|dollars)"
_MONEY = _pattern(rf"{_CURRENCY} ?({NUMBER})|({NUMBER}) ?{_CURRENCY}")


def read_sentences(page: Page) -> Iterator[tuple[str, str]]:
    """Each sentence that may hold a finding: its words without footnote marks, and its quote."""
    start = 0
    for end, following in [*((b.start(), b.end()) for b in _BREAK.finditer(page.text)), (len(page.text), 0)]:
        if end - start < 500 and _TOPIC.search(page.text[start:end].lower()):
            glued = re.search(r"20\d{3}|[.,]\d{3}|[a-z%)]\d|₂", page.text[start:end])
            quote = page.quote(start, end)
            yield " ".join(page.plain(start, end).split()) if glued else quote, quote
        start = following


def read_figures(text: str, quote: str, page: int, latest: int, mark: str | None) -> Iterator[Mention]:
    """What a sentence says of the net-zero year, the carbon price and the year's results."""
    lower, stated = text.lower(), quantities.years(text)
    if "zero" in lower:
        yield from (Mention(Claim("net_zero_year", due, page, quote)) for due in _net_zero(text, latest))
    if "carbon" in lower and (price := _price(text, mark)):
        yield Mention(Claim("internal_carbon_price_per_t", price, page, quote))
    if not re.search("pue|usage eff|renewable|scope", lower) or max(stated, default=0) > latest:
        return
    if _PLANNED.search(text) or _DUE.search(text) or _PLACE.search(text):
        return
    results = [("pue", _pue(text)), ("renewable_electricity_pct", _renewable(lower, mark))]
    if len(set(stated)) < 2 and not _OTHERS.search(text):
        results += _emissions(text, mark)
    for field, value in results:
        if value is not None:
            yield Mention(Claim(field, value, page, quote), 1, max(stated, default=None), quote)


def _price(text: str, mark: str | None) -> float | None:
    prices = list(_MONEY.finditer(text)) if _PRICE.search(text) else []
    if len(prices) != 1 or re.search(r"\d ?(?:-|–|to|and) ?$", text[: prices[0].start()]):
        return None
    is_per_tonne = re.match(r"(?i)\D{0,12}(?:/|per |a ) ?(?:metric |m)?t", text[prices[0].end() :])
    return quantities.number(prices[0][1] or prices[0][2], mark) if is_per_tonne else None


def _pue(text: str) -> float | None:
    name = PUE.search(text)
    ratio = name and _RATIO.search(text, name.end())
    return float(ratio[1].replace(",", ".")) if ratio and not OTHER_PUE.search(text[: ratio.end()]) else None


def _renewable(lower: str, mark: str | None) -> float | None:
    share = _RENEWABLE.search(lower)
    if not share or re.search(r"suppliers?\b|customer|(?:than|over|least|almost|nearly) \d", lower):
        return None
    done = re.search(r"\b(?:was|were|came|comes|is|achieved|reached|sourced|matched|used|purchased)\b", lower)
    return quantities.number(share[1] or share[2], mark) if done else None


def _emissions(text: str, mark: str | None) -> Iterator[tuple[str, float | None]]:
    """Each clause such as "Scope 1 emissions were 12 tonnes"."""
    start = 0
    for amount in _STATED.finditer(text):
        clause, unit = text[start : amount.start()], MASS.match(text, amount.end())
        if not unit:
            continue
        start, value = unit.end(), quantities.number(amount[1], mark)
        label = re.sub(rf"(?i){YEAR}|fiscal|year|\bits\b|\bwhile\b|\w+['’]s", " ", clause)
        if len(named := scopes(clause)) == 1 and fits(kind := f"scope{min(named)}", label):
            if kind == "scope2":
                kind += f"_{basis(clause + text[start : start + 18]) or 'unspecified'}"
            if value is not None and not re.match(r" ?(?:/|per )", text[start:]):
                yield f"{kind}_tco2e", quantities.tonnes(value, unit)


def _ahead(text: str, latest: int) -> list[int]:
    return [due for pair in _AHEAD.findall(text) if (due := quantities.year("".join(pair))) > latest]


def _net_zero(text: str, latest: int) -> Iterator[int]:
    if _OTHERS.search(text) or not (
        _PLANNED.search(text) or re.search(r"(?i)\b(?:we|our|be|reach|achiev\w+)\b", text)
    ):
        return
    for pledge in _NET_ZERO.finditer(text):
        before, after = text[max(0, pledge.start() - 90) : pledge.start()], text[pledge.end() :][:130]
        due = _DUE.search(after)
        covered = after[: due.start()] if due else after[:50]
        if re.search("(?i)%|interim|near-term|reduc", covered):
            continue
        if _PARTS.search(before[-25:] + covered) and not re.search("operations|value chain", covered):
            continue
        if not due and "%" not in before:
            due = _DUE.search(before)
        dues = [quantities.year(due[1])] if due else _ahead(f"{before[-8:]}net-zero{after[:24]}", latest)
        yield from (year for year in dues if year > latest)


def read_targets(text: str, quote: str, page: int, latest: int) -> Iterator[tuple[int, list[Claim]]]:
    """Each pledge in a sentence to cut the company's own emissions: how plainly it says so, and its parts."""
    if not (_CUTS.search(text) and _EMISSIONS.search(text)) or _OTHERS.search(text):
        return
    cuts = list(re.finditer("|".join([_PERCENT, *IN_WORDS.values()]), text, re.I))
    # "Cut A by 50% and B by 30% by 2030" splits at the "and" between the cuts; shared years go to both.
    edges = [0]
    for before, after in zip(cuts, cuts[1:], strict=False):
        joint = re.compile(r"(?<![12]),? and (?![23]\b)|(?<=\d{4}),? and |, ").search(
            text, before.end(), after.start()
        )
        edges.append(joint.start() if joint else before.end())
    for cut, start, end in zip(cuts, edges, [*edges[1:], len(text)], strict=False):
        clause = text[start:end]
        named = scopes(clause)
        if not _EMISSIONS.search(clause) or not _CUTS.search(text[:end]) or _ACHIEVED.search(clause):
            continue
        if (named and not {"1", "2"} <= named) or (not named and _PARTS.search(clause)):
            continue
        if re.search(
            r"(?i)renewable|annual|(?:per|a|each|every) year|per annum|of (?:our )?suppliers", clause
        ):
            continue
        dues = [quantities.year(due) for due in _DUE.findall(clause) or _DUE.findall(text)]
        dues = dues or _ahead(clause, latest)
        if len(set(dues)) != 1 or dues[0] < latest + (not _PLANNED.search(text)):
            continue
        words = next((share for share, said in IN_WORDS.items() if re.match(said, cut[0], re.I)), None)
        percent = words or quantities.number(cut[1], ".")
        found = _BASE.findall(clause) or _BASE.findall(text) or re.findall(rf"between ({YEAR}) and", clause)
        bases = {
            base for pair in found if (base := quantities.year("".join(pair))) <= min(latest, dues[0] - 1)
        }
        if percent and percent <= 100:
            fields = INTENSITY_TARGET if _INTENSITY.search(SCOPE.sub("", clause)) else ABSOLUTE_TARGET
            values = [percent, dues[0], *(bases if len(bases) == 1 else ())]
            plainness = 2 if named or re.search("(?i)operation", clause) else 1
            yield (
                plainness,
                [Claim(name, value, page, quote) for name, value in zip(fields, values, strict=False)],
            )
