"""The plugin in the real LiteLLM, which has an environment of its own."""

import json
import re
import sqlite3
import time
from contextlib import closing, contextmanager

import httpx
import pytest
from llm_server import LLMServer, complexity_router
from proxy_support import KEY, NEEDS_LITELLM, block_with, eventually, free_port, litellm_proxy, scenarios
from serving_support import (
    ANSWERS,
    DATA,
    GRAMS,
    IMAGE,
    RIGHT,
    SUM,
    WRONG,
    cascade_router,
    easy,
    samples,
)

import gar

CHAT = {"messages": [{"role": "user", "content": "What is 2 plus 2?"}], "max_tokens": 9}
APIS = {
    "chat": ("/v1/chat/completions", CHAT),
    "stream": ("/v1/chat/completions", CHAT | {"stream": True}),
    "messages": ("/v1/messages", CHAT),
    "responses": ("/v1/responses", {"input": "What is 2 plus 2?"}),
    "text": ("/v1/completions", {"prompt": "What is 2 plus 2?"}),
    "embeddings": ("/v1/embeddings", {"input": "What is 2 plus 2?"}),
}
FIELDS = ["metadata", "litellm_metadata"]
pytestmark = NEEDS_LITELLM


@pytest.fixture(scope="module")
def sdk():
    return scenarios("sdk")


@pytest.mark.parametrize(
    ("scenario", "calls", "tokens"),
    [
        ("easy", ["small-FR"], 500),
        ("hard", ["large-FR"], 500),
        ("limited", ["large-DE"], 500),
        ("stream", ["small-FR"], 500),
        ("bare stream", ["small-FR"], 500),
        ("failure", ["large-DE"], 500),
        ("retry", ["small-FR", "large-FR"], 500),
        ("anthropic", ["large-DE"], 500),
        ("text", ["large-DE"], 500),
        ("auto", ["small-DE"], 500),
        ("auto retry", ["small-DE", "large-DE"], 500),
        ("classified", ["plain-DE", "large-DE"], 500),
        ("classifier abroad", ["large-FR"], 500),
        ("named", ["large-DE"], 500),
        ("named stream", ["large-DE"], 500),
        ("named, then routed", ["large-DE", "small-FR"], 500),
        ("fallback by id", ["small-DE", "large-DE"], 500),
        ("first field", ["small-DE"], 500),
        ("second field", ["small-DE"], 500),
        ("overwritten", ["small-DE"], 500),
    ],
)
def test_a_call_reaches_its_pick_and_is_charged_once_where_it_ran(sdk, scenario, calls, tokens):
    result = sdk[scenario]
    assert (result["answer"], result["calls"]) == (calls[-1], calls)
    assert sum(result["by_choice"]) == result["reported"] == result["timed"] == 1
    assert result["reported_g"] == pytest.approx(GRAMS[tuple(calls[-1].split("-"))] * tokens / 1000)


def test_the_counters_book_the_deployment_that_answered(sdk):
    assert sdk["retry"]["by_choice"] == [0, 0, 0, 1]


def test_a_choices_params_go_with_its_call_and_with_no_other(sdk):
    assert sdk["params"] == [["small", 7], ["large", None]]
    assert "api_base" in sdk["reserved"]


def test_a_stream_that_states_no_usage_is_counted_from_its_text(sdk):
    tokens = 1000 * sdk["no usage"]["reported_g"] / GRAMS["small", "FR"]
    assert round(tokens, 6) in (2, 3)  # "small-FR": a quarter of its characters, or by LiteLLM's tokeniser


def test_neither_retries_nor_litellms_fallbacks_leave_the_allowed_regions(sdk):
    assert sdk["outage"]["calls"] == ["small-DE", "large-DE"]
    assert sdk["outage"]["answer"].startswith("InternalServerError")
    assert sdk["nowhere"]["calls"] == []
    assert sdk["nowhere"]["answer"].startswith("BadRequestError")


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [("by id", "is in FR"), ("no router", "has no gar_region"), ("closed", "is closed")],
)
def test_a_call_that_is_not_known_to_be_in_its_regions_is_refused(sdk, scenario, cause):
    assert sdk[scenario]["calls"] == []
    assert cause in sdk[scenario]["answer"]


