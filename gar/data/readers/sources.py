"""Which reader a file needs, and which files of a folder are logs."""

import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa

from gar._utils import GarError
from gar.data.log import Log
from gar.data.readers import lm_eval
from gar.data.readers.assembly import Part, assemble
from gar.data.readers.inspect_logs import read_inspect
from gar.data.readers.lengths import is_lengths
from gar.data.readers.promptfoo import read_promptfoo
from gar.data.readers.tabular import read_tabular
from gar.data.tables import (
    MAX_MB,
    MAX_ROWS,
    SUFFIXES,
    UNREAD,
    NotThisTable,
    TableSource,
    check_limit,
    read_document,
    reading,
    suffix_of,
)

MAX_FILES = 50_000


def read_log(source: TableSource) -> Log:
    """A log from a table, the output of lm-eval, Inspect or promptfoo, a folder of these, or a DataFrame.

    `Log.notes` says what was averaged, estimated or left out.

    >>> read_log(pd.DataFrame({"prompt": ["2+2?", "17*23?"], "small": [1, 0], "large": [1, 1]}))
    Log(2 queries, 2 answered by all of ['small', 'large'])
    """
    if isinstance(source, pd.DataFrame):
        return assemble("the DataFrame", read_tabular(source))
    path = Path(source)
    with reading(path):
        in_folder = path.is_dir()
        files, skipped = _logs_in(path) if in_folder else ([path], [])
        check_limit(path, sum(file.stat().st_size for file in files) / 1e6, MAX_MB, "MB")
    lengths = [file for file in files if in_folder and is_lengths(file)]
    parts, rows = [Part(str(path), pd.DataFrame(), skipped)], 0
    for part in _parts([file for file in files if file not in lengths], in_folder):
        parts.append(part)
        check_limit(path, rows := rows + len(part.rows), MAX_ROWS, "rows")
    log = assemble(str(path), parts, lengths)
    parts.clear()
    pa.default_memory_pool().release_unused()  # or it keeps several times the file's size through the fit
    return log


def _logs_in(folder: Path) -> tuple[list[Path], list[str]]:
    """The files to read, and a note on what may hold logs but is not read."""

    def refuse(error: OSError) -> None:
        raise GarError(f"Cannot read {error.filename}: {error.strerror}.")

    files, unread, seen = [], [], 0
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        check_limit(folder, seen := seen + len(folders) + len(names), MAX_FILES, "files")
        paths = [Path(parent, name) for name in names if not name.startswith((".", "~$"))]
        files += [path for path in paths if suffix_of(path) in (*SUFFIXES, ".eval") and path.is_file()]
        unread += [path for path in paths if suffix_of(path) in UNREAD]
        unread += [path for name in folders if (path := Path(parent, name)).is_symlink()]
    listed = ", ".join(str(path.relative_to(folder)) for path in sorted(unread))
    notes = [f"Not read, being archives, links or other formats: {listed:.300}."] if unread else []
    if not files:
        raise GarError(
            f"{folder} holds no logs. Give a folder with tables ({', '.join(SUFFIXES)}), the results of "
            f"Inspect or promptfoo, or the output of lm-eval --log_samples. {' '.join(notes)}".strip()
        )
    return sorted(files), notes


def _parts(files: list[Path], in_folder: bool) -> Iterator[Part]:
    harness = dict.fromkeys(file for file in files if lm_eval.wrote(file))
    yield from lm_eval.read_runs(list(harness))
    for file in (file for file in files if file not in harness):
        document = read_document(file)
        try:
            part = read_inspect(file, document) or read_promptfoo(file, document)
            yield from [part] if part else read_tabular(file, in_folder)
        except NotThisTable as error:
            if not in_folder:
                raise
            yield Part(str(file), pd.DataFrame(), [f"Skipped: {error}"])
