"""The requests a second of /route, as a share of /health's on the same server.

    python benchmarks/service.py

A router with a budget writes each request to its state file, and one without does not. The load comes from
httpx and, if it is installed, from wrk. httpx costs more than the server, which hides the gap, so the
server's own CPU time for each request is shown too (on Linux).
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx

import gar

DATA = Path(__file__).parents[1] / "data"
BODY = {"prompt": "A train covers 180 km in 2.5 hours, then 90 km in 1 hour. What is its mean speed?"}
CONNECTIONS = 32
ROUNDS = 3


@contextmanager
def serving(router: Path) -> Iterator[tuple[str, int]]:
    nowhere = {"GAR_GRID_URL": "http://127.0.0.1:9", "ELECTRICITYMAPS_API_KEY": "", "GAR_TOKEN": ""}
    environment = os.environ | nowhere | {"GAR_CACHE_DIR": str(router.parent)}
    command = [sys.executable, "-m", "gar", "serve", "--port", "0", "--router", str(router)]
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


def with_httpx(url: str, folder: Path, each: int = 50) -> tuple[int, float]:
    method, body = ("POST", BODY) if url.endswith("/route") else ("GET", None)

    async def connection(client: httpx.AsyncClient) -> None:
        async with client:
            for _ in range(each):
                (await client.request(method, url, json=body)).raise_for_status()

    async def load() -> float:
        clients = [httpx.AsyncClient(verify=False, trust_env=False, timeout=60) for _ in range(CONNECTIONS)]
        start = time.perf_counter()
        await asyncio.gather(*map(connection, clients))
        return time.perf_counter() - start

    return each * CONNECTIONS, asyncio.run(load())


def with_wrk(url: str, folder: Path, seconds: int = 2) -> tuple[int, float]:
    script = folder / "request.lua"
    script.write_text(
        f'wrk.method = "POST"\nwrk.body = [[{json.dumps(BODY)}]]' if url.endswith("/route") else ""
    )
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", str(script), url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    count = int(re.search(r"(\d+) requests in", report)[1])
    return count, count / float(re.search(r"Requests/sec:\s+(\S+)", report)[1])


def main() -> None:
    log, pool = gar.read_log(DATA / "example-log.csv"), gar.ModelPool.from_file(DATA / "example-pool.toml")
    clients = {"httpx": with_httpx} | ({"wrk": with_wrk} if shutil.which("wrk") else {})
    print("policy  client  /health a second  /route a second  ratio  server CPU, µs  ratio by CPU")
    for policy in ("price", "budget"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            gar.fit(log, pool, policy=policy).save(folder / "router.gar")
            with serving(folder / "router.gar") as (url, pid):
                for client, load in clients.items():
                    rates, costs = {"/health": [], "/route": []}, {"/health": [], "/route": []}
                    for path in list(rates) * ROUNDS:
                        before = cpu_seconds(pid)
                        count, seconds = load(url + path, folder)
                        rates[path].append(count / seconds)
                        costs[path].append(1e6 * (cpu_seconds(pid) - before) / count)
                    health, route, health_us, route_us = map(median, (*rates.values(), *costs.values()))
                    print(
                        f"{policy:8}{client:6}{health:18,.0f}{route:17,.0f}{route / health:7.2f}"
                        f"{health_us:9.0f} /{route_us:5.0f}{health_us / route_us:14.2f}"
                    )


if __name__ == "__main__":
    main()
