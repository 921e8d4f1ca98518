from uuid import UUID

import numpy as np
import pytest
from builders import NAMES, make_pool
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from gar import Log, Queries
from gar.data.duplicates import _STAMP, _WORD, _unstamped, _words, originals
from gar.data.imputation import prepare

RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("abcdefghijklmnopqrstuvwxyz"), 7)) for _ in range(5000)]


def text(words, rng):
    return " ".join(rng.choice(WORDS, words))


def log_of(prompts, correct, tokens=None):
    correct = np.array(correct, dtype=float)
    gap = np.full(correct.shape, np.nan)
    log = Log(Queries(len(prompts), prompt=np.array(prompts, dtype=object)), NAMES, correct, gap, gap, gap)
    return log if tokens is None else log.replace(output_tokens=np.array(tokens, dtype=float))


REWORDINGS = {
    "an opening": lambda q, n, rng: f"{['Question:', 'Please help me.', 'Hi!', 'Tell me', 'So'][n]} {q}",
    "an id": lambda q, n, rng: f"[ticket {rng.integers(10**9)}] {q}",
    "another order": lambda q, n, rng: " ".join(rng.permutation(q.split())),
    "other words": lambda q, n, rng: " ".join(
        rng.choice(WORDS) if i == n else w for i, w in enumerate(q.split())
    ),
    "case and spaces": lambda q, n, rng: (q.upper() if n % 2 else q).replace(" ", " " * (n + 1)),
    "a long system prompt": lambda q, n, rng: f"{' '.join(WORDS[:200])}\n{q}{'?' * n}",
}


