"""Fits the `Judge`, once for each fold and once on all the log."""

from typing import Any

import numpy as np
import scipy

from gar.data import Log
from gar.data.queries import MAX_CALLS
from gar.estimators.judge.answers import BUCKETS, CONFIDENCE, TEXT, Answers, read_log
from gar.estimators.judge.beliefs import (
    LONGER,
    NEWEST,
    OTHERS_EVIDENCE,
    OWN_EVIDENCE,
    ROLES,
    TERMS,
    UNCALLED,
    Belief,
    Judge,
    News,
)
from gar.estimators.judge.cuts import Cuts, cap, relative_length
from gar.estimators.regression import expit

MAX_ANSWERS = 60_000  # that it learns from, of a long log
PATHS = 12_000  # random orders of calls, to learn how answers bear on each other
LEAST_ANSWERS = 5  # that must hold a word, before it gets a weight
LEAST_SPREAD = 0.25  # of the logarithm of lengths, so that a small change in even ones is no drift
OWN = 20.0  # the ridge penalty on what one model, or one pair, does not share with the others


def fit_judge(log: Log, p: np.ndarray, tokens: np.ndarray, fold: np.ndarray) -> tuple[Judge, Answers]:
    """From a log and its out-of-fold predictions: the judge, and each answer as read without its fold."""
    (n, models), judge, (answers, words) = p.shape, Judge(), read_log(log)
    used = np.arange(n) % -(-n * models // MAX_ANSWERS) == 0
    fits = [used & (fold != k) for k in range(fold.max() + 1)] + [used]
    for k, rows in enumerate(fits):
        judge.words_ = _word_weights(words[rows.repeat(models)], (log.correct - p)[rows].ravel())
        answers.signals[fold == k, :, -1] += (words @ judge.words_).reshape(n, models)[fold == k]

    known = ~np.isnan(answers.signals)
    judge.centre_ = np.nansum(answers.signals, axis=0) / known.sum(axis=0).clip(1)
    judge.expects_ = (known[:, :, [TEXT, CONFIDENCE]].mean(axis=0) > 0.5).astype(int)
    cuts = np.array([Cuts.of(log[rows], p[rows], tokens[rows]) for rows in fits])
    judge.cuts_ = cuts.transpose(1, 3, 2, 0).copy()
    belief = Belief.before(p, tokens, fold)[used]
    inputs = judge.inputs(
        np.arange(models), answers.signals[used], answers.tokens[used], tokens[used], belief.logit
    )
    judge.reach_ = np.array([inputs.min(axis=(0, 1)), inputs.max(axis=(0, 1))])
    judge.lengths_ = _lengths(inputs[:, :, LONGER], answers.tokens)
    judge.reading_ = _reading(inputs, belief, answers.at(used), log.correct[used], len(fits))
    _fit_updates(judge, belief, answers.at(used), log.correct[used], len(fits))
    return judge, answers


def _word_weights(words: "scipy.sparse.csr_array", surprise: np.ndarray) -> np.ndarray:
    """A ridge regression of how much better than predicted each answer was, on its common words."""
    from scipy.sparse.linalg import lsqr

    weights = np.zeros(BUCKETS)
    if (common := np.bincount(words.indices, minlength=BUCKETS) >= LEAST_ANSWERS).any():
        weights[common] = lsqr(words[:, common].astype(float), surprise, damp=3.0, iter_lim=15)[0]
    return weights


def _lengths(longer: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Of a model whose lengths are all the same, nothing was learnt, and so none is a surprise."""
    low, usual, high = np.quantile(longer, [0.16, 0.5, 0.84], axis=0)
    return np.array([usual, (np.ptp(tokens, axis=0) > 0) / ((high - low) / 2).clip(LEAST_SPREAD)])


def _reading(X: np.ndarray, b: Belief, answers: Answers, correct: np.ndarray, fits: int) -> np.ndarray:
    """What one answer alone says: first for all models together, and then how each departs from that."""
    models = correct.shape[1]
    spread = X.std(axis=(0, 1))
    scale = np.where(spread > 1e-9, 0.5 / spread.clip(1e-9), 1)
    surprises = 5 * (correct - expit(b.logit)), relative_length(answers.tokens, b.expected) - 1
    others = np.stack([(one.sum(axis=1, keepdims=True) - one) / max(models - 1, 1) for one in surprises], 2)
    weights, shared = np.zeros((fits, models, len(scale), 3)), None
    for k in range(fits):
        rows = b.fit != k
        x, y, z = X[rows] * scale, correct[rows], b.logit[rows]
        flat = x.reshape(-1, len(scale))
        gram = flat.T @ flat + OWN * np.eye(len(scale))
        weights[k, :, :, 1:] = np.linalg.solve(gram, flat.T @ others[rows].reshape(-1, 2))
        shared = _logistic(flat, y.ravel(), z.ravel(), start=shared)
        for m in range(models):
            weights[k, m, :, 0] = shared + _logistic(x[:, m], y[:, m], z[:, m] + x[:, m] @ shared, OWN / 2)
    return weights * scale[:, None]


def _fit_updates(judge: Judge, b: Belief, answers: Answers, correct: np.ndarray, fits: int) -> None:
    """Call by call, along random orders of models, half of them under a random cap."""
    rng, (n, models) = np.random.default_rng(0), correct.shape
    repeats = min(max(PATHS // n, 1), max(models * (models - 1), 1))
    rows = np.arange(n).repeat(repeats)
    b, correct, cuts = b[rows], correct[rows], Cuts(*judge.cuts_)
    judge.update_ = np.zeros((fits, MAX_CALLS, 1 + TERMS, len(ROLES)))
    judge.pairs_ = np.zeros((fits, MAX_CALLS, models, 2, models))
    for step, model in enumerate(rng.random(correct.shape).argsort(axis=1).T[:MAX_CALLS]):
        levels = len(cuts.factor)
        at = rng.integers(2 * levels, size=len(rows)).clip(max=levels - 1), model, b.fit
        caps = cap(cuts.factor[at], cuts.power[at], b.expected[np.arange(len(rows)), model])
        news = judge.news(b, model, *answers.at((rows, model)).under(caps))
        counts = np.ones(correct.shape, dtype=bool)  # a cut answer is known to be of no use
        np.put_along_axis(counts, news.belief.called, news.belief.whole, axis=1)
        for role in ROLES:
            judge.update_[:, step, :, role] = _update(news, correct, counts, role, fits, repeats)
        judge.pairs_[:, step] = _pairs(news, correct, counts, expit(judge.odds(news)), fits)
        b, b.logit = news.belief, judge.odds(news)


def _update(news: News, correct: np.ndarray, counts: np.ndarray, role: int, fits: int, repeats: int) -> Any:
    """The weights for the models in one role. They are shrunk toward adding the evidence to the old odds."""
    i, m = np.nonzero(counts & (news.role == role))
    i, m = (index[:: max(len(index) // PATHS, 1)] for index in (i, m))
    X, y, prior = (
        np.column_stack([news.belief.logit[i, m], news.terms[i]]),
        correct[i, m],
        np.zeros(1 + TERMS),
    )
    prior[[0, 1 + OWN_EVIDENCE, 1 + OTHERS_EVIDENCE]] = 1, role == NEWEST, role == UNCALLED
    weights, last = np.tile(prior, (fits, 1)), None
    for k in range(fits):
        rows = news.belief.fit[i] != k
        last = _logistic(X[rows], y[rows], X[rows] @ prior, repeats, last)
        weights[k] += last
    return weights


def _pairs(news: News, correct: np.ndarray, counts: np.ndarray, p: np.ndarray, fits: int) -> np.ndarray:
    """One Newton step for each pair of models. Two of one family, say, often make the same mistake.

    The labels set only the gap between agreeing and not. The level is set so that a call leaves each model's
    mean chance as it was, or the luck of the sample would make calls look useful.
    """
    b, models = news.belief, correct.shape[1]
    cell = ((b.called[:, -1] * 2 + news.agreed) * models)[:, None] + np.arange(models)
    before = (correct - expit(b.logit)) * (counts | (news.role == NEWEST))
    columns, pairs = ((correct - p) * counts, p * (1 - p) * counts, before), []
    for k in range(fits):
        rows = b.fit != k
        sums = (np.bincount(cell[rows].ravel(), one[rows].ravel(), 2 * models**2) for one in columns)
        pull, weight, luck = (one.reshape(models, 2, models) for one in sums)
        total = weight.sum(axis=1, keepdims=True) + 1
        gap = (pull - pull.sum(axis=1, keepdims=True) * weight / total) / (weight + OWN)
        pairs.append(gap + ((pull - luck).sum(axis=1, keepdims=True) / total).clip(-1, 1))
    return np.array(pairs)


def _logistic(X: np.ndarray, y: np.ndarray, offset: np.ndarray, penalty: float = 1, start: Any = None) -> Any:
    """A logistic regression that is shrunk toward an `offset`.

    It is run hundreds of times, each from the last fold's answer and to less precision than `glm`.
    """
    weights = np.zeros(X.shape[1]) if start is None else start.copy()
    columns, ridge = np.ascontiguousarray(X.T), penalty * np.eye(len(weights))
    for _ in range(50):
        p = expit(weights @ columns + offset)
        curvature = (columns * (p * (1 - p))) @ columns.T + ridge
        step = np.linalg.solve(curvature, columns @ (y - p) - penalty * weights)
        weights += step / max(size := np.abs(step).max(), 1)
        if size < 0.01:
            break
    return weights
