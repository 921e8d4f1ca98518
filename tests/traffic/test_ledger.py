"""The ledger in its database. Each test runs on SQLite, and in `make test-full` on PostgreSQL too."""

import asyncio
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from serving_support import (
    BUDGET,
    LISTED,
    POOL,
    QUERIES,
    ROUTERS,
    ByWord,
    Constant,
    Outage,
    by_choice,
    crash,
    hand_router,
    samples,
)
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

import gar
from gar import GarError, Query
from gar.service.metrics import exposition
from gar.traffic import AlreadyReported, RouterFile, Traffic, health, ledger
from gar.traffic.accounts import Entry
from gar.traffic.sql import copying, spool, store, tables
from gar.traffic.sql.connection import engine_for, url_of
from gar.traffic.sql.database import Database

FIXTURES = Path(__file__).parents[1] / "fixtures"
EASY, HARD = Query(prompt="easy"), Query(prompt="hard")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.full)])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'ledger.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def start(url, monkeypatch):
    """Starts a replica, which talks to the database only when a test says so."""
    monkeypatch.setattr(store, "POLL_S", 60)
    monkeypatch.setattr(store, "RETRY_S", 60)
    monkeypatch.setattr(spool, "LOOK_S", 0)
    with ExitStack() as stack:
        yield lambda make=hand_router, **options: stack.enter_context(Traffic(make(**options), url))


def sync(*replicas):
    for traffic in replicas * 2:
        traffic.store.sync()


def report(traffic, call_id, tokens):
    """As the service does."""
    asyncio.run(traffic.synced([call_id]))
    return traffic.settle(call_id, tokens)


def stored(url, *columns):
    with engine_for(url_of(url)).connect() as sql:
        return sql.execute(select(*columns).select_from(tables.calls)).all()


def drive(traffic):
    """Route in batches, retry some, and report on every other request. Gives the ids of the rest."""
    ids = []
    for first in range(0, 30, 6):
        ids += [routed.id for routed in traffic.route_many(QUERIES[first : first + 6])]
        for n in range(first, first + 6, 2):
            traffic.settle(ids[n], 100 * n, latency_ms=n, cost_usd=0.002 if n % 4 else None)
        traffic.reroute(ids[first + 1], QUERIES[first + 1], [True, False, True, False])
    return ids[1::2]


def books(traffic):
    state = traffic.router.dispatcher.state()
    numbers = [np.ravel(value) for part in state.values() for value in part.values()]
    return np.concatenate([*numbers, traffic.totals(), by_choice(traffic)]).tolist()


def test_an_entry_is_a_row():
    assert Entry._fields == tuple(tables.calls.c.keys())


@pytest.mark.parametrize("options", ROUTERS)
@pytest.mark.parametrize("end", [Traffic.close, crash])
def test_a_restart_changes_nothing(start, options, end):
    unbroken, first = Traffic(hand_router(**options)), start(**options)
    waiting = drive(unbroken)[-1], drive(first)[-1]
    end(first)
    for traffic, request_id in zip((unbroken, second := start(**options)), waiting, strict=True):
        report(traffic, request_id, 7000)
        drive(traffic)
    assert books(second) == pytest.approx(books(unbroken), rel=1e-9)