@pytest.mark.parametrize("reword", REWORDINGS.values(), ids=REWORDINGS)
def test_reworded_copies_count_as_one_query(reword):
    rng = np.random.default_rng(1)
    questions, scores = [text(15, rng) for _ in range(40)], rng.random((40, 3)) < 0.6
    log = log_of([reword(q, n, rng) for q in questions for n in range(5)], scores.repeat(5, axis=0))
    assert originals(log).tolist() == (np.arange(200) // 5 * 5).tolist()
    ready = prepare(log, make_pool())[0]
    assert len(ready) == 40 and ready.correct.mean() == pytest.approx(scores.mean())
    assert any("160 queries repeat or reword" in note for note in ready.notes)


@pytest.mark.parametrize("templates", [1, 4, 40])
def test_a_template_with_other_numbers_asks_something_else_even_if_the_scores_agree(templates):
    rng = np.random.default_rng(2)
    forms, scores = [text(30, rng) for _ in range(templates)], rng.random((templates, 3)) < 0.6
    prompts = [f"{forms[n % templates]} {n} and {1000 + n}?" for n in range(400)]
    assert len(set(originals(log_of(prompts, scores[np.arange(400) % templates])))) == 400


def test_a_template_with_one_slot_makes_no_copies():
    prompts = [f"Translate {word} into {language}." for word in WORDS[:100] for language in ("Urdu", "Thai")]
    assert len(set(originals(log_of(prompts, np.ones((200, 3)))))) == 200


def test_different_questions_on_one_passage_are_told_from_copies_by_their_scores():
    rng = np.random.default_rng(3)
    prompts = [
        f"{passage} {text(5, rng)}?" for passage in (text(80, rng) for _ in range(60)) for _ in range(5)
    ]
    assert len(set(originals(log_of(prompts, rng.random((300, 3)) < 0.6)))) == 300


def test_queries_with_no_prompt_are_no_copies_of_each_other():
    assert originals(log_of([None, "", "a", None, " a "], np.ones((5, 3)))).tolist() == [0, 1, 2, 3, 2]


OPENINGS = ["Please answer:", "Quick question.", "Help me with this one:", "I was wondering,", "Homework:"]
COPIES = {
    "polite": lambda q, n, rng: f"{OPENINGS[n % 5]} {q} {OPENINGS[n // 5 % 5]}{'!' * (n // 25)}",
    "words dropped": lambda q, n, rng: " ".join(w for w in q.split() if rng.random() > 0.15),
    "time and user": lambda q, n, rng: f"[2024-03-{n % 28 + 1} {n % 24}:{n % 60:02}:07] user {n + 99}: {q}",
    "uuid": lambda q, n, rng: f"Request {UUID(bytes=rng.bytes(16))}: {q}",
    "hex id": lambda q, n, rng: f"{q} (trace {rng.bytes(16).hex()})",
}


@pytest.mark.parametrize(("questions", "copies"), [(4, 100), (12, 100), (30, 40), (100, 12)])
@pytest.mark.parametrize("reword", COPIES.values(), ids=COPIES)
def test_many_copies_of_few_questions_count_as_those_questions(reword, questions, copies):
    rng = np.random.default_rng(4)
    asked, scores = [text(40, rng) for _ in range(questions)], rng.random((questions, 3)) < 0.6
    log = log_of([reword(q, n, rng) for q in asked for n in range(copies)], scores.repeat(copies, axis=0))
    assert originals(log).tolist() == (np.arange(len(log)) // copies * copies).tolist()


def test_few_questions_that_share_an_instruction_are_told_apart_by_their_scores():
    rng = np.random.default_rng(5)
    instruction, scores = text(150, rng), np.tile([[1, 1, 1], [0, 0, 0], [0, 0, 1], [0, 1, 1]], (3, 1))
    asked = [f"{instruction if n < 6 else ''} {text(20, rng)}" for n in range(12)]
    log = log_of([COPIES["polite"](q, n, rng) for q in asked for n in range(50)], scores.repeat(50, axis=0))
    assert originals(log).tolist() == (np.arange(600) // 50 * 50).tolist()


def filled_templates(slot, chances, rng):
    """1,000 different prompts from 20 templates, and scores drawn with each template's chance."""
    forms, form = [text(12, rng) for _ in range(20)], np.arange(1000) % 20
    prompts = [f"{forms[k]} {slot(n)}?" for n, k in enumerate(form)]
    return prompts, rng.random((1000, 3)) < np.resize(chances, 20)[form, None]


SLOTS = {"a number": str, "two words": lambda n: f"{WORDS[n]} {WORDS[1000 + n]}"}


@pytest.mark.parametrize("chances", [(0.05, 0.95), (1.0,)], ids=["hard and easy", "all right"])
@pytest.mark.parametrize("slot", SLOTS.values(), ids=SLOTS)
def test_templates_whose_scores_agree_are_told_from_copies_by_their_answers_lengths(slot, chances):
    rng = np.random.default_rng(6)
    prompts, scores = filled_templates(slot, chances, rng)
    assert len(set(originals(log_of(prompts, scores, rng.integers(50, 500, (1000, 3)))))) == 1000


@pytest.mark.parametrize("lengths", ["alike", "unknown", "a token or two"])
def test_prompts_that_may_be_copies_are_merged_unless_the_lengths_speak_against_it(lengths):
    rng = np.random.default_rng(7)
    prompts, scores = filled_templates(str, (0.05, 0.95), rng)
    tokens = {
        "alike": np.tile(rng.integers(50, 500, (20, 3)), (50, 1)) * rng.lognormal(0, 0.2, (1000, 3)),
        "unknown": None,
        "a token or two": rng.integers(1, 4, (1000, 3)),
    }[lengths]
    assert len(set(originals(log_of(prompts, scores, tokens)))) == 20


def test_identical_scores_make_copies_whatever_the_lengths():
    rng = np.random.default_rng(8)
    prompts, scores = filled_templates(str, (0.0, 1.0), rng)
    assert len(set(originals(log_of(prompts, scores, rng.integers(50, 500, (1000, 3)))))) == 20


def test_a_small_log_of_two_templates_loses_no_query():
    forms = ("Add {} and 5.", "Show that no cube lies between {} and its next prime.")
    prompts = [form.format(n) for n in range(12) for form in forms]
    assert len(set(originals(log_of(prompts, [[1, 1, 1], [0, 0, 1]] * 12)))) == 24


@pytest.mark.parametrize("span", [1, 2])
@given(st.lists(st.text("ab1 \n\t.é中\u00a0_", max_size=20), min_size=1, max_size=5))
def test_words_are_those_that_scikit_learn_counts(span, texts):
    counter = CountVectorizer(token_pattern=_WORD.pattern, ngram_range=(span, span), binary=True)
    theirs = counter.fit_transform(f"{text} _ _" for text in texts)
    assert np.array_equal(_words(texts, span)[0].toarray(), theirs.toarray())


@given(st.from_regex(_STAMP))
def test_the_quick_search_for_stamps_misses_none(text):
    text = text.lower().encode(errors="replace").decode() + " "
    assert _unstamped(np.array([text[:-1]], dtype=object)) == [_STAMP.sub(" ", text)]
