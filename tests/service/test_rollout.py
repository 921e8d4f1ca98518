"""Trying a router, conversations, fitting again, and two services on one ledger."""

import os
import time
from contextlib import ExitStack

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from serving_support import DATA, LISTED, RIGHT, SUM, WRONG, Outage, cascade_router, hand_router, samples

import gar
from gar import GarError
from gar.service import feedback
from gar.service.app import create_app
from gar.traffic import RouterFile, Traffic, release

GOOD, BAD = {"response": RIGHT, "confidence": 0.9}, {"response": WRONG, "confidence": 0.3}


class Service(TestClient):
    def __init__(self, router, **options):
        self.traffic = Traffic(router, **options)
        super().__init__(create_app(self.traffic), base_url="http://localhost")

    def route(self, prompt="easy", **body):
        return self.post("/route", json={"prompt": prompt} | body).json()

    def report(self, call, tokens=1000, **body):
        return self.post("/feedback", json={"id": call["id"], "output_tokens": tokens} | body)

    def health(self):
        self.get("/metrics")
        return self.get("/health").json()

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition(health := self.health()):
            assert time.monotonic() < deadline, health
            time.sleep(0.01)
        return health


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda router=None, **options: stack.enter_context(
            Service(router or hand_router(LISTED), **options)
        )


@pytest.fixture
def pair(start, tmp_path):
    return lambda make=hand_router: [start(make(), state=tmp_path / "ledger.db") for _ in range(2)]


def place(reply):
    return reply["model"], reply["region"]


def test_a_shadow_changes_no_request_and_records_what_it_would_save(start):
    service, live = start(shadow=True), start().route()
    reply = service.route()
    assert (place(reply), reply["params"], reply["routed"], reply["saving_g"]) == (
        ("large", "DE"),
        {},
        False,
        0,
    )
    assert place(reply["shadow"]) == place(live) == ("small", "FR") and live.keys() < reply.keys()
    assert (reply["carbon_g"], service.report(reply, 500, latency_ms=80).json()["carbon_g"]) == pytest.approx(
        (4, 2)
    )
    about = service.health()["router"]
    assert (
        about["totals"]["saving_g"],
        about["totals"]["saving_usd"],
        about["trial"]["routed"]["requests"],
    ) == (0, 0, 0)
    assert about["trial"]["unrouted"] == pytest.approx(
        {"requests": 1, "carbon_g": 2, "cost_usd": 0.005, "mean_latency_ms": 80, "would_save_g": 3.96}
    )
    assert samples(service.get("/metrics").text)["gar_shadow_saving_grams"] == pytest.approx(3.96)


@pytest.mark.parametrize(
    ("body", "goes_to", "carbon_g"),
    [
        ({"model": "small"}, ("small", "DE"), 0.4),
        ({"model": "SMALL", "region": "fr"}, ("SMALL", "FR"), 0.04),
        ({"model": "small", "region": "PL"}, ("small", "PL"), gar.grid.FixedGrid().mean(("PL",))[0] / 1000),
        ({"allowed_regions": ["FR"]}, ("large", "FR"), 0.4),
        ({"allowed_models": ["small"]}, ("small", "DE"), 0.4),
        ({"model": "small", "region": "Atlantis"}, ("small", "Atlantis"), None),
        ({"model": "our-own"}, ("our-own", None), None),
    ],
)
def test_an_unrouted_request_goes_where_it_says_and_is_never_counted_as_zero(start, body, goes_to, carbon_g):
    service = start(shadow=True)
    reply = service.route(**body)
    assert place(reply) == goes_to
    assert [reply["carbon_g"], service.report(reply).json()["carbon_g"]] == pytest.approx([carbon_g] * 2)
    assert service.health()["router"]["totals"]["unmetered"] == (carbon_g is None)


def test_a_shadow_spends_nothing_of_the_real_limits(start):
    service = start(hand_router(LISTED, max_cost=0.6, region_caps={"FR": 0.5}), shadow=True)
    before = service.traffic.router.dispatcher.state()
    service.report(service.route())
    assert service.traffic.router.dispatcher.state() == before


