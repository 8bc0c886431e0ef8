"""Behaviour in a real process: start-up, a busy machine, long runs and Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import pympl

from ..options import Cases, Options
from ..peers import with_pympl
from ..results import Result
from ..timing import Call, interleave, timed
from ..workloads import WORKLOADS, Workload
from .training import against_one_thread

_TIME = "import time, numpy; t = time.perf_counter(); {}; print(time.perf_counter() - t)"
_SPIN = "print(flush=True)\nwhile True: pass"
_INTERRUPT_AFTER_SECONDS = 0.4


def _startup(statement: str, options: Options) -> Result:
    def sample() -> float:
        return float(subprocess.check_output([sys.executable, "-c", _TIME.format(statement)]))

    return Result(statement, interleave({"pympl": sample}, options))


def startup(options: Options) -> Cases:
    """Time of importing pympl in a new process that has imported NumPy"""
    return {
        "import": partial(_startup, "import pympl", options),
        # The package loads its modules on first use, so its import alone says too little.
        "first-use": partial(_startup, "from pympl import MLP, Adam, MSE, Trainer", options),
    }


def _beside_busy_core(workload: Workload, options: Options) -> Result:
    with subprocess.Popen([sys.executable, "-c", _SPIN], stdout=subprocess.PIPE) as spinner:
        try:
            assert spinner.stdout is not None
            spinner.stdout.readline()
            return against_one_thread(workload, options, threads=None)
        finally:
            spinner.kill()


def busy(options: Options) -> Cases:
    """Time of a training step while another process occupies a core"""
    return options.cases(_beside_busy_core, WORKLOADS)


def _aged(options: Options, **changes: Any) -> Result:
    workload = options.adapt(Workload((64, 128, 128, 5), batch=32, rows=32_000))
    X, y = workload.data()
    training = partial(with_pympl.Training, workload, X, y, options.threads, **changes)
    old = training()
    old.epoch()
    # From here on half the first weights get no gradient, so they and their moments decay to zero.
    X[:, ::2] = 0
    epochs = 120
    old.fit(epochs=epochs)
    samplers = {
        "last epoch": timed(old.epoch, per=workload.steps),
        "first epoch": lambda: timed(training().epoch, per=workload.steps)(),
    }
    work = f"{workload.network}, batch {workload.batch}, {epochs * workload.steps} steps apart"
    return Result(work, interleave(samplers, options))


def denormals(options: Options) -> Cases:
    """Time of a training step late and early in a run whose values decay towards zero"""
    l2 = pympl.L2(1e-3)
    return {
        "adamw": partial(_aged, options, optimizer=pympl.AdamW(1e-3, weight_decay=1.0)),
        "adam-l2": partial(_aged, options, regularizer=l2),
        "momentum-l2": partial(_aged, options, optimizer=pympl.SGD(0.1, 0.9), regularizer=l2),
    }


def _latency(call: Call) -> float:
    """Repeat the call until a SIGINT stops it; the seconds from when the signal was due."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(_INTERRUPT_AFTER_SECONDS, os.kill, [os.getpid(), signal.SIGINT])
    due = time.perf_counter() + _INTERRUPT_AFTER_SECONDS
    try:
        timer.start()
        while True:
            call()
    except KeyboardInterrupt:
        if (latency := time.perf_counter() - due) < 0:
            raise  # The user's own Ctrl-C.
        return latency
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


def _interrupted(workload: Workload, options: Options, predict: bool = False) -> Result:
    X, y = workload.data()
    training = with_pympl.Training(workload, X, y, options.threads)
    call = partial(training.trainer.model, X) if predict else partial(training.fit, epochs=1000)
    result = Result(str(workload), interleave({"pympl": partial(_latency, call)}, options))
    result.figures["worst, ms"] = 1000 * max(result.samples["pympl"])
    return result


def interrupt(options: Options) -> Cases:
    """Time from Ctrl-C to `KeyboardInterrupt`"""
    long = replace(WORKLOADS["wide"], rows=200_000, noise=True)
    fits = {
        "short-epochs": WORKLOADS["tiny"],
        "long-epoch": long,
        "full-batch": replace(long, rows=1, batch=options.scaled(100_000)),
    }
    predict = partial(_interrupted, options.adapt(long), options, predict=True)
    return options.cases(_interrupted, fits) | {"predict": predict}


def _ten_times(workload: Workload, options: Options) -> Result:
    X, y = workload.data()
    data = {
        "10× the rows": (np.concatenate([X] * 10), np.concatenate([y] * 10)),
        "the rows": (X, y),
    }
    samplers = {
        name: timed(with_pympl.Training(workload, X, y, options.threads).epoch, per=len(X))
        for name, (X, y) in data.items()
    }
    return Result(f"{workload}, {len(X)} rows", interleave(samplers, options))


def scaling(options: Options) -> Cases:
    """Time of training for each row, with ten times the rows"""
    return options.cases(_ten_times, {n: WORKLOADS[n] for n in ("tiny", "tabular", "deep")})
