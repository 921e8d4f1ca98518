"""The plugin's choice among deployments, without LiteLLM."""

import pytest
from serving_support import GRAMS, hand_router

from gar import GarError
from gar.gateway import Call, Gateway

ALL = ["small-DE", "small-FR", "large-DE", "large-FR"]


def select(gateway, text, among=ALL, call=None, **metadata):
    deployments = [
        {"name": name, "model_info": dict(zip(("gar_model", "gar_region"), name.split("-", 1), strict=True))}
        for name in among
    ]
    chosen = gateway.select(deployments, [{"role": "user", "content": text}], metadata, call or Call())
    return [deployment["name"] for deployment in chosen]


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
        ("easy", ["small-DE", "large-DE", "large-FR"], None, ["small-DE"]),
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
    assert gateway.traffic.router.dispatcher.pacer.spent == pytest.approx(GRAMS["small", "FR"])
    assert gateway.health()["failures"] == 1
    assert "RuntimeError" in caplog.text and "zebra" not in caplog.text


def test_a_failing_grid_still_leaves_the_fallback(gateway, monkeypatch):
    monkeypatch.setattr(gateway.traffic.router.grid, "at", lambda *_: 1 / 0)
    assert select(gateway, "easy", allowed_regions=["DE"]) == ["large-DE"]


def test_retries_move_on_and_are_one_request(gateway):
    call = Call()
    assert [select(gateway, "easy", call=call)[0] for _ in range(3)] == ["small-FR", "small-DE", "large-FR"]
    for _ in range(2):
        gateway.report(call.id, call.next, 1000, None, 5.0)
    totals = gateway.traffic.totals()
    assert (sum(totals.by_choice), totals.reported_g) == (1, pytest.approx(GRAMS["large", "FR"]))


def test_a_router_that_does_not_open_needs_a_named_fallback(tmp_path, caplog):
    with pytest.raises(GarError, match="missing.gar"):
        Gateway(tmp_path / "missing.gar")
    gateway = Gateway(tmp_path / "missing.gar", fallback="large")
    assert select(gateway, "easy", allowed_regions=["FR"]) == ["large-FR"]
    assert gateway.health()["status"] == "degraded" and "missing.gar" in caplog.text


def test_a_misspelt_fallback_is_refused_at_the_start():
    with pytest.raises(GarError, match="Did you mean 'large'"):
        Gateway(hand_router(), fallback="larg")
