"""A footprint as text, and as HTML."""

from importlib.metadata import version
from typing import Any

import pandas as pd

from gar import __version__
from gar._utils import columns, figures
from gar._utils.pages import page_of
from gar.traffic.footprint import inventory
from gar.traffic.footprint.usage import FIGURES

MAX_ROWS = 200  # that are shown; the CSV has all
_HEADINGS = ["Requests", "Input tokens", "Output tokens", "kWh", "kg CO2e", "US$"]
_MEASURES = {
    "requests": "Requests",
    "carbon_g": "g CO2e a request",
    "cost_usd": "US$ a request",
    "latency_ms": "Mean latency (ms)",
    "feedback": "With feedback",
}
Rows = list[list[str]]


def amount(value: Any, count: bool = False) -> str:
    return "?" if pd.isna(value) else f"{value:,.0f}" if count or abs(value) >= 1000 else figures(value)


def share(value: float) -> str:
    return "?" if pd.isna(value) else "under 0.1%" if 0 < value < 0.001 else f"{value:.1%}"


def tables(result: Any) -> dict[str, Rows]:
    """Each table under its title, with the headings as its first row."""
    shown = {f"By {' and '.join(result.by)}": _rows(result.table, result.total)}
    if any(result.months["month"]):
        shown["By month"] = _rows(result.months, result.total)
    if result.arms is not None:
        shown["Routed against unrouted"] = rows = [["", "Routed", "Unrouted", "Difference [95% interval]"]]
        for name, row in result.arms.iterrows():
            pair = [share(v) if name == "feedback" else amount(v, name == "requests") for v in row.iloc[:2]]
            gap, low, high = map(amount, row[["difference", "low", "high"]])
            rows.append([_MEASURES[name], *pair, "" if gap == "?" else f"{gap} [{low}, {high}]"])
    return shown


def _rows(table: pd.DataFrame, total: pd.Series) -> Rows:
    by = list(table.columns[: -len(FIGURES)])

    def row(names: list[str], values: Any) -> list[str]:
        usd = f"{values[-1]:,.2f}" if values[-1] >= 1 else amount(values[-1])
        return [*names, *(amount(value, count=at < 3) for at, value in enumerate(values[:-1])), usd]

    rest = [""] * (len(by) - 1)
    rows = [[*by, *_HEADINGS]]
    for cells in table.head(MAX_ROWS).itertuples(index=False):
        rows.append(row([f"{name or '(none)':.80}" for name in cells[: len(by)]], cells[len(by) :]))
    if len(table) > MAX_ROWS:
        others = table[FIGURES].iloc[MAX_ROWS:].astype(float).sum(min_count=1)
        rows.append(row([f"{len(table) - MAX_ROWS:,} more, in the CSV", *rest], others.tolist()))
    return [*rows, row(["Total", *rest], total.tolist())]


def summary(result: Any) -> str:
    report, basis = result.report, "Energy and carbon are modelled from tokens, and not measured."
    if result.measured > 0:
        basis = (
            f"The log measured the energy of {share(result.measured)} of the requests. All else is modelled."
        )
    if pd.isna(report["total_kg"]):
        return basis
    return (
        f"{basis} With the whole server, the building and the hardware's making, as a report needs, it is "
        f"{amount(report['total_kg'])} kg CO2e (range {amount(report['low_kg'])} to "
        f"{amount(report['high_kg'])}), or {amount(report['sci_g'])} g a request."
    )


def text(result: Any) -> str:
    blocks = [columns(rows, "<" * labels_in(rows) + ">" * len(rows[0])) for rows in tables(result).values()]
    return "\n\n".join(filter(None, [*blocks, "\n".join(result.arm_notes), summary(result)]))


def labels_in(rows: Rows) -> int:
    """How many columns hold names."""
    return max(len(rows[0]) - len(FIGURES), 1)


def html(result: Any, whole: bool) -> str:
    """The page, or only its tables and notes for a notebook."""
    template = page_of(__package__, {"amount": amount, "share": share, "labels_in": labels_in})
    days = [f"{pd.Timestamp(time, unit='s', tz=result.timezone):%Y-%m-%d}" for time in result.span or ()]
    return template.render(
        whole=whole,
        result=result,
        report=result.report.to_dict(),
        period=" to ".join(dict.fromkeys(days)),
        tables=tables(result),
        summary=summary(result),
        scopes=result.models.groupby("own")[["operational_kg", "embodied_kg"]]
        .sum(min_count=1)
        .to_dict("index"),
        models=result.models.head(MAX_ROWS).reset_index().to_dict("records"),
        inventory=inventory,
        versions={"GAR": __version__} | {name: version(name) for name in ("EcoLogits", "genai-prices")},
    )