def test_threads_on_three_replicas_keep_one_exact_set_of_books(start, url):
    replicas = [start(**BUDGET) for _ in range(3)]

    def serve(n):
        first, second = replicas[n % 3], replicas[n // 3 % 3]
        sent = first.route(QUERIES[n % 30])
        first.store.sync()
        grams = report(second, sent.id, 700).carbon_g
        second.store.sync()
        return grams

    with ThreadPoolExecutor(6) as threads:
        grams = sum(threads.map(serve, range(90)))
    sync(*replicas)
    assert stored(url, func.count(), func.sum(tables.calls.c.carbon_g)) == [(90, pytest.approx(grams))]
    for traffic in replicas:
        caps, pacer = traffic.router.dispatcher.controllers
        assert (pacer.count, caps.count, traffic.totals().reported) == (90, 90, 90)
        assert (pacer.spent, traffic.totals().carbon_g) == pytest.approx((grams, grams))


def test_one_replica_makes_up_for_what_another_has_spent(start):
    busy, quiet = (start(policy="budget", budget_g=0.5, window=None) for _ in range(2))
    assert quiet.route(HARD).model.name == "large"
    for sent in busy.route_many([HARD] * 20):
        busy.settle(sent.id, 20_000)
    sync(busy, quiet)
    assert quiet.route(HARD).model.name == "small"


def test_replicas_share_the_limit_on_the_bill(start):
    saver, spender = (start(pool=LISTED, max_cost=0.6) for _ in range(2))
    saver.route(EASY)  # It saves $0.005, and the large model takes $0.004 more than a request earns.
    sync(saver, spender)
    assert spender.route(HARD).model.name == "large"
    sync(spender, saver)
    assert saver.route(HARD).model.name == "small"


def test_the_first_feedback_to_reach_the_database_stands(start):
    one, other = start(**BUDGET), start(**BUDGET)
    sent = one.route(EASY)
    sync(one)
    report(other, sent.id, 2000), one.settle(sent.id, 9000)
    sync(other, one)
    assert one.store.was_outdone(sent.id) and not other.store.was_outdone(sent.id)
    for traffic in (one, other):
        grams = traffic.totals().carbon_g, traffic.router.dispatcher.pacers[0].spent
        assert grams == pytest.approx((2 * sent.carbon_g,) * 2) and traffic.totals().reported == 1
        with pytest.raises(AlreadyReported):
            traffic.settle(sent.id, 1)


def test_a_commit_whose_answer_was_lost_counts_once(start, monkeypatch):
    def save(database, *given, plain=Database.save):
        monkeypatch.setattr(Database, "save", plain)
        plain(database, *given)
        raise OperationalError(None, None, OSError("the line dropped"))

    traffic = start(**BUDGET)
    drive(traffic)
    before = books(traffic)
    monkeypatch.setattr(Database, "save", save)
    sync(traffic)
    assert books(traffic) == pytest.approx(before) and start().totals().requests == 30


@pytest.mark.parametrize("disk", [False, True])
def test_an_outage_stops_nothing_and_is_caught_up_with(start, url, caplog, disk):
    traffic, other, unbroken = start(**BUDGET), start(**BUDGET), Traffic(hand_router(**BUDGET))
    with Outage(disk):
        for _ in range(2):
            drive(traffic), drive(unbroken)
            sync(traffic)
        [problem] = health(traffic)["problems"]
        assert "it is down" in problem and ("wait in memory" in problem) == disk and "s3cret" not in problem
        assert samples(exposition(traffic).decode())["gar_ledger_up"] == 0
    assert caplog.text.count("cannot be written: it is down. Routing") == 1
    sync(traffic, other)
    assert health(traffic)["status"] == "ok" and stored(url, func.count()) == [(60,)]
    assert books(traffic) == pytest.approx(books(unbroken))
    assert other.totals() == pytest.approx(unbroken.totals())


def test_what_a_replica_routed_in_an_outage_outlives_it(start, url):
    with Outage():
        killed = start(**BUDGET)
        sent = killed.route_many(QUERIES)
        asyncio.run(killed.synced())
        killed.store.close = lambda: None
    heir = start(**BUDGET)
    report(heir, sent[0].id, 1000)
    assert (heir.totals().requests, heir.router.dispatcher.pacers[0].count) == (30, 30)


def test_a_replica_that_starts_in_an_outage_takes_up_the_budget_after_it(start):
    first = start(**BUDGET)
    first.route_many(QUERIES)
    first.close()
    with Outage():
        second = start(**BUDGET)
        second.route_many(QUERIES[:5])
    sync(second)
    pacer = second.router.dispatcher.pacers[0]
    assert (pacer.count, pacer.spent) == (35, pytest.approx(second.totals().carbon_g))


def test_with_no_disk_at_all_memory_is_bounded_and_the_sums_are_whole(start, url, monkeypatch):
    monkeypatch.setattr(store, "MAX_UNSAVED", 40)
    traffic = start(**BUDGET)
    with Outage(disk=True):
        for _ in range(10):
            traffic.route_many(QUERIES[:15])
            sync(traffic)
        assert len(traffic.ledger.unsaved) < 70
    before = books(traffic)
    sync(traffic)
    assert books(traffic) == pytest.approx(before) and start().totals().requests == 150
    sums = func.sum(tables.calls.c.requests), func.sum(tables.calls.c.carbon_g)
    assert stored(url, *sums) == [(150, pytest.approx(traffic.totals().carbon_g))]


def test_a_long_window_is_saved_now_and_then_and_the_rest_is_made_up_for(start):
    first = start(policy="budget", budget_g=1.0, window=200_000)
    for _ in range(3):
        first.route_many(QUERIES)
        first.store.sync()
    assert first.store._database.checkpoint()["controllers"]["pacer"]["state"]["count"] == 30
    crash(first)
    pacer = start(policy="budget", budget_g=1.0, window=200_000).router.dispatcher.pacers[0]
    assert (pacer.count, pacer.spent) == (90, pytest.approx(first.totals().carbon_g))


def test_feedback_is_taken_for_a_call_that_has_left_memory(start, monkeypatch):
    monkeypatch.setattr(ledger, "REMEMBERED", 5)
    traffic = start()
    first = traffic.route_many(QUERIES)[0]
    assert report(traffic, first.id, 1000).carbon_g == pytest.approx(first.carbon_g)
    assert traffic.totals().expired == 0


def test_no_callers_text_can_stop_the_ledger_and_no_prompt_or_session_is_in_it(start, url):
    traffic, odd = start(), "a\0b\ud800'); DROP TABLE gar_calls; --" + "x" * 1000
    traffic.route(Query(prompt="easy zebra", dataset=odd, session_id="zebra@example.com"), team=odd)
    traffic.pass_by((odd, odd), None, Query(dataset=odd, session_id=odd), odd)
    sync(traffic)
    [(dataset, team)] = set(stored(url, tables.calls.c.dataset, tables.calls.c.team))
    assert not traffic.store.problem
    assert dataset == team and team.startswith("a?b?'); DROP") and len(team) == 200
    with engine_for(url_of(url)).connect() as sql:
        dump = [sql.execute(select(table)).all() for table in tables.metadata.sorted_tables]
    assert all(dump) and "zebra" not in str(dump)


def without_small(**options):
    pool = gar.ModelPool([gar.ModelMetadata("tiny", 1, ("DE", "FR"), 0.36), POOL["large"]])
    parts = pool, ByWord(pool), Constant(pool), gar.LinearCarbonEstimator()
    return gar.GARRouter(*parts, length_estimator=Constant(pool), **options)


@pytest.mark.parametrize(
    ("options", "spending_goes_on"),
    [
        (BUDGET | {"latency_ms": 5000}, True),
        (BUDGET | {"region_caps": {}, "pue": 2.0, "baseline": "small"}, True),
        (BUDGET | {"make": without_small}, True),
        (BUDGET | {"budget_g": 2.0}, False),
        (BUDGET | {"window": None}, False),
    ],
)
def test_a_refitted_router_keeps_the_books(start, options, spending_goes_on, caplog):
    first = start(**BUDGET)
    first.route_many(QUERIES)
    sent = first.route(Query(prompt="easy", allowed_models=["small"]))
    first.close()
    second = start(**options)
    assert second.totals() == pytest.approx(first.totals()) and sent.model.name == "small"
    assert second.router.dispatcher.pacers[0].count == 31 * spending_goes_on
    assert spending_goes_on or "starts anew" in caplog.text
    assert report(second, sent.id, 3000).carbon_g == pytest.approx(3 * sent.carbon_g)
    assert samples(exposition(second).decode())["gar_requests_total"] == 31


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("mysql://gar:s3cret@127.0.0.1:9/books", "Write it as sqlite:///ledger.db"),
        ("postgresql://gar:s3cret@127.0.0.1:port/books", "Write it as sqlite:///ledger.db"),
        ("sqlite://ledger.db", "Write it as sqlite:///ledger.db"),
        ("postgresql:/gar:s3cret@127.0.0.1/books", "Write it as"),
        ("postgresql://gar:a@s3cret@127.0.0.1:9/books", "Write it as"),
        ("host=127.0.0.1 password=s3cret", "Write it as"),
        ("", "Write it as"),
        (".", "Cannot write"),
    ],
)
def test_a_ledger_that_cannot_be_meant_is_refused(state, message):
    with pytest.raises(GarError, match=message) as refusal:
        Traffic(hand_router(), state)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.full
