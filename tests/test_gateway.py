"""The plugin's choice among deployments, without LiteLLM."""

import asyncio
import re

import numpy as np
import pytest
from serving_support import (
    DATA,
    GRAMS,
    IMAGE,
    LISTED,
    POOL,
    TOOL,
    ByWord,
    Constant,
    by_choice,
    easy,
    effort_router,
    hand_router,
)

import gar
from gar import GarError, GARRouter, LinearCarbonEstimator, ModelMetadata, ModelPool
from gar.gateway import Call, Gateway
from gar.gateway.abilities import CannotTake, TooLong
from gar.gateway.callers import session_of, team_of
from gar.gateway.entries import Entries
from gar.gateway.params import with_params
from gar.gateway.responses import Response, Unavailable

ALL = ["small-DE", "small-FR", "large-DE", "large-FR"]
SIZES = {"small": 1, "medium": 2, "large": 100}


def select(gateway, text, among=ALL, call=None, request=None, info=None, **metadata):
    """`info` is more model_info, by a deployment's name or its model's."""
    deployments = []
    for name in among:
        model, region = name.split("-", 1)
        stated = (info or {}).get(name) or (info or {}).get(model, {})
        deployments.append(
            {"name": name, "model_info": {"id": name, "gar_model": model, "gar_region": region} | stated}
        )
    messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
    return [d["name"] for d in gateway.select(deployments, messages, metadata, call or Call(), request)]


@pytest.fixture
def gateway():
    return Gateway(hand_router(), live_grid=False)


@pytest.mark.parametrize(
    ("text", "among", "regions", "expected"),
    [
        ("easy", ALL, None, ["small-FR"]),
        ("hard", ALL, None, ["large-FR"]),
        ("easy", ALL, ["de"], ["small-DE"]),
        ("easy", ALL, "PL, eu-central-1", ["small-DE"]),
        ("easy", ["small-FR", "small-eu-west-3", "large-FR"], None, ["small-FR", "small-eu-west-3"]),
        ("easy", ["small-DE", "large-DE"], None, ["small-DE"]),
        ("easy", ["small-DE", "large-DE", "large-FR"], None, ["large-FR"]),  # no more carbon, and better
        ("easy", ["small-DE", "large-FR"], ["FR"], ["large-FR"]),
        ("easy", ["small-FR", "large-FR"], ["DE"], []),
        ("boom", ALL, None, ["large-FR"]),
        ("boom", ALL, ["DE"], ["large-DE"]),
        ("boom", ["small-DE", "large-FR"], ["DE"], ["small-DE"]),
        ("easy", ["-US", "-DE", "-"], None, ["-US", "-DE", "-"]),
        ("easy", ["-US", "-DE", "-"], "DE,", ["-DE"]),
    ],
)
def test_the_deployment(gateway, text, among, regions, expected):
    assert select(gateway, text, among, allowed_regions=regions) == expected


@pytest.mark.parametrize("regions", [["PL"], [], "", 5, [5], {"DE": False}])
def test_a_limit_that_cannot_be_kept_is_refused(gateway, regions):
    with pytest.raises(GarError, match="allowed_regions"):
        select(gateway, "easy", allowed_regions=regions)


def test_the_fallback_keeps_to_the_routers_own_regions():
    assert select(Gateway(hand_router(regions=["DE"]), live_grid=False), "boom") == ["large-DE"]


def test_a_failure_is_logged_without_its_prompt_and_charged_to_the_budget(caplog):
    gateway, call = Gateway(hand_router(policy="budget", budget_g=1.0), "small", live_grid=False), Call()
    assert select(gateway, "boom zebra", call=call) == ["small-FR"]
    gateway.report(call.id, call.next, 1000, None, 5.0)
    assert gateway.traffic.router.dispatcher.pacers[0].spent == pytest.approx(GRAMS["small", "FR"])
    assert gateway.health()["failures"] == 1
    assert "RuntimeError" in caplog.text and "zebra" not in caplog.text


def test_a_failing_grid_still_leaves_the_fallback(gateway, monkeypatch):
    monkeypatch.setattr(gateway.traffic.router.grid, "at", lambda *_: 1 / 0)
    assert select(gateway, "easy", allowed_regions=["DE"]) == ["large-DE"]


