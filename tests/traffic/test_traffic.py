import asyncio
import time
from pathlib import Path

import numpy as np
import pytest
from grid_server import GridServer
from serving_support import (
    DATA,
    IMAGE,
    LISTED,
    QUERIES,
    ROUTERS,
    TOOL,
    Constant,
    crash,
    easy,
    hand_router,
    samples,
)

import gar
from gar import Query
from gar.grid import Series, TraceGrid
from gar.policies import Policy
from gar.service.metrics import exposition
from gar.traffic import Traffic, health, ledger, query_of
from gar.traffic.ledger import AlreadyReported, UnknownRequest


@pytest.mark.parametrize("options", ROUTERS)
def test_a_batch_gets_the_routers_own_picks_and_reasons(options):
    router, traffic = hand_router(**options), Traffic(hand_router(**options))
    for query, routed in zip(QUERIES, traffic.route_many(QUERIES), strict=True):
        decision = router.decide(query)
        assert routed.choice == decision.choice
        assert not router.dispatcher.pacers or routed.ticket == decision.receipt.ticket
        assert (routed.price, traffic.router.explain(routed)) == (decision.price, router.explain(decision))


def test_a_request_counts_at_its_estimate_until_its_one_feedback():
    traffic = Traffic(hand_router(policy="budget", budget_g=1.0))
    pacer, sent = traffic.router.dispatcher.pacers[0], traffic.route(Query(prompt="hard"))
    assert pacer.spent == pytest.approx(0.4)
    assert traffic.settle(sent.id, 3000).carbon_g == pytest.approx(1.2)
    with pytest.raises(AlreadyReported):
        traffic.settle(sent.id, 5)
    with pytest.raises(UnknownRequest):
        traffic.settle("other", 5)
    assert (pacer.count, pacer.spent) == (1, pytest.approx(1.2))


def test_only_the_latest_requests_are_remembered(monkeypatch):
    monkeypatch.setattr(ledger, "REMEMBERED", 5)
    traffic = Traffic(hand_router())
    ids = [routed.id for routed in traffic.route_many(QUERIES[:8])]
    with pytest.raises(UnknownRequest):
        traffic.settle(ids[2], 1)
    traffic.settle(ids[3], 1)
    traffic.route(QUERIES[0])
    assert traffic.totals().expired == 3


def test_the_certificate_survives_the_live_grid_and_is_held_against_the_tags(tmp_path, monkeypatch, caplog):
    pool = gar.ModelPool.from_file(DATA / "example-pool.toml").with_models(
        {"llama-3.1-8b": {"regions": "NL"}}
    )
    log = gar.read_log(DATA / "example-log.csv")
    router, maths = gar.fit(log, pool, keep=0.8), list(log.queries[log.queries.dataset == "maths"])
    monkeypatch.setattr("gar.traffic.standing.REVIEW_S", 0)
    monkeypatch.setattr("gar.grid.LiveGrid.start", lambda grid: grid)
    with GridServer() as provider:
        for name, value in provider.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        traffic = Traffic(router, live_grid=True)
        assert traffic.release.review.standing().status == "holds"
        provider.intensity["nl"] = 20.0
        traffic.release.live.refresh()
    assert traffic.release.review.standing().status == "holds"
    picks = traffic.route_many(maths)
    assert [pick.model.name for pick in picks] == router.route_many(maths)["model"].tolist()
    assert traffic.release.review.standing().status == "drifting"
    assert health(traffic)["status"] == "degraded" and "The mix of datasets" in caplog.text


def test_drift_is_seen_without_tags_and_its_count_outlives_a_crash(tmp_path, monkeypatch):
    monkeypatch.setattr("gar.traffic.standing.REVIEW_S", 0)
    log, pool = gar.read_log(DATA / "example-log.csv"), gar.ModelPool.from_file(DATA / "example-pool.toml")
    traffic = Traffic(router := gar.fit(log, pool), tmp_path / "state")
    flagged = sum(not traffic.route(Query(prompt=prompt)).certified for prompt in log.queries.prompt[:100])
    assert traffic.release.review.standing().status == "holds"
    traffic.route_many([Query(prompt=f"找出由{n}个线程共享的队列中的错误。") for n in range(25)])
    assert (
        traffic.release.review.standing().status == "drifting"
        and "unlike those in the log" in traffic.release.review.standing().text
    )
    crash(traffic)
    with Traffic(router, tmp_path / "state") as again:
        assert samples(exposition(again).decode())["gar_uncertified_total"] == flagged + 25


