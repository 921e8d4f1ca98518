"""Routers whose picks can be worked out by hand, and `gar serve` as a process."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy.exc import OperationalError

import gar
from gar import GARRouter, LinearCarbonEstimator, Log, ModelMetadata, ModelPool, Queries, Query
from gar.estimators import AccuracyEstimator, LatencyEstimator, LengthEstimator
from gar.grid import FixedGrid
from gar.traffic.sql.database import Database

DATA = Path(__file__).parents[1] / "data"
# 1,000 tokens take 1 Wh on the small model and 10 Wh on the large one, so they emit:
GRAMS = {("small", "DE"): 0.4, ("small", "FR"): 0.04, ("large", "DE"): 4.0, ("large", "FR"): 0.4}
POOL = ModelPool([ModelMetadata("small", 8, ("DE", "FR"), 3.6), ModelMetadata("large", 70, ("DE", "FR"), 36)])
# The small model holds 8,000 tokens of text. An answer of 1,000 costs $0.001 on it, and $0.01 on the large.
LISTED = POOL.with_models(
    {
        "small": {"context_tokens": 8000, "accepts": (), "usd_per_m_input": 0, "usd_per_m_output": 1},
        "large": {
            "context_tokens": 100_000,
            "accepts": ("images", "tools"),
            "usd_per_m_input": 0,
            "usd_per_m_output": 10,
        },
    }
)
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}


def easy(tokens=1, *parts):
    """A chat that the small model answers well, of about so many tokens."""
    text = ("easy " * tokens)[: 4 * tokens]
    return [{"role": "user", "content": [{"type": "text", "text": text}, *parts] if parts else text}]


class Constant(LatencyEstimator, LengthEstimator):
    """1,000 tokens, or 1,000 ms."""

    def fit(self, *data):
        return self

    def predict(self, queries):
        return np.full((len(queries), 2), 1000.0)


class ByWord(AccuracyEstimator):
    """The small model fails at a prompt that says "hard", and both do at "hopeless"."""

    def fit(self, *data):
        return self

    def predict(self, queries):
        if any("boom" in prompt for prompt in queries.prompt):
            raise RuntimeError(f"Cannot read {queries.prompt[0]}")
        return np.array(
            [[0.1, 0.2] if "hopeless" in p else [0.2 if "hard" in p else 0.8, 0.9] for p in queries.prompt]
        )


def hand_router(pool=POOL, **options):
    parts = pool, ByWord(POOL), Constant(POOL), LinearCarbonEstimator()
    options = {"custom_grid": {"DE": 400, "FR": 40}} | ({} if "policy" in options else {"tau": 0.5}) | options
    return GARRouter(*parts, length_estimator=Constant(POOL), **options)


BUDGET = {"policy": "budget", "budget_g": 1.0, "window": 10, "region_caps": {"FR": 0.5}}
ROUTERS = [
    BUDGET,
    BUDGET | {"window": None},
    {"policy": "primal-dual", "budget_g": 1.0},
    {"region_caps": {"FR": 0.3}},
    {"pool": LISTED, "baseline": "small", "max_cost": 4.0},
    {"pool": POOL.with_models({"large": {"usd_per_m_input": 1, "usd_per_m_output": 10}})},
    {},
]
QUERIES = [
    Query(prompt=["easy", "hard", "hopeless"][n % 3], allowed_regions=["DE"] if n % 4 == 0 else None)
    for n in range(30)
]


def effort_router(names=("gpt-5@low", "gpt-5@high"), like=None, efforts=("low", "high"), sizes=(70, 70)):
    """`hand_router`, with one model at two efforts in place of the small and the large."""
    pool = ModelPool(
        ModelMetadata(
            name, size, ("FR",), joules, params={"reasoning_effort": effort} if effort else {}, like=like
        )
        for name, effort, size, joules in zip(names, efforts, sizes, (3.6, 36), strict=True)
    )
    parts = pool, ByWord(pool), Constant(pool), LinearCarbonEstimator()
    return GARRouter(*parts, length_estimator=Constant(pool), custom_grid={"FR": 40}, tau=0.5)


def samples(text):
    """Prometheus's figures by name, summed over their labels."""
    found = {}
    for sample in (sample for family in text_string_to_metric_families(text) for sample in family.samples):
        found[sample.name] = found.get(sample.name, 0) + sample.value
    return found


