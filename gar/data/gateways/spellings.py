"""Numbers and times. DuckDB reads those that programs write, and `Column` reads each other spelling once."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import Any

import pandas as pd

from gar.data.columns import Column
from gar.data.readers.fields import amounts, values
from gar.data.tables import check_limit

COUNTS = (
    "requests", "input_tokens", "output_tokens", "total_tokens", "reasoning_tokens", "cache_read_tokens",
    "cache_write_tokens",
)  # fmt: skip
PARSED = ("time", "cost_usd", "energy", *COUNTS)
MAX_SPELLINGS = 1_000_000

_CLOCK = r"(\d:)(\d\d)(?::(\d\d(?:\.\d+)?))?"
MACROS = rf"""
CREATE MACRO as_count(x) AS
    if(contains(x, '.') AND NOT ends_with(x, '.0'), NULL, try_cast(x AS UINTEGER)::DOUBLE);
CREATE MACRO as_amount(x) AS if(try_cast(x AS DOUBLE) BETWEEN 0 AND 1e15, try_cast(x AS DOUBLE), NULL);
CREATE MACRO as_time(x) AS CASE
    WHEN regexp_full_match(x, '2\d{{3}}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)?)?')
        THEN epoch(try_cast(x AS TIMESTAMP))
    WHEN regexp_full_match(x, '[1-3]\d{{9}}(\.\d+)?') THEN try_cast(x AS DOUBLE)
    WHEN regexp_full_match(x, '[1-3]\d{{12}}(\d{{3}}|\d{{6}})?')
        THEN try_cast(x AS DOUBLE) / 10 ** (length(x) - 10) END;
CREATE MACRO as_local_time(x, zone) AS
    if(regexp_full_match(x, '2\d{{3}}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?'),
        epoch(timezone(zone, try_cast(x AS TIMESTAMP))), as_time(x));
CREATE MACRO hour_in(x) AS regexp_replace(x, '{_CLOCK}', '\1');
CREATE MACRO past_hour(x) AS coalesce(60 * try_cast(regexp_extract(x, '{_CLOCK}', 2) AS DOUBLE), 0)
    + coalesce(try_cast(regexp_extract(x, '{_CLOCK}', 3) AS DOUBLE), 0);
"""


def read_the_rest(db: Any, blank: Column, row_of: Callable[[int], str], timezone: str | None) -> None:
    """Fill in each value of the table `raw` that has only its text, in the list `odd`."""
    texts = {name: f"odd[{at}]" for at, name in enumerate(PARSED, 1)}
    counts = db.execute(
        f"SELECT {', '.join(f'count({text})' for text in texts.values())} FROM raw"
    ).fetchone()
    for name, text in compress(texts.items(), counts):
        # Times of one hour are spelt alike, so one of them stands for all.
        key, rest = ("hour_in({})", "past_hour({})") if name == "time" else ("{}", "0")
        found = db.execute(
            f"""SELECT arg_min({text}, row) AS cell, min(row) AS row FROM raw WHERE {text} IS NOT NULL
            GROUP BY {key.format(text)} ORDER BY row LIMIT {MAX_SPELLINGS + 1}"""
        ).df()
        check_limit(blank.source, len(found), MAX_SPELLINGS, f"unusual spellings of {name}")
        rows = found["row"].map(row_of) if found["row"].is_unique else None
        column = replace(blank, label=name, cells=pd.Series(found["cell"].to_numpy(), rows, "str"))
        if name == "time":
            found["value"] = column.times(timezone)
        else:
            field = "input_tokens" if name in COUNTS else name
            found["value"] = amounts(column, "") if name == "energy" else values(column, field)
        column.check(found["value"] > 1e15, "That is too large to be true. Correct it.")
        db.register("found", found)
        db.execute(
            f"""UPDATE raw SET {name} = value - {rest.format("cell")} + {rest.format(text)}
            FROM found WHERE {key.format(text)} = {key.format("cell")}"""
        )
