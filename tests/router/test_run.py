import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import POLICY_OPTIONS, answered_log, answered_trial, answering, make_pool, query, router_for

import gar
from gar import GarError, GARRouter, Reply
from gar.policies import Cascade, Price
from gar.replay import replay

SURE, GUESS = (
    "Let me work this out. So, all told, the answer is 512",
    "I am only guessing here. The answer is 7",
)
PROMPT = "Tell me of the cat, case 0007000001."


@cache
def saved(signals=("text",), runaways=0.05, **options):
    return answered_trial(signals, runaways).router(Cascade(**options or {"keep": 0.97})).to_bytes()


def cascade(*args, **options):
    return GARRouter.from_bytes(saved(*args, **options))


def replying(**replies):
    return lambda model, params: replies.get(model.name, Reply(GUESS, 100))


def test_the_reason_for_a_first_call_says_that_another_may_follow():
    router = cascade()
    assert "another model may be asked" in router.explain(router.decide(PROMPT, cascade=True)).summary
    assert "may be asked" not in router.explain(PROMPT).summary


@pytest.mark.parametrize("name", POLICY_OPTIONS)
def test_any_other_policy_makes_the_one_call_that_route_would(name):
    router, asked = router_for(name), []
    run = router.run(query(), lambda model, params: asked.append(params) or Reply("yes", 250, cut=True))
    assert (run.model, asked, run.reply.text) == (router_for(name).route(query())[0], [{}], "yes")
    assert run.carbon_g == pytest.approx(250 * run.model.joules_per_token / 3600)


def test_a_sure_answer_stands_and_a_guess_is_followed_up():
    kept = cascade().run(PROMPT, replying(small=Reply(SURE, 100)))
    assert [call.model.name for call in kept.calls] == ["small"] and kept.p_correct > 0.9 and kept.certified
    run = cascade().run(PROMPT, replying(medium=Reply(SURE, 100)))
    assert [call.model.name for call in run.calls] == ["small", "medium"] and run.reply.text == SURE
    assert run.carbon_g == pytest.approx(0.1 + 0.2)
    assert sum(call.decision.baseline_g for call in run.calls) == kept.calls[0].decision.baseline_g
    assert "medium is right with a chance of" in run.why


def test_a_saved_router_makes_the_calls_of_a_backtest():
    log, router = answered_trial(runaways=0.05).test.log[:300], cascade()
    expected, runs = replay(router, log), [router.run(log.queries[i], answering(log, i)) for i in range(300)]
    assert [(run.model.name, len(run.calls)) for run in runs] == list(
        zip(expected.model, expected.calls, strict=True)
    )
    assert [run.carbon_g for run in runs] == pytest.approx(expected.carbon_g)
    assert set(expected.calls) == {1, 2, 3} and any(call.cut for run in runs for call in run.calls)


@pytest.mark.parametrize("says_so", [True, False])
@pytest.mark.parametrize("known", [{}, {"allowed_models": ["small"]}, {"allowed_models": ["small", "large"]}])
def test_if_every_cap_cuts_the_answer_that_stands_is_still_whole(says_so, known):
    def runs_on(model, params):
        return Reply(GUESS, params.get("max_tokens", 3000), cut="max_tokens" in params if says_so else None)

    run = cascade().run(PROMPT, runs_on, **known)
    assert not run.cut and run.reply.output_tokens == 3000
    assert {call.model.name for call in run.calls} <= set(known.get("allowed_models", make_pool().names))


def test_an_empty_answer_does_not_stand_however_sure_it_is():
    run = cascade(("confidence",), 0.0).run(
        PROMPT, replying(small=Reply(" ", 100, 0.99), medium=Reply("7", 100, 0.9))
    )
    assert (run.model.name, run.calls[0].model.name) == ("medium", "small")


def test_a_capped_calls_estimate_leaves_out_the_runaway_answers():
    router = cascade((), max_cut=0.1, max_calls=1)
    decision = [router.decide(PROMPT) for _ in range(20)][-1]
    assert decision.carbon_g == pytest.approx(100 * decision.model.joules_per_token / 3600, rel=0.2)
    assert router.route(PROMPT)[0].params == decision.params == {"max_tokens": decision.max_tokens}


@pytest.mark.parametrize(
    "call",
    [lambda _, p: Reply(None, p.get("max_tokens", 3000) + 1), lambda _, p: Reply("I", cut="max_tokens" in p)],
)
def test_caps_stop_once_too_many_final_answers_have_been_cut(call):
    router = cascade((), max_cut=0.1, max_calls=1)
    cut = [router.run(PROMPT, call).cut for _ in range(200)]
    assert 0.08 <= np.mean(cut) <= 0.1


def test_the_callers_own_limit_is_sent_and_is_no_reason_to_call_again():
    sent = []
    run = cascade().run(
        PROMPT, lambda _, params: sent.append(params) or Reply("I", 20, cut=True), max_tokens=20
    )
    assert sent == [{"max_tokens": 20}] and run.cut and not run.certified


def test_a_cap_keeps_the_name_and_any_lower_limit_of_the_pools_params():
    model = replace(make_pool()[0], params={"reasoning_effort": "low", "max_completion_tokens": 300})
    assert model.params_under(200) == {"reasoning_effort": "low", "max_completion_tokens": 200}
    assert model.params_under(400) == model.params


