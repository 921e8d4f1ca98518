"""The runner. The quick tests run cells in this process; the full ones use kernels and the real notebooks."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from gar.studies.downloads import Unavailable
from workbench import memo, notebooks, reports, reproduce

ROOT = Path(__file__).parents[2]
NUMBERED = sorted(ROOT.glob("notebooks/[0-9][0-9]_*.ipynb"))
PARAMETERS = 'study = "demo"\npool = None\ngrid = None\nout = None'


def write_notebook(root, stem, code="", table="main", value=0.5, parameters=PARAMETERS):
    source = f"""
import pathlib
folder = pathlib.Path(out, "tables")
folder.mkdir(parents=True)
(folder / "{stem[:2]}_{table}.csv").write_text("x\\n{value}\\n")
(folder.parent / "{stem}.md").write_text("## {stem}\\n\\nIt is {value:.3f} on " + pathlib.Path(study).stem)
{code}"""
    cells = [new_code_cell(parameters, metadata={"tags": ["parameters"]}), new_code_cell(source)]
    (root / "notebooks").mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=cells, metadata=notebooks.METADATA), root / f"notebooks/{stem}.ipynb")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run(root, **options):
    with pytest.raises(SystemExit) as ending:
        reproduce.main(root=root, **options)
    return ending.value.code


@pytest.fixture(autouse=True)
def _own_run_folder(monkeypatch):
    monkeypatch.setenv(memo.FOLDER, "")


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Two notebooks, and two studies of which mmlu-pro cannot be had."""

    class Log(list):
        correct = np.ones((3, 2))

    def load(name, *_):
        if name == "mmlu-pro":
            raise Unavailable("No network.")
        return SimpleNamespace(name=Path(name).stem, log=Log("abc"), pool="ab", description="A toy.")

    def execute(path, parameters):
        notebook = nbformat.read(path, 4)
        try:
            exec(notebook.cells[1].source, dict(parameters))
        except ZeroDivisionError as error:
            return notebooks.Outcome(None, str(error), 0)
        return notebooks.Outcome(notebook, "", 0)

    monkeypatch.setattr(reproduce, "load_study", load)
    monkeypatch.setattr(reproduce, "execute", execute)
    monkeypatch.setattr(reproduce, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    write_notebook(tmp_path, "00_a")
    write_notebook(tmp_path, "01_b")
    return tmp_path


def test_a_study_that_cannot_be_had_is_skipped_unless_it_was_asked_for(root, capsys):
    (root / "reports/mmlu-pro").mkdir(parents=True)
    (root / "reports/mmlu-pro/README.md").write_text("as committed")
    assert not run(root)
    assert "Skipped mmlu-pro" in capsys.readouterr().out
    assert run(root, study="mmlu-pro") == "Error: No network."
    assert contents(root / "reports/mmlu-pro") == {"README.md": b"as committed"}
    assert reports.sections(root / "reports/zeroeval")["01_b"].endswith("0.500 on zeroeval")


def test_a_subset_keeps_the_other_sections_and_stale_files_go(root):
    write_notebook(root, "02_gone")
    run(root, study="demo")
    (root / "notebooks/02_gone.ipynb").unlink()
    write_notebook(root, "00_a", value=0.9)
    write_notebook(root, "01_b", table="renamed", value=0.7)
    assert not run(root, study="demo", notebooks="1")
    report = root / "reports/demo"
    assert sorted(contents(report)) == ["README.md", "tables/00_main.csv", "tables/01_renamed.csv"]
    assert re.findall(r"It is (\S+)", (report / "README.md").read_text()) == ["0.500", "0.700"]


def test_a_failure_leaves_that_study_s_report_as_it_was(root):
    run(root)
    before = contents(root / "reports/demo")
    write_notebook(root, "00_a", value=0.9)
    write_notebook(root, "01_b", "1 / (study != 'demo')")
    assert run(root) is True
    assert contents(root / "reports/demo") == before
    assert "0.900" in reports.sections(root / "reports/zeroeval")["00_a"]


def test_your_own_log_goes_to_the_local_folder_with_what_did_run(root):
    write_notebook(root, "01_b", "1 / 0")
    before = contents(root / "notebooks")
    assert run(root, log="my runs.csv", pool="pool.toml") is True
    assert sorted(contents(root / "reports")) == [
        "local/my runs/README.md",
        "local/my runs/tables/00_main.csv",
    ]
    assert contents(root / "notebooks") == before


def test_a_check_writes_nothing_and_can_fail(root, capsys):
    run(root, study="demo")
    before = contents(root / "reports")
    write_notebook(root, "01_b", value=0.501)
    assert not run(root, study="demo", check=True)
    write_notebook(root, "01_b", value=0.52)
    assert run(root, study="demo", check=True) is True
    assert "tables/01_main.csv: x in row 1 was 0.5, and is now 0.52" in capsys.readouterr().out
    assert contents(root / "reports") == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"notebooks": "07"}, "no notebook '07'"),
        ({"log": "runs.csv"}, "both LOG"),
        ({}, "lacks grid, out, pool"),
    ],
)
def test_mistakes_are_named_before_anything_runs(root, options, message):
    write_notebook(root, "01_b", parameters='study = "demo"')
    assert message in run(root, **options)
    assert not (root / "reports").exists()


