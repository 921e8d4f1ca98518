import asyncio
import json
import time

import httpx
import pytest
from grid_server import NO_ANSWER, GridServer
from serving_support import DATA, IMAGE, LISTED, TOOL, easy, hand_router, samples

import gar
from gar import GarError
from gar.esg import extract, propose
from gar.service import reports, server
from gar.service.app import create_app
from gar.traffic import Traffic

pytestmark = pytest.mark.anyio
PDF = (DATA / "example-report.pdf").read_bytes()


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


def connect(traffic=None, **options):
    transport = httpx.ASGITransport(create_app(traffic, **options))
    return httpx.AsyncClient(transport=transport, base_url="http://localhost:8000")


@pytest.fixture
def client():
    with Traffic(hand_router(latency_ms=2000)) as traffic:
        yield connect(traffic)


async def test_routes_and_feedback_add_up_in_the_metrics(client):
    easy = (await client.post("/route", json={"prompt": "easy"})).json()
    chat = {"messages": [{"role": "user", "content": "hopeless", "name": "x"}], "allowed_regions": ["DE"]}
    hopeless = (await client.post("/route", json=chat)).json()
    assert (easy["model"], easy["region"], easy["violated"]) == ("small", "FR", False)
    assert (easy["carbon_g"], easy["saving_g"]) == pytest.approx((0.04, 3.96))
    assert "least carbon" in easy["why"] and len(easy["candidates"]) == 4
    assert (hopeless["model"], hopeless["region"], hopeless["violated"]) == ("large", "DE", True)

    report = {"id": hopeless["id"], "output_tokens": 250, "latency_ms": 3000}
    assert (await client.post("/feedback", json=report)).json()["carbon_g"] == pytest.approx(1.0)
    assert (await client.post("/feedback", json=report)).status_code == 409
    assert (await client.post("/feedback", json=report | {"id": "other"})).status_code == 404
    expected = {"requests_total": 2, "violations_total": 1, "carbon_grams": 1.04, "saving_grams": 3.96}
    expected |= {"pending": 1, "late_total": 1, "latency_seconds_sum": 3, "lambda": 1}
    metrics = samples((await client.get("/metrics")).text)
    assert {name: metrics[f"gar_{name}"] for name in expected} == pytest.approx(expected)


async def test_dollars_stand_beside_carbon():
    client = connect(Traffic(hand_router(LISTED)))
    first, second = [(await client.post("/route", json={"prompt": "easy"})).json() for _ in range(2)]
    assert (first["cost_usd"], first["saving_usd"]) == pytest.approx((0.001, 0.009))
    reports = {"id": first["id"], "cost_usd": 0.003}, {"id": second["id"]}
    replies = [(await client.post("/feedback", json=one | {"output_tokens": 500})).json() for one in reports]
    assert [reply["saving_usd"] for reply in replies] == pytest.approx([0.002, 0.0045])
    expected = {"cost_usd": 0.0035, "cost_baseline_usd": 0.01, "saving_usd": 0.0065, "unpriced": 0}
    metrics = samples((await client.get("/metrics")).text)
    assert {name: metrics[f"gar_{name}"] for name in expected} == pytest.approx(expected)
    assert (await client.get("/health")).json()["router"]["totals"]["cost_usd"] == pytest.approx(0.0035)


async def test_requests_that_arrive_together_each_go_to_a_model_that_can_take_them():
    client = connect(Traffic(hand_router(LISTED)))
    screenshot = {"type": "tool_result", "content": [{"type": "image", "source": {}}]}
    demanding = [
        {"messages": easy(60_000)},
        {"messages": easy(1, IMAGE)},
        {"messages": easy(1, screenshot)},
        {"messages": [{"role": "user", "content": "easy", "images": ["AAAA"]}]},
        {"messages": [*easy(), {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}]},
        {"messages": easy(), "functions": [TOOL["function"]]},
        {"messages": easy(), "system": easy(60_000)[0]["content"]},
        {"messages": easy(), "max_completion_tokens": 9000},
        {"input": easy(1, {"type": "input_image", "file_id": "1"})},
        {"input": "easy", "instructions": "Be brief.", "max_output_tokens": 9000},
        {"prompt": "easy", "tools": [TOOL]},
        {"prompt": "easy", "max_tokens": 9000},
        {"prompt": "easy", "needs": ["images"]},
        {"prompt": "easy", "allowed_models": ["large"]},
    ]
    plain = [{"prompt": "easy", "messages": None}, {"input": "easy"}, {"messages": easy(), "tools": []}]
    replies = await asyncio.gather(*(client.post("/route", json=body) for body in demanding + plain))
    picks = [(reply.json()["model"], reply.json()["violated"], reply.json()["unserved"]) for reply in replies]
    assert picks == [("large", False, False)] * len(demanding) + [("small", False, False)] * len(plain)


