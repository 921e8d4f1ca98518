"""Files as tables that DuckDB can scan. Every cell is text, and a nested value is JSON."""

import glob
import gzip
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import duckdb
import numpy as np
import pandas as pd

from gar._utils import GarError
from gar.data.tables import SUFFIXES, NotThisTable, Table, TableSource, read_tables, reading, suffix_of
from gar.data.tables.delimited import find_header
from gar.data.tables.opening import HEADER_WITHIN, MAX_WHOLE_MB, check_shape

SCAN_FROM_MB = 5  # smaller text tables go through gar.data.tables, which forgives more
MAX_RECORD_MB = 100  # of one row, or of one JSON object that wraps many
_JSON, _PARQUET, _TEXT = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq"), (".csv", ".tsv", ".txt")
_OBJECTS = (
    f"read_json_objects($files, hive_partitioning = false, maximum_object_size = {MAX_RECORD_MB}000000)"
)


@dataclass
class Part:
    """`sql` selects the columns c0, c1..., which `labels` name. Users' text is only ever in `params`."""

    source: str
    labels: list[str]
    sql: str
    params: dict[str, Any] = field(default_factory=dict)
    rows: Any = range(1, 2**62)  # the number of each row, as its user would count
    decimal_mark: str | None = "."


def parts_of(db: Any, source: TableSource, header: Collection[str], notes: list[str]) -> Iterator[Part]:
    """The tables of a DataFrame, a file, or a folder at any depth."""
    if isinstance(source, pd.DataFrame):
        yield _held(db, read_tables(source, header)[0])
        return
    path = Path(source).expanduser()
    for files in _alike(path) if path.is_dir() else [[path]]:
        with reading(files[0]):
            megabytes = max(file.stat().st_size for file in files) / 1e6
            try:
                scanned = _scanned(db, files, header)
            except (duckdb.Error, UnicodeError) as error:
                if megabytes > MAX_WHOLE_MB:
                    raise unreadable(files[0], error) from None
                scanned = None  # the slower reader takes more forms, and names the row that is wrong
        if scanned:
            yield scanned
            continue
        for file in files:
            try:
                for table in read_tables(file, header):
                    notes += table.notes
                    yield _held(db, table)
            except GarError as error:
                empty = "Check that the export finished" in str(error)
                if file == path or not (empty or isinstance(error, NotThisTable)):
                    raise
                notes.append(f"Skipped: {error}")


def unreadable(source: object, error: Exception) -> GarError:
    lines = str(error).splitlines()[:3]
    cause = " ".join(line for line in lines if not line.startswith(("Original Line", "Try ")))
    return GarError(f"{source} cannot be read ({cause:.300}). Mend it, or export it again as UTF-8.")


def _alike(folder: Path) -> Iterator[list[Path]]:
    """A folder's files, one by one. But JSON files come together, since some loggers write one a request."""
    files = [
        file
        for file in folder.rglob("*")
        if suffix_of(file) in SUFFIXES and file.is_file()
        if not any(name.startswith((".", "~$")) for name in file.relative_to(folder).parts)
    ]

    def kind(file: Path) -> tuple[Path, str]:
        return file.parent, "" if suffix_of(file) in _JSON else file.name

    return (sorted(some) for _, some in groupby(sorted(files, key=kind), kind))


