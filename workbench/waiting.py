"""What waiting saves on a grid, by the router's forecast, by simpler ones, and with hindsight."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from gar import Queries
from gar.grid import Grid
from gar.grid.times import DAY_S, HOUR_S
from gar.grid.waiting import plan
from gar.metrics import Bootstrap, interval
from gar.studies import TRACED_ZONES
from gar.studies.simulation import simulate_grid

CHOSEN_ON = (1, 2, 3, 7)  # the months whose scores the forecast's constants were chosen by
WARM_UP_H = 24  # no request comes on the first day of a trace
LEAST_DAYS = 14

# From an hourly series, a row for each hour: what it expects in that hour and those after it.
Forecast = Callable[[np.ndarray, int], np.ndarray]


def hindsight(series: np.ndarray, hours: int) -> np.ndarray:
    return series.take(np.arange(len(series))[:, None] + np.arange(hours), mode="clip")


def usual_day(days: int, gap_kept: float = 0.0) -> Forecast:
    """Each hour's mean over the last days, plus the present gap to it, of which a share is kept each hour."""

    def forecast(series: np.ndarray, hours: int) -> np.ndarray:
        now, lead = np.arange(len(series)), np.arange(hours)
        by_hour = pd.Series(series).groupby(now % 24)
        usual = by_hour.transform(lambda same: same.rolling(days, min_periods=1).mean()).to_numpy()
        gap = series - usual.take(now - 24, mode="clip")
        expected = usual.take(now[:, None] - -lead % 24, mode="clip") + gap[:, None] * gap_kept**lead
        return np.where(lead > 0, expected, series[:, None])

    return forecast


def arrivals(grid: Grid, zone: str, hours: int = 24, **others: Forecast) -> pd.DataFrame:
    """For a request at each hour of a trace, the intensity that it meets: at once, and if it may wait.

    `planned` is by the router's own planner. Each of the `others` starts in the hour that it expects least.
    """
    first, end = grid.span((zone,)) or (0, 0)
    times = HOUR_S * np.arange(np.ceil(first / HOUR_S), end // HOUR_S)
    series, asked = grid.known(zone, times), np.arange(WARM_UP_H, len(times) - hours + 1)
    start = _start(grid, zone, times[asked], times[asked] + hours * HOUR_S)
    met = {"at_once": series[asked], "planned": grid.known(zone, start)}
    for name, forecast in {"hindsight": hindsight, **others}.items():
        met[name] = series[asked + forecast(series, hours)[asked].argmin(axis=1)]
    return pd.DataFrame(met, pd.to_datetime(times[asked], unit="s"))


def asked_again(grid: Grid, met: pd.DataFrame, hours: int = 24) -> np.ndarray:
    """What the requests of `by_zone` meet if they ask each hour, and go once they are told to go in it."""
    parts = []
    for zone, part in met.groupby("zone", sort=False):
        now = _times(part).to_numpy("datetime64[s]").astype(float)
        deadline, waiting = now + hours * HOUR_S, np.arange(len(now))
        while len(waiting):
            waiting = waiting[_start(grid, zone, now[waiting], deadline[waiting]) >= now[waiting] + HOUR_S]
            now[waiting] += HOUR_S
        parts.append(grid.known(zone, now))
    return np.concatenate(parts)


def _start(grid: Grid, zone: str, now: np.ndarray, deadline: np.ndarray) -> np.ndarray:
    queries = Queries(len(now), timestamp=now, deadline=deadline)
    return plan(grid, (zone,), queries, np.zeros((len(now), 1))).start[:, 0]


def by_zone(grid: Grid, zones: Sequence[str], hours: int = 24, **others: Forecast) -> pd.DataFrame:
    """The `arrivals` of each zone, one under the other."""
    return pd.concat({zone: arrivals(grid, zone, hours, **others) for zone in zones}, names=["zone", "time"])


def captured(met: pd.DataFrame, by: str = "planned") -> float:
    """The grams that a forecast saves, as a share of those that hindsight saves."""
    possible = (met.at_once - met.hindsight).sum()
    return float((met.at_once - met[by]).sum() / possible) if possible else np.nan


def scores(met: pd.DataFrame) -> pd.DataFrame:
    """A row for each zone, and one for all. The interval of `captured` is from resampling whole weeks."""
    parts = {**dict(list(met.groupby("zone", sort=False))), "Pooled": met}
    return pd.DataFrame({zone: _score(part) for zone, part in parts.items()}).T.rename_axis("zone")


def _score(met: pd.DataFrame) -> dict[str, float]:
    weeks = met.groupby(_times(met).to_period("W")).sum()
    savings = np.c_[weeks.at_once - weeks.planned, weeks.at_once - weeks.hindsight]
    saved, possible = Bootstrap(len(weeks)).sums(savings).T
    return {
        "saved": saved[0] / met.at_once.sum(),
        "possible": possible[0] / met.at_once.sum(),
        **interval("captured", saved / possible.clip(1e-9)),
        "held_out": captured(held_out(met)),
    }


def held_out(met: pd.DataFrame) -> pd.DataFrame:
    """The requests of the months that no constant of the forecast was chosen on."""
    return met[~_times(met).month.isin(CHOSEN_ON)]


def traced(grid: Grid, regions: Sequence[str]) -> list[str]:
    """One of these regions for each trace that is long enough to judge a forecast on."""
    zones: dict[str | None, str] = {}
    for region in regions:
        first, end = grid.span((region,)) or (0, 0)
        if end - first >= LEAST_DAYS * DAY_S and grid.forecast_gap(region, end - HOUR_S) is None:
            zones.setdefault(grid.place_for(region), region)
    return list(zones.values())


def hourly(grid: Grid, regions: Sequence[str]) -> tuple[Grid, list[str]]:
    """The grid and its `traced` regions. If it has none, a simulated grid and its six zones."""
    zones = traced(grid, regions)
    return (grid, zones) if zones else (simulate_grid(), list(TRACED_ZONES))


def _times(met: pd.DataFrame) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(met.index.get_level_values("time"))
