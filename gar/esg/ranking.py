"""Which pages of a report are worth reading."""

import re
from itertools import chain, zip_longest

PAGE_LIMIT = 20

# Each pattern starts with a literal, which lets the search skip through a long report.
_SCOPE = re.compile(r"scopes?\s*[123]")
_SCOPE_ROW = re.compile(r"scope\s*[123][^\n]{0,80}?\d[\d,.]{2,}\s+\d[\d,.]{2,}")
_BASIS = re.compile(r"based(?:(?<=location.based)|(?<=market.based))")
_CUT = re.compile(r"%[^.%]{0,120}?\b(?:by|in)\s+(?:\w+\s+){0,3}?(?:fy)?20[2-5]\d")
_RENEWABLE = re.compile(r"renewable(?:[^.%]{0,70}%|\s+electricity)")
_NET_ZERO = re.compile(r"net.zero[^.]{0,80}?20[2-7]\d")
_PUE = re.compile(r"pue\b[^.]{0,80}?[12][.,]\d")
_PRICE = re.compile(r"(?:internal|shadow)\s+(?:carbon|price|cost\s+of\s+carbon)")


def _topics(text: str) -> tuple[float, ...]:
    """A page's score for emissions, scopes, targets, renewables, net zero, PUE and a carbon price."""
    text = text.lower()

    def count(pattern: re.Pattern[str], most: int = 5) -> int:
        return min(most, len(pattern.findall(text)))

    scopes = len({found[-1] for found in _SCOPE.findall(text)})
    climate = "emission" in text or "carbon" in text
    return (
        scopes and scopes + 2 * count(_SCOPE_ROW, 4) + count(_BASIS, 2),
        (scopes or climate) and scopes + min(6, text.count("co2")) / 2 + climate / 2,
        climate and count(_CUT, 3) * (1 + scopes + ("base" in text)),
        count(_RENEWABLE) + ("renewable" in text and "electricity" in text and "%" in text),
        count(_NET_ZERO) + ("net zero" in text or "net-zero" in text) / 2,
        count(_PUE) + ("usage effectiveness" in text),
        ("shadow" in text or "internal c" in text or "internal p" in text) and count(_PRICE),
    )


def rank_pages(texts: list[str]) -> list[int]:
    """The numbers of at most `PAGE_LIMIT` pages, in order: the cover, then each topic's best in turn.

    Spare places go to the pages that follow those, where a table may run on or be a picture.

    >>> rank_pages(["Cover", "Our people", "Scope 1 emissions", "", "Our board"])
    [1, 3, 4]
    """
    queues = [
        sorted((n for n, score in enumerate(topic, 1) if score), key=lambda n: -topic[n - 1])
        for topic in zip(*map(_topics, texts), strict=True)
    ]
    best = [number for turn in zip_longest(*queues) for number in turn if number]
    following = (number + 1 for number in best if number < len(texts))
    return sorted(list(dict.fromkeys(chain([1], best, following)))[:PAGE_LIMIT])
