"""A gateway's log as one table of requests in DuckDB, which holds no prompt and spills to disk."""

import weakref
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any

import duckdb
import pandas as pd

from gar._utils import GarError, suggest
from gar.data.columns import Column, _zone
from gar.data.gateways import fields, spellings
from gar.data.gateways.fields import FIELDS, HEADER, Selection
from gar.data.gateways.parts import Part, parts_of, unreadable
from gar.data.gateways.requests import Request, request_of
from gar.data.gateways.spellings import COUNTS, PARSED
from gar.data.tables import TableSource

_ENGINE = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "1GB",
    "threads": 2,  # each needs buffers of its own, within that memory
}
_TEXTS = ("id", "model", "provider", "region", "endpoint", "type", "call_type", "status", "cached")
_OF_A_REQUEST = ("id", "body", "prompt", "params", "response", "reference", "dataset", "session_id")
_NO_CALLS = "'span', 'event', 'trace', 'agent', 'tool', 'chain', 'retriever', 'evaluator', 'guardrail'"

# Anthropic counts cached input beside the input, and Gemini counts reasoning beside the output.
# A gateway that was told no usage writes zeros, so a call with no tokens at all has unknown counts.
_REQUESTS = """
CREATE VIEW requests AS
WITH a AS (SELECT *, rowid AS row, coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0) AS reused,
        nullif(total_tokens, 0) - input_tokens - output_tokens AS rest FROM raw WHERE skip IS NULL),
    b AS (SELECT *, coalesce(
        input_tokens + if(coalesce(rest >= reused AND rest IS DISTINCT FROM reasoning_tokens,
            beside OR reused > input_tokens), reused, 0),
        if(total_tokens >= coalesce(output_tokens, if(embeds, 0, NULL)),
            total_tokens - coalesce(output_tokens, 0), NULL)) AS read FROM a),
    c AS (SELECT *, CASE WHEN embeds THEN 0
        WHEN total_tokens > read AND (read > 0 OR output_tokens IS NULL)
            THEN greatest(total_tokens - read, output_tokens)
        ELSE output_tokens + if(reasoning_tokens > 1.1 * output_tokens, reasoning_tokens, 0) END AS written
        FROM b)
SELECT row, time, coalesce(model, '') AS model, coalesce(provider, '') AS provider,
    coalesce(region, '') AS region, coalesce(requests, 1) AS requests, embeds, cost_usd, labels,
    CASE WHEN cached THEN 'cached' WHEN failed AND coalesce(output_tokens, 0) = 0 THEN 'failed'
        ELSE 'served' END AS outcome,
    if(read = 0 AND coalesce(written, 0) = 0, NULL, read) AS input_tokens,
    if(coalesce(read, 0) = 0 AND written = 0 AND NOT embeds, NULL, written) AS output_tokens,
    reused AS reused_tokens, written > output_tokens AS reasoned
FROM c
"""


def read_traffic(source: TableSource, timezone: str | None = None, by: Sequence[str] = ()) -> "GatewayLog":
    """Read LiteLLM's spend logs or logging payloads, a Langfuse export, or any table of requests.

    `source` is a file, a folder or a DataFrame. A table's times with no offset are in `timezone`, or UTC.
    LiteLLM's and Langfuse's are always in UTC. `by` names further fields to keep, as `labels`.
    """
    return GatewayLog(source, timezone, by)


