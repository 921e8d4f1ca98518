"""The pipeline of estimators: features, then accuracy, latency, length and energy."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gar._utils import GarError
from gar._utils.rows import all_true, any_true
from gar.data import Log, ModelPool, Queries
from gar.estimators.accuracy import LogisticAccuracyEstimator, SharedAccuracyEstimator
from gar.estimators.base import (
    AccuracyEstimator,
    CarbonEstimator,
    LatencyEstimator,
    LengthEstimator,
    LinearCarbonEstimator,
)
from gar.estimators.features import CHUNK, EmbeddingFeatures, Features
from gar.estimators.fused import Fused, Outputs
from gar.estimators.judge import Judge
from gar.estimators.latency import QuantileLatencyEstimator
from gar.estimators.length import SharedLengthEstimator
from gar.estimators.novelty import NoveltyEstimator
from gar.estimators.text import OUTLINE, TextFeatures

_FLOAT = np.dtype(float)
_NOT_FINITE = (
    "An estimate of accuracy or energy is NaN or infinite. Check that every query has "
    "estimated_tokens, and features like those that the estimators were fitted on."
)


class Prediction(NamedTuple):
    """Arrays of shape (queries, models). `latency_ms` is the p95, and NaN where nothing is known of it."""

    p: np.ndarray
    latency_ms: np.ndarray
    energy_wh: np.ndarray
    tokens: np.ndarray
    novelty: np.ndarray | None = None  # (queries,): how unlike the log each one is
    own_latency_ms: np.ndarray | None = None  # these three as they would be without `estimated_tokens`,
    own_energy_wh: np.ndarray | None = None  # or None if those changed nothing
    own_tokens: np.ndarray | None = None

    def rows(self, rows: np.ndarray | slice) -> "Prediction":
        return Prediction._make(None if column is None else column[rows] for column in self)

    @classmethod
    def join(cls, parts: Sequence["Prediction"]) -> "Prediction":
        return cls._make(None if c[0] is None else np.concatenate(c) for c in zip(*parts, strict=True))


@dataclass(frozen=True)
class Predictor:
    """Says which estimators to fit; `fit` gives a copy that holds them fitted, and has a `pool`.

    Each step is a class of `gar.estimators`, or an instance to copy. `accuracy` may also be a scikit-learn
    classifier, `latency` a scikit-learn quantile regressor, and `features` a function from a list of prompts
    to their embeddings. With `latency=None`, none is predicted, which is quicker where no limit is set.
    """

    accuracy: Any = SharedAccuracyEstimator
    latency: Any = QuantileLatencyEstimator
    length: Any = SharedLengthEstimator
    features: Any = TextFeatures
    carbon: CarbonEstimator = LinearCarbonEstimator()
    pool: ModelPool | None = None
    novelty: NoveltyEstimator | None = None  # `fit` adds it
    judge: Judge | None = None  # a cascade's router has one, which is fitted on the out-of-fold predictions

    def __post_init__(self) -> None:
        for estimator in (self.accuracy, self.latency, self.length):
            if self.pool and estimator is not None and estimator.pool.names != self.pool.names:
                raise GarError(
                    f"{type(estimator).__name__} was built for the models {list(estimator.pool.names)}, and "
                    f"the pool has {list(self.pool.names)}. Build both on the same pool."
                )

    def parse(self, log: Log) -> Log:
        """The log with its prompts read or embedded now, so that no fold does it again."""
        features = self._features(log.queries)
        return log if features is None else log.replace(queries=features.parse(log.queries))

    def fit(self, log: Log, pool: ModelPool) -> "Predictor":
        """Fit on a prepared log."""
        accuracy = _unfitted(self.accuracy, AccuracyEstimator, pool)
        length = _unfitted(self.length, LengthEstimator, pool)
        latency = None if self.latency is None else _unfitted(self.latency, LatencyEstimator, pool)
        queries, features = log.queries.replace(estimated_tokens=None), self._features(log.queries)
        if features is not None:
            queries = features.fit_transform(queries)
        _fit_accuracy(accuracy, queries, log)
        if latency is not None and log.knows_latency:
            latency.fit(queries, log.latency_ms)
        else:
            latency = None
        length.fit(queries, log.output_tokens)
        novelty, reads = None, getattr(features, "reads_text_", True)
        if reads and queries.features is not None and queries.features.shape[1]:
            novelty = NoveltyEstimator().fit(queries, OUTLINE if isinstance(features, TextFeatures) else None)
        return Predictor(accuracy, latency, length, features, self.carbon, pool, novelty)

    def with_accuracy(self, accuracy: Any, log: Log) -> "Predictor":
        """This fitted predictor with another estimator of accuracy, fitted here on the same features."""
        assert self.pool is not None
        queries = log.queries.replace(estimated_tokens=None)
        queries = queries if self.features is None else self.features.transform(queries)
        return replace(
            self, accuracy=_fit_accuracy(_unfitted(accuracy, AccuracyEstimator, self.pool), queries, log)
        )

    def predict_both(self, queries: Queries) -> tuple[Prediction, Prediction | None]:
        """The prediction and, if the queries have dataset tags, what it would be without them."""
        reads = self.features is not None and queries.features is None
        queries = self.features.transform(queries) if reads else queries
        if queries.dataset is None:
            return self.predict(queries), None
        bare = self.features.without_tags(queries) if reads else queries.replace(dataset=None)
        return self.predict(queries), self.predict(bare)

    def predict(self, queries: Queries) -> Prediction:
        if self.pool is None:
            raise GarError("This Predictor is not fitted. Use the copy that its fit() gives.")
        if queries.n > CHUNK:  # so that the features of a long workload never sit in memory together
            return Prediction.join([self.predict(chunk) for chunk in queries.chunks(CHUNK)])
        if queries.n == 0:
            return Prediction(*np.empty((4, 0, len(self.pool))))
        if queries.features is None and self.features is not None:
            queries = self.features.transform(queries)
        elif queries.features is not None and queries.features.dtype != _FLOAT:  # once, not in each
            queries = queries.replace(features=queries.features.astype(np.float64))
        p, latency, tokens, novelty = self._together(queries) or self._apart(queries, len(self.pool.names))
        latency = np.full(p.shape, np.nan) if latency is None else latency
        given = queries.estimated_tokens
        own: tuple[np.ndarray, ...] = ()
        if tokens is not None:
            if given is not None:  # the caller knows better, and a longer answer takes longer
                own = latency, self.carbon.energy_wh(self.pool, queries, tokens), tokens
                latency = latency * np.fmax(given[:, None] / tokens, 1)
                tokens = np.where(np.isnan(given)[:, None], tokens, given[:, None])
        elif given is not None:
            tokens = given.repeat(p.shape[1]).reshape(p.shape)
        else:
            raise GarError("The query has no estimated_tokens. Give it, or let gar.fit learn to predict it.")
        energy = self.carbon.energy_wh(self.pool, queries, tokens)
        if not all_true(np.isfinite(energy)):
            raise GarError(_NOT_FINITE)
        return Prediction(p, latency, energy, tokens, novelty, *own)

    def _together(self, queries: Queries) -> Outputs | None:
        """From one matrix product. None if that cannot be had, or if something is amiss."""
        if (fused := self._fused) is not None and fused.is_stale():
            fused = vars(self)["_fused"] = Fused.of(self.accuracy, self.latency, self.length, self.novelty)
        return None if fused is None else fused.predict(queries)

    def _apart(self, queries: Queries, models: int) -> Outputs:
        """From each estimator in turn, which may be the user's own."""
        p = self.accuracy.predict(queries)
        if p.shape != (queries.n, models):
            raise GarError(f"The accuracy estimates have shape {p.shape}. It should be (queries, models).")
        latency = None if self.latency is None else self.latency.predict(queries)
        if latency is not None and (latency.shape != p.shape or any_true(np.isnan(latency))):
            raise GarError("The latency estimates hold NaN, or their shape is not (queries, models).")
        if not all_true(np.isfinite(p)):
            raise GarError(_NOT_FINITE)
        tokens = None if self.length is None else self.length.predict(queries)
        return p, latency, tokens, None if self.novelty is None else self.novelty.predict(queries)

    @cached_property
    def _fused(self) -> Fused | None:
        return Fused.of(self.accuracy, self.latency, self.length, self.novelty)

    def _features(self, queries: Queries) -> Features | None:
        """Unfitted features, or None for queries that come with their own."""
        given = self.features
        if queries.features is not None:
            if given not in (TextFeatures, None):
                raise GarError("The log's queries have features of their own. Drop them, or the option.")
            return None
        if isinstance(given, type) and issubclass(given, Features):
            return given()
        if isinstance(given, Features):
            return copy(given)
        if not callable(given):
            raise GarError(f"features is {given!r:.60}. Give a function from a list of prompts to an array.")
        return EmbeddingFeatures(given)


