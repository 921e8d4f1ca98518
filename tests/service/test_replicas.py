"""Replicas of `gar serve` on a real PostgreSQL, through kills, outages and refits."""

import json
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPException

import httpx
import numpy as np
import pytest
from postgres import query
from serving_support import DATA, samples, served

import gar

pytestmark = pytest.mark.full

BUDGET_G = 0.004
LOG, POOL = gar.read_log(DATA / "example-log.csv"), gar.ModelPool.from_file(DATA / "example-pool.toml")


class Fleet:
    """Three replicas, each with its own disk, and clients that send each answer's size to another replica."""

    def __init__(self, stack, folder, url):
        self.stack, self.folder, self.url = stack, folder, url
        self.fit(LOG)
        self.processes, self.urls, self.starts = {}, {}, 0
        self.routed, self.fed, self.statuses = set(), set(), Counter()
        self.unanswered, self.done = [], threading.Event()
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(self.start, range(3)))

    def fit(self, log):
        gar.fit(log, POOL, budget_g=BUDGET_G, window=None).save(self.folder / "router.gar")

    def start(self, n):
        options = "--router", self.folder / "router.gar", "--state", self.url, "--saved-grid"
        log = self.folder / f"{n}-{time.time_ns()}.log"
        self.processes[n], self.urls[n] = self.stack.enter_context(
            served(log, *options, GAR_SPOOL_DIR=str(self.folder / f"disk-{n}"))
        )

    def kill(self, n):
        self.processes[n].kill()
        del self.urls[n]

    def client(self, seed, count, pause_s=0.0):
        rng, connections = np.random.default_rng(seed), {}

        def post(path, **body):
            while True:
                urls = list(self.urls.values())
                url = urls[rng.integers(len(urls))]
                connection = connections.setdefault(
                    url, HTTPConnection(url.removeprefix("http://"), timeout=60)
                )
                try:
                    connection.request("POST", path, json.dumps(body))
                    reply = connection.getresponse()
                    self.statuses[path, reply.status] += 1
                    return reply.status, json.loads(reply.read())
                except (OSError, HTTPException):
                    connection.close()
                    self.unanswered.append(path)

        for row in rng.integers(len(LOG), size=count):
            if self.done.wait(pause_s):
                break
            _, pick = post("/route", prompt=f"{LOG.queries.prompt[row]} zebra")
            self.routed.add(pick["id"])
            tokens = 1.3 * np.nan_to_num(LOG.output_tokens[row, LOG.models.index(pick["model"])], nan=100)
            if post("/feedback", id=pick["id"], output_tokens=tokens)[0] != 404:
                self.fed.add(pick["id"])
        for connection in connections.values():
            connection.close()

    def health(self):
        return [httpx.get(f"{url}/health", timeout=60).json() for url in self.urls.values()]

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not all(map(condition, found := self.health())):
            assert time.monotonic() < deadline, found
            time.sleep(0.2)

    def rows(self):
        return dict(query(self.url, "SELECT id, status FROM gar_calls"))

    def assert_agreed(self, requests, within=0.01):
        [(carbon_g,)] = query(self.url, "SELECT sum(carbon_g) FROM gar_calls")
        for url in self.urls.values():
            metrics = samples(httpx.get(f"{url}/metrics").text)
            assert (metrics["gar_requests_total"], metrics["gar_carbon_grams"]) == (
                requests,
                pytest.approx(carbon_g),
            )
        assert carbon_g == pytest.approx(requests * BUDGET_G, rel=within)
        print(
            f"{requests:,} requests spent {carbon_g / requests / BUDGET_G:.2%} of the budget. {self.statuses}"
        )
        for log in self.folder.glob("*.log"):
            assert not any(word in log.read_text() for word in ("Traceback", "s3cret", "zebra"))


@pytest.fixture
def fleet(postgres, tmp_path):
    with ExitStack() as stack:
        yield Fleet(stack, tmp_path, postgres.new_database())


def test_30000_requests_are_counted_exactly_and_keep_the_budget_through_a_refit(fleet):
    before = fleet.health()[0]["router"]["id"]
    with ThreadPoolExecutor(60) as threads:
        clients = threads.map(fleet.client, range(60), [500] * 60)
        fleet.fit(LOG[100:])
        list(clients)
    assert fleet.statuses == {("/route", 200): 30_000, ("/feedback", 200): 30_000} and not fleet.unanswered
    assert fleet.rows() == dict.fromkeys(fleet.routed, "reported")
    assert before not in [health["router"]["id"] for health in fleet.health()]
    assert len(query(fleet.url, "SELECT DISTINCT router FROM gar_calls")) == 2
    fleet.assert_agreed(30_000)


def test_no_request_is_missing_after_kills_and_outages(fleet, postgres):
    def down(health):
        return health["status"] == "degraded" and "cannot be written" in str(health["problems"])

    def caught_up(health):
        return health["router"]["state_saved"] and "kept_feedback" not in health["router"]

    def routes_for(seconds):
        before = len(fleet.routed)
        time.sleep(seconds)
        assert len(fleet.routed) > before

    with ThreadPoolExecutor(12) as threads:
        clients = threads.map(fleet.client, range(12), [10**5] * 12, [0.03] * 12)
        try:
            routes_for(2)
            fleet.kill(0)  # It never comes back, and nor does its disk.
            routes_for(1)
            postgres.stop()
            fleet.until(down)
            routes_for(10)
            fleet.kill(1)
            fleet.start(1)
            routes_for(20)
            fleet.until(down)
            postgres.start()
            fleet.until(caught_up)
            postgres.signal(signal.SIGSTOP)
            fleet.until(down)
            routes_for(3)
            postgres.signal(signal.SIGCONT)
            fleet.until(caught_up)
            routes_for(10)
        finally:
            fleet.done.set()
        list(clients)
    fleet.until(caught_up)
    rows = fleet.rows()
    # A request that a killed replica had committed, and not yet answered, is there too.
    assert fleet.routed <= rows.keys() and len(rows) - len(fleet.routed) <= fleet.unanswered.count("/route")
    assert fleet.fed == fleet.routed and {status for path, status in fleet.statuses if path == "/route"} == {
        200
    }
    assert {rows[call] for call in fleet.routed} == {"reported"}
    fleet.assert_agreed(len(rows), within=0.03)  # It may not have repaid all that late feedback showed.
