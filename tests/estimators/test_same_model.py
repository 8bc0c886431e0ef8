"""The same program gives the same model with scikit-learn's classes and with ours."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network

import pympl

NAMES = ["MLPClassifier", "MLPRegressor"]
ROWS = 60
OPTIONS = st.fixed_dictionaries(
    {
        "hidden_layer_sizes": st.sampled_from([(7,), (), 3, (5, 4), [20, 3, 6]]),
        "activation": st.sampled_from(["relu", "tanh", "logistic", "identity"]),
        "solver": st.sampled_from(["adam", "sgd"]),
        "alpha": st.sampled_from([1e-4, 0, 0.3]),
        "batch_size": st.sampled_from([16, "auto", 7, 1000]),
        "learning_rate": st.sampled_from(["constant", "invscaling", "adaptive"]),
        "learning_rate_init": st.sampled_from([1e-2, 1e-3, 2e-5]),
        "power_t": st.sampled_from([0.5, 0.1]),
        "max_iter": st.integers(1, 12),
        "shuffle": st.booleans(),
        "random_state": st.integers(0, 2**32 - 1),
        "tol": st.sampled_from([1e-4, 0.0123, 0.31]),
        "momentum": st.sampled_from([0.9, 0, 0.5, 1.0]),
        "nesterovs_momentum": st.booleans(),
        "early_stopping": st.booleans(),
        "validation_fraction": st.sampled_from([0.1, 0.33]),
        "beta_1": st.sampled_from([0.9, 0]),
        "beta_2": st.sampled_from([0.999, 0.8]),
        "epsilon": st.sampled_from([1e-8, 1e-2]),
        "n_iter_no_change": st.sampled_from([2, 1, 10, np.inf]),
    }
)
TARGETS = ["text", "binary", "multiclass", "labels", "sparse labels", "one", "several", "counts"]


@st.composite
def problems(draw):
    """A class name, extra parameters, and X, y and sample_weight."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    X = rng.normal(size=(ROWS, 4)) * (rng.random((ROWS, 4)) < 0.8)
    z = X[:, :3] + 0.5 * rng.normal(size=(ROWS, 3))
    kind = draw(st.sampled_from(TARGETS))
    y = {
        "text": np.array(["pear", "fig", "apple"], object)[z.argmax(axis=1)],
        "binary": np.where(z[:, 0] > 0, -1.0, 4.0),
        "multiclass": 3 * z.argmax(axis=1) + 1,
        "labels": (z > 0).astype(int),
        "sparse labels": sparse.csr_matrix((z[:, :2] > 0).astype(int)),
        "one": z[:, 0],
        "several": z,
        "counts": rng.poisson(np.exp(z[:, :2] / 3)),
    }[kind]
    X = draw(st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix]))(
        X
    )
    weights = rng.uniform(0.2, 2, ROWS) if draw(st.booleans()) else None
    extra = {"loss": "poisson"} if kind == "counts" else {}
    return NAMES[TARGETS.index(kind) >= 5], extra, X, y, weights


def run_both(name, options, program):
    """Our estimator and scikit-learn's after `program`, which must warn alike with both."""
    estimators, warned = [], []
    for library in (pympl, neural_network):
        with warnings.catch_warnings(record=True, action="always") as caught:
            estimators.append(getattr(library, name)(**options))
            program(estimators[-1])
        warned.append([w.category for w in caught if w.category is not RuntimeWarning])
    assert warned[0] == warned[1]
    return estimators


def assert_same(ours, theirs, X, tolerance=1e-7):
    def same(mine, reference, name):
        if isinstance(reference, list):
            for pair in zip(mine, reference, strict=True):
                same(*pair, name)
        elif sparse.issparse(reference):
            same(mine.toarray(), reference.toarray(), name)
        elif np.asarray(reference).dtype.kind == "f":
            assert_allclose(mine, reference, tolerance, tolerance, err_msg=name, strict=True)
        else:
            assert_array_equal(mine, reference, name, strict=True)

    for method in ("predict", "predict_proba", "predict_log_proba"):
        if hasattr(theirs, method):
            same(getattr(ours, method)(X), getattr(theirs, method)(X), method)
    for name, reference in vars(theirs).items():
        if name.endswith("_") and not name.startswith("_"):
            same(getattr(ours, name), reference, name)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(OPTIONS, problems(), st.sampled_from(["once", "warm", "again"]))
def test_fit(options, problem, course):
    name, extra, X, y, weights = problem

    def program(estimator):
        estimator.fit(X, y, weights)
        if course != "once":
            estimator.set_params(warm_start=course == "warm", alpha=0.1, learning_rate_init=3e-3)
            estimator.fit(X, y, weights)

    assert_same(*run_both(name, options | extra, program), X)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(OPTIONS, problems(), st.booleans(), st.booleans())
