import numpy as np
import pytest
from builders import make_backtest, make_pool, noisy_backtest

from gar import GarSettings
from gar.policies import Policy
from gar.policies.floors import search_floor, search_floors

EASE = (np.arange(100) + 0.5) / 100


def ladder(large_right, dataset):
    """The small model is always wrong, so accuracy is the share that a floor sends to the large one."""
    p = np.column_stack([np.resize(EASE, len(dataset)), np.zeros(len(dataset)), np.ones(len(dataset))])
    return make_backtest(np.outer(large_right, [0, 0, 1]), [1, 2, 8], p, dataset=dataset)


def test_bisection_finds_the_lowest_floor_that_reaches_the_aim():
    search = search_floor(ladder(np.ones(100), ["a"] * 100), Policy(), 0.6)
    assert search.reached and search.tau == pytest.approx(0.595, abs=0.001)
    assert all(step.low < step.tau < step.high for step in search.path)


def test_an_aim_out_of_reach_gives_the_best_there_is():
    search = search_floor(ladder(np.full(100, 0.5), ["a"] * 100), Policy(), 0.6)
    assert not search.reached and search.accuracy == 0.5


def test_each_dataset_aims_at_the_same_share_of_its_best():
    backtest = ladder(np.repeat([1, 0.5], [100, 200]), ["a"] * 100 + ["b"] * 200)
    searches, _ = search_floors(backtest, Policy(), target=0.6)
    assert {tag: search.aim for tag, search in searches.items()} == pytest.approx({"a": 0.8, "b": 0.4})


@pytest.mark.parametrize("keep", [0.85, 0.9, 0.95])
def test_a_floor_that_is_tuned_under_a_cap_reaches_its_aim_with_the_guard_on(keep):
    pool = make_pool().placed("DE", "FR")
    backtest = noisy_backtest(600, pool=pool)[0].workload(GarSettings(region_caps={"FR": 0.3}))
    run = backtest.replay(backtest.tune(Policy(keep=keep)))
    assert keep <= run.correct.mean() / backtest.log.correct.mean(axis=0).max() < keep + 0.02
