"""The time that the plugin adds to a request, for docs/litellm.md.

.venv-gateway/bin/python tests/litellm_timing.py

LiteLLM mocks the answers. Requests come one at a time, with a pause in which their usage is logged.
"""

import asyncio
import os
import time
from statistics import median
from tempfile import TemporaryDirectory

from postgres import Postgres
from serving_support import DATA

import gar
from gar.gateway import GarPlugin


async def median_ms(pool, plugin, sessions=False):
    import litellm

    deployments = [
        {
            "model_name": "green",
            "litellm_params": {"model": f"hosted_vllm/{m.name}", "mock_response": "ok"},
            "model_info": {"gar_model": m.name, "gar_region": m.region},
        }
        for m in pool
    ]
    router, times = litellm.Router(deployments, plugins=plugin and [plugin]), []
    for n in range(100):
        chat, began = [{"role": "user", "content": f"What is {n} plus 15?"}], time.perf_counter()
        await router.acompletion("green", chat, metadata={"session_id": n % 20} if sessions else {})
        times.append(time.perf_counter() - began)
        await asyncio.sleep(0.012)
    if plugin:
        assert (plugin.failures, plugin.traffic.totals().requests) == (0, 100)
        plugin.close()
    router.discard()
    return 1000 * median(times[20:])


async def main(postgres, folder):
    pool = gar.ModelPool.from_file(DATA / "example-pool.toml")
    router, runs = gar.fit(gar.read_log(DATA / "example-log.csv"), pool), {}
    for n in range(5):
        runs.setdefault("LiteLLM alone", []).append(bare := await median_ms(pool, None))
        for sessions in (False, True):
            states = {
                "No ledger": None,
                "SQLite": f"{folder}/{n}{sessions}",
                "PostgreSQL": postgres.new_database(),
            }
            for name, state in states.items():
                took = await median_ms(pool, GarPlugin(router, state=state, live_grid=False), sessions)
                runs.setdefault(f"Added: {name}" + ", with a session" * sessions, []).append(took - bare)
    for name, times in runs.items():
        print(f"{name}: {median(times):.1f} ms")


if __name__ == "__main__":
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    with Postgres() as server, TemporaryDirectory() as scratch:
        asyncio.run(main(server, scratch))
