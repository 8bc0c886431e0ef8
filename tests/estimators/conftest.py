"""Small problems for the estimators' tests."""

import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning


@pytest.fixture
def short_runs():
    """For tests that stop training early on purpose."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


@pytest.fixture
def classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 5))
    return X, (X[:, :3] + 0.3 * rng.normal(size=(120, 3))).argmax(axis=1)


@pytest.fixture
def values():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 5))
    return X, X[:, 0] - 2 * X[:, 1] + 0.1 * rng.normal(size=120)
