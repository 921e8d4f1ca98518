"""Queries with a deadline, through Python, the command line and the service."""

import csv
import io
import json
import time
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from builders import POLICY_OPTIONS, make_log, make_pool, make_router, noisy_backtest, query, router_for
from cli_support import FIXTURES
from grid_server import Clock, GridServer, Reply
from serving_support import hand_router

import gar
from gar import GarError
from gar.cli import main
from gar.grid import LiveGrid, Series, TraceGrid
from gar.policies import Choices, Price
from gar.replay import replay
from gar.service.bodies import RouteBody, parse
from gar.traffic import Traffic

HOUR, DAY = 3600, 86400
START = datetime(2024, 6, 1, tzinfo=UTC).timestamp()
NOW = START + 10 * DAY + 6 * HOUR
NOON = NOW + 6 * HOUR
HOURS = np.arange(20 * 24)
SUNNY = np.where(HOURS % 24 == 12, 100.0, np.where(HOURS % 24 == 9, 500, 1000))
WINDY = np.where(HOURS % 24 == 2, 50.0, 800)


def trace(**values):
    starts = START + HOUR * HOURS
    return TraceGrid({zone: Series(starts, starts + HOUR, one) for zone, one in values.items()})


def router(grid=None, pool=None, **options):
    return make_router(pool, tau=0.4, L=1e9, **options).replace(grid=grid or trace(DE=SUNNY))


def seconds(picks):
    return np.array([start.timestamp() for start in picks["start"]])


def batch(n, wait=DAY, now=NOW):
    chances = np.random.default_rng(0).uniform(0.5, 1, (n, 3))
    return [query(p, timestamp=now, deadline=now + wait) for p in chances]


@pytest.mark.parametrize(("hours", "wait", "grams"), [(24, 6, 0.01), (5, 3, 0.05), (1e6, 6, 0.01)])
def test_a_query_starts_in_the_cleanest_hour_before_its_deadline(hours, wait, grams):
    decision = router().decide(query(timestamp=NOW, deadline=NOW + hours * HOUR))
    assert (decision.start.timestamp() - NOW) // HOUR == wait
    assert (decision.carbon_g, decision.waiting_saves_g) == pytest.approx((grams, 0.1 - grams))
    assert decision.baseline_g == pytest.approx(0.8)  # today's model does not wait


def test_the_reason_for_a_pick_counts_the_wait():
    summary = router().explain(query(timestamp=NOW, deadline=NOW + 24 * HOUR)).summary
    assert "(10.0 mg against 80.0 mg)" in summary and "after a wait of 6" in summary


def test_the_region_is_picked_together_with_the_hour():
    both = router(trace(DE=SUNNY, FR=WINDY), make_pool().placed("DE", "FR"))
    picks = both.route_many([query(timestamp=NOW, deadline=NOW + h * HOUR) for h in (0, 12, 24)])
    assert list(zip(picks["region"], picks["start"].dt.hour, strict=True)) == [
        ("FR", 6),
        ("DE", 12),
        ("FR", 2),
    ]


@pytest.mark.parametrize("deadline", [None, NOW - DAY, NOW, NOW + 30, NOW + HOUR])
def test_with_no_deadline_or_no_time_to_wait_it_starts_now(deadline):
    picks = router().route_many([query(timestamp=NOW, deadline=deadline), *batch(1)])
    assert seconds(picks)[0] == NOW and picks["carbon_g"][0] == pytest.approx(0.1)


def test_without_deadlines_there_is_no_start():
    assert "start" not in router().route_many([query(timestamp=NOW)])
    first, second = router().decide_many([query(), *batch(1)])
    assert first.start is None and second.start is not None
    assert first.carbon_g == router().decide(query()).carbon_g


@pytest.mark.parametrize(("ms", "margin"), [(100, 60), (600_000, 1800), (3_600_000, 3 * HOUR)])
def test_the_start_leaves_time_for_three_of_the_slowest_calls(ms, margin):
    queries = [query(ms=(1, 1, ms), timestamp=NOW, deadline=NOON + HOUR)] * 200
    assert seconds(router().route_many(queries)).max() <= NOON + HOUR - margin


@pytest.mark.parametrize("grid", [trace(DE=np.full(len(HOURS), 333.3)), gar.grid.FixedGrid()])
def test_on_a_flat_grid_nothing_waits(grid):
    assert (seconds(router(grid).route_many(batch(20, 30 * DAY))) == NOW).all()


def test_what_the_trace_holds_after_now_changes_no_start():
    rng = np.random.default_rng(0)
    values, later = SUNNY * rng.uniform(0.5, 2, len(HOURS)), START + HOUR * HOURS > NOW
    changed = np.where(later, rng.uniform(0, 900, len(HOURS)), values)
    cut = TraceGrid({"DE": Series(*np.array(trace(DE=values).series["DE"])[:, ~later])})
    queries = batch(5) + batch(5, 9 * DAY, NOW + 1234)
    first, *others = (router(g).route_many(queries) for g in (trace(DE=values), trace(DE=changed), cut))
    assert all(first.equals(other) for other in others)


