"""A gateway's log as one table of requests in DuckDB, which holds no prompt and spills to disk."""

import weakref
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any

import duckdb
import pandas as pd

from gar._utils import GarError, suggest
from gar.data.columns import Column, time_zone
from gar.data.gateways import fields, spellings, staging
from gar.data.gateways.fields import HEADER, Selection
from gar.data.gateways.forms import NoChat
from gar.data.gateways.parts import Part, parts_of, unreadable
from gar.data.gateways.requests import LIMITS, Request, request_of
from gar.data.tables import TableSource

_ENGINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "1GB",
    "threads": 2,  # each needs buffers of its own, within that memory
}
_OF_A_REQUEST = (
    "id", "body", "prompt", "system", "tools", "max_tokens", "params", "metadata", "reference", "dataset",
)  # fmt: skip
MAX_DRAWS = 10  # for one sample. Each reads the whole log.


def read_traffic(
    source: TableSource, timezone: str | None = None, by: Sequence[str] = (), ordered: bool = True
) -> "GatewayLog":
    """Read LiteLLM's spend logs or logging payloads, a Langfuse export, or any table of requests.

    `source` is a file, a folder or a DataFrame. A table's times with no offset are in `timezone`, or UTC.
    LiteLLM's and Langfuse's are always in UTC. `by` names further fields to keep, as `labels`.
    A log that is not `ordered` is read by two threads. It can be summed, but not sampled.
    """
    return GatewayLog(source, timezone, by, ordered)


