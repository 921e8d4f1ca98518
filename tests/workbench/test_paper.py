import numpy as np
import pytest
from builders import make_log, make_pool

import gar
from gar.estimators.latency import MAX_LINEAR_ROWS
from gar.policies import Policy
from gar.studies import study_of
from gar.studies.simulation import simulate_log
from workbench.paper import paper_settings, zeroeval_grades
from workbench.promises import covered


def test_a_study_of_a_log_with_no_latency_sets_no_limit():
    log = make_log(60).replace(latency_ms=np.full((60, 3), np.nan))
    settings = paper_settings(study_of(log, make_pool()))
    assert settings.latency_ms is None and settings.budget_g > 0


@pytest.mark.full
@pytest.mark.parametrize("name", ["demo", "mmlu-pro", "zeroeval"])  # the other studies are held out
def test_a_studys_limits_bind_and_its_p95_covers(name, request):
    if name != "demo":
        request.getfixturevalue("shared")
    study = gar.load_study(name)
    settings, trial = paper_settings(study), study.trial(Policy)
    backtest = trial.test.workload(settings)
    runs = {
        policy: backtest.replay(trial.router(settings, policy=policy).policy)
        for policy in ("gar", "fixed", "primal-dual")
    }
    assert 0.005 < runs["gar"].violated.mean() < 0.15
    assert runs["fixed"].violated.mean() > runs["gar"].violated.mean()
    assert (runs["primal-dual"].price > 0).mean() > 0.5
    # Both samples are noisy: the rows that are scored, and those that the estimate was conformalised on.
    fitted = len(study.log) - len(backtest)
    calibrated = fitted - min(fitted // 3, MAX_LINEAR_ROWS)
    noise = 2 * np.sqrt(0.95 * 0.05 * (1 / len(backtest) + 1 / calibrated))
    shares = covered(trial.test)["covered"]
    assert shares.min() >= 0.94 - noise and shares.max() <= 0.97 + noise


@pytest.mark.full
def test_the_p95_covers_95_percent_over_many_simulated_logs():
    pool = gar.ModelPool.default()
    studies = (study_of(simulate_log(pool, seed=seed), pool) for seed in range(100, 120))
    shares = np.array([covered(study.trial(Policy).test)["covered"] for study in studies])
    assert 0.95 <= shares.mean() <= 0.956  # the aim is a little over 95%, and the standard error is 0.0005
    assert shares.mean(axis=0).min() >= 0.947


@pytest.mark.full
def test_our_gsm8k_grades_agree_with_the_published_ones(shared):
    grades = zeroeval_grades().query("dataset == 'gsm8k'")
    assert len(grades) == 7
    gaps = (grades["ours"] - grades["published"]).abs().set_axis(grades["model"])
    assert gaps.drop("phi-3.5-mini").max() < 0.0005
    assert gaps["phi-3.5-mini"] < 0.006  # a net 7 answers of 1,319
