"""Where LiteLLM, Langfuse and plain tables keep each field, and the SQL that fetches it."""

from typing import Any

from gar.data.gateways.parts import Part, pointer
from gar.data.queries import MAX_TOKENS
from gar.data.readers.fields import NAMES
from gar.data.tables import squashed


def _used(*names: str) -> tuple[str, ...]:
    """As columns, and inside a `usage` object."""
    return (*names, *(f"usage.{name}" for name in names))


def _tagged(*names: str) -> tuple[str, ...]:
    """As columns, and wherever a caller's own metadata is kept."""
    places = ("", "metadata.", "metadata.spend_logs_metadata.", "metadata.requester_metadata.")
    return tuple(place + name for name in names for place in places)


# In each row, the first that is filled counts. A dot leads into a nested value.
FIELDS = {
    "id": ("request_id", "id", "observation_id"),
    "time": (
        "start_time", *NAMES["timestamp"], "time", "datetime", "request_time", "created_at", "created", "ts",
        "date", "day",
    ),
    "clock": ("time",),
    "date": ("date", "day"),
    "model": ("model", "provided_model_name", "model_name", "model_group"),
    "provider": ("custom_llm_provider", "provider"),
    "region": (*_tagged("gar_region", "region"), "aws_region_name", "region_name", "vertex_location"),
    "endpoint": ("api_base",),
    "type": ("type",),
    "call_type": ("call_type",),
    "status": ("status", "status_code", "level"),
    "cached": ("cache_hit", "cached", "is_cached", "from_cache"),
    "requests": ("requests", "num_model_requests", "api_requests", "request_count", "n_requests"),
    "input_tokens": (*_used(*NAMES["input_tokens"]), "tokens_in", "input_usage", "usage.input"),
    "output_tokens": (*_used(*NAMES["output_tokens"]), "tokens_out", "output_usage", "usage.output"),
    "total_tokens": (*_used(*NAMES["total_tokens"]), "total_usage", "usage.total", "usage_details.total"),
    "reasoning_tokens": NAMES["reasoning_tokens"],
    "cache_read_tokens": (*_used(*NAMES["cache_read_tokens"]), "input_cached_tokens"),
    "cache_write_tokens": _used(*NAMES["cache_write_tokens"]),
    "usage_details": ("usage_details",),
    "cost_usd": ("spend", "spend_usd", "cost_details.total", *NAMES["cost_usd"], "calculated_total_cost"),
    "energy": NAMES["energy_wh"],
    "body": ("proxy_server_request", "request_body"),
    "prompt": ("messages", *NAMES["prompt"]),
    "params": ("model_parameters", "params"),
    "metadata": ("metadata",),
    "system": ("system_prompt",),
    "tools": ("tools",),
    "max_tokens": MAX_TOKENS,
    "reference": ("reference", "expected_output", "expected", "ground_truth", "reference_answer"),
    "dataset": (*_tagged("dataset", "gar_dataset"), *NAMES["dataset"]),
    "allowed_regions": _tagged("allowed_regions"),
    "allowed_models": _tagged("allowed_models"),
}  # fmt: skip
# What a name in --by stands for, after a column of that very name.
GROUPS = {
    "team": (
        "team_alias", "team_name", *_tagged("user_api_key_team_alias", "team"), "metadata.team_alias",
        *_tagged("team_id", "user_api_key_team_id"),
    ),
    "user": (*_tagged("user_id", "user_api_key_user_id", "user"), "end_user"),
    "key": (*_tagged("user_api_key_alias", "key"), "key_alias"),
    "month": (),  # a log with times has no need of it
    "tags": ("request_tags", "trace_tags", *_tagged("tags")),
}  # fmt: skip
HEADER = [
    name
    for field in ("model", "input_tokens", "output_tokens", "total_tokens", "usage_details", "id", "cost_usd")
    for name in FIELDS[field]
    if "." not in name
]

# pandas writes a nested value to CSV as Python prints it.
MACROS = r"""
CREATE MACRO filled(x) AS
    CASE WHEN x LIKE ' %' OR x LIKE '% ' THEN nullif(trim(x), '') WHEN x <> '' THEN x END;
CREATE MACRO as_json(x) AS CASE WHEN starts_with(x, '{''') OR starts_with(x, '[''')
    THEN replace(replace(replace(regexp_replace(x, '"([^"]*)"|''([^'']*)''', '"\1\2"', 'g'),
        ': None', ': null'), ': True', ': true'), ': False', ': false')
    WHEN starts_with(x, '"') THEN try(x ->> '$') WHEN starts_with(x, '{') OR starts_with(x, '[') THEN x END;
CREATE MACRO listed(x) AS if(starts_with(x, '['),
    nullif(coalesce(array_to_string(list_sort(try(as_json(x) ->> '$[*]')::VARCHAR[]), ', '), x), ''), x);
CREATE MACRO usage_of(x, kind) AS list_sum([e.value FOR e IN
    map_entries(try(as_json(x)::JSON::MAP(VARCHAR, DOUBLE))) IF regexp_matches(e.key, kind)]);
"""


class Selection:
    """Builds a query of one part, which parses each nested column once, however many fields it holds."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self._columns: dict[str, list[int]] = {}  # JSON files may differ, as in startTime and start_time
        for at, label in enumerate(part.labels):
            self._columns.setdefault(squashed(label), []).append(at)
        self._nested: dict[int, list[str]] = {}

    def has(self, *names: str) -> bool:
        return any(squashed(name) in self._columns for name in names)

    def cells(self, names: tuple[str, ...]) -> list[str]:
        """An SQL expression for each of these names that the part may have."""
        found = []
        for name in names:
            top, *keys = name.split(".")
            found += [f"filled(c{at})" for at in self._columns.get(squashed(name), ())]
            for at in self._columns.get(squashed(top), ()) if keys else ():
                paths = self._nested.setdefault(at, [])
                paths.append(pointer(keys))
                found.append(f"nullif(n{at}[{len(paths)}], '')")
        return list(dict.fromkeys(found))

    def field(self, name: str) -> str:
        return first_of(self.cells(FIELDS[name]))

    def group(self, name: str) -> str:
        elsewhere = GROUPS.get(squashed(name), _tagged(name))
        places = (name,) if self.has(name) else elsewhere
        if squashed(name) == "user":  # LiteLLM has the column, and often leaves it empty
            places = (name, *elsewhere)
        return first_of(self.cells(places))

    def query(self, columns: dict[str, str]) -> tuple[str, dict[str, Any]]:
        """The SQL and its parameters. `columns` has our own names, and what `field` and `group` gave."""
        nested = "".join(
            f", try(json_extract_string(as_json(c{at}), $n{at})) AS n{at}" for at in self._nested
        )
        wanted = ", ".join(f'{sql} AS "{name}"' for name, sql in columns.items())
        params = self.part.params | {f"n{at}": paths for at, paths in self._nested.items()}
        return f"SELECT {wanted} FROM (SELECT *{nested} FROM ({self.part.sql}))", params


def first_of(cells: list[str]) -> str:
    return f"coalesce({', '.join([*cells, 'NULL::VARCHAR'])})"
