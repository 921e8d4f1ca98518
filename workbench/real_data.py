"""The cell of each notebook that shows its answer on the real studies, written from their saved reports.

The notebooks are saved with their outputs on the simulated study, so that they run with no download. A
Markdown cell with the tag "real-data" is rewritten here, and a tag "figure:NAME" gives it that figure.
"""

import re
from pathlib import Path
from typing import Any

import nbformat

from gar._utils import write_atomically
from gar.studies import STUDIES
from workbench.reporting import ANSWER
from workbench.reports import sections

REAL = tuple(name for name in STUDIES if name != "demo")
TAG, FIGURE = "real-data", "figure:"
HEADING = "## On real data"
BASIS = (
    "The outputs above were saved from a run on simulated data. What follows is from real models' answers, "
    "with modelled energy. `make reproduce` writes this cell."
)


def having(reports: Path, file: str) -> list[str]:
    """The real studies whose report has this file."""
    return [name for name in REAL if (reports / name / file).exists()]


def cells(notebook: Any) -> list[Any]:
    return [c for c in notebook.cells if c.cell_type == "markdown" and TAG in c.metadata.get("tags", ())]


def text(reports: Path, stem: str, tags: list[str]) -> str:
    """The cell for the notebook with this stem. It is only the heading while no real study has a section."""
    found = {name: section for name in REAL if (section := sections(reports / name).get(stem))}
    if not found:
        return HEADING
    figures = [tag.removeprefix(FIGURE) for tag in tags if tag.startswith(FIGURE)]
    shown = [block for figure in figures if (block := _figure(found, f"figures/{stem[:2]}_{figure}.png"))]
    answers = [_answer(name, section) for name, section in found.items()]
    return "\n\n".join([HEADING, BASIS, *shown, "\n".join(answers)])


def write(root: Path) -> None:
    """Bring each notebook's cell up to date. A notebook whose cell already is, is not written."""
    for path in sorted(root.glob("notebooks/[0-9][0-9]_*.ipynb")):
        notebook, changed = nbformat.read(path, as_version=4), False
        for cell in cells(notebook):
            fresh = text(root / "reports", path.stem, cell.metadata["tags"])
            changed, cell.source = changed or cell.source != fresh, fresh
        if changed:
            write_atomically(path, nbformat.writes(notebook) + "\n")


def _figure(found: dict[str, str], file: str) -> str | None:
    """The figure and its caption, from the first study's section that shows it."""
    for name, section in found.items():
        if match := re.search(rf"^(!\[.*\])\({re.escape(file)}\)\n\n(.*) \[PDF\]", section, re.MULTILINE):
            return f"{match[1]}(../reports/{name}/{file})\n\n*On {name}:* {match[2]}"
    return None


def _answer(name: str, section: str) -> str:
    title, *lines = section.splitlines()
    anchor = re.sub(r"[^\w -]", "", title.removeprefix("## ").lower()).replace(" ", "-")
    answer = next((line.removeprefix(ANSWER) for line in lines if line.startswith(ANSWER)), "See its report.")
    return f"- **[{name}](../reports/{name}/README.md#{anchor}).** {answer}"