def three_models(**options):
    """All in DE, where 1,000 tokens emit 0.4, 0.8 and 40 g. The router ranks them small, medium, large."""
    pool = ModelPool(ModelMetadata(name, size, ("DE",), 3.6 * size) for name, size in SIZES.items())

    class Alike(ByWord):
        def predict(self, queries):
            return np.tile([0.8, 0.82, 0.9], (len(queries), 1))

    class Length(Constant):
        def predict(self, queries):
            return np.full((len(queries), 3), 1000.0)

    parts = pool, Alike(pool), None, LinearCarbonEstimator()
    return GARRouter(*parts, length_estimator=Length(pool), custom_grid={"DE": 400}, **options)


@pytest.mark.parametrize("options", [{"tau": 0.5}, {"policy": "price", "price": 10.0}], ids=str)
def test_an_unhealthy_pick_gives_way_to_the_routers_next_best(options, caplog):
    gateway = Gateway(three_models(**options), live_grid=False)
    for _ in range(2):
        assert select(gateway, "easy", ["medium-DE", "large-DE"]) == ["medium-DE"]
    totals = gateway.traffic.totals()
    assert (by_choice(gateway.traffic), totals.violations, totals.estimated_g) == (
        [0, 2, 0],
        0,
        pytest.approx(1.6),
    )
    assert caplog.text.count("small in DE has no healthy deployment") == 1


def test_retries_follow_the_routers_ranking_and_are_one_request():
    gateway, call = Gateway(three_models(tau=0.5), live_grid=False), Call()
    everywhere = [f"{name}-DE" for name in SIZES]
    assert [select(gateway, "easy", everywhere, call)[0] for _ in range(3)] == everywhere
    for _ in range(2):
        gateway.report(call.id, call.next, 500, None, 5.0)
    totals = gateway.traffic.totals()
    assert (by_choice(gateway.traffic), totals.estimated_g, totals.reported_g) == (
        [0, 0, 1],
        *map(pytest.approx, (40, 20)),
    )


def test_a_retry_moves_the_caps_and_the_budget_to_where_it_ran():
    router = hand_router(policy="budget", budget_g=100.0, region_caps={"FR": 0.9})
    gateway, call = Gateway(router, live_grid=False), Call()
    assert select(gateway, "hard", call=call) == ["large-FR"]
    assert select(gateway, "hard", call=call) == ["large-DE"]
    state = gateway.traffic.router.dispatcher.state()
    assert (state["caps"]["counts"], state["caps"]["count"]) == ([1, 0], 1)
    assert (state["pacer"]["count"], state["pacer"]["spent"]) == (
        1,
        pytest.approx(GRAMS["large", "DE"] / 100),
    )
    assert by_choice(gateway.traffic) == [0, 0, 1, 0]


def test_usage_from_another_place_is_booked_there(gateway):
    select(gateway, "easy", call=(call := Call()))
    gateway.report(call.id, ("large", "DE"), 1000, None, 5.0)
    totals = gateway.traffic.totals()
    assert (by_choice(gateway.traffic), totals.reported_g) == (
        [0, 0, 1, 0],
        pytest.approx(GRAMS["large", "DE"]),
    )


def test_a_router_that_does_not_open_needs_a_named_fallback(tmp_path, caplog):
    with pytest.raises(GarError, match="missing.gar"):
        Gateway(tmp_path / "missing.gar")
    gateway = Gateway(tmp_path / "missing.gar", fallback="large")
    assert select(gateway, "easy", allowed_regions=["FR"]) == ["large-FR"]
    assert gateway.health()["status"] == "degraded" and "missing.gar" in caplog.text


def test_a_misspelt_fallback_is_refused_at_the_start():
    with pytest.raises(GarError, match="Did you mean 'large'"):
        Gateway(hand_router(), fallback="larg")


def test_two_cloud_regions_in_one_zone_are_two_places():
    regions = ["eu-central-1", "europe-west3"]
    gateway = Gateway(hand_router(POOL.placed(*regions)), live_grid=False)
    among = [f"{model}-{region}" for model in POOL.names for region in regions]
    for region in regions:
        assert select(gateway, "easy", among, allowed_regions=region) == [f"small-{region}"]
        assert select(gateway, "boom", among, allowed_regions=region) == [f"large-{region}"]
    assert by_choice(gateway.traffic) == [1, 1, 1, 1]
    assert select(gateway, "easy", ["small-europe-west3"], allowed_regions="Germany") == [
        "small-europe-west3"
    ]
    assert select(gateway, "easy", ["small-europe-west3"], allowed_regions="eu-central-1") == []
    assert select(gateway, "easy", ["-europe-west3"], allowed_regions="eu-central-1") == []