class GatewayLog:
    """`frame` runs SQL on the view `requests`, whose `outcome` is served, cached or failed."""

    def __init__(self, source: TableSource, timezone: str | None, by: Sequence[str], ordered: bool) -> None:
        self.ordered = ordered
        self.source = "the DataFrame" if isinstance(source, pd.DataFrame) else str(source)
        self.timezone = timezone and time_zone(timezone).key
        self.notes: list[str] = []
        self._parts: list[Part] = []
        self._starts = [0]  # the first `row` of each part
        spill = mkdtemp(prefix="gar-")
        self._db = duckdb.connect(config={**_ENGINE, "temp_directory": spill})
        weakref.finalize(self, _close, self._db, spill)
        with self._reading(self.source):
            self._db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            self._db.execute(fields.MACROS + spellings.MACROS)
            self._load(source, by)

    def __repr__(self) -> str:
        return f"<GatewayLog of {self.source}: {sum(self.models().values()):,} requests served>"

    def frame(self, sql: str, params: Any = None, **tables: pd.DataFrame) -> pd.DataFrame:
        with self._reading(self.source):
            for name, table in tables.items():
                self._db.register(name, table)
            return self._db.execute(sql, params).df()

    def models(self) -> dict[str, int]:
        """The requests that each model served, as the log spells it, with the busiest first."""
        counts = "SELECT model, sum(requests)::BIGINT AS n FROM requests WHERE outcome = 'served' GROUP BY 1"
        return dict(self._db.execute(f"{counts} ORDER BY n DESC, model").fetchall())

    def span(self) -> tuple[float, float] | None:
        """The first and last time, in seconds since 1970."""
        first, last = self._db.execute("SELECT min(time), max(time) FROM requests").fetchall()[0]
        return None if first is None else (first, last)

    def sample(
        self, n: int, seed: int = 0, objection: Callable[[Request], str | None] = lambda _: None
    ) -> list[Request]:
        """Up to n served requests that have a whole prompt, evenly drawn. A larger n starts with the same.

        `objection` gives any reason to pass one over, and `passed_over` then counts the reasons.
        """
        assert self.ordered, "Only an ordered log can be sampled."
        found: dict[str, Request] = {}
        self.passed_over = Counter[str]()
        for row in self._draws(max(2 * n, 2000), seed):
            try:
                why = objection(request := request_of(row))
            except (NoChat, RecursionError):
                why = "they have no form as a chat completion"
            if why:
                self.passed_over[why] += 1
                continue
            name = f"{request.id}#{len(found)}" if request.id in found else request.id
            found[name] = request._replace(id=name)
            if len(found) >= n:
                break
        return list(found.values())

    def _draws(self, count: int, seed: int) -> Iterator[dict[str, Any]]:
        after = ""
        for _ in range(MAX_DRAWS):
            yield from (rows := self._drawn(count, seed, after))
            if len(rows) < count:
                return
            after = rows[-1]["draw"]

    def _drawn(self, count: int, seed: int, after: str) -> list[dict[str, Any]]:
        """The next rows with some prompt, in the seed's order."""
        rows: list[dict[str, Any]] = []
        for part, start in zip(self._parts, self._starts, strict=False):
            select = Selection(part)
            limits = {name: f"[{', '.join(select.cells(fields.FIELDS[name]))}]" for name in LIMITS}
            sql, params = select.query({name: select.field(name) for name in _OF_A_REQUEST} | limits)
            sql = f"""SELECT texts.* REPLACE (coalesce(id, 'row-' || (row + 1)) AS id),
                    time, model, input_tokens, output_tokens, draw
                FROM (SELECT *, {start} - 1 + row_number() OVER () AS place FROM ({sql})) AS texts
                JOIN (SELECT *, md5($seed || ' ' || row) AS draw FROM requests
                    WHERE outcome = 'served' AND NOT embeds AND draw > $after) ON place = row
                WHERE coalesce(nullif(prompt, '{{}}'), nullif(body, '{{}}')) IS NOT NULL
                    AND NOT regexp_matches(concat(prompt, body), 'redacted-by-litellm|litellm_truncated')
                ORDER BY draw LIMIT {count}"""
            with self._reading(part.source):
                drawn = self._db.execute(sql, params | {"seed": str(seed), "after": after})
                names = [name for name, *_ in drawn.description]
                rows += [dict(zip(names, row, strict=True)) for row in drawn.fetchall()]
            rows = sorted(rows, key=lambda row: row["draw"])[:count]
        return rows

    @contextmanager
    def _reading(self, source: str) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise GarError(
                f"{source} has rows too long, or too many, for the memory and disk. Split it."
            ) from None
        except duckdb.Error as error:
            raise unreadable(source, error) from None

    def _load(self, source: TableSource, by: Sequence[str]) -> None:
        lacking = []
        for part in parts_of(self._db, source, HEADER, self.notes):
            if problem := staging.lacks(Selection(part)):
                lacking.append(problem)
                continue
            sql, params = staging.query(
                Selection(part), by, self.timezone, self._starts[-1] if self.ordered else None
            )
            into = "INSERT INTO raw" if self._parts else "CREATE TABLE raw AS"
            with self._reading(part.source):
                self._starts.append(
                    self._starts[-1] + self._db.execute(f"{into} {sql}", params).fetchall()[0][0]
                )
            self._parts.append(part)
        if not self._parts:
            raise GarError(
                [*lacking, f"{self.source} holds no log. Give CSV, JSON, Parquet or xlsx files."][0]
            )
        self.notes += [f"Skipped: {problem}" for problem in lacking[:3]]
        self.notes += [f"Skipped {len(lacking) - 3:,} more like these."] * (len(lacking) > 3)
        marks = [part.decimal_mark for part in self._parts if part.decimal_mark != "."]
        blank = Column(self.source, "", pd.Series(), lambda: [*marks, "."][0])
        local = not all(staging.in_utc(Selection(part)) for part in self._parts)
        try:
            spellings.read_the_rest(self._db, blank, self._row, self.timezone if local else None)
        except GarError:
            if not self.ordered:  # only the rows' order tells which one is wrong
                self._db.close()
                GatewayLog(source, self.timezone, by, ordered=True)
            raise
        self._db.execute(staging.REPEATS)
        self._db.execute(staging.REQUESTS)
        self._check(by)

    def _row(self, row: int) -> str:
        part = self._parts[at := bisect_right(self._starts, row) - 1]
        return f"{part.rows[row - self._starts[at]]}{f' of {part.source}' * (part.source != self.source)}"

    def _check(self, by: Sequence[str]) -> None:
        skipped = dict(self._db.execute("SELECT skip, count(*) FROM raw GROUP BY 1 ORDER BY 1").fetchall())
        notes = [f"Rows left out because they {why}: {count:,}." for why, count in skipped.items() if why]
        if None not in skipped:
            raise GarError(" ".join([f"{self.source} has no calls to a model.", *notes, "Check the export."]))
        self.notes += notes
        for at, name in enumerate(by):
            filled = self._db.execute(f"SELECT 1 FROM raw WHERE labels.g{at} IS NOT NULL LIMIT 1").fetchall()
            homes = (name, "metadata") if name in fields.GROUPS else (name,)  # such a field may be all empty
            if (
                not filled
                and name != "month"
                and not any(Selection(part).has(*homes) for part in self._parts)
            ):
                known = [*self._parts[0].labels, "month", "day", "region"]
                raise GarError(
                    f"{self.source} has no field {name!r} to group by. {suggest(name, known):.600}"
                )


def _close(db: Any, spill: str) -> None:
    db.close()
    rmtree(spill, ignore_errors=True)
