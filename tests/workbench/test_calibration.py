import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from workbench import calibration

RNG = np.random.default_rng(0)
P = RNG.uniform(0.05, 0.95, (3000, 1))
RIGHT = (RNG.random(P.shape) < P).astype(float)


def test_brier_and_auc_match_scikit_learn():
    row = calibration.scores({"true": P}, RIGHT, ["m"]).loc[("true", "m")]
    assert row.brier == pytest.approx(brier_score_loss(RIGHT[:, 0], P[:, 0]))
    assert row.auc == pytest.approx(roc_auc_score(RIGHT[:, 0], P[:, 0]), abs=2e-4)
    for metric in ("brier", "ece", "auc"):
        assert row[f"{metric}_low"] < row[metric] < row[f"{metric}_high"]


def test_a_constant_prediction_is_off_by_its_gap_and_ranks_nothing():
    row = calibration.scores({"flat": np.full((4, 1), 0.9)}, np.array([[1.0], [0], [1], [0]]), ["m"]).iloc[0]
    assert (row.ece, row.auc) == pytest.approx((0.4, 0.5))


def test_a_model_that_is_always_right_is_left_out_of_the_mean_auc():
    right = np.hstack([RIGHT, np.ones_like(RIGHT)])[:200]
    auc = calibration.scores({"true": P[:200].repeat(2, axis=1)}, right, ["m", "sure"]).auc["true"]
    assert np.isnan(auc["sure"]) and auc["mean"] == auc["m"]


def test_true_probabilities_lie_on_the_diagonal_and_halved_ones_do_not():
    answers = calibration.binned({"true": P, "halved": P / 2}, RIGHT, ["m"])
    bins = answers.groupby(["estimator", "predicted"]).right.agg(["mean", "size"]).reset_index("predicted")
    gaps = (bins["mean"] - bins["predicted"]).abs().groupby("estimator").mean()
    assert list(bins["size"]) == [300] * 20 and gaps["true"] < 0.05 and gaps["halved"] > 0.2


def test_coverage_counts_a_latency_at_its_prediction():
    row = calibration.coverage({"e": np.full((4, 1), 3.0)}, np.array([[1.0], [2], [3], [4]]), ["m"]).iloc[0]
    assert (row.coverage, row.latency_p95_ms) == (0.75, 3)
