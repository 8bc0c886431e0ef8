"""Training speed: against the peers, the machine's peak, and pympl on one thread."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

import pympl

from .. import peers
from ..options import Cases, Options
from ..peers import with_pympl
from ..results import Result
from ..timing import fma_peak, interleave, timed
from ..workloads import WORKLOADS, Workload, draw_workload, fashion_mnist


def time_epochs(
    workload: Workload, contenders: Mapping[str, peers.Training], options: Options
) -> Result:
    """Seconds a step, from one epoch a round, and the loss that each contender reached."""
    samplers = {name: timed(each.epoch, per=workload.steps) for name, each in contenders.items()}
    result = Result(str(workload), interleave(samplers, options))
    result.figures["rows/s"] = workload.batch / result.subject
    result.checks["loss"] = {name: each.loss for name, each in contenders.items()}
    return result


def _against_peers(
    workload: Workload, options: Options, names: Iterable[str] = peers.TRAINERS
) -> Result:
    result = time_epochs(workload, peers.trainings(workload, options, names), options)
    peak = fma_peak(workload.precision or workload.dtype, options.threads)
    result.figures["GFLOP/s"] = workload.step_flops / result.subject / 1e9
    result.figures["% of peak"] = 100 * workload.step_flops / result.subject / peak
    return result


def train(options: Options) -> Cases:
    """Time of a training step"""
    return options.cases(_against_peers, WORKLOADS)


def _drawn(options: Options) -> dict[str, Workload]:
    rng = np.random.default_rng(options.seed)
    return {str(number): draw_workload(rng) for number in range(1, options.shapes + 1)}


def sweep(options: Options) -> Cases:
    """Time of a training step on shapes drawn from a seed, worst ratio first"""
    return options.cases(_against_peers, _drawn(options))


def peak(options: Options) -> Cases:
    """Share of the FMA peak on large networks that have no zeros to skip"""
    large = replace(WORKLOADS["wide"], rows=7680, noise=True)
    workloads = {
        f"{activation}-{dtype}": replace(large, activation=activation, dtype=dtype)
        for dtype in ("float32", "float64")
        for activation in ("tanh", "elu")
    }
    return options.cases(partial(_against_peers, names=()), workloads)


def against_one_thread(workload: Workload, options: Options, threads: int | None) -> Result:
    """pympl with this limit on threads, or with its default, against pympl on one thread."""
    X, y = workload.data()
    counts = {"default" if threads is None else "all threads": threads, "one thread": 1}
    contenders = {name: with_pympl.Training(workload, X, y, n) for name, n in counts.items()}
    return time_epochs(workload, contenders, options)


def threads(options: Options) -> Cases:
    """Time of a training step on all threads and on one, for named and drawn shapes"""
    measure = partial(against_one_thread, threads=options.threads)
    return options.cases(measure, WORKLOADS | _drawn(options))


def _step(workload: Workload, options: Options) -> Result:
    X, y = workload.data()
    # Fresh batches, because a network that has learnt one batch by heart makes denormals.
    batches = list(zip(np.split(X, workload.steps), np.split(y, workload.steps), strict=True))
    ours = with_pympl.trainer(workload, options.threads).step
    loops: dict[str, Callable[[], list[float]]]
    loops = {"pympl": lambda: [ours(X, y) for X, y in batches]}
    if "torch" in options.peers:
        import torch

        from ..peers import with_torch

        theirs = with_torch.Training(workload, X, y, options.threads).step
        tensors = [(torch.from_numpy(X), torch.from_numpy(y)) for X, y in batches]
        loops["torch"] = lambda: [theirs(X, y) for X, y in tensors]
    samplers = {name: timed(loop, per=workload.steps) for name, loop in loops.items()}
    result = Result(str(workload), interleave(samplers, options))
    result.checks["loss"] = {name: float(np.mean(loop())) for name, loop in loops.items()}
    return result


def step(options: Options) -> Cases:
    """Time of `trainer.step` called from Python"""
    return options.cases(_step, {"tiny": WORKLOADS["tiny"]})


def fit_fashion(
    workload: Workload, options: Options, *callbacks: pympl.Callback
) -> with_pympl.Training:
    """Train for five epochs with a decaying rate, so that accuracies differ little by chance."""
    optimizer = pympl.Adam(pympl.Cosine(workload.lr))
    training = with_pympl.Training(workload, *workload.data(), options.threads, optimizer=optimizer)
    training.fit(epochs=5, callbacks=callbacks)
    return training


def fashion_accuracy(training: with_pympl.Training) -> float:
    """Percent of Fashion-MNIST's test images classified correctly."""
    _, _, X, y = fashion_mnist()
    return 100 * float(np.mean(training.trainer.predict(X) == y))


def _bfloat16_accuracy(options: Options) -> Result:
    workload = replace(WORKLOADS["wide"], rows=options.scaled(60_000))
    variants = {"pympl": replace(workload, precision="bfloat16"), "pympl float32": workload}
    fitted = {name: fit_fashion(variant, options) for name, variant in variants.items()}
    accuracies = {name: fashion_accuracy(training) for name, training in fitted.items()}
    result = time_epochs(variants["pympl"], fitted, replace(options, rounds=1))
    result.checks = {"accuracy": accuracies}
    return result


def bfloat16(options: Options) -> Cases:
    """Time of a training step in mixed precision, and its accuracy beside float32"""
    wide = options.adapt(replace(WORKLOADS["wide"], precision="bfloat16"))
    return {
        "wide": partial(_against_peers, wide, options, names=["torch"]),
        "accuracy": partial(_bfloat16_accuracy, options),
    }