def test_saved_outputs_hold_nothing_of_the_run_and_never_overwrite_an_edit(root):
    path = root / "notebooks/00_a.ipynb"
    executed = nbformat.read(path, 4)
    executed.cells.insert(1, new_code_cell("out = '/a/path'", metadata={"tags": ["injected-parameters"]}))
    executed.cells[2].outputs = [
        *(new_output("stream", name=name, text=name) for name in ("stdout", "stderr", "stdout")),
        new_output(
            "execute_result", {"text/plain": "w", notebooks.WIDGET: {"model_id": "1"}}, execution_count=3
        ),
    ]
    assert notebooks.save_outputs(path, executed)
    _, cell = nbformat.read(path, 4).cells
    text, widget = cell.outputs
    assert (text.text, widget.data, widget.execution_count) == ("stdoutstdout", {"text/plain": "w"}, 2)
    write_notebook(root, "00_a", value=0.9)
    assert not notebooks.save_outputs(path, executed) and "0.9" in path.read_text()


@pytest.mark.parametrize("path", NUMBERED, ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_outputs_to_compare_and_no_local_path(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1)), (
        "make reproduce STUDY=demo"
    )
    outputs = [output for cell in code for output in cell.outputs]
    texts = [v for o in outputs for k, v in o.get("data", {"text/": o.get("text")}).items() if "text/" in k]
    assert not re.search(r"(?<![\w.])/(home|Users|root|tmp|var|work)/", str(texts))
    for link in re.findall(r"\]\(([\w./]+)\)", "".join(cell.source for cell in notebook.cells)):
        assert (path.parent / link).exists()


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "workbench.reproduce", *map(str, arguments)],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def copy(tmp_path):
    for folder in ("notebooks", "data"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("raw"))
    return tmp_path


@pytest.mark.full
def test_a_cell_that_raises_or_always_dies_is_named_and_one_that_dies_once_runs_again(tmp_path):
    for stem, code in {
        "00_a": "import os; os.path.exists('died') or [os.mkdir('died'), os._exit(1)]",
        "01_b": "1 / 0",
        "02_c": "import os; os._exit(1)",
    }.items():
        write_notebook(tmp_path, stem, code)
    status, said = command("--root", tmp_path, "--study", "demo", "--jobs", 2)
    assert status == 1 and "\n01_b, 02_c failed on demo" in said
    assert "Kernel died" in said and "ZeroDivisionError" in said and "Traceback" not in said


@pytest.mark.full
def test_a_second_run_changes_no_byte(copy):
    runs = []
    for _ in range(2):
        status, said = command("--root", copy, "--study", "demo", "--notebooks", "00 04")
        assert status == 0, said
        runs.append(contents(copy / "notebooks") | contents(copy / "reports"))
    assert [name for name in runs[0] if runs[0][name] != runs[1][name]] == []


@pytest.mark.full
@pytest.mark.parametrize("dropped", [["dataset", "latency_ms"], ["prompt", "input_tokens", "output_tokens"]])
def test_every_notebook_runs_on_200_queries_that_lack_columns(copy, dropped):
    log = pd.read_csv(ROOT / "data/example-log.csv").drop(columns=dropped)
    log[log.query_id.isin(log.query_id.unique()[::3])].to_csv(copy / "runs.csv", index=False)
    models = (f'[[model]]\nname = "{name}"\nregions = ["DE"]\n' for name in log.model.unique())
    sized = (
        f"{model}params_b = {8 * 3**i}\njoules_per_token = {0.2 * 3**i}\n" for i, model in enumerate(models)
    )
    (copy / "pool.toml").write_text("".join(sized))
    status, said = command("--root", copy, "--log", copy / "runs.csv", "--pool", copy / "pool.toml")
    assert status == 0, said
    assert not re.search(r"\b(nan|inf)\b", (copy / "reports/local/runs/README.md").read_text())


@pytest.mark.full
def test_the_committed_demo_report_is_what_the_notebooks_give():
    status, said = command("--check", "--study", "demo")
    assert status == 0, said


@pytest.mark.full
def test_the_paper_s_tables_on_the_real_studies_are_as_committed(shared):
    status, said = command("--check", "--study", "mmlu-pro zeroeval", "--notebooks", "00 01 02 03 04 05")
    assert status == 0, said


@pytest.mark.full
def test_a_kernel_that_is_starved_of_time_is_only_slower(tmp_path):
    """Its output comes seconds after its reply, as on a loaded machine."""
    stall = """import time
send = get_ipython().kernel._publish_status
get_ipython().kernel._publish_status = lambda *some, **more: (time.sleep(5), send(*some, **more))"""
    write_notebook(tmp_path, "00_a", stall)
    status, said = command("--root", tmp_path, "--study", "demo")
    assert status == 0, said