@pytest.mark.parametrize("now", [NOW, NOON])
@pytest.mark.parametrize("alike", [False, True])
def test_a_batch_is_spread_over_its_hour(now, alike):
    starts = seconds(router().route_many(batch(1, now=now) * 600 if alike else batch(600, now=now)))
    minutes = np.bincount(((starts - NOON) // 60).astype(int))
    assert len(minutes) == 60 and minutes.max() < 25


def test_one_by_one_gives_the_starts_of_the_batch():
    queries, one = batch(30), router()
    assert [one.decide(q).start for q in queries] == list(router().route_many(queries)["start"])


def test_starts_do_not_depend_on_how_many_hours_are_forecast_at_a_time(monkeypatch):
    queries = [query(timestamp=t, deadline=t + t % 2 * DAY + 5 * HOUR) for t in NOW + 5001 * np.arange(40)]
    whole = router().route_many(queries)
    monkeypatch.setattr("gar.grid.waiting._CHUNK", 7)
    assert router().route_many(queries).equals(whole)


def test_region_caps_hold():
    capped = router(trace(DE=SUNNY, FR=WINDY), make_pool().placed("DE", "FR"), region_caps={"FR": 0.3})
    picks = capped.route_many(batch(500))
    assert 0.25 < (picks["region"] == "FR").mean() <= 0.3
    assert (picks["start"].dt.hour == picks["region"].map({"DE": 12, "FR": 2})).all()


@pytest.mark.parametrize("name", POLICY_OPTIONS)
def test_every_policy_waits(name):
    picks = router_for(name).replace(grid=trace(DE=SUNNY)).route_many(batch(5))
    assert (picks["start"].dt.hour == 12).all()


def test_feedback_counts_what_the_grid_really_had_at_the_start():
    cloudy = router(trace(DE=np.where(START + HOUR * HOURS == NOON, 700, SUNNY)))
    decision = cloudy.decide(*batch(1))
    assert (decision.carbon_g, cloudy.feedback(decision.receipt, 200)) == pytest.approx((0.01, 0.14))


def test_an_old_trace_gives_its_usual_day_and_says_so_once(caplog):
    old, before = router(), time.time()
    decision, _ = (old.decide(query(deadline=before + 2 * DAY)) for _ in range(2))
    assert decision.start.hour == 12 and before <= decision.start.timestamp() < before + 2 * DAY
    assert old.feedback(decision, 100) == pytest.approx(0.01)
    assert len(caplog.messages) == 1 and "ends at 2024-06-21" in caplog.text
    assert caplog.messages[0] in repr(old.explain(decision))


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"deadline": "soon"}, "A deadline cannot be read"),
        ({"deadline": 1000 * NOW}, "not milliseconds"),
        ({"deadline": NOW, "timestamp": START - DAY}, "outside the trace"),
    ],
)
def test_times_that_cannot_be_used_are_refused(known, message):
    with pytest.raises(GarError, match=message):
        router().decide(query(**known))


def test_a_live_grid_follows_the_providers_forecast_and_then_its_own(tmp_path):
    values = SUNNY[: 11 * 24].tolist()
    values[10 * 24 + 12], values[10 * 24 + 15] = 900, 300  # today, the provider expects a late sun
    stamps = (START + HOUR * HOURS[: len(values)]).tolist()
    measured = [value if stamp < NOW - HOUR else None for stamp, value in zip(stamps, values, strict=True)]
    with GridServer(Clock(NOW)) as server:
        server.reply = Reply(200, {"unix_seconds": stamps, "co2eq": measured, "co2eq_forecast": values})
        live = router(LiveGrid(["DE"], **server.options(tmp_path)).refresh())
    today, tomorrow = (live.decide(query(deadline=NOW + days * DAY)) for days in (0.5, 2))
    assert (today.start.day, today.start.hour, today.carbon_g) == (11, 15, pytest.approx(0.03))
    assert (tomorrow.start.day, tomorrow.start.hour) == (12, 12)
    assert live.grid.forecast_gap("DE", NOW) is None


def test_a_live_grid_with_no_figure_says_what_it_falls_back_on(tmp_path, caplog):
    grid = LiveGrid(["DE"], trace(DE=SUNNY), cache_dir=tmp_path, clock=Clock(NOW + 400 * DAY))
    assert router(grid).decide(query(deadline=NOW + 401 * DAY)).start.hour == 12
    assert "no live figure for DE" in caplog.text and "usual day" in caplog.text


def timed_backtest(values):
    backtest, _ = noisy_backtest(400)
    log = backtest.log.replace(queries=backtest.log.queries.replace(timestamp=np.full(400, NOW)))
    return backtest.replace(log=log, choices=Choices(make_pool(), trace(DE=values), 0.76))