@pytest.mark.parametrize(
    ("wrong", "message"), [(("s3cret", "guess"), "password"), (("/postgres", "/no"), "exist")]
)
def test_a_wrong_password_or_database_is_no_outage(postgres, wrong, message):
    with pytest.raises(GarError, match=message):
        Traffic(hand_router(), "/".join(postgres.url().rsplit("/", 1)).replace(*wrong))


def test_a_newer_or_a_damaged_ledger_is_refused(tmp_path):
    Traffic(hand_router(), path := tmp_path / "ledger.db").close()
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("UPDATE gar_books SET value = '4' WHERE key = 'version'")
    with pytest.raises(GarError, match="newer GAR"):
        Traffic(hand_router(), path)
    path.write_bytes(path.read_bytes()[:100] + b"x" * 9000)
    with pytest.raises(GarError, match="malformed"):
        Traffic(hand_router(), path)


def old_files(tmp_path, name):
    router = shutil.copy(FIXTURES / f"{name}.gar", tmp_path / "router.gar")
    return router, shutil.copy(FIXTURES / f"{name}.state", tmp_path / "router.gar.state")


@pytest.mark.parametrize("name", ["v1/budget-yearly", "v1/price-capped", "v2/cascade"])
def test_a_state_file_beside_the_router_moves_into_a_new_ledger_once(tmp_path, url, name):
    folder, _, stem = name.partition("/")
    expected = json.loads((FIXTURES / folder / "expected.json").read_text())[stem]["service"]
    router, state = old_files(tmp_path, name)
    for _ in range(2):
        with Traffic(RouterFile(router), url) as traffic:
            metrics = samples(exposition(traffic).decode())
        assert {key: metrics[key] for key in expected["metrics"]} == pytest.approx(expected["metrics"])
        assert Path(f"{state}.old").read_bytes() == (FIXTURES / f"{name}.state").read_bytes()
        assert not state.exists()
        for controller, figures in expected.get("controllers", {}).items():
            for key, value in traffic.router.dispatcher.state()[controller].items():
                assert value == pytest.approx(figures[key])
    sums = func.sum(tables.calls.c.requests), func.sum(tables.calls.c.carbon_g)
    assert stored(url, *sums) == [(metrics["gar_requests_total"], pytest.approx(metrics["gar_carbon_grams"]))]
    with Traffic(RouterFile(router), url) as traffic:
        for call_id, carbon_g in expected["late_feedback"].items():
            assert report(traffic, call_id, 300).carbon_g == pytest.approx(carbon_g)
        with pytest.raises(AlreadyReported):
            report(traffic, expected["reported"], 300)


