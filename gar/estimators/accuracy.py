"""Estimators of the chance that each model answers rightly."""

from typing import Any, Self

import numpy as np
import scipy

from gar._utils import GarError
from gar.data import ModelPool, Queries, QueriesLike
from gar.estimators.base import AccuracyEstimator, LogLinear, PerModel
from gar.estimators.regression import LOGISTIC, MOST_EXPONENT, Ridge, expit, logistic_weights, standardised
from gar.estimators.sharing import shared_glm, shared_scores

FOLDS = 5
SURE = 1e-6  # how near to 0 or 1 a probability may come


class LogisticAccuracyEstimator(AccuracyEstimator):
    """The paper's estimator: a logistic regression for each model, then temperature scaling.

    Its penalty is chosen on the training rows. Any scikit-learn `classifier` can take its place.
    Labels are true/false, or scores from 0 to 1.
    """

    _fitted_on: tuple[np.ndarray, np.ndarray] | None = None  # a saved router does not keep these

    def __init__(self, pool: ModelPool, classifier: Any = None) -> None:
        super().__init__(pool)
        self.classifier = classifier

    def fit(self, queries: QueriesLike, labels: PerModel) -> Self:
        queries = Queries.of(queries)
        X, Y = self._training_set(queries, labels, "labels", most=1)
        self._weighted = queries.weighted
        self._fitted_on = X, Y
        self.temperature_ = np.ones(len(self.pool))
        self._fit(X, Y)
        return self

    def calibrate_temperature(self, queries: QueriesLike, labels: PerModel) -> Self:
        """Set each model's temperature. A row that it was fitted on is scored by a fit that left it out."""
        from scipy.optimize import minimize_scalar

        queries = Queries.of(queries)
        logits = self._logits(self._features(queries))
        X, Y = self._training_set(queries, labels, "labels", most=1)
        if self._fitted_on is None:
            raise GarError("This estimator no longer holds its training rows. Fit it again, then calibrate.")
        if np.array_equal(X, self._fitted_on[0]):
            logits = self._out_of_fold_logits(*self._fitted_on)
        else:
            place = {hash(row.tobytes()): i for i, row in enumerate(self._fitted_on[0])}
            index = np.array([place.get(hash(row.tobytes()), -1) for row in X])
            if (index >= 0).any():
                logits[index >= 0] = self._out_of_fold_logits(*self._fitted_on)[index[index >= 0]]

        def loss(log_temperature: float, z: np.ndarray, y: np.ndarray) -> float:
            z = z / np.exp(log_temperature)
            # The last term holds T at 1 where the labels say nothing of it.
            return float((LOGISTIC.cumulant(z) - y * z).sum() + log_temperature**2 / 2)

        scored = ((z[seen], y[seen]) for z, y, seen in zip(logits.T, Y.T, ~np.isnan(Y.T), strict=True))
        self.temperature_ = np.exp([minimize_scalar(loss, bounds=(-3, 3), args=one).x for one in scored])
        return self

    def predict(self, queries: QueriesLike, calibrated: bool = True) -> np.ndarray:
        logits = self._logits(self._features(Queries.of(queries)))
        return expit(logits / self.temperature_ if calibrated else logits)

    def log_linear(self) -> LogLinear | None:
        """The odds against a right answer; None if a `classifier` gives them."""
        if self.classifiers_:
            return None
        return _against(self.weights_ / self.temperature_, self.bias_ / self.temperature_)

    def _logits(self, X: np.ndarray) -> np.ndarray:
        logits = X.dot(self.weights_) + self.bias_
        for model, classifier in self.classifiers_.items():
            if hasattr(classifier, "predict_proba"):
                logits[:, model] = scipy.special.logit(classifier.predict_proba(X)[:, 1].clip(SURE, 1 - SURE))
            else:
                logits[:, model] = classifier.decision_function(X)
        return logits

    def _fit(self, X: np.ndarray, Y: np.ndarray) -> None:
        rate = np.nansum(Y, axis=0) / (~np.isnan(Y)).sum(axis=0).clip(1)
        weights, bias = np.zeros((X.shape[1], len(rate))), scipy.special.logit(rate.clip(SURE, 1 - SURE))
        varies, classifiers = np.flatnonzero((rate > 0) & (rate < 1)), {}  # others are always right, or never
        if self.classifier is not None:
            classifiers = {model: self._classifier_for(X, Y[:, model]) for model in varies.tolist()}
        elif len(varies):
            Z, centre, scale = standardised(X, self._weighted)
            slopes, intercepts = logistic_weights(Ridge(Z), Y[:, varies])
            weights[:, varies], bias[varies] = slopes / scale[:, None], intercepts - centre / scale @ slopes
        self.classifiers_: dict[int, Any] = classifiers
        self.bias_, self.weights_ = bias, weights

    def _classifier_for(self, X: np.ndarray, y: np.ndarray) -> Any:
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        X, y = X[seen := ~np.isnan(y)], y[seen]
        rows, classes, weight = as_classes(y)
        if has_fit_parameter(self.classifier, "sample_weight") and (weight < 1).any():
            return clone(self.classifier).fit(X[rows], classes, sample_weight=weight)
        # A partial score becomes one class, drawn with that chance.
        return clone(self.classifier).fit(X, np.random.default_rng(0).random(len(y)) < y)

    def _out_of_fold_logits(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        logits = np.zeros(Y.shape)
        fold = np.random.default_rng(0).permutation(len(X)) % FOLDS
        for k in np.unique(fold) if len(X) > 1 else []:
            other = LogisticAccuracyEstimator(self.pool, self.classifier)
            other._weighted = self._weighted
            other._fit(X[fold != k], Y[fold != k])
            logits[fold == k] = other._logits(X[fold == k])
        return logits


class SharedAccuracyEstimator(AccuracyEstimator):
    """Our estimator: one difficulty for all models, and each model's departures shrunk toward it.

    Its last stage is a logistic regression on held-out scores, so it needs no further calibration.
    """

    def fit(self, queries: QueriesLike, labels: PerModel) -> Self:
        queries = Queries.of(queries)
        X, Y = self._training_set(queries, labels, "labels", most=1)
        scores = shared_scores(X, queries.tag_columns, [Y], queries.weighted)
        self.weights_, self.bias_ = shared_glm(LOGISTIC, X, queries.tag_columns, Y, scores, 5.0)
        return self

    def predict(self, queries: QueriesLike) -> np.ndarray:
        return expit(self._features(Queries.of(queries)).dot(self.weights_) + self.bias_)

    def log_linear(self) -> LogLinear:
        """The odds against a right answer."""
        return _against(self.weights_, self.bias_)


def as_classes(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, classes and weights: a score of 0.25 is a quarter of a right answer and the rest of a wrong one.

    >>> as_classes(np.array([1, 0.25]))
    (array([0, 1, 1]), array([1, 0, 1]), array([1.  , 0.75, 0.25]))
    """
    weights = np.column_stack([1 - scores, scores])
    rows, classes = np.nonzero(weights)
    return rows, classes, weights[rows, classes]


def _against(weights: np.ndarray, bias: np.ndarray) -> LogLinear:
    return LogLinear(-weights, -bias, np.full(len(bias), MOST_EXPONENT))
