"""The rivals that learn from the query, and make one call.

Each takes the training folds' features X, scores Y and energy E, and the features of the queries to route.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from gar.estimators.regression import Ridge
from gar.policies.price import SWEPT
from workbench.rivals.arena import priced

NEIGHBOURS = (5, 10, 20, 40, 80, 160, 320, 640, 1280)
CLUSTERS = (1, 2, 4, 8, 16, 32, 60)
NEAREST_CLUSTERS = (1, 2, 4)
MAX_ROWS = 10_000  # training rows for the neighbours and clusters
CHECKED = 1000  # of those, how many are left out in turn to choose among predictors
CLUSTERED = 2500  # and how many place the clusters' centres
THRESHOLDS = 40

# From a cost of shape (queries, models), or None for its own, to a model for each query and swept price.
Rule = Callable[[np.ndarray | None], np.ndarray]


class Guess(NamedTuple):
    """A predictor's output, with a column for each model."""

    left_out: np.ndarray  # for the `checked` training queries, each predicted without itself
    test: np.ndarray


def plug_in(quality: np.ndarray, energy: np.ndarray) -> Rule:
    return lambda cost: priced(quality, energy if cost is None else cost)


def best_per_dataset(train_tags: np.ndarray, test_tags: np.ndarray, Y: np.ndarray, E: np.ndarray) -> Rule:
    """One model for each dataset, by its mean accuracy and energy there."""
    quality, energy = (np.tile(values.mean(axis=0), (len(test_tags), 1)) for values in (Y, E))
    for tag in set(train_tags.tolist()):
        quality[test_tags == tag] = Y[train_tags == tag].mean(axis=0)
        energy[test_tags == tag] = E[train_tags == tag].mean(axis=0)
    return plug_in(quality, energy)


