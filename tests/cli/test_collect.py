"""`gar collect` as a process: killed, interrupted, and behind the real LiteLLM."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest
from collect_support import POOL_FILE, chat, gateway, most_repeats, number_in, refusal, traffic
from llm_server import LLMServer
from proxy_support import OFFLINE, PYTHON
from serving_support import process

pytestmark = pytest.mark.full
GAR = [sys.executable, "-m", "gar"]
KEY = "sk-only-for-this-test-0123456789abcdef"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GAR_API_KEY", KEY)
    traffic(200).to_csv("traffic.csv", index=False)
    Path("pool.toml").write_text(POOL_FILE)
    with LLMServer() as server:
        server.script = gateway
        yield server


def command(url, *more, sample=30, out="log.csv"):
    line = (
        f"collect traffic.csv --pool pool.toml --base-url {url}/v1 --sample {sample} --judge judge -o {out}"
    )
    return [*GAR, *line.split(), *more]


def run(words, typed=""):
    return subprocess.run(words, input=typed, capture_output=True, text=True, timeout=300)


def stalled(server, after):
    """A run whose four workers are each waiting for an answer, and the event that lets them have it."""
    held, go_on, calls = threading.Semaphore(0), threading.Event(), iter(range(10**6))

    def script(body):
        if next(calls) >= after:
            held.release()
            go_on.wait(60)
        return gateway(body)

    server.script = script
    child = subprocess.Popen(command(server.url, "--yes"), stderr=subprocess.PIPE, text=True)
    assert all(held.acquire(timeout=60) for _ in range(4))
    return child, go_on


def test_it_asks_and_its_log_fits_a_cascade(server):
    declined = run(command(server.url))
    assert (declined.returncode, server.bodies) == (1, []) and "120 calls" in declined.stderr
    done = run(command(server.url, sample=200), "y\n")
    assert done.returncode == 0 and "model-labelled" in done.stderr and len(server.bodies) == 800
    for line in (
        "fit log.csv --pool pool.toml --policy cascade -o r.gar",
        "compare log.csv --pool pool.toml",
    ):
        done = run([*GAR, *line.split()])
        assert done.returncode == 0 and "400 scores are model-labelled by judge" in done.stderr


def test_after_a_kill_no_call_is_paid_twice(server):
    child, go_on = stalled(server, 50)
    with child:
        assert "Another run" in run(command(server.url, "--yes")).stderr
        child.kill()
    go_on.set()
    assert {file.stat().st_mode & 0o777 for file in Path().glob("log.csv*")} == {0o600}
    done = run(command(server.url, "--yes"))
    assert done.returncode == 0 and "--retry-lost" in done.stderr and most_repeats(server) == 1
    assert pd.read_csv("log.csv")["status"].isin(["lost", "unscored"]).sum() == 4
    assert run(command(server.url, "--yes", "--retry-lost")).returncode == 0
    assert set(pd.read_csv("log.csv")["status"]) == {"ok"} and len(server.bodies) == 124


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_waits_for_the_calls_in_flight(server, sign):
    child, go_on = stalled(server, 50)
    with child:
        child.send_signal(sign)
        assert any(line.startswith("Stopping") for line in child.stderr)
        go_on.set()
        assert "Traceback" not in child.stderr.read()
    assert (child.returncode, len(server.bodies)) == (130, 54)
    assert run(command(server.url, "--yes")).returncode == 0
    assert set(pd.read_csv("log.csv")["status"]) == {"ok"} and len(server.bodies) == 120


@pytest.mark.skipif(not PYTHON, reason="set GAR_GATEWAY_PYTHON to a Python with GAR's litellm extra")
def test_through_litellm_neither_its_cache_nor_its_fallbacks_answer(server, monkeypatch):
    import httpx

    def deployment(name, provider):
        params = {"model": f"{provider}/{name}", "api_base": f"{server.url}/{name}/v1", "api_key": "none"}
        return {
            "model_name": name,
            "litellm_params": params | {"output_cost_per_token": 1e-4, "input_cost_per_token": 0},
        }

    config = {
        "model_list": [
            deployment("small", "hosted_vllm"),
            deployment("large", "openai"),
            deployment("judge", "openai"),
        ],
        "litellm_settings": {"cache": True, "cache_params": {"type": "local"}},
        "router_settings": {"fallbacks": [{"small": ["large"]}]},
    }
    Path("config.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, litellm = f"http://127.0.0.1:{port}", str(Path(PYTHON).with_name("litellm"))
    proxy = [litellm, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    traffic(12).to_csv("traffic.csv", index=False)
    with process(proxy, Path("proxy.log"), "Uvicorn running", LITELLM_MASTER_KEY=KEY, **OFFLINE):
        for i in [*range(12)] * 2:
            body = {"model": "large", "messages": chat(i), "logprobs": True}
            httpx.post(f"{url}/v1/chat/completions", json=body, headers={"Authorization": f"Bearer {KEY}"})
        assert len(server.bodies) == 12  # so its cache is full
        server.script = lambda body: (
            refusal(500, "Broken") if (body["model"], number_in(body)) == ("small", 4) else gateway(body)
        )
        done = run(command(url, "--yes"))
        assert done.returncode == 0, done.stderr
        misnamed = run(command(url, "--yes", "--name", "small=smal", out="other.csv"))
        monkeypatch.setitem(os.environ, "GAR_API_KEY", "sk-wrong")
        locked_out = run(command(url, "--yes", out="third.csv"))
    rows = pd.read_csv("log.csv").set_index(["model", "query_id"])
    assert rows["status"].pop(("small", "r4")) == "failed"
    rows = rows.drop(("small", "r4"))
    assert rows["correct"].groupby("model").sum().to_dict() == {"small": 5, "large": 12}
    assert rows[["confidence", "latency_ms"]].notna().all(axis=None) and set(rows["cost_usd"]) == {0.002}
    assert misnamed.returncode == 1 and "--name small=NAME" in misnamed.stderr
    assert locked_out.returncode == 1 and "Check the key" in locked_out.stderr, locked_out.stderr
