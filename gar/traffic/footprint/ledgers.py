"""The figures that GAR's own ledger has booked, summed by its database, which is only read."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Select, case, func, inspect, literal, select
from sqlalchemy.exc import DBAPIError

from gar._utils import GarError, StrPath, suggest
from gar.data import ModelPool
from gar.data.tables import check_limit, plain, reading
from gar.traffic.footprint.arms import compare_arms
from gar.traffic.footprint.usage import GAPS, MAX_GROUPS, PERIODS, Usage, model_for, noted
from gar.traffic.sql.connection import TIMEOUT_S, cause_of, engine_for, path_of, shown, url_of
from gar.traffic.sql.tables import calls

GROUPS = ("arm", "router", "model", "region", "dataset", "team", "status", *PERIODS)
_BOOKED = {
    "input_tokens": calls.c.input_tokens,
    "output_tokens": calls.c.output_tokens,
    "energy_kwh": calls.c.energy_wh * 0.001,
    "carbon_kg": calls.c.carbon_g * 0.001,
    "cost_usd": calls.c.cost_usd,
}


def from_ledger(source: StrPath, pool: ModelPool | None, by: list[str], timezone: str | None) -> Usage:
    for name in by:
        if plain(name) not in GROUPS:
            raise GarError(f"A ledger has no field {name!r} to group by. {suggest(name, GROUPS)}")
    where = shown(url_of(source))
    with _opened(source) as db:
        if not inspect(db).has_table(calls.name):
            raise GarError(
                f"{where} is no ledger: it has no table {calls.name}. Give what gar serve has as --state."
            )

        def frame(query: Select[Any]) -> pd.DataFrame:
            result = db.execute(query.limit(MAX_GROUPS + 1))
            rows = pd.DataFrame(result.all(), columns=list(result.keys()))
            check_limit(where, len(rows), MAX_GROUPS, "groups")
            return rows.astype({name: float for name in rows if not str(name).startswith("g")})

        first, last = db.execute(select(func.min(calls.c.time), func.max(calls.c.time))).one()
        if first is None:
            raise GarError(f"{where} has booked no requests yet. Try again after some traffic.")

        def key(name: str) -> Any:
            return (
                _period(name, first, last, timezone) if name in PERIODS else func.coalesce(calls.c[name], "")
            )

        groups = frame(_sums([key(plain(name)) for name in by]))
        months = frame(_sums([*map(key, ("month", "model", "status")), func.coalesce(calls.c.pue, 1.0)]))
        arms, arm_notes = compare_arms(frame)
    months = months.assign(model=months["g1"], name=months["g1"], pue=months["g3"], measured=False)
    found = {name: model_for(pool, name, name, "any") for name in months["name"].unique()}
    remarks = {
        "Still estimates, since no feedback came": months[months["g2"] == "estimated"],
        "Carried over from a state file, and dated as one entry": months[months["g2"] == "carried"],
        "Booked with no carbon, since the router knew no figures for the model or region": months[
            months["no_carbon"] > 0
        ].assign(requests=months["no_carbon"]),
    }
    method = [
        "Energy, carbon and dollars are as the router booked them, from its pool, PUE and grid at the time.",
        "Energy is taken to be of the GPUs alone, unless --pool says that it includes the host.",
    ]
    models = {name: model for name, model in found.items() if model}
    return Usage(where, groups, months, models, (first, last), method, noted(remarks), arms, arm_notes)


def _sums(keys: list[Any]) -> Select[Any]:
    rows = select(
        *(key.label(f"g{at}") for at, key in enumerate(keys)),
        calls.c.requests,
        *(value.label(name) for name, value in _BOOKED.items()),
        *(
            case((_BOOKED[name].is_(None), calls.c.requests), else_=0).label(gap)
            for name, gap in GAPS.items()
        ),
    ).subquery()
    groups, values = list(rows.c)[: len(keys)], list(rows.c)[len(keys) :]
    return select(*groups, *(func.sum(value).label(value.name) for value in values)).group_by(*groups)


def _period(name: str, first: float, last: float, timezone: str | None) -> Any:
    """Each row's month or day, by a search among their starts, since every database has its own calendar."""
    slots = np.arange(first // 900, last // 900 + 1) * 900
    days = pd.to_datetime(slots, unit="s", utc=True).tz_convert(timezone or "UTC").tz_localize(None)
    periods, at = np.unique(days.to_numpy().astype(f"datetime64[{name[0].upper()}]"), return_index=True)

    def among(low: int, high: int) -> Any:
        if (middle := (low + high) // 2) == low:
            return literal(str(periods[low]), literal_execute=True)
        start = literal(float(slots[at[middle]]), literal_execute=True)
        return case((calls.c.time < start, among(low, middle)), else_=among(middle, high))

    return among(0, len(periods))


@contextmanager
def _opened(source: StrPath) -> Iterator[Connection]:
    """One snapshot, so that the tables agree while the service goes on writing."""
    url = url_of(source)
    if path := path_of(url):
        with reading(path), path.open("rb") as file:
            # A reader would leave a write-ahead log behind. If the ledger has none, no one has it open.
            idle = file.read(19).endswith(b"\x02") and not Path(f"{path}-wal").exists()
        uri = f"{path.as_uri()}?mode=ro&immutable={idle:d}"
        engine = engine_for(url, creator=lambda: sqlite3.connect(uri, TIMEOUT_S, uri=True))
    else:
        reader = {"postgresql_readonly": True, "isolation_level": "REPEATABLE READ"}
        engine = engine_for(url, execution_options=reader)
    try:
        with engine.connect() as db:
            if path:
                db.exec_driver_sql("BEGIN")
            yield db
    except DBAPIError as error:
        cause = cause_of(error)
        for secret in filter(None, (url.password, url.query.get("password"))):
            cause = cause.replace(str(secret), "***")
        raise GarError(f"Cannot read the ledger {shown(url)}: {cause:.300}. Check its address.") from None
