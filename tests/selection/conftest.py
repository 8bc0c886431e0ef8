"""Small problems for folds and ensembles."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

import pympl


@pytest.fixture
def iris():
    X, y = load_iris(return_X_y=True)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


@pytest.fixture
def noisy_plane():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 4))
    return X, X @ [1.0, -2.0, 0.5, 0.0] + 0.3 * rng.normal(size=60)


@pytest.fixture
def make_trainer():
    """A seeded trainer for four inputs; by default for `iris`."""

    def make(loss=None, n_outputs=3, **options):
        model = pympl.MLP([4, 8, n_outputs], dropout=0.1, seed=0)
        options = {"seed": 0, "batch_size": 32} | options
        return pympl.Trainer(model, loss or pympl.CrossEntropy(), pympl.Adam(0.03), **options)

    return make


@pytest.fixture
def two_tasks(iris, make_trainer):
    """A trainer with a class and a value to learn, and data in which some rows lack each."""
    X, y = iris
    loss = pympl.MultiTask(
        kind=(slice(0, 3), pympl.CrossEntropy()), size=(slice(3, 4), pympl.MSE())
    )
    rows = np.arange(len(y))
    targets = {"kind": np.where(rows % 7, y, np.nan), "size": np.where(rows % 5, X[:, 2], np.nan)}
    return make_trainer(loss, 4), X, targets
