"""How the notebooks are written: short cells, that a reader can copy with the manual beside them."""

import ast
import json
import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NUMBERED = sorted(ROOT.glob("notebooks/[0-9][0-9]_*.ipynb"))
PAGES = ("python", "extending", "esg", "method")
MANUAL = "\n".join((ROOT / f"docs/{page}.md").read_text("utf-8") for page in PAGES)
DOCUMENTED = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", MANUAL, re.DOTALL))))
MAX_LINES = 12

each_notebook = pytest.mark.parametrize("path", NUMBERED, ids=lambda path: path.stem)


@cache
def cells(path, kind):
    return [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == kind]


def source(path, kind):
    return "\n".join("".join(cell["source"]) for cell in cells(path, kind))


def not_public(code):
    """The private attributes that code reads, and the names that it takes from gar and the manual lacks."""
    nodes, taken, modules = list(ast.walk(ast.parse(code))), [], {"gar"}
    for node in nodes:
        if isinstance(node, ast.Import):
            taken += [one.name for one in node.names if one.name.startswith("gar.")]
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "gar":
            taken += [f"{node.module}.{one.name}" for one in node.names]
            modules |= {one.asname or one.name for one in node.names if node.module == "gar"}
    attributes = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)]
    taken += [name for name in attributes if re.fullmatch(r"[\w.]+", name) and name.split(".")[0] in modules]
    hidden = {name for name in taken if name.count(".") > 2 or not set(name.split(".")) <= DOCUMENTED}
    return sorted(hidden | {name for name in attributes if "._" in name})


def test_a_private_or_undocumented_name_is_found():
    assert not_public("import gar\nfrom gar.policies import Price\ngar.fit(gar.ModelPool.from_file)") == []
    code = "from gar._utils import GarError\nfrom gar import metrics\nmetrics.MAX_GROUPS, data._fitted"
    assert not_public(code) == ["data._fitted", "gar._utils.GarError", "metrics.MAX_GROUPS"]


@each_notebook
def test_all_that_it_takes_from_gar_is_in_the_manual(path):
    assert not_public(source(path, "code")) == []
    assert "workbench.memo" not in source(path, "code"), "workbench.studies.load_study brings the cache"


@each_notebook
def test_its_cells_are_short(path):
    for cell in cells(path, "code"):
        lines = [
            line for line in cell["source"] if line.strip() and not line.startswith(("import ", "from "))
        ]
        assert len(lines) <= MAX_LINES, lines[0]


@each_notebook
def test_its_prose_says_which_price_it_means(path):
    prose = re.sub(r"`.*?`|\]\(.*?\)", "", source(path, "markdown"))
    assert not re.findall(r"\w* ?(?<![Cc]arbon )(?<!shadow )(?<!GAR-)\b[Pp]rices?\b", prose)


def test_the_tour_lists_every_other_notebook():
    listed = re.findall(r"^\| \[.*\]\((\w+\.ipynb)\)", source(NUMBERED[0], "markdown"), re.MULTILINE)
    assert listed == [path.name for path in sorted(ROOT.glob("notebooks/*.ipynb"))[1:]]


def test_the_saved_tour_prints_an_easy_and_a_hard_prompt_that_go_to_different_models():
    outputs = [output for cell in cells(NUMBERED[0], "code") for output in cell["outputs"]]
    said = "".join("".join(output.get("text", "")) for output in outputs)
    picks = dict(re.findall(r"(.+)\n +goes to (\S+),", said))
    assert all(prompt in source(NUMBERED[0], "code") for prompt in picks)
    assert list(picks.values()) == ["gemma-2-27b", "llama-3.1-70b"]


def test_the_package_never_imports_seaborn():
    assert not [path for path in ROOT.glob("gar/**/*.py") if "seaborn" in path.read_text("utf-8")]
