"""`gar.footprint`, and what it gives."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gar._utils import GarError, StrPath, split_list, to_csv, write_atomically
from gar.data import ModelPool
from gar.data.columns import time_zone
from gar.data.tables import TableSource, plain, reading
from gar.grid import Grid
from gar.traffic.footprint import display
from gar.traffic.footprint.inventory import inventory
from gar.traffic.footprint.usage import FIGURES, GAPS, PERIODS, Usage, counted, summed

CSV, PAGE = "footprint.csv", "footprint.html"


def footprint(
    source: TableSource,
    pool: ModelPool | StrPath | None = None,
    by: str | Sequence[str] = "model",
    grid: Grid | None = None,
    *,
    region: str | None = None,
    timezone: str | None = None,
    own: str | Sequence[str] = (),
    hosted: str | Sequence[str] = (),
) -> "Footprint":
    """The requests, tokens, energy, carbon and dollars of a gateway's log, or of GAR's ledger.

    `region` is where requests ran if neither the log nor the pool tells. `own` and `hosted` name the models
    that run on your hardware, and on someone else's. See docs/footprint.md.

    >>> log = pd.DataFrame({"model": ["llama-3.1-70b"], "prompt_tokens": [0], "completion_tokens": [3.6e6]})
    >>> footprint(log, region="FR").table.round(4)[["model", "energy_kwh", "carbon_kg"]]
               model  energy_kwh  carbon_kg
    0  llama-3.1-70b       0.479     0.0158
    """
    by, own, hosted = (
        split_list(*[names] if isinstance(names, str) else names) for names in (by, own, hosted)
    )
    if not by or len({*map(plain, by), *FIGURES}) < len(by) + len(FIGURES):
        raise GarError(
            f"Cannot group by {by}. Name one or more fields, each once, and none of {', '.join(FIGURES)}."
        )
    pool = pool if pool is None or isinstance(pool, ModelPool) else ModelPool.from_file(pool)
    timezone = timezone and time_zone(timezone).key
    if not isinstance(source, pd.DataFrame) and _is_ledger(source):
        from gar.traffic.footprint.ledgers import from_ledger

        if grid or region:
            raise GarError("A ledger's carbon is as it was booked. Leave out --grid and --region.")
        usage = from_ledger(source, pool, by, timezone)
    else:
        from gar.traffic.footprint.logs import Meter

        usage = Meter(source, pool, by, grid, region, timezone).usage()
    return Footprint(usage, by, inventory(usage, own, hosted), timezone or "UTC")


def _is_ledger(source: StrPath) -> bool:
    if "://" in str(source) or not (path := Path(source).expanduser()).is_file():
        return "://" in str(source)
    with reading(path), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


class Footprint:
    """`table` and `months` are DataFrames, and `total` a Series. What is not known is NaN, and never 0.

    `report` has the figures of a sustainability report, and `models` the same for each model. For a ledger
    with unrouted traffic, `arms` sets it against the routed.
    """

    def __init__(self, usage: Usage, by: list[str], models: pd.DataFrame, timezone: str) -> None:
        self.source, self.span, self.timezone, self.by = usage.source, usage.span, timezone, by
        self.method, self.models, self.arms, self.arm_notes = (
            usage.method,
            models,
            usage.arms,
            usage.arm_notes,
        )
        self.table, self.months = _table(usage.groups, by), _table(usage.months, ["month"])
        total = summed(usage.months.assign(all=""), ["all"]).iloc[0].rename(None)
        self.total, requests = total[FIGURES], total["requests"] or float("nan")
        self.left_out = {name: total[gap] / requests for name, gap in GAPS.items()}  # shares of requests
        self.measured = usage.months["requests"][usage.months["measured"]].sum() / requests
        self.notes = [*usage.notes, *_gaps(usage.months, total)]
        parts = models[["carbon_kg", "host_kg", "building_kg", "operational_kg", "embodied_kg"]]
        whole = models["operational_kg"] + models["embodied_kg"].fillna(0)
        parts = parts.assign(total_kg=whole, low_kg=whole * models["low"], high_kg=whole * models["high"])
        self.report = parts.sum(min_count=1)
        self.report["sci_g"] = (
            1000 * self.report["total_kg"] / (requests - total["no_carbon"] or float("nan"))
        )

    def __repr__(self) -> str:
        return "\n".join([display.text(self), "", *self.notes]).rstrip()

    def _repr_html_(self) -> str:
        return display.html(self, whole=False)

    def save(self, folder: StrPath) -> None:
        """Write the table as footprint.csv, and the report as footprint.html."""
        page = display.html(self, whole=True)
        write_atomically(Path(folder) / CSV, to_csv(self.table)[0])
        write_atomically(Path(folder) / PAGE, page)


def _table(cells: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """In the order of time where it is by time, and then with the most carbon first."""
    table = summed(cells, [f"g{at}" for at in range(len(by))])[FIGURES].rename_axis(by).reset_index()
    table[FIGURES[:3]] = table[FIGURES[:3]].round().astype("Int64")
    table[FIGURES[3:]] = table[FIGURES[3:]].map(
        lambda value: float(f"{value:.10g}")
    )  # sums come in any order
    periods = [name for name in by if plain(name) in PERIODS]
    ascending = [True] * len(periods) + [False]
    return table.sort_values([*periods, "carbon_kg"], ascending=ascending, kind="stable", ignore_index=True)


def _gaps(cells: pd.DataFrame, total: pd.Series) -> list[str]:
    """What each total leaves out."""
    tokens = cells[["input_tokens", "output_tokens"]].sum(axis=1)
    alike: dict[str, list[str]] = {}
    for word, gap in zip(("energy", "carbon", "dollars"), GAPS.values(), strict=True):
        if total[gap]:
            lost = (tokens * cells[gap] / cells["requests"]).sum()
            of_tokens = f", with {display.share(lost / tokens.sum())} of the tokens" if lost else ""
            part = display.share(total[gap] / total["requests"])
            shares = f"{counted(total[gap])}, or {part} of all{of_tokens}"
            alike.setdefault(shares, []).append(word)
    return [f"Left out of the total {', '.join(words)}: {shares}." for shares, words in alike.items()]
