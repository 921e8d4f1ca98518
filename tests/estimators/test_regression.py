import numpy as np
import pytest
from scipy.special import expit
from sklearn import linear_model

from gar.estimators.regression import LOGISTIC, POISSON, Ridge, glm, logistic_weights, quantile_slopes


def centred(n, width, slope):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, width))
    Y = slope * X[:, :2] + rng.normal(size=(n, 2))
    return X - X.mean(axis=0), Y - Y.mean(axis=0)


def test_weights_agree_with_scikit_learn():
    X, Y = centred(80, 6, 1)
    fit = Ridge(X).fit(Y)
    assert fit.weights == pytest.approx(linear_model.Ridge(Ridge(X).penalty(Y)).fit(X, Y).coef_.T, abs=1e-8)


def test_held_out_values_are_those_of_a_fit_without_that_row():
    X, Y = centred(200, 6, 1)
    fit = Ridge(X).fit(Y)
    for row in range(10):
        others = np.arange(200) != row
        expected = linear_model.Ridge(Ridge(X).penalty(Y)).fit(X[others], Y[others]).predict(X[[row]])[0]
        assert fit.held_out[row] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("width", [20, 99, 100, 400])
def test_held_out_values_cannot_predict_noise(width):
    X, Y = centred(100, width, 0)
    assert ((Y - Ridge(X).fit(Y).held_out) ** 2).mean() > 0.85 * (Y**2).mean()


def test_the_penalty_is_slight_for_a_signal_and_heavy_for_noise():
    X, noise = centred(500, 30, 0)
    signal, nothing = Ridge(X).penalty(np.column_stack([X.sum(axis=1) + noise[:, 0], noise[:, 1]]))
    assert signal < 10 and nothing > 1000


@pytest.mark.parametrize("family", [LOGISTIC, POISSON], ids=["logistic", "poisson"])
def test_a_shared_glm_is_scikit_learns_on_a_design_with_a_block_for_each_model(family):
    rng, own, shared = np.random.default_rng(0), np.array([3, 0.2]), np.array([1, 5])
    terms, weight = rng.normal(size=(3, 2, 200)), rng.integers(3, size=(3, 200)) * 1.0
    z = terms[:, 1] + [[-1], [0], [2]] * terms[:, 0]
    y = rng.poisson(np.exp(z)) if family is POISSON else rng.random(z.shape) < expit(z)
    design = np.vstack(
        [np.hstack([x.T * shared, np.kron(m, x.T * own)]) for x, m in zip(terms, np.eye(3), strict=True)]
    )
    options = {"fit_intercept": False, "solver": "newton-cholesky", "tol": 1e-10}
    theirs = (
        linear_model.PoissonRegressor(alpha=1 / weight.sum(), **options)
        if family is POISSON
        else linear_model.LogisticRegression(**options)
    ).fit(design, y.ravel(), weight.ravel())
    first, *rest = theirs.coef_.reshape(4, 2)
    assert glm(family, terms, y, weight, own, shared) == pytest.approx(first * shared + rest * own, abs=1e-3)


@pytest.mark.parametrize("unit", [1, 0.02])
def test_quantile_slopes_are_close_to_those_of_the_linear_programme(unit):
    rng = np.random.default_rng(0)
    X = rng.random((600, 2))
    y = X[:, 0] + (0.2 + X[:, 1]) * rng.normal(size=600)  # so the true slopes are 1 and 1.64
    theirs = linear_model.QuantileRegressor(quantile=0.95, alpha=0).fit(X, y).coef_
    ours = quantile_slopes(unit * X.T[None], unit * y[None] + 7, np.ones((1, 600)), 0.95)[0]
    assert ours == pytest.approx(theirs, abs=0.25)
    assert ours == pytest.approx([1, 1.64], abs=0.35)


def test_logistic_weights_agree_with_scikit_learn_where_scores_are_missing():
    (X, Y), rng = centred(400, 6, 1), np.random.default_rng(1)
    Y = np.where(rng.random(Y.shape) < [0, 0.5], np.nan, Y > [0, -1.5])
    weights, bias = logistic_weights(Ridge(X), Y)
    rate = np.nanmean(Y, axis=0)
    for model, C in enumerate(1 / (Ridge(X).penalty(np.nan_to_num(Y - rate)) * rate * (1 - rate))):
        seen = ~np.isnan(Y[:, model])
        theirs = linear_model.LogisticRegression(C=C, tol=1e-8).fit(X[seen], Y[seen, model])
        assert [*weights[:, model], bias[model]] == pytest.approx(
            [*theirs.coef_[0], *theirs.intercept_], abs=0.02
        )
