"""Notebook 11, on a user's own files."""

import json
from pathlib import Path

import pandas as pd
import pytest

import gar
from workbench import own_data
from workbench.own_data import ROOT, folder_for, is_example, shown

EXAMPLE = pd.read_csv(own_data.EXAMPLE)
# Other queries and scores, in a file's worth of rows.
OWN = EXAMPLE[:450].assign(query_id="my-" + EXAMPLE.query_id, prompt="Hi. " + EXAMPLE.prompt)
OTHER = OWN.assign(correct=1 - OWN.correct)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(own_data, "FOLDERS", tmp_path / "local")
    monkeypatch.chdir(ROOT / "notebooks")
    return tmp_path


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (EXAMPLE[:90][::-1].drop(columns="query_id"), True),
        (EXAMPLE[:90].drop(columns="prompt"), True),
        (EXAMPLE[:90].assign(correct=1 - EXAMPLE.correct), False),
        (OWN[:90], False),
        (OWN[:90].drop(columns="prompt"), False),
    ],
)
def test_the_example_is_known_by_its_content(table, expected):
    assert is_example(gar.read_log(table)) is expected


def test_two_logs_of_one_name_get_two_folders_and_one_log_keeps_its_own(home):
    first, again, other = (folder_for(gar.read_log(one), "runs.csv") for one in (OWN, OWN[::-1], OTHER))
    assert first == again != other and first.parent == other.parent == home / "local"


def test_a_named_folder_is_refused_if_it_holds_what_this_log_did_not_make(home):
    own, other = gar.read_log(OWN[:30]), gar.read_log(OTHER[:30])
    (folder_for(own, "a.csv", "~/kept") / "router.gar").write_text("first")
    with pytest.raises(gar.GarError, match="^~/kept already holds router.gar, not made from this log"):
        folder_for(other, "a.csv", "~/kept")
    assert folder_for(own, "renamed.csv", "~/kept") == home / "kept"
    (home / "report.html").write_text("someone's own page")
    with pytest.raises(gar.GarError, match="already holds report.html"):
        folder_for(own, "a.csv", home)
    with pytest.raises(gar.GarError, match="is a file"):
        folder_for(own, "a.csv", home / "report.html")


def test_no_path_is_shown_as_absolute(home):
    assert [shown(home / "a"), shown(ROOT / "reports"), shown(Path("a"))] == ["~/a", "../reports", "a"]
    assert shown(home.parent).startswith("..")


def run(**parameters):
    """The notebook's cells from the top, with these parameters. It gives their variables."""
    names = {}
    for cell in json.loads((ROOT / "notebooks/11_your_own_data.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
            names |= parameters if "parameters" in cell["metadata"].get("tags", ()) else {}
    return names


@pytest.mark.full
@pytest.mark.parametrize(
    "dropped", [[], ["prompt", "latency_ms", "dataset", "input_tokens", "output_tokens"]]
)
@pytest.mark.parametrize("queries", [None, "../data/example-queries.csv"])
def test_your_own_log_is_not_called_simulated_and_what_it_makes_is_kept(home, capsys, dropped, queries):
    OWN.drop(columns=dropped).to_csv(home / "example-log.csv", index=False)
    (home / "pool.toml").write_text((ROOT / "data/example-pool.toml").read_text())
    names = run(log="~/example-log.csv", pool="~/pool.toml", queries=queries, folder="~/kept")
    said, page = capsys.readouterr().out, (home / "kept/report.html").read_text("utf-8")
    assert "~/kept/router.gar" in said and str(home) not in said and "simulated" not in said
    assert "are simulated" not in page and names["basis"].startswith("scores from your log")
    assert gar.load(home / "kept/router.gar").route_many(names["new"]).equals(names["picks"])
    assert names["picks"].query_id[0] == ("new-001" if queries else "my-sim-001")


@pytest.mark.full
@pytest.mark.parametrize(("table", "stated"), [(EXAMPLE[:450], False), (OWN, True)])
def test_simulated_scores_say_so_in_the_report_and_the_router_whatever_the_name(home, table, stated):
    table.to_csv(home / "production.csv", index=False)
    names = run(log="~/production.csv", simulated=stated)
    assert names["basis"] == "simulated data"
    assert "are simulated" in (names["kept"] / "report.html").read_text("utf-8")
    assert "are simulated" in " ".join(names["loaded"].notes)


@pytest.mark.full
def test_a_run_on_another_log_leaves_the_first_one_s_files_as_they_were(home):
    OWN.to_csv(home / "runs.csv", index=False)
    run(log="~/runs.csv", folder="~/kept")
    before = {path: path.read_bytes() for path in (home / "kept").iterdir()}
    OTHER.to_csv(home / "runs.csv", index=False)
    with pytest.raises(gar.GarError, match="Set folder to another name"):
        run(log="~/runs.csv", folder="~/kept")
    assert {path: path.read_bytes() for path in (home / "kept").iterdir()} == before
