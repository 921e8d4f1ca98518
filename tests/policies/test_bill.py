"""Dollars beside carbon, and the limit on the bill."""

import numpy as np
import pytest
from builders import POLICY_OPTIONS, make_log, make_pool, make_router, query, random_queries, router_for
from hypothesis import given
from hypothesis import strategies as st

import gar
from gar import GarError
from gar.policies.bill import bill_margin
from gar.replay import replay


def priced(*usd_per_m, pool=None):
    """A pool whose output tokens have these prices, and whose input tokens cost a tenth of that."""
    pool = pool or make_pool()
    prices = zip(pool.names, usd_per_m, strict=True)
    return pool.with_models({name: {"usd_per_m_input": p / 10, "usd_per_m_output": p} for name, p in prices})


def test_a_decision_has_its_dollars_and_todays():
    router = make_router(priced(1, 2, 30), tau=0.6)
    decision = router.decide(query(input_tokens=1000))  # 100 tokens of answer, and as much again for input
    assert (decision.cost_usd, decision.baseline_usd) == pytest.approx((400e-6, 6000e-6))
    assert router.explain(decision).to_dict()["saving_usd"] == pytest.approx(5600e-6)
    assert router.route_many([query(input_tokens=1000)])["cost_usd"][0] == pytest.approx(400e-6)
    against_small = router.replace(baseline="small").decide(query(input_tokens=1000))
    assert (against_small.baseline_usd, against_small.baseline_g) == pytest.approx((200e-6, 0.1))


def test_a_price_that_is_not_known_is_never_zero_and_cannot_be_limited():
    decision = make_router().decide(query())
    assert decision.cost_usd is None and np.isnan(make_router().route_many([query()])["cost_usd"][0])
    for build in (lambda: make_router(max_cost=1), lambda: gar.fit(make_log(), make_pool(), max_cost=1)):
        with pytest.raises(GarError, match="No price is known for small, medium, large"):
            build()


def test_a_dear_pick_waits_until_cheap_ones_have_paid_for_it():
    router = make_router(priced(4, 1, 2), tau=0.6, max_cost=1.0)
    easy, middling = query(p=(0.9, 0.1, 0.9)), query(p=(0.1, 0.9, 0.9))
    assert "past its limit" in router.explain(easy).candidates[0].reason
    picks = router.route_many([easy, middling, easy, middling, easy, easy])
    assert list(picks["model"]) == ["large", "medium", "large", "medium", "small", "large"]
    assert not picks["violated"].any()


@pytest.mark.parametrize("name", POLICY_OPTIONS)
@given(prices=st.tuples(*[st.floats(0.1, 10)] * 3), capped=st.booleans())
def test_at_no_point_is_the_bill_above_todays(name, prices, capped):
    pool = priced(*prices, pool=make_pool().placed("DE", "FR"))
    router = router_for(name, pool, max_cost=1.0, region_caps={"FR": 0.3} if capped else {})
    over = np.cumsum([d.cost_usd - d.baseline_usd for d in router.decide_many(random_queries(30))])
    assert over.max() <= 1e-12


def test_one_by_one_in_a_batch_and_across_a_save_give_the_same_picks():
    router, queries = (
        gar.fit(make_log(400), priced(4, 1, 2), keep=0.8, max_cost=1),
        make_log(80, seed=1).queries,
    )
    together = list(router.replace().route_many(queries)["model"])
    singly = [router.route(one)[0].name for one in queries[:40]]
    router = gar.GARRouter.from_bytes(router.to_bytes())
    assert singly + list(router.route_many(queries[40:])["model"]) == together


def test_a_limit_that_no_choice_meets_is_a_violation():
    router = make_router(priced(1, 1, 1), tau=0.6, max_cost=0.5)
    assert router.route(query())[1] and "every choice would take the bill" in router.explain(query()).summary


def test_the_real_bill_of_new_traffic_stays_under_the_limit_and_the_promise_holds():
    log, new, pool = make_log(1500), make_log(4000, seed=1), priced(6, 1, 2)
    free, held = (replay(gar.fit(log, pool, keep=0.75, max_cost=limit), new) for limit in (None, 1.0))
    today = pool.cost_usd(new.queries.prompt_tokens(), new.output_tokens)[:, 2].sum()
    assert held.cost_usd.sum() <= today < free.cost_usd.sum()
    assert held.correct.mean() >= 0.75 * new.correct[:, 2].mean()
    assert held.carbon_g.mean() < 0.5 * new.with_energy(pool).energy_wh[:, 2].mean() * 0.334


def test_a_limit_that_does_not_bind_changes_no_pick():
    log, new, pool = make_log(400), make_log(300, seed=1).queries, priced(1, 2, 30)
    free, held = (gar.fit(log, pool, keep=0.8, max_cost=limit).route_many(new) for limit in (None, 1.0))
    assert free.equals(held)


def test_bills_that_are_known_exactly_need_no_margin():
    estimated = np.ones((400, 2))
    assert bill_margin(estimated, estimated) == 0
    billed = estimated + np.tile([[0.5], [-0.5]], (200, 2))
    assert bill_margin(estimated, billed) == pytest.approx(2 * 0.5 * np.sqrt(2 * (1 / 400 + 1 / 2500)))


@pytest.mark.full
def test_compare_states_the_bill_and_recommends_nothing_past_its_limit():
    log, pool = make_log(300, skill=(1.5, 1.5, 1.5)), priced(6, 1, 2)
    free, held = (gar.compare(log, pool, keep=0.7, max_cost=limit) for limit in (None, 1.0))
    assert free.recommendation.name == "small in DE" and "The bill rises by" in free.summary()
    assert free.table.loc["Recommended", "cost_change"] == pytest.approx(2, abs=0.15)
    assert held.table.loc["Recommended", "cost_change"] <= 0 and "--max-cost 1" in held.command
    assert "Bill for a million requests" in held.to_html() and "Prices: your figures" in held.to_html()


def test_where_the_limit_bars_the_target_it_buys_what_accuracy_it_can():
    log, new = make_log(1000, skill=(-1, -1, 2)), make_log(3000, seed=1, skill=(-1, -1, 2))
    router = gar.fit(log, priced(1, 1, 10), keep=0.97, max_cost=0.6)
    run = replay(router, new)
    assert not router.certificate.holds and router.policy.setting() == "not certified"
    assert "limit on the bill" in str(router.certificate)
    assert 0.5 < run.cost_usd.sum() / (10e-6 * new.output_tokens[:, 2].sum()) < 0.63
    share = (0.6 - 0.1) / 0.9  # of requests drawn at random that the limit would allow the large model
    assert run.correct.mean() > np.average(new.correct.mean(axis=0)[1:], weights=[1 - share, share]) + 0.02


def test_a_cap_comes_before_the_bill_which_is_then_passed_by_the_least():
    pool = priced(1, 2, 30, pool=make_pool(("FR", "DE", "DE")))
    router = make_router(pool, tau=0.8, baseline="small", max_cost=1, region_caps={"FR": 0.25})
    picks = router.route_many([query()] * 200)
    assert picks["model"].value_counts().to_dict() == {"medium": 150, "small": 50} and picks["violated"].all()