def test_a_share_is_the_same_sessions_everywhere_and_grows_around_them(start):
    def routed(share):
        return {n for n in range(20_000) if services[share].traffic.routes(f"chat {n}")}

    services = {share: start(share=share) for share in (0.05, 0.5)}
    few = routed(0.05)
    assert few < routed(0.5) and len(few) == pytest.approx(1000, abs=100)
    replies = [services[0.05].route(session_id=f"chat {n % 30}") for n in range(60)]
    assert [reply["model"] for reply in replies] == ["small" if n % 30 in few else "large" for n in range(60)]
    trial = services[0.05].health()["router"]["trial"]
    assert (
        trial["routed"]["requests"] == 60 - trial["unrouted"]["requests"] == 2 * len(few & set(range(30))) > 0
    )
    assert sum(services[0.5].traffic.routes(None) for _ in range(10_000)) == pytest.approx(5000, abs=400)


@pytest.mark.parametrize(
    "options", [{"share": 5}, {"share": -0.1}, {"share": float("nan")}, {"share": 1, "shadow": True}]
)
def test_a_share_that_cannot_be_meant_is_refused(options):
    with pytest.raises(GarError, match="share"):
        Traffic(hand_router(), **options)


def test_any_replica_takes_feedback_once_and_keeps_a_session(pair):
    one, other = pair()
    reply = one.route("hard", session_id=7)
    assert [service.report(reply).status_code for service in (other, one, other)] == [200, 409, 409]
    assert other.report({"id": "0" * 24}).status_code == other.report({"id": "\0"}).status_code == 404
    assert (other.route(session_id="7")["model"], other.route(session_id="8")["model"]) == ("large", "small")
    assert one.health()["router"]["totals"] == other.health()["router"]["totals"]


def test_a_conversation_that_began_in_a_shadow_stays_where_it_is(start, tmp_path):
    start(state=tmp_path / "ledger.db", shadow=True).route(session_id="a")
    assert start(state=tmp_path / "ledger.db").route(session_id="a")["model"] == "large"


@pytest.mark.parametrize(
    "told", [{"response_id": "resp_1"}, {"response": {"object": "response", "id": "resp_1"}}]
)
def test_a_response_is_continued_where_it_was_given(pair, told):
    one, other = pair()
    one.report(one.route("hard", allowed_regions=["DE"]), **told)
    assert place(other.route(previous_response_id="resp_1")) == ("large", "DE")
    assert "large in DE" in other.route(previous_response_id="resp_1", allowed_regions=["FR"])["detail"]
    assert "response_id" in other.route(previous_response_id="resp_2")["detail"]
    assert place(other.route(previous_response_id="resp_2", model="small", region="DE")) == ("small", "DE")
    assert other.health()["router"]["totals"]["requests"] == 3


def test_feedback_for_another_replica_is_kept_through_an_outage(pair, monkeypatch):
    monkeypatch.setattr(feedback, "RETRY_S", 0.01)
    monkeypatch.setattr("gar.traffic.sql.store.RETRY_S", 0.01)
    one, other = pair()
    with Outage():
        reply = one.route()
        assert [other.report(reply, 5000).status_code for _ in range(2)] == [202, 409]
        assert other.report({"id": "not an id"}).status_code == 404
        assert other.health()["status"] == "degraded" and other.health()["router"]["kept_feedback"] == 1
    one.until(
        lambda health: (
            health["router"]["totals"]["carbon_g"] == pytest.approx(0.2) and health["status"] == "ok"
        )
    )


