"""A cascade over HTTP. In FR, 100 tokens emit 0.004 g on the small model and 0.04 g on the large."""

import re
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from serving_support import (
    DATA,
    LISTED,
    RIGHT,
    SUM,
    TOOL,
    WRONG,
    cascade_log,
    cascade_router,
    hand_router,
    samples,
)

from gar.service import cascades
from gar.service.app import create_app
from gar.traffic import Traffic, chain

GOOD, BAD = {"response": RIGHT, "confidence": 0.9}, {"response": WRONG, "confidence": 0.3}


class Service:
    def __init__(self, router=None, state=None):
        self.traffic = Traffic(router or cascade_router(), state)
        self.http = TestClient(create_app(self.traffic), base_url="http://localhost")

    def route(self, **body):
        return self.http.post("/route", json=body if "input" in body else {"prompt": SUM} | body).json()

    def feedback(self, call, **body):
        return self.http.post("/feedback", json={"id": call["id"], "output_tokens": 100} | body).json()

    def cut(self, call):
        return self.feedback(call, response="Well, well", output_tokens=call["params"]["max_tokens"])

    def shows(self, **expected):
        metrics = samples(self.http.get("/metrics").text)
        assert {name: metrics[f"gar_{name}"] for name in expected} == pytest.approx(expected)

    def open(self):
        return self.http.get("/health").json()["router"]["open_cascades"]


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(s=time.time())
    monkeypatch.setattr(chain, "time", lambda: now.s)
    monkeypatch.setattr(cascades, "time", SimpleNamespace(time=lambda: now.s))
    return now


def test_a_good_first_answer_stands(service):
    first = service.route()
    assert (first["model"], first["may_follow"], service.open()) == ("small", True, 1)
    step = service.feedback(first, **GOOD)
    assert (step["next"], step["certified"], service.open()) == (None, True, 0)
    assert step["stands"] == {"id": first["id"], "model": "small", "region": "FR", "cut": False}


def test_a_request_counts_once_with_the_carbon_and_dollars_of_every_call(service):
    first = service.route()
    step = service.feedback(first, **BAD, latency_ms=400)
    further = step["next"]
    assert (further["model"], step["stands"]) == ("large", None) and further["id"] != first["id"]
    service.shows(requests_total=1, calls_total=2, pending=1, latency_seconds_count=0)
    last = service.feedback(further, response=RIGHT, output_tokens=200, latency_ms=600)
    assert (last["stands"]["id"], last["certified"]) == (further["id"], True)
    service.shows(requests_total=1, calls_total=2, pending=0, carbon_grams=0.004 + 0.08, unpriced=0)
    service.shows(saving_grams=first["saving_g"] - further["carbon_g"], uncertified_total=0, cut_total=0)
    service.shows(latency_seconds_count=1, latency_seconds_sum=1)
    # Today's model was called in the end, so the first call is all that the request cost on top of it.
    service.shows(cost_usd=0.0021, cost_baseline_usd=0.002, saving_usd=-0.0001)
    assert step["saving_usd"] + last["saving_usd"] == pytest.approx(-0.0001)
    assert "already has its feedback" in service.feedback(first, **BAD)["detail"]


def test_the_limit_on_the_bill_earns_once_and_pays_for_every_call():
    service = Service(cascade_router().replace(max_cost=1.0))
    (guard,) = service.traffic.router.dispatcher.controllers
    guard.saved_usd = 1.0
    further = service.feedback(service.route(), **BAD)["next"]
    service.feedback(further, response=RIGHT, output_tokens=300, cost_usd=0.05)
    assert guard.saved_usd == pytest.approx(1 - 0.0001 * (1 + guard.policy.bill_margin))


def test_a_runaway_is_cut_and_the_next_model_called(service):
    step = service.cut(service.route())
    assert step["next"]["model"] == "large" and "was cut" in step["why"]
    service.shows(cut_total=0)


