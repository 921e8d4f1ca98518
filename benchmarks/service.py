"""The requests a second of /route, as a share of /health's on the same server.

    python benchmarks/service.py

The load comes from wrk, with that many connections to each replica. The replicas, the database and wrk all
share this machine's cores, so the servers' own CPU time for each request is shown too (on Linux).
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import gar

DATA = Path(__file__).parents[1] / "data"
BODY = {"prompt": "A train covers 180 km in 2.5 hours, then 90 km in 1 hour. What is its mean speed?"}
CONNECTIONS = 32
ROUNDS, SECONDS = 3, 2


@contextmanager
def serving(router: Path, state: list[str]) -> Iterator[tuple[str, int]]:
    nowhere = {"GAR_GRID_URL": "http://127.0.0.1:9", "ELECTRICITYMAPS_API_KEY": "", "GAR_TOKEN": ""}
    environment = os.environ | nowhere | dict.fromkeys(("GAR_CACHE_DIR", "GAR_SPOOL_DIR"), str(router.parent))
    command = [sys.executable, "-m", "gar", "serve", "--port", "0", "--router", str(router), *state]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield (
                next(line.split()[-1] for line in server.stderr if line.startswith("Serving on")),
                server.pid,
            )
        finally:
            server.terminate()


def cpu_seconds(pid: int) -> float:
    stat = Path(f"/proc/{pid}/stat")
    return (
        sum(map(int, stat.read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")
        if stat.exists()
        else float("nan")
    )


def load(urls: list[str], path: str, script: Path, connections: int) -> tuple[int, float]:
    """The requests that all the replicas answered together, and their rate."""
    command = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}s", *["-s", str(script)] * (path == "/route")]
    runs = [subprocess.Popen([*command, url + path], stdout=subprocess.PIPE, text=True) for url in urls]
    reports = [run.communicate()[0] for run in runs]
    if any(run.returncode for run in runs) or re.search("Non-2xx|Socket errors", "".join(reports)):
        raise RuntimeError(reports)
    count = sum(int(re.search(r"(\d+) requests in", report)[1]) for report in reports)
    return count, sum(float(re.search(r"Requests/sec:\s+(\S+)", report)[1]) for report in reports)


def measure(router: Path, state: list[str], replicas: int, connections: int) -> str:
    script = router.with_name("request.lua")
    script.write_text(f'wrk.method = "POST"\nwrk.body = [[{json.dumps(BODY)}]]')
    rates, costs = {"/health": [], "/route": []}, {"/health": [], "/route": []}
    with ExitStack() as stack:
        urls, pids = zip(*(stack.enter_context(serving(router, state)) for _ in range(replicas)), strict=True)
        for path in list(rates) * ROUNDS:
            before = sum(map(cpu_seconds, pids))
            count, rate = load(list(urls), path, script, connections)
            rates[path].append(rate)
            costs[path].append(1e6 * (sum(map(cpu_seconds, pids)) - before) / count)
    health, route, health_us, route_us = map(median, (*rates.values(), *costs.values()))
    return (
        f"{replicas:9}{connections:13}{health:13,.0f}{route:12,.0f}{route / health:7.2f}"
        f"{health_us:9.0f} /{route_us:5.0f}"
    )


def main() -> None:
    if not shutil.which("wrk"):
        return print("Skipped: this benchmark needs wrk, which Debian and Homebrew have.")
    sys.path.insert(0, str(DATA.parent / "tests"))
    from postgres import Postgres, programs

    log, pool = gar.read_log(DATA / "example-log.csv"), gar.ModelPool.from_file(DATA / "example-pool.toml")
    print("ledger      replicas  connections  /health a s  /route a s  ratio  server CPU, µs")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        plain, budget = Path(name) / "plain.gar", Path(name) / "budget.gar"
        gar.fit(log, pool).save(plain)
        gar.fit(log, pool, policy="budget").save(budget)
        cases = [("none", plain, [], 1, CONNECTIONS), ("none", plain, [], 1, 1)]
        cases += [("SQLite", budget, [], *size) for size in ((1, CONNECTIONS), (1, 1), (2, CONNECTIONS))]
        if programs():
            state = ["--state", stack.enter_context(Postgres()).url()]
            sizes = (1, CONNECTIONS), (1, 1), (2, CONNECTIONS), (3, CONNECTIONS)
            cases += [("PostgreSQL", budget, state, *size) for size in sizes]
        else:
            print("PostgreSQL is not installed, so it is left out. Run: python tests/postgres.py")
        for ledger, *case in cases:
            print(f"{ledger:11}{measure(*case)}", flush=True)


if __name__ == "__main__":
    main()
