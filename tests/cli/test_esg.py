import json
import shutil

import pytest
import typer
from esg_support import EXAMPLE, serve_claude
from typer.testing import CliRunner

from gar import GarError, GarSettings
from gar.cli.esg import esg, esg_score
from gar.esg import FIELDS

app = typer.Typer()
app.command()(esg)
app.command()(esg_score)
BUDGET = ["--year", "2026", "--baseline-g", "2", "--growth", "1.15"]


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def server(monkeypatch):
    yield from serve_claude(monkeypatch)


def test_json_holds_evidence_and_an_unconfirmed_budget():
    result = run("esg", EXAMPLE, "--json", *BUDGET)
    document = json.loads(result.stdout)
    expected = {"value": 1.15, "page": 3, "quote": "Average PUE 1.31 1.18 1.15", "risk": "medium"}
    assert expected.items() <= document["findings"]["pue"].items()
    assert "scope2_unspecified_tco2e" not in document["findings"]
    settings = GarSettings(**document["settings"])
    assert (settings.pue, settings.ceiling_g, settings.policy) == (1.15, None, "price")
    assert document["budget"]["budget_g"] == 1.4
    assert "--confirm budget" in result.stderr


def test_a_confirmed_budget_is_saved_over_the_users_settings(tmp_path):
    path = tmp_path / "settings.json"
    GarSettings(latency_ms=900).save(path)
    result = run(
        "esg", EXAMPLE, *BUDGET, "--confirm", "Budget", "--reject", "company", "--settings", path, "-o", path
    )
    saved = GarSettings.load(path)
    assert (saved.policy, saved.ceiling_g, saved.latency_ms) == ("price", 1.4, 900)
    assert "company" not in saved.disclosures
    assert "1 - 50% x 6/10 years = 0.7" in result.stdout


def test_kilograms_give_a_ceiling_for_their_period():
    options = "--year", 2026, "--baseline-kg", 100, "--period", "Quarterly", "--baseline-pue", 1.15
    settings = json.loads(run("esg", EXAMPLE, "--json", *options, "--confirm", "budget").stdout)["settings"]
    assert (settings["policy"], settings["budget_kg"], settings["period"]) == ("price", 70, "quarter")


def test_the_baseline_is_restated_from_the_pools_pue(tmp_path):
    pool = tmp_path / "pool.toml"
    pool.write_text("pue = 1.25\n" + EXAMPLE.with_name("example-pool.toml").read_text())

    def proposed(*words):
        document = json.loads(run("esg", EXAMPLE, "--json", *BUDGET, *words).stdout)
        return document["budget"]["budget_g"], any("too loose" in note for note in document["notes"])

    assert proposed("--pool", pool) == (1.12, False)  # 2 g x 1.15 / 1.25 x 0.7 / 1.15
    assert proposed("--pool", pool, "--baseline-pue", 1) == (1.4, False)
    assert proposed() == (1.4, True)
    assert proposed("--reject", "pue") == (pytest.approx(1.4 / 1.15), False)


def test_the_report_is_never_overwritten(tmp_path):
    path = shutil.copy(EXAMPLE, tmp_path)
    with pytest.raises(GarError, match="not a settings file"):
        run("esg", path, "-o", path)


def test_a_key_selects_claude_and_says_so(server):
    assert "sent to Anthropic" not in run("esg", EXAMPLE, "--extractor", "rules").stderr
    assert server.requests == []
    assert "sent to Anthropic" in run("esg", EXAMPLE).stderr
    assert len(server.requests) == 1


@pytest.mark.parametrize("slip", [["--confirm", "budgte"], ["--growth", "0"], ["--extractor", "cluade"]])
def test_a_slip_costs_no_call(server, slip):
    with pytest.raises(GarError):
        run("esg", EXAMPLE, *slip)
    assert server.requests == []


def write_labels(folder, fields):
    shutil.copy(EXAMPLE, folder / "a.pdf")
    (folder / "labels.json").write_text(json.dumps([{"file": "a.pdf", "fields": fields}]))
    return folder / "labels.json"


def test_scores_counted_by_hand(tmp_path):
    fields = {
        "company": {"value": "Fernhollow Compute Ltd", "page": 1},
        "scope1_tco2e": {"value": 1300, "page": 3, "also_ok": [1200]},
        "net_zero_year": {"value": 2041, "page": 9},
        "pue": None,
        "scope2_unspecified_tco2e": {"value": 5},
        "intensity_target_pct": {"value": 5, "also_ok": [None]},
    }
    labels = write_labels(tmp_path, fields)
    assert list(json.loads(run("esg-score", labels, "--json").stdout)["summary"].values()) == [[2, 4]] * 3 + [
        [2, 3]
    ]
    assert "wrong  a.pdf net_zero_year: gave 2040, labelled 2041" in run("esg-score", labels).stdout


@pytest.mark.parametrize(
    ("fields", "message"), [({"pu": None}, "Did you mean 'pue'"), ([], "not a labels file")]
)
def test_bad_labels(tmp_path, fields, message):
    with pytest.raises(GarError, match=message):
        run("esg-score", write_labels(tmp_path, fields))


def test_the_manual_lists_every_field_with_its_risk():
    manual = (EXAMPLE.parents[1] / "docs" / "esg.md").read_text(encoding="utf-8")
    assert [
        name for name, field in FIELDS.items() if f"| `{name}` | {field.unit} | {field.risk} |" not in manual
    ] == []