def test_the_saving_in_dollars_is_what_the_log_says_that_it_was(service):
    log, columns = cascade_log(), {"small": 0, "large": 1, "spare": 2}
    for row in range(60):
        call = service.route(prompt=log.queries.prompt[row])
        while call:
            cell = row, columns[call["model"]]
            tokens = min(log.output_tokens[cell], call["params"].get("max_tokens", 1e9))
            answer = GOOD if log.correct[cell] else BAD
            call = service.feedback(call, **answer, output_tokens=tokens)["next"]
    totals = service.traffic.totals()
    assert totals.baseline_usd == pytest.approx(log.output_tokens[:60, 1].sum() * 10e-6, rel=0.03)
    assert totals.saving_usd == pytest.approx(totals.baseline_usd - totals.cost_usd)


@pytest.mark.parametrize(
    ("answer", "goes_on"),
    [
        ({"text": RIGHT, "confidence": -0.1, "finish_reason": "stop"}, False),
        (GOOD | {"finish_reason": "length"}, True),
        (GOOD | {"cut": True}, True),
        (
            {
                "response": {
                    "choices": [{"message": {"content": RIGHT}, "logprobs": {"content": [{"logprob": -0.1}]}}]
                }
            },
            False,
        ),
        ({"response": {"content": [{"text": RIGHT}], "stop_reason": "max_tokens"}}, True),
        ({"response": "So. " * 50_000 + RIGHT, "confidence": 0.9, "cut": True}, True),
    ],
)
def test_the_ways_to_give_an_answer(service, answer, goes_on):
    step = service.feedback(service.route(), **answer)
    assert (bool(step["next"]), step["certified"]) == (goes_on, True)


@pytest.mark.parametrize(
    "answer",
    [
        {"confidence": 85},
        {"cut": "no"},
        {"text": "x"},
        {"output_tokens": None},
    ],
)
def test_feedback_that_is_refused_can_be_sent_again(service, answer):
    first = service.route()
    assert RIGHT not in service.feedback(first, **GOOD | answer)["detail"]
    service.shows(feedback_total=0)
    assert service.feedback(first, **GOOD)["certified"]


def test_feedback_without_the_answer_is_not_certified(service):
    assert not service.feedback(service.route())["certified"]
    service.shows(uncertified_total=1)


@pytest.mark.parametrize("body", [{"stream": True}, {"cascade": False}, {"tools": [TOOL]}])
def test_a_request_that_can_make_one_call_gets_the_best_single_call(service, body):
    first = service.route(**body)
    assert (first["model"], first["params"], first["may_follow"], service.open()) == ("large", {}, False, 0)
    assert service.feedback(first, **BAD)["stands"]["id"] == first["id"]


def test_the_cap_has_the_callers_name_and_is_never_above_their_limit(service):
    cap = service.route()["params"]["max_tokens"]
    assert service.route(max_completion_tokens=9000)["params"] == {"max_completion_tokens": cap}
    assert service.route(input=SUM)["params"] == {"max_output_tokens": cap}
    assert service.route(max_tokens=cap - 1)["params"] == {}


def test_a_further_call_keeps_to_the_allowed_regions(service):
    assert service.feedback(service.route(allowed_regions=["DE"]), **BAD)["next"]["region"] == "DE"


def test_a_failed_call_leaves_the_answer_in_hand_and_counts_for_nothing(service):
    first = service.route()
    step = service.feedback(service.feedback(first, **BAD)["next"], failed=True, output_tokens=None)
    assert (step["stands"]["id"], step["certified"]) == (first["id"], False)
    service.shows(carbon_grams=0.004, saving_grams=first["saving_g"], cost_usd=0.0001, pending=0)


def test_a_cut_answer_stands_only_when_every_other_call_has_failed(service):
    first, tried = service.route(allowed_regions=["FR"]), []
    step = service.cut(first)
    while further := step["next"]:
        tried.append((further["model"], further["region"], further["params"]))
        step = service.feedback(further, failed=True)
    assert tried == [("large", "FR", {}), ("spare", "FR", {}), ("small", "FR", {})]
    assert (step["stands"]["id"], step["stands"]["cut"]) == (first["id"], True)
    service.shows(requests_total=1, calls_total=4, cut_total=1, uncertified_total=1, pending=0)


def test_a_first_call_that_fails_saves_nothing(service):
    step = service.feedback(service.route(), failed=True)
    assert (step["next"], step["stands"], service.open()) == (None, None, 0)
    service.shows(carbon_grams=0, saving_grams=0, saving_usd=0, pending=0)


