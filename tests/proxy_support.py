"""The real LiteLLM, which has an environment of its own: its proxy as a process, and scripts for its SDK."""

import json
import os
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from serving_support import DATA, process, samples

PYTHON = os.environ.get("GAR_GATEWAY_PYTHON", "")
OFFLINE = {
    f"LITELLM_LOCAL_{name}": "True"
    for name in (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
} | {"LITELLM_TELEMETRY": "False", "HF_HUB_OFFLINE": "1"}
KEY = "sk-stand-in-27182818284590452353"
NEEDS_LITELLM = [
    pytest.mark.full,
    pytest.mark.skipif(not PYTHON, reason="set GAR_GATEWAY_PYTHON to a Python with GAR's litellm extra"),
]


def scenarios(*arguments, script="litellm_scenarios.py"):
    """What a script in this folder prints last, as JSON."""
    command = [PYTHON, str(Path(__file__).with_name(script)), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | OFFLINE, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def block_with(text, page="litellm.md"):
    """The first block of code on a page of the docs that has this text."""
    blocks = re.findall(r"```\w+\n(.*?)```", (DATA.parent / "docs" / page).read_text(), re.DOTALL)
    return next(block for block in blocks if text in block)


def eventually(find, seconds=20):
    """What `find` gives, once that is true. LiteLLM logs a call after it has answered."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return found


def metrics_at(port):
    return samples(httpx.get(f"http://127.0.0.1:{port}/metrics").text)


class RunningProxy:
    def __init__(self, child, url, log):
        self.child, self.url, self.log = child, url, log
        # No connection is kept, so that each request may go to any worker.
        limits, headers = httpx.Limits(max_keepalive_connections=0), {"Authorization": f"Bearer {KEY}"}
        self.client = httpx.Client(base_url=url, headers=headers, limits=limits, timeout=60)

    def chat(self, text, model="green", headers=None, **body):
        body |= {"model": model, "messages": [{"role": "user", "content": text}]}
        return self.client.post("/v1/chat/completions", json=body, headers=headers)


@contextmanager
def litellm_proxy(folder, config="config.yaml", workers=1, log="log", port=None, **environment):
    """The proxy, started in `folder` with the master key `KEY`. Every worker is ready when it is given."""
    port = str(port or free_port())
    command = [
        str(Path(PYTHON).with_name("litellm")),
        "--config",
        config,
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    command += ["--num_workers", str(workers)] * (workers > 1)
    ready = rf"(?s)\A(?=.*Uvicorn running)(.*?Application startup complete){{{workers}}}"
    environment = OFFLINE | {"LITELLM_MASTER_KEY": KEY} | environment
    in_folder = ["sh", "-c", 'cd "$0" && exec "$@"', str(folder), *command]
    with process(in_folder, folder / log, ready, **environment) as (child, _):
        proxy = RunningProxy(child, f"http://127.0.0.1:{port}", folder / log)
        with proxy.client:
            yield proxy
