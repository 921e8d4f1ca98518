"""Models in regions: how their columns are laid out, and the grid that each draws on."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gar._utils import GarError, suggest
from gar.data import ModelMetadata, ModelPool, covers, lies_in, place_of, zone_of
from gar.grid import FixedGrid, Grid, TraceGrid


class Siting:
    """The pool's models in the regions that may be used, on a grid.

    `reference_wh` is the mean energy of the hungriest model. A price is relative to that much energy at
    a mean intensity, so scaling the grid or the PUE changes no pick. That intensity is of the cleanest
    region that a model may use, for the model whose cleanest is the dirtiest.
    """

    def __init__(
        self,
        pool: ModelPool,
        grid: Grid,
        reference_wh: float,
        pue: float | None,
        regions: Sequence[str] | None,
        region_caps: Mapping[str, float] | None,
    ) -> None:
        self.pool, self.grid, self.reference_wh, self.pue = pool, grid, reference_wh, pue or pool.pue
        hosted = {place_of(choice.region): choice.region for choice in reversed(pool.choices)}
        for name in (*(regions or ()), *(region_caps or ())):
            if not any(covers(name, region) for region in pool.region_names):
                raise GarError(f"No model of the pool runs in {name!r}. {suggest(name, hosted.values())}")
        self.items: tuple[ModelMetadata, ...] = tuple(
            c for c in pool.choices if not regions or lies_in(c.region, regions)
        )
        self.places = tuple(dict.fromkeys(place_of(choice.region) for choice in self.items))
        self.regions = tuple(hosted[place] for place in self.places)
        self.zones = tuple(map(zone_of, self.regions))
        grid.mean(self.regions)  # refuses an unknown region now, not at the first request

        self.model = np.array([pool.names.index(choice.name) for choice in self.items])
        self.region = np.array([self.places.index(place_of(choice.region)) for choice in self.items])
        self.params_b = np.array([choice.params_b for choice in self.items], dtype=float)
        self.is_largest = self.params_b[None] == self.params_b.max()
        network = {place_of(region.name): region.latency_ms for region in pool.regions}
        self.network_ms = np.array([network.get(place, 0.0) for place in self.places])[self.region]
        self._own_pue = {place_of(region.name): region.pue for region in pool.regions}
        self.pues = np.array([self.pue_in(choice.region) for choice in self.items], dtype=float)
        self._kwh = self.pues / 1000  # at the meter, for each Wh of a choice
        caps = pool.caps({_capped(name, hosted): share for name, share in (region_caps or {}).items()})
        self.caps = [caps.get(place, 1.0) for place in self.places]
        if sum(self.caps) < 1 - 1e-9:
            raise GarError(f"The caps of {list(self.regions)} add up to {sum(self.caps):.0%}. Raise one.")
        self.capped = min(self.caps) < 1
        self._unit = b"", 0.0  # the last mean intensities, and their unit
        # These two never change. Any other grid is asked again for each request.
        self._steady = type(grid) in (FixedGrid, TraceGrid)
        self._one_each = self.model.tolist() == list(range(len(pool)))
        self.first_of = {model: i for i, model in reversed(list(enumerate(self.model.tolist())))}
        self._starts = np.flatnonzero(np.diff(self.model, prepend=-1))  # a model's choices are side by side
        self._widths = np.diff(self._starts, append=len(self))
        self._delayed = bool(self.network_ms.any())

    def __len__(self) -> int:
        return len(self.items)

    def pue_in(self, region: str) -> float:
        return self._own_pue.get(place_of(region)) or self.pue

    def spread(self, by_model: np.ndarray) -> np.ndarray:
        """An array with a column for each model, as one with a column for each choice."""
        return by_model if self._one_each else by_model.take(self.model, axis=1)

    def by_model(self, by_choice: np.ndarray, among: Any = None, otherwise: float = 0.0) -> np.ndarray:
        """A column for each model: the least value `among` a mask of its choices, or `otherwise` if none."""
        if self._one_each:
            return by_choice if among is None else np.where(among, by_choice, otherwise)
        least = np.full((len(by_choice), len(self.pool)), np.inf)
        values = by_choice if among is None else np.where(among, by_choice, np.inf)
        models = sorted(self.first_of)
        least[:, models] = np.minimum.reduceat(values, [self.first_of[model] for model in models], axis=1)
        return np.where(least == np.inf, otherwise, least)

    def over_regions(self, reduce: np.ufunc, by_choice: np.ndarray) -> np.ndarray:
        """For each choice, the least, the sum or the like of the values of all its model's choices."""
        if self._one_each:
            return by_choice
        return reduce.reduceat(by_choice, self._starts, axis=-1).repeat(self._widths, axis=-1)

    def best_of_each_model(self, values: np.ndarray) -> np.ndarray:
        """A column for each model that is on offer: the first of its choices with the greatest value."""
        parts = np.split(values, self._starts[1:], axis=1)
        return np.column_stack([part.argmax(axis=1) for part in parts]) + self._starts

    def has_every_model(self, mask: np.ndarray) -> np.ndarray:
        """For each row of a mask of choices, whether it leaves each model some region."""
        return np.asarray(self.over_regions(np.logical_or, mask).all(axis=1))

    @cached_property
    def confined(self) -> np.ndarray:
        """A mask of the choices whose model cannot take all the traffic, for the caps on its regions."""
        return self.over_regions(np.add, np.take(self.caps, self.region)) < 1 - 1e-9

    def latency_ms(self, by_model: np.ndarray) -> np.ndarray:
        return self.spread(by_model) + self.network_ms if self._delayed else self.spread(by_model)

    def grams_per_wh(self, times: np.ndarray | None) -> np.ndarray:
        """A row for each time, or one for all. Do not write to it."""
        if times is None and self._steady:
            return self._mean_grams_per_wh
        return self._metered(self.grid.at(self.regions, times))

    @cached_property
    def _mean_grams_per_wh(self) -> np.ndarray:
        return self._metered(self.grid.at(self.regions))

    def grams_per_wh_at(self, start: np.ndarray) -> np.ndarray:
        """What the grid really had at a time for each query and choice, as in `Estimates.start`."""
        grams = np.empty(start.shape)
        for choice, region in enumerate(self.region):
            grams[:, choice] = self.grid.at((self.regions[region],), start[:, choice])[:, 0]
        return grams * self._kwh

    def _metered(self, intensity: np.ndarray) -> np.ndarray:
        return intensity.take(self.region, axis=1) * self._kwh

    def unit_g(self) -> float:
        """The carbon that a price is relative to, for a request that may use every choice."""
        if (last := self._unit)[0] and self._steady:
            return last[1]
        if last[0] != (key := self.grid.mean(self.regions).tobytes()):
            last = self._unit = key, self.units_g(self.cleanest(np.ones((1, len(self)), dtype=bool))).item()
        return last[1]

    def units_g(self, cleanest: np.ndarray) -> np.ndarray:
        """The same for each request, from its `cleanest` intensities."""
        dirtiest = np.where(cleanest < np.inf, cleanest, 0).max(axis=1, keepdims=True)
        return self.reference_wh * self.pue / 1000 * dirtiest + 1e-30

    def cleanest(self, allowed: np.ndarray) -> np.ndarray:
        """For each request and choice, the intensity of its model's cleanest allowed region, or infinity."""
        intensity = self.grid.mean(self.regions)[self.region] * (self.pues / self.pue)
        return self.over_regions(np.minimum, np.where(allowed, intensity, np.inf))


def _capped(name: str, hosted: Mapping[str, str]) -> str:
    """The one region that the name in a cap means."""
    meant = [name] if place_of(name) in hosted else [one for one in hosted.values() if covers(name, one)]
    if len(meant) > 1:
        raise GarError(f"A cap is on one region, and {name!r} holds {', '.join(sorted(meant))}. Cap each.")
    return meant[0]
