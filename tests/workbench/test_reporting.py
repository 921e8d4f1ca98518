from types import SimpleNamespace

import pandas as pd
import pytest

from gar._utils import GarError
from gar.report import style
from workbench import memo, reporting
from workbench.controls import STAND_IN, Controls, slider

STUDY = SimpleNamespace(name="toy", basis="simulated data")


@pytest.fixture
def shown(monkeypatch):
    outputs = []
    monkeypatch.setattr("IPython.display.display", lambda data, **_: outputs.append(data))
    return outputs


def fill(report):
    fig, ax = style.figure(width=2, height=1)
    report.say("It saves *half*.")
    report.table("main", pd.DataFrame({"policy": ["GAR"], "saving": [0.5]}), "The table.")
    report.figure("curve", ax, "The figure.")
    return fig


def test_without_a_folder_results_are_shown_and_nothing_is_written(shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fig = fill(reporting.Report(STUDY, "02_policies", "Why?"))
    assert [text.get_text() for text in fig.texts] == ["toy: simulated data"]
    assert "| GAR | 50.0% |" in shown[1]["text/markdown"] and "image/png" in shown[2]
    assert not list(tmp_path.iterdir())


def test_running_the_cells_again_writes_the_same_bytes(shown, tmp_path):
    report, runs = reporting.Report(STUDY, "02_policies", "Why?", tmp_path), []
    for _ in range(2):
        fill(report)
        runs.append({str(p.relative_to(tmp_path)): p.read_bytes() for p in tmp_path.rglob("*.*")})
    assert runs[0] == runs[1]
    files = ["figures/02_curve.pdf", "figures/02_curve.png", "tables/02_main.csv", "tables/02_main.tex"]
    assert sorted(runs[0]) == ["02_policies.md", *files]
    assert all(f"({file})".encode() in runs[0]["02_policies.md"] for file in files)


def test_the_answer_is_one_paragraph_however_often_its_cell_is_run(shown, tmp_path):
    report = reporting.Report(STUDY, "02_policies", "Why?", tmp_path)
    for sentence in ["It saves *half*.", "It keeps 95%."] * 2:
        report.answer(sentence)
    paragraphs = (tmp_path / "02_policies.md").read_text().strip().split("\n\n")
    assert paragraphs[1:] == ["**The answer.** It saves &#42;half&#42;. It keeps 95%."]
    assert shown[1] == {"text/markdown": "It keeps 95%."}


def test_a_slider_redraws_and_a_refusal_keeps_the_picture():
    def draw(height):
        if height > 2:
            raise GarError("<too> high")
        return style.figure(width=2, height=1)[1].plot([0, height])[0]

    height = slider("Height", [1, 3], start=2)
    controls = Controls(draw, "simulated", height=height)
    first = bytes(controls.image.value)
    height.value = 3
    assert (bytes(controls.image.value), controls.message.value) == (first, "&lt;too&gt; high")
    height.value = 1
    assert bytes(controls.image.value) != first and not controls.message.value
    assert controls._repr_mimebundle_()["text/plain"] == STAND_IN


def test_a_table_s_own_headings_come_before_its_notebook_s(shown):
    report, table = reporting.Report(STUDY, "08_budget", "Why?"), pd.DataFrame({"spent": [0.5]})
    report.table("windows", table, "")
    report.table("shuffled", table, "")
    report.table("shuffled", table, "", form=".3f")
    rows = [one["text/markdown"].strip().splitlines()[::2] for one in shown]
    assert rows == [
        ["| Spent, of B |", "| 50.0% |"],
        ["| Most spent, of B |", "| 50.0% |"],
        ["| spent |", "| 0.500 |"],
    ]


@pytest.mark.parametrize("in_a_run", [False, True])
def test_sliders_are_drawn_except_where_a_run_would_never_show_them(in_a_run, tmp_path, monkeypatch):
    monkeypatch.setenv(memo.FOLDER, str(tmp_path) * in_a_run)
    report = reporting.Report(STUDY, "02_policies", "Why?", tmp_path)
    assert bool(report.sliders(lambda: style.figure(width=1, height=1)[1]).image.value) != in_a_run
