"""A ceiling on a period's carbon. A usual request here emits 0.8 g, and the least that it can is 0.1 g."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
from builders import (
    POLICY_OPTIONS,
    answered_log,
    answered_trial,
    answering,
    make_log,
    make_pool,
    make_router,
    noisy_backtest,
    query,
    random_queries,
    router_for,
    tuned,
)

import gar
from gar import GarError, GARRouter, GarSettings, Queries
from gar.grid.times import DAY_S
from gar.policies.ceiling import PRESSED
from gar.policies.demand import period_of, to_come

JUNE = datetime(2025, 6, 1, tzinfo=UTC).timestamp()


def priced(**options):
    return make_router(policy="price", price=0.01, **options)


def requests(times, seed=0):
    """The large model gains 0.05 to 0.4 over the small, and the medium half of that."""
    gain = np.random.default_rng(seed).uniform(0.05, 0.4, len(times))
    features = np.column_stack(
        [0.9 - gain, 0.9 - gain / 2, *np.tile([0.9, 100, 200, 300], (len(times), 1)).T]
    )
    return Queries(
        len(times), features, estimated_tokens=np.full(len(times), 100.0), timestamp=np.array(times)
    )


def month(n=900):
    return requests(JUNE + np.arange(n) / n * 30 * DAY_S)


@pytest.mark.parametrize("name", POLICY_OPTIONS)
def test_a_ceiling_that_holds_changes_nothing_and_a_spent_one_takes_the_least(name):
    pool, queries = make_pool(("DE", ("DE", "FR"), "PL")), random_queries(40)
    free, roomy = (router_for(name, pool, budget_kg=kg).route_many(queries) for kg in (None, 1))
    assert roomy.equals(free)
    spent = router_for(name, pool, budget_kg=1e-9).route_many(queries)[1:]
    assert set(zip(spent["model"], spent["region"], strict=True)) == {("medium", "FR")}


def test_a_month_near_its_ceiling_is_left_alone():
    router = priced(budget_kg=0.72 / 0.9)
    assert set(router.route_many(month())["model"]) == {"large"}
    assert router.outlook.status == "holds" and router.outlook.spent_kg == pytest.approx(0.72)


@pytest.mark.parametrize("demand", [1.1, 3])
def test_a_month_past_its_ceiling_gives_up_the_accuracy_that_saves_most(demand, caplog):
    router, queries = priced(budget_kg=0.72 / demand), month()
    picks = router.route_many(queries)
    assert 0.97 < picks["carbon_g"].sum() * demand / 720 < 1.01
    moved, gain = (picks["model"] != "large").to_numpy(), 0.9 - queries.features[:, 0]
    assert (moved == (picks["why_uncertified"] == PRESSED)).all()
    assert np.corrcoef(gain, picks["carbon_g"])[0, 1] > 0.3
    assert ["conflict" in line.message for line in caplog.records].count(True) == 1

    assert router.route(query(timestamp=JUNE + 30 * DAY_S))[0].name == "large" or demand > 2
    assert router.outlook.spent_kg <= 0.0008  # July starts afresh


def test_a_burst_is_not_extrapolated_but_a_run_that_exhausts_the_budget_is_held():
    burst = JUNE + np.arange(600) / 10
    quiet = priced(budget_kg=0.48 * 4)
    later = JUNE + DAY_S * np.linspace(0.1, 5, 50)
    assert set(quiet.route_many(requests(np.r_[burst, later]))["model"]) == {"large"}
    router = priced(budget_kg=0.48 * 0.6)
    assert 0.85 * 288 < router.route_many(requests(burst))["carbon_g"].sum() <= 288
    assert router.outlook.status != "holds" and "To keep both takes a ceiling of" in str(router.outlook)


def test_one_by_one_a_batch_and_a_restored_router_agree_and_a_look_spends_nothing():
    queries, one, batch = month(150), priced(budget_kg=0.06), priced(budget_kg=0.06)
    sizes, picks = set(), []
    for i in range(len(queries)):
        if i % 50 == 0:
            state, one = json.loads(json.dumps(one.dispatcher.state())), priced(budget_kg=0.06)
            one.dispatcher.restore(state)
            one.explain(queries[i])
            sizes.add(sum(np.size(value) for value in state["ceiling"].values()))
        picks.append(one.route(queries[i])[0].name)
    assert picks == batch.route_many(queries)["model"].tolist() and len(set(picks)) > 1
    assert len(sizes) == 1 and sizes.pop() < 250


def test_it_passes_the_floor_but_no_other_limit():
    router = make_router(tau=0.8, L=1000, budget_kg=1e-9)
    router.route(query())
    why = router.explain(query())
    assert (why.decision.model.name, why.decision.violated) == ("small", True)
    assert PRESSED in why.summary and "ceiling" in why.candidates[2].reason
    assert router.route(query(ms=(5000, 200, 300)))[0].name == "medium"
    assert router.route(query(allowed_models=["large"])) == (router.choices.items[2], False)

    capped = priced(pool=make_pool([("DE", "FR")] * 3), region_caps={"FR": 0.3}, budget_kg=1e-9)
    picks = capped.route_many([query()] * 200)[1:]
    assert set(picks["model"]) == {"small"} and (picks["region"] == "FR").mean() <= 0.3


def test_a_conversation_stays_on_its_model():
    router = priced(budget_kg=1e-9)
    picks = [router.decide(query(session_id=name)) for name in "abab"]
    assert [one.model.name for one in picks] == ["large", "small"] * 2
    assert [one.why_uncertified == PRESSED for one in picks] == [False, True] * 2


def test_feedback_counts_and_stray_timestamps_lose_nothing():
    router = priced(budget_kg=0.01)
    router.feedback(router.decide(query()), output_tokens=2000)
    router.route_many(requests(JUNE + 40 * DAY_S * np.arange(-30, -5)))
    assert router.route(query())[0].name == "small"
    assert (router.outlook.status, router.outlook.spent_kg) == ("spent", pytest.approx(0.0161))


def test_a_ceiling_on_the_mean_holds_and_is_never_spent_up_to():
    queries = requests(JUNE + np.arange(1500) * 60)
    assert set(priced(ceiling_g=0.81).route_many(queries[:200])["model"]) == {"large"}
    assert priced(ceiling_g=0.4).route_many(queries)["carbon_g"].mean() == pytest.approx(0.4, rel=0.03)


def test_a_cascade_is_left_alone_or_makes_no_further_call():
    trial, log = answered_trial(), answered_log(25, 5)
    fitted = trial.router(policy="cascade")

    def runs(budget_kg):
        router = fitted.replace(budget_kg=budget_kg)
        return router, [router.run(prompt, answering(log, i)) for i, prompt in enumerate(log.queries.prompt)]

    (_, free), (router, roomy), (_, spent) = map(runs, (None, 1, 1e-9))
    assert list(map(repr, free)) == list(map(repr, roomy)) and max(len(run.calls) for run in free) > 1
    assert router.outlook.spent_kg == pytest.approx(sum(run.carbon_g for run in roomy) / 1000)
    for before, run in zip(free[1:], spent[1:], strict=True):
        assert [call.model.name for call in run.calls] == ["small"]
        assert len(before.calls) == 1 or run.why_uncertified == PRESSED


def test_periods_are_those_of_the_calendar():
    day = int(datetime(2024, 2, 29, tzinfo=UTC).timestamp() // DAY_S)
    spans = [
        np.subtract(period_of(day, name), day).tolist()
        for name in ("day", "week", "month", "quarter", "year")
    ]
    assert spans == [[0, 1], [-3, 4], [-28, 1], [-59, 32], [-59, 307]]


def test_the_forecast_knows_weekends_and_passes_over_one_busy_day():
    monday = int(JUNE // DAY_S) + 1
    days = {monday - 14 + i: [10.0 if i % 7 > 4 else 100.0, 0.0] for i in range(14)}
    days[monday - 5][0] = 5000.0
    low, likely = to_come(monday * DAY_S, monday + 14, days, [0.0] * 24, [1.0] * 24)
    assert likely == pytest.approx(1040) and 900 < low < likely


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget_kg": 0}, "budget_kg"),
        ({"budget_kg": -5}, "budget_kg"),
        ({"budget_kg": float("nan")}, "budget_kg"),
        ({"period": "month"}, "period belongs to a ceiling"),
        ({"volume": 9}, "volume belongs to a ceiling"),
        ({"budget_kg": 5, "period": "fortnight"}, "day, week, month"),
        ({"budget_kg": 5, "ceiling_g": 1}, "two ways"),
    ],
)
def test_bad_settings_are_named(options, words):
    with pytest.raises(GarError, match=words):
        GarSettings.of(**options)


def test_settings_keep_the_policy_and_spell_the_period_one_way():
    settings = GarSettings.of(budget_kg="50", period=" Weekly", volume=700)
    assert (settings.policy, settings.period, GarSettings(budget_kg=1).period) == ("price", "week", "month")
    assert GarSettings.from_json(settings.to_json()) == settings
    assert settings.replace(period="day").volume == 100
    assert settings.replace(budget_kg=None) == GarSettings()


def test_a_fit_says_what_the_ceiling_covers_and_changes_nothing_else():
    log, pool = make_log(150), make_pool()
    free = gar.fit(log, pool, keep=0.8)
    router = GARRouter.from_bytes(gar.fit(log, pool, keep=0.8, budget_kg=1e-4).to_bytes())
    assert router.policy == free.policy and router.certificate.holds and router.notes[:-1] == free.notes
    assert "The log's own 150 requests would pass it" in router.notes[-1]


@pytest.mark.parametrize(
    ("share", "words"),
    [(1.1, "holds, and changes no pick"), (0.7, "would leave an"), (0.01, "cannot be held")],
)
def test_a_volume_tells_whether_the_two_conflict(share, words):
    from gar.router.coverage import ceiling_in_words

    backtest = noisy_backtest(300)[0]
    run = backtest.replay(policy := tuned(backtest, price=0.05))
    settings = GarSettings(budget_kg=share * run.carbon_g.mean(), volume=1000)
    text = ceiling_in_words(backtest, policy, settings, run)
    assert words in text and ("conflict" in text) == (share < 1)


@pytest.mark.full
def test_simulated_months_meet_the_aims():
    from benchmarks.ceiling import months

    backtest = noisy_backtest(2000)[0]
    table = months(backtest, tuned(backtest, price=0.05), seeds=[100], requests=4000)
    assert (table[table["demand"] < 1]["changed"] < 0.01).all()
    assert table[table["demand"] > 1]["spent"].between(0.95, 1.02).all() and table["lost"].mean() < 1
