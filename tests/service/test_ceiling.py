"""A ceiling on live traffic. A hard request emits 0.4 g on the large model, and 0.04 g on the small."""

import time
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from cli_support import FIXTURES
from fastapi.testclient import TestClient
from serving_support import SUM, WRONG, cascade_router, hand_router, samples

import gar
from gar import Query
from gar.service.app import create_app
from gar.traffic import Chain, RouterFile, Traffic
from gar.traffic.health import health

HARD = Query(prompt="hard")


def models(traffic, n):
    return [traffic.route(HARD).model.name for _ in range(n)]


def test_health_and_metrics_say_when_it_is_spent():
    with TestClient(create_app(Traffic(hand_router(budget_kg=0.01))), base_url="http://localhost") as client:
        first = client.post("/route", json={"prompt": "hard"}).json()
        assert first["model"] == "large" and client.get("/health").json()["status"] == "ok"
        client.post("/feedback", json={"id": first["id"], "output_tokens": 30_000})
        then = client.post("/route", json={"prompt": "hard"}).json()
        assert (then["model"], then["certified"]) == ("small", False) and "ceiling" in then["why"]
        state, metrics = client.get("/health").json(), samples(client.get("/metrics").text)
    assert state["status"] == "degraded" and "The ceiling is spent" in state["problems"][0]
    figures = [metrics[f"gar_ceiling_{name}"] for name in ("budget_kg", "spent_kg", "holds")]
    assert figures == pytest.approx([0.01, 0.01204, 0]) and metrics["gar_ceiling_projected_kg"] > 0.012


def test_the_period_outlives_restarts_and_changes_of_the_ceiling(tmp_path, caplog):
    steps = [
        ({}, "large", 0.002),
        ({"budget_kg": 1}, "large", 0.004),
        ({"budget_kg": 0.003}, "small", 0.0042),
        ({"budget_kg": 0.003, "period": "year"}, "small", 0.0044),
        ({"budget_kg": 1, "tau": 0.6}, "large", 0.0064),
    ]
    for options, model, spent_kg in steps:
        with Traffic(hand_router(**options), tmp_path / "ledger") as traffic:
            assert models(traffic, 5) == [model] * 5
            assert not options or traffic.router.outlook.spent_kg == pytest.approx(spent_kg)
            assert (health(traffic)["status"] == "ok") == (model == "large")
    assert "anew" not in caplog.text


def test_two_replicas_share_one_ceiling(tmp_path):
    with (
        Traffic(hand_router(budget_kg=0.1), tmp_path / "ledger") as one,
        Traffic(hand_router(budget_kg=0.1), tmp_path / "ledger") as two,
    ):
        for traffic in (one, two) * 10:
            traffic.store.sync()
            traffic.route_many([HARD] * 20)
            traffic.store.sync()
        one.store.sync()
        assert 85 < one.totals().carbon_g <= 101  # of the 160 g that it would have been
        for traffic in (one, two):
            assert traffic.router.outlook.spent_kg == pytest.approx(one.totals().carbon_g / 1000)
            assert health(traffic)["status"] == "degraded"


def test_traffic_that_is_not_routed_counts():
    with Traffic(hand_router(budget_kg=0.01), share=0.5) as traffic:
        assert models(traffic, 1) == ["large"]
        for pick in traffic.would([HARD] * 3):
            traffic.pass_by(("large", "DE"), pick, HARD)
        assert models(traffic, 1) == ["small"]
        assert traffic.router.outlook.spent_kg == pytest.approx(0.01244)