def test_a_deployment_in_a_cloud_region_serves_for_the_pools_zone(gateway):
    among = ["small-europe-west3", "small-eu-central-1", "small-FR"]
    assert select(gateway, "easy", among, allowed_regions="DE") == among[:2]
    assert select(gateway, "easy", among, allowed_regions="europe-west3") == among[:1]
    assert (by_choice(gateway.traffic), gateway.failures) == ([2, 0, 0, 0], 0)


@pytest.mark.parametrize("text", ["hard", "boom"])
@pytest.mark.parametrize("models", [["small"], " Small; other"])
def test_allowed_models_hold_for_picks_retries_and_the_fallback(gateway, text, models):
    call = Call()
    picks = [select(gateway, text, call=call, allowed_models=models)[0] for _ in range(3)]
    assert set(picks) == {"small-DE", "small-FR"}


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"allowed_models": "other"}, "This router has: small, large"),
        ({"allowed_models": 5}, "allowed_models cannot be read"),
        ({"allowed_models": ["small"] * 101}, "at most 100"),
        ({"needs": "imges"}, "Did you mean 'images'"),
        ({"max_tokens": "many"}, "max_tokens"),
    ],
)
def test_metadata_that_cannot_be_met_is_refused(gateway, metadata, message):
    with pytest.raises(GarError, match=message):
        select(gateway, "easy", **metadata)


TEXT_ONLY = {"max_input_tokens": 8000, "supports_vision": False, "supports_function_calling": False}
ABLE = {"max_input_tokens": 100_000, "supports_vision": True, "supports_function_calling": True}
STATED = [(LISTED, None), (POOL, {"small": TEXT_ONLY, "large": ABLE})]


@pytest.mark.parametrize(("pool", "info"), STATED, ids=["by the pool", "by the deployments"])
@pytest.mark.parametrize("failing", [[], [{"role": "user", "content": "boom"}]], ids=["routed", "fallback"])
@pytest.mark.parametrize(
    ("messages", "options", "model"),
    [
        (easy(1000), {}, "small"),
        (easy(7000), {}, "large"),  # It may well have more tokens than that.
        (easy(60_000), {}, "large"),
        (easy(1, IMAGE), {}, "large"),
        (easy(), {"request": {"tools": [TOOL]}}, "large"),
        (easy(), {"request": {"max_tokens": 9000}}, "large"),
        (easy(), {"max_tokens": "9000"}, "large"),
        (easy(), {"needs": "Tools, vision"}, "large"),
    ],
)
def test_every_attempt_goes_to_a_model_that_can_take_it(pool, info, failing, messages, options, model):
    gateway, call = Gateway(hand_router(pool), "small", live_grid=False), Call()
    picks = [select(gateway, messages + failing, call=call, info=info, **options)[0] for _ in range(3)]
    assert picks[0] == f"{model}-FR" and (model == "small" or "small-DE" not in picks)
    assert gateway.traffic.totals().violations == bool(failing)


@pytest.mark.parametrize(("pool", "info"), STATED)
@pytest.mark.parametrize(
    ("messages", "models", "kind", "message"),
    [
        (easy(200_000), None, TooLong, "large: its context window is too small.*about 200,000 tokens"),
        (easy(1, IMAGE), "small", CannotTake, "small: does not accept images.*supports_vision"),
    ],
)
def test_a_request_that_no_model_can_take_is_refused_and_not_charged(
    pool, info, messages, models, kind, message
):
    gateway = Gateway(hand_router(pool), live_grid=False)
    with pytest.raises(kind, match=f"No model can take this request.*{message}"):
        select(gateway, messages, info=info, allowed_models=models)
    assert (gateway.traffic.totals().requests, gateway.refused, gateway.failures) == (0, 1, 0)


@pytest.mark.parametrize(
    ("pool", "messages", "request_", "expected"),
    [
        (POOL, easy(1, IMAGE), None, "small-FR"),
        (LISTED, easy(110_000), None, "large-FR"),
        (LISTED, easy(200_000), {"truncation": "auto"}, "large-FR"),
    ],
)
def test_a_request_that_might_work_is_sent_as_a_violation(pool, messages, request_, expected):
    gateway = Gateway(hand_router(pool), live_grid=False)
    assert select(gateway, messages, request=request_) == [expected]
    assert gateway.traffic.totals().violations == 1


def test_a_deployments_word_wins_over_the_pools_and_tells_replicas_apart():
    gateway = Gateway(hand_router(LISTED), live_grid=False)
    among, info = ["small-FR", "small-eu-west-3", "large-FR"], {"small-eu-west-3": ABLE, "large": TEXT_ONLY}
    assert select(gateway, easy(1, IMAGE), among, info=info) == ["small-eu-west-3"]
    assert gateway.traffic.totals().violations == 0
    assert select(gateway, easy(60_000), among, info=info) == ["small-eu-west-3"]