class GatewayLog:
    """`frame` runs SQL on the view `requests`, whose `outcome` is served, cached or failed."""

    def __init__(self, source: TableSource, timezone: str | None = None, by: Sequence[str] = ()) -> None:
        self.source = "the DataFrame" if isinstance(source, pd.DataFrame) else str(source)
        self.timezone = timezone and _zone(timezone).key
        self.notes: list[str] = []
        self._parts: list[Part] = []
        self._starts = [0]  # of each part, in the table `raw`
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

    def sample(self, n: int, seed: int = 0) -> list[Request]:
        """Up to n served requests that have a whole prompt, evenly drawn. A larger n starts with the same."""
        found: list[Request] = []
        after, ids = "", Counter[str]()
        while len(found) < n and (rows := self._drawn(max(2 * n, 2000), seed, after)):
            found += islice(filter(None, map(request_of, rows)), n - len(found))
            after = rows[-1]["draw"]
            if len(rows) < max(2 * n, 2000):
                break
        for at, request in enumerate(found):
            ids[request.id] += 1
            found[at] = request._replace(id=f"{request.id}#{at}") if ids[request.id] > 1 else request
        return found

    def _drawn(self, count: int, seed: int, after: str) -> list[dict[str, Any]]:
        """The next rows with some prompt, in the seed's order."""
        rows: list[dict[str, Any]] = []
        for part, start in zip(self._parts, self._starts, strict=False):
            select = Selection(part)
            sql, params = select.query({name: select.field(name) for name in _OF_A_REQUEST})
            sql = f"""SELECT texts.* REPLACE (coalesce(id, 'row-' || (row + 1)) AS id),
                    time, model, input_tokens, output_tokens, draw
                FROM (SELECT *, {start} - 1 + row_number() OVER () AS place FROM ({sql})) AS texts
                JOIN (SELECT *, md5($seed || ' ' || row) AS draw FROM requests
                    WHERE outcome = 'served' AND NOT embeds AND draw > $after) ON place = row
                WHERE coalesce(nullif(prompt, '{{}}'), nullif(body, '{{}}')) IS NOT NULL
                    AND NOT contains(concat(prompt, body), 'redacted-by-litellm')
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
            if problem := _lacks(Selection(part)):
                lacking.append(problem)
                continue
            sql, params = _staged(Selection(part), by, self.timezone)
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
        local = not all(_in_utc(Selection(part)) for part in self._parts)
        spellings.read_the_rest(self._db, blank, self._row, self.timezone if local else None)
        self._drop_repeats()
        self._db.execute(_REQUESTS)
        self._check(by)

    def _row(self, rowid: int) -> str:
        part = self._parts[at := bisect_right(self._starts, rowid) - 1]
        return f"{part.rows[rowid - self._starts[at]]}{f' of {part.source}' * (part.source != self.source)}"

    def _drop_repeats(self) -> None:
        """Exports overlap. But some servers reuse ids, so a repeat has the same model and second too."""
        self._db.execute(
            """UPDATE raw SET skip = 'repeat a request' WHERE rowid IN (
                SELECT rowid FROM raw WHERE skip IS NULL AND id IN (SELECT id FROM raw GROUP BY id HAVING count(*) > 1)
                QUALIFY row_number() OVER (PARTITION BY hash(id, model, floor(time), cached, failed)
                    ORDER BY output_tokens DESC NULLS LAST, rowid) > 1)"""
        )

    def _check(self, by: Sequence[str]) -> None:
        skipped = dict(self._db.execute("SELECT skip, count(*) FROM raw GROUP BY 1 ORDER BY 1").fetchall())
        notes = [f"Rows left out because they {why}: {count:,}." for why, count in skipped.items() if why]
        if None not in skipped:
            raise GarError(" ".join([f"{self.source} has no calls to a model.", *notes, "Check the export."]))
        self.notes += notes
        for at, name in enumerate(by):
            filled = self._db.execute(f"SELECT 1 FROM raw WHERE labels.g{at} IS NOT NULL LIMIT 1").fetchall()
            if not filled and not any(Selection(part).has(name) for part in self._parts):
                known = [*self._parts[0].labels, "month", "day", "region"]
                raise GarError(
                    f"{self.source} has no field {name!r} to group by. {suggest(name, known):.600}"
                )


def _close(db: Any, spill: str) -> None:
    db.close()
    rmtree(spill, ignore_errors=True)


def _in_utc(select: Selection) -> bool:
    return select.has("start_time") and select.has("call_type", "trace_id")


def _lacks(select: Selection) -> str | None:
    tokens = (*FIELDS["input_tokens"], *FIELDS["output_tokens"], "total_tokens", "usage", "usage_details")
    for name, names in {"model": FIELDS["model"], "completion_tokens": (*tokens, *FIELDS["prompt"])}.items():
        if not select.has(*names):
            hint = suggest(name, select.part.labels).replace("Known", "Its columns")
            return (
                f"{select.part.source} has no column {name!r}. {hint:.300} Give a row for each request, with "
                "model, prompt_tokens and completion_tokens. From Langfuse, export observations, not traces."
            )
    return None


def _staged(select: Selection, by: Sequence[str], timezone: str | None) -> tuple[str, dict[str, Any]]:
    """The query for a part's rows of the table `raw`."""
    texts = {name: select.field(name) for name in (*_TEXTS, *PARSED, "usage_details")}
    if select.has("time") and select.has("date", "day"):
        clock, date = select.field("clock"), select.field("date")
        texts["time"] = f"if(regexp_matches({clock}, '^\\d?\\d:'), {date} || ' ' || {clock}, {texts['time']})"
    groups = {f"g{at}": f"listed({select.group(name)})" for at, name in enumerate(by)}
    sql, params = select.query(texts | groups | {"first": "c0"})
    parsed = {name: f"as_count({name})" for name in COUNTS} | {"cost_usd": "as_amount(cost_usd)"}
    parsed["time"] = "as_time(time)"
    if timezone and not _in_utc(select):
        parsed["time"], params = "as_local_time(time, $zone)", params | {"zone": timezone}
    if select.has("usage_details"):  # Langfuse has a key for each kind of token, and they do not overlap
        for name, kind in {
            "input_tokens": "input|^prompt_tokens$",
            "output_tokens": "output|^completion_tokens$",
        }.items():
            parsed[name] = f"coalesce(usage_of(usage_details, '{kind}'), {parsed[name]})"
    beside = not select.has("prompt_tokens", "usage_details", "cached_tokens", "input_cached_tokens")
    return (
        rf"""SELECT if(id IS NULL, NULL, hash(id)) AS id, model, provider,
        coalesce(region, nullif(regexp_extract(endpoint,
            '//(?:[\w-]+\.)?([a-z-]+\d|[a-z\d]+)(?:\.amazonaws\.com|-aiplatform\.|\.api\.cognitive\.)', 1), ''))
            AS region,
        coalesce(lower(cached) IN ('true', 't', '1', '1.0', 'yes', 'y', 'hit', 'wahr', 'vrai'), false) AS cached,
        coalesce(regexp_full_match(status, '(?i)fail.*|error|timeout|[45]\d\d(\.0)?'), false) AS failed,
        contains(lower(concat(call_type, type, model)), 'embed') AS embeds, {beside} AS beside,
        CASE WHEN {select.has("trace_id", "start_time")} AND lower(type) IN ({_NO_CALLS})
                OR call_type LIKE '%mcp_tool%' OR (model IS NULL AND NOT failed
                    AND coalesce(p_input_tokens, p_output_tokens, p_total_tokens, 0) = 0)
                THEN 'are no calls to a model'
            WHEN regexp_full_match(coalesce(model, first), '(?i)(grand |sub)?totals?:?|sum|model')
                THEN 'are totals or headers' END AS skip,
        {", ".join(f"p_{n} AS {n}, if(p_{n} IS NULL AND skip IS NULL, texts.{n}, NULL) AS odd_{n}" for n in PARSED)},
        struct_pack(none := true{"".join(f", {name}" for name in groups)}) AS labels
        FROM (SELECT *, {", ".join(f"{value} AS p_{name}" for name, value in parsed.items())} FROM ({sql})) AS texts
    """,
        params,
    )
