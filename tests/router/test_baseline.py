"""How a user says what today is, in `gar.fit`, `gar.compare` and on the command line."""

import shlex
from functools import cache

import pandas as pd
import pytest
from cli_support import FIXTURES, pool, table

import gar
from gar import GarError, GARRouter, GarSettings
from gar.cli.options import given
from gar.grid import FixedGrid
from gar.report.comparing import fit_command
from gar.router.fitting import checked, prepared

SCORES = {"small": (1, 0), "large": (1, 1)}
POOL = pool(SCORES)
PROMISE = {"keep": 1.0, "keep_of": "today"}


def log_of(*served_by, n=200):
    """The models serve the queries in turn, and every second query is hard."""
    rows = table(SCORES, n)
    if served_by:
        rows["served_by"] = [served_by[i // 2 % len(served_by)] for i in range(len(rows))]
    return gar.read_log(rows)


def today_of(log, **options):
    settings, log = checked(GarSettings(**options), log, POOL)
    log, choices = prepared(log, POOL, FixedGrid(), settings)
    return choices.today_name, " ".join(log.notes), settings


def traffic(tmp_path, **requests):
    models = [name for name, count in requests.items() for _ in range(count)]
    rows = pd.DataFrame({"model": models, "prompt_tokens": 10, "completion_tokens": 10})
    rows.to_csv(path := tmp_path / "traffic.csv", index=False)
    return path


@cache
def wasteful():
    """Today, the large model has all the hard queries but a tenth of them, and half of the easy ones."""
    return gar.fit(
        log_of(*["large", "large", "small", "large"] * 4, "large", "small", "small", "large"), POOL, **PROMISE
    )


def test_served_by_is_today_and_is_saved_with_the_router():
    router = GARRouter.from_bytes(wasteful().to_bytes())
    assert (
        router.choices.mix == wasteful().choices.mix and router.choices.today_name == "70% large, 30% small"
    )
    assert router.certificate.holds and router.certificate.target == pytest.approx(0.95)
    assert f"emits {1 - 1.5 / 1.7:.1%} less than today" in " ".join(router.notes)


def test_another_baseline_voids_a_promise_against_today():
    assert wasteful().replace(pue=1.5).certificate.holds
    for baseline in ("large", {"large": 0.7, "small": 0.3}):
        assert wasteful().replace(baseline=baseline).certificate.void == "baseline changed"
    with pytest.raises(GarError, match="keep_of has to be tuned"):
        wasteful().replace(keep_of="best")


def test_with_nothing_to_go_by_today_is_always_largest():
    assert "That is the largest model" in " ".join(gar.fit(log_of(n=20), POOL, **PROMISE).notes)


def test_a_gateway_s_log_becomes_shares(tmp_path):
    path = traffic(tmp_path, **{"hosted_vllm/large": 48, "large": 24, "small": 24, "gpt-9": 4})
    name, notes, settings = today_of(log_of("small", n=20), baseline=path, **PROMISE)
    assert (name, settings.baseline) == ("75% large, 25% small", {"small": 0.25, "large": 0.75})
    assert "gpt-9 (4.0%)" in notes and "served_by is not used" in notes
    words = shlex.split(fit_command(["LOG"], settings))
    typed = given({"baseline": words[words.index("--baseline") + 1]})
    assert GarSettings(**typed, **PROMISE) == settings == GarSettings.from_json(settings.to_json())
    with pytest.raises(GarError, match="No model of the pool served.*gpt-9"):
        today_of(log_of(n=20), baseline=traffic(tmp_path, **{"gpt-9": 4}))


@pytest.mark.parametrize("options", [PROMISE, {"max_cost": 1}])
def test_a_promise_needs_nearly_all_of_today_s_models(options):
    log = log_of("Large", "gpt-9", "", "large", n=20)
    name, notes, _ = today_of(log)
    assert name == "large" and "gpt-9 (25.0%)" in notes and "not stated (25.0%)" in notes
    with pytest.raises(GarError, match="50.0% of the requests.*gpt-9.*--baseline"):
        today_of(log, **options)


@pytest.mark.parametrize("text", ["large=0.7,small=0.3", "Large = 70%; small = 30 %", "small=3, large=7,"])
def test_shares_as_people_type_them(text):
    assert today_of(log_of(n=20), **given({"baseline": text}))[0] == "70% large, 30% small"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("large=0,7,small=0,3", "decimal point"),
        ("large=70%,small=0.3", "written alike"),
        ("large=1,large=2", "each model once"),
        ("large=1,smal=2", "Did you mean 'small'"),
        ("large=-1", "large is '-1'"),
        ("large=nan", "large is 'nan'"),
        ("large=0", "no model a share"),
        ("missing.csv", "missing.csv"),
    ],
)
def test_a_bad_baseline_is_refused(text, cause):
    with pytest.raises(GarError, match=cause):
        today_of(log_of(n=20), **given({"baseline": text}))


def test_a_router_of_version_4_still_gives_its_picks_and_baselines():
    expected = pd.read_csv(FIXTURES / "router-v4-today.csv")
    router = gar.load(FIXTURES / "router-v4-today.gar")
    decisions = router.decide_many(gar.read_queries(FIXTURES / "queries.csv"))
    assert router.certificate.holds and [one.model.name for one in decisions] == expected["model"].tolist()
    assert [one.baseline_g for one in decisions] == pytest.approx(expected["baseline_g"].tolist(), rel=1e-4)


@pytest.mark.full
def test_compare_says_what_would_be_saved_against_the_mix():
    result = gar.compare(log_of(), POOL, baseline={"large": 9, "small": 1}, **PROMISE)
    assert result.table.loc["Today", "accuracy"] == pytest.approx(0.95)
    assert result.table.loc["Recommended", "saving"] == pytest.approx(1 - 1.5 / 1.9)
    assert "100% of today's accuracy" in result.summary()
    assert "--keep-of today" in result.command and "--baseline large=9,small=1" in result.command
    assert result.tasks["today_accuracy"].tolist() == pytest.approx([1, 0.9])
    assert "90% large in DE, 10% small in DE" in result.to_html()


@pytest.mark.full
def test_a_today_that_cannot_be_bettered_is_kept():
    result = gar.compare(log_of("small", "large"), POOL, **PROMISE)
    assert result.recommendation.headline == "Keep what you run today: 50% small in DE, 50% large in DE"
    assert result.effect() == "Carbon and accuracy stay as they are." and "Keep what" in result.to_html()


def test_a_gateway_s_log_gives_a_ceiling_its_volume(tmp_path):
    times = pd.date_range("2025-06-02T03:00Z", periods=40, freq="6h")
    rows = pd.DataFrame({"model": "large", "prompt_tokens": 10, "completion_tokens": 10, "timestamp": times})
    rows.to_csv(path := tmp_path / "dated.csv", index=False)
    assert today_of(log_of(n=20), baseline=path, budget_kg=1, period="week")[2].volume == 28
    assert today_of(log_of(n=20), baseline=path, budget_kg=1, volume=5)[2].volume == 5
    _, notes, settings = today_of(log_of(n=20), baseline=traffic(tmp_path, large=30), budget_kg=1)
    assert settings.volume == 30 and "has no times" in notes
