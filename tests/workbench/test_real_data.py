"""Each notebook's cell on real data."""

import json
import re
from pathlib import Path

import nbformat
import pytest
from matplotlib.figure import Figure
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from workbench import headline, real_data, reporting, reports

ROOT = Path(__file__).parents[2]
NUMBERED = sorted(ROOT.glob("notebooks/[0-9][0-9]_*.ipynb"))


class Study:
    log, pool, description, basis = "abc", "ab", "A toy.", "made up"

    def __init__(self, name):
        self.name = name


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """mmlu-pro has no figure, reasoning has no answer, and confidence has no report."""
    monkeypatch.setattr(reporting, "_show", lambda *_: None)
    monkeypatch.setattr(reporting.style, "render", lambda *_: b"")
    for name in ("demo", "mmlu-pro", "zeroeval", "reasoning"):
        report = reporting.Report(Study(name), "03_why", "Is GAR-ε's cap kept?", tmp_path / "out" / name)
        if name != "mmlu-pro":
            report.figure("main", Figure(), f"A picture of {name}.")
        if name != "reasoning":
            report.answer(f"Yes on {name}.")
            report.answer("It costs $1.")
        reports.publish(tmp_path / "reports" / name, Study(name), {"03_why": report.out}, [])
    cells = [
        new_code_cell("1", outputs=[new_output("stream", text="é\n")], execution_count=1),
        new_markdown_cell(real_data.HEADING, metadata={"tags": ["real-data", "figure:main"]}),
        new_markdown_cell(real_data.HEADING),
    ]
    (tmp_path / "notebooks").mkdir()
    nbformat.write(new_notebook(cells=cells), tmp_path / "notebooks/03_why.ipynb")
    return tmp_path / "notebooks/03_why.ipynb"


def test_the_cell_has_one_real_figure_and_each_real_answer_and_nothing_else_changes(notebook, tmp_path):
    before = json.loads(notebook.read_bytes())
    real_data.write(tmp_path)
    after = json.loads(notebook.read_bytes())
    text = "".join(after["cells"][1].pop("source"))
    del before["cells"][1]["source"]
    assert after == before
    link = "- **[{0}](../reports/{0}/README.md#03-is-gar-εs-cap-kept).**"
    assert [line for line in text.splitlines() if line][2:] == [
        "![main](../reports/zeroeval/figures/03_main.png)",
        "*On zeroeval:* A picture of zeroeval.",
        link.format("mmlu-pro") + " Yes on mmlu-pro. It costs &#36;1.",
        link.format("zeroeval") + " Yes on zeroeval. It costs &#36;1.",
        link.format("reasoning") + " See its report.",
    ]
    assert "(#03-is-gar-εs-cap-kept)" in (tmp_path / "reports/zeroeval/README.md").read_text(encoding="utf-8")


def test_only_a_run_on_a_real_study_writes_it_and_a_second_writes_nothing(notebook, tmp_path, monkeypatch):
    before = notebook.read_bytes()
    headline.write(tmp_path, ["demo"])
    assert notebook.read_bytes() == before
    headline.write(tmp_path, ["demo", "zeroeval"])
    assert notebook.read_bytes() != before
    monkeypatch.setattr(real_data, "write_atomically", lambda *_: pytest.fail("It wrote again."))
    headline.write(tmp_path, ["zeroeval"])


def test_with_no_real_section_the_cell_claims_nothing(tmp_path):
    assert real_data.text(tmp_path, "03_why", ["real-data", "figure:main"]) == real_data.HEADING


@pytest.mark.parametrize("path", NUMBERED, ids=lambda path: path.stem)
def test_a_saved_notebook_shows_what_the_saved_reports_say(path):
    cells = real_data.cells(nbformat.from_dict(json.loads(path.read_bytes())))
    has_section = path.stem in reports.sections(ROOT / "reports" / real_data.REAL[0])
    assert len(cells) == has_section, "A notebook with a section in the reports needs one real-data cell."
    for cell in cells:
        text, tags = "".join(cell.source), cell.metadata.tags
        assert text == real_data.text(ROOT / "reports", path.stem, tags), "Run: python -m workbench.headline"
        assert "See its report." not in text
        pictures = re.findall(r"^!\[.*\]\((.*)\)$", text, re.MULTILINE)
        assert len(pictures) == sum(tag.startswith(real_data.FIGURE) for tag in tags)
        assert all((path.parent / picture).exists() for picture in pictures)
