"""All the estimators at once: what each model is expected to do with each query."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, isnan
from typing import NamedTuple

import numpy as np

from gar.errors import GarError
from gar.estimators import AccuracyEstimator, CarbonEstimator, LatencyEstimator, LengthEstimator
from gar.features import CHUNK, TextFeatures
from gar.pool import ModelPool
from gar.queries import Queries


class Forecast(NamedTuple):
    """Arrays of shape (queries, models). `latency_ms` is the p95, and NaN where nothing is known of it."""

    p: np.ndarray
    latency_ms: np.ndarray
    energy_wh: np.ndarray
    tokens: np.ndarray

    def rows(self, rows: np.ndarray | slice) -> "Forecast":
        return Forecast(*(column[rows] for column in self))

    @staticmethod
    def join(parts: Sequence["Forecast"]) -> "Forecast":
        return Forecast(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


@dataclass
class Forecaster:
    """Fitted estimators for one pool. With `features` it reads prompts; with `length` it needs no tokens."""

    pool: ModelPool
    accuracy: AccuracyEstimator
    latency: LatencyEstimator | None
    carbon: CarbonEstimator
    length: LengthEstimator | None = None
    features: TextFeatures | None = None

    def __post_init__(self) -> None:
        for estimator in (self.accuracy, self.latency, self.length):
            if estimator is not None and estimator.pool.names != self.pool.names:
                raise GarError(
                    f"{type(estimator).__name__} was built for the models {list(estimator.pool.names)}, and "
                    f"the pool has {list(self.pool.names)}. Build both on the same pool."
                )

    def predict(self, queries: Queries) -> Forecast:
        if queries.n > CHUNK:  # so that the features of a long workload never sit in memory together
            return Forecast.join([self.predict(chunk) for chunk in queries.chunks(CHUNK)])
        if queries.n == 0:
            return Forecast(*np.empty((4, 0, len(self.pool))))
        if queries.features is None and self.features is not None:
            queries = self.features.transform(queries)
        elif queries.features is not None and queries.features.dtype != np.float64:  # once, not in each
            queries = queries.replace(features=queries.features.astype(np.float64))
        p = self.accuracy.predict(queries)
        if p.shape != (queries.n, len(self.pool.names)):
            raise GarError(f"The accuracy estimates have shape {p.shape}. It should be (queries, models).")
        latency = np.full(p.shape, np.nan) if self.latency is None else self.latency.predict(queries)
        if self.latency is not None and (latency.shape != p.shape or isnan(np.vdot(latency, latency))):
            raise GarError("The latency estimates hold NaN, or their shape is not (queries, models).")
        given = queries.estimated_tokens
        if self.length is not None:
            tokens = self.length.predict(queries)
            if given is not None:  # the caller knows better, and a longer answer takes longer
                latency = latency * np.fmax(given[:, None] / tokens, 1)
                tokens = np.where(np.isnan(given)[:, None], tokens, given[:, None])
        elif given is not None:
            tokens = given[:, None].repeat(p.shape[1], axis=1)
        else:
            raise GarError("The query has no estimated_tokens. Give it, or let gar.fit learn to predict it.")
        energy = self.carbon.energy_wh(self.pool, queries, tokens)
        if not isfinite(np.vdot(p, energy)):
            raise GarError(
                "An estimate of accuracy or energy is NaN or infinite. Check that every query has "
                "estimated_tokens, and features like those that the estimators were fitted on."
            )
        return Forecast(p, latency, energy, tokens)
