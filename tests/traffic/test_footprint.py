"""Footprints that can be worked out by hand."""

import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

import gar
from gar.cli import main
from gar.data import Region
from gar.grid import Series, TraceGrid
from gar.traffic import Traffic
from gar.traffic.sql.connection import engine_for, url_of
from gar.traffic.sql.tables import calls

ROOT = Path(__file__).parents[2]
FEBRUARY = 1769904000  # its start in 2026, UTC
# 1 Wh for 1,000 output tokens, or for 10,000 input tokens, or for a request.
MODEL = gar.ModelMetadata("m", 8, ("DE", "FR"), 3.6, 3600, 0.36, usd_per_m_input=1, usd_per_m_output=10)
POOL = gar.ModelPool([MODEL], pue=1.5, regions=[Region("FR", pue=2)])


def log(*rows, **shared):
    usual = {"model": "m", "prompt_tokens": 10_000, "completion_tokens": 1000} | shared
    return pd.DataFrame([usual | row for row in rows])


def figures(table):
    return {row[0]: pytest.approx(list(row[1:]), nan_ok=True) for row in table.to_numpy(na_value=np.nan)}


def test_each_kind_of_request_by_hand():
    traffic = log(
        {"team": "home"},
        {"team": "away", "region": "eu-west-3", "spend": 0.5},
        {"team": "cached", "cache_hit": True, "spend": 0.5},
        {"team": "failed", "status": "failure", "completion_tokens": 0},
        {"team": "blank", "completion_tokens": None},
        {"team": "unknown", "model": "mystery"},
        {"team": "unknown", "model": "mystery", "cache_hit": True},
    )
    found = gar.footprint(traffic, POOL, "team")
    assert figures(found.table) == {
        "home": [1, 10_000, 1000, 0.0045, 0.0045 * 0.334, 0.02],
        "away": [1, 10_000, 1000, 0.006, 0.006 * 0.033, 0.5],
        "cached": [1, 0, 0, 0, 0, 0],
        "failed": [1, 0, 0, 0, 0, 0],
        "blank": [1, 10_000, np.nan, 0.0045, 0.0045 * 0.334, 0.02],
        "unknown": [2, 10_000, 1000, np.nan, np.nan, np.nan],
    }
    assert found.total["energy_kwh"] == pytest.approx(0.015) and found.left_out["carbon_kg"] == 1 / 7
    assert "mystery: 1 request, with 10,000 input" in repr(found) and "14.3% of all" in repr(found)


def test_measured_energy_replaces_the_models_and_counts_an_unknown_model():
    traffic = log(
        {"team": "measured", "energy_j": 36_000},
        {"team": "unknown", "model": "mystery", "energy_kwh": 0.02},
        {"team": "failed", "energy_wh": 2, "status": "failure", "completion_tokens": 0},
        {"team": "cached", "energy_wh": 5, "cache_hit": True},
        {"team": "zero", "energy_wh": 0},
    )
    found = gar.footprint(traffic, POOL, "team", region="DE")
    kwh = {"measured": 0.015, "unknown": 0.03, "failed": 0.003, "cached": 0, "zero": 0.0045}
    table = found.table[["team", "energy_kwh", "carbon_kg"]]
    assert figures(table) == {team: [energy, energy * 0.334] for team, energy in kwh.items()}
    assert found.report["high_kg"] == pytest.approx(1.5 * found.report["total_kg"])
    assert "measured the energy of 60.0%" in repr(found) and "Unknown model" not in repr(found)


