"""Numbers and times. DuckDB reads those that programs write, and `Column` reads each other spelling once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from gar.data.columns import Column
from gar.data.readers.fields import values
from gar.data.tables import check_limit

COUNTS = (
    "requests", "input_tokens", "output_tokens", "total_tokens", "reasoning_tokens", "cache_read_tokens",
    "cache_write_tokens",
)  # fmt: skip
PARSED = ("time", "cost_usd", *COUNTS)
MAX_SPELLINGS = 1_000_000

_CLOCK = r"(\d:)(\d\d)(?::(\d\d(?:\.\d+)?))?"
MACROS = rf"""
CREATE MACRO as_count(x) AS if(regexp_full_match(x, '\d{{1,15}}(\.0)?'), try_cast(x AS DOUBLE), NULL);
CREATE MACRO as_amount(x) AS
    if(regexp_full_match(x, '\d{{1,15}}(\.\d+)?([eE]-\d+)?'), try_cast(x AS DOUBLE), NULL);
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
    """Fill in each value of the table `raw` that has only its text, in the column `odd_` and its name."""
    counts = db.execute(f"SELECT {', '.join(f'count(odd_{name})' for name in PARSED)} FROM raw").fetchone()
    for name in (name for name, count in zip(PARSED, counts, strict=True) if count):
        # Times of one hour are spelt alike, so one of them stands for all.
        key, rest = ("hour_in({})", "past_hour({})") if name == "time" else ("{}", "0")
        odd = db.execute(
            f"""SELECT arg_min(odd_{name}, row) AS cell, min(row) AS row FROM raw
            WHERE odd_{name} IS NOT NULL GROUP BY {key.format(f"odd_{name}")}
            ORDER BY row LIMIT {MAX_SPELLINGS + 1}"""
        ).df()
        check_limit(blank.source, len(odd), MAX_SPELLINGS, f"unusual spellings of {name}")
        cells = pd.Series(
            odd["cell"].to_numpy(), odd["row"].map(row_of) if odd["row"].is_unique else None, "str"
        )
        column = replace(blank, label=name, cells=cells)
        field = "input_tokens" if name in COUNTS else name
        db.register(
            "odd", odd.assign(value=column.times(timezone) if name == "time" else values(column, field))
        )
        db.execute(
            f"""UPDATE raw SET {name} = value - {rest.format("cell")} + {rest.format(f"odd_{name}")}
            FROM odd WHERE {key.format(f"odd_{name}")} = {key.format("cell")}"""
        )
