"""What can be read from a report, and the evidence that comes with it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

Risk = Literal["low", "medium", "high"]
Value = bool | int | float | str


class Field(NamedTuple):
    unit: str
    risk: Risk
    meaning: str


FIELDS = {
    "company": Field("name", "low", "The company that the report is about."),
    "reporting_year": Field("year", "low", "The latest year with emissions; a fiscal year goes by its end."),
    "scope1_tco2e": Field("t CO2e", "low", "Total Scope 1 emissions."),
    "scope2_location_tco2e": Field("t CO2e", "low", "Total Scope 2 emissions, location-based."),
    "scope2_market_tco2e": Field("t CO2e", "low", "Total Scope 2 emissions, market-based."),
    "scope2_unspecified_tco2e": Field("t CO2e", "low", "Total Scope 2 emissions, if no method is named."),
    "scope3_tco2e": Field("t CO2e", "low", "Total Scope 3 emissions."),
    "renewable_electricity_pct": Field("%", "low", "Renewable share of the electricity used; not a goal."),
    "reduction_target_pct": Field(
        "%", "high", "The nearest pledged cut in absolute Scope 1 and 2 emissions."
    ),
    "reduction_target_year": Field("year", "high", "The year by which that cut is due."),
    "reduction_base_year": Field("year", "high", "The year from which that cut is measured."),
    "reduction_target_absolute": Field("yes/no", "high", "False if the only target is one of intensity."),
    "intensity_target_pct": Field("%", "high", "The pledged cut in emissions for each unit of output."),
    "intensity_target_year": Field("year", "high", "The year by which the intensity cut is due."),
    "intensity_base_year": Field("year", "high", "The year from which the intensity cut is measured."),
    "net_zero_year": Field("year", "low", "The year by which the whole company pledges net zero."),
    "pue": Field("ratio", "medium", "Measured mean power usage effectiveness of the company's data centres."),
    "internal_carbon_price_per_t": Field("money/t", "low", "Internal carbon price, in the quote's currency."),
}
ABSOLUTE_TARGET = ("reduction_target_pct", "reduction_target_year", "reduction_base_year")
INTENSITY_TARGET = ("intensity_target_pct", "intensity_target_year", "intensity_base_year")
BOUNDS = {"year": (1980, 2100), "t CO2e": (0, 5e9), "%": (0, 100), "ratio": (1, 5), "money/t": (0, 1e7)}


class Claim(NamedTuple):
    """What an extractor says, before any check. Pages count from 1."""

    field: str
    value: Value
    page: int
    quote: str
    pictured: bool = False


@dataclass(frozen=True)
class Finding:
    """A checked claim. `doubt` says why it is not verified, and is empty if it is."""

    field: str
    value: Value
    page: int
    quote: str
    doubt: str = ""

    @property
    def verified(self) -> bool:
        return not self.doubt

    @property
    def risk(self) -> Risk:
        return FIELDS[self.field].risk

    @property
    def unit(self) -> str:
        return FIELDS[self.field].unit

    def to_dict(self) -> dict[str, Value]:
        return asdict(self) | {"unit": self.unit, "risk": self.risk, "verified": self.verified}


class Findings(Mapping[str, Finding]):
    """The findings of one report by field name. `pages` are those that the extractor read."""

    def __init__(
        self,
        findings: Iterable[Finding] = (),
        extractor: str = "rules",
        pages: Iterable[int] = (),
        notes: Iterable[str] = (),
    ) -> None:
        found = {finding.field: finding for finding in findings}
        self._found = {name: found[name] for name in FIELDS if name in found}
        self.extractor, self.pages, self.notes = extractor, tuple(pages), tuple(notes)

    def __getitem__(self, name: str) -> Finding:
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def to_frame(self) -> "pd.DataFrame":
        columns = ["field", "value", "unit", "risk", "verified", "page", "quote", "doubt"]
        return frame([finding.to_dict() for finding in self.values()], columns)

    def __repr__(self) -> str:
        lines = [f"{len(self)} findings by {self.extractor}, from {len(self.pages)} pages"]
        for found in self.values():
            status = "verified" if found.verified else f"UNVERIFIED: {found.doubt}"
            lines.append(f"  {found.field} = {show(found.value, found.field)}  ({found.risk} risk, {status})")
            lines.append(f'      page {found.page}: "{found.quote}"')
        return "\n".join([*lines, *self.notes])

    def _repr_html_(self) -> str:
        return html(self.to_frame(), self.notes)


def show(value: Value | None, field: str = "") -> str:
    """A value as a person writes it.

    >>> show(1200000, "scope1_tco2e"), show(2030, "net_zero_year"), show(None)
    ('1,200,000', '2030', 'not set')
    """
    if value is None:
        return "not set"
    if isinstance(value, str | bool) or field.endswith("year"):
        return str(value)
    return f"{value:,.{4 if field == 'budget_g' else 10}g}"


def frame(rows: list[dict], columns: list[str]) -> "pd.DataFrame":
    """A table indexed by its first column, in which a year stays a whole number beside a share."""
    import pandas as pd

    table = pd.DataFrame(rows, columns=columns, dtype=object).set_index(columns[0])
    return table.astype({name: bool for name in ("verified", "applied") if name in columns})


def html(table: "pd.DataFrame", lines: Iterable[str]) -> str:
    """A table and the lines below it, with the report's words kept as text, also by MathJax."""
    from html import escape

    below = "".join(f"<p>{escape(line)}</p>" for line in lines)
    return f'<div class="tex2jax_ignore mathjax_ignore">{table.to_html()}{below}</div>'