def test_a_router_of_version_1_is_still_void_on_another_grid():
    router = gar.load(Path(__file__).parents[1] / "fixtures" / "v1" / "price.gar")
    conditions = router.certificate.conditions
    moved = conditions | {"grid": [2 * conditions["grid"][0], *conditions["grid"][1:]]}
    assert router.certificate.holds and not router.certificate.under(moved).holds
    assert router.decide("What is 48 plus 15?").certified
    assert not router.decide("What is 48 plus 15?", estimated_tokens=256).certified


@pytest.mark.parametrize(
    ("messages", "prompt"),
    [
        (
            [{"role": "user", "content": "a"}, {"role": "assistant", "content": None}, {"content": "2"}],
            "2",
        ),
        ([{"role": "user", "content": [{"type": "image_url"}, {"type": "text", "text": "a"}]}], "a"),
        ([{"role": "system", "content": "a"}], "a"),
    ],
)
def test_a_chats_prompt(messages, prompt):
    assert query_of(messages).prompt == prompt


LONG = "x" * 4000
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": LONG}}


@pytest.mark.parametrize(
    ("body", "needs", "long"),
    [
        ({"messages": easy(), "tools": [], "functions": None}, None, False),
        ({"messages": easy(1, IMAGE)}, ("images",), False),
        ({"messages": easy(), "tools": [TOOL | {"description": LONG}]}, ("tools",), True),
        ({"messages": easy(1, IMAGE), "functions": [{"name": "add"}]}, ("images", "tools"), False),
        ({"messages": [*easy(), {"role": "assistant", "tool_calls": [CALL]}]}, ("tools",), True),
        (
            {
                "messages": [
                    *easy(),
                    {"role": "assistant", "content": [{"type": "tool_use", "input": {"a": LONG}}]},
                ]
            },
            ("tools",),
            True,
        ),
        ({"input": [*easy(), {"type": "function_call", "arguments": LONG}]}, ("tools",), True),
        ({"input": [*easy(), {"type": "function_call_output", "output": LONG}]}, ("tools",), True),
        ({"input": easy(1, {"type": "input_image", "file_id": "1"})}, ("images",), False),
    ],
)
def test_a_requests_needs_and_size_are_read_in_each_apis_form(body, needs, long):
    query = query_of(body.get("messages"), body)
    assert (query.prompt, query.needs) == ("easy", needs)
    assert query.input_tokens == pytest.approx(1000 * long, abs=40)


def test_a_system_prompt_and_the_answers_room_are_the_same_in_each_api():
    queries = [
        query_of([{"role": "system", "content": "Be brief."}, *easy()], {"max_completion_tokens": 9}),
        query_of(easy(), {"system": [{"type": "text", "text": "Be brief."}], "max_tokens": 9}),
        query_of(None, {"instructions": "Be brief.", "input": "easy", "max_output_tokens": 9}),
        query_of(easy(), {"system": "Be brief.", "max_tokens": -1}, max_tokens=9),
    ]
    assert {(q.prompt, q.input_tokens, q.max_tokens) for q in queries} == {("Be brief.\neasy", 3.25, 9)}


def dollars(traffic):
    summary = traffic.totals().summary()
    return [summary[key] for key in ("cost_usd", "saving_usd", "unpriced", "uncompared")]


@pytest.mark.parametrize(
    ("prompt", "cost_usd", "before", "after"),
    [
        ("easy", None, [0.001, 0.009], [0.002, 0.018]),
        ("easy", 0.05, [0.001, 0.009], [0.05, -0.03]),
        ("hard", None, [0.01, 0], [0.02, 0]),
        ("hard", 0.05, [0.01, 0], [0.05, 0]),  # Today's model saves nothing against itself.
    ],
)
def test_feedback_corrects_the_cost_and_the_saving(prompt, cost_usd, before, after):
    traffic = Traffic(hand_router(LISTED))
    sent = traffic.route(Query(prompt=prompt))
    assert dollars(traffic) == pytest.approx([*before, 0, 0])
    traffic.settle(sent.id, 2000, cost_usd=cost_usd)
    assert dollars(traffic) == pytest.approx([*after, 0, 0])


def test_todays_model_keeps_its_own_length_of_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(Constant, "predict", lambda _, queries: np.tile([100.0, 500.0], (len(queries), 1)))
    traffic = Traffic(hand_router(LISTED), tmp_path / "state")
    sent = traffic.route(Query(prompt="easy"))
    crash(traffic)
    with Traffic(hand_router(LISTED), tmp_path / "state") as again:
        asyncio.run(again.synced([sent.id]))
        assert again.settle(sent.id, 200).bill == pytest.approx((200 * 1e-6, 1000 * 1e-5))


