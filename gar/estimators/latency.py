"""An estimator of each model's tail latency."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy

from gar._utils import GarError
from gar.data import ModelPool, Queries, QueriesLike
from gar.estimators.base import LatencyEstimator, LogLinear, PerModel
from gar.estimators.regression import Ridge, quantile_slopes, standardised

MAX_LINEAR_ROWS = 1_000  # two slopes need no more, and the other rows then make the coverage surer
MAX_ROWS = 20_000

Rows = Sequence[np.ndarray]  # for each model


class QuantileLatencyEstimator(LatencyEstimator):
    """A quantile regression for each model, conformalised on rows that it did not see.

    It works on the logarithm of latency, so heavy tails do no harm and no estimate is negative. The
    default is a linear one on two summaries of the features: the typical latency, and how far the slow
    answers exceed it. A scikit-learn quantile `regressor` can take its place, and gets the features
    themselves. `estimated_tokens` is one more feature, if every training query has it.
    """

    def __init__(self, pool: ModelPool, regressor: Any = None, quantile: float = 0.95) -> None:
        super().__init__(pool)
        self.regressor = regressor
        self.quantile = quantile

    def fit(self, queries: QueriesLike, latencies: PerModel) -> Self:
        if not 0 < self.quantile < 1:
            raise GarError(f"quantile is {self.quantile}. Give a share between 0 and 1, such as 0.95.")
        queries = Queries.of(queries)
        X, Y = self._training_set(queries, latencies, "latencies")
        tokens = queries.estimated_tokens
        self.uses_tokens_ = tokens is not None and bool(np.ptp(tokens) > 0)
        Z, Y = self._with_tokens(X, queries), np.log(Y.clip(1e-3))

        train, check = zip(*map(self._split, Y.T), strict=True)
        self.regressors_: dict[int, Any] = {}
        if self.regressor is None:
            weights, bias, predicted = self._fit_linear(Z, Y, train, queries.weighted)
        else:
            weights, bias = np.zeros((Z.shape[1], len(train))), np.zeros(len(train))
            predicted = self._fit_regressors(Z, Y, train, check)
        for model, rows in enumerate(check):
            bias[model] += conformal_quantile((Y[:, model] - predicted[:, model])[rows], self.quantile) + 1e-9
        self.bias_ = bias
        self.weights_, self.token_weights_ = weights[: X.shape[1]], weights[X.shape[1] :]
        return self

    def predict(self, queries: QueriesLike) -> np.ndarray:
        queries = Queries.of(queries)
        X = self._features(queries)
        return self.adjusted(self.log_linear()(X), queries)

    def log_linear(self) -> LogLinear:
        return LogLinear(self.weights_, self.bias_, np.full(len(self.bias_), np.inf))

    def adjusted(self, ms: np.ndarray, queries: Queries) -> np.ndarray:
        """The estimates of `log_linear`, changed in place by `estimated_tokens` and any `regressor`."""
        if self.uses_tokens_:
            ms *= np.exp(_log_tokens(queries) * self.token_weights_)
        for model, regressor in self.regressors_.items():
            ms[:, model] *= np.exp(regressor.predict(self._with_tokens(self._features(queries), queries)))
        return ms

    def _split(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One model's rows to fit on, and to conformalise on. Too few rows give just one figure."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(y)))
        cut = min(len(rows) // 3, MAX_LINEAR_ROWS) if self.regressor is None else len(rows) // 2
        return (rows[:0], rows) if cut < 10 else (rows[:cut][:MAX_ROWS], rows[cut:])

    def _fit_linear(
        self, Z: np.ndarray, Y: np.ndarray, train: Rows, weighted: bool
    ) -> tuple[np.ndarray, ...]:
        """Weights, their bias, and each row's held-out prediction."""
        centred, centre, scale = standardised(Z, weighted)
        ridge, departure = Ridge(centred), Y - np.nanmean(Y, axis=0)
        typical = ridge.fit(np.nan_to_num(departure))
        excess = np.nan_to_num(departure - typical.held_out).clip(0)
        tail = ridge.fit(excess - excess.mean(axis=0))

        cells = np.zeros((len(train), 4, max(map(len, train))))  # a model with fewer rows has padding
        for model, rows in enumerate(train):
            cells[model, :3, : len(rows)] = [one[rows, model] for one in (typical.held_out, tail.held_out, Y)]
            cells[model, 3, : len(rows)] = 1
        first, second = quantile_slopes(cells[:, :2], cells[:, 2], cells[:, 3], self.quantile).clip(0).T
        weights = (typical.weights * first + tail.weights * second) / scale[:, None]
        return weights, -centre @ weights, typical.held_out * first + tail.held_out * second

    def _fit_regressors(self, Z: np.ndarray, Y: np.ndarray, train: Rows, check: Rows) -> np.ndarray:
        """Their predictions of the rows to `check`."""
        from sklearn.base import clone

        predicted = np.zeros(Y.shape)
        for model, rows in enumerate(train):
            if len(rows):
                self.regressors_[model] = clone(self.regressor).fit(Z[rows], Y[rows, model])
                predicted[check[model], model] = self.regressors_[model].predict(Z[check[model]])
        return predicted

    def _with_tokens(self, X: np.ndarray, queries: Queries) -> np.ndarray:
        return np.hstack([X, _log_tokens(queries)]) if self.uses_tokens_ else X


def conformal_quantile(errors: np.ndarray, quantile: float) -> float:
    """The smallest error that, three times in four, is above that share of all future errors.

    The textbook rank is right on average, so half of all fits would cover too little. With fewer than 28
    errors, even the largest is not that sure to cover 95%.

    >>> conformal_quantile(np.arange(1.0, 101), 0.95)
    98.0
    """
    binomial_quantile = np.ceil(scipy.special.bdtrik(0.75, len(errors), quantile) - 1e-9)
    rank = min(int(binomial_quantile), len(errors) - 1)
    return float(np.partition(errors, rank)[rank])


def _log_tokens(queries: Queries) -> np.ndarray:
    if queries.estimated_tokens is None:
        raise GarError("The latency estimator was fitted with estimated_tokens, and the query has none.")
    return np.log1p(queries.estimated_tokens)[:, None]
