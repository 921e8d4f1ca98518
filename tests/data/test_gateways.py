"""Gateways' logs, in the shapes that LiteLLM and Langfuse write, and as people save tables."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import gar
from gar.data.gateways import name_in, parts, read_traffic

NOON = 1767268800  # on 1 January 2026, UTC
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
SPEND = [
    {
        "request_id": f"chatcmpl-{i}",
        "call_type": "acompletion",
        "startTime": f"2026-01-01 12:00:0{i}.25",
        "model": "gpt-4o",
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "spend": 0.5,
        "cache_hit": hit,
        "status": status,
        "team_id": "7f3a",
        "metadata": {"user_api_key_team_alias": team, "usage_object": None},
        "request_tags": ["prod", "eu"],
        "messages": {},
        "proxy_server_request": {"model": "chat", "messages": CHAT, "max_tokens": 50},
    }
    for i, (read, written, hit, status, team) in enumerate(
        [
            (1200, 30, "None", "success", "Zoë"),
            (9, 9, "True", "success", None),
            (0, 0, "False", "failure", "b"),
        ]
    )
]


def rows(log, columns="outcome, input_tokens, output_tokens"):
    frame = log.frame(f"SELECT {columns} FROM requests ORDER BY row")
    return [tuple(None if pd.isna(cell) else cell for cell in row) for row in frame.itertuples(index=False)]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def flat(records):
    return pd.DataFrame(records).map(lambda cell: json.dumps(cell) if isinstance(cell, dict | list) else cell)


def typed(path):
    frame = flat(SPEND).assign(metadata=[one["metadata"] for one in SPEND])
    frame.assign(startTime=pd.to_datetime(frame["startTime"], utc=True)).to_parquet(path)


FORMS = {
    "table.csv": lambda path: flat(SPEND).to_csv(path, index=False),
    "pandas.csv": lambda path: pd.DataFrame(SPEND).to_csv(path),
    "flattened.tsv": lambda path: (
        pd.json_normalize(SPEND[:], max_level=1)
        .assign(proxy_server_request=json.dumps(SPEND[0]["proxy_server_request"]))
        .to_csv(path, sep="\t")
    ),
    "book.xlsx": lambda path: flat(SPEND).to_excel(path, startrow=2, index=False),
    "typed.parquet": typed,
    "reply.json": lambda path: path.write_text(json.dumps(SPEND, indent=1)),
    "page.json": lambda path: path.write_text(json.dumps({"data": SPEND, "total": 3}, indent=1)),
    "it's [a]*.jsonl.gz": lambda path: path.write_bytes(gzip.compress(lines(SPEND).encode())),
    "powershell.jsonl": lambda path: path.write_text(lines(SPEND), "utf-16"),
}


@pytest.mark.parametrize(
    "form", [pytest.param(f, marks=[pytest.mark.full] * (i % 8 > 0)) for i, f in enumerate(FORMS)]
)
def test_spend_logs_read_alike_in_every_form(tmp_path, form):
    FORMS[form](tmp_path / form)
    log = read_traffic(
        tmp_path / form, "Asia/Tokyo", by=["team", "tags"]
    )  # LiteLLM's times are UTC regardless
    assert rows(log, "outcome, input_tokens, labels.g0, labels.g1") == [
        ("served", 1200, "Zoë", "eu, prod"),
        ("cached", 9, "7f3a", "eu, prod"),
        ("failed", None, "b", "eu, prod"),
    ]
    assert log.models() == {"gpt-4o": 1} and log.span() == (NOON + 0.25, NOON + 2.25)
    (request,) = log.sample(5)
    assert (request.id, request.messages, request.params) == ("chatcmpl-0", CHAT, {"max_tokens": 50})


def test_overlapping_exports_count_a_request_once_but_a_reused_id_twice(tmp_path):
    (tmp_path / "a.jsonl").write_text(lines(SPEND))
    (tmp_path / "later").mkdir()
    again = SPEND[0] | {"startTime": "2026-01-02 08:00:00"}
    flat([SPEND[0], again]).to_csv(tmp_path / "later" / "b.csv")
    (tmp_path / "later" / "readme.txt").write_text("Exported on Monday")
    log = read_traffic(tmp_path)
    assert log.models() == {"gpt-4o": 2} and "repeat a request: 1." in log.notes[-1]
    assert len({request.id for request in log.sample(5)}) == 2


@pytest.mark.parametrize(
    "usage",
    [
        {
            "usage_details": {
                "input": 20,
                "input_cached_tokens": 80,
                "output": 5,
                "output_reasoning_tokens": 45,
            }
        },
        {"usageDetails": '{"input": 20, "cache_read_input_tokens": 80, "output": 50, "total": 150}'},
        {"usage": {"input": 100, "output": 50, "total": 150, "unit": "TOKENS"}},
    ],
)
def test_langfuse_counts_generations_only(tmp_path, usage):
    shared = {"traceId": "t", "startTime": "2026-01-01T12:00:00.000Z", "userId": "ada", "input": CHAT} | usage
    call = {"id": "g", "type": "GENERATION", "provided_model_name": "o3", "costDetails": {"total": 0.25}}
    answer = {"output": {"role": "assistant", "content": "Hello"}, "modelParameters": {"temperature": 0}}
    (tmp_path / "o.jsonl").write_text(lines([shared | call | answer, shared | call | {"type": "SPAN"}]))
    log = read_traffic(tmp_path / "o.jsonl", by=["user"])
    assert rows(log, "model, input_tokens, output_tokens, cost_usd, labels.g0") == [
        ("o3", 100, 50, 0.25, "ada")
    ]
    assert [(r.messages, r.params) for r in log.sample(2)] == [(CHAT, {"temperature": 0})]


def test_each_token_is_counted_once_and_a_blank_is_not_zero():
    columns = ["input_tokens", "output_tokens", "total_tokens", "reasoning_tokens", "cache_read_input_tokens"]
    cases = {
        (10, 5, 115, None, None): (10, 105),  # reasoning only in the total
        (10, 105, 115, 100, None): (10, 105),  # within the output
        (10, 5, None, 100, None): (10, 105),  # beside it
        (10, 5, 95, None, 80): (90, 5),  # cached input beside the input
        (10, 5, None, None, 80): (90, 5),  # the same with no total, as Anthropic writes it
        (90, 5, 95, None, 80): (90, 5),  # within it
        (10, None, 30, None, None): (10, 20),
        (10, None, None, None, None): (10, None),
        (0, 0, 0, None, None): (None, None),
    }
    table = pd.DataFrame(list(cases), columns=columns).assign(model="m")
    table.loc[len(table)] = [8, None, None, None, None, "text-embedding-3-small"]
    assert rows(read_traffic(table), "input_tokens, output_tokens") == [*cases.values(), (8, 0)]


@pytest.mark.parametrize("scan_from_mb", [0, 5])
def test_a_spreadsheets_table_reads_as_a_clean_one(tmp_path, monkeypatch, scan_from_mb):
    monkeypatch.setattr(parts, "SCAN_FROM_MB", scan_from_mb)
    (tmp_path / "t.csv").write_text(
        "Usage report\n\nTeam;Timestamp;Model;Prompt Tokens;Completion Tokens;Cost (USD)\n"
        "a;01.01.2026 13:00:05; m ;1.200;30;0,5\n;;;;;\nb;01.01.2026 13:30;m;7;n/a;\nTotal;;;1.207;30;0,5\n"
    )
    log = read_traffic(tmp_path / "t.csv", "Europe/Berlin", ordered=False)
    assert rows(log, "time, model, input_tokens, output_tokens, cost_usd") == [
        (NOON + 5, "m", 1200, 30, 0.5),
        (NOON + 1800, "m", 7, None, None),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "model,prompt_tokens\nm,1\nm,-4\n", "row 3: input_tokens is '-4'"),
        ("a.csv", "model,prompt_tokens,date\nm,1,01/02/2026\n", "Day and month are ambiguous"),
        ("a.csv", "engine,prompt_tokens\nm,1\n", "no column 'model'"),
        ("a.jsonl", '{"model": "m", "prompt_tokens": 1}\n{"model": \n', "line 2 is not valid JSON"),
        ("a.parquet", "model", "damaged"),
        ("a.json", "", "no rows"),
    ],
)
def test_bad_input_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(gar.GarError, match=message):
        read_traffic(tmp_path / name, ordered=False)


def test_names_never_become_sql_and_no_extension_loads(tmp_path):
    odd = "a\"'; DROP TABLE raw; -- {0} $files"
    (tmp_path / "a.jsonl").write_text(
        lines([{"model": odd, "prompt_tokens": 1, odd: 2, "metadata": {"a*": 3, "ab": 4}}])
    )
    log = read_traffic(tmp_path / "a.jsonl", by=[odd, "metadata.a*"])
    assert rows(log, "model, labels.g0, labels.g1") == [(odd, "2", "3")]
    settings = log.frame("SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%known_extensions'")
    assert settings["value"].tolist() == ["false", "false"]


@pytest.mark.full
def test_a_sample_is_even_and_a_larger_one_starts_with_the_smaller(tmp_path):
    n = 300_000  # several of the engine's blocks
    table = pd.DataFrame({"model": "m", "prompt_tokens": range(1, n + 1)})
    table["prompt"] = table["prompt_tokens"].astype(str).where(table.index % 3 > 0)
    table.to_parquet(tmp_path / "a.parquet", row_group_size=50_000)
    table.to_json(tmp_path / "b.jsonl", orient="records", lines=True)
    log = read_traffic(tmp_path)
    few, many = log.sample(20), log.sample(3000)
    assert few == many[:20] != log.sample(20, seed=1) and few == read_traffic(tmp_path).sample(20)
    assert all(int(one.messages[0]["content"]) == one.input_tokens for one in many)
    assert sum(one.input_tokens for one in many) / 3000 == pytest.approx(n / 2, rel=0.04)


def test_an_id_is_a_repeat_only_with_the_same_tokens_and_printed_metadata_is_read():
    table = pd.DataFrame({"prompt_tokens": [1, 2, 1, None], "completion_tokens": [3, 4, 3, None]})
    log = read_traffic(table.assign(id=1, model="m", metadata=str({"team": "Bob's", "a": None})), by=["team"])
    assert rows(log, "input_tokens, labels.g0") == [(1, "Bob's"), (2, "Bob's")]


def test_every_apis_request_is_sampled_as_the_same_chat_completion():
    schema, url = {"type": "object"}, "data:image/png;base64,AA"
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    parts = [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": url}}]
    chat = [
        CHAT[0],
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "2"},
    ]
    params = {
        "tools": [{"type": "function", "function": {"name": "add", "parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "add"}},
        "max_tokens": 9,
    }
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    use = {"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1}}
    anthropic = {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": [parts[0], image]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "2"}]},
        ],
        "tools": [{"name": "add", "input_schema": schema}],
        "tool_choice": {"type": "tool", "name": "add"},
        "max_tokens": 9,
    }
    asked = [{"type": "input_text", "text": "Hi"}, {"type": "input_image", "image_url": url}]
    responses = {
        "instructions": "Be brief.",
        "input": [
            {"type": "message", "role": "user", "content": asked},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "call_id": "c", **call["function"]},
            {"type": "function_call_output", "call_id": "c", "output": "2"},
        ],
        "tools": [{"type": "function", "name": "add", "parameters": schema}],
        "tool_choice": {"type": "function", "name": "add"},
        "max_output_tokens": 9,
    }
    unsendable = [
        responses | {"previous_response_id": "resp_1"},
        responses | {"tools": [{"type": "web_search"}]},
        {"messages": [{"role": "user", "content": [{"type": "document", "source": {}}]}]},
    ]
    records = [{"request_body": one} for one in (anthropic, responses, *unsendable)]
    records += [{"messages": chat, "params": params}, {"messages": chat[1:], "system_prompt": "Be brief."}]
    records[-1] |= {
        "tools": params["tools"],
        "max_tokens": 9,
        "params": {"tool_choice": params["tool_choice"]},
    }
    log = read_traffic(flat(records).assign(model="m", prompt_tokens=1))
    assert [(one.messages, one.params) for one in log.sample(9)] == [(chat, params)] * 4
    assert log.passed_over.total() == 3


def test_a_gateways_name_finds_its_entry():
    own = {"gpt-4o": {}, "gpt-4o-mini": {}, "ours": {"like": "Qwen/Qwen3-8B"}}
    pool = gar.ModelPool(gar.ModelMetadata(name, 8, ("DE",), 0.1, **more) for name, more in own.items())
    spelt = ["openai/gpt-4o-2024-08-06", "azure/GPT-4o-mini", "hosted_vllm/Qwen/Qwen3-8B", "gpt-4.1", ""]
    assert [name_in(pool, name) for name in spelt] == ["gpt-4o", "gpt-4o-mini", "ours", None, None]


@pytest.mark.full
@pytest.mark.skipif(not os.environ.get("GAR_GATEWAY_PYTHON"), reason="set GAR_GATEWAY_PYTHON")
def test_what_the_real_litellm_logs(tmp_path):
    script = Path(__file__).parents[1] / "litellm_logs.py"
    subprocess.run([os.environ["GAR_GATEWAY_PYTHON"], script, tmp_path], check=True, timeout=120)
    for name in ("payloads.jsonl", "spend.json"):
        log = read_traffic(tmp_path / name, by=["team", "user"])
        assert rows(log, "outcome, output_tokens, labels.g0, labels.g1") == [
            ("served", 500, "search", "ada"),
            ("served", 500, "support", "ada"),
            ("cached", 500, "support", "ada"),
            ("failed", None, "support", "ada"),
        ]
        asked = {one.messages[0]["content"] for one in log.sample(9)}
        assert asked == {"What is 2 + 2?", "Where is my order?"}
