"""An estimator of how long each model's answer will be."""

from typing import Self

import numpy as np

from gar.data import Queries, QueriesLike
from gar.estimators.base import LengthEstimator, LogLinear, PerModel
from gar.estimators.regression import POISSON
from gar.estimators.sharing import shared_glm, shared_scores


class SharedLengthEstimator(LengthEstimator):
    """The mean answer length, which is what carbon follows, from data with a heavy tail.

    A few runaway answers would swamp a regression on lengths, and one on their logarithms would miss them.
    So scores are learnt from the logarithm and the square root, and a Poisson regression, whose
    predictions add up to the real total, turns the scores into a mean.
    """

    def fit(self, queries: QueriesLike, tokens: PerModel) -> Self:
        queries = Queries.of(queries)
        X, Y = self._training_set(queries, tokens, "token counts")
        mean = np.nanmean(Y, axis=0).clip(1e-6)
        ratio = (Y / mean).clip(1e-6)
        # A model with erratic lengths says less for each answer, so its own terms are shrunk more.
        weight = 1 / np.nanvar(ratio, axis=0).clip(0.05)
        scores = shared_scores(
            X, queries.tag_columns, [np.log(ratio + 0.08), 2 * np.sqrt(ratio)], queries.weighted
        )
        self.weights_, bias = shared_glm(POISSON, X, queries.tag_columns, ratio, scores, 1.0, weight)
        self.bias_ = bias + np.log(mean)
        self.longest_ = np.log(np.nanmax(Y, axis=0).clip(1e-6))
        return self

    def predict(self, queries: QueriesLike) -> np.ndarray:
        X = self._features(Queries.of(queries))
        return self.log_linear()(X)

    def log_linear(self) -> LogLinear:
        return LogLinear(self.weights_, self.bias_, self.longest_)
