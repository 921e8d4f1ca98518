"""Data to standard output, and messages and progress to standard error."""

import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from gar._utils import to_csv, wrapped
from gar._utils.text import WIDTH

if TYPE_CHECKING:
    import pandas as pd

QUIET_S = 5.0  # off a terminal, work that is done by then shows no progress

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def show(text: object, err: bool = False) -> None:
    """Print text for a person. A name from a file cannot steer the terminal."""
    typer.echo(_CONTROL.sub(" ", str(text)), err=err)


def say(*messages: object) -> None:
    """Print each message that is not empty, on standard error."""
    for message in filter(None, messages):
        show(message, err=True)


def say_in_prose(*messages: object, lead: str = "") -> None:
    """As `say`, for sentences. They are wrapped on a terminal, and keep to one line each in a log."""
    for text in map(str, filter(None, messages)):
        say(wrapped(text, width(), lead) if sys.stderr.isatty() else lead + text)


def width() -> int:
    """How wide to make text: as the terminal is, but not too wide to read."""
    return min(max(shutil.get_terminal_size((WIDTH, 24)).columns, 40), 120)


def write(text: str) -> None:
    """Print data for a program: UTF-8 and bare line feeds on every platform."""
    content = memoryview(text.encode())
    while content:  # a pipe that closes part-way takes some bytes, and fails only on the next write
        content = content[sys.stdout.buffer.write(content) :]
    sys.stdout.buffer.flush()


def write_csv(frame: "pd.DataFrame") -> None:
    """A table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text, changed = to_csv(frame)
    write(text)
    if changed:
        say(f"Put an apostrophe before {changed:,} values that a spreadsheet would run as formulas.")


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """A function to call with (steps done, steps in all): a bar on a terminal, and lines in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        columns = "{task.description}", BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(doing, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
    else:
        loud = time.monotonic() + QUIET_S
        yield lambda done, total: say(time.monotonic() > loud and f"{doing}: step {done} of {total}.")
