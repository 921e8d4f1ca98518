"""CSV, and its like with other separators."""

import csv
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from gar._utils import GarError
from gar.data.tables.opening import HEADER_WITHIN, count_rows, open_text
from gar.data.tables.rows import headers_in, no_header, table_below
from gar.data.tables.table import Table

SEPARATORS = ",;\t|"


def read_delimited(path: Path, known: Collection[str]) -> Table:
    with open_text(path) as file:
        count_rows(path, file, quoted=True)
        head = list(islice(file, HEADER_WITHIN))
        at, separator, _ = find_header(path, head, known)
        rows = _rows(path, chain(head, file), separator)
        table = table_below(str(path), rows, at, known, semicolons=separator == ";")
    if file.encoding != "cp1252":
        return table
    note = f"{path} is read as Windows-1252 text. If it is not in a Western language, save it as CSV UTF-8."
    return replace(table, notes=(*table.notes, note))


def find_header(path: Path, head: list[str], known: Collection[str]) -> tuple[int, str, list[str]]:
    """From a file's first lines: how many rows lie above the header, the separator, and the header."""
    csv.field_size_limit(2**31 - 1)  # the default refuses long prompts
    heads = [list(csv.reader(head, delimiter=s, skipinitialspace=True)) for s in SEPARATORS]
    found = [(header, way) for way, rows in enumerate(heads) for header in headers_in(rows, known)]
    if not found:
        raise no_header(path, heads, known)
    header, way = min(found)
    return header.at, SEPARATORS[way], heads[way][header.at]


def _rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    number = 0
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            number += 1
            yield row
    except csv.Error as error:
        raise GarError(
            f"{path}, row {number + 1} has a quote that is not closed, or text after one ({error}). "
            'Put the whole cell in quotes, and write each quote inside it twice: "say ""hi""".'
        ) from error
