"""The drop-in estimators against scikit-learn's, with the same arguments."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import pympl

from ..options import Cases, Options
from ..results import Result
from ..timing import Sampler, interleave, looped, timed
from ..workloads import WORKLOADS, Array

# How to time a case, and how to score what it did.
Timing: TypeAlias = tuple[Sampler, Callable[[], float]]

_GRID = {
    "hidden_layer_sizes": [(32,), (100,), (32, 32)],
    "alpha": [1e-5, 1e-4, 1e-3, 1e-2],
    "learning_rate_init": [1e-3, 1e-2],
}


def _digits(options: Options) -> tuple[Array, Array]:
    X, y = load_digits(return_X_y=True)
    rows = options.scaled(len(X), least=64)
    return X[:rows] / 16, y[:rows]


def _fitting(estimator: Any, X: Array, y: Array) -> Timing:
    return timed(partial(estimator.fit, X, y)), partial(estimator.score, X, y)


def _fit_digits(classifier: Any, options: Options) -> Timing:
    """fit at defaults on digits, float64"""
    return _fitting(classifier(random_state=0), *_digits(options))


def _fit_large(classifier: Any, options: Options) -> Timing:
    """fit at defaults on 100,000 × 54 rows, float32"""
    return _fitting(classifier(random_state=0), *options.adapt(WORKLOADS["tabular"]).data())


def _lbfgs(classifier: Any, options: Options) -> Timing:
    """fit with solver="lbfgs" on digits"""
    return _fitting(classifier(solver="lbfgs", random_state=0), *_digits(options))


def _grid(classifier: Any, options: Options) -> Timing:
    """GridSearchCV over 24 points, three folds of digits, max_iter=30"""
    estimator = classifier(max_iter=options.scaled(30), random_state=0)
    return _fitting(GridSearchCV(estimator, _GRID, cv=3), *_digits(options))


def _predict_row(classifier: Any, options: Options) -> Timing:
    """predict on one row of digits"""
    X, y = _digits(options)
    estimator = classifier(max_iter=20, random_state=0).fit(X, y)
    return looped(partial(estimator.predict, X[:1])), partial(estimator.score, X, y)


def _partial_fit(classifier: Any, options: Options) -> Timing:
    """partial_fit on 32 rows of digits at a time"""
    X, y = _digits(options)
    batches = [
        (X[start : start + 32], y[start : start + 32]) for start in range(0, len(X) - 31, 32)
    ]
    estimator = classifier(random_state=0).partial_fit(*batches[0], classes=np.unique(y))
    batches *= 5
    loop = timed(lambda: [estimator.partial_fit(*batch) for batch in batches], per=len(batches))
    return loop, partial(estimator.score, X, y)


def _compare(case: Callable[[Any, Options], Timing], options: Options) -> Result:
    classes = {"pympl": pympl.MLPClassifier}
    if "sklearn" in options.peers:
        classes["sklearn"] = neural_network.MLPClassifier
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        timings = {name: case(classifier, options) for name, classifier in classes.items()}
        samples = interleave({name: sampler for name, (sampler, _) in timings.items()}, options)
    accuracy = {name: 100 * float(score()) for name, (_, score) in timings.items()}
    return Result(str(case.__doc__), samples, checks={"accuracy": accuracy})


def sklearn(options: Options) -> Cases:
    """Time of `MLPClassifier`'s calls"""
    cases = (_fit_digits, _fit_large, _predict_row, _partial_fit, _grid, _lbfgs)
    once = replace(options, rounds=1)  # A large fit takes scikit-learn half a minute.
    return {
        case.__name__.lstrip("_"): partial(_compare, case, once if case is _fit_large else options)
        for case in cases
    }