def test_a_running_service_takes_up_a_ceiling_and_then_a_higher_one(tmp_path):
    fitted, path = gar.load(FIXTURES / "router-v2-price.gar"), tmp_path / "router.gar"
    fitted.save(path)
    with Traffic(RouterFile(path)) as traffic:
        for budget_kg, status in ((1e-12, "spent"), (1e6, "holds")):
            traffic.route(HARD)
            fitted.replace(budget_kg=budget_kg).save(path)
            deadline = time.monotonic() + 60
            while not traffic.refresh():
                assert time.monotonic() < deadline
                traffic.file.wake()
                time.sleep(0.01)
            outlook = traffic.router.outlook
            assert (outlook.status, outlook.spent_kg) == (
                status,
                pytest.approx(traffic.totals().carbon_g / 1000),
            )


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(s=datetime(2027, 3, 1, 22, tzinfo=UTC).timestamp())
    monkeypatch.setattr(time, "time", lambda: now.s)
    return now


def test_carbon_belongs_to_the_day_of_its_call_whenever_it_is_heard_of(tmp_path, clock):
    options = {"budget_kg": 1, "period": "day"}
    with Traffic(hand_router(**options), path := tmp_path / "ledger") as one:
        with Traffic(hand_router(**options), path) as two, two.store._turn:
            sent = one.route_many([HARD] * 10)
            one.store.sync()
            clock.s += 3 * 3600
            two.store._round()
            assert two.router.outlook.spent_kg == 0
        one.route(HARD), one.cancel(sent[0].id)
        assert one.router.outlook.spent_kg == pytest.approx(0.0004)


def test_a_further_call_of_another_replica_is_no_request(tmp_path):
    router = cascade_router().replace(ceiling_g=1.0)
    with Traffic(router, tmp_path / "ledger") as one, Traffic(router, tmp_path / "ledger") as two:
        query = Query(prompt=SUM)
        assert Chain(one, one.route(query, cascade=True), query).answered(gar.Reply(WRONG, 100, 0.3)).next
        one.store.sync(), two.store.sync()
        assert two.router.dispatcher.ceiling.recent == pytest.approx(one.router.dispatcher.ceiling.recent)


def test_the_shadows_carbon_is_not_forecast_to_go_on_once_all_is_routed(tmp_path, clock):
    def hours(traffic, count):
        for _ in range(count):
            clock.s += 3600
            if traffic.share:
                yield traffic.route(HARD).model.name
            else:
                yield traffic.pass_by(("large", "DE"), traffic.would([HARD])[0], HARD).model

    # Four days at 4 g an hour, and the rest of the month at 0.4 g, come to 0.64 kg.
    for shadow in (True, False):
        with Traffic(hand_router(budget_kg=0.75), tmp_path / "ledger", shadow=shadow) as traffic:
            assert set(hours(traffic, 96)) == {"large"}
            assert ("0% are routed" in str(health(traffic)["problems"])) == shadow


def test_only_the_ledger_says_what_has_been_spent_and_what_is_not_known():
    (router := hand_router(budget_kg=0.01)).route_many([HARD] * 100)
    with Traffic(router) as traffic:
        assert router.outlook.status == "spent" and models(traffic, 1) == ["large"]
        traffic.pass_by(("our own", None), None, HARD)
        assert "leaves out 1 calls of this month" in health(traffic)["problems"][0]


def test_a_file_is_lived_through_in_order_of_time():
    queries = [Query(prompt="hard", timestamp=1_900_000_000 + 3000 * n) for n in range(200)]
    order = np.random.default_rng(0).permutation(200)
    picks, shuffled = (
        hand_router(budget_kg=0.005, period="day").route_many(some)
        for some in (queries, [queries[n] for n in order])
    )
    assert picks["model"].nunique() == 2 and shuffled["query_id"].tolist() == list(range(200))
    assert shuffled["model"].tolist() == picks["model"][order].tolist()


def test_a_new_period_scales_a_ceiling_that_is_not_given_anew():
    yearly = gar.GarSettings(budget_kg=600, period="year")
    assert yearly.replace(period="month").budget_kg == pytest.approx(50, rel=1e-3)
    assert yearly.replace(period="month", budget_kg=70).budget_kg == 70
