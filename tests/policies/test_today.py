"""Today as a mix of models, and the promise against it."""

import numpy as np
import pytest
from builders import (
    NAMES,
    answered_trial,
    make_backtest,
    make_pool,
    make_router,
    noisy_backtest,
    query,
    tuned,
)
from scipy.stats import binom

from gar import GarError, GarSettings
from gar.policies import Choices
from gar.policies.today import Mix

PRICES = {
    name: {"usd_per_m_input": 0, "usd_per_m_output": usd} for name, usd in (("small", 1), ("large", 10))
}
MIX = {"small": 0.5, "large": 0.5}


def served(backtest, names):
    log, c = backtest.log.replace(served_by=np.array(names, dtype=object)), backtest.choices
    choices = Choices(c.pool, c.grid, c.reference_wh, served=Mix.served(log, c.pool))
    return backtest.replace(log=log, choices=choices)


def world(n, seed, paired):
    """A backtest, each answer's true chance, and today's. If `paired`, the large model has the hard half."""
    backtest, chance = noisy_backtest(n, seed)
    if not paired:
        return backtest.workload(GarSettings(baseline=MIX)), chance, chance[:, [0, 2]].mean(axis=1)
    hard = chance[:, 0] < 0.5
    today = np.where(hard, chance[:, 2], chance[:, 0])
    return served(backtest, np.where(hard, "large", "small")), chance, today


def promise(backtest, **options):
    return tuned(backtest, **{"keep": 1, "keep_of": "today"} | options)


@pytest.mark.parametrize(
    "shares", [{"large": 0.25, "small": 0.75}, {"SMALL": 300, "large": 100, "medium": 0}]
)
def test_a_request_s_baseline_is_the_weighted_sum_with_each_model_at_home(shares):
    router = make_router(make_pool(("DE", "DE", "FR")).with_models(PRICES), tau=0.6, baseline=shares)
    decision, choices = router.decide(query()), router.choices
    assert decision.baseline_g == pytest.approx(0.75 * 0.1 + 0.25 * 0.08)
    assert decision.baseline_usd == pytest.approx(0.75 * 100e-6 + 0.25 * 1000e-6)  # medium has no price
    assert (choices.today.name, choices.today_name) == ("small", "75% small, 25% large")
    assert choices.today_shares.tolist() == [0.75, 0, 0.25] and not any(map(choices.is_today, NAMES))


def test_one_share_is_one_model():
    choices = make_router(baseline={"medium": 7}).choices
    assert choices.is_today("medium") and choices.today_name == "medium"


def test_the_limit_on_the_bill_is_against_the_mix():
    pool = make_pool().with_models(PRICES | {"medium": PRICES["large"]})
    picks = make_router(pool, tau=0.8, baseline=MIX, max_cost=1).route_many([query()] * 100)
    assert 49 <= (picks["model"] == "large").sum() <= 50


def test_shares_give_means_and_served_by_gives_each_query_s_own():
    backtest = make_backtest([[1, 1, 1], [0, 0, 1]] * 2, [[1, 2, 4], [2, 4, 8]] * 2)
    paired = served(backtest, ["small", "large", None, "gpt-9"])
    assert paired.today().correct.tolist() == [1, 1, 1, 0.5]  # the last two are taken for the mix
    assert paired.today().carbon_g.tolist() == [1, 8, 2.5, 5]
    today = paired.workload(GarSettings(baseline=MIX)).today()  # a stated baseline comes first
    assert today.correct.tolist() == [1, 0.5, 1, 0.5] and sorted(today.latency_ms) == [100, 100, 300, 300]


def test_the_live_baseline_allows_for_the_large_model_getting_the_long_requests():
    backtest = make_backtest([[1, 1, 1]] * 2, [[1, 2, 4], [9, 18, 36]])
    backtest = served(backtest, ["small", "large"])
    live = backtest.choices.today_g(backtest.prediction, backtest.log.queries)
    assert live.sum() == pytest.approx(1 + 36)  # plain shares would give 25


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("fits", [20, pytest.param(300, marks=pytest.mark.full)])
def test_the_promise_is_missed_no_more_often_than_it_says(paired, fits):
    new, chance, today = world(4000 if fits < 100 else 20_000, 10**6, paired)
    missed, saving, keep = [], [], 0.97 if paired else 1
    for seed in range(fits):
        policy = promise(world(800, seed, paired)[0], keep=keep, baseline=None if paired else MIX)
        run = new.replay(policy)
        missed.append(chance[np.arange(len(run)), run.choice].mean() < keep * today.mean())
        saving.append(1 - run.carbon_g.mean() / new.today().carbon_g.mean())
    assert sum(missed) <= (binom.ppf(0.95, fits, 0.05) if fits < 100 else 0.05 * fits)
    assert np.median(saving) > 0


