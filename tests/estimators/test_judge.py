import numpy as np
import pytest
from builders import answered_log, make_pool
from hypothesis import given
from hypothesis import strategies as st

from gar.estimators.judge import Belief
from gar.estimators.judge.answers import final_answer, overlap, parsed, read, read_log
from gar.estimators.judge.cuts import NO_CAP, Cuts, cap
from gar.estimators.judge.fitting import fit_judge
from gar.estimators.regression import expit
from gar.router.fitting import folds

N = 400
P, TOKENS = np.tile([0.6, 0.7, 0.95], (N, 1)), np.full((N, 3), 100.0)
LONG = "First we look at each of the options in turn. "


def judged(log):
    return fit_judge(log.with_energy(make_pool()), P, TOKENS, folds(log))


def chances(judge, answers, fit, *models):
    belief = Belief.before(P, TOKENS, fit)
    for model in models:
        belief = judge.update(belief, np.full(N, model), answers.at(np.s_[:, model]), np.zeros(N, bool))
    return expit(belief.logit)


@pytest.mark.parametrize(
    ("text", "final"),
    [
        (LONG + "The answer is (C).\n\n", "c"),
        (LONG + "**Answer:** C) Paris", "c"),
        (LONG + "Final answer: **42**. I hope that this answer helps.", "42"),
        (LONG + "The answer is 3. No, wait: the answer is 4.", "4"),
        (LONG + '{"Answer": "True", "Confidence": 0.9}', "true"),
        (LONG + '```json\n{\n "answer": 1200.50\n}\n```', "1200.5"),
        (LONG + r"The final answer is $\boxed{1,200}$", "1200"),
        (LONG + "\n#### 100", "100"),
        (LONG + "The answer is a cat.", "acat"),
        (LONG + "I cannot answer that.", ""),
        ("B", "b"),
        ("", ""),
    ],
)
def test_the_final_answer_is_found_however_it_is_dressed(text, final):
    assert final_answer(text) == final


@given(st.text(max_size=1200), st.floats(0, 1))
def test_any_text_can_be_read(text, confidence):
    assert np.isfinite(read(text, confidence, "a prompt").signals).all()


def test_answers_in_prose_agree_by_the_names_that_they_add_to_the_prompt():
    prompt = "Who built the Harbour Bridge?"
    texts = [f"It was built by {who}, after many years of work." for who in ("Ada Moss", "Ivo Lund")]
    texts.append("Its engineer (1932, New South Wales, with Ivo Lund) was **Ada Moss**.")
    moss, lund, again = (np.array(read(text, np.nan, prompt).names) for text in texts)
    assert (overlap(moss, again), overlap(moss, lund)) == (1, 0)


@pytest.mark.parametrize("signal", ["text", "confidence"])
def test_either_signal_tells_right_answers_from_wrong_ones_in_a_new_log(signal):
    judge, new = judged(answered_log(N, signals=[signal]))[0].last(), answered_log(N, 1, [signal])
    p = chances(judge, judge.read_log(new), np.full(N, -1), 0)
    assert ((p[:, 0] > 0.5) == new.correct[:, 0]).mean() > 0.95
    assert abs(p[:, 2] - 0.95).max() < 0.1  # here, one model's luck says nothing of another's


def test_two_answers_that_agree_are_right_and_one_alone_says_nothing():
    log = answered_log(N, signals=["agreement"])
    judge, answers = judged(log)
    both = log.correct[:, :2].all(axis=1)
    assert chances(judge, answers, folds(log), 0)[:, 0].std() < 0.1
    p = chances(judge, answers, folds(log), 0, 1)
    assert p[both, :2].mean() > 0.95 and p[~both, :2].mean() < 0.5


def test_words_that_mean_nothing_show_no_skill_on_the_log_itself():
    log, words = answered_log(N), np.random.default_rng(0).integers(900, size=(N, 3, 12))
    log = log.replace(
        response=np.array([[" ".join(f"w{w}" for w in one) for one in row] for row in words], object)
    )
    judge, answers = judged(log)
    own_fold = judge.read_log(log).signals[:, 0, -1]  # by weights that learnt from these very answers
    held_out = chances(judge, answers, folds(log), 0)[:, 0]
    assert (
        np.corrcoef(own_fold, log.correct[:, 0])[0, 1]
        > 0.5
        > 0.12
        > np.corrcoef(held_out, log.correct[:, 0])[0, 1]
    )


def test_a_cap_on_runaway_answers_by_hand():
    log = answered_log(N)
    tokens = np.where(np.arange(N)[:, None] % 10 == 0, [1100.0, 100, 100], 100)
    cuts = Cuts.of(log.replace(output_tokens=tokens, correct=log.correct * (tokens < 1000)), P, TOKENS)
    assert cap(cuts.factor, cuts.power, 100.0)[0, 0] == pytest.approx(100, abs=1)
    assert (cuts.share[0, 0], cuts.spent[0, 0]) == pytest.approx((0.1, 0.5), abs=0.005)
    assert cuts.own_odds[0, 0] < 0.05
    assert (cuts.factor[1:] == NO_CAP).all() and (cuts.factor[:, -1] == NO_CAP).all()


def test_answers_that_were_parsed_once_read_the_same_in_any_part_and_never_stale():
    log = answered_log(40)
    rows, once = np.arange(40) % 3 > 0, parsed(log)
    changed = {"response": np.full(log.correct.shape, "The answer is 7.", dtype=object)}
    for plain, kept in [(log[rows], once[rows]), (log.replace(**changed), once.replace(**changed))]:
        (answers, words), (same, same_words) = read_log(plain), read_log(kept)
        np.testing.assert_equal(tuple(answers), tuple(same))
        assert words.nnz and (words != same_words).nnz == 0