async def test_the_reply_says_when_no_model_can_take_a_request():
    client = connect(traffic := Traffic(hand_router(LISTED)))
    reply = (await client.post("/route", json={"messages": easy(200_000)})).json()
    assert reply["violated"] and reply["unserved"] and "no model can take this request" in reply["why"]
    await client.post("/feedback", json={"id": reply["id"], "output_tokens": 0, "input_tokens": 0})
    assert (traffic.totals().summary()["carbon_g"], traffic.totals().cost_usd) == pytest.approx((0, 0))


async def test_a_bad_request_does_not_spoil_those_that_arrive_with_it(client):
    bodies = [{"prompt": "easy"}, {"prompt": "easy", "allowed_regions": ["PL"]}, {"prompt": "hard"}]
    easy, bad, hard = await asyncio.gather(*(client.post("/route", json=body) for body in bodies))
    assert (easy.json()["model"], bad.status_code, hard.json()["model"]) == ("small", 422, "large")
    assert samples((await client.get("/metrics")).text)["gar_requests_total"] == 2


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/route", "zebra", "Invalid JSON"),
        ("/route", '"zebra"', "should be an object"),
        ("/route", "[" * 5000, "Invalid JSON"),
        ("/route", "{}", "either prompt or messages"),
        ("/route", '{"prompt": "zebra", "messages": [{"content": "zebra"}]}', "either prompt or messages"),
        ("/route", '{"prompt": ["zebra"]}', "prompt: Input should be a valid string"),
        ("/route", '{"messages": ["zebra"]}', "messages.0"),
        ("/route", '{"messages": [{"text": "zebra"}]}', "No message has content"),
        ("/route", '{"messages": [{"content": {"zebra": 1}}]}', "messages.0.content"),
        ("/route", '{"prompt": "zebra", "allowed_region": ["DE"]}', "Did you mean 'allowed_regions'"),
        ("/route", '{"prompt": "zebra", "allowed_regions": []}', "This router has: DE, FR"),
        ("/route", json.dumps({"messages": [{"content": [{}] * 6000}] * 2}), "more than 10,000 parts"),
        (
            "/route",
            json.dumps({"input": [{"output": [{"content": [{}] * 10_000}]}]}),
            "more than 10,000 parts",
        ),
        ("/route", '{"prompt": "zebra", "input": "zebra"}', "either prompt or messages"),
        ("/route", '{"prompt": "zebra", "needs": ["imges"]}', "Did you mean 'images'"),
        ("/route", '{"prompt": "zebra", "allowed_models": ["other"]}', "It has: small, large"),
        ("/route", '{"prompt": "zebra", "tools": ["zebra"]}', "tools.0"),
        ("/route", '{"Is a zebra striped?": 1}', "not known"),
        ("/feedback", '{"id": "a", "output_tokens": 1, "cost_usd": -1}', "cost_usd"),
        ("/feedback", '{"id": "a"}', "output_tokens: Field required"),
        ("/feedback", '{"id": "a", "output_tokens": -1}', "output_tokens"),
        ("/feedback", '{"id": "a", "output_tokens": NaN}', "output_tokens"),
        ("/feedback", '{"id": "a", "output_tokens": true}', "output_tokens"),
        ("/esg/extract", "", "No PDF"),
        ("/esg/extract?extractor=rule", "%PDF-", "Did you mean 'rules'"),
        ("/esg/extract?year=12", "%PDF-", "Give a year"),
    ],
    ids=lambda value: value[:30],
)
async def test_a_bad_body_gets_its_cause_and_no_echo(client, path, body, message):
    reply = await client.post(path, content=body)
    assert reply.status_code == 422
    assert message in reply.json()["detail"] and "zebra" not in reply.text


@pytest.mark.parametrize(("path", "most"), [("/route", 5), ("/feedback", 1), ("/esg/extract", 3)])
@pytest.mark.parametrize("headers", [{}, {"Content-Length": str(10**9)}])
async def test_a_long_body_is_refused_before_its_end(client, monkeypatch, path, most, headers):
    monkeypatch.setattr(reports, "MAX_MB", 1)
    sent = []

    async def chunks():
        for n in range(20):
            sent.append(n)
            yield b" " * 10**6

    assert (await client.post(path, content=chunks(), headers=headers)).status_code == 413
    assert len(sent) == (0 if headers else most)