def test_a_today_that_routes_well_is_owed_more_than_its_shares():
    backtest = world(2000, 0, paired=True)[0]
    own, plain = promise(backtest), promise(backtest, baseline=backtest.choices.mix.shares)
    assert own.certificate.target == pytest.approx(backtest.today().correct.mean())
    assert own.certificate.target > plain.certificate.target + 0.015 and own.price < plain.price
    assert "100% of today's (today is " + backtest.choices.today_name in str(own.certificate)


def test_the_account_follows_today_and_not_the_best_model():
    backtest = world(2000, 0, paired=False)[0]
    policy = promise(backtest, baseline="medium", keep=1.001)  # at 1, it would stay on that model
    assert policy.safeguards.today == pytest.approx([0, 1, 0])
    # On these, today is right and the small model is not. By the price alone, the small one would get them.
    p = np.tile([0.9 - 0.1 * policy.price, 0.9, 0.9], (len(backtest), 1))
    run = backtest.workload(GarSettings(baseline="medium")).believing(p=p).replay(policy)
    assert p[0, 0] < 0.88 and p[0, run.choice].mean() > 0.895


def test_a_weak_today_can_be_bettered():
    backtest = world(1000, 0, paired=False)[0]
    policy = promise(backtest, baseline="small", keep=1.2)
    assert policy.certificate.holds
    assert policy.certificate.target == pytest.approx(1.2 * backtest.correct[:, 0].mean())
    with pytest.raises(GarError, match="at most 1 of the best model's"):
        GarSettings(keep=1.2)


@pytest.mark.parametrize(
    ("options", "model", "words"),
    [
        ({"baseline": "medium"}, "medium", "stay on today's model"),
        ({"baseline": "medium", "keep": 1.1}, "large", "most accurate"),
        ({"baseline": MIX}, "large", "more queries like these"),
    ],
)
def test_where_nothing_is_certified(options, model, words):
    backtest = make_backtest([[0, 1, 1]] * 8 + [[1, 0, 1], [0, 0, 0]], [1, 2, 4])
    policy = promise(backtest, **options)
    assert not policy.certificate.holds and words in str(policy.certificate)
    assert set(backtest.replay(policy).model) == {model}


@pytest.mark.parametrize("policy", ["price", pytest.param("cascade", marks=pytest.mark.full)])
def test_it_does_not_leave_today_s_one_model_to_emit_more(policy):
    backtest = answered_trial().train if policy == "cascade" else world(500, 0, paired=False)[0]
    tuned = promise(backtest, policy=policy, baseline="small")
    assert set(backtest.replay(tuned).model) == {"small"}
    assert "for less carbon. Requests stay on today's model" in str(tuned.certificate)


def test_each_task_is_held_to_today_s_accuracy_on_it():
    backtest = world(3000, 0, paired=True)[0]
    certificate, today = promise(backtest, per_task=True, keep=0.97).certificate, backtest.today().correct
    assert certificate.certified_tasks == ["chat", "maths"]
    for tag, (_, ours, theirs) in certificate.tasks.items():
        assert theirs == pytest.approx(today[backtest.dataset == tag].mean()) and ours >= 0.97 * theirs


@pytest.mark.parametrize("policy", ["gar", "target"])
def test_the_paper_s_floors_aim_at_today(policy):
    backtest = world(300, 0, paired=False)[0]
    run = backtest.replay(promise(backtest, policy=policy, baseline=MIX))
    assert run.correct.mean() == pytest.approx(backtest.today().correct.mean(), abs=0.02)


@pytest.mark.full
def test_a_cascade_keeps_the_promise_too():
    trial = answered_trial()
    settings = GarSettings(policy="cascade", keep=1, keep_of="today", baseline={"small": 1, "large": 3})
    router, test = trial.router(settings), trial.test.workload(settings)
    run, today = test.replay(router.policy), test.today()
    assert router.certificate.today == router.policy.alone.certificate.today == "75% large, 25% small"
    assert run.calls.max() > 1 and run.correct.mean() >= today.correct.mean()
    assert run.carbon_g.mean() < 0.7 * today.carbon_g.mean()