def test_a_request_with_no_price_is_counted_apart_until_its_cost_is_reported():
    traffic = Traffic(hand_router(LISTED.with_models({"small": {"usd_per_m_output": None}})))
    sent = traffic.route(Query(prompt="easy"))
    assert dollars(traffic) == [None, None, 1, 1]
    assert not {"gar_cost_usd", "gar_saving_usd"} & samples(exposition(traffic).decode()).keys()
    traffic.route(Query(prompt="hard"))
    assert dollars(traffic) == pytest.approx([0.01, 0, 1, 1])
    traffic.settle(sent.id, 1000, cost_usd=0.004)
    assert dollars(traffic) == pytest.approx([0.014, 0.006, 0, 0])


def test_a_cost_is_known_without_a_saving_if_todays_model_has_no_price():
    traffic = Traffic(hand_router(LISTED.with_models({"large": {"usd_per_m_output": None}})))
    traffic.route(Query(prompt="easy"))
    assert dollars(traffic) == [pytest.approx(0.001), None, 0, 1]


@pytest.mark.parametrize("prompt", ["easy", "hard"])
def test_the_ledger_and_the_guard_agree_on_what_a_request_was_charged(prompt):
    traffic = Traffic(hand_router(LISTED, policy=Policy(tau=0.5, max_cost=1.5, bill_margin=0.2)))
    sent = traffic.route(Query(prompt=prompt))
    assert traffic.router.dispatcher.state()["bill"]["saved_usd"] > 0
    traffic.settle(sent.id, 0, 0)
    assert traffic.router.dispatcher.state()["bill"]["saved_usd"] == pytest.approx(0)


@pytest.mark.parametrize("end", [Traffic.close, crash])
def test_the_limit_on_the_bill_follows_retries_bypasses_feedback_and_restarts(tmp_path, end):
    def start():
        return Traffic(hand_router(LISTED, max_cost=0.6), tmp_path / "state")

    def saved_usd():
        totals, saved = traffic.totals(), traffic.router.dispatcher.state()["bill"]["saved_usd"]
        assert saved == pytest.approx(0.6 * totals.baseline_usd - totals.cost_usd)
        return saved

    traffic = start()
    first = traffic.route(Query(prompt="easy"))
    assert saved_usd() == pytest.approx(0.005)
    retry = traffic.reroute(first.id, Query(prompt="easy"), [False, False, True, True])
    assert retry.violated and saved_usd() == pytest.approx(-0.004)  # The failed call saved nothing.
    bypass = traffic.assign(3)
    end(traffic)
    with start() as traffic:
        asyncio.run(traffic.synced([bypass]))
        traffic.settle(bypass, 2000)
        assert saved_usd() == pytest.approx(-0.012)
        picks = [traffic.route(Query(prompt="hard")).model.name for _ in range(5)]
        assert picks == ["small"] * 4 + ["large"] and saved_usd() == pytest.approx(0.004)


def test_a_document_of_plain_text_counts_as_input():
    def tokens(kind):
        document = {"type": "document", "source": {"type": kind, "data": "abcd" * 1000}}
        return query_of(
            [{"role": "user", "content": [document, {"type": "text", "text": "Why?"}]}]
        ).input_tokens

    assert tokens("text") == pytest.approx(1001, abs=1)
    assert tokens("base64") == 1


def test_what_waiting_saves_has_a_line_of_its_own(tmp_path):
    now, hours = time.time(), np.arange(20 * 24)
    starts = 3600 * (now // 3600 - 240 + hours)
    sunny = Series(starts, starts + 3600, np.where(hours % 24 == 12, 100.0, 1000.0))
    router = hand_router().replace(grid=TraceGrid({"DE": sunny, "FR": sunny}))
    with Traffic(router, tmp_path / "state") as traffic:
        traffic.route(Query(prompt="easy", deadline=now + 86_400))
        traffic.store.sync()
        with Traffic(router, tmp_path / "state") as again:
            totals = health(again)["router"]["totals"]
        assert samples(exposition(traffic).decode())["gar_waiting_saving_grams"] == pytest.approx(0.9)
    assert (totals["waiting_saves_g"], totals["saving_g"]) == pytest.approx((0.9, 9.9))


def test_a_single_calls_answer_that_its_cap_cut_is_counted(tmp_path):
    with Traffic(hand_router(), tmp_path / "state") as traffic:
        for tokens, cut in ((300, None), (299, None), (299, True), (300, False)):
            decision = traffic.router.decide("easy")._replace(max_tokens=300)
            traffic.ledger.add(traffic.release.meter.routed(decision))
            traffic.settle(decision.id, tokens, cut=cut)
        traffic.store.sync()
        with Traffic(hand_router(), tmp_path / "state") as again:
            assert again.totals().cut == traffic.totals().cut == 2
