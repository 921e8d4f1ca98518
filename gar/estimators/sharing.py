"""Regression that shares what it learns across models.

What makes a query hard, or its answer long, is mostly the same for every model, and a log measures that
shared part several times over. What sets one model apart is faint, and noise there changes picks. So the
two are estimated apart, each shrunk as far as its own evidence asks.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gar.estimators.features import CHUNK
from gar.estimators.regression import Family, Ridge, glm, standardised

MAX_CELLS = 200_000  # (query, model) pairs in the second stage, which has few coefficients


class Scores(NamedTuple):
    """Linear summaries of the features: `X @ weights + bias`, and their held-out values on the log."""

    weights: np.ndarray  # (features, models, scores)
    bias: np.ndarray  # (models, scores)
    held_out: np.ndarray  # (rows, models, scores)


def shared_scores(X: np.ndarray, tags: int, targets: Sequence[np.ndarray], weighted: bool = False) -> Scores:
    """For each target, two scores of how a query differs from its dataset's mean: shared, and the model's.

    The first `tags` columns of X encode the dataset. A NaN in a target counts as that mean.
    """
    groups = np.column_stack([np.ones(len(X)), X[:, :tags]])
    text, centre, scale = standardised(X[:, tags:], weighted)
    projection = _projection(groups)
    text_means = projection @ text
    for start in range(0, len(X), CHUNK):
        text[start : start + CHUNK] -= groups[start : start + CHUNK] @ text_means
    residuals = [Y - groups @ (projection @ Y) for Y in targets]
    for Y, residual in zip(targets, residuals, strict=True):
        for model in np.flatnonzero(np.isnan(Y).any(axis=0)):
            seen = ~np.isnan(y := Y[:, model])
            residual[:, model] = np.nan_to_num(y - groups @ (_projection(groups[seen]) @ y[seen]))
    axes = [np.linalg.eigh(residual.T @ residual)[1][:, ::-1] for residual in residuals]
    components = np.hstack([residual @ axis for residual, axis in zip(residuals, axes, strict=True)])
    fit = Ridge(text, np.einsum("ij,ji->i", groups, projection)).fit(components)

    def by_model(components: np.ndarray) -> np.ndarray:
        scores = []
        for part, axis in zip(np.hsplit(components, len(axes)), axes, strict=True):
            scores += [part[:, :1] @ axis[:, :1].T, part[:, 1:] @ axis[:, 1:].T]
        return np.stack(scores, axis=2)

    offsets = -text_means @ fit.weights
    offsets[0] -= centre / scale @ fit.weights
    weights = by_model(np.vstack([offsets[1:], fit.weights / scale[:, None]]))
    return Scores(weights, by_model(offsets[:1])[0], by_model(fit.held_out))


def shared_glm(
    family: Family, X: np.ndarray, tags: int, Y: np.ndarray, scores: Scores, slope: float, trust: Any = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """One regression over all known (query, model) cells, folded into weights and a bias for each model.

    Each term has a coefficient that all models share, and one for each model that is shrunk toward it.
    `slope` turns a small change in Y into the link's units. `trust` is the weight of each model's cells.
    """
    models, width = np.arange(Y.shape[1])[:, None], scores.bias.shape[1]
    interaction = slope * _interaction_spread(X[:, :tags], Y)
    shared_prior = np.r_[3.0, np.full(width, slope), np.ones(tags)]
    own_prior = np.r_[3.0, np.full(width, 0.3 * slope), np.full(tags, interaction)]

    rows = known_rows(Y, MAX_CELLS // len(models))
    terms, y = np.ones((len(models), len(own_prior), rows.shape[1])), Y[rows, models]
    for model, own in enumerate(rows):
        terms[model, 1:] = np.hstack([scores.held_out[own, model], X[own, :tags]]).T
    weight = ~np.isnan(y) * np.reshape(trust, (-1, 1))
    coefficients = glm(family, terms, np.nan_to_num(y), weight, own_prior, shared_prior)

    weights = (scores.weights * coefficients[:, 1 : 1 + width]).sum(axis=2)
    weights[:tags] += coefficients[:, 1 + width :].T
    return weights, coefficients[:, 0] + (scores.bias * coefficients[:, 1 : 1 + width]).sum(axis=1)


def known_rows(Y: np.ndarray, most: int) -> np.ndarray:
    """For each model, at `most` so many random rows. Only as padding are any rows where it has no value."""
    keys = np.random.default_rng(0).random(Y.T.shape) + np.isnan(Y.T)
    size = min(most, (keys < 1).sum(axis=1).max())
    return np.sort(keys.argpartition(size - 1, axis=1)[:, :size], axis=1)


def _projection(groups: np.ndarray) -> np.ndarray:
    """The matrix that takes a column of values to its groups' means."""
    return np.linalg.inv(groups.T @ groups + 1e-6 * np.eye(groups.shape[1])) @ groups.T


def _interaction_spread(groups: np.ndarray, Y: np.ndarray) -> float:
    """How much models really differ in which datasets suit them: the spread seen, less its noise."""
    seen = ~np.isnan(Y)
    residual = np.nan_to_num(Y - np.nanmean(Y, axis=0))
    residual = (residual - residual.sum(1, keepdims=True) / seen.sum(1, keepdims=True).clip(1)) * seen
    excess = ((groups.T @ residual) ** 2).sum() - ((groups * groups).T @ residual**2).sum()
    return float(np.sqrt(max(excess / max(((groups.T @ seen) ** 2).sum(), 1), 0.02**2)))