@pytest.mark.parametrize(
    "answers", [[GOOD], [BAD, GOOD], [{"cut": True}, GOOD], [BAD, BAD, GOOD], [BAD, {"failed": True}]]
)
def test_a_client_can_carry_a_cascade_from_replica_to_replica(start, pair, answers):
    def run(services, carried):
        call, earlier, steps = services[0].route(SUM), [], []
        for n, answer in enumerate(answers):
            body = {"id": call["id"], "output_tokens": 100, "latency_ms": 10} | answer
            context = {"request": {"prompt": SUM}, "earlier": list(earlier)} if carried else {}
            step = services[(n + 1) % len(services)].post("/feedback", json=body | context).json()
            steps.append(
                [step["why"], step["certified"], step["carbon_g"], (step["stands"] or {}).get("model")]
            )
            earlier.append(body)
            if (call := step["next"]) is None:
                break
        return steps, pytest.approx(services[0].health()["router"]["totals"])

    held = run([start(cascade_router())], False)
    assert len(held[0]) >= min(len(answers), 2)
    steps, totals = run(pair(cascade_router), True)
    assert steps == held[0] and totals.expected == held[1]


def test_among_replicas_a_cascade_must_be_asked_for(start, tmp_path):
    service = start(cascade_router(), state=tmp_path / "ledger.db")
    service.traffic.store.is_local = False
    assert [service.route(SUM, **body)["may_follow"] for body in ({}, {"cascade": True})] == [False, True]


@pytest.fixture(scope="module")
def fits():
    log, pool = gar.read_log(DATA / "example-log.csv"), gar.ModelPool.from_file(DATA / "example-pool.toml")
    fewer = gar.ModelPool([pool.largest, pool.smallest]).placed("FR")
    options, rows = {"budget_g": 0.02, "window": None}, pd.read_csv(DATA / "example-log.csv")
    newer = gar.read_log(rows[rows["model"].isin(fewer.names)])[300:]
    return [gar.fit(log[:300], pool, **options).to_bytes(), gar.fit(newer, fewer, **options).to_bytes()]


@pytest.fixture
def file(tmp_path, monkeypatch, fits):
    monkeypatch.setattr(release, "WATCH_S", 0.01)
    (path := tmp_path / "router.gar").write_bytes(fits[0])
    return path


def replace(path, content):
    (draft := path.with_name("draft")).write_bytes(content)
    os.replace(draft, path)


def test_a_new_router_takes_over_the_books_and_the_calls_under_way(start, file, fits):
    service = start(RouterFile(file))
    sent = service.route(SUM, allowed_models=["gemma-2-27b"], session_id="a")
    before = service.health()["router"]
    replace(file, fits[1])
    after = service.until(lambda health: health["router"]["id"] != before["id"])["router"]
    assert after["totals"] == before["totals"] and "gemma-2-27b" not in after["models"]
    assert (
        service.report(sent).status_code == 200
        and service.route(SUM, session_id="a")["model"] in after["models"]
    )
    pacer, totals = service.traffic.router.dispatcher.pacers[0], service.health()["router"]["totals"]
    assert (pacer.count, pacer.spent * 0.02) == (2, pytest.approx(totals["carbon_g"]))


@pytest.mark.parametrize("spoil", [lambda path: replace(path, path.read_bytes()[:999]), os.remove])
def test_a_bad_file_leaves_the_old_router_at_work(start, file, fits, spoil):
    service = start(RouterFile(file))
    name = service.health()["router"]["id"]
    spoil(file)
    health = service.until(lambda health: health["problems"])
    assert "the router before it goes on" in health["problems"][0] and health["router"]["id"] == name
    assert "model" in service.route(SUM)
    replace(file, fits[0])
    assert service.until(lambda health: health["status"] == "ok")["router"]["id"] == name