@pytest.mark.full
def test_a_request_has_one_figure_in_the_router_the_ledger_and_a_log(tmp_path):
    router = gar.load(ROOT / "tests" / "fixtures" / "router-v2-price.gar")
    with Traffic(router, tmp_path / "ledger.db") as traffic:
        decision = traffic.route(gar.Query(prompt="What is 2 + 2?"))
        carbon_g = traffic.settle(decision.id, 1000, 10_000).carbon_g
    row = {"model": decision.model.name, "region": decision.model.region}
    found = gar.footprint(log(row), router.pool, grid=router.choices.grid)
    assert 1000 * found.total["carbon_kg"] == pytest.approx(carbon_g)
    assert carbon_g == pytest.approx(router.feedback(router.decide("What is 2 + 2?"), 1000, 10_000))
    booked = gar.footprint(tmp_path / "ledger.db", router.pool)
    pd.testing.assert_frame_equal(booked.table, found.table)
    assert booked.report.to_dict() == pytest.approx(found.report.to_dict())


def test_carbon_follows_the_grid_and_months_the_time_zone():
    starts = np.array([FEBRUARY - 300, FEBRUARY, FEBRUARY + 300])
    grid = TraceGrid({"DE": Series(starts, starts + 300, [100, 200, 900])})
    rows = {"timestamp": FEBRUARY - 1}, {"timestamp": FEBRUARY + 300, "completion_tokens": 2000}
    traffic = log(*rows, {"timestamp": FEBRUARY + 299})
    months = gar.footprint(traffic, POOL, grid=grid).months.set_index("month")["carbon_kg"]
    assert months.to_dict() == pytest.approx({"2026-01": 0.0045 * 0.1, "2026-02": 0.006 * 0.9 + 0.0045 * 0.2})
    assert gar.footprint(traffic, POOL, "day", timezone="Europe/Berlin").table["day"].tolist() == [
        "2026-02-01"
    ]


@pytest.mark.full
def test_a_region_is_the_logs_or_the_pools_or_the_users():
    bedrock = {"model": "llama-3.1-8b", "api_base": "https://bedrock-runtime.eu-north-1.amazonaws.com/model"}
    traffic = log({}, bedrock, {"model": "llama-3.1-8b"})
    assert set(gar.footprint(traffic, POOL, "region", region="PL").table["region"]) == {
        "DE",
        "eu-north-1",
        "PL",
    }
    assert "us-east-1, which is GAR's default" in repr(gar.footprint(traffic, POOL))


def test_the_report_adds_what_the_routers_figure_leaves_out():
    model = gar.ModelMetadata("m", 8, ("DE",), 3.6)
    traffic = log({"custom_llm_provider": "hosted_vllm"}, {"cache_hit": True}, completion_tokens=700_000)
    found = gar.footprint(traffic, gar.ModelPool([model]))  # 0.7 kWh: an hour of one GPU
    operational, embodied = (0.7 + 0.15) * 1.2 * 0.334, (273 + 5700 / 8) / (3 * 8760)
    assert found.report[["operational_kg", "embodied_kg"]].tolist() == pytest.approx([operational, embodied])
    assert found.report["sci_g"] == pytest.approx(1000 * (operational + embodied) / 2)
    assert found.report["low_kg"] < found.report["total_kg"] < found.report["high_kg"]
    assert found.models["own"].to_dict() == {"hosted_vllm/m": True, "m": False}
    whole = gar.ModelPool([model], pue=1.1).with_models({"m": {"energy_source": "GPU and host"}})
    stated = gar.footprint(traffic, whole, own="*", hosted="hosted_vllm/*")
    assert stated.report["operational_kg"] == pytest.approx(0.7 * 1.1 * 0.334)
    assert stated.models["own"].to_dict() == {"hosted_vllm/m": False, "m": True}


