"""docs/adopting.md, block by block, against the real LiteLLM proxy and PostgreSQL."""

import json
import os
import random
import re
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from llm_server import LLMServer, completion
from postgres import query
from proxy_support import KEY, NEEDS_LITELLM, PYTHON, eventually, free_port, litellm_proxy, metrics_at
from serving_support import DATA

import gar

pytestmark = NEEDS_LITELLM

TRAFFIC = pd.read_csv(DATA / "example-traffic.csv")
TASKS = dict(zip(TRAFFIC["prompt"], TRAFFIC["dataset"], strict=True))
SKILL = {"support": (0.97, 0.97, 0.97), "maths": (0.45, 0.85, 0.9), "code": (0.3, 0.55, 0.9)}
MODELS = "llama-3.1-8b", "gemma-2-27b", "llama-3.1-70b"


def model(request):
    """Any model can do support, and only the large one can code. The judge is never wrong."""
    if request["model"] == "judge":
        return completion(json.dumps({"verdict": "pass" if "Quite right" in str(request) else "fail"}))
    prompt = request["messages"][0]["content"]
    right = (
        random.Random(prompt).random() < SKILL[TASKS.get(prompt, "support")][MODELS.index(request["model"])]
    )
    return completion("Quite right." if right else "No idea.", 100, -0.1)


class Reader:
    """Writes each block that names a file, and runs each command."""

    def __init__(self, stack, folder, addresses):
        self.folder, self.addresses, self.proxy = folder, addresses, stack.enter_context(ExitStack())
        self.port = addresses["4000"]
        self.environment = {"PATH": f"{Path(PYTHON).parent}:{os.environ['PATH']}", "PGPASSWORD": "s3cret"}

    def follow(self, section):
        for language, code in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
            code = re.sub("|".join(self.addresses), lambda found: self.addresses[found[0]], code)
            if language == "sh":
                yield from filter(None, map(self.run, code.splitlines()))
            else:
                head = code.partition("\n")[0]
                with (self.folder / head.split()[-1]).open("a" if "at the end" in head else "w") as file:
                    file.write(code)

    def run(self, line):
        if line.startswith("export "):
            name, _, value = line.removeprefix("export ").partition("=")
            self.environment[name] = KEY if "KEY" in name else value
        elif line.startswith("litellm "):
            self.proxy.close()
            workers, log = (
                2 if "--num_workers 2" in line else 1,
                f"{len(list(self.folder.glob('*.log')))}.log",
            )
            self.proxy.enter_context(
                litellm_proxy(self.folder, "config.yaml", workers, log, self.port, **self.environment)
            )
        else:
            options = {"cwd": self.folder, "env": os.environ | self.environment, "capture_output": True}
            done = subprocess.run(line, shell=True, input="y\n", text=True, timeout=600, **options)
            assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
            return done.stdout + done.stderr


def test_the_eight_steps(tmp_path, postgres):
    shutil.copytree(DATA, tmp_path / "data", ignore=shutil.ignore_patterns("raw"))
    url, metrics = postgres.new_database(), free_port()
    with ExitStack() as stack:
        models = stack.enter_context(LLMServer())
        models.script = model
        addresses = {f"http://localhost:800{n}": f"{models.url}/{n}" for n in range(1, 5)}
        addresses |= {"4000": str(free_port()), "9464": str(metrics)}
        addresses["postgresql://gar@localhost/gar"] = url.replace(":s3cret", "")
        reader = Reader(stack, tmp_path, addresses)
        steps = map(reader.follow, (DATA.parent / "docs" / "adopting.md").read_text().split("\n## "))

        def step():
            return list(next(steps))

        step(), step()
        assert pd.read_csv(tmp_path / "before" / "footprint.csv")["requests"].sum() == 600

        [collected] = step()
        assert "model-labelled" in collected and len(gar.read_log(tmp_path / "runs.jsonl")) > 450
        first_sample = len(models.calls)

        assert all("today" in said for said in step())
        assert gar.load(tmp_path / "router.gar").certificate.holds

        shadow, share = step()
        shadowed = Counter(body["model"] for body in models.bodies[first_sample:][:200])
        assert shadowed["llama-3.1-70b"] == pytest.approx(140, abs=35) and "would have" in shadow
        assert re.search(r"^routed +[12]?\d ", share, re.MULTILINE)

        step()
        *_, turns = step()
        assert turns.split() == ["chat-8b"] * 2
        eventually(lambda: metrics_at(metrics)["gar_requests_total"] == 602)

        [fitted] = step()
        assert "50.0 kg a month covers" in fitted

        before = len(models.calls)
        step()
        assert 200 < len(models.calls) - before < 200 + first_sample / 4
        found = eventually(lambda: (found := metrics_at(metrics))["gar_requests_total"] == 802 and found)
        assert next(steps, None) is None

    assert (found["gar_ceiling_budget_kg"], found["gar_ceiling_holds"]) == (50, 1)
    annual = pd.read_csv(tmp_path / "annual" / "footprint.csv")
    assert annual["requests"].sum() == 802 and set(annual["team"].dropna()) == set(TRAFFIC["team"])
    assert annual["carbon_kg"].sum() == pytest.approx(found["gar_ceiling_spent_kg"], rel=0.05)
    assert len(query(url, "SELECT DISTINCT router FROM gar_calls")) >= 2
    grams = dict(query(url, "SELECT arm, avg(carbon_g) FROM gar_calls GROUP BY arm"))
    assert grams["routed"] < 0.9 * grams["unrouted"]
    assert not any("Traceback" in log.read_text() for log in tmp_path.glob("*.log"))