def neighbours(X: np.ndarray, Y: np.ndarray, E: np.ndarray, test: np.ndarray) -> tuple[Guess, Guess]:
    """RouterBench: each model's mean score and energy on the k nearest training queries, by cosine.

    Score and energy each get their own k.
    """
    rows, kept = checked(len(X)), _spread(len(X), MAX_ROWS)
    X, test = normalize(X).astype(np.float32), normalize(test).astype(np.float32)
    known, values = X[kept], np.hstack([Y, E])[kept].astype(np.float32)
    sizes = sorted({min(k, len(known) - 1) for k in NEIGHBOURS})

    distance = -X[rows] @ known.T
    distance[rows[:, None] == kept] = np.inf
    near = _nearest(distance, sizes[-1])
    rings = [values.take(ring, axis=0) for ring in np.hsplit(near, sizes[:-1])]
    sums = np.cumsum([np.ones(ring.shape[1], np.float32) @ ring for ring in rings], axis=0)
    quality, energy = np.split(sums / np.array(sizes)[:, None, None], 2, axis=2)
    q = int(np.argmin([_gap_error(one, Y[rows]) for one in quality]))
    e = int(np.argmin([_error(one, E[rows]) for one in energy]))

    chunks = np.array_split(test, 1 + len(test) // 500)
    near = np.vstack([_nearest(-chunk @ known.T, sizes[max(q, e)]) for chunk in chunks])
    means = (
        np.full(k, 1 / k, np.float32) @ part.take(near[:, :k], axis=0)
        for part, k in zip(np.hsplit(values, 2), (sizes[q], sizes[e]), strict=True)
    )
    return Guess(quality[q], next(means)), Guess(energy[e], next(means))


def carrot(
    X: np.ndarray, Y: np.ndarray, E: np.ndarray, test: np.ndarray, near: tuple[Guess, Guess]
) -> tuple[np.ndarray, np.ndarray]:
    """CARROT's predicted accuracy and cost: each from the `neighbours` or a regression, whichever errs less.

    Cost may also be regressed as a logarithm, for logs whose answers differ in length by large factors.
    """
    rows, floor = checked(len(X)), 0.01 * E.mean(axis=0) + 1e-12
    targets = np.hstack([Y - Y.mean(axis=1, keepdims=True), E, np.log(E + floor)])  # only gaps decide a pick
    seen, predicted = (np.hsplit(one, 3) for one in _regression(X, targets, test))
    scale = (E + floor).mean(axis=0) / np.exp(seen[2]).mean(axis=0)
    qualities = near[0], Guess(seen[0][rows], predicted[0])
    energies = (
        near[1],
        Guess(*(one.clip(floor) for one in (seen[1][rows], predicted[1]))),
        Guess(*((np.exp(one) * scale).clip(max=E.max(axis=0)) for one in (seen[2][rows], predicted[2]))),
    )
    return (
        min(qualities, key=lambda guess: _gap_error(guess.left_out, Y[rows])).test,
        min(energies, key=lambda guess: _error(guess.left_out, E[rows])).test,
    )


def clusters(X: np.ndarray, Y: np.ndarray, E: np.ndarray, test: np.ndarray) -> Rule:
    """Avengers-Pro: k-means, with accuracy and cost scaled to 0..1 in each cluster, summed over the nearest.

    The price is (1 - alpha) / alpha in its score, alpha * accuracy + (1 - alpha) * (1 - cost).
    """
    kept = _spread(len(X), MAX_ROWS)
    X, test, Y, E = (
        normalize(X[kept]).astype(np.float32),
        normalize(test).astype(np.float32),
        Y[kept],
        E[kept],
    )
    sample, fits = X[_spread(len(X), CLUSTERED)], []
    distinct = len(np.unique(sample.round(3) @ np.linspace(1, 2, X.shape[1])))
    for k in (k for k in CLUSTERS if k <= distinct):
        means = KMeans(k, init="random", n_init=1, max_iter=15, random_state=0).fit(sample)
        near = means.transform(X).argsort(axis=1)[:, : NEAREST_CLUSTERS[-1]]
        member = np.eye(k)[near[:, 0]]
        size, totals = member.sum(axis=0)[:, None], member.T @ Y
        left_out = (totals / size.clip(1))[near]
        left_out[:, 0] = (totals[near[:, 0]] - Y + Y.mean(axis=0)) / size[near[:, 0]]
        for top in NEAREST_CLUSTERS:
            fits.append((_gap_error(left_out[:, :top].mean(axis=1), Y), top, means, member))
    _, top, means, member = min(fits, key=lambda fit: fit[0])
    near, member = means.transform(test).argsort(axis=1)[:, :top], member / member.sum(axis=0).clip(1)
    quality, energy = member.T @ Y, member.T @ E

    def scaled(values: np.ndarray) -> np.ndarray:
        above = values - values.min(axis=1, keepdims=True)
        return (above / above.max(axis=1, keepdims=True).clip(1e-12))[near].mean(axis=1)

    return lambda cost: (
        priced(scaled(quality), scaled(energy)) if cost is None else priced(quality[near].mean(axis=1), cost)
    )


def two_models(X: np.ndarray, Y: np.ndarray, E: np.ndarray, test: np.ndarray) -> Rule:
    """RouteLLM: the strong model if its predicted lead over the weak one passes a threshold.

    For each price, it gets the pair and the threshold that do best on the training folds.
    """
    weak, strong = np.array(list(combinations(E.mean(axis=0).argsort(), 2)) or [(0, 0)]).T
    seen, predicted = _regression(X, Y[:, strong] - Y[:, weak], test)
    order, sent = (-seen).argsort(axis=0), np.linspace(0, len(X), THRESHOLDS + 1).astype(int)
    bars = np.take_along_axis(seen, order[sent.clip(max=len(X) - 1)], axis=0)
    bars[0], bars[-1] = np.inf, -np.inf

    def total(values: np.ndarray) -> np.ndarray:
        """For each threshold and pair."""
        more = np.take_along_axis(values[:, strong] - values[:, weak], order, axis=0).cumsum(axis=0)
        return values.sum(axis=0)[weak] + np.vstack([0 * more[:1], more])[sent]

    level, pair = np.unravel_index(priced(total(Y).reshape(1, -1), total(E).reshape(1, -1))[0], bars.shape)

    # Informed, the threshold is the price of the extra carbon, so the pair is chosen on the lead alone.
    energy = np.broadcast_to(E.mean(axis=0), E.shape)
    paying = priced(total(Y).reshape(1, -1), total(energy).reshape(1, -1))[0] % len(weak)

    def rule(cost: np.ndarray | None) -> np.ndarray:
        i = pair if cost is None else paying
        bar = bars[level, i] if cost is None else SWEPT * (cost[:, strong[i]] - cost[:, weak[i]])
        return np.where(predicted[:, i] > bar, strong[i], weak[i])

    return rule


def checked(n: int) -> np.ndarray:
    return _spread(n, CHECKED)


def _spread(n: int, most: int) -> np.ndarray:
    """At most that many rows, from all over the log, which may be sorted by task."""
    return np.sort(np.random.default_rng(0).permutation(n)[:most])


def _nearest(distance: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k least distances, in order. Each distance is at least -1."""
    # With the column in the low bits of each distance, a plain sort does, at a third of an argsort's time.
    bits = MAX_ROWS.bit_length()
    keys = (distance.clip(max=1.5) * 2 ** (30 - bits)).astype(np.int32) << bits
    keys |= np.arange(distance.shape[1], dtype=np.int32)
    keys.partition(k - 1, axis=1)
    return np.sort(keys[:, :k], axis=1) & (2**bits - 1)


def _regression(X: np.ndarray, Y: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By ridge regression: each training row as predicted from the others, and the test rows."""
    centre, mean = X.mean(axis=0), Y.mean(axis=0)
    fit = Ridge(X - centre).fit(Y - mean)
    return fit.held_out + mean, (test - centre) @ fit.weights + mean


def _error(predicted: np.ndarray, E: np.ndarray) -> float:
    """The Poisson deviance, but for a constant. In a squared error, only the longest answers would count."""
    return float((predicted - E * np.log(predicted.clip(1e-12))).mean())


def _gap_error(predicted: np.ndarray, Y: np.ndarray) -> float:
    """Squared error in the gaps between models, which is all that a pick depends on."""
    return float((predicted - Y).var(axis=1).mean())