def test_an_outage_of_the_only_able_model_is_not_blamed_on_the_request():
    gateway = Gateway(hand_router(LISTED), live_grid=False)
    assert select(gateway, easy(1, IMAGE)) == ["large-FR"]
    assert select(gateway, easy(1, IMAGE), ALL[:2]) == []
    assert (gateway.refused, gateway.failures) == (0, 1)


def test_the_deployments_word_holds_with_no_router_and_in_another_group(tmp_path):
    gateway = Gateway(tmp_path / "missing.gar", fallback="small")
    assert select(gateway, easy(1, IMAGE), ["small-DE", "large-DE"], info=STATED[1][1]) == ["large-DE"]
    assert select(gateway, easy(1, IMAGE), ["-DE", "-FR"], info={"-DE": TEXT_ONLY}) == ["-FR"]


def test_a_long_prompt_is_as_certified_as_it_is_without_the_gateway():
    pool = gar.ModelPool.from_file(DATA / "example-pool.toml")
    router = gar.fit(gar.read_log(DATA / "example-log.csv"), pool)
    chat = [
        {"role": "assistant", "content": "x" * 200_000},
        {"role": "user", "content": "What is 48 plus 15?"},
    ]
    deployments = [
        {"model_info": {"gar_model": m.name, "gar_region": m.region, "max_input_tokens": m.context_tokens}}
        for m in pool
    ]
    Gateway(router, live_grid=False).select(deployments, chat, {}, call := Call())
    alone = router.decide(chat)
    assert alone.estimates.obstacle.any() and alone.certified
    assert (call.decision.choice, call.decision.certified) == (alone.choice, True)


@pytest.mark.parametrize(("source", "cost_usd"), [("your figures", 0.002), ("a list", 0.5)])
def test_the_gateways_cost_counts_unless_the_pool_has_its_own_price(source, cost_usd):
    gateway = Gateway(hand_router(LISTED.with_models({"small": {"price_source": source}})), live_grid=False)
    select(gateway, "easy", call=(call := Call()))
    assert (call.signals()["cost_usd"], call.signals()["saving_usd"]) == pytest.approx((0.001, 0.009))
    gateway.report(call.id, call.next, 2000, None, 5.0, 0.5)
    assert gateway.health()["router"]["totals"]["cost_usd"] == pytest.approx(cost_usd)


def served(router, text, among, call=None, **metadata):
    """The deployments for a request, and the entry that was picked."""
    call, gateway = call or Call(), Gateway(router, live_grid=False)
    deployments = [{"name": name, "model_info": {"gar_model": name, "gar_region": "FR"}} for name in among]
    picked = gateway.select(deployments, [{"role": "user", "content": text}], metadata, call)
    assert all(any(one is d for d in deployments) for one in picked)
    return [d["name"] for d in picked], call.next and call.next[0]


@pytest.mark.parametrize(
    ("among", "easy_one", "hard_one"),
    [
        (["gpt-5"], "gpt-5", "gpt-5"),
        (["gpt-5@low", "gpt-5@high"], "gpt-5@low", "gpt-5@high"),
        (["gpt-5", "gpt-5@high"], "gpt-5", "gpt-5@high"),
    ],
)
def test_a_deployment_serves_each_effort_that_has_none_of_its_own(among, easy_one, hard_one):
    assert served(effort_router(), "easy", among) == ([easy_one], "gpt-5@low")
    assert served(effort_router(), "hard", among) == ([hard_one], "gpt-5@high")


@pytest.mark.parametrize(
    ("label", "pool", "expected"),
    [
        ("Qwen/Qwen3-8B", {}, ["quick", "deep"]),
        ("quick", {}, ["quick", "deep"]),
        ("quick", {"efforts": (None, "high")}, ["quick", "deep"]),
        ("quick", {"efforts": (None, None)}, ["quick"]),  # two models that borrow the same figures
        ("Qwen/Qwen3-8B", {"efforts": (None, None)}, []),
        ("quick", {"sizes": (8, 32)}, ["quick"]),
        ("q@low", {"names": ("q@low", "q@high")}, ["q@low"]),
    ],
)
def test_like_joins_only_entries_that_differ_in_their_effort_alone(label, pool, expected):
    router = effort_router(**{"names": ("quick", "deep"), "like": "Qwen/Qwen3-8B"} | pool)
    assert Entries(list(router.pool)).served_by(label) == expected


