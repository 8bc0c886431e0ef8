"""Prediction speed, for one row and for many."""

from dataclasses import replace
from functools import partial

import numpy as np

from .. import peers
from ..options import Cases, Options
from ..peers import with_pympl
from ..results import Result
from ..timing import interleave, looped
from ..workloads import WORKLOADS, Workload

# Batches of 200 make 60,000 rows exactly.
_NETWORKS = {
    name: replace(WORKLOADS[name], batch=200, rows=60_000)
    for name in ("tiny", "tabular", "textbook")
}


def _predict(workload: Workload, options: Options, one_row: bool) -> Result:
    X, y = workload.data()
    training = with_pympl.Training(workload, X, y, options.threads)
    training.epoch()  # So that the activations have the zeros of a trained network.
    inputs = X[0] if one_row else X
    calls = peers.predictors(workload, training.trainer.model, inputs, options)
    samples = interleave({name: looped(call) for name, call in calls.items()}, options)
    result = Result(workload.network, samples)
    result.figures["rows/s"] = (1 if one_row else len(X)) / result.subject
    ours = calls.pop("pympl")()
    result.checks["difference"] = {
        n: float(np.abs(call() - ours).max()) for n, call in calls.items()
    }
    return result


def row(options: Options) -> Cases:
    """Time of `model(x)` on one row, called from Python"""
    return options.cases(partial(_predict, one_row=True), _NETWORKS)


def predict(options: Options) -> Cases:
    """Time of `model(X)` on many rows"""
    return options.cases(partial(_predict, one_row=False), _NETWORKS)
