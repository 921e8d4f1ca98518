"""The models that a router chooses from, and where they run."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any, Self

from gar.energy import MEASURED
from gar.errors import GarError, suggest
from gar.files import StrPath
from gar.regions import zone_of


@dataclass(frozen=True)
class ModelMetadata:
    """One model. In a router's pick, `regions` holds only the region that was picked."""

    name: str
    params_b: float
    regions: tuple[str, ...]
    joules_per_token: float
    joules_per_request: float = 0.0
    joules_per_input_token: float = 0.0
    ms_per_token: float | None = None
    energy_source: str = "your figures"

    def __post_init__(self) -> None:
        regions = (self.regions,) if isinstance(self.regions, str) else tuple(self.regions)
        object.__setattr__(self, "regions", regions)
        if not regions or len(set(map(zone_of, regions))) < len(regions):
            raise GarError(f"{self.name} has the regions {list(regions)}. List at least one, each once.")
        for field, value in vars(self).items():
            if isinstance(value, int | float) and not (isfinite(value) and value >= 0):
                raise GarError(f"{field} of {self.name} is {value}. Give a finite number, 0 or more.")

    @property
    def region(self) -> str:
        """The first region listed: where the model runs when nothing chooses a place."""
        return self.regions[0]

    @classmethod
    def measured(cls, name: str, regions: Iterable[str], batch: int, like: str | None = None) -> Self:
        """A model with the measured figures of `like`, or else of `name`."""
        row = MEASURED[like or name]
        joules, ms = row.by_batch[batch]
        source = f"ML.ENERGY v2, H100, batch {batch}, GPU only"
        return cls(name, row.params_b, tuple(regions), joules, ms_per_token=ms, energy_source=source)


@dataclass(frozen=True)
class Region:
    """What a region adds to each request's latency, and the most traffic that it may get."""

    name: str
    latency_ms: float = 0.0
    max_share: float = 1.0


class ModelPool:
    """The models, in the order that every (queries, models) array follows.

    A *choice* is a model in one of its regions. `choices` lists them model by model.

    >>> pool = ModelPool.default()
    >>> len(pool), pool.largest.name, pool.largest.region
    (5, 'llama-3.1-70b', 'us-east-1')
    """

    def __init__(
        self, models: Iterable[ModelMetadata], pue: float = 1.0, regions: Iterable[Region] = ()
    ) -> None:
        self.models = tuple(models)
        self.pue = pue
        self.regions = tuple(regions)
        self.names = tuple(model.name for model in self.models)
        self.choices = tuple(replace(m, regions=(r,)) for m in self.models for r in m.regions)
        if not self.models:
            raise GarError("The pool is empty. Give it at least one model.")
        if twice := [name for name in self.names if self.names.count(name) > 1]:
            raise GarError(f"The pool lists {twice[0]!r} twice. List it once, with all its regions.")
        if not 1 <= pue <= 10:
            raise GarError(f"pue is {pue}. It is total power over IT power, from 1 to 10.")

    @classmethod
    def default(cls) -> Self:
        """Five open models of 7B to 70B, spread over US and European regions."""
        homes = {
            "mistral-7b": "eu-west-1",
            "llama-3.1-8b": "eu-central-1",
            "phi-3-medium": "us-east-1",
            "gemma-2-27b": "us-west-1",
            "llama-3.1-70b": "us-east-1",
        }
        return cls(ModelMetadata.measured(name, [region], batch=64) for name, region in homes.items())

    @classmethod
    def from_file(cls, path: StrPath) -> Self:
        """The pool that a TOML file describes. See docs/pools.md."""
        from gar.pool_file import read_pool  # it builds on this module, and loads pydantic

        pool = read_pool(path)
        return cls(pool.models, pool.pue, pool.regions)

    def with_models(self, changes: Mapping[str, Mapping[str, Any]]) -> Self:
        """A copy, with new values for some fields of some models."""
        return type(self)((replace(m, **changes.get(m.name, {})) for m in self), self.pue, self.regions)

    def placed(self, *regions: str) -> Self:
        """A copy in which every model runs in all of these regions."""
        return self.with_models({name: {"regions": regions} for name in self.names})

    def uncapped(self) -> Self:
        """A copy in which any region may take all the traffic."""
        return type(self)(self, self.pue, [replace(region, max_share=1.0) for region in self.regions])

    def caps(self, overrides: Mapping[str, float]) -> dict[str, float]:
        """The most traffic for each zone that has a `Region`, or a share in `overrides`, which wins."""
        shares = [*((region.name, region.max_share) for region in self.regions), *overrides.items()]
        return {zone_of(name): share for name, share in shares}

    @property
    def region_names(self) -> tuple[str, ...]:
        """Each region that a model runs in, once, in the order of `choices`."""
        return tuple(dict.fromkeys(choice.region for choice in self.choices))

    @property
    def largest(self) -> ModelMetadata:
        return max(self.models, key=lambda model: model.params_b)

    @property
    def smallest(self) -> ModelMetadata:
        return min(self.models, key=lambda model: model.params_b)

    def __getitem__(self, key: str | int) -> ModelMetadata:
        if isinstance(key, str) and key not in self.names:
            raise GarError(f"The pool has no model {key!r}. {suggest(key, self.names)}")
        return self.models[self.names.index(key) if isinstance(key, str) else key]

    def __iter__(self) -> Iterator[ModelMetadata]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelPool) and vars(self) == vars(other)

    def __repr__(self) -> str:
        models = (model.name + " in " + "/".join(model.regions) for model in self)
        return f"ModelPool({', '.join(models)})"