def test_a_cascade_under_way_ends_with_its_router_and_a_new_budget_gets_a_ledger(start, file, fits):
    cascade_router().save(file)
    service = start(RouterFile(file))
    first = service.route(SUM)
    assert not service.health()["router"]["state_saved"]
    replace(file, fits[0])
    service.until(lambda health: health["router"]["state_saved"])
    further = service.report(first, 100, **BAD).json()["next"]
    assert service.report(further, 100, **GOOD).json()["stands"]["model"] == "large"
    with Traffic(RouterFile(file)) as later:
        assert (later.totals().requests, later.totals().reported) == (1, 2)


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/route", {"prompt": "a", "temperature": 1}, "'temperature' is not known"),
        ("/route", {"prompt": "a", "allowed_region": ["DE"]}, "'allowed_region' is not known. Did you mean"),
        ("/route", {"prompt": "a", "top_p": 1, "max_tokens": "9"}, "max_tokens: Input should"),
        ("/route", {"prompt": "a", "needs": ["sound"]}, "needs: 'sound'"),
        ("/route", {"prompt": "a", "deadline": []}, "deadline: Input should"),
        ("/route", {"prompt": "a", "deadline": "soon"}, "deadline cannot be read"),
        ("/route", {"messages": [{"content": [{"text": 1}]}]}, "messages.0.content.0.text: Input should"),
        ("/feedback", {"id": "a", "output_token": 1}, "'output_token' is not known"),
        (
            "/feedback",
            {"id": "a", "output_tokens": 1, "request": {"promt": "a"}},
            "'request.promt' is not known",
        ),
    ],
)
def test_a_422_names_the_key(start, path, body, named):
    reply = start().post(path, json=body)
    assert reply.status_code == 422 and named in reply.json()["detail"]


def test_callers_cannot_make_the_totals_grow_without_end(start, monkeypatch):
    monkeypatch.setattr("gar.traffic.live.MAX_ACCOUNTS", 3)
    service = start(shadow=True)
    assert [service.route(model=f"own-{n}")["model"] for n in range(9)] == [f"own-{n}" for n in range(9)]
    assert len(service.traffic.ledger.totals.accounts) == 4 and service.route()["carbon_g"] == pytest.approx(
        4
    )


def test_a_response_is_continued_in_its_own_arm(start):
    service = start(share=0.5)
    for n in range(12):
        service.report(first := service.route(), response_id=f"resp_{n}")
        assert service.route(previous_response_id=f"resp_{n}")["routed"] == first["routed"]


def test_an_unknown_response_in_an_outage_is_no_mistake_of_the_callers(pair):
    service, _ = pair()
    with Outage():
        assert service.post("/route", json={"prompt": "easy", "previous_response_id": "a"}).status_code == 503


def test_a_shadow_passes_a_request_that_the_router_would_refuse(start):
    service = start(shadow=True)
    reply = service.route(model="small", region="PL", allowed_regions=["PL"])
    assert (place(reply), reply["shadow"]) == (("small", "PL"), None)
    assert service.report(reply).json()["carbon_g"] > 0


def test_feedback_waits_for_the_call_of_a_replica_that_alone_is_cut_off(pair, monkeypatch):
    monkeypatch.setattr(feedback, "RETRY_S", 0.01)
    one, other = pair()
    other.traffic.store.is_local = False
    one.traffic.store.sync = lambda: None
    assert other.report(one.route(), 5000).status_code == 202
    del one.traffic.store.sync
    one.until(lambda health: health["router"]["totals"]["carbon_g"] == pytest.approx(0.2))


def test_a_call_that_nobody_is_told_to_make_costs_nothing(pair):
    one, other = pair(cascade_router)
    first = one.route(SUM)
    further = other.report(first, 100, **BAD, request={"prompt": SUM}).json()["next"]
    plain, one.traffic.synced = (
        one.traffic.synced,
        lambda ids=(), **more: plain(**more),
    )  # It looked too soon.
    assert one.report(first, 100, **BAD).status_code == 409
    assert one.health()["router"]["open_cascades"] == 0
    assert one.health()["router"]["totals"]["carbon_g"] == pytest.approx(0.004 + further["carbon_g"])


def test_a_carried_cascade_outlasts_its_router(start, file, fits):
    cascade_router().save(file)
    one, other = (start(RouterFile(file), state=file.with_name("ledger.db")) for _ in range(2))
    first = one.route(SUM)
    replace(file, fits[0])
    other.until(lambda health: health["router"]["policy"] == "GAR-Budget")
    step = other.report(first, 100, **BAD, request={"prompt": SUM + " " * 20_000}).json()
    assert "is called next" in step["why"]