def test_a_group_that_is_only_probed_books_nothing(sdk):
    calls = sdk["peers"]["calls"]
    assert (len(calls), set(calls)) == (30, {"small-DE", "plain-DE"})
    assert sdk["peers"]["by_choice"] == [calls.count("small-DE"), 0, 0, 0]


def test_another_group_is_left_alone(sdk):
    assert sdk["other group"]["answer"] == "spare-US"
    assert sum(sdk["other group"]["by_choice"]) == 0


def test_a_cached_answer_emits_nothing(sdk):
    assert (sdk["cached"]["calls"], sdk["cached"]["reported"]) == (["small-FR"], 2)
    assert sdk["cached"]["reported_g"] == pytest.approx(0.02)


def test_concurrent_calls_that_share_their_metadata_each_report(sdk):
    assert sdk["together"]["answer"] == ["small-DE", "large-DE"] * 10
    assert sdk["together"]["reported"] == 20
    assert sdk["together"]["reported_g"] == pytest.approx(10 * (0.2 + 2.0))


@pytest.fixture(scope="module")
def able():
    return scenarios("abilities")


@pytest.mark.parametrize(
    "scenario",
    [
        *("room", "functions", "stated needs", "stated models", "routing fails", "by id, then routed"),
        *(f"anthropic {what}" for what in ("image", "tools", "system")),
        *(f"responses {what}" for what in ("image", "tools", "instructions", "room")),
    ],
)
def test_a_request_goes_only_to_a_deployment_that_can_take_it(able, scenario):
    assert able["plain"]["calls"] == ["small-FR"]
    result = able[scenario]
    assert (result["error"], result["calls"]) == (None, ["large-FR"])
    assert (result["by_choice"], result["reported"]) == ([0, 0, 0, 1], 1)


def test_sixty_long_prompts_images_and_tools_all_reach_the_model_that_takes_them(able):
    result = able["sixty"]
    assert (result["error"], result["calls"]) == (None, ["large-FR"] * 60)
    assert (result["reported"], result["violations"]) == (60, 0)


@pytest.mark.parametrize(
    ("scenario", "error", "cause"),
    [
        ("too long", "ContextWindowExceededError", "No model can take this request"),
        ("only text", "BadRequestError", "No model can take this request (small: does not accept images)"),
        ("by id", "BadRequestError", "small: does not accept images"),
        ("by id, anthropic", "BadRequestError", "small: does not accept images"),
        ("by id, not allowed", "BadRequestError", "allowed_models rule it out"),
        ("fallback not allowed", "ContextWindowExceededError", "No model can take this request"),
    ],
)
def test_a_call_that_would_fail_is_neither_made_nor_charged(able, scenario, error, cause):
    result = able[scenario]
    assert result["error"].startswith(error) and cause in result["error"]
    assert (result["calls"], sum(result["by_choice"]), result["estimated_g"]) == ([], 0, 0)
    assert result["refused"] == ("No model" in cause)


def test_a_prompt_that_is_too_long_reaches_litellms_fallbacks_for_that(able):
    assert (able["longer elsewhere"]["calls"], sum(able["longer elsewhere"]["by_choice"])) == (
        ["spare-US"],
        0,
    )


def test_the_cost_is_litellms_and_the_signals_have_the_estimates(able):
    plain, signals = able["plain"], able["signals"]
    assert (plain["cost_usd"], plain["baseline_usd"]) == pytest.approx((510e-6, 500 * 20e-6))
    assert (able["room"]["cost_usd"], able["room"]["saving_usd"]) == pytest.approx((510e-5, 0))
    assert (signals["model"], signals["cost_usd"], signals["saving_usd"]) == ("small", None, None)
    assert signals["carbon_g"] == pytest.approx(GRAMS["small", "FR"])


def test_reasoning_that_only_the_total_shows_is_counted(able):
    result = able["thinking"]
    assert (result["reported_g"], result["cost_usd"]) == pytest.approx(
        (2 * GRAMS["large", "FR"], 2000 * 20e-6)
    )


