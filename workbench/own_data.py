"""For the notebook on your own log: whether it is simulated, and a safe folder for what is made of it."""

import os
from hashlib import sha256
from pathlib import Path

import numpy as np

import gar
from gar._utils import GarError, StrPath, write_atomically

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "data" / "example-log.csv"
FOLDERS = ROOT / "reports" / "local" / "your-own-data"  # git ignores it
MADE = ("report.html", "router.gar")
STAMP = "made-from.txt"


def is_example(log: gar.Log) -> bool:
    """Whether every score of the log is one of GAR's simulated example, by the query's id or its prompt."""
    example = gar.read_log(EXAMPLE)
    return any(
        (scores := _scores(log, column)) and scores <= _scores(example, column)
        for column in ("query_id", "prompt")
    )


def folder_for(log: gar.Log, name: StrPath, folder: StrPath | None = None) -> Path:
    """A folder for this log's report and router. One that holds those of another log is refused.

    By default each log gets its own, named after its file `name` and its content.
    """
    rows = _scores(log, "query_id"), _scores(log, "prompt")
    sizes = np.sort(log.output_tokens, axis=None).tolist()
    digest = sha256(repr([*map(sorted, rows), sizes]).encode()).hexdigest()
    path = Path(folder).expanduser() if folder else FOLDERS / f"{Path(name).stem}-{digest[:8]}"
    if path.is_file():
        raise GarError(f"{shown(path)} is a file. Set folder to the name of a folder.")
    stamp, made = path / STAMP, [file for file in MADE if (path / file).exists()]
    if made and not (stamp.exists() and digest in stamp.read_text(encoding="utf-8")):
        raise GarError(
            f"{shown(path)} already holds {' and '.join(made)}, not made from this log. "
            "Set folder to another name, or move those files away."
        )
    write_atomically(stamp, f"Made from the log {Path(name).name}, whose fingerprint is {digest}.\n")
    return path


def shown(path: Path) -> str:
    """A path that is safe to keep in a notebook's outputs: from the notebook's folder, or from ~."""
    if path.is_relative_to(Path.home()) and not path.is_relative_to(ROOT):
        return str("~" / path.relative_to(Path.home()))
    return os.path.relpath(path)


def _scores(log: gar.Log, column: str) -> set[tuple[str, str, float]]:
    if (names := getattr(log.queries, column)) is None:
        return set()
    cells = zip(*np.nonzero(~np.isnan(log.correct)), strict=True)
    return {(str(names[i]), log.models[m], log.correct.item(i, m)) for i, m in cells}
