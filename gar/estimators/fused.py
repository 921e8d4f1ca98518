"""Our estimators side by side, so that one matrix product serves them all."""

from typing import Any

import numpy as np

from gar._utils.rows import any_true
from gar.data import Queries
from gar.estimators.accuracy import LogisticAccuracyEstimator, SharedAccuracyEstimator
from gar.estimators.base import LogLinear
from gar.estimators.latency import QuantileLatencyEstimator
from gar.estimators.length import SharedLengthEstimator
from gar.estimators.regression import chance

_OURS = LogisticAccuracyEstimator, SharedAccuracyEstimator, QuantileLatencyEstimator, SharedLengthEstimator

Outputs = tuple[np.ndarray, Any, Any, Any]  # accuracy; and latency, length and novelty, or None for each


class Fused:
    """Gives what the four would each predict. Any but `accuracy` may be None."""

    @classmethod
    def of(cls, accuracy: Any, latency: Any, length: Any, novelty: Any) -> "Fused | None":
        """None unless all are ours, with no subclass or classifier, and fitted on as many features."""
        steps = [one for one in (accuracy, latency, length) if one is not None]
        as_written = (type(one) in _OURS and "predict" not in vars(one) for one in steps)
        if not (all(as_written) and all(hasattr(one, "weights_") and one.log_linear() for one in steps)):
            return None
        widths = {len(one.weights_) for one in (*steps, novelty) if one is not None}
        return cls(accuracy, latency, length, novelty) if len(widths) == 1 else None

    def __init__(self, accuracy: Any, latency: Any, length: Any, novelty: Any) -> None:
        self._latency, self._length, self._novelty = latency, length, novelty
        self._fitted = [(one, one._edits) for one in (accuracy, latency, length) if one is not None]
        for one, _ in self._fitted:  # a change in place would go unseen, so it is refused
            for name in ("weights_", "bias_", "temperature_", "longest_"):
                if isinstance(array := getattr(one, name, None), np.ndarray):
                    array.flags.writeable = False
        parts = [one.log_linear() for one, _ in self._fitted]
        self._joined = LogLinear._make(np.atleast_2d(np.hstack(term)) for term in zip(*parts, strict=True))
        self._weights, self._bias, _ = self._joined
        if novelty is not None:
            self._weights = np.hstack([self._weights, novelty.weights_])
            self._bias = np.hstack([self._bias, novelty.intercepts(novelty.bias_)[None]])
        models = len(accuracy.bias_)
        # Those of accuracy, latency and length. Length is last, whether or not there is latency.
        self._columns = [np.s_[:, a:b] for a, b in ((0, models), (models, 2 * models), (-models, None))]
        self._ours, self._rest = np.s_[:, : models * len(parts)], np.s_[:, models * len(parts) :]

    def is_stale(self) -> bool:
        """Whether an estimator has been fitted, calibrated or otherwise changed since."""
        for one, edits in self._fitted:  # noqa: SIM110 (`any` takes three times as long, on every request)
            if one._edits != edits:
                return True
        return False

    def predict(self, queries: Queries) -> Outputs | None:
        """None for features of another shape, or a NaN. The estimators themselves then say what is wrong."""
        if (X := queries.features) is None or X.shape[1] != len(self._weights):
            return None
        linear, (first, second, last) = X.dot(self._weights) + self._bias, self._columns
        latency = novelty = None
        if self._novelty is not None:
            linear, novelty = linear[self._ours], self._novelty.score(linear[self._rest])
        values = self._joined.finish(linear)
        if self._latency is not None:
            latency = self._latency.adjusted(values[second], queries)  # in place
        if any_true(np.isnan(values)):
            return None
        return chance(values[first]), latency, None if self._length is None else values[last], novelty