def test_a_model_that_litellm_has_no_price_for_is_not_free(sdk):
    assert (sdk["easy"]["reported"], sdk["easy"]["priced"]) == (1, 0)


@pytest.fixture(scope="module")
def chains():
    return scenarios("cascades")


def said(result):
    return result["answer"]["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("scenario", "calls", "answer"),
    [
        ("right", ["small-FR"], RIGHT),
        ("wrong", ["small-FR", "large-FR"], RIGHT),
        ("runaway", ["small-FR", "large-FR"], RIGHT),
        ("regions", ["small-DE", "large-DE"], RIGHT),
        ("further fails", ["small-FR", "large-FR"], WRONG),
        ("cut, further fails", ["small-FR", "large-FR", "large-DE"], RIGHT),
    ],
)
def test_a_cascade_gives_the_answer_that_stands_and_books_each_call_once(chains, scenario, calls, answer):
    result = chains[scenario]
    assert (result["calls"], said(result)) == (calls, answer)
    assert (sum(result["by_choice"]), result["booked"]) == (1, len(calls))
    assert (result["reported"], result["timed"], result["cut"]) == (len(calls), 1, 0)
    assert result["answer"]["headers"]["x-gar-calls"] == str(len(calls))
    assert result["uncertified"] == ("fails" in scenario)
    grams = [GRAMS[tuple(name.split("-")[1:])] * tokens / 1000 for name, tokens, _ in result["spend"]]
    assert result["reported_g"] == pytest.approx(sum(grams))


def test_litellm_logs_each_call_at_its_own_price(chains):
    assert chains["wrong"]["spend"] == [["green-small-FR", 100, 100], ["green-large-FR", 100, 1000]]


@pytest.mark.parametrize("scenario", ["models", "team"])
def test_no_call_goes_to_a_model_that_the_caller_may_not_use(chains, scenario):
    result = chains[scenario]
    assert result["calls"] and not any("large" in name for name in result["calls"])
    assert result["answer"]["choices"][0]["finish_reason"] == "stop"


def test_a_cap_has_the_callers_name_and_is_never_above_their_limit(chains):
    def limits(scenario):
        return [{key: n for key, n in body.items() if "max_" in key} for body in chains[scenario]["bodies"]]

    cap = limits("runaway")[0]["max_tokens"]
    assert limits("runaway") == [{"max_tokens": cap}, {}]
    assert limits("higher limit") == [{"max_completion_tokens": cap}, {"max_completion_tokens": 7000}]
    assert limits("lower limit") == [{"max_tokens": 20}]


def test_logprobs_are_asked_for_where_the_judge_reads_them_and_reach_only_a_caller_who_asked(chains):
    assert [body.get("logprobs") for body in chains["wrong"]["bodies"]] == [True, None]
    assert "logprob" not in json.dumps(
        [chains[name]["answer"] for name in ("right", "further fails", "broken")]
    )
    assert chains["own logprobs"]["answer"]["choices"][0]["logprobs"]["content"]


@pytest.mark.parametrize("scenario", ["stream", "tools", "two answers", "responses", "anthropic", "auto"])
def test_what_cannot_be_judged_gets_the_best_single_call(chains, scenario):
    result = chains[scenario]
    assert (result["calls"], result["reported"], result["uncertified"]) == (["large-FR"], 1, 0)


def test_a_retry_starts_the_cascade_again_and_a_fallback_leaves_it(chains):
    retried = chains["first fails"]
    assert (retried["calls"], retried["reported"]) == (["small-FR", "small-DE", "large-FR"], 2)
    for name, answered in (("falls back", "plain-US"), ("falls back by id", "small-DE")):
        assert chains[name]["calls"] == ["small-FR", answered]
        assert not chains[name]["bodies"][1].keys() & {"max_tokens", "logprobs"}


def test_each_models_answer_is_cached_apart(chains):
    result = chains["cached"]
    assert (result["calls"], said(result), result["reported"]) == (["small-FR", "large-FR"], RIGHT, 4)
    assert result["reported_g"] == pytest.approx(chains["wrong"]["reported_g"])


