"""What sparse input, pruning, augmentation and cross-validation gain or cost."""

import functools
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neural_network import MLPClassifier

import pympl

from ..options import Cases, Options
from ..peers import with_pympl, with_sklearn
from ..results import Result
from ..timing import interleave, looped, timed
from ..workloads import WORKLOADS, Array, Workload, dense_layers, fashion_mnist
from .training import fashion_accuracy, fit_fashion, time_epochs

_CSR = Workload((100_000, 100, 10), batch=200, rows=6000)
_CSR_DENSITY = 0.001


def _csr_data(workload: Workload) -> tuple[Any, Array]:
    rng = np.random.default_rng(0)
    shape = (workload.steps * workload.batch, workload.sizes[0])
    X = sparse.random(*shape, _CSR_DENSITY, "csr", workload.dtype, rng)
    return X, (X @ rng.standard_normal((shape[1], workload.sizes[-1]))).argmax(axis=1)


def _csr(options: Options, predict: bool) -> Result:
    workload = replace(_CSR, rows=options.scaled(_CSR.rows))
    X, y = _csr_data(workload)
    ours = with_pympl.Training(workload, X, y, options.threads)
    contenders: dict[str, Any] = {"pympl": ours}
    calls = {"pympl": partial(ours.trainer.predict, X)}
    if "sklearn" in options.peers:
        contenders["sklearn"] = with_sklearn.Training(workload, X, y, options.threads)
        calls["sklearn"] = partial(contenders["sklearn"].estimator.predict, X)
    if not predict:
        return time_epochs(workload, contenders, options)
    samples = interleave({name: looped(call) for name, call in calls.items()}, options)
    return Result(f"{workload.network}, {len(y)} rows", samples)


def csr(options: Options) -> Cases:
    """Time of a training step, and of prediction, on CSR rows of 0.1% density"""
    return {"train": partial(_csr, options, False), "predict": partial(_csr, options, True)}


def prune(options: Options) -> Cases:
    """Time of a training step, and of predicting 10,000 rows, after `Prune(0.9)`"""
    workload = options.adapt(Workload((784, 1024, 1024, 10)))

    @functools.cache
    def fitted() -> tuple[dict[str, with_pympl.Training], dict[str, dict[str, float]]]:
        pair = {
            "pruned": fit_fashion(workload, options, pympl.Prune(0.9)),
            "unpruned": fit_fashion(workload, options),
        }
        return pair, {"accuracy": {name: fashion_accuracy(each) for name, each in pair.items()}}

    def describe(result: Result) -> Result:
        pair, result.checks = fitted()
        weights = (layer["weight"] for layer in dense_layers(pair["pruned"].trainer.model))
        result.figures["% zeros"] = 100 * (
            1 - sum(map(np.count_nonzero, weights)) / workload.weights
        )
        return result

    def predict() -> Result:
        X = fashion_mnist().X_test[: options.scaled(10_000)]
        samplers = {name: looped(partial(t.trainer.model, X)) for name, t in fitted()[0].items()}
        return describe(Result(workload.network, interleave(samplers, options)))

    return {
        "predict": predict,
        "train": lambda: describe(time_epochs(workload, fitted()[0], options)),
    }


def _augmented(augmentation: Any, options: Options) -> Result:
    workload = options.adapt(WORKLOADS["textbook"])
    training = partial(with_pympl.Training, workload, *workload.data(), options.threads)
    contenders = {"augmented": training(augment=augmentation), "plain": training()}
    result = time_epochs(workload, contenders, options)
    result.figures["% added"] = 100 * (1 / result.ratios["plain"] - 1)
    return result


def augment(options: Options) -> Cases:
    """Time of a training step with augmentation and without"""
    shift, flip = pympl.RandomShift((28, 28), 2), pympl.RandomFlip((28, 28))
    augmentations = {
        "shift": [shift],
        "flip": [flip],
        "shift-flip": [shift, flip],
        "noise": [pympl.GaussianNoise(0.1)],
        "mixup": [pympl.Mixup(0.2)],
    }
    return {name: partial(_augmented, each, options) for name, each in augmentations.items()}


def _leave_one_out(dtype: str, options: Options) -> Result:
    X, y = load_iris(return_X_y=True)
    stride = max(1, len(X) // options.scaled(len(X), least=6))
    X, y = X[::stride].astype(dtype), y[::stride]
    workload, epochs = Workload((4, 100, 3), batch=len(X) - 1, dtype=dtype), 200
    trainer = with_pympl.trainer(workload, threads=None)
    # It must not stop early, so that both run the same epochs.
    estimator = MLPClassifier(alpha=0, max_iter=epochs, n_iter_no_change=epochs, random_state=0)
    folds = {"cv": LeaveOneOut(), "n_jobs": options.threads}
    accuracy = {}

    def ours() -> None:
        accuracy["pympl"] = 100 * pympl.cross_validate(trainer, X, y, epochs=epochs, **folds).mean

    def theirs() -> None:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            accuracy["sklearn"] = 100 * float(cross_val_score(estimator, X, y, **folds).mean())

    samplers = {"pympl": timed(ours)}
    if "sklearn" in options.peers:
        samplers["sklearn"] = timed(theirs)
    work = f"{workload.network}, {len(X)} folds of {epochs} epochs"
    return Result(work, interleave(samplers, options), checks={"accuracy": accuracy})


def loo(options: Options) -> Cases:
    """Time of leave-one-out cross-validation"""
    return {dtype: partial(_leave_one_out, dtype, options) for dtype in ("float32", "float64")}