def test_a_state_file_opens_under_a_refitted_router_and_after_a_failed_try(tmp_path):
    router, state = old_files(tmp_path, "v1/budget-yearly")
    with Traffic(old := gar.load(router), shutil.copy(state, tmp_path / "copy")) as traffic:
        expected = traffic.totals(), traffic.router.dispatcher.pacers[0].spent
    refitted = hand_router(policy="budget", budget_g=old.policy.budget_g, window=None)
    with Outage():
        crash(Traffic(refitted, state))
        late = Traffic(refitted, state)
    crash(late)
    with Traffic(refitted, state) as traffic:
        assert traffic.totals() == pytest.approx(expected[0])
        assert traffic.router.dispatcher.pacers[0].spent == pytest.approx(expected[1])


def test_a_migrated_call_of_a_model_that_has_gone_is_scaled_and_the_sums_are_on_one_row(tmp_path):
    router, state = old_files(tmp_path, "v1/budget")
    late = json.loads((FIXTURES / "v1" / "expected.json").read_text())["budget"]["service"]["late_feedback"]
    with Traffic(without_small(), state) as traffic:
        small = [call_id for call_id in late if traffic.ledger.pending(call_id).model == "small"]
        assert small and [report(traffic, one, 300)[0] for one in small] == pytest.approx(
            [late[one] for one in small]
        )
    rows = stored(state, *(tables.calls.c[name] for name in ("status", "requests", "carbon_g")))
    assert all(bool(requests) == bool(grams) for _, requests, grams in rows)


