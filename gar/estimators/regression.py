"""The regressions behind the estimators, each solved for all models at once.

scikit-learn fits one model at a time, and takes longer to import than these take on a thousand queries. The
tests check each of them against its counterpart there.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gar.estimators.features import CHUNK

PENALTIES = np.geomspace(0.01, 1e5, 15)
SMOOTHING = 0.1  # the width over which the quantile loss's corner is rounded, as a share of the spread
_ONE, MOST_EXPONENT = np.array(1.0), np.array(700.0)  # as arrays, which NumPy need not convert


def expit(logits: np.ndarray) -> np.ndarray:
    """As SciPy's, whose import would add a quarter to the time that `gar route` takes to start."""
    return chance(np.exp(np.minimum(-logits, MOST_EXPONENT)))


def chance(odds_against: np.ndarray) -> np.ndarray:
    return np.reciprocal(_ONE + odds_against)


def standardised(X: np.ndarray, weighted: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centred features, their centre and their scale. Unless they are `weighted`, units do not matter."""
    centre = X.mean(axis=0)
    if weighted:
        return X - centre, centre, np.ones(X.shape[1])
    scale = np.where((spread := X.std(axis=0)) > 1e-12 * np.abs(centre), spread, 1)
    return (X - centre) / scale, centre, scale


class RidgeFit(NamedTuple):
    weights: np.ndarray  # (features, targets)
    held_out: np.ndarray  # (rows, targets): each row as predicted from all the others


class Ridge:
    """Ridge regressions on one centred X. Generalised cross-validation sets each target's penalty.

    `of_means` is each row's leverage on the means that were taken out: 1 / rows, if just the overall one.
    """

    def __init__(self, X: np.ndarray, of_means: np.ndarray | None = None) -> None:
        self.X, self.of_means = X, np.full(len(X), 1 / len(X)) if of_means is None else of_means
        spectrum, self.basis = np.linalg.eigh(X.T @ X)
        self.spectrum = spectrum.clip(0)
        self.penalties = PENALTIES * max(spectrum.sum() / max(X.size, 1) * 50, 1)
        self._shrink = 1 / (self.spectrum[:, None] + self.penalties)

    def penalty(self, Y: np.ndarray) -> np.ndarray:
        """For each column of a centred Y."""
        return self.penalties[self._best(Y)[0]]

    def fit(self, Y: np.ndarray) -> RidgeFit:
        best, projected = self._best(Y)
        weights = self.basis @ (projected * self._shrink[:, best])
        fitted, leverage = self.X @ weights, self._leverage[:, best]
        free = (1 - leverage - self.of_means[:, None]).clip(1e-9)
        return RidgeFit(weights, fitted - leverage * (Y - fitted) / free)

    @cached_property
    def _leverage(self) -> np.ndarray:
        chunks = (self.X[start : start + CHUNK] for start in range(0, len(self.X), CHUNK))
        return np.vstack([np.square(chunk @ self.basis) @ self._shrink for chunk in chunks])

    def _best(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        projected, kept = self.basis.T @ (self.X.T @ Y), self.spectrum[:, None] * self._shrink
        errors = np.einsum("ij,ij->j", Y, Y) - (self._shrink * (2 - kept)).T @ projected**2
        free = (len(Y) - kept.sum(axis=0) - self.of_means.sum()).clip(1e-9)
        return (errors.clip(0) / free[:, None] ** 2).argmin(axis=0), projected


class Family(NamedTuple):
    """A likelihood whose loss is `cumulant(z) - y z`, for a linear predictor z."""

    cumulant: Callable[[np.ndarray], np.ndarray]
    mean: Callable[[np.ndarray], np.ndarray]
    variance: Callable[[np.ndarray], np.ndarray]  # from the mean


def _exp(z: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(z, 100))


LOGISTIC = Family(lambda z: np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))), expit, lambda p: p * (1 - p))
POISSON = Family(_exp, _exp, lambda mean: mean)


def glm(
    family: Family,
    terms: np.ndarray,
    y: Any,
    weight: np.ndarray,
    own: np.ndarray,
    shared: Any = 0.0,
    offset: Any = 0.0,
) -> np.ndarray:
    """Coefficients of shape (models, terms), by Newton's method. `terms` is (models, terms, rows).

    Each coefficient is a part that all models share plus the model's own. Both have normal priors around 0,
    with the spreads `shared` and `own`. `y`, `weight` and `offset` are (models, rows).
    """
    (models, size, _), eye = terms.shape, np.eye(terms.shape[1])
    spread = np.vstack([shared * np.ones(size), np.tile(own, (models, 1))])

    def at(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        coefficients = parts[0] * spread[0] + parts[1:] * spread[1:]
        z = (coefficients[:, None] @ terms)[:, 0] + offset
        return coefficients, z, np.vdot(weight, family.cumulant(z) - y * z) + np.vdot(parts, parts) / 2

    parts = np.zeros(spread.shape)
    coefficients, z, loss = at(parts)
    for _ in range(100):
        mean = family.mean(z)
        curvature = np.array(
            [(x * w) @ x.T for x, w in zip(terms, weight * family.variance(mean), strict=True)]
        )
        pull = curvature @ coefficients[..., None] + terms @ (weight * (y - mean))[..., None]
        # Near here, a model's loss is c'Hc / 2 - pull'c, for its `curvature` H. Its own part is solved for
        # given the shared one, which leaves (I + H own²)⁻¹ [H, pull]. Their sum sets the shared part.
        left = np.linalg.solve(eye + curvature * own**2, np.concatenate([curvature, pull], axis=2))
        total = spread[0, :, None] * left.sum(axis=0)
        common = np.linalg.solve(eye + total[:, :-1] * spread[0], total[:, -1])
        step = np.vstack([common, own * (left[..., -1] - left[..., :-1] @ (common * spread[0]))]) - parts
        while (tried := at(parts + step))[2] > loss + 1e-6:
            step /= 2
        parts, gain, (coefficients, z, loss) = parts + step, loss - tried[2], tried
        if gain < 1e-3:
            break
    return coefficients


def quantile_slopes(terms: np.ndarray, y: np.ndarray, weight: np.ndarray, quantile: float) -> np.ndarray:
    """The slopes of a quantile regression for each model, with shapes as in `glm`.

    With its corner rounded, the quantile loss is a logistic loss whose label is the quantile.
    """
    count = weight.sum(axis=1, keepdims=True).clip(1)
    y = y - (weight * y).sum(axis=1, keepdims=True) / count
    width = SMOOTHING * np.sqrt((weight * y**2).sum(axis=1, keepdims=True) / count).clip(1e-3)
    terms = np.concatenate([np.ones_like(terms[:, :1]), terms], axis=1) / width[..., None]
    return glm(LOGISTIC, terms, quantile, weight, np.full(terms.shape[1], 10.0), offset=-y / width)[:, 1:]


def logistic_weights(ridge: Ridge, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and a bias of a logistic regression on `ridge.X`, for each column of scores. NaN is no score.

    Near its optimum, logistic loss is squared loss weighted by p (1 - p). So the ridge regression gives both
    the penalty and the axes in which L-BFGS needs only a few steps.
    """
    from scipy.optimize import minimize

    seen, scores = np.isfinite(Y).astype(float, "C"), np.nan_to_num(Y).copy("C")
    rate = np.nanmean(Y, axis=0)
    variance = rate * (1 - rate)
    penalty = ridge.penalty((scores - rate) * seen) * variance
    curvature = np.vstack([seen.sum(axis=0), ridge.spectrum[:, None] * seen.mean(axis=0)]) * variance
    curvature[1:] += penalty
    unit, start = curvature**-0.5, np.log(rate / (1 - rate))

    def unpacked(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved = flat.reshape(unit.shape) * unit
        return ridge.basis @ moved[1:], start + moved[0]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = unpacked(flat)
        z = ridge.X @ weights + bias
        cumulant = LOGISTIC.cumulant(z)
        error = (np.exp(z - cumulant) - scores) * seen
        slope = np.vstack([error.sum(axis=0), ridge.basis.T @ ((error.T @ ridge.X).T + penalty * weights)])
        total = np.vdot(seen, cumulant - scores * z) + (penalty * weights**2).sum() / 2
        return total, (slope * unit).ravel()

    # The axes are in standard errors, so each weight ends within a twentieth of one.
    options = {"gtol": 0.05, "ftol": 0}
    return unpacked(minimize(loss, np.zeros(unit.size), jac=True, method="L-BFGS-B", options=options).x)
