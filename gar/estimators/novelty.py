"""How far a query lies from those that the estimators learnt from."""

from typing import Self
from warnings import catch_warnings

import numpy as np

from gar._utils.rows import min_in_row, sum_in_row
from gar.data import Queries
from gar.estimators.regression import standardised

CLUSTERS = 16
MAX_ROWS = 5000
RIDGE = 0.1  # of the mean variance, so that no direction in which the log hardly varies decides alone
LEAST_SPREAD = 0.02  # of each term of the score, for logs whose prompts all look the same


class NoveltyEstimator:
    """The log of the Mahalanobis distance to the nearest cluster of the log's queries, standardised.

    It sees no outcome. The score has no unit, so a policy sets its threshold on held-out queries.
    """

    def fit(self, queries: Queries, outline: int | None = None) -> Self:
        """For text, only the first `outline` features after the tags are clustered.

        The last of those, the share of unknown words, is also added to the score.
        """
        from scipy.cluster.vq import kmeans2

        assert queries.features is not None
        all_X = queries.features[:: -(-len(queries) // MAX_ROWS)].astype(float)
        columns = np.arange(all_X.shape[1])[queries.tag_columns :][:outline]
        X, centre, scale = standardised(all_X[:, columns], queries.weighted)
        count = min(CLUSTERS, len(X) // 30 + 1, len(np.unique(X.round(6) @ np.linspace(1, 2, X.shape[1]))))
        with catch_warnings(action="ignore"):  # of a cluster that ends up empty
            means, cluster = kmeans2(X, count, iter=10, minit="++", seed=0)
        within = X - means[cluster]
        covariance = within.T @ within / len(X)
        covariance += np.eye(len(columns)) * (RIDGE * covariance.diagonal().mean() + 1e-6)
        whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T

        # One product gives each query's whitened features, their cross terms with the centres, and the rest.
        centres = (means + centre / scale) @ whiten
        self.weights_ = np.zeros((all_X.shape[1], len(columns) + len(centres) + 1))
        self.weights_[columns, :-1] = (
            whiten / scale[:, None] @ np.hstack([np.eye(len(columns)), -2 * centres.T])
        )
        if outline is not None:
            self.weights_[columns[-1], -1] = 1 / max(all_X[:, columns[-1]].std(), LEAST_SPREAD)
        self.offsets_ = 1 + (centres * centres).sum(axis=1)
        distance, rest = self._terms(all_X)
        self.scale_ = np.array(1 / max(distance.std(), LEAST_SPREAD))
        self.bias_ = np.array(-np.median(distance * self.scale_ + rest))  # so that two fits score alike
        return self

    def predict(self, queries: Queries) -> np.ndarray:
        """A score for each query. The higher, the less like the log."""
        assert queries.features is not None
        return self.score(queries.features.dot(self.weights_) + self.intercepts(self.bias_))

    def intercepts(self, bias: np.ndarray | float) -> np.ndarray:
        """What is added to the product of the features and `weights_`."""
        return np.r_[np.zeros(self.weights_.shape[1] - len(self.offsets_) - 1), self.offsets_, bias]

    def score(self, Y: np.ndarray) -> np.ndarray:
        """From that sum."""
        return self._distance(Y) * self.scale_ + Y[:, -1]

    def _terms(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        Y = X.dot(self.weights_) + self.intercepts(0.0)
        return self._distance(Y), Y[:, -1]

    def _distance(self, Y: np.ndarray) -> np.ndarray:
        Z = Y[:, : (cut := -1 - len(self.offsets_))]
        return np.log(min_in_row(Y[:, cut:-1]) + sum_in_row(Z * Z))
