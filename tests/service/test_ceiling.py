"""A ceiling on live traffic. A hard request emits 0.4 g on the large model, and 0.04 g on the small."""

import time

import pytest
from cli_support import FIXTURES
from fastapi.testclient import TestClient
from serving_support import hand_router, samples

import gar
from gar import Query
from gar.service.app import create_app
from gar.traffic import RouterFile, Traffic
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
