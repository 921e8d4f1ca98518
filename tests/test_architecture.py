import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest

import gar

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
ORDER = re.findall(r"`(\w+)`", "".join(line for line in PAGE.splitlines() if line.startswith("|")))
EXCEPTIONS = set(re.findall(r"`(\w+)` → `(\w+)`", PAGE))
FILES = {
    ".".join(path.relative_to(ROOT / "gar").with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "gar").rglob("*.py")
    if path.parent.name != "gar" or not path.name.startswith("__")
}


@cache
def imports(module):
    return list(_imports(module))


def _imports(module):
    """Each module of the package that this one imports, and whether it waits for a call to do so."""
    tree = ast.parse(FILES[module].read_text(encoding="utf-8"))
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    deferred = {node for function in functions for node in ast.walk(function)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        else:
            continue
        # The top-level names could lead anywhere, so only the last module may go through them.
        assert "gar" not in names or module.startswith(ORDER[-1]), f"{module} imports gar itself"
        for name in (name[4:] for name in names if name.startswith("gar.") and name != "gar.__version__"):
            yield name if name in FILES else gar._HOMES.get(name) or name.rpartition(".")[0], node in deferred


def top(module):
    return module.partition(".")[0]


def test_the_page_lists_every_module_once():
    assert sorted(ORDER) == sorted(set(map(top, FILES)))


def test_imports_run_one_way_but_for_the_calls_that_the_page_names():
    backward = {
        (module, other, deferred)
        for module in FILES
        for other, deferred in imports(module)
        if ORDER.index(top(other)) > ORDER.index(top(module))
    }
    assert backward == {(module, other, True) for module, other in EXCEPTIONS}


def test_no_subpackage_has_a_cycle():
    graph = {m: {other for other, _ in imports(m) if (m, other) not in EXCEPTIONS} for m in FILES}
    assert set(TopologicalSorter(graph).static_order()) == set(FILES)


def test_the_names_in_the_steps_exist():
    for module, name in re.findall(r"`([a-z_.]+)\.(\w+)`", PAGE):
        if path := FILES.get(module) or FILES.get(f"readers.{module}"):
            assert re.search(rf"^(def |class )?{name}\b", path.read_text(encoding="utf-8"), re.M), name


def test_the_examples_run_and_do_what_the_page_says(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    made = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), made)

    test, run = made["trial"].test, made["run"]
    assert run.latency_ms.mean() < test.workload().replay(made["Price"](price=0.1)).latency_ms.mean()
    assert list(made["router"].route_many(test.log.queries)["model"]) == list(run.model)
    assert np.allclose(made["plain"].estimate("Any prompt").p, made["study"].log.correct.mean(axis=0))
    for router in (made["router"], made["plain"]):
        with pytest.raises(gar.GarError, match="holds no code"):
            router.save(tmp_path / "router.gar")
    assert (made["log"].models, made["log"].correct.sum(axis=0).tolist()) == (("small", "large"), [1, 2])
