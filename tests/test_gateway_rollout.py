"""Trials, conversations, new routers and several workers, in the real LiteLLM."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import pytest
from postgres import query
from proxy_support import (
    NEEDS_LITELLM,
    block_with,
    eventually,
    free_port,
    litellm_proxy,
    metrics_at,
    scenarios,
)
from responses_server import ResponsesServer
from serving_support import CASCADE_POOL, DATA, GRAMS, RIGHT, SUM, cascade_log

import gar
from gar.grid import FixedGrid
from gar.traffic.rollout import is_routed

pytestmark = NEEDS_LITELLM


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    return scenarios(tmp_path_factory.mktemp("rollouts"), script="litellm_rollouts.py")


def booked(result, *keys):
    return [tuple(row[key] for key in keys) for row in result["rows"]]


def places(result):
    return [f"{row['model']}-{row['region']}" for row in result["rows"]]


@pytest.mark.parametrize("scenario", ["shadow", "shadow cascade"])
def test_a_shadow_sends_what_litellm_sends_without_the_plugin(sdk, scenario):
    result = sdk[scenario]
    assert (result["bodies"], result["answers"]) == (sdk["bare"]["bodies"], ["small-DE"] * 6)
    assert booked(result, "arm", "status") == [("unrouted", "reported")] * 7


def test_a_shadow_leaves_the_choice_to_litellm_and_books_where_each_went(sdk):
    result = sdk["spread"]
    assert places(result) == result["calls"] and len(set(result["calls"])) == 4
    assert set(booked(result, "pick_model", "pick_g")) == {("small", GRAMS["small", "FR"])}
    grams = [GRAMS[tuple(name.split("-"))] / 2 for name in result["calls"]]
    assert [row["carbon_g"] for row in result["rows"]] == pytest.approx(grams)


def test_an_unrouted_request_keeps_to_its_own_limits(sdk):
    assert sdk["limits"]["calls"] == ["large-DE"] * 6
    assert "allowed_regions rule it out" in sdk["limits"]["nowhere"]


def test_a_broken_ledger_does_not_touch_an_unrouted_request(sdk):
    assert (sdk["broken ledger"]["answer"], sdk["broken ledger"]["failures"]) == ("large-DE", 1)


def test_the_signals_of_an_unrouted_request_have_the_shadow_pick(sdk):
    signals, [row] = sdk["signals"]["gar"], sdk["signals"]["rows"]
    assert (signals["routed"], signals["id"], signals["model"]) == (False, row["id"], "large")
    assert (signals["shadow"]["model"], signals["shadow"]["region"]) == ("small", "FR")
    assert (row["team"], row["dataset"], sdk["signals"]["spend"]) == ("search", "maths", None)


def test_an_unrouted_request_is_moved_to_a_fallback_outside_the_pool(sdk):
    assert sdk["moved"]["calls"] == ["plain-US", "large-DE", "plain-US"]
    assert booked(sdk["moved"], "model", "region", "output_tokens", "carbon_g") == [
        ("hosted_vllm/plain", "US", 500, None)
    ]


@pytest.mark.parametrize(
    ("way", "leaks", "recovers"),
    [
        ("marked", False, True),
        ("marked, cooled", False, False),
        ("weight", True, False),
        ("order", True, False),
    ],
)
def test_only_the_mark_keeps_unrouted_requests_on_todays_deployment_when_it_fails(sdk, way, leaks, recovers):
    result = sdk[way]
    assert result["healthy"] == ["large-DE"] * 10
    assert sdk[f"{way}, routed"]["calls"] == ["small-FR", "large-FR"]
    assert (set(result["calls"]) != {"large-DE"}, result["after"] == "large-DE") == (leaks, recovers)


def test_a_fallback_to_the_next_order_is_picked_within_it(sdk):
    assert (sdk["next order"]["calls"], places(sdk["next order"])) == (["large-FR", "small-FR"], ["small-FR"])


def test_a_share_routes_the_same_sessions_each_time(sdk):
    expected = ["small-FR" if is_routed(f"chat-{n}", 0.5) else "large-DE" for n in range(12)] * 2
    assert sdk["share"]["calls"] == places(sdk["share"]) == expected and len(set(expected)) == 2


def test_an_arm_holds_over_retries_which_move_the_booking(sdk):
    result = sdk["one arm"]
    assert booked(result, "arm", "status") == [("routed", "reported"), ("unrouted", "reported")]
    assert places(result) == result["calls"][1::2]


def test_no_model_is_given_anothers_cached_answer(sdk):
    assert sdk["cache of each model"]["answers"] == ["small-FR", "large-FR", "small-FR"]
    assert booked(sdk["cache of each model"], "status")[2] == ("cached",)


def test_a_request_that_is_never_answered_emits_nothing(sdk):
    assert booked(sdk["never answered"], "requests", "carbon_g", "baseline_g") == [(1, 0, 0)]


def test_each_arm_has_its_own_cached_answers_which_emit_nothing(sdk):
    assert sdk["cache"]["answers"] == ["small-FR", "large-DE"] * 2
    assert booked(sdk["cache"], "status", "carbon_g")[2:] == [("cached", 0)] * 2


def test_a_session_keeps_its_model_even_when_routing_fails(sdk):
    assert sdk["session"]["calls"] == ["large-FR"] * 2 + ["small-FR"] * 3


def test_spend_logs_can_be_joined_to_the_ledger_and_the_provider_sees_none_of_it(sdk):
    result = sdk["spend"]
    notes = [(one["gar_id"], one["gar_carbon_g"]) for one in result["spend"]]
    assert notes == booked(result, "id", "estimated_g") and result["spend"][0]["job"] == 7
    assert "gar_" not in json.dumps(result["bodies"])


def test_a_chain_of_responses_stays_on_one_replica(sdk):
    for name in ("chain", "streamed chain"):
        assert sdk[name]["calls"] in (["large-FR"] * 9, ["large-FR2"] * 9)
        assert booked(sdk[name], "model", "status") == [("large", "reported")] * 9
    assert sdk["streamed chain"]["pinned early"]
    for name in ("restarted", "shadow chain", "provider's id"):
        assert sdk[name]["calls"] == sdk["streamed chain"]["calls"][:8]


def test_a_response_whose_deployment_cannot_be_used_goes_nowhere_else(sdk):
    result, own = sdk["held"], sdk["streamed chain"]["calls"][0]
    assert (result["refused"], result["calls"]) == (
        [],
        [own] * 2,
    )  # Routing fails on one, and one gets a 429.
    for case, error, cause in (
        ("barred", "BadRequest", "allowed_models rule it out"),
        ("unknown", "BadRequest", "not an id that this gateway gave"),
        ("by id", "BadRequest", "cannot go to green-small-FR"),
        ("unhealthy", "ServiceUnavailable", f"green-{own}, which is unhealthy"),
    ):
        assert result[case].startswith(error) and cause in result[case]


def test_a_response_from_before_the_gateway_goes_on_at_todays_deployment(sdk):
    assert (sdk["from before"]["calls"], booked(sdk["from before"], "arm")) == (["large-DE"], [("unrouted",)])


def test_a_chain_of_responses_keeps_its_arm_and_its_effort(sdk):
    assert booked(sdk["chain's arm"], "arm") == [("routed",)] * 2 + [("unrouted",)] * 2
    assert sdk["same effort"]["bodies"][0]["reasoning"] == {"effort": "high"}


@pytest.mark.parametrize(
    ("scenario", "calls", "failed"),
    [
        ("in flight", "large-FR large-DE large-DE large-FR", [2]),
        ("to a cascade", "large-FR small-FR large-FR small-FR large-FR large-DE", []),
        ("retried under a cascade", "large-DE large-FR", [0]),
        ("bad file", "large-FR", []),
    ],
)
def test_what_is_under_way_when_the_router_changes_ends_and_is_counted(sdk, scenario, calls, failed):
    result = sdk[scenario]
    assert (result["calls"], result["failures"]) == (calls.split(), 0)
    assert places(result) == [name for i, name in enumerate(result["calls"]) if i not in failed]
    assert set(booked(result, "status")) == {("reported",)}


def test_a_plain_router_can_become_a_cascade_but_not_one_that_redirects_calls(sdk):
    assert (sdk["to a cascade"]["wrapped"], sdk["to a cascade"]["answer"]) == (False, RIGHT)
    assert "api_base" in sdk["bad file"]["problems"][0]


# Each worker says who it is.
WHO = """
import os
from litellm.integrations.custom_logger import CustomLogger