def test_partial_fit(options, problem, after_fit, own_stream):
    name, extra, X, y, weights = problem
    first = {}
    if name == "MLPClassifier":
        first = {"classes": np.arange(y.shape[1]) if y.ndim == 2 else list(set(y))}

    def program(estimator):
        if own_stream:
            estimator.random_state = np.random.RandomState(options["random_state"])
        if after_fit:
            estimator.fit(X, y, weights)
        for start in (0, 20, 40, 0):
            rows = slice(start, start + 20)
            part = None if weights is None else weights[rows]
            estimator.partial_fit(X[rows], y[rows], part, **first)
            if start == 20:
                estimator.set_params(alpha=0.05, learning_rate_init=1.0, activation="tanh")

    assert_same(*run_both(name, options | extra | {"early_stopping": False}, program), X)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(OPTIONS, problems(), st.sampled_from([15000, 4]))
def test_lbfgs(options, problem, max_fun):
    name, extra, X, y, weights = problem
    options = options | extra | {"solver": "lbfgs", "max_fun": max_fun}
    assert_same(*run_both(name, options, lambda e: e.fit(X, y, weights)), X, 1e-6)


def test_a_whole_run_at_the_defaults_stops_in_the_same_epoch(classes):
    options = {"random_state": 0, "learning_rate_init": 0.02, "max_iter": 1000}
    ours, theirs = run_both("MLPClassifier", options, lambda e: e.fit(*classes))
    assert 20 < ours.n_iter_ < 1000
    assert_same(ours, theirs, classes[0])


def test_the_global_random_stream_is_used_alike(classes):
    def program(estimator):
        np.random.seed(3)  # noqa: NPY002
        estimator.fit(*classes).next_draw_ = np.random.random()  # noqa: NPY002

    assert_same(*run_both("MLPClassifier", {"max_iter": 3}, program), classes[0])


@pytest.mark.parametrize("fitted_on", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("name", NAMES)
def test_dtypes(name, fitted_on, classes):
    X, y = 2 * classes[0], classes[1]
    options = {"max_iter": 3, "random_state": 0}
    ours, theirs = run_both(name, options, lambda e: e.fit(X.astype(fitted_on), y))
    assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-5, strict=True)
    method = "predict_proba" if name == "MLPClassifier" else "predict"
    for dtype in (np.float32, np.float64, np.int8, np.int64, bool):
        results = [getattr(estimator, method)(X.astype(dtype)) for estimator in (ours, theirs)]
        assert_allclose(*results, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X, y: (pd.DataFrame(X, columns=list("abcde")), pd.Series(y).map(str)),
        lambda X, y: (X.tolist(), (y > 0).tolist()),
        lambda X, y: (X, y[:, None]),
        lambda X, y: (X, np.zeros_like(y)),
    ],
    ids=["frame", "lists", "column", "one class"],
)
def test_other_containers(convert, classes):
    X, y = convert(*classes)
    options = {"max_iter": 3, "random_state": 0}
    assert_same(*run_both("MLPClassifier", options, lambda e: e.fit(X, y)), X)


@pytest.mark.parametrize("name", NAMES)
def test_signatures(name):
    ours, theirs = getattr(pympl, name), getattr(neural_network, name)
    for method in ("__init__", "fit", "partial_fit"):
        mine, reference = (
            [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
            for function in (getattr(ours(), method), getattr(theirs(), method))
        )
        assert mine[: len(reference)] == reference
        assert all(kind is inspect.Parameter.KEYWORD_ONLY for _, kind, _ in mine[len(reference) :])
    assert {name for name in dir(theirs()) if name[0] != "_"} <= set(dir(ours()))


def test_verbose_prints_the_same_figures(classes, capsys):
    options = {"max_iter": 2, "random_state": 0, "verbose": True, "early_stopping": True}
    run_both("MLPClassifier", options, lambda e: e.fit(*classes))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 8
    assert lines[:4] == lines[4:]


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: np.where(X > 2, np.nan, X),
        lambda X: np.where(X > 2, -np.inf, X),
        lambda X: X[:, :4],
        lambda X: X[:0],
        lambda X: X[0],
        lambda X: X[None],
        lambda X: X + 1j,
    ],
)
def test_bad_arrays_get_the_same_errors(name, spoil, classes):
    X, y = classes
    for call in (lambda e: e.predict(spoil(X)), lambda e: e.partial_fit(spoil(X), y)):
        messages = []
        for library in (pympl, neural_network):
            estimator = getattr(library, name)(max_iter=1).fit(X, y)
            with pytest.raises(ValueError, match=r"\w") as error:
                call(estimator)
            messages.append(str(error.value))
        assert messages[0] == messages[1]


def test_divergence_under_early_stopping_keeps_the_best_weights(values):
    X, y = values
    options = {"solver": "sgd", "activation": "identity", "learning_rate_init": 2, "max_iter": 15}
    options |= {"early_stopping": True, "random_state": 0}
    ours, theirs = run_both("MLPRegressor", options, lambda e: e.fit(X, y))
    assert np.isnan(ours.validation_scores_[-1])
    assert_allclose(ours.predict(X), theirs.predict(X), 1e-7)
