"""Models in regions: forecasts for each model become estimates for each choice."""

from dataclasses import dataclass, replace

import numpy as np

from gar.errors import GarError, suggest
from gar.forecast import Forecast
from gar.grid import Grid
from gar.pool import ModelMetadata, ModelPool
from gar.queries import Queries
from gar.regions import zone_of
from gar.settings import GarSettings


@dataclass(slots=True)
class Estimates:
    """All that a policy sees. Arrays have shape (queries, choices)."""

    choices: "Choices"
    p: np.ndarray
    latency_ms: np.ndarray
    carbon_g: np.ndarray
    unit_g: np.ndarray | float = 1.0  # the carbon that a price is relative to: one figure, or (queries, 1)
    allowed: np.ndarray | None = None  # None if every request may go anywhere
    dataset: np.ndarray | None = None  # (queries,)

    def __len__(self) -> int:
        return len(self.p)

    def __getitem__(self, rows: slice | np.ndarray) -> "Estimates":
        columns = (self.p, self.latency_ms, self.carbon_g, self.unit_g, self.allowed, self.dataset)
        p, latency, carbon, *rest = (c[rows] if isinstance(c, np.ndarray) else c for c in columns)
        return Estimates(self.choices, p, latency, carbon, *rest)  # type: ignore[arg-type]

    def replace(self, **changes: np.ndarray | float | None) -> "Estimates":
        return replace(self, **changes)  # type: ignore[arg-type]


class Choices:
    """The pool's models in the regions that the settings allow, on a grid.

    `reference_wh` is the mean energy of the hungriest model. A price is relative to that much energy at
    a mean intensity, so scaling the grid or the PUE changes no pick. That intensity is of the cleanest
    region that a model may use, for the model whose cleanest is the dirtiest.
    """

    def __init__(self, pool: ModelPool, settings: GarSettings, grid: Grid, reference_wh: float) -> None:
        self.pool, self.grid, self.reference_wh = pool, grid, reference_wh
        self.pue = settings.pue or pool.pue
        hosted = {zone_of(choice.region): choice.region for choice in reversed(pool.choices)}
        for region in (*(settings.regions or ()), *settings.region_caps):
            if zone_of(region) not in hosted:
                raise GarError(f"No model of the pool runs in {region!r}. {suggest(region, hosted.values())}")
        wanted = set(map(zone_of, settings.regions or hosted))
        self.items: tuple[ModelMetadata, ...] = tuple(c for c in pool.choices if zone_of(c.region) in wanted)
        self.zones = tuple(dict.fromkeys(zone_of(choice.region) for choice in self.items))
        self.regions = tuple(hosted[zone] for zone in self.zones)
        grid.mean(self.regions)  # refuses an unknown region now, not at the first request

        self.model = np.array([pool.names.index(choice.name) for choice in self.items])
        self.region = np.array([self.zones.index(zone_of(choice.region)) for choice in self.items])
        self.params_b = np.array([choice.params_b for choice in self.items], dtype=float)
        network = {zone_of(region.name): region.latency_ms for region in pool.regions}
        self.network_ms = np.array([network.get(zone, 0.0) for zone in self.zones])[self.region]
        caps = pool.caps(settings.region_caps)
        self.caps = [caps.get(zone, 1.0) for zone in self.zones]
        if sum(self.caps) < 1 - 1e-9:
            raise GarError(f"The caps of {list(self.regions)} add up to {sum(self.caps):.0%}. Raise one.")
        self.capped = min(self.caps) < 1
        self._unit: tuple[list[float], float] = [], 0.0  # the last mean intensities, and their unit
        self._one_each = self.model.tolist() == list(range(len(pool)))
        self._delayed = bool(self.network_ms.any())

    def __len__(self) -> int:
        return len(self.items)

    def spread(self, by_model: np.ndarray) -> np.ndarray:
        """An array with a column for each model, as one with a column for each choice."""
        return by_model if self._one_each else by_model.take(self.model, axis=1)

    def latency_ms(self, by_model: np.ndarray) -> np.ndarray:
        return self.spread(by_model) + self.network_ms if self._delayed else self.spread(by_model)

    def grams_per_wh(self, times: np.ndarray | None) -> np.ndarray:
        return self.grid.at(self.regions, times).take(self.region, axis=1) * (self.pue / 1000)

    def estimates(self, forecast: Forecast, queries: Queries) -> Estimates:
        carbon = self.spread(forecast.energy_wh) * self.grams_per_wh(queries.timestamp)
        mean, allowed = self.grid.mean(self.regions), None
        if (cached := self._unit)[0] != mean.tolist():
            cached = self._unit = mean.tolist(), self._unit_g(mean, self._allowed(None))
        unit: np.ndarray | float = cached[1]
        if queries.allowed_regions is not None:
            # Were the price still relative to a clean region that is barred, it would cost accuracy.
            masks = {names: self._allowed(names) for names in set(queries.allowed_regions)}
            units = {names: self._unit_g(mean, mask) for names, mask in masks.items()}
            allowed = np.array([masks[names] for names in queries.allowed_regions])
            unit = np.array([[units[names]] for names in queries.allowed_regions])
        p, latency = self.spread(forecast.p), self.latency_ms(forecast.latency_ms)
        return Estimates(self, p, latency, carbon, unit, allowed, queries.dataset)

    def _unit_g(self, mean: np.ndarray, allowed: np.ndarray) -> float:
        cleanest = np.full(len(self.pool), np.inf)
        np.minimum.at(cleanest, self.model[allowed], mean[self.region[allowed]])
        return self.reference_wh * self.pue / 1000 * float(cleanest[cleanest < np.inf].max()) + 1e-30

    def _allowed(self, names: tuple[str, ...] | None) -> np.ndarray:
        zones = self.zones if names is None else set(map(zone_of, names))
        mask = [zone in zones for zone in self.zones]
        if not any(mask):
            raise GarError(
                f"No model runs in the allowed regions {list(names or ())}. "
                f"This router has: {', '.join(self.regions)}."
            )
        return np.array(mask)[self.region]
