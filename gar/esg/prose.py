"""Figures and pledges that a report states in sentences."""

import re
from collections.abc import Iterator

from gar.esg import quantities
from gar.esg.checks import IN_WORDS, PUE
from gar.esg.findings import ABSOLUTE_TARGET, INTENSITY_TARGET, Claim
from gar.esg.pdf import Page
from gar.esg.quantities import MASS, NUMBER, SPACED_NUMBER, YEAR
from gar.esg.rows import SCOPE, Mention, basis, fits, scopes


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.I)


# A full stop, a bullet, or a capital that opens a line which the last one does not lead into.
_BREAK = re.compile(
    r"[.!?;]\d{0,2}\s+(?![a-z\d])|[•●▪■►◦]|\n(?=[–-] )"
    r"|\n(?<!, {2}\n)(?<!, \n)(?=[A-Z][a-z])(?!Scope|Net|Zero|Green|Power|Decem|March|June)"
)
_TOPIC = re.compile(
    r"%|percent|per cent|zero|halv|scope|pue|usage eff|carbon (?:pric|fee|tax)|shadow|price on"
)
_PERCENT = rf"(?<![\d.,])({NUMBER}) ?(?:%|per ?cent)"
_DUE = _pattern(
    rf"\b(?:by|before|until|no later than) (?:the )?(?:end of |year[ -]end |end[ -])?(?:\d\d? \w+ |\w+ \d\d?, )?"
    rf"(?:(?:fiscal|financial|calendar) )?(?:year )?({YEAR})"
)
_BASE = _pattern(
    rf"\b(?:from|against|versus|vs\.?|compared (?:to|with)|relative to|below|over|on|base(?:line)?(?: year)?(?: of|:)?)"
    rf" (?:(?:a|an|our|the|its|fiscal|financial|year) ){{0,3}}({YEAR})|({YEAR}) (?:base|levels)"
)
_CUTS = _pattern(r"\b(?:reduc(?:e|ing|tions?)|cut(?:ting)?|lower(?:ing)?|decreas(?:e|ing)|halv(?:e|ing))\b")
_EMISSIONS = _pattern(r"emission|\bghg|greenhouse|carbon footprint|\bco2|scopes? ?1")
_INTENSITY = _pattern(r"intensity|\bper (?!cent|year|annum)|\w/[a-z]|\bspecific\b")
_OTHERS = _pattern(
    r"government|\bIEA\b|IPCC|scenario|\b(?:EU|UK|nation|countr\w+|world|planet|society|economy|industry|sector)"
    r"(?:['’]s| has| must| needs?| to | target| goal)|global (?:net|emissions|ghg|co2)|division|subsidiar|business unit"
)
_PARTS = _pattern(
    r"suppl(?:y|ier)|customer|client|product|portfolio|financed|travel|fleet|vehicle|methane|logistic|packaging"
    r"|transport|tenant|refrigera|waste|water|\b[NS]Ox|\bair\b|embodied|headquarter|\bFLAG\b"
)
_PLANNED = _pattern(
    r"target|goal|\baim|commit|ambition|\bwill\b|\bplan|pledge|expect|intend|toward|aspir|strive"
)
_ACHIEVED = _pattern(r"\b(?:reduced|achieved|fell|decreased|have cut|already|so far|to date)\b")
_PLACE = re.compile(
    r"\b(?:in|at|across|for) (?:our |the |its )?(?!FY|Scope)[A-Z][A-Za-z.]+|\b(?:sites?|offices?|plant|factory|stores?)\b"
)
_NET_ZERO = _pattern(r"net[ -]{1,2}zero")
_RENEWABLE = _pattern(
    rf"{_PERCENT} (?:of (?:[\w’'-]+ ){{0,5}}electricity (?:[\w,-]+ ){{0,8}}renewable|(?:certified )?renewable electricity)"
    rf"|renewable electricity (?:[a-z]+ ){{0,5}}(?:was|reached|to|for|at|represented|is) {_PERCENT}"
)
_STATED = _pattern(
    rf"(?:\b(?:were|was|totall?ed|totall?ing|amounted to|reached|stood at|of|at|are)|[:=]) "
    rf"(?:approximately |about |around )?({SPACED_NUMBER}) ?"
)
_MONEY = _pattern(
    rf"(?:[$€£¥₹]|\b(?:USD|EUR|GBP|CHF|JPY|AUD|CAD|INR)) ?({NUMBER})|({NUMBER}) ?(?:[$€£]|USD|EUR|GBP|CHF|yen|dollars)"
)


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
    lower = text.lower()
    stated = quantities.years(text)
    year = max((year for year in stated if year <= latest), default=None)

    def mention(field: str, value: float | None, year: int | None = None) -> Iterator[Mention]:
        if value is not None:
            yield Mention(Claim(field, value, page, quote), 1, year, quote)

    if "zero" in lower and not _OTHERS.search(text):
        for pledge in _NET_ZERO.finditer(text):
            after = _DUE.search(text, pledge.end(), pledge.end() + 130)
            due = after or _DUE.search(text, max(0, pledge.start() - 90), pledge.start())
            between = text[pledge.end() : after.start()] if after else text[pledge.end() :][:50]
            whole = "operations" in between or "value chain" in between or not _PARTS.search(between)
            if (
                due
                and whole
                and not re.search("%|interim|near-term", between)
                and quantities.year(due[1]) > latest
            ):
                yield from mention("net_zero_year", quantities.year(due[1]))
    if re.search(
        r"(?:internal|shadow) (?:carbon (?:pric|fee|tax)|price (?:on|of|for) carbon)|carbon shadow pr", lower
    ):
        prices = list(_MONEY.finditer(text))
        if len(prices) == 1 and re.match(
            r"[^\d]{0,12}(?:/|per |a ) ?(?:metric |m)?t", lower[prices[0].end() :]
        ):
            if not re.search(r"\d ?(?:-|–|to|and) ?$", text[: prices[0].start()]):
                yield from mention(
                    "internal_carbon_price_per_t", quantities.number(prices[0][1] or prices[0][2], mark)
                )
    if _PLANNED.search(text) or _DUE.search(text) or max(stated, default=0) > latest:
        return
    if (name := PUE.search(text)) and not _PLACE.search(text):
        ratio = re.search(r"(?<![\d.,])[12][.,]\d{1,3}\b(?! ?%)", text[name.end() :])
        lead = text[: name.end() + ratio.start()] if ratio else ""
        if ratio and not re.search(
            r"(?i)industry|design|best|low as|new|below|under|than|from|ideal|perfect", lead
        ):
            yield from mention("pue", float(ratio[0].replace(",", ".")), year)
    if "renewable" in lower and (share := _RENEWABLE.search(text)) and not _PLACE.search(text):
        done = re.search(
            r"\b(?:was|were|came|comes|is|achieved|reached|sourced|matched|used|purchased|procured)\b", lower
        )
        if done and not re.search(r"suppliers?\b|customer|(?:than|over|least|almost|nearly) \d", lower):
            yield from mention(
                "renewable_electricity_pct", quantities.number(share[1] or share[2], mark), year
            )
    if "scope" in lower and not _PLACE.search(text) and not _OTHERS.search(text) and len(set(stated)) < 2:
        start = 0
        for amount in _STATED.finditer(text):
            clause, unit = text[start : amount.start()], MASS.match(text, amount.end())
            if not unit:
                continue
            start = unit.end()
            label = re.sub(rf"(?i){YEAR}|fiscal|year|\bits\b|\bwhile\b|\w+['’]s", " ", clause)
            if len(named := scopes(clause)) == 1 and fits(kind := f"scope{min(named)}", label):
                if kind == "scope2":
                    kind += f"_{basis(clause + text[start : start + 18]) or 'unspecified'}"
                value = quantities.number(amount[1], mark)
                if value is not None and not re.match(r" ?(?:/|per )", text[start:]):
                    yield from mention(f"{kind}_tco2e", quantities.tonnes(value, unit), year)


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
        if len(set(dues)) != 1 or dues[0] < latest:
            continue
        words = next((share for share, said in IN_WORDS.items() if re.match(said, cut[0], re.I)), None)
        percent = words or quantities.number(cut[1], ".")
        found = _BASE.findall(clause) or _BASE.findall(text)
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
