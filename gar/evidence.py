"""Fitting estimators to a log, and forecasts for queries that the estimators did not see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gar.accuracy import LogisticAccuracyEstimator, SharedAccuracyEstimator
from gar.carbon import LinearCarbonEstimator
from gar.choices import Choices
from gar.errors import GarError
from gar.estimators import AccuracyEstimator, LatencyEstimator
from gar.features import TextFeatures
from gar.forecast import Forecast, Forecaster
from gar.grid import Grid
from gar.latency import QuantileLatencyEstimator
from gar.length import SharedLengthEstimator
from gar.log import Log
from gar.pool import ModelPool
from gar.replay import Workload
from gar.settings import GarSettings

FOLDS = 5

Progress = Callable[[int, int], None]  # called with (steps done, steps in all)


@dataclass(frozen=True)
class Recipe:
    """Which estimators to fit. Each is a function from a pool to an unfitted estimator, such as a class.

    With `latency=None`, no latency is predicted, which is quicker where no limit is set.
    """

    accuracy: Callable[[ModelPool], AccuracyEstimator] = SharedAccuracyEstimator
    latency: Callable[[ModelPool], LatencyEstimator] | None = QuantileLatencyEstimator

    def fit(self, log: Log, pool: ModelPool) -> Forecaster:
        """Fit on a prepared log."""
        queries, features = log.queries.replace(estimated_tokens=None), None
        if queries.features is None:
            features = TextFeatures()
            queries = features.fit_transform(queries)
        accuracy = self.accuracy(pool).fit(queries, log.correct)
        if isinstance(accuracy, LogisticAccuracyEstimator):
            accuracy.calibrate_temperature(queries, log.correct)
        latency = None
        if self.latency is not None and log.knows_latency:
            latency = self.latency(pool).fit(queries, log.latency_ms)
        length = SharedLengthEstimator(pool).fit(queries, log.output_tokens)
        return Forecaster(pool, accuracy, latency, LinearCarbonEstimator(), length, features)


OURS = Recipe()
PAPER = Recipe(LogisticAccuracyEstimator)


@dataclass(frozen=True)
class Evidence:
    """Queries that every model answered, with forecasts from estimators that never saw those queries.

    It holds all that is slow to compute. Settings, regions and the grid can still change.
    """

    log: Log
    pool: ModelPool
    grid: Grid
    reference_wh: float
    forecast: Forecast
    untagged: Forecast | None = None  # the same, had the queries come with no dataset tag

    @classmethod
    def held_out(cls, forecaster: Forecaster, log: Log, grid: Grid, reference_wh: float) -> Self:
        """The forecasts of a fitted `forecaster` for a prepared log that it has not seen."""
        log = log[log.complete]
        reader = forecaster.features
        queries = log.queries if reader is None else reader.transform(log.queries)
        forecast, untagged = forecaster.predict(queries), None
        if queries.dataset is not None:
            bare = queries.replace(dataset=None) if reader is None else reader.without_tags(queries)
            untagged = forecaster.predict(bare)
        return cls(log, forecaster.pool, grid, reference_wh, forecast, untagged)

    @classmethod
    def cross_fit(
        cls,
        log: Log,
        pool: ModelPool,
        grid: Grid,
        recipe: Recipe = OURS,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> Self:
        """Out-of-fold forecasts for a whole prepared log. Features too are refitted for each fold."""
        fold, parts, reference = folds(log, seed), [], reference_wh(log)
        for k in range(FOLDS):
            parts.append(cls.held_out(recipe.fit(log[fold != k], pool), log[fold == k], grid, reference))
            if progress is not None:
                progress(k + 1, FOLDS)
        back = np.argsort(np.argsort(fold[log.complete], kind="stable"))
        forecast = Forecast.join([part.forecast for part in parts]).rows(back)
        plain = [part.untagged for part in parts if part.untagged is not None]
        untagged = Forecast.join(plain).rows(back) if plain else None
        return cls(log[log.complete], pool, grid, reference, forecast, untagged)

    def workload(
        self, settings: GarSettings | None = None, tags: bool = True, hourly: bool = True
    ) -> Workload:
        """Ready to replay. Requests can be stripped of their dataset tags, or of their times."""
        settings = settings or GarSettings()
        if settings.latency_ms is not None and np.isnan(self.forecast.latency_ms).any():
            raise GarError(
                "The latency limit cannot be checked, since latency is not known for every model. Add "
                "latency_ms to the log or ms_per_token to the pool, or set no limit."
            )
        log = self.log if hourly else self.log.replace(queries=self.log.queries.replace(timestamp=None))
        choices = Choices(self.pool, settings, self.grid, self.reference_wh)
        if tags or self.untagged is None:
            return Workload.of(log, self.forecast, choices)
        return Workload.of(log, self.untagged, choices).believing(dataset=None)

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def __len__(self) -> int:
        return len(self.log)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        untagged = None if self.untagged is None else self.untagged.rows(rows)
        return replace(self, log=self.log[rows], forecast=self.forecast.rows(rows), untagged=untagged)

    def __repr__(self) -> str:
        return f"Evidence({len(self):,} queries, {len(self.pool)} models)"


@dataclass(frozen=True)
class Trial:
    """An honest experiment: tune on `train`, then score on `test`, which nothing was fitted or tuned on."""

    forecaster: Forecaster
    train: Evidence
    test: Evidence

    @classmethod
    def of(cls, train: Log, test: Log, pool: ModelPool, grid: Grid, recipe: Recipe = OURS) -> Self:
        evidence, forecaster = Evidence.cross_fit(train, pool, grid, recipe), recipe.fit(train, pool)
        return cls(forecaster, evidence, Evidence.held_out(forecaster, test, grid, evidence.reference_wh))

    def __repr__(self) -> str:
        return f"Trial({len(self.train):,} queries to tune on, {len(self.test):,} held out)"


def folds(log: Log, seed: int = 0, count: int = FOLDS) -> np.ndarray:
    """A random fold for each query. Each fold gets its share of the queries that every model answered."""
    order = np.random.default_rng([seed, 1]).permutation(len(log))
    fold = np.empty(len(log), dtype=int)
    fold[order[np.argsort(~log.complete[order], kind="stable")]] = np.arange(len(log)) % count
    return fold


def reference_wh(log: Log) -> float:
    """The mean energy of the hungriest model."""
    return float(np.nanmean(log.energy_wh, axis=0).max())
