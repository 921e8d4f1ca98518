import numpy as np
import pytest
from builders import make_pool
from sklearn.tree import DecisionTreeClassifier

from gar import GarError, LogisticAccuracyEstimator, QuantileLatencyEstimator
from gar.data import Queries
from gar.estimators import Predictor, SharedAccuracyEstimator, SharedLengthEstimator
from gar.estimators.novelty import NoveltyEstimator

POOL, RNG = make_pool(), np.random.default_rng(0)
X = RNG.normal(size=(200, 4))
TRAIN = Queries(200, features=X, estimated_tokens=RNG.uniform(10, 500, 200))
LABELS, SIZES = X[:, :3] + RNG.normal(size=(200, 3)) > 0, np.exp(4 + X[:, 1:] + RNG.normal(size=(200, 3)))
NEW = Queries(5, features=3 * RNG.normal(size=(5, 4)))


class Halved(SharedAccuracyEstimator):
    def predict(self, queries):
        return super().predict(queries) / 2


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(
    "accuracy",
    [
        SharedAccuracyEstimator(POOL),
        LogisticAccuracyEstimator(POOL),
        LogisticAccuracyEstimator(POOL, DecisionTreeClassifier(max_depth=2, random_state=0)),
        Halved(POOL),
    ],
    ids=["shared", "logistic", "classifier", "subclass"],
)
def test_a_predictor_gives_what_each_estimator_does_alone(accuracy, rows):
    latency = QuantileLatencyEstimator(POOL).fit(TRAIN.replace(estimated_tokens=None), SIZES)
    length, novelty = SharedLengthEstimator(POOL).fit(TRAIN, 2 * SIZES), NoveltyEstimator().fit(TRAIN)
    steps, new = (accuracy.fit(TRAIN, LABELS), latency, length, novelty), NEW[:rows]
    found = Predictor(*steps[:3], None, pool=POOL, novelty=novelty).predict(new)
    for step, values in zip(steps, (found.p, found.latency_ms, found.tokens, found.novelty), strict=True):
        np.testing.assert_allclose(values, step.predict(new), rtol=1e-9)


def test_an_estimator_that_is_calibrated_or_fitted_again_is_followed():
    accuracy = LogisticAccuracyEstimator(POOL).fit(TRAIN, LABELS)
    latency = QuantileLatencyEstimator(POOL).fit(TRAIN, SIZES)
    predictor, new, seen = Predictor(accuracy, latency, None, None, pool=POOL), TRAIN[:3], set()
    for change in (
        lambda: None,
        lambda: accuracy.calibrate_temperature(TRAIN, ~LABELS),
        lambda: accuracy.fit(TRAIN, ~LABELS),
        lambda: latency.fit(TRAIN, 2 * SIZES),
        lambda: setattr(latency, "bias_", latency.bias_ + 1),
        lambda: setattr(accuracy, "temperature_", 2.0),
        lambda: setattr(accuracy, "predict", lambda queries: np.full((3, 3), 0.5)),
    ):
        change()
        for found in (predictor.predict(new), predictor.predict(new)):
            np.testing.assert_allclose(found[:2], [accuracy.predict(new), latency.predict(new)], rtol=1e-9)
        seen.add(np.round(found[:2], 6).tobytes())
    assert len(seen) == 7


def test_a_change_in_place_is_refused_and_not_passed_over():
    accuracy = LogisticAccuracyEstimator(POOL).fit(TRAIN, LABELS)
    Predictor(accuracy, None, None, None, pool=POOL).predict(TRAIN[:1])
    with pytest.raises(ValueError, match="read-only"):
        accuracy.weights_[0] = 0


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"features": None}, "no features"),
        ({"features": X[:1, :3]}, "wrong shape"),
        ({"features": np.full((1, 4), np.nan)}, "NaN"),
        ({"estimated_tokens": np.array([np.nan])}, "NaN"),
        ({"estimated_tokens": None}, "estimated_tokens"),
    ],
)
def test_bad_input_is_refused(columns, message):
    steps = (
        LogisticAccuracyEstimator(POOL).fit(TRAIN, LABELS),
        QuantileLatencyEstimator(POOL).fit(TRAIN, SIZES),
    )
    with pytest.raises(GarError, match=message):
        Predictor(*steps, None, None, pool=POOL).predict(TRAIN[:1].replace(**columns))
