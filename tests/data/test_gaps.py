"""Missing scores: a failed call counts as wrong, and a query that a model was not run on does not."""

import numpy as np
import pandas as pd
import pytest
from builders import make_log, make_pool
from numpy.testing import assert_array_equal

import gar
from gar import GarError, read_log
from gar.data.imputation import prepare

POOL = make_pool()
SMALL, LARGE = 0, 2
N = 2000
DRAW = np.random.default_rng(7).random(N)


def world():
    log = make_log(N)
    return log.replace(queries=log.queries.replace(input_tokens=np.random.default_rng(1).uniform(10, 900, N)))


def blanked(log, model, rows):
    columns = {name: getattr(log, name).copy() for name in ("correct", "output_tokens", "latency_ms")}
    for column in columns.values():
        column[rows, model] = np.nan
    return log.replace(**columns)


def by_id(log):
    return log.correct[np.argsort(log.queries.query_id)]


def gaps(log, model, where, share):
    if where == "long prompts":
        return log.queries.input_tokens > np.quantile(log.queries.input_tokens, 1 - share)
    return (share > DRAW) & ((where == "random") | (log.correct[:, model] == 0))


@pytest.mark.parametrize(
    ("model", "where", "share"),
    [
        (SMALL, "random", 0.05),
        (SMALL, "random", 0.3),
        (SMALL, "wrong answers", 0.05),
        (SMALL, "wrong answers", 0.95),  # it then looks the best
        (SMALL, "long prompts", 0.8),
        (LARGE, "wrong answers", 0.8),
        (LARGE, "long prompts", 0.1),
    ],
)
def test_failures_count_as_wrong(model, where, share):
    log = world()
    log = blanked(log, model, rows := gaps(log, model, where, share))
    result = prepare(log, POOL)[0]
    assert_array_equal(by_id(result), np.nan_to_num(log.correct))
    assert f"no score on {rows.sum():,} of 2,000" in result.notes[0] and "as wrong" in result.notes[0]


@pytest.mark.parametrize(("model", "share"), [(LARGE, 0.05), (LARGE, 0.3), (LARGE, 0.8), (SMALL, 0.5)])
def test_a_model_that_was_run_on_a_sample_keeps_its_accuracy(model, share):
    log = blanked(world(), model, share > DRAW)
    result = prepare(log, POOL)[0]
    assert_array_equal(by_id(result), log.correct)
    assert "taken as not run" in result.notes[0]


def test_the_best_model_is_known_by_its_scores_and_not_its_size():
    log = blanked(make_log(N, skill=(1.5, 0.7, 0.0)), SMALL, DRAW < 0.2)
    assert_array_equal(by_id(prepare(log, POOL)[0]), log.correct)


def test_a_whole_hard_dataset_is_a_failure_unless_the_model_is_the_best():
    log = world()
    maths = log.queries.dataset == "maths"
    assert prepare(blanked(log, SMALL, maths), POOL)[0].complete.all()
    assert prepare(blanked(log, LARGE, maths), POOL)[0].complete.sum() == (~maths).sum()


def test_failures_are_found_beside_a_best_model_that_was_run_on_a_sample():
    log = world()
    failed = gaps(log, SMALL, "wrong answers", 0.3)
    sampled = blanked(log, LARGE, np.roll(DRAW, 1) < 0.7)
    assert_array_equal(by_id(prepare(blanked(sampled, SMALL, failed), POOL)[0]), sampled.correct)


def test_many_uneven_gaps_in_the_largest_and_best_model_are_refused():
    log = world()
    with pytest.raises(GarError, match=r"large has no score on 60%.*'error'.*random sample"):
        prepare(blanked(log, LARGE, gaps(log, LARGE, "long prompts", 0.6)), POOL)


def test_a_part_of_a_prepared_log_is_not_judged_again():
    once = prepare(blanked(world(), SMALL, DRAW < 0.6), POOL)[0]
    part = once[once.complete | (np.arange(N) < 100)]  # here the gaps are few, as failures would be
    again = prepare(part, POOL)[0]
    assert_array_equal(by_id(again), by_id(part))
    assert sum("has no score" in note for note in again.notes) == 1


def test_the_promise_is_kept_where_a_model_cannot_take_one_kind_of_query():
    log, new = (make_log(n, seed=n, skill=(1.3, 1.4, 1.5)) for n in (3000, 4000))
    for one in (log, new):
        one.correct[["river" in prompt or "cat" in prompt for prompt in one.queries.prompt], SMALL] = np.nan
    router, truth = gar.fit(log, POOL), np.nan_to_num(new.correct)
    picks = router.route_many(new.queries)["model"].map(POOL.names.index)
    assert router.certificate.holds
    assert truth[np.arange(len(new)), picks].mean() >= 0.93 * truth.mean(axis=0).max()


def test_runs_with_no_score_are_not_averaged_away():
    runs = [("small", 1), ("small", None), ("medium", 0), ("large", 1), ("large", None)]
    rows = [(q, m, 0 if (q, m) == (0, "small") else s) for q in range(12) for m, s in runs]
    rows += [(q, "small", 1) for q in range(12)] + [(q, "large", 1) for q in range(12)]
    log = read_log(pd.DataFrame(rows, columns=["query_id", "model", "correct"]))
    assert by_id(prepare(log, POOL)[0])[1].tolist() == pytest.approx([2 / 3, 0, 1])


@pytest.mark.parametrize(
    "word",
    ["error", "TIMEOUT", "timed out", "Error 429", "RateLimitError", "context_length_exceeded", "failed"],
)
def test_a_failure_in_words_is_wrong(word):
    wide = pd.DataFrame({"prompt": list("abc"), "small": [1, 0, 1], "large": [word, word, 1], "why": word})
    long = wide.melt("prompt", ["small", "large"], var_name="model", value_name="correct")
    for table in (wide, long, long.astype(str)):
        log = read_log(table)
        assert log.correct.tolist() == [[1, 0], [0, 0], [1, 1]]
        assert "count as wrong: 2." in str(log.notes)


def test_a_status_column_explains_only_the_empty_scores():
    status = ["timeout", "skipped", "error, then retried"]
    large = pd.DataFrame({"prompt": list("abc"), "model": "b", "correct": [None, None, 1], "status": status})
    log = read_log(pd.concat([large.assign(model="a", correct=1, status="ok"), large]))
    assert_array_equal(log.correct, [[1, 0], [1, np.nan], [1, 1]])


def test_a_spreadsheets_own_error_is_no_failed_call():
    with pytest.raises(GarError, match="#ERROR!"):
        read_log(pd.DataFrame({"prompt": ["a", "b"], "model": "m", "correct": ["1", "#ERROR!"]}))


def test_calls_that_have_a_latency_and_no_score_failed_however_many_they_are():
    log = world()
    timed_out = blanked(log, SMALL, DRAW < 0.6).replace(latency_ms=log.latency_ms)
    assert_array_equal(by_id(prepare(timed_out, POOL)[0])[:, SMALL], log.correct[:, SMALL] * (DRAW >= 0.6))