def by_choice(traffic, count="requests"):
    """A count for each of the router's choices, in their order."""
    found = traffic.ledger.totals.by_choice()
    return [getattr(found.get((item.name, item.region)), count, 0) for item in traffic.router.choices.items]


def figures(traffic):
    """The totals, for JSON."""
    return traffic.totals()._asdict() | {"by_choice": by_choice(traffic)}


class Outage:
    """Every use of the ledger's database fails, until the block ends. With `disk`, so does the spool's."""

    def __init__(self, disk=False):
        self.plain, self.disk = Database._transaction, disk

    def __enter__(self):
        def transaction(database, write=False):
            if self.disk or "spool" not in Path(database.url.database).name:
                raise OperationalError(None, None, OSError("it is down"))
            return self.plain(database, write)

        Database._transaction = transaction

    def __exit__(self, *error):
        Database._transaction = self.plain


def crash(traffic):
    """End as a killed process does, once its last reply has gone out."""
    traffic.store.sync()
    traffic.store.sync = lambda: None
    traffic.close()


@contextmanager
def process(command, log, ready, **environment):
    """A running command, and the match of `ready` in what it prints."""
    with open(log, "w") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment)
    try:
        deadline = time.monotonic() + 180
        while not (found := re.search(ready, log.read_text())):
            assert child.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield child, found
    finally:
        child.terminate()
        child.wait(60)


@contextmanager
def served(log, *options, **environment):
    """`gar serve` on a free port: the process and its URL."""
    command = [sys.executable, "-m", "gar", "serve", "--port", "0", *map(str, options)]
    with process(command, log, r"Serving on (\S+)\n", **environment) as (child, found):
        yield child, found[1]


RIGHT, WRONG = "The answer is 42.", "Sorry, I cannot tell."
SUM = "What is 17 plus 25? Give the sum."
# For `LLMServer.answers`.
ANSWERS = {"right": (RIGHT, 100, -0.1), "wrong": (WRONG, 100, -1.2), "runaway": ("Well, " * 9, 8000, -1.2)}
# 100 tokens emit 0.04 g on the small model in DE, 0.4 g on the large and 0.6 g on the spare.
CASCADE_POOL = ModelPool(
    ModelMetadata(name, size, ("DE", "FR"), joules, usd_per_m_input=0, usd_per_m_output=usd)
    for name, size, joules, usd in (("small", 8, 3.6, 1), ("large", 70, 36, 10), ("spare", 60, 54, 15))
)


def cascade_log(n=600):
    """The small model is right on 7 in 10, and says so when it is not. One of its answers in 20 runs away."""
    rng = np.random.default_rng(0)
    luck, tokens = rng.random((n, 3)), rng.integers(90, 111, (n, 3)).astype(float)
    correct = luck < [0.7, 0.97, 0.93]
    tokens[luck[:, 0] > 0.95, 0] = 8000
    confidence = np.full((n, 3), np.nan)
    confidence[:, 0] = np.where(correct[:, 0], 0.9, 0.3) + rng.uniform(-0.05, 0.05, n)
    prompts = [f"What is {a} plus {b}? Give the sum." for a, b in rng.integers(10, 40, (n, 2))]
    response = np.where(correct, RIGHT, WRONG).astype(object)
    outcomes = correct.astype(float), tokens, tokens * 5, np.full((n, 3), np.nan)
    queries = Queries(n, prompt=np.array(prompts, dtype=object))
    return Log(queries, tuple(CASCADE_POOL.names), *outcomes, response=response, confidence=confidence)


@cache
def _fitted():
    grid = FixedGrid({"DE": 400, "FR": 40})
    return gar.fit(cascade_log(), CASCADE_POOL, policy="cascade", grid=grid, keep=0.99)


def cascade_router():
    """It asks the small model under a cap, and then the large one if the answer is wrong or cut."""
    return _fitted().replace()