def _scanned(db: Any, files: list[Path], header: Collection[str]) -> Part | None:
    path, suffix = files[0], suffix_of(files[0])
    source = str(path.parent if files[1:] else path)
    params: dict[str, Any] = {"files": [glob.escape(str(file.resolve())) for file in files]}
    if suffix in _JSON:
        return _json(db, source, params)
    if suffix in _PARQUET:
        scan = "read_parquet($files, hive_partitioning = false)"
        described = db.execute(f"SELECT * FROM {scan} LIMIT 0", params).description
        cells = [_as_text(f"#{at}", kind.id) for at, (_, kind, *_) in enumerate(described, 1)]
        return Part(source, [name for name, *_ in described], _select(cells, scan), params)
    packed = path.suffix.lower() == ".gz"
    if suffix not in _TEXT or path.stat().st_size * (10 if packed else 1) < SCAN_FROM_MB * 1e6:
        return None
    with (gzip.open if packed else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
        at, separator, labels = find_header(path, list(islice(file, HEADER_WITHIN)), header)
    check_shape(path, columns=len(labels))
    params |= {"separator": separator, "columns": {f"c{i}": "VARCHAR" for i in range(len(labels))}}
    sql = f"""SELECT * FROM read_csv($files, auto_detect = false, header = false, skip = {at + 1},
        delim = $separator, quote = '"', escape = '"', columns = $columns, hive_partitioning = false,
        max_line_size = 16000000, buffer_size = 32000000)"""
    db.execute(f"SELECT count(COLUMNS(*)) FROM ({sql})", params)
    return Part(source, labels, sql, params, range(at + 2, 2**62), "?" if separator == ";" else None)


def _json(db: Any, source: str, params: dict[str, Any]) -> Part | None:
    def keys_in(objects: str) -> list[str]:
        found = f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects}"
        keys = sorted(key for (key,) in db.execute(f"{found} LIMIT 1001", params).fetchall())
        check_shape(source, columns=len(keys))
        return keys

    keys = keys_in(_OBJECTS)
    if "data" in keys or len({key.lower() for key in keys}) < len(
        keys
    ):  # pages of an API, or keys that clash
        objects = f"""(SELECT unnest(if(json_type(json, '/data') = 'ARRAY', json -> '$.data[*]', [json]))
            AS json FROM {_OBJECTS})"""
        keys = keys_in(objects)
        scan = f"(SELECT json_extract_string(json, $keys) AS cells FROM {objects})"
        params = params | {"keys": [pointer([key]) for key in keys]}
        sql = _select([f"cells[{at + 1}]" for at in range(len(keys))], scan)
    else:
        scan = _OBJECTS.replace("_objects($files", "($files, records = true, columns = $columns")
        params = params | {"columns": dict.fromkeys(keys, "VARCHAR")}
        sql = _select([f"#{at + 1}" for at in range(len(keys))], scan)
    if len(params["files"]) == 1 and not any("model" in key.lower() for key in keys):
        return None  # perhaps its rows are wrapped in another way
    return Part(source, keys, sql, params) if keys else None


def pointer(keys: list[str]) -> str:
    """A JSON pointer, in which no key can act as a wildcard."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _as_text(cell: str, kind: str) -> str:
    if kind == "timestamp with time zone":
        return f"epoch({cell})::VARCHAR"
    return f"to_json({cell})::VARCHAR" if kind in ("struct", "list", "map", "array") else f"{cell}::VARCHAR"


def _select(cells: list[str], scan: str) -> str:
    return f"SELECT {', '.join(f'{cell} AS c{at}' for at, cell in enumerate(cells))} FROM {scan}"


def _held(db: Any, table: Table) -> Part:
    def written(cell: Any) -> Any:
        nested = isinstance(cell, dict | list | tuple | np.ndarray)
        return json.dumps(cell, default=lambda v: getattr(v, "tolist", v.__str__)()) if nested else cell

    cells = {}
    for at, name in enumerate(table.labels):
        column = table[name]
        if column.cells.dtype == object:
            column = replace(column, cells=pd.Series(list(map(written, column.cells)), dtype=object))
        cells[f"c{at}"] = column.text().reset_index(drop=True)
    frame = pd.DataFrame(cells)
    db.register(view := f"held_{uuid4().hex}", frame)
    labels, mark = list(table.labels.values()), table[next(iter(table.labels))].table_mark()
    return Part(table.source, labels, f"SELECT * FROM {view}", {}, table.frame.index, mark)
