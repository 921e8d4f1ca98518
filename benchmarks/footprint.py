"""`gar footprint` on ten million made-up rows of LiteLLM's spend logs: seconds and peak memory."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

ROWS = int(os.environ.get("GAR_BENCHMARK_ROWS", 10_000_000))
MODELS = ["gpt-4o", "gpt-4o-mini", "claude-sonnet-4-5", "llama-3.1-8b", "llama-3.1-70b", "our-own"]
FORMATS = {"parquet": "parquet", "csv": "csv", "jsonl": "json"}
# A year, 500 teams in a nested field, and one row in 100 repeated.
LOG = f"""SELECT 'chatcmpl-' || md5(n::VARCHAR) AS request_id, 'acompletion' AS call_type,
    TIMESTAMP '2025-01-01' + to_milliseconds(n * {365 * 86_400_000 // ROWS}) AS "startTime",
    {MODELS}[1 + (hash(n) % 6)::INT] AS model, hash(n, 1) % 4000 AS prompt_tokens,
    hash(n, 2) % 900 AS completion_tokens, prompt_tokens + completion_tokens AS total_tokens,
    total_tokens / 1e6 AS spend, if(n % 25 = 0, 'True', 'False') AS cache_hit, 'success' AS status,
    json_object('user_api_key_team_alias', 'team-' || hash(n, 3) % 500) AS metadata
    FROM (SELECT range - (range % 100 = 1)::INT AS n FROM range({ROWS}))"""
WRITE = "import duckdb, sys; duckdb.execute('SET enable_progress_bar = false;' + sys.argv[1], [sys.argv[2]])"


def main() -> None:
    print(f"{ROWS:,} rows, by team and model")
    for suffix, kind in FORMATS.items():
        with TemporaryDirectory() as folder:
            log = Path(folder) / f"log.{suffix}"
            subprocess.run(
                [sys.executable, "-c", WRITE, f"COPY ({LOG}) TO ? (FORMAT {kind})", log], check=True
            )
            command = [sys.executable, "-m", "gar", "footprint", log, "--by", "team,model", "--csv"]
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
                lines, notes = run.stdout.readlines(), run.stderr.read()
                used = os.wait4(run.pid, 0)[2]
            seconds = time.perf_counter() - start
            if sum(int(line.split(",")[2]) for line in lines[1:]) != ROWS - ROWS // 100:
                sys.exit(f"The count of requests is wrong. {notes}")
            print(
                f"{suffix:8}{log.stat().st_size / 1e6:6,.0f} MB {seconds:6.1f} s "
                f"({used.ru_utime + used.ru_stime:.0f} s of CPU) {used.ru_maxrss / 1e6:5.2f} GB at the peak",
                flush=True,
            )
