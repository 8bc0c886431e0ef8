"""`LinearRegression` against least squares, and `Perceptron` against its rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning

from pympl import LinearRegression, Perceptron

SCALES, SHIFTS = np.array([1e-6, 1, 1e6, 30, 1]), np.array([0, 1e4, 0, -500, 0])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_regression_finds_least_squares_on_raw_columns(fit_intercept, weighted, container):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    weights = np.arange(len(y)) % 3 if weighted else None
    ours = LinearRegression(fit_intercept=fit_intercept).fit(container(X), y, weights)
    exact = linear_model.LinearRegression(fit_intercept=fit_intercept).fit(X, y, weights)
    assert_allclose(ours.coef_, exact.coef_, 1e-3, strict=True)
    assert_allclose(ours.predict(container(X)), exact.predict(X), 1e-4)


def test_regression_on_wild_scales_constants_and_several_targets(values):
    X = np.c_[values[0] * SCALES + SHIFTS, np.full(120, 0.1)]
    coef = np.array([[*(1 / SCALES), 0], [*(-1e8 / SCALES), 0]])
    ours = LinearRegression().fit(X, X @ coef.T + [3, 5e8])
    assert_allclose(ours.coef_[:, :5], coef[:, :5], 1e-6)
    assert_allclose(ours.predict(X), X @ coef.T + [3, 5e8], 1e-8)


def test_regression_converges_on_strongly_correlated_columns():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    exact = linear_model.LinearRegression().fit(X, y)
    assert_allclose(LinearRegression().fit(X, y).predict(X), exact.predict(X), atol=1e-4)


def test_regression_warns_when_it_runs_out_of_steps(values):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert LinearRegression(max_iter=3).fit(*values).n_iter_ == 3


def test_perceptron_follows_the_rule(classes):
    X, y = classes
    signs, w, b = np.where(y == 0, 1, -1), np.zeros(5), 0.0
    for x, sign in [*zip(X, signs, strict=True)] * 3:
        if sign * (w @ x + b) <= 0:
            w, b = w + 0.5 * sign * x, b + 0.5 * sign
    ours = Perceptron(eta0=0.5, max_iter=3, shuffle=False, standardize=False, keep_best=False)
    with pytest.warns(ConvergenceWarning, match="not separated"):
        ours.fit(X, signs)
    assert_allclose(ours.coef_, [w])
    assert_allclose(ours.decision_function(X), X @ w + b)


def test_perceptron_stops_once_raw_columns_are_separated(values):
    X, y = values[0][abs(values[1]) > 0.4], values[1][abs(values[1]) > 0.4]
    X, labels = X * SCALES + SHIFTS, np.where(y > 0, "up", "down")
    ours = Perceptron().fit(X, labels)
    assert ours.separated_
    assert ours.n_iter_ < 50
    assert_array_equal(ours.predict(X), labels)


def test_perceptron_separates_the_three_wines():
    X, y = datasets.load_wine(return_X_y=True)
    scores = Perceptron().fit(X, y).decision_function(X)
    assert_array_equal(scores > 0, y[:, None] == np.arange(3))


def test_perceptron_keeps_its_best_weights_when_it_cannot_separate():
    X, y = datasets.load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="not separated"):
        ours = Perceptron(max_iter=100).fit(X, y)
    assert not ours.separated_
    assert ours.score(X, y) > 0.93