@pytest.mark.parametrize(
    ("token", "headers", "status"),
    [
        (None, {"Host": "127.0.0.1:8000"}, 200),
        (None, {"Host": "[::1]:8000"}, 200),
        (None, {"Origin": "http://localhost:8000"}, 200),
        (None, {"Origin": "http://localhost:3000"}, 403),
        (None, {"Origin": "null"}, 403),
        (None, {"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"}, 403),
        (None, {"Host": "localhost.example"}, 403),
        ("s3cret", {}, 401),
        ("s3cret", {"Authorization": "Bearer s3cre"}, 401),
        ("s3cret", {"Authorization": b"Bearer \xff"}, 401),
        ("s3cret", {"Authorization": "bearer s3cret", "Host": "gar.example"}, 200),
        ("s3cret", {"Authorization": "Bearer s3cret", "Origin": "https://page.example"}, 403),
    ],
)
async def test_who_may_call(token, headers, status):
    client = connect(token=token)
    assert (await client.get("/health", headers=headers)).status_code == status
    assert (await client.post("/esg/extract", headers=headers)).status_code == (
        422 if status == 200 else status
    )


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "gar.example"])
def test_another_address_needs_a_token(host, monkeypatch):
    monkeypatch.setattr(server, "_listen", lambda *_: pytest.fail("It got as far as the socket."))
    with pytest.raises(GarError, match="GAR_TOKEN"):
        server.run(None, host, 0, None, False)


async def test_with_no_router_the_rest_is_served():
    client = connect()
    assert (await client.get("/health")).json()["router"] is None
    assert (await client.get("/metrics")).status_code == 200
    assert "$ref" not in (await client.get("/openapi.json")).text
    reply = await client.post("/route", json={"prompt": "easy"})
    assert reply.status_code == 503 and "--router" in reply.text


async def test_the_grid_answers_while_its_provider_hangs(tmp_path, monkeypatch):
    with GridServer() as provider:
        provider.reply = NO_ANSWER
        for name, value in provider.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        with Traffic(hand_router(), live_grid=True) as traffic:
            while not provider.requests:
                time.sleep(0.01)
            germany = (await connect(traffic).get("/api/live-grid")).json()["regions"][0]
    assert (germany["intensity"]["value"], germany["price"], germany["problems"]) == (400, None, [])
    assert "intensity" in germany["pending"]


async def test_a_report_gives_the_commands_document(client):
    options = {"year": 2027, "baseline_g": 0.5}
    expected = propose(extract(PDF), **options).confirm("budget").to_dict()
    form = await client.post("/esg/extract", files={"file": PDF}, data=options | {"confirm": "budget"})
    raw = await client.post("/esg/extract", content=PDF, params=options | {"confirm": "budget"})
    assert form.json() == raw.json()
    assert (form.json()["findings"], form.json()["settings"]) == (expected["findings"], expected["settings"])
    assert form.json()["settings"]["ceiling_g"] == expected["budget"]["budget_g"]
    total = {"year": 2030, "baseline_kg": 80, "period": "week", "baseline_pue": 1.15, "confirm": "budget"}
    settings = (await client.post("/esg/extract", content=PDF, params=total)).json()["settings"]
    assert (settings["budget_kg"], settings["period"]) == (40, "week")
    assert "not a PDF" in (await client.post("/esg/extract", content=b"words")).json()["detail"]


async def test_the_rules_option_bars_claude(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "stand-in")
    reply = await connect(extractor="rules").post("/esg/extract?extractor=claude", content=PDF)
    assert reply.status_code == 403


async def test_routing_goes_on_while_the_queue_of_reports_is_full(client, monkeypatch):
    release = asyncio.Event()

    async def slow(*arguments, cancellable):
        await release.wait()
        return {}

    monkeypatch.setattr(reports.to_process, "run_sync", slow)
    uploads = [asyncio.create_task(client.post("/esg/extract", content=PDF)) for _ in range(5)]
    assert (await next(asyncio.as_completed(uploads))).status_code == 503
    assert (await client.post("/route", json={"prompt": "easy"})).status_code == 200
    release.set()
    assert sorted(reply.status_code for reply in await asyncio.gather(*uploads)) == [200] * 4 + [503]


async def test_a_report_that_takes_too_long_is_given_up(client, monkeypatch):
    monkeypatch.setitem(reports.READ_S, "rules", 0.001)
    assert (await client.post("/esg/extract", content=PDF)).status_code == 504


async def test_regions_that_bar_a_model_show_in_the_reply_the_metrics_and_the_status(monkeypatch):
    monkeypatch.setattr("gar.traffic.standing.REVIEW_S", 0)
    pool = gar.ModelPool.from_file(DATA / "example-pool.toml").with_models(
        {"llama-3.1-8b": {"regions": "FR"}}
    )
    client = connect(Traffic(gar.fit(gar.read_log(DATA / "example-log.csv"), pool)))
    body = {"prompt": "What is 48 plus 15?"}
    assert (await client.post("/route", json=body)).json()["certified"] is True
    for _ in range(5):
        reply = (await client.post("/route", json=body | {"allowed_regions": ["FR"]})).json()
    assert (reply["certified"], reply["certificate"]) == (False, "drifting") and "not allowed" in reply["why"]
    metrics = samples((await client.get("/metrics")).text)
    assert (metrics["gar_uncertified_total"], metrics["gar_certificate_holds"]) == (5, 0)
