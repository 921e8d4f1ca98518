import numpy as np
import pytest
from builders import WH_PER_TOKEN, make_log, make_pool

import gar
from gar import GarError
from gar.replay import replay


@pytest.fixture(scope="module")
def router():
    return gar.fit(make_log(200), make_pool(pue=1.5), price=0.3, grid={"DE": 200})


def test_a_run_is_scored_on_what_really_happened(router):
    log = make_log(100, seed=1)
    run = replay(router, log)
    picked = np.arange(100), run.choice
    assert run.model.tolist() == router.route_many(log.queries)["model"].tolist()
    assert np.array_equal(run.correct, log.correct[picked])
    assert np.array_equal(run.latency_ms, log.latency_ms[picked])
    assert run.carbon_g == pytest.approx((log.output_tokens * WH_PER_TOKEN)[picked] * 1.5 * 0.2)


def test_the_outcomes_of_the_scored_log_cannot_change_a_pick(router):
    log = make_log(100, seed=1)
    other = log.replace(
        correct=1 - log.correct,
        output_tokens=log.output_tokens[::-1, ::-1] * 9,
        latency_ms=log.latency_ms * 50,
        energy_wh=np.ones((100, 3)),
    )
    limited = router.replace(L=4000)
    assert len(set(replay(limited, log).choice)) > 1
    assert np.array_equal(replay(limited, log).choice, replay(limited, other).choice)


def test_a_budget_learns_of_a_request_only_after_its_pick_and_replay_spends_nothing():
    router, log = gar.fit(make_log(100), make_pool(), budget_g=0.15), make_log(100, seed=1)
    before, longer = router.dispatcher.state(), log.output_tokens * np.repeat([1, 30], 50)[:, None]
    first, second = replay(router, log), replay(router, log.replace(output_tokens=longer))
    assert np.array_equal(first.choice[:51], second.choice[:51])
    assert second.price[51] > first.price[51]
    assert router.dispatcher.state() == before


def test_a_log_with_holes_cannot_be_scored(router):
    log = make_log(20)
    log.correct[3, 1] = np.nan
    with pytest.raises(GarError, match="complete"):
        replay(router, log)
