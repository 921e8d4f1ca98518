"""One abstract base class for each kind of estimate. The router knows only these."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from gar._utils import GarError, suggest
from gar.data import ModelPool, Queries, QueriesLike

# A dict from model name to one value for each query, or an array of shape (queries, models). Only the
# array may hold NaN, which marks a query that the model never met.
PerModel = Mapping[str, Any] | np.ndarray


class LogLinear(NamedTuple):
    """The exponential of a bounded linear function, with a column for each model. Our estimators are such."""

    weights: np.ndarray
    bias: np.ndarray
    most: np.ndarray

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.finish(X.dot(self.weights) + self.bias)

    def finish(self, linear: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(linear, self.most))


class LearnedEstimator(ABC):
    """Learns one number for each query and model, from features that are known before the call."""

    weights_: np.ndarray  # (features, models). Our estimators end in one matrix product, for speed.
    bias_: np.ndarray
    _edits = 0  # so that a copy of its weights can tell when it is out of date

    def __init__(self, pool: ModelPool) -> None:
        self.pool = pool

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        super().__setattr__("_edits", self._edits + 1)

    @abstractmethod
    def fit(self, queries: QueriesLike, values: PerModel, /) -> Self:
        """Learn from what each model really did."""

    @abstractmethod
    def predict(self, queries: QueriesLike) -> np.ndarray:
        """Estimates of shape (queries, models), in the pool's order."""

    def _training_set(
        self, queries: Queries, values: PerModel, what: str, most: float = np.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """Checked features of shape (n, features), and values of shape (n, models) from 0 to `most`."""
        if queries.features is None:
            raise GarError("The queries have no features. Give each Query some, or fit on prompts: gar.fit.")
        if not np.isfinite(queries.features).all():
            raise GarError("The features hold NaN or infinity. Fill those in, or drop their queries.")
        if not isinstance(values, np.ndarray):
            values = np.column_stack([_column(values, name, what, len(queries)) for name in self.pool.names])
        if values.shape != (shape := (len(queries), len(self.pool))):
            raise GarError(f"The {what} have shape {values.shape}. It should be (queries, models): {shape}.")
        for name, column in zip(self.pool.names, values.T, strict=True):
            if (bad := np.flatnonzero((column < 0) | (column > most) | np.isinf(column))).size:
                span = f"from 0 to {most:g}" if most < np.inf else "that are finite, and 0 or more"
                raise GarError(
                    f"The {what} of {name} hold {column[bad[0]]:g} at {bad[0]}. Give values {span}."
                )
            if np.isnan(column).all():
                raise GarError(f"There are no {what} for {name}. Evaluate it, or take it out of the pool.")
        return queries.features, values.astype(float)

    def _features(self, queries: Queries) -> np.ndarray:
        """The features, once it is sure that the estimator was fitted on ones like them."""
        if not hasattr(self, "weights_"):
            raise GarError(f"{type(self).__name__} is not fitted. Call its fit() first.")
        features = queries.features
        if features is None:
            raise GarError("The query has no features. To route text, build the router with gar.fit.")
        if features.shape[1] != len(self.weights_):
            raise GarError(
                f"The query's features have the wrong shape: {features.shape[1]} values, where "
                f"{type(self).__name__} was fitted on {len(self.weights_)}."
            )
        return features


class AccuracyEstimator(LearnedEstimator):
    """Predicts the probability that each model answers rightly."""


class LatencyEstimator(LearnedEstimator):
    """Predicts the 95th percentile of each model's time to the last token, in milliseconds."""


class LengthEstimator(LearnedEstimator):
    """Predicts the mean length of each model's answer, in tokens."""


class CarbonEstimator(ABC):
    """Gives a request's energy. Carbon is that, times the PUE and the intensity of the place and hour."""

    @abstractmethod
    def energy_wh(self, pool: ModelPool, queries: Queries, tokens: np.ndarray) -> np.ndarray:
        """Energy of shape (queries, models), for answers of `tokens`, which has that shape too."""


class LinearCarbonEstimator(CarbonEstimator):
    """The pool's own figures: alpha + beta * tokens, plus any term for the prompt. No training."""

    def energy_wh(self, pool: ModelPool, queries: Queries, tokens: np.ndarray) -> np.ndarray:
        return pool.energy_wh(queries, tokens)


def _column(values: Mapping[str, Any], name: str, what: str, n: int) -> np.ndarray:
    if name not in values:
        raise GarError(f"The {what} have no entry for the model {name!r}. {suggest(name, map(str, values))}")
    try:
        column = np.asarray(values[name], dtype=float)
    except (TypeError, ValueError):
        raise GarError(f"The {what} of {name} are not all numbers.") from None
    if column.shape != (n,):
        raise GarError(f"The {what} of {name} have shape {column.shape}. Give one for each of {n} queries.")
    if np.isnan(column).any():
        raise GarError(
            f"The {what} of {name} hold NaN at {np.isnan(column).argmax()}. Fill it in. If that model never "
            "met the query, pass one array of shape (queries, models), in which NaN means so."
        )
    return column
