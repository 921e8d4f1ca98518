"""The choices that a router has, what runs today in its place, and estimates from a prediction."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from gar._utils import GarError
from gar.data import ModelMetadata, ModelPool, Queries
from gar.data.billing import no_price
from gar.estimators.predictor import Prediction
from gar.grid import Grid
from gar.grid.waiting import plan, present
from gar.policies.allowed import restrict
from gar.policies.estimates import Estimates
from gar.policies.siting import Siting
from gar.policies.today import Mix


class Choices(Siting):
    """The pool's models in the regions that may be used, on a grid.

    Savings and the bill are counted against today's `mix`. That is the `baseline`, which is a model or
    shares; else what a log says was `served`; else always-largest.
    """

    def __init__(
        self,
        pool: ModelPool,
        grid: Grid,
        reference_wh: float,
        pue: float | None = None,
        regions: Sequence[str] | None = None,
        region_caps: Mapping[str, float] | None = None,
        baseline: str | Mapping[str, float] | None = None,
        served: Mix | None = None,
    ) -> None:
        super().__init__(pool, grid, reference_wh, pue, regions, region_caps)
        self.served, self._stated = served, Mix.of(baseline, pool) if baseline else served

    @cached_property
    def largest(self) -> ModelMetadata:
        """Always-largest: the largest model, in its first region.

        It stands for life without a router, so no limit on regions moves it. Only a region that is out of
        use and has no known intensity is passed over.
        """
        for choice in sorted(self.pool.choices, key=lambda choice: -choice.params_b):
            with suppress(GarError):
                self.grid.mean(choice.regions)
                break
        return choice

    @cached_property
    def mix(self) -> Mix:
        return self._stated or Mix({self.largest.name: 1.0})

    @cached_property
    def today_models(self) -> tuple[ModelMetadata, ...]:
        """Those of the `mix`, each in its first region."""
        homes = {choice.name: choice for choice in reversed(self.pool.choices)}
        return tuple(homes[name] for name in self._stated.shares) if self._stated else (self.largest,)

    @property
    def today(self) -> ModelMetadata:
        """The one with the largest share."""
        return self.today_models[0]

    @cached_property
    def today_shares(self) -> np.ndarray:
        """The share of today's requests, for each model of the pool."""
        return np.array([self.mix.shares.get(name, 0.0) for name in self.pool.names])

    @property
    def today_name(self) -> str:
        return self.mix.in_words()

    @property
    def today_placed(self) -> str:
        return self.mix.in_words({one.name: f"{one.name} in {one.region}" for one in self.today_models})

    def is_today(self, name: str) -> bool:
        """Whether this one model is all of today."""
        return len(self.today_models) == 1 and name == self.today.name

    @cached_property
    def not_today(self) -> np.ndarray:
        """A mask of the choices whose model is not all of today."""
        return np.array([not self.is_today(item.name) for item in self.items])

    @cached_property
    def _today(self) -> tuple[np.ndarray, tuple[str, ...], np.ndarray, np.ndarray]:
        """The columns and regions of today's models, and the weights on their Wh (as kWh) and bills."""
        mix, models = self.mix, self.today_models
        kwh = [(mix.energy or mix.shares)[one.name] * self.pue_in(one.region) / 1000 for one in models]
        usd = [(mix.usd or mix.shares)[one.name] for one in models]
        columns = [self.pool.names.index(one.name) for one in models]
        return np.array(columns), tuple(one.region for one in models), np.array(kwh), np.array(usd)

    def today_usd(self, usd_by_model: np.ndarray) -> np.ndarray:
        """What today is expected to bill for each query, given what each model of the pool would."""
        columns, _, _, weights = self._today
        return np.asarray(usd_by_model.take(columns, axis=1).dot(weights))

    def today_g(self, prediction: Prediction, queries: Queries) -> np.ndarray:
        """What today is expected to emit for each query. It does not wait."""
        columns, regions, kwh, _ = self._today
        if queries.deadline is None:
            intensity = self.grid.at(regions, queries.timestamp)
        else:
            intensity = present(self.grid, regions, queries)[1]
        return np.add.reduce(prediction.energy_wh.take(columns, axis=1) * (intensity * kwh), axis=1)

    def check_prices(self, policy: Any) -> None:
        used = {*self.mix.shares, *(item.name for item in self.items)}
        if policy.max_cost is not None and (unpriced := [n for n in self.pool.unpriced if n in used]):
            raise GarError(f"The limit on the bill cannot be checked. {no_price(unpriced)}")

    def estimates(
        self, prediction: Prediction, queries: Queries, available: np.ndarray | None = None
    ) -> Estimates:
        """`available` is a mask of the choices that may be used: one row for all queries, or one for each."""
        p, latency, energy_wh, tokens, novelty, own_latency, own_energy_wh, own_tokens = prediction
        if self._delayed or not self._one_each:
            p, latency, energy_wh = self.spread(p), self.latency_ms(latency), self.spread(energy_wh)
        planned = None if queries.deadline is None else plan(self.grid, self.regions, queries, latency)
        grams = self.grams_per_wh(queries.timestamp) if planned is None else self._metered(planned.intensity)
        e = Estimates(self, p, latency, energy_wh * grams, self.unit_g(), None, queries.dataset)
        if planned is not None:
            e.start, e.now, e.grams_per_wh = planned.start.take(self.region, axis=1), planned.now, grams
            e.at_once_g = energy_wh * self._metered(planned.at_once)
        e.own_energy_wh, e.novelty, e.max_tokens = energy_wh, novelty, queries.max_tokens
        e.time = queries.timestamp
        e.input_tokens, e.tokens, e.own_tokens = queries.prompt_tokens(), tokens, tokens
        if own_energy_wh is not None and own_latency is not None:
            e.own_energy_wh, e.own_latency_ms = self.spread(own_energy_wh), self.latency_ms(own_latency)
            e.own_tokens = own_tokens
        found = self.pool.abilities.obstacles(queries, e.input_tokens, tokens)
        if not (queries.allowed_regions is queries.allowed_models is available is found is None):
            restrict(e, queries, available, found)
        return e
