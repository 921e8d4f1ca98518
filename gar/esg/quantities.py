"""Numbers, years and units of mass, as reports print them."""

import re
from collections import Counter

NUMBER = r"\d+(?:[.,'’]\d+)*"
# In running text, a space may group thousands too.
SPACED_NUMBER = rf"(?<![\d.,])(?:\d{{1,3}}(?: \d{{3}})+(?:[.,]\d+)?(?!\d)|{NUMBER})"
YEAR = r"(?:(?:[FC]Y ?['’]?(?:20)?|(?<![\d.,])(?:20|19(?=9)))\d\d(?: ?[/–-] ?(?:20)?\d\d)?(?!\d|[.,]\d{3}))"
# What follows a number's first digits. "Scopes 1,2" and a section's number at a line's start do not count.
_TAILS = re.compile(r" (?<!cope )(?![123],[123]\b)\d{1,3}((?:[.,]\d{1,3})+)(?!\d)")
_CO2 = r"(?:\s*(?:of\s+)?(?:C[O0]\s{0,3}2?|carbon dioxide)[\s-]{0,3}(?:equivalents?|eq\b\.?|e\b|e(?=\d))?)"
MASS = re.compile(
    r"(?<![a-z])(?P<times>(?:thousands?|millions?|billion|mill?\.?|mio\.?|mn|['’‘]000s?|(?<![\d,.])000s?"
    r"|(?<=[(x×] )1,?000|(?<=[(x×])1,?000|(?<=in )1,?000|(?<!\S)1[, ]?000(?= ))\s*(?:of\s+)?)?"
    rf"(?:(?P<word>(?:kilo|mega|[km] ?)?(?:metric[\s-]+)?ton(?:ne)?s?)(?![abd-z]){_CO2}?"
    rf"|(?P<symbol>mmt|[km] ?t|t|kg)(?:-?{_CO2}|eq\s?CO2|(?![a-z'’])(?<!['’]t)))"
    r"(?P<after>[\s,]*\(?(?:in )?(?:thousands|millions|['’‘]000s?)\)?)?",
    re.I,
)


def decimal_mark(text: str) -> str | None:
    """The decimal mark that a text's numbers use, if they show one.

    >>> [decimal_mark(text) for text in ("it was 0.7", "from 12,5 to 9,1", "Scopes 1,2 were 8.000")]
    ['.', ',', None]
    """
    shapes = Counter(
        re.sub(r"\d+", lambda run: "k" if len(run[0]) == 3 else "d", tail) for tail in _TAILS.findall(text)
    )
    point = (
        shapes[".d"] + shapes[",k"] / 2 + sum(n for shape, n in shapes.items() if shape[:3] in (",k,", ",k."))
    )
    comma = shapes[",d"] + sum(n for shape, n in shapes.items() if shape[:3] in (".k.", ".k,"))
    if comma > max(point, 1):
        return ","
    return "." if point > comma and 3 * point > shapes[".k"] else None


def number(printed: str, mark: str | None = None) -> float | None:
    """The value of a printed number, or None if it is malformed or could mean two things.

    >>> number("1,23,456"), number("1 234,5"), number("2.645", "."), number("2.645", ","), number("2.645")
    (123456.0, 1234.5, 2.645, 2645.0, None)
    """
    printed = re.sub("[ '’]", "", printed)
    readings = {}
    for point, group in (".,", ",."):
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})"
        if len(printed) < 20 and re.fullmatch(rf"{whole}(?:[{point}]\d+)?", printed):
            readings[point] = float(printed.replace(group, "").replace(point, "."))
    if len(set(readings.values())) == 2:
        return readings.get(mark or ("." if "," in printed else ""))
    # "47,2181" is 47,218 with a footnote, unless the page uses decimal commas.
    if mark != "," and re.search(r",\d{4}", printed):
        return None
    return next(iter(readings.values()), None)


def year(printed: str) -> int:
    """A year, with a fiscal one named for its end.

    >>> [year(text) for text in ("2023", "FY24", "2022/23", "FY 2022-2023", "1990")]
    [2023, 2024, 2023, 2023, 1990]
    """
    last = int(re.findall(r"\d+", printed)[-1])
    return last if last > 100 else 2000 + last


def years(text: str) -> list[int]:
    return [year(printed) for printed in re.findall(YEAR, text)]


def tonnes(amount: float, unit: re.Match[str]) -> float | None:
    """An amount in a unit that `MASS` matched, in tonnes, or None if the unit is too doubtful.

    "Mt" is a million tonnes and "MT" or "mt" a metric ton, but reports mix them up.

    >>> [tonnes(26.5, MASS.search(unit)) for unit in ("MtCO2e", "1,000 tonnes", "kg CO2e", "mtCO2e")]
    [26500000.0, 26500.0, 0.0265, None]
    """
    times, name = (unit["times"] or unit["after"] or "").lower(), unit["word"] or unit["symbol"]
    scale = 1e9 if "bil" in times else 1e6 if re.search("mi|mn", times) else 1e3 if times else 1
    if name.lower() == "kg":
        scale *= 1e-3
    elif name[0] in "kK":
        scale *= 1e3
    elif re.match("mmt|mega|m ?ton", name, re.I):
        scale *= 1e6
    elif not times and re.fullmatch("m ?t", name, re.I):
        if name == "Mt" and amount < 2000:  # No company emits two billion tonnes.
            scale = 1e6
        elif amount < 100 and amount % 1:
            return None
    return round(amount * scale, 6)


def is_amount(unit: re.Match[str]) -> bool:
    """Whether a unit belongs to a number in a sentence, as in "saved 3 million tonnes"."""
    before = unit.string[max(0, unit.start() - 30) : unit.start()]
    return bool(re.search(r"(?<!scope )\b(?!20\d\d )\d[\d,.]* ?$", before, re.I))
