"""Whose report it is."""

import re
from collections import Counter

from gar.esg.findings import Claim
from gar.esg.pdf import Page

_WORD = r"[A-Z][\w&-]*"
_NAME = rf"(?<![\w&-])((?:{_WORD} (?:& |of )?){{0,4}}{_WORD})"
_KIND = r"(?i:annual|sustainability|ESG|environmental|climate|impact|integrated|corporate|responsibility|CSR)"
_DECLARED = re.compile(r"(?i:(?:supplier|client|company|organi[sz]ation) name): *(\S[^\n]{1,60}?) *\n")
# A sign that is quick to find, and the name that must stand before it.
_SIGNS = [
    (
        r" (?:Inc|plc|PLC|p\.l\.c|Ltd|Limited|LLC|Corp|Co\.|AG|SE|S\.A|N\.V|ASA|AB|Oyj|GmbH)(?:oration)?\b",
        rf"{_NAME},?$",
    ),
    (
        rf" {_KIND} (?i:report|data|addendum|review|performance|action|update|statement)",
        rf"(?:{_NAME}|^\d* ?([a-z]\w+))(?:['’]s)?[ |]*(?:(?:FY ?)?\d{{2,4}})?$",
    ),
    (r"['’]s ", rf"{_NAME}$"),
    (r", we ", rf"\bAt {_NAME}$"),
]
_COMMON = """the our this a an at in for and of to by as from about see on with it its let that there what
    company group annual sustainability esg environmental climate impact integrated corporate responsibility
    social global report board ceo world earth today year governance plan data scope ghg fy eu uk us contents
    introduction appendix overview committee carbon energy latest full copyright"""


def read_company(pages: list[Page]) -> Claim | None:
    """The name that a form declares, else the likeliest with a legal suffix, in a title or in "X's"."""
    if declared := _DECLARED.search(pages[0].text):
        return Claim(
            "company", " ".join(declared[1].split()), pages[0].number, pages[0].quote(*declared.span())
        )
    votes, evidence = Counter[str](), dict[str, tuple[int, str]]()
    for page in pages:
        for kind, (sign, pattern) in enumerate(_SIGNS):
            for found in re.finditer(sign, page.text):
                start = max(page.text.rfind("\n", 0, found.start()) + 1, found.start() - 70)
                name = re.search(pattern, page.text[start : found.start()])
                words = name[name.lastindex or 0].split() if name else []
                while words and re.sub(r"\d", "", words[0]).lower() in _COMMON.split():
                    del words[0]
                if name and words:
                    votes[" ".join(words)] += 2 if kind < 2 else 1
                    rest_of_word = re.split(r"\s", page.text[found.end() - 1 :][:20])[0]
                    quote = page.quote(
                        start + name.start(name.lastindex or 0), found.end() - 1 + len(rest_of_word)
                    )
                    evidence.setdefault(" ".join(words), (page.number, quote))
    # An auditor or a partner is named here and there; the company on the cover or all through.
    families = Counter[str]()
    for candidate, count in votes.most_common(30):
        first = candidate.split()[0].lower()
        families[first] += count * (3 if first in re.findall(r"[\w&-]+", pages[0].text.lower()) else 1)
    (family, lead), (_, second) = (families.most_common(2) + [("", 0)] * 2)[:2]
    if lead < max(3, 1.5 * second):
        return None
    best = next(name for name, _ in votes.most_common() if name.split()[0].lower() == family)
    return Claim("company", best, *evidence[best])
