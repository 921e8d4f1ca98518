"""Intensity that follows a recorded series."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gar.errors import GarError
from gar.grid.base import FixedGrid, Grid
from gar.regions import zone_of


class Series(NamedTuple):
    """One zone's trace: `intensity[i]` holds from `starts[i]` up to, not including, `ends[i]`."""

    starts: np.ndarray
    ends: np.ndarray
    intensity: np.ndarray


class TraceGrid(Grid):
    """A series for each zone. Regions that have none take their figure from `fixed`."""

    def __init__(self, series: Mapping[str, Series], fixed: FixedGrid | None = None) -> None:
        self.series = {zone_of(region): one for region, one in series.items()}
        self.fixed = fixed or FixedGrid()
        means = {z: np.average(s.intensity, weights=s.ends - s.starts) for z, s in self.series.items()}
        self._means = FixedGrid(self.fixed.custom | means)

    def at(self, regions: tuple[str, ...], times: np.ndarray | None = None) -> np.ndarray:
        means = self._means.at(regions)
        if times is None:
            return means
        out = np.repeat(means, len(times), axis=0)
        known = ~np.isnan(times)
        for column, region in enumerate(regions):
            if (series := self.series.get(zone_of(region))) is not None:
                index = series.starts.searchsorted(times[known], side="right") - 1
                if ((index < 0) | (times[known] >= series.ends[index])).any():
                    raise GarError(f"A time lies outside the trace of {region}.")
                out[known, column] = series.intensity[index]
        return out

    def mean(self, regions: tuple[str, ...]) -> np.ndarray:
        return self._means.mean(regions)

    def describe(self, regions: tuple[str, ...]) -> str:
        return "A recorded trace."

    def span(self, regions: tuple[str, ...]) -> tuple[float, float] | None:
        traced = [self.series[zone] for zone in map(zone_of, regions) if zone in self.series]
        return (max(s.starts[0] for s in traced), min(s.ends[-1] for s in traced)) if traced else None