def _fit_accuracy(estimator: AccuracyEstimator, queries: Queries, log: Log) -> AccuracyEstimator:
    estimator.fit(queries, log.correct)
    if isinstance(estimator, LogisticAccuracyEstimator):
        estimator.calibrate_temperature(queries, log.correct)
    return estimator


def _unfitted(given: Any, kind: Any, pool: ModelPool) -> Any:
    """A new estimator of this `kind`, from whatever the user gave for it."""
    made = given
    if isinstance(given, kind):
        made = deepcopy(given)
        made.pool = pool
    elif hasattr(given, "__sklearn_tags__") and not (isinstance(given, type) and issubclass(given, kind)):
        from sklearn.base import is_classifier, is_regressor

        made = given() if isinstance(given, type) else given
        if kind is AccuracyEstimator and is_classifier(made):
            made = LogisticAccuracyEstimator(pool, classifier=made)
        elif kind is LatencyEstimator and is_regressor(made):
            made = QuantileLatencyEstimator(pool, regressor=made)
    elif callable(given):
        made = given(pool)
    if not isinstance(made, kind):
        role = kind.__name__.removesuffix("Estimator").lower()
        also = {"accuracy": " or a scikit-learn classifier", "latency": " or a scikit-learn regressor"}
        raise GarError(
            f"{role}_estimator is {given!r:.60}. "
            f"Give a subclass of gar.estimators.{kind.__name__}{also.get(role, '')}."
        )
    return made
