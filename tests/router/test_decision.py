import re

import pytest
from builders import POLICY_OPTIONS, make_pool, make_router, query, random_queries, router_for

from gar.policies import Policy


def test_each_choice_says_why_it_lost():
    router = make_router(make_pool().placed("DE", "FR"), tau=0.6, L=250)
    explanation = router.explain(query())
    reasons = {(c.model, c.region): c.reason for c in explanation.candidates}
    assert "medium in FR" in explanation.summary
    assert "floor" in reasons["small", "FR"] and "slow" in reasons["large", "FR"]
    assert "more carbon" in reasons["medium", "DE"]


def test_a_fallback_is_called_a_violation():
    assert "violation" in make_router(tau=1).explain(query()).summary
    assert "cap" in make_router(policy="fixed", c_cap=0.01).explain(query()).summary


def test_a_choice_that_the_guard_barred_says_so():
    assert "budget" in make_router(policy="budget", B=0.3).explain(query()).candidates[2].reason


@pytest.mark.parametrize("name", POLICY_OPTIONS)
def test_the_explained_pick_is_the_one_that_route_then_makes(name):
    router = router_for(name, make_pool().placed("DE", "FR"), L=400, region_caps={"FR": 0.5})
    for q in random_queries(25):
        explanation, (model, violated) = router.explain(q), router.route(q)
        assert [(c.model, c.region) for c in explanation.candidates if c.picked] == [
            (model.name, model.region)
        ]
        assert ("violation" in explanation.summary) == violated
        assert all(c.reason for c in explanation.candidates)


def test_a_models_name_stays_text_in_a_notebook():
    pool = make_pool().with_models({"small": {"name": "<b>x</b>"}})
    assert "<b>" not in make_router(pool).explain(query())._repr_html_()


def test_a_shadow_price_is_not_called_a_full_region():
    router = make_router(make_pool().placed("DE", "FR"), tau=0.6, region_caps={"FR": 0.1})
    router.route_many([query()] * 20)
    reasons = {(c.model, c.region): c.reason for c in router.explain(query()).candidates}
    assert "kept for requests that gain more" in reasons["medium", "FR"]


# `query()` has chances of 50%, 70% and 90%, takes 100, 200 and 300 ms, and emits 100, 200 and 800 mg.
MEDIUM = "20.0 points of predicted accuracy (70.0% against 90.0%) for 75% less carbon (200 mg against 800 mg)"
SMALL = "40.0 points of predicted accuracy (50.0% against 90.0%) for 88% less carbon (100 mg against 800 mg)"
AGAINST = "Against the most accurate choice, large in DE, it gives up "
DECLINED = f"gives up no accuracy. The one that emits least, small in DE, would give up {SMALL}"


@pytest.mark.parametrize(
    ("options", "trade", "cause"),
    [
        ({"tau": 0.6}, AGAINST + MEDIUM, "least carbon of any choice that has a predicted accuracy of 60%"),
        ({"tau": 1}, DECLINED, "no choice has a predicted accuracy of 100% or more (a violation)"),
        (
            {"policy": "epsilon", "epsilon": 0.25},
            AGAINST + MEDIUM,
            "not more than 25.0 points below the best",
        ),
        ({"policy": "fixed", "c_cap": 0.01}, AGAINST + SMALL, "the carbon cap of 10.0 mg (a violation)"),
        ({"policy": "price", "price": 0.05}, DECLINED, "no other choice saves enough carbon"),
        ({"policy": "price", "price": 2}, AGAINST + MEDIUM, "the carbon that it saves is worth more"),
        (
            {"policy": "price", "price": 0.05, "L": 250},
            f"{MEDIUM}. That choice is ruled out: too slow",
            "250 ms",
        ),
        ({"policy": "price", "price": 0.05, "L": 50}, AGAINST + SMALL, "within 50 ms (a violation)"),
        ({"policy": "budget", "B": 0.3}, AGAINST + MEDIUM, "large in DE, does not fit in the carbon budget"),
        ({"policy": "primal-dual", "B": 0.3}, DECLINED, "The carbon budget has room"),
    ],
)
def test_the_reason_states_the_trade_and_its_cause(options, trade, cause):
    summary = make_router(**options).explain(query()).summary
    assert trade in summary and cause in summary
    assert not re.search(r"[ελτ]|tau|lambda|feasible|price", summary.partition(" picks ")[2])


def test_the_stated_worth_of_a_saving_is_where_the_pick_changes():
    router = make_router(policy="price", price=1)
    points = float(re.search(r"at most ([\d.]+) points", router.explain(query(p=(0, 0.7, 0.9))).summary)[1])
    picks = [router.route(query(p=(0, 0.9 - (points + off) / 100, 0.9)))[0].name for off in (-0.1, 0.1)]
    assert picks == ["medium", "large"]


def test_a_ceiling_is_named_as_the_cause():
    router = make_router(tau=0.8, budget_kg=1e-9)
    router.route(query())
    summary = router.explain(query()).summary
    assert AGAINST + SMALL in summary and "would not fit under the carbon ceiling" in summary


def test_a_pick_that_loses_on_both_counts_says_so():
    router = make_router(make_pool().placed("DE", "FR"), tau=0.6, region_caps={"FR": 0.1})
    router.route_many([query()] * 20)
    summary = router.explain(query()).summary
    assert "and emits 150% more carbon (200 mg against 80.0 mg)" in summary and "medium in FR" in summary


def test_a_model_that_is_not_allowed_is_no_measure_of_the_trade():
    summary = make_router(tau=0.4).explain(query(allowed_models=["small", "medium"])).summary
    assert "allowed, medium in DE, it gives up 20.0 points" in summary and "50% less carbon" in summary


def test_a_rule_of_your_own_is_not_said_to_take_the_least_carbon():
    class Slowest(Policy, listed=False):
        def gain(self, e):
            return e.latency_ms

    why = make_router(policy=Slowest()).explain(query())
    assert "the best score by its own rule" in why.summary and DECLINED in why.summary


def test_tiny_amounts_share_one_unit_and_fit_a_terminal():
    shown = repr(make_router(tau=0.6, grid={"DE": 0.1}).explain(query()))
    assert re.search(r"mg CO2e.*\n.* 0\.0100 .*\n.* 0\.0200 .*\n.* 0\.0800 ", shown)
    assert max(map(len, shown.splitlines())) <= 80
