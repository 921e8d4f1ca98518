"""Halves and doubles each constant of docs/constants.md, and writes what that changes into its table.

`python -m benchmarks.constants FLAGGED Budget` runs only the constants and experiments that are named.
Each run imports `gar` afresh with one value edited in memory, so it is as if the source had been changed.
"""

import ast
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "constants.md"
STUDIES, OTHER_SEEDS = ("zeroeval", "mmlu-pro"), (1, 2, 3)
EXPERIMENT = re.compile(r"\| \*\*(.+?)\*\* \|")
CONSTANT = re.compile(r"\| \[`(.+?)`\]\(\.\./(.+?)\)( †)? \| (.*?) \| (.*?) \|")


class Constant(NamedTuple):
    name: str  # NAME, or Class.NAME, which may be the default of an argument
    file: str
    near_one: bool = False

    def site(self) -> tuple[ast.Module, ast.expr]:
        """Its module's syntax tree, and the expression there that gives its value."""
        tree, (*owner, name) = ast.parse((ROOT / self.file).read_bytes()), self.name.split(".")
        scopes = [one for one in tree.body if [getattr(one, "name", "")] == owner] if owner else [tree]
        found = [value for scope in scopes for key, value in _definitions(scope) if key == name]
        if len(found) != 1:
            raise LookupError(f"{self.file} does not define {self.name} once. Update {PAGE.name}.")
        return tree, found[0]

    def value(self) -> Any:
        return eval(ast.unparse(self.site()[1]), {"np": np})

    def shown(self) -> str:
        values = [f"{one:,g}" for one in np.ravel(self.value())]
        return ", ".join(values) if len(values) < 4 else f"{len(values)} values, {values[0]} to {values[-1]}"

    def scaled(self, factor: float) -> str:
        """As source code."""
        old = self.value()
        new = np.multiply(old, factor)
        if self.near_one:
            new = 1 + (old - 1) * factor if old > 0.5 else min(new, 0.99)
        plain = repr(round(new) if isinstance(old, int) else np.array(new).tolist())
        return plain if np.ndim(old) == 0 else f"{'np.array' if hasattr(old, 'ndim') else 'tuple'}({plain})"


def _definitions(scope: Any) -> Iterator[tuple[str, ast.expr]]:
    for node in scope.body:
        if isinstance(node, ast.Assign):
            names, values = (getattr(side, "elts", [side]) for side in (node.targets[0], node.value))
            yield from zip(map(ast.unparse, names), values if names[1:] else [node.value], strict=False)
        elif isinstance(node, ast.FunctionDef) and node.name == "__init__":
            yield from zip([one.arg for one in node.args.args[::-1]], node.args.defaults[::-1], strict=False)


@contextmanager
def edited(constant: Constant, source: str) -> Iterator[None]:
    """Inside, our modules are imported afresh, with this source code as the constant's value."""
    (tree, site), get_code = constant.site(), SourceFileLoader.get_code

    class Edit(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            return ast.parse(source, mode="eval").body if node is site else self.generic_visit(node)

    def load(loader: SourceFileLoader, name: str) -> Any:
        if loader.path.endswith(Path(constant.file).name) and (ROOT / constant.file).samefile(loader.path):
            return compile(Edit().visit(tree), loader.path, "exec")
        return get_code(loader, name)

    def unload() -> dict[str, Any]:
        ours = [name for name in sys.modules if re.match(r"(gar|workbench|benchmarks\._effects)\b", name)]
        return {name: sys.modules.pop(name) for name in ours}

    before = unload()
    try:
        with patch.object(SourceFileLoader, "get_code", load):
            yield
    finally:
        unload()
        sys.modules.update(before)


def effects(constant: Constant, measure: Callable[[], pd.DataFrame], usual: pd.DataFrame) -> list[Any]:
    """What `measure` gives with the constant halved, and with it doubled."""
    results = []
    for factor in (0.5, 2):
        with edited(constant, constant.scaled(factor)):
            results.append(measure())
    if all(map(usual.equals, results)):  # To read a value that is no number must then fail.
        try:
            with edited(constant, "object()"):
                measure()
        except (TypeError, ValueError):
            return results
        raise LookupError(f"The experiment for {constant.name} never reads it. Update {PAGE.name}.")
    return results


def measured(experiment: str, fits: dict[Any, bytes], changed: str = "", seed: int = 0) -> pd.DataFrame:
    """A row for each measure, and a column for each study."""
    module = import_module("benchmarks._effects")
    run = getattr(module, experiment.lower().replace(" ", "_").replace("-", "_"))
    return pd.DataFrame({study: run(module.Case(study, seed, changed, fits)) for study in STUDIES})


def change(result: pd.DataFrame, usual: pd.DataFrame) -> pd.Series:
    """On the study where it is greater: carbon in percent of itself, and other measures in points."""
    both = 100 * (result - usual)
    both[usual.index.str.contains("carbon")] /= usual
    return both.apply(lambda row: max(row, key=abs), axis=1).round(1)


def in_words(changes: pd.Series, noise: pd.Series | None = None) -> str:
    parts = []
    for name, size in changes[changes != 0].items():
        text = f"{name} {size:{'' if noise is None else '+'}.1f}{'%' * ('carbon' in name)}"
        parts.append(f"**{text}**" if noise is not None and abs(size) > noise[name] else text)
    return "<br>".join(parts) or "no change"


def rows() -> Iterator[tuple[int, str, Constant, str, str]]:
    """For each constant of the page: its line, its experiment, itself, its stated value and its purpose."""
    experiment = ""
    for line, text in enumerate(PAGE.read_text(encoding="utf-8").splitlines()):
        if found := EXPERIMENT.match(text):
            experiment = found[1]
        elif found := CONSTANT.match(text):
            yield line, experiment, Constant(found[1], found[2], bool(found[3])), found[4], found[5]


def main(*names: str) -> None:
    lines, table, fits = PAGE.read_text(encoding="utf-8").splitlines(), list(rows()), {}
    if unknown := set(names) - {name for _, experiment, one, *_ in table for name in (experiment, one.name)}:
        sys.exit(f"{PAGE.name} has no constant or experiment {min(unknown)!r}.")
    chosen = [row for row in table if not names or {row[1], row[2].name} & set(names)]
    values = {constant: constant.shown() for _, _, constant, *_ in chosen}

    def write(line: int, *cells: str) -> None:
        lines[line] = f"| {' | '.join(cells)} |"
        PAGE.write_text("\n".join(lines) + "\n", encoding="utf-8")
        print(f"{time.process_time():4.0f} s", cells[0], *cells[3:], sep=" | ", flush=True)

    @cache
    def unchanged(experiment: str) -> tuple[pd.DataFrame, pd.Series]:
        usual, *others = (measured(experiment, fits, seed=seed) for seed in (0, *OTHER_SEEDS))
        noise = pd.concat([change(other, usual).abs() for other in others], axis=1).max(axis=1)
        now = "<br>".join(f"{name} {one:.1%} and {two:.1%}" for name, (one, two) in usual.iterrows())
        line = next(i for i, text in enumerate(lines) if text.startswith(f"| **{experiment}** |"))
        write(line, f"**{experiment}**", "", f"*Unchanged:*<br>{now}", f"*Noise:*<br>{in_words(noise)}", "")
        return usual, noise

    for line, experiment, constant, _, purpose in chosen:
        usual, noise = unchanged(experiment)
        results = effects(constant, partial(measured, experiment, fits, constant.file), usual)
        cells = (in_words(change(result, usual), noise) for result in results)
        write(line, lines[line].split(" | ")[0][2:], values[constant], purpose, *cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