def test_the_latency_limit_covers_the_chain_which_is_timed_if_need_be(clock):
    service = Service(cascade_router().replace(latency_ms=60_000))
    assert service.feedback(service.route(), **BAD)["next"]
    assert not service.feedback(service.route(), **BAD, latency_ms=59_990)["next"]
    first = service.route()
    clock.s += 61
    assert not service.feedback(first, **BAD)["next"]
    service.shows(late_total=1, latency_seconds_sum=59.99 + 61)


@pytest.mark.parametrize("limit", ["count", "bytes", "age"])
def test_a_cascade_that_was_dropped_is_booked_and_says_so(service, monkeypatch, clock, limit):
    monkeypatch.setattr(cascades, "MAX_OPEN", 1 if limit == "count" else 9)
    monkeypatch.setattr(cascades, "MAX_MB", 1.5e-4 if limit == "bytes" else 9)
    old = service.route()
    clock.s += cascades.MAX_AGE_S + 1 if limit == "age" else 0
    new = service.route()
    assert service.open() == 1
    step = service.feedback(old, **BAD)
    assert (step["next"], step["stands"]["id"], step["certified"]) == (None, old["id"], False)
    assert "cannot go on" in step["why"] and step["carbon_g"] == pytest.approx(0.004)
    assert service.feedback(new, **BAD)["next"]


def test_a_request_that_waits_is_held_and_timed_from_its_start(service, clock, monkeypatch):
    monkeypatch.setattr(cascades, "MAX_AGE_S", 60)
    first = service.route(deadline=clock.s + 86_400)
    clock.s = service.traffic.ledger.pending(first["id"]).start + 2
    assert service.feedback(first, **GOOD)["certified"]
    assert service.traffic.totals().latency_ms == pytest.approx(2000, abs=500)


@pytest.mark.parametrize("killed", [True, False])
def test_a_restart_keeps_the_accounts_and_no_text(tmp_path, killed, caplog):
    router = cascade_router().replace(max_cost=1.0)
    router.dispatcher.controllers[0].saved_usd = 1.0
    before = Service(router, tmp_path / "state")
    before.feedback(before.feedback(before.route(), **BAD)["next"], failed=True)
    capped, further = before.route(), before.feedback(before.route(), **BAD)["next"]
    if not killed:
        before.traffic.close()
    with closing(sqlite3.connect(tmp_path / "state")) as sql:
        sql.execute("VACUUM INTO ?", [str(tmp_path / "copy")])
    after = Service(router, tmp_path / "copy")
    assert after.traffic.totals() == pytest.approx(before.traffic.totals())
    assert after.traffic.router.dispatcher.state() == before.traffic.router.dispatcher.state()

    step = after.cut(capped)
    assert (step["next"], step["stands"]) == (None, None) and "was cut, so it is not final" in step["why"]
    held, lost = (one.feedback(further, response=RIGHT) for one in (before, after))
    assert (lost["saving_usd"], lost["stands"]) == (held["saving_usd"], held["stands"])
    after.shows(requests_total=3, calls_total=5, pending=0)
    before.traffic.close(), after.traffic.close()
    assert not re.search(
        "plus|Sorry|answer is|Well",
        "".join(one.read_text("latin-1") for one in tmp_path.iterdir()) + caplog.text,
    )


def test_another_router_answers_as_before_unless_it_is_told_of_the_answer():
    service = Service(hand_router(LISTED))
    first, second = service.route(), service.route(stream=True)
    assert "may_follow" not in first
    assert service.feedback(first).keys() == {"id", "carbon_g", "cost_usd", "saving_usd", "lambda"}
    assert service.feedback(second, **BAD)["stands"]["id"] == second["id"]


def test_the_manuals_client_gets_the_answer_that_stands(service):
    blocks = re.findall(r"```python\n(.*?)```", (DATA.parent / "docs" / "serving.md").read_text(), re.DOTALL)
    exec(next(block for block in blocks if "def answer(" in block), names := {})

    def call_model(model, region, params):
        message = {"content": WRONG if model == "small" else RIGHT}
        return {"choices": [{"message": message}], "usage": {"completion_tokens": 100}, "model": model}

    assert names["answer"](service.http, SUM, call_model)["model"] == "large"
    assert names["answer"](Service(hand_router()).http, SUM, call_model)["model"] == "small"
    service.shows(requests_total=1, calls_total=2, pending=0)
