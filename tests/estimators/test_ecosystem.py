"""The estimators among scikit-learn's tools, on Dask, and on data that stays on disk."""

import tracemalloc

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import pympl

pytestmark = pytest.mark.usefixtures("short_runs")
SMALL = {"hidden_layer_sizes": (8,), "max_iter": 5, "random_state": 0}


@parametrize_with_checks(
    [
        pympl.MLPClassifier(max_iter=100),
        pympl.MLPRegressor(max_iter=100),
        pympl.LinearRegression(),
        pympl.Perceptron(max_iter=20),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda estimator: make_pipeline(StandardScaler(), estimator),
        lambda estimator: GridSearchCV(estimator, {"learning_rate_init": [1e-4, 0.1]}, cv=2),
        lambda estimator: BaggingClassifier(estimator, 3, random_state=0),
        lambda estimator: CalibratedClassifierCV(estimator, cv=2),
    ],
    ids=["pipeline", "search", "bagging", "calibration"],
)
def test_meta_estimators_give_scikit_learns_results(wrap, classes):
    ours, theirs = (
        wrap(library.MLPClassifier(**SMALL)).fit(*classes).predict_proba(classes[0])
        for library in (pympl, neural_network)
    )
    assert_allclose(ours, theirs, atol=1e-6)


def test_linear_models_in_meta_estimators(classes, values):
    for wrapped in (
        BaggingClassifier(pympl.Perceptron(max_iter=20), 3, random_state=0),
        CalibratedClassifierCV(pympl.Perceptron(max_iter=20), cv=2),
        GridSearchCV(pympl.Perceptron(max_iter=20), {"fit_intercept": [True, False]}, cv=2),
    ):
        assert cross_val_score(wrapped, *classes, cv=2).mean() > 0.7
    bagged = BaggingRegressor(pympl.LinearRegression(), 3, random_state=0)
    assert cross_val_score(make_pipeline(StandardScaler(), bagged), *values, cv=2).mean() > 0.99


def test_a_memmap_trains_without_being_copied(tmp_path):
    shape = (20_000, 200)
    pixels = np.random.default_rng(0).integers(0, 4, shape, np.uint8)
    y = pixels[:, 0] % 2
    for X in (pixels, pixels.astype(np.float32)):
        X.tofile(tmp_path / X.dtype.name)
        mapped = np.memmap(tmp_path / X.dtype.name, X.dtype, "r", shape=shape)
        options = SMALL | {"max_iter": 1, "early_stopping": True}
        expected = pympl.MLPClassifier(**options).fit(X, y).predict(X)
        tracemalloc.start()
        predicted = pympl.MLPClassifier(**options).fit(mapped, y).predict(mapped)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < pixels.nbytes / 2
        assert_array_equal(predicted, expected)


def test_chunks_equal_one_pass_over_all_rows(values):
    X, y = values
    options = SMALL | {"max_iter": 1, "shuffle": False, "batch_size": 10}
    chunked = pympl.MLPRegressor(**options)
    for start in range(0, len(X), 30):
        chunked.partial_fit(X[start : start + 30], y[start : start + 30])
    assert_array_equal(chunked.predict(X), pympl.MLPRegressor(**options).fit(X, y).predict(X))


def test_dask_gives_the_local_results(classes, tmp_path):
    X, y = classes
    trainer = pympl.Trainer(
        pympl.MLP([5, 8, 3], dropout=0.2, seed=0), pympl.CrossEntropy(), pympl.Adam(0.01), seed=0
    )
    estimator, grid = pympl.MLPClassifier(dropout=0.2, **SMALL), {"alpha": [0, 1, 10]}

    def search():
        fitted = GridSearchCV(estimator, grid, scoring="neg_log_loss", cv=3).fit(X, y)
        return fitted.cv_results_["mean_test_score"]

    jobs = [
        search,
        lambda: pympl.cross_validate(trainer, X, y, cv=4, epochs=5).probabilities,
        lambda: pympl.Bagging(trainer, 4).fit(X, y, 5).predict_proba(X),
    ]
    local = [job() for job in jobs]
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **loopback) as at,
        Client(at) as client,
        joblib.parallel_config(backend="dask", n_jobs=-1),
    ):
        for job, expected in zip(jobs, local, strict=True):
            with get_task_stream(client) as stream:
                assert_array_equal(job(), expected)
            assert stream.data
