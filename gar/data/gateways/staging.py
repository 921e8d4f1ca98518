"""The SQL from a log's rows to the table `raw`, and from that to the view `requests`."""

from collections.abc import Sequence
from typing import Any

from gar._utils import suggest
from gar.data.gateways.fields import FIELDS, Selection, first_of
from gar.data.gateways.spellings import COUNTS, PARSED

_TEXTS = ("id", "model", "provider", "region", "endpoint", "type", "call_type", "status", "cached")
_LANGFUSE_KEYS = {"input_tokens": "input|^prompt_tokens$", "output_tokens": "output|^completion_tokens$"}
_NO_CALLS = ["span", "event", "trace", "agent", "tool", "chain", "retriever", "evaluator", "guardrail"]
_WH_IN = {"energy_wh": 1, "energy_kwh": 1000, "energy_j": 1 / 3600, "energy_joules": 1 / 3600}
_YES = ["true", "t", "1", "1.0", "yes", "y", "hit", "wahr", "vrai"]
_NO_MODELS = ["total", "total:", "totals", "subtotal", "grand total", "sum", "model"]
_REGION_IN_URL = r"//(?:[\w-]+\.)?([a-z-]+\d|[a-z\d]+)(?:\.amazonaws\.com|-aiplatform\.|\.api\.cognitive\.)"

_RAW = r"""
SELECT row, if(id IS NULL, NULL, hash(id)) AS id, model, provider,
    coalesce(region, nullif(regexp_extract(endpoint, '{region_in_url}', 1), '')) AS region,
    coalesce(list_contains({yes}, lower(cached)), false) AS cached,
    coalesce(status <> 'success' AND regexp_full_match(status, '(?i)fail.*|error|timeout|[45]\d\d(\.0)?'),
        false) AS failed,
    contains(lower(concat(call_type, type, model)), 'embed') AS embeds, {beside} AS beside, energy_unit,
    CASE WHEN ({traced} AND list_contains({no_calls}, lower(type))) OR call_type LIKE '%mcp_tool%'
            OR (model IS NULL AND NOT failed
                AND coalesce(p_input_tokens, p_output_tokens, p_total_tokens, 0) = 0)
            THEN 'are no calls to a model'
        WHEN list_contains({no_models}, lower(coalesce(model, first)))
            THEN 'are totals or headers' END AS skip,
    {numbers}, if(skip IS NULL AND coalesce({odd}) IS NOT NULL, [{odd}], NULL) AS odd,
    struct_pack({labels}) AS labels
FROM (SELECT *, {parsed} FROM ({texts})) AS texts"""

# Exports overlap. But some servers reuse ids, so a repeat has the same model, second and tokens too.
# A call that was exported while it ran has no tokens yet.
REPEATS = """
UPDATE raw SET skip = 'repeat a request' WHERE rowid IN (
    SELECT rowid FROM (SELECT rowid, row, input_tokens, output_tokens, cost_usd,
            hash(id, model, floor(time), cached, failed) AS call
        FROM raw WHERE skip IS NULL AND id IN (SELECT id FROM raw GROUP BY id HAVING count(*) > 1))
    QUALIFY row_number() OVER (
            PARTITION BY call, input_tokens, output_tokens ORDER BY cost_usd DESC NULLS LAST, row) > 1
        OR (coalesce(output_tokens, 0) = 0 AND max(output_tokens) OVER (PARTITION BY call) > 0))"""

# Anthropic counts cached input beside the input, and Gemini counts reasoning beside the output.
# A gateway that was told no usage writes zeros, so a call with no tokens at all has unknown counts.
REQUESTS = f"""
CREATE VIEW requests AS
WITH a AS (SELECT *, coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0) AS reused,
        nullif(total_tokens, 0) - input_tokens - output_tokens AS rest FROM raw WHERE skip IS NULL),
    b AS (SELECT *, coalesce(
        input_tokens + if(if(rest IS NULL, beside OR reused > input_tokens,
            rest >= reused AND rest IS DISTINCT FROM reasoning_tokens), reused, 0),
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
    if(cached, NULL, nullif(energy, 0) * ({list(_WH_IN.values())}::DOUBLE[])[energy_unit]) AS energy_wh,
    reused AS reused_tokens, written > output_tokens AS reasoned
FROM c
"""


def in_utc(select: Selection) -> bool:
    return select.has("start_time") and select.has("call_type", "trace_id")


def lacks(select: Selection) -> str | None:
    tokens = (*FIELDS["input_tokens"], *FIELDS["output_tokens"], "total_tokens", "usage", "usage_details")
    tokens += FIELDS["energy"]
    for name, names in {"model": FIELDS["model"], "completion_tokens": (*tokens, *FIELDS["prompt"])}.items():
        if not select.has(*names):
            hint = suggest(name, select.part.labels).replace("Known", "Its columns")
            return (
                f"{select.part.source} has no column {name!r}. {hint:.300} Give a row for each request, with "
                "model, prompt_tokens and completion_tokens. From Langfuse, export observations, not traces."
            )
    return None


def query(
    select: Selection, by: Sequence[str], timezone: str | None, first: int | None
) -> tuple[str, dict[str, Any]]:
    """A part's rows of the table `raw`, numbered from `first`, or else not at all.

    A number in an unusual spelling keeps its text, for later.
    """
    texts = {name: select.field(name) for name in (*_TEXTS, *PARSED, "usage_details")}
    if select.has("time") and select.has("date", "day"):
        clock, date = select.field("clock"), select.field("date")
        texts["time"] = f"if(regexp_matches({clock}, '^[0-9]+:'), {date} || ' ' || {clock}, {texts['time']})"
    units = (f"WHEN {first_of(select.cells((name,)))} NOTNULL THEN {at}" for at, name in enumerate(_WH_IN, 1))
    texts["energy_unit"] = f"(CASE {' '.join(units)} END)::TINYINT"
    groups = {f"g{at}": select.group(name) for at, name in enumerate(by)}
    row = "0::BIGINT" if first is None else f"{first} - 1 + row_number() OVER ()"
    sql, params = select.query(texts | groups | {"first": "c0", "row": row})
    parsed = {name: f"as_count({name})" for name in COUNTS}
    parsed |= {"cost_usd": "as_amount(cost_usd)", "energy": "as_amount(energy)", "time": "as_time(time)"}
    if timezone and not in_utc(select):
        parsed["time"], params = "as_local_time(time, $zone)", params | {"zone": timezone}
    if select.has("usage_details"):  # Langfuse has a key for each kind of token, and they do not overlap
        for name, keys in _LANGFUSE_KEYS.items():
            parsed[name] = f"coalesce(usage_of(usage_details, '{keys}'), {parsed[name]})"
    sql = _RAW.format(
        texts=sql,
        parsed=", ".join(f"{value} AS p_{name}" for name, value in parsed.items()),
        numbers=", ".join(f"p_{name} AS {name}" for name in PARSED),
        odd=", ".join(f"if(p_{name} IS NULL, texts.{name}, NULL)" for name in PARSED),
        labels=", ".join(f"{name} := listed({name})" for name in groups) or "none := true",
        beside=not select.has("prompt_tokens", "usage_details", "cached_tokens", "input_cached_tokens"),
        traced=select.has("trace_id", "start_time"),
        yes=_YES,
        no_calls=_NO_CALLS,
        no_models=_NO_MODELS,
        region_in_url=_REGION_IN_URL,
    )
    return sql, params
