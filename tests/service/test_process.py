"""`gar serve` as its users run it."""

import json
import resource
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection

import httpx
import pytest
from serving_support import DATA, samples, served

import gar
from gar.traffic import RouterFile, Traffic

pytestmark = pytest.mark.full


@pytest.fixture
def router(tmp_path):
    log, pool = gar.read_log(DATA / "example-log.csv"), gar.ModelPool.from_file(DATA / "example-pool.toml")
    gar.fit(log, pool, policy="budget").save(tmp_path / "router.gar")
    return tmp_path / "router.gar"


def post(connection, path, **body):
    connection.request("POST", path, json.dumps(body))
    reply = connection.getresponse()
    assert reply.status == 200
    return json.loads(reply.read())


def test_20000_requests_over_32_connections_are_counted_exactly_and_survive_a_kill(router, tmp_path):
    prompts = gar.read_queries(DATA / "example-queries.csv").prompt

    def client(url):
        counted = {}
        with closing(HTTPConnection(url.removeprefix("http://"), timeout=120)) as connection:
            for n in range(625):
                answer = post(connection, "/route", prompt=f"{prompts[n % len(prompts)]} zebra")
                if n % 5 == 0:
                    answer = post(connection, "/feedback", id=answer["id"], output_tokens=n)
                counted[answer["id"]] = answer["carbon_g"]
        return counted

    with served(tmp_path / "first", "--router", router) as (server, url), ThreadPoolExecutor(32) as threads:
        counted = {key: grams for one in threads.map(client, [url] * 32) for key, grams in one.items()}
        before = samples(httpx.get(f"{url}/metrics").text)
        server.kill()
    assert (len(counted), before["gar_requests_total"], before["gar_feedback_total"]) == (
        20_000,
        20_000,
        4000,
    )
    assert before["gar_carbon_grams"] == pytest.approx(sum(counted.values()), rel=1e-9)
    assert before["gar_carbon_grams"] <= 20_000 * before["gar_budget_grams"]

    with served(tmp_path / "second", "--router", router) as (_, url):
        assert samples(httpx.get(f"{url}/metrics").text) == before
        assert (
            httpx.post(f"{url}/feedback", json={"id": list(counted)[1], "output_tokens": 9}).status_code
            == 200
        )
        assert (
            httpx.post(f"{url}/feedback", json={"id": list(counted)[0], "output_tokens": 9}).status_code
            == 409
        )
    for name in ("first", "second", "router.gar.state"):
        assert b"zebra" not in (text := (tmp_path / name).read_bytes()) and b"Traceback" not in text


def test_a_token_a_report_and_a_second_server(router, tmp_path):
    with served(tmp_path / "log", "--router", router, GAR_TOKEN="s3cret") as (_, url):
        assert httpx.get(f"{url}/health").status_code == 401
        files, headers = (
            {"file": (DATA / "example-report.pdf").read_bytes()},
            {"Authorization": "Bearer s3cret"},
        )
        assert httpx.post(f"{url}/esg/extract", files=files, headers=headers, timeout=120).json()["findings"]
        port = url.rpartition(":")[2]
        command = [sys.executable, "-m", "gar", "serve", "--router", str(router), "--port", port]
        second = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (
            second.returncode == 1 and "Cannot listen" in second.stderr and "Traceback" not in second.stderr
        )


def test_a_client_that_never_finishes_its_request_loses_its_connection(router, tmp_path):
    head = "POST {} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000\r\n\r\n"
    starts = ["", "POST /route HTTP/1.1\r\nX: ", *map(head.format, ("/route", "/feedback", "/nowhere"))]

    def drip(start):
        heard, deadline = b"", time.monotonic() + 60
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=1) as line:
            line.sendall(start.encode())
            with suppress(ConnectionError):
                while time.monotonic() < deadline:
                    try:
                        if not (more := line.recv(9999)):
                            break
                        heard += more
                    except TimeoutError:
                        line.sendall(b"x" * bool(start))
        return heard[9:12] if time.monotonic() < deadline else "held"

    with served(tmp_path / "log", "--router", router) as (_, url), ThreadPoolExecutor(5) as threads:
        assert list(threads.map(drip, starts)) == [b"", b"", b"408", b"408", b"404"]
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize("earlier", [False, True])
def test_it_starts_on_a_full_disk_and_catches_up(router, earlier):
    if earlier:
        with Traffic(RouterFile(router)) as traffic:
            traffic.route(gar.Query(prompt="What is 2 plus 2?"))
    command = [sys.executable, "-m", "gar", "serve", "--router", str(router), "--port", "0"]
    full, free = (0, resource.RLIM_INFINITY), (resource.RLIM_INFINITY,) * 2  # No file may grow.
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, full),
    ) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if line.startswith("Serving on"))
            call = httpx.post(f"{url}/route", json={"prompt": "What is 2 plus 2?"}).json()
            assert (
                httpx.post(f"{url}/feedback", json={"id": call["id"], "output_tokens": 9}).status_code == 200
            )
            health = httpx.get(f"{url}/health").json()
            assert health["status"] == "degraded" and "cannot be written" in health["problems"][0]
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, free)
            next(line for line in server.stderr if "caught up" in line)
        finally:
            server.kill()
    with Traffic(RouterFile(router)) as traffic:
        assert (traffic.totals().requests, traffic.router.dispatcher.pacers[0].count) == (1 + earlier,) * 2
