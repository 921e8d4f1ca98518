"""What a log and a ledger are both summed into."""

from dataclasses import dataclass, field

import pandas as pd

from gar.data import ModelMetadata, ModelPool
from gar.data.gateways import name_in

FIGURES = ["requests", "input_tokens", "output_tokens", "energy_kwh", "carbon_kg", "cost_usd"]
GAPS = {"energy_kwh": "no_energy", "carbon_kg": "no_carbon", "cost_usd": "no_cost"}  # in requests
PERIODS = {"month": "%Y-%m", "day": "%Y-%m-%d"}
MAX_GROUPS = 1_000_000


@dataclass
class Usage:
    """Both tables have `FIGURES` and `GAPS`, and many rows for each group.

    `groups` has a column g0, g1... for each name in `by`. `months` has the month as g0, `model`, `pue`,
    whether the energy was `measured`, and `name`: the model with its provider, which is the key of `models`.
    An unknown model has no entry.
    """

    source: str
    groups: pd.DataFrame
    months: pd.DataFrame
    models: dict[str, ModelMetadata]
    span: tuple[float, float] | None
    method: list[str]
    notes: list[str]
    arms: pd.DataFrame | None = None
    arm_notes: list[str] = field(default_factory=list)


def model_for(pool: ModelPool | None, model: str, name: str, region: str) -> ModelMetadata | None:
    """The pool's entry, or else the catalogue's figures in this region. None if neither knows it."""
    if pool and (entry := name_in(pool, model if model in pool.names else name)):
        return pool[entry]
    try:
        return ModelMetadata.look_up(name, region)
    except ValueError:
        return None


def summed(cells: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """A row for each group. Where all that it used is of unknown size, the figure is NaN and not 0."""
    sums = cells.groupby(keys)[[*FIGURES, *GAPS.values()]].sum(min_count=1)
    for figure, gap in GAPS.items():
        sums[figure] = sums[figure].mask((sums[gap] > 0) & (sums[figure] == 0))
    return sums


def counted(requests: float) -> str:
    return f"{requests:,.0f} request{'s' * int(requests != 1)}"


def noted(remarks: dict[str, pd.DataFrame]) -> list[str]:
    """Each remark that has rows, with their requests for each model."""
    counts = {remark: rows.groupby("model")["requests"].sum() for remark, rows in remarks.items()}
    return [f"{remark}: {listed(some)}." for remark, some in counts.items() if len(some)]


def listed(counts: pd.Series, most: int = 10) -> str:
    """The first few names, each with its count."""
    names = [f"{name or '(no name)':.100} ({count:,.0f})" for name, count in counts.nlargest(most).items()]
    return ", ".join(names) + f" and {len(counts) - most:,} more" * (len(counts) > most)
