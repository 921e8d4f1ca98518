"""A conversation keeps its model, unless that can no longer serve it."""

import time
from uuid import UUID

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from serving_support import DATA, LISTED, POOL, RIGHT, SUM, WRONG, cascade_router, easy, hand_router

import gar
from gar import GarError, Query
from gar.data import Region
from gar.router import sessions


def models(router, *prompts, **known):
    return [router.route(prompt, **known)[0].name for prompt in prompts]


def test_each_session_keeps_the_model_of_its_first_request():
    router = hand_router()
    assert models(router, "easy", "hard", session_id="a") == ["small", "small"]
    assert models(router, "hard", "easy", session_id="b") == ["large", "large"]
    assert (
        models(router, "easy", "hard") == models(router, "easy", "hard", session_id="") == ["small", "large"]
    )


@pytest.mark.parametrize("session", [7, UUID(int=7)])
def test_an_id_need_not_be_text(session):
    router = hand_router()
    assert models(router, "hard", session_id=session) == models(router, "easy", session_id=str(session))


def test_a_kept_pick_says_why_and_is_a_violation_below_the_floor():
    router = hand_router()
    router.route("easy", session_id="a")
    why = router.explain("hard", session_id="a")
    assert why.decision.violated and "the conversation is on this model, though" in why.summary
    assert "Against the most accurate choice, large in" in why.summary and "less carbon" in why.summary
    assert why.candidates[-1].reason == "the conversation is on another model"
    assert why.decision.model.region == "FR"


def test_looking_begins_no_conversation():
    router = hand_router()
    router.explain("hard", session_id="a")
    assert models(router, "easy", session_id="a") == ["small"]


@pytest.mark.parametrize(
    "known", [{"prompt": easy(20_000)}, {"needs": ["images"]}, {"allowed_models": ["large"]}]
)
def test_it_moves_for_good_when_its_model_cannot_serve(known):
    router = hand_router(LISTED)
    router.route("easy", session_id="a")
    assert router.route(Query(**{"prompt": "easy"} | known, session_id="a"))[0].name == "large"
    assert models(router, "easy", session_id="a") == ["large"]


def test_it_moves_when_its_model_would_be_late_or_past_a_limit():
    apart = gar.ModelPool(POOL.with_models({"large": {"regions": "DE"}}), 1, [Region("DE", latency_ms=9000)])
    router = hand_router(apart, latency_ms=2000)
    router.route("hard", session_id="a", allowed_models=["large"])
    assert models(router, "easy", session_id="a") == ["small"]

    router = hand_router(LISTED, max_cost=0.6)
    router.route("easy")  # It saves enough for one call to the large model.
    assert models(router, "hard", "hard", session_id="a") == ["large", "small"]


def test_it_is_forgotten_after_a_month(monkeypatch):
    router = hand_router()
    router.route("hard", session_id="a")
    later = time.time() + sessions.KEPT_S + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert models(router, "easy", session_id="a") == ["small"]


@given(
    st.lists(
        st.tuples(st.sampled_from(["easy", "hard"]), st.sampled_from([None, "a", "b", "c"])), min_size=1
    ),
    st.sampled_from(
        [{}, {"region_caps": {"FR": 0.02}}, {"policy": "budget", "budget_g": 0.3, "window": None}]
    ),
)
def test_a_batch_is_as_one_by_one_and_no_session_changes_model(requests, options):
    queries, router = [Query(prompt=p, session_id=s) for p, s in requests], hand_router(**options)
    table = hand_router(**options).route_many(queries)
    singly = [router.route(query) for query in queries]
    assert table[["model", "region", "violated"]].values.tolist() == [
        [m.name, m.region, v] for m, v in singly
    ]
    assert all(
        len({m.name for (m, _), q in zip(singly, queries, strict=True) if q.session_id == s}) <= 1
        for s in "abc"
    )


def test_a_file_of_queries_may_have_sessions():
    table = pd.DataFrame({"Prompt": ["hard", "easy", "easy", "easy"], "Session ID": ["07", "07", "7", None]})
    picks = hand_router().route_many(gar.read_queries(table))
    assert picks["model"].tolist() == ["large", "large", "small", "small"]


def test_the_certificate_covers_a_kept_pick_unless_a_free_one_is_more_accurate():
    log, pool = gar.read_log(DATA / "example-log.csv"), gar.ModelPool.from_file(DATA / "example-pool.toml")
    router, prompts = gar.fit(log, pool, keep=0.9), log.queries.prompt[:200]
    free = router.replace().route_many(prompts)
    for name in (pool.smallest.name, pool.largest.name):
        (kept := router.replace()).sessions.put("a", name)
        picks = kept.route_many([Query(prompt=prompt, session_id="a") for prompt in prompts])
        worse = picks["p_correct"] < free["p_correct"] - 1e-9
        assert set(picks["model"]) == {name} and (worse.any() or name == pool.largest.name)
        assert picks["certified"].equals(free["certified"] & ~worse)


def test_a_cascade_leaves_a_conversation_on_the_model_whose_answer_stood():
    def call(model, params):
        text, confidence = (WRONG, 0.3) if model.name == "small" else (RIGHT, None)
        return gar.Reply(text, 100, confidence)

    router = cascade_router()
    first, second = (router.run(SUM, call, session_id="a") for _ in range(2))
    assert [[one.model.name for one in run.calls] for run in (first, second)] == [
        ["small", "large"],
        ["large"],
    ]


def test_a_bound_request_goes_there_past_any_limit_but_its_own():
    router = hand_router(LISTED, max_cost=0.2, region_caps={"DE": 0.001})
    [decision] = router.decide_many(["easy"], bound=[2])
    assert (decision.model.name, decision.model.region, decision.violated) == ("large", "DE", True)
    with pytest.raises(GarError, match="from large in DE, which is not allowed"):
        router.decide_many([Query(prompt="easy", allowed_regions=["FR"])], bound=[2])