def test_each_replicas_state_file_is_added(tmp_path, url):
    for name in ("budget", "budget-yearly"):
        (folder := tmp_path / name).mkdir()
        with Traffic(RouterFile(old_files(folder, f"v1/{name}")[0]), url) as traffic:
            requests = traffic.totals().requests
    assert requests == 48


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text[:50],
        lambda text: text.replace('"by_choice":[', '"by_choice":[1,'),
        lambda text: text + '["reported","nobody",0,1,1,null,null]\n',
        lambda text: text + "junk\n",
        lambda text: "query_id,model\n",
    ],
)
def test_a_damaged_state_file_is_refused_and_kept(tmp_path, change):
    router, state = old_files(tmp_path, "v1/budget")
    state.write_text(text := change(state.read_text()))
    with pytest.raises(GarError, match="damaged, or is not a GAR ledger"):
        Traffic(RouterFile(router))
    assert state.read_text() == text


def test_a_line_that_a_crash_cut_short_is_left_out(tmp_path):
    router, state = old_files(tmp_path, "v1/budget")
    state.write_text(state.read_text() + '["sent","a",0,1,0.')
    with Traffic(RouterFile(router)) as traffic:
        assert traffic.totals().requests == 24


def test_a_ledger_is_copied_whole_and_again_only_for_what_is_new(tmp_path, url, start, monkeypatch):
    monkeypatch.setattr(copying, "PORTION", 7)
    with Traffic(hand_router(**BUDGET), old := tmp_path / "old.db") as traffic:
        waiting = drive(traffic)[-1]
        traffic.route_many([Query(prompt="hard", session_id=str(n)) for n in range(40)])
    assert copying.copy_ledger(old, url) == 70
    assert (
        books(new := start(**BUDGET)) == pytest.approx(books(traffic))
        and len(stored(url, tables.calls.c.id)) == 70
    )
    asyncio.run(new.synced(names=map(str, range(40))))
    assert all(new.ledger.pins.get(str(n)) == traffic.ledger.pins.get(str(n)) for n in range(40))
    with Traffic(hand_router(**BUDGET), old) as traffic:
        report(traffic, waiting, 9000), traffic.route(EASY)
    assert copying.copy_ledger(old, url) == 71
    sync(new)
    assert new.totals() == pytest.approx(traffic.totals())
    with pytest.raises(GarError, match="no ledger at"):
        copying.copy_ledger(tmp_path / "none.db", url)