def run(line, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(shlex.split(line))
    return stopped.value.code, *capsys.readouterr()


def test_the_command_keeps_users_text_as_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log({"team": "=1+1"}, {"team": "<b>", "model": "mystery"}, model="llama-3.1-8b").to_csv("log.csv")
    status, out, err = run("footprint log.csv --by team,model --csv --out report", capsys)
    assert status == 0 and "Unknown model mystery" in err
    assert out.startswith(
        "team,model,requests,input_tokens,output_tokens,energy_kwh,carbon_kg,cost_usd\n'=1+1,"
    )
    assert out.endswith("<b>,mystery,1,10000,1000,,,\n") and out == Path("report/footprint.csv").read_text()
    page = Path("report/footprint.html").read_text("utf-8")
    assert "<td>&lt;b&gt;</td>" in page and "These figures are incomplete" in page and "http:" not in page
    status, _, err = run("footprint log.csv --by taem", capsys)
    assert status == 1 and "Did you mean 'team'?" in err


@pytest.mark.full
def test_the_page_of_the_docs_runs(tmp_path, monkeypatch, capsys):
    from test_docs import follow

    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    assert follow("docs/footprint.md")["found"].total["requests"] == 600
    shown = (ROOT / "docs" / "footprint.md").read_text("utf-8").partition("```text\n")[2].partition("```")[0]
    assert shown in capsys.readouterr().out


ROUTED, UNROUTED = [1.0, 2.0, 3.0], [4.0, 6.0, 8.0, 12.0]


def fill(url):
    usual = dict.fromkeys(calls.c.keys()) | {"time": FEBRUARY, "status": "reported", "requests": 1}
    usual |= {"arm": "routed", "model": "m", "energy_wh": 10.0, "cost_usd": 0.1, "revision": 0, "pue": 1.5}
    shadow = {"arm": "unrouted", "team": "b", "pick_model": "small", "pick_g": 1.0, "estimated_g": 4.0}
    carried = {"status": "carried", "requests": 100, "carbon_g": 50.0, "time": FEBRUARY - 1}
    rows = [{"carbon_g": g, "team": "a"} for g in ROUTED] + [shadow | {"carbon_g": g} for g in UNROUTED]
    rows.append(carried | dict.fromkeys(["model", "energy_wh", "cost_usd", "pue"]))
    rows.append(
        {"arm": "unrouted", "team": "c", "model": "mystery", "status": "estimated", "energy_wh": None}
    )
    with engine_for(url_of(url)).begin() as db:
        calls.create(db)
        db.execute(calls.insert(), [usual | row | {"id": str(i)} for i, row in enumerate(rows)])


def check_ledger(url):
    found = gar.footprint(url, by="team")
    assert figures(found.table[["team", "requests", "energy_kwh", "carbon_kg", "cost_usd"]]) == {
        "a": [3, 0.03, 0.006, 0.3],
        "b": [4, 0.04, 0.030, 0.4],
        "c": [1, np.nan, np.nan, 0.1],
        "": [100, np.nan, 0.05, np.nan],
    }
    assert figures(found.months[["month", "requests"]]) == {"2026-01": [100], "2026-02": [8]}
    welch = ttest_ind(ROUTED, UNROUTED, equal_var=False).confidence_interval()
    assert found.arms.loc["carbon_g"].tolist() == pytest.approx([2, 7.5, -5.5, *welch])
    assert found.arms.loc["feedback", "unrouted"] == pytest.approx(0.8)
    assert "small (4)" in repr(found) and "75.0% less" in found._repr_html_()


def test_a_ledger_is_summed_as_booked_and_left_as_it_was(tmp_path):
    fill(path := tmp_path / "books #1.db")
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    before = path.read_bytes()
    check_ledger(path)
    with pytest.raises(gar.GarError, match="No such file"):
        gar.footprint(f"sqlite:///{tmp_path}/other.db")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
    with closing(sqlite3.connect(path, isolation_level=None)) as service:
        service.execute("UPDATE gar_calls SET requests = 200 WHERE status = 'carried'")
        assert gar.footprint(path, by="day,arm").table["requests"].tolist() == [200, 5, 3]


@pytest.mark.full
def test_a_ledger_in_postgresql_gives_the_same_and_shows_no_password(postgres):
    fill(url := postgres.new_database())
    check_ledger(url)
    assert "s3cret" not in gar.footprint(url).source
    with pytest.raises(gar.GarError, match="Cannot read the ledger") as refusal:
        gar.footprint(url.replace("s3cret", "wr0ng"))
    assert "wr0ng" not in str(refusal.value)