class Who(CustomLogger):
    async def async_post_call_response_headers_hook(self, *args, **kwargs):
        return {"x-worker": str(os.getpid())}


who = Who()
"""
BUDGET_G = 0.5  # 500 tokens emit 0.2 g on the small model, and 2 g on the large.


def configure(folder, plugin, deployments):
    (folder / "green_routing.py").write_text(plugin)
    (folder / "who.py").write_text(WHO)
    config = {"model_list": deployments, "router_settings": {"plugins": ["green_routing.plugin"]}}
    config["litellm_settings"] = {"callbacks": "who.who"}
    config["general_settings"] = {"missing_session_id": "generate"}
    (folder / "config.yaml").write_text(json.dumps(config))


def on_each(count, send):
    """Replies to one request, sent in bursts until so many workers have answered it."""
    replies = []
    with ThreadPoolExecutor(4) as threads:

        def enough():
            replies.extend(threads.map(lambda _: send(), range(4)))
            assert all(reply.status_code == 200 for reply in replies), replies[-1].text
            return len({reply.headers["x-worker"] for reply in replies}) == count

        eventually(enough, 60)
    return replies


def test_the_manuals_trial_and_metrics_work_in_two_workers(tmp_path):
    pool = gar.ModelPool.from_file(DATA / "example-pool.toml")
    gar.fit(gar.read_log(DATA / "example-log.csv"), pool).save(tmp_path / "router.gar")
    port, config = free_port(), block_with("gar_routed_only")
    plugin = block_with("shadow=True").replace("shadow=True", "share=0.5")
    configure(tmp_path, plugin + block_with("serve_metrics").replace("9464", str(port)), [])
    routed, unrouted = (
        next(f"s{n}" for n in range(99) if is_routed(f"s{n}", 0.5) == b) for b in (True, False)
    )
    with ResponsesServer() as models:
        for at, name in ((8001, "8b"), (8002, "27b"), (8003, "70b")):
            config = config.replace(f"http://localhost:{at}", f"{models.url}/{name}")
        (tmp_path / "config.yaml").write_text(config + "litellm_settings: {callbacks: who.who}\n")
        with litellm_proxy(tmp_path, workers=2) as proxy:

            def ask(session, **metadata):
                return proxy.chat("What is 48 plus 15?", "chat", metadata={"session_id": session} | metadata)

            usual = on_each(2, lambda: ask(unrouted))
            assert {reply.headers["x-litellm-model-id"] for reply in usual} == {"chat-70b"}
            assert ask(routed, allowed_models="gemma-2-27b").headers["x-litellm-model-id"] == "chat-27b"
            kept = on_each(2, lambda: ask(routed))
            assert {reply.headers["x-litellm-model-id"] for reply in kept} == {"chat-27b"}
            assert ask(f" {routed} ").headers["x-litellm-model-id"] == "chat-27b"
            eventually(lambda: metrics_at(port)["gar_feedback_total"] == len(models.calls))
            assert metrics_at(port)["gar_requests_total"] == len(models.calls)
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        arms = dict(ledger.execute("SELECT arm, count(*) FROM gar_calls GROUP BY arm"))
    assert arms == {"routed": len(kept) + 2, "unrouted": len(usual)}
    assert "Traceback" not in proxy.log.read_text()


def budget_router(pool=CASCADE_POOL):
    grid = FixedGrid({"DE": 400, "FR": 40})
    return gar.fit(cascade_log(), pool.placed("DE"), policy="budget", budget_g=BUDGET_G, grid=grid)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def pair(request, tmp_path_factory):
    """Two proxies on one ledger."""
    folder = tmp_path_factory.mktemp("pair")
    budget_router().save(folder / "router.gar")
    url = request.param == "postgresql" and request.getfixturevalue("postgres").new_database()

    def sql(statement):
        if url:
            return query(url, statement)
        with closing(sqlite3.connect(folder / "ledger.db")) as ledger:
            return ledger.execute(statement).fetchall()

    plugin = f"GarPlugin('router.gar', state={url or 'ledger.db'!r}, live_grid=False)"
    with ResponsesServer() as models, ExitStack() as stack:
        deployments = models.deployments(CASCADE_POOL.names, ["DE"], provider="openai")
        configure(folder, f"from gar.gateway import GarPlugin\nplugin = {plugin}", deployments)
        with ThreadPoolExecutor(2) as threads:
            proxies = list(
                threads.map(stack.enter_context, [litellm_proxy(folder, log=f"log{n}") for n in "12"])
            )
        yield SimpleNamespace(proxies=proxies, models=models, sql=sql, folder=folder)


def settled(pair):
    return pair.sql("SELECT count(*) FROM gar_calls WHERE status = 'reported'") == [(len(pair.models.calls),)]


def test_two_proxies_hold_one_budget_and_count_each_request_once(pair):
    """One is held to the large model, at four times the budget, so the other must make up for it."""
    first, second = pair.proxies
    with ThreadPoolExecutor(2) as threads:
        replies = list(
            threads.map(
                lambda n: (
                    second.chat(SUM) if n % 10 else first.chat(SUM, metadata={"allowed_models": "large"})
                ),
                range(200),
            )
        )
    assert {reply.status_code for reply in replies} == {200}
    eventually(lambda: settled(pair))
    [(count, mean_g)] = pair.sql("SELECT count(*), avg(carbon_g) FROM gar_calls")
    assert count == 200 and mean_g == pytest.approx(BUDGET_G, rel=0.05)
    assert pair.sql("SELECT count(*) FROM gar_pins WHERE key != 'probe'") == [(0,)]  # for made-up sessions


@pytest.mark.parametrize(
    "place",
    [
        {"metadata": {"session_id": "one"}},
        {"litellm_session_id": "two"},
        {"headers": {"x-litellm-session-id": "three", "x-litellm-trace-id": "a-trace"}},
        {"headers": {"x-claude-code-session-id": "e96634a3-fa28"}},
    ],
)
def test_a_session_that_began_on_one_proxy_keeps_its_model_on_the_other(pair, place):
    first, second = pair.proxies
    first.chat(SUM, **place | {"metadata": place.get("metadata", {}) | {"allowed_models": "spare"}})
    second.chat(SUM, **place)
    second.chat(SUM, headers={"x-litellm-trace-id": "a-trace"})
    assert [name == "spare-DE" for name in pair.models.calls[-3:]] == [True, True, False]


def test_an_encrypted_response_id_leads_back_to_its_deployment_from_any_proxy(pair):
    body = {"model": "green", "input": SUM, "metadata": {"allowed_models": "spare"}}
    for proxy in pair.proxies * 2:
        reply = proxy.client.post("/v1/responses", json=body)
        assert (reply.status_code, pair.models.calls[-1]) == (200, "spare-DE")
        body = {"model": "green", "input": SUM, "previous_response_id": reply.json()["id"]}


def test_both_proxies_take_up_a_new_router_and_a_killed_one_loses_no_request(pair):
    first, second = pair.proxies
    budget_router(CASCADE_POOL.with_models({n: {"params": {"seed": 7}} for n in CASCADE_POOL.names})).save(
        pair.folder / "router.gar"
    )
    for proxy in pair.proxies:
        eventually(lambda p=proxy: p.chat(SUM).raise_for_status() and pair.models.bodies[-1].get("seed") == 7)
    eventually(lambda: settled(pair))
    pair.models.before = lambda name: first.child.kill()
    with pytest.raises(httpx.TransportError):
        first.chat(SUM)
    eventually(lambda: second.chat(SUM).raise_for_status())
    assert pair.sql("SELECT count(*), count(DISTINCT router) FROM gar_calls") == [(len(pair.models.calls), 2)]