def test_allowed_models_hold_a_shared_deployment_to_an_effort():
    assert served(effort_router(), "easy", ["gpt-5"], allowed_models="gpt-5@high")[1] == "gpt-5@high"


def test_a_deployment_that_failed_is_tried_at_every_effort():
    served(effort_router(), "easy", ["gpt-5"], call := Call())
    assert {name for name, _ in call.tried} == {"gpt-5@low", "gpt-5@high"}


def test_the_picked_effort_replaces_the_callers_in_every_spelling():
    asked = {"reasoning_effort": "high", "thinking": {"type": "adaptive"}, "seed": 1}
    asked["extra_body"] = {"chat_template_kwargs": {"enable_thinking": True}, "top_k": 5}
    assert with_params(asked, {}, sets_effort=True) == {"seed": 1, "extra_body": {"top_k": 5}}
    assert with_params(asked, {"seed": 2}, sets_effort=False) == asked | {"seed": 2}


def test_the_manuals_deployment_serves_both_of_its_efforts(tmp_path):
    manual = (DATA.parent / "docs" / "litellm.md").read_text()
    (tmp_path / "pool.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    entries = Entries(list(ModelPool.from_file(tmp_path / "pool.toml")))
    assert entries.served_by(re.search(r"gar_model: (gpt[^,]*)", manual)[1]) == ["gpt-5@low", "gpt-5@high"]


@pytest.mark.parametrize(
    ("request_", "notes", "session"),
    [
        ({"litellm_session_id": "b"}, [{"session_id": " a "}], "a"),
        ({"litellm_session_id": 0}, [{"session_id": ""}], "0"),
        ({}, [{"session_id": "trace", "headers": {"X-LiteLLM-Session-Id": "a"}}], "a"),
        ({"litellm_session_id": "b"}, [{"session_id": "b", "litellm_session_id_generated": True}], None),
        ({"litellm_trace_id": "b"}, [{"headers": "none"}], None),
    ],
)
def test_the_session_is_the_callers_own(request_, notes, session):
    assert session_of(request_, notes) == session


def test_a_stated_team_wins_over_the_keys():
    key = {"user_api_key_team_id": "7", "user_api_key_team_alias": None}
    assert (team_of([key, {"team": "search"}]), team_of([key]), team_of([{}])) == ("search", "7", None)


@pytest.mark.parametrize(("mark", "expected"), [(True, ALL[2:]), ("TRUE", ALL[2:]), ("false", ALL), (0, ALL)])
@pytest.mark.parametrize("text", ["easy", "boom", easy(200_000)], ids=["easy", "boom", "too long"])
def test_a_shadow_leaves_out_only_what_was_added_for_the_router(mark, expected, text):
    gateway = Gateway(hand_router(LISTED), live_grid=False, shadow=True)
    assert select(gateway, text, info={"small": {"gar_routed_only": mark}}) == expected


def test_a_shadow_needs_no_router(tmp_path):
    assert select(Gateway(tmp_path / "missing.gar", "large", shadow=True), "easy") == ALL


def test_a_ledger_that_hangs_does_not_hold_an_unrouted_request(tmp_path, monkeypatch):
    gateway = Gateway(hand_router(), state=tmp_path / "ledger.db", live_grid=False, shadow=True)
    monkeypatch.setattr("gar.gateway.books.PATIENCE_S", 0.001)
    monkeypatch.setattr(gateway.traffic, "synced", lambda names: asyncio.Event().wait())
    asyncio.run(asyncio.wait_for(gateway.synced(patient=False), 60))
    gateway.close()
    assert gateway.failures == 0


@pytest.mark.parametrize("messages", ["easy", "boom", easy(1, IMAGE), easy(200_000)], ids=range(4))
@pytest.mark.parametrize("name", ALL)
def test_every_attempt_goes_to_the_deployment_of_the_earlier_response(name, messages):
    gateway, call = Gateway(hand_router(LISTED), live_grid=False), Call(previous=Response("r", name))
    assert [select(gateway, messages, call=call) for _ in range(2)] == [[name]] * 2
    assert by_choice(gateway.traffic) == [one == name for one in ALL]
    assert gateway.failures == 2 * (messages == "boom")
    with pytest.raises(Unavailable, match=name):
        select(gateway, messages, [one for one in ALL if one != name], call)


def test_a_response_of_a_model_that_has_left_the_pool_goes_on_unrouted(gateway):
    call = Call(previous=Response("r", "old-DE"))
    assert (select(gateway, "easy", [*ALL, "old-DE"], call), call.routed) == (["old-DE"], False)