def test_requests_that_make_one_call_get_gar_prices_pick_and_no_cap():
    one = answered_trial(runaways=0.05)
    queries = one.test.log.queries[:100]
    assert cascade().route_many(queries).equals(one.router(Price(keep=0.97)).route_many(queries))
    assert cascade().decide(PROMPT).params == {} != cascade().decide(PROMPT, cascade=True).params


def test_a_reply_without_what_the_log_had_is_not_certified():
    run = cascade(("confidence",), 0.0).run(PROMPT, replying())
    assert run.why_uncertified == "a reply had no confidence, and the log's had"


def test_a_log_probability_is_a_confidence_too():
    router = cascade(("confidence",), 0.0)
    runs = [router.run(PROMPT, replying(small=Reply(None, 100, c))) for c in (0.9, np.log(0.9), 0.0, 0.1)]
    assert runs[0].p_correct == pytest.approx(runs[1].p_correct)
    assert [len(run.calls) > 1 for run in runs] == [False, False, False, True]


def test_a_prompt_unlike_the_log_gets_one_whole_answer_from_the_best_model():
    run = cascade().run("def f(x):\n    return [x ** 2 for x in range(9)]  # ¿qué?" * 5, replying())
    assert [(call.model.name, call.params) for call in run.calls] == [("large", {})] and not run.certified


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Reply(), "text, or its output_tokens"),
        (lambda: Reply(b"x"), "of type bytes"),
        (lambda: Reply("x", -1), "output_tokens is -1"),
        (lambda: Reply("x", float("nan")), "output_tokens is nan"),
        (lambda: Reply("x", 1, 85), "confidence is 85"),
        (lambda: cascade().run(PROMPT, lambda *_: "text"), "Return gar.Reply"),
        (lambda: cascade().run(PROMPT, replying()).answered(Reply("x")), "is finished"),
    ],
)
def test_a_bad_reply_is_refused(make, words):
    with pytest.raises(GarError, match=words):
        make()


def test_the_file_holds_no_answer(tmp_path):
    answered_trial().router(Cascade(price=0.1)).save(tmp_path / "router.gar")
    with zipfile.ZipFile(tmp_path / "router.gar") as archive:
        assert not any(b"guessing" in archive.read(name) for name in archive.namelist())
        assert "judge/words.npy" in archive.namelist()


def outcomes(router, log, **known):
    runs = [router.run(log.queries[i], answering(log, i), **known) for i in range(len(log))]
    scores = [log.correct[i, log.models.index(run.model.name)] * (not run.cut) for i, run in enumerate(runs)]
    return np.mean(scores) / log.correct[:, -1].mean(), runs


@pytest.mark.parametrize("factor", [0.4, 2])
def test_answers_of_another_length_go_to_the_best_model_until_they_are_usual_again(factor):
    log, router = answered_trial(runaways=0.05).test.log[:150], cascade()
    kept, runs = outcomes(router, log.replace(output_tokens=log.output_tokens * factor))
    assert kept >= 0.95 and all("longer or shorter" in run.why_uncertified for run in runs[80:])
    assert {(run.model.name, len(run.calls)) for run in runs[80:]} == {("large", 1)}
    assert np.mean([run.certified for run in outcomes(router, log)[1][80:]]) > 0.9


def test_an_answer_cut_at_the_callers_limit_is_followed_up_by_a_model_that_should_fit():
    log, router = answered_trial(runaways=0.05).test.log[:1], cascade(price=1e-3)

    def call(model, params):
        return Reply(SURE, 100) if calls.append(params) or len(calls) > 1 else Reply(GUESS, 400)

    calls = []
    run = router.run(log.queries[0], call, max_tokens=400)
    assert run.calls[0].cut and not run.cut and max(params["max_tokens"] for params in calls) <= 400


def test_the_limits_of_a_subclass_bind_every_call():
    class Picky(Cascade):
        def limits(self, e):
            yield "banned", np.broadcast_to(e.choices.model != 1, e.p.shape)

    runs = outcomes(answered_trial().router(Picky(price=0.1)), answered_trial().test.log[:50])[1]
    assert {call.model.name for run in runs for call in run.calls} == {"small", "large"}


def test_a_table_of_picks_has_the_params_to_send():
    pool = make_pool().with_models({"large": {"params": {"reasoning_effort": "high"}}})
    router = router_for("gar", pool, tau=0.8)
    assert router.route_many([query()])["params"].item() == '{"reasoning_effort": "high"}'
    assert '{"reasoning_effort": "high"}' in repr(router.explain(query()))


def calls_of(router):
    runs = outcomes(router, answered_log(40, seed=2, runaways=0.1))[1]
    rows = [
        (i, c.model.name, c.params.get("max_tokens", 0), run.p_correct)
        for i, run in enumerate(runs)
        for c in run.calls
    ]
    return pd.DataFrame(rows, columns=["query", "model", "max_tokens", "p_correct"])


def test_a_cascade_of_format_version_3_still_makes_its_calls():
    path = Path(__file__).parents[1] / "fixtures" / "router-v3-cascade.gar"
    pd.testing.assert_frame_equal(calls_of(gar.load(path)), pd.read_csv(path.with_suffix(".csv")), rtol=1e-4)