def test_a_backtest_plans_by_the_forecast_and_is_charged_the_truth():
    at_once = timed_backtest(np.where(START + HOUR * HOURS == NOON, 2000, SUNNY))
    waiting = at_once.waiting(24)
    assert waiting.estimates.carbon_g == pytest.approx(0.1 * at_once.estimates.carbon_g)
    assert waiting.carbon_g == pytest.approx(2 * at_once.carbon_g)
    assert (waiting.today().carbon_g == at_once.today().carbon_g).all()
    assert (at_once.waiting(0).carbon_g == at_once.carbon_g).all()


def test_a_backtest_does_not_wait_past_its_trace_or_without_one():
    ever_cleaner = timed_backtest(1000.0 - HOURS)
    late = ever_cleaner.log.queries.replace(timestamp=np.full(400, START + 20 * DAY - 5 * HOUR))
    waiting = ever_cleaner.replace(log=ever_cleaner.log.replace(queries=late)).waiting(48)
    assert waiting.estimates.start.max() < START + 20 * DAY and np.isfinite(waiting.carbon_g).all()
    fixed, _ = noisy_backtest(50)
    assert fixed.waiting().carbon_g == pytest.approx(fixed.carbon_g)


def test_tuning_takes_no_credit_from_waiting():
    backtest = timed_backtest(SUNNY)
    assert backtest.waiting().tune(Price(keep=0.8)) == backtest.tune(Price(keep=0.8))


def test_a_replay_honours_the_deadlines_of_a_log():
    log = make_log(60)
    fitted = gar.fit(log, make_pool(), grid=trace(DE=SUNNY), policy="gar", tau=0)
    timed = log.queries.replace(timestamp=np.full(60, NOW))
    at_once, waiting = (
        replay(fitted, log.replace(queries=timed.replace(deadline=deadline))).carbon_g
        for deadline in (None, np.full(60, NOW + DAY))
    )
    assert waiting == pytest.approx(0.1 * at_once)


def test_the_service_takes_a_deadline_and_its_accounts_survive_a_restart(tmp_path):
    now = time.time()
    starts = HOUR * (now // HOUR - 10 * 24 + HOURS)
    values = np.where(HOURS == 10 * 24 + 12, 300, SUNNY)
    saved = hand_router().replace(
        grid=TraceGrid({z: Series(starts, starts + HOUR, values) for z in ("DE", "FR")})
    )
    deadline = datetime.fromtimestamp(now + DAY, UTC).isoformat()
    with Traffic(saved, tmp_path / "state") as traffic:
        decision = traffic.route(parse(RouteBody, {"prompt": "easy", "deadline": deadline}).query())
        answer = traffic.router.explain(decision).to_dict()
        assert datetime.fromisoformat(answer["start"]).timestamp() // HOUR == starts[10 * 24 + 12] // HOUR
        assert (answer["carbon_g"], traffic.settle(decision.id, 1000)[0]) == pytest.approx((0.1, 0.3))
    with Traffic(saved, tmp_path / "state") as traffic:
        assert traffic.totals().reported_g == pytest.approx(0.3)


@pytest.fixture
def route(tmp_path, capsys):
    saved = gar.load(FIXTURES / "router-v1-price.gar")
    saved.replace(grid=trace(**dict.fromkeys(saved.choices.zones, SUNNY))).save(tmp_path / "r.gar")

    def route(*words, file=None):
        if file is not None:
            (tmp_path / "q.csv").write_text(file)
            words = *words, "--file", str(tmp_path / "q.csv")
        with pytest.raises(SystemExit) as stopped:
            main(["route", str(tmp_path / "r.gar"), "--timestamp", "2024-06-13T06:00Z", *words])
        out, err = capsys.readouterr()
        assert stopped.value.code == 0, err
        return out if file is None else list(csv.DictReader(io.StringIO(out))), err

    return route


@pytest.mark.parametrize("deadline", ["2024-06-14T08:00+02:00", "14.06.2024 06:00", "June 14, 2024 6:00 AM"])
def test_a_file_with_deadlines_gains_a_start(route, deadline):
    (waits, urgent), err = route(file=f"Prompt;Deadline\nWhat is one?;{deadline}\nWhat is two?;\n")
    assert waits["start"].startswith("2024-06-13T12:") and urgent["start"] == "2024-06-13T06:00:00Z"
    assert "Waiting is forecast to save" in err


def test_only_a_deadline_column_or_flag_adds_the_start(route):
    assert "start" not in route(file="prompt\nWhat is one?\n")[0][0]
    assert route(file="prompt,deadline\nWhat is one?,\n")[0][0]["start"] == "2024-06-13T06:00:00Z"
    rows, _ = route("--deadline", "2024-06-14", file="prompt,deadline\nOne?,\nTwo?,2024-06-13 11:00\n")
    assert [pd.Timestamp(row["start"]).hour for row in rows] == [12, 9]


def test_one_prompt_is_told_when_to_start(route):
    answer = json.loads(route("What is one?", "--deadline", "2024-06-14", "--json")[0])
    assert answer["waiting_saves_g"] == pytest.approx(9 * answer["carbon_g"])
    assert f"Start at {answer['start']}" in route("What is one?", "--deadline", "2024-06-14")[0]