def test_concurrent_cascades_that_share_their_metadata_keep_apart(chains):
    result = chains["together"]
    assert (result["answer"], result["reported"], result["timed"]) == (["large"] * 20, 40, 20)


def test_a_judge_that_fails_leaves_the_answer_in_hand(chains):
    assert (said(chains["broken"]), chains["broken"]["failures"]) == (WRONG, 1)


@pytest.fixture(scope="module")
def efforts():
    return scenarios("efforts")


def thinking(budget):
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


@pytest.mark.parametrize(
    ("scenario", "entry", "sent"),
    [
        ("easy", 0, {"reasoning_effort": "low"}),
        ("hard", 1, {"reasoning_effort": "high"}),
        ("own effort", 0, {"reasoning_effort": "low"}),
        ("own budget", 0, thinking(1024)),
        ("pinned", 1, {"reasoning_effort": "high"}),
        ("by id", 1, {"reasoning_effort": "high"}),
        ("responses", 1, {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("capped", 1, {"reasoning_effort": "high", "max_completion_tokens": 700}),
        ("capped, own limit", 1, {"max_completion_tokens": 700, "max_tokens": None}),
        ("capped responses", 1, {"reasoning": {"effort": "high"}, "max_output_tokens": 700}),
        ("capped thinking", 1, thinking(4096) | {"max_tokens": 4096 + 700}),
        ("capped thinking, own limit", 1, thinking(4096) | {"max_tokens": 4500}),
        ("capped messages", 1, thinking(4096) | {"max_tokens": 4096 + 700}),
    ],
)
def test_one_deployment_receives_the_effort_and_cap_that_were_picked(efforts, scenario, entry, sent):
    (body,) = efforts[scenario]["bodies"]
    assert {key: body.get(key) for key in sent} == sent
    assert efforts[scenario]["by_choice"] == [1 - entry, entry]


# As the docs of earlier releases had it.
EARLIER_METRICS = """
from prometheus_client import start_http_server
from gar.service.metrics import TrafficCollector

if plugin.traffic:
    start_http_server(9464, "127.0.0.1", TrafficCollector(plugin.traffic))
"""


class Proxy:
    """The proxy of docs/litellm.md, with more groups beside the manual's."""

    def __init__(self, folder, models):
        self.folder, self.models, self.key = folder, models, KEY
        self.port, self.metrics_port = free_port(), free_port()
        self.url, self.client = f"http://127.0.0.1:{self.port}", httpx.Client(timeout=60)
        self.pool = gar.ModelPool.from_file(DATA / "example-pool.toml").placed("DE", "FR")
        self.router = gar.fit(gar.read_log(DATA / "example-log.csv"), self.pool, policy="budget")
        self.router.save(folder / "router.gar")
        plugin = block_with("GarPlugin(") + EARLIER_METRICS
        (folder / "green_routing.py").write_text(plugin.replace("9464", str(self.metrics_port)))
        deployments = [
            *models.deployments(self.pool.names, ["DE", "FR"]),
            *models.unrouted("plain", ["DE", "US", "unknown"], "openai"),
            *models.unrouted("bridged", ["DE", "US"], "deepseek"),  # LiteLLM turns other APIs into chat.
            *models.unrouted("abroad", ["US"]),
            *models.unrouted("down", ["DE"]),
            complexity_router("auto", "green"),
            complexity_router("auto-plain", "plain"),
        ]
        models.down = {"down-DE"}
        settings = block_with("model_list:").partition("router_settings:")[2]
        (folder / "config.yaml").write_text(
            f"model_list: {json.dumps(deployments)}\nrouter_settings:{settings}  num_retries: 0\n"
        )

    def post(self, api, model, field="metadata", regions="DE", **body):
        path, content = APIS[api]
        body |= content | {"model": model} | ({field: {"allowed_regions": regions}} if regions else {})
        headers = {"Authorization": f"Bearer {self.key}"}
        return self.client.post(self.url + path, json=body, headers=headers)

    def metrics(self):
        return samples(self.client.get(f"http://127.0.0.1:{self.metrics_port}/metrics").text)

    @contextmanager
    def booking(self, requests):
        """Checks that so many requests are booked and reported inside it, and gives each metric's rise."""
        before, rise = self.metrics(), {}
        yield rise
        for _ in range(200):
            rise |= {name: value - before.get(name, 0) for name, value in self.metrics().items()}
            if rise["gar_feedback_total"] >= requests:
                break
            time.sleep(0.02)
        assert rise["gar_requests_total"] == rise["gar_feedback_total"] == requests


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with LLMServer() as models:
        proxy = Proxy(folder, models)
        with litellm_proxy(folder, port=proxy.port), proxy.client:
            yield proxy


@pytest.fixture
def proxy(running):
    running.models.calls.clear()
    return running


def test_the_manuals_proxy_routes_the_openai_client(proxy):
    first = proxy.router.route("What is 48 plus 15? zebra", dataset="maths")[0]
    with proxy.booking(2) as rise:
        results = scenarios("proxy", proxy.url, proxy.key)
    assert results["plain"] == f"{first.name}-FR"
    assert results["stream"].endswith("-DE")
    assert "This router has: DE, FR" in results["nowhere"]
    assert proxy.models.calls == [results["plain"], results["stream"]]
    models = [proxy.pool[name[:-3]] for name in proxy.models.calls]
    joules = [500 * model.joules_per_token + 10 * model.joules_per_input_token for model in models]
    assert rise["gar_carbon_grams"] == pytest.approx((joules[0] * 33 + joules[1] * 334) / 3.6e6)
    files = [proxy.folder / "log", proxy.folder / "ledger.db", *proxy.folder.glob("ledger.db-*")]
    assert all(b"zebra" not in file.read_bytes() for file in files)


@pytest.mark.parametrize("model", ["green", "auto"])
def test_the_proxy_says_when_no_model_can_take_a_request(proxy, model):
    headers = {"Authorization": f"Bearer {proxy.key}"}
    with proxy.booking(0):
        body = {"model": model, "messages": easy(1, IMAGE), "metadata": {"allowed_models": "llama-3.1-8b"}}
        reply = proxy.client.post(proxy.url + APIS["chat"][0], json=body, headers=headers)
    assert (reply.status_code, proxy.models.calls) == (400, [])
    assert "llama-3.1-8b: does not accept images" in reply.text


@pytest.mark.parametrize("model", ["green", "auto", "green-llama-3.1-8b-DE"])
@pytest.mark.parametrize("api", [api for api in APIS if api != "embeddings"])
def test_a_request_to_the_pool_is_served_in_its_regions_and_booked_once(proxy, api, model):
    with proxy.booking(4):
        replies = [proxy.post(api, model, field) for field in FIELDS * 2]
        assert [name[-2:] for name in proxy.models.calls] == ["DE"] * 4
        assert [reply.status_code for reply in replies] == [200] * 4


@pytest.mark.parametrize(
    ("api", "model"),
    [
        *((api, model) for api in APIS for model in ("plain", "plain-DE")),
        ("chat", "auto-plain"),
        ("messages", "bridged"),
        ("responses", "bridged"),
    ],
)
def test_a_group_that_gar_does_not_pick_in_is_served_in_the_regions_too(proxy, api, model):
    with proxy.booking(0):
        replies = [proxy.post(api, model, field) for field in FIELDS * 2]
    assert [name[-2:] for name in proxy.models.calls] == ["DE"] * 4
    assert [reply.status_code for reply in replies] == [200] * 4


@pytest.mark.parametrize("deployment", ["plain-US", "plain-unknown"])
@pytest.mark.parametrize("api", APIS)
def test_a_deployments_id_does_not_lead_out_of_the_regions(proxy, api, deployment):
    replies = [proxy.post(api, deployment, field) for field in FIELDS]
    assert proxy.models.calls == []
    assert all(reply.status_code == 400 and "allowed_regions" in reply.text for reply in replies)
    assert proxy.post(api, deployment, regions=None).status_code == 200  # A refusal starts no cooldown.


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("api", APIS)
def test_fallbacks_skip_what_is_outside_the_regions(proxy, api, field):
    proxy.post(api, "down-DE", field, fallbacks=["plain-US", "plain-unknown", "abroad", "plain-DE"])
    assert [name for name in proxy.models.calls if name != "down-DE"] == ["plain-DE"]


CASCADE_PROXY = """
import json

from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import UserAPIKeyAuth


class Sign(CustomGuardrail):  # With one of these, the proxy puts off logging the first call.
    async def async_post_call_success_hook(self, data, user_api_key_dict, response):
        response.system_fingerprint = "checked"
        return response


async def auth(request, api_key):
    return UserAPIKeyAuth(api_key=api_key, team_id=api_key.removeprefix("sk-"))


class Spend(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        row = kwargs["standard_logging_object"]
        figures = [row["metadata"]["user_api_key_team_id"], row["model_id"], row["response_cost"]]
        with open("spend", "a") as file:
            print(json.dumps([*figures, kwargs["litellm_call_id"]]), file=file)


spend = Spend()
"""


def test_the_proxy_runs_a_cascade_within_a_teams_models_and_bills_it_every_call(tmp_path):
    cascade_router().save(tmp_path / "router.gar")
    (tmp_path / "green.py").write_text(CASCADE_PROXY)
    plugin = (
        'from gar.gateway import GarPlugin\nplugin = GarPlugin("router.gar", None, "state", live_grid=False)'
    )
    (tmp_path / "routing.py").write_text(plugin)
    (spend := tmp_path / "spend").touch()
    with LLMServer() as models:
        models.answers = {
            "small-FR": ANSWERS["wrong"],
            "large-FR": ANSWERS["right"],
            "large-DE": ANSWERS["right"],
        }
        deployments = [
            *models.deployments(["small", "large", "spare"], ["FR"]),
            *models.deployments(["large"], ["DE"]),
        ]
        for deployment, usd in zip(deployments, (1, 10, 15, 10), strict=True):
            deployment["litellm_params"] |= {"input_cost_per_token": 0, "output_cost_per_token": usd}
        deployments[1]["model_info"]["team_id"] = "ours"
        config = {"model_list": deployments, "router_settings": {"plugins": ["routing.plugin"]}}
        config |= {
            "general_settings": {"custom_auth": "green.auth"},
            "litellm_settings": {"callbacks": "green.spend"},
        }
        guardrail = {"guardrail": "green.Sign", "mode": "post_call", "default_on": True}
        config["guardrails"] = [{"guardrail_name": "sign", "litellm_params": guardrail}]
        (tmp_path / "config.yaml").write_text(json.dumps(config))
        with litellm_proxy(tmp_path) as proxy:

            def ask(team, **more):
                models.calls.clear()
                return proxy.chat(SUM, headers={"Authorization": f"Bearer sk-{team}"}, **more), list(
                    models.calls
                )

            reply, calls = ask("ours")
            assert (calls, reply.json()["choices"][0]["message"]["content"]) == (
                ["small-FR", "large-FR"],
                RIGHT,
            )
            assert (reply.headers["x-gar-calls"], reply.headers["x-litellm-model-id"]) == (
                "2",
                "green-large-FR",
            )
            eventually(lambda: spend.read_text().count("\n") == 2)
            rows = list(map(json.loads, spend.read_text().splitlines()))
            assert sorted((row[:3] for row in rows), reverse=True) == [
                ["ours", "green-small-FR", 100],
                ["ours", "green-large-FR", 1000],
            ]
            assert rows[0][3] != rows[1][3] and reply.json()["system_fingerprint"] == "checked"
            with closing(sqlite3.connect(tmp_path / "state")) as ledger:
                assert (
                    ledger.execute("SELECT status, team FROM gar_calls").fetchall()
                    == [("reported", "ours")] * 2
                )

            assert ask("ours", stream=True)[1] == ["large-FR"]
            reply, calls = ask("theirs")
            assert reply.status_code == 200 and "large-FR" not in calls
            models.down = {"large-FR"}
            reply, calls = ask("ours")
            assert (calls, reply.json()["choices"][0]["message"]["content"]) == (
                ["small-FR", "large-FR"],
                WRONG,
            )
            assert "logprob" not in reply.text
    assert not re.search("Give the sum|Sorry", (tmp_path / "log").read_text())
