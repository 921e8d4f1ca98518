"""From the router's figure to a report's: the rest of the server, the building, the hardware, and scopes."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import pandas as pd

from gar._utils import GarError, suggest
from gar.data import ModelMetadata
from gar.data.catalogue.names import OWN_SERVER, parse
from gar.traffic.footprint.usage import Usage, summed

GPU_KW = 0.7  # an H100 at full load, which turns energy into hours of a GPU
USUAL_PUE = 1.2  # where none is stated: the highest that EcoLogits has for a large provider


class Basis(NamedTuple):
    """What a model's energy rests on, and the factors that give its range. docs/footprint.md has why."""

    words: str
    low: float
    high: float


YOURS = Basis("your own figures", 1 / 1.5, 1.5)
MEASURED = Basis("measured on a benchmark server", 0.75, 5)
FROM_SIZE = Basis("estimated from its size", 0.75 / 2, 5 * 2)
GUESSED = Basis("estimated from a guessed size", 0.75 / 3, 5 * 3)
BASES = (YOURS, MEASURED, FROM_SIZE, GUESSED)


def hardware() -> dict[str, float]:
    """EcoLogits' server, for each of its GPUs."""
    from ecologits.impacts import llm

    return {
        "host_kw": llm.SERVER_POWER / llm.SERVER_GPUS,
        "embodied_kg": llm.GPU_EMBODIED_IMPACT_GWP + llm.SERVER_EMBODIED_IMPACT_GWP / llm.SERVER_GPUS,
        "hours": llm.HARDWARE_LIFESPAN / 3600,
    }


def inventory(usage: Usage, own: Sequence[str], hosted: Sequence[str]) -> pd.DataFrame:
    """A row for each model, with its carbon in kg as a report needs it."""
    cells, gpu = usage.months, hardware()
    names = dict(zip(cells["name"], cells["model"], strict=True))
    models = {name: usage.models.get(name) for name in names}
    has_host = cells["name"].isin([n for n, m in models.items() if m and "and host" in m.energy_source])
    has_host, host = has_host & ~cells["measured"], gpu["host_kw"] / GPU_KW
    # An opening balance has carbon and no energy. It is given the mean intensity of the rest.
    whole = cells[["energy_kwh", "carbon_kg"]][cells["energy_kwh"] > 0].sum()
    kwh_a_kg = whole["energy_kwh"] / whole["carbon_kg"] if whole["carbon_kg"] else float("nan")
    kwh = cells["energy_kwh"].fillna(cells["carbon_kg"] * kwh_a_kg) / cells["pue"].fillna(1)
    added = pd.DataFrame({"host_kg": cells["carbon_kg"] * host * ~has_host})
    added["building_kg"] = (cells["carbon_kg"] + added["host_kg"]) * (USUAL_PUE - 1) * (cells["pue"] == 1)
    added["embodied_kg"] = kwh / (GPU_KW + gpu["host_kw"] * has_host) * gpu["embodied_kg"] / gpu["hours"]
    table = summed(cells, ["name"])
    table = table.join(
        added.groupby(cells["name"]).sum(min_count=1).where(table["carbon_kg"].notna(), axis=0)
    )
    table["operational_kg"] = table["carbon_kg"] + table["host_kg"] + table["building_kg"]
    bases = pd.DataFrame([_basis(models[name]) for name in table.index], table.index)
    # What the log measured is the user's own figure, whatever the model's other requests rest on.
    measured = (cells["carbon_kg"] * cells["measured"]).groupby(cells["name"]).sum() / table["carbon_kg"]
    for end, factor in (("low", YOURS.low), ("high", YOURS.high)):
        bases[end] += measured.fillna(0) * (factor - bases[end])
    bases["words"] = bases["words"].mask(measured > 1 - 1e-9, YOURS.words)
    spellings = {
        name: {name, model, str(getattr(models[name], "name", name))} for name, model in names.items()
    }
    mine, theirs = _matched(own, spellings, "--own"), _matched(hosted, spellings, "--hosted")
    by_name = {name for name, all_ in spellings.items() if OWN_SERVER in {parse(one).host for one in all_}}
    table["own"] = table.index.isin(
        [n for n in names if (mine.get(n, 0), n in by_name) > (theirs.get(n, 0), False)]
    )
    bases["words"] = bases["words"].where(table["carbon_kg"].notna(), "not known")
    return table.join(bases.rename(columns={"words": "basis"})).sort_values("carbon_kg", ascending=False)


def _basis(model: ModelMetadata | None) -> Basis:
    if model is None:
        return GUESSED._replace(words="as booked; --pool would tell its basis")
    source = model.energy_source
    if source == ModelMetadata.energy_source:
        return YOURS
    return GUESSED if "guess" in source else FROM_SIZE if "size" in source else MEASURED


def _matched(patterns: Sequence[str], spellings: dict[str, set[str]], flag: str) -> dict[str, int]:
    """For each model that a pattern names, the length of the longest such: the more exact one wins."""
    lengths: dict[str, int] = {}
    for pattern in sorted(patterns, key=len):
        found = [
            n for n, all_ in spellings.items() if any(fnmatchcase(s.lower(), pattern.lower()) for s in all_)
        ]
        if not found:
            raise GarError(
                f"{flag} names {pattern!r}, which the traffic lacks. {suggest(pattern, spellings):.600}"
            )
        lengths |= dict.fromkeys(found, len(pattern))
    return lengths
