"""Memory, as Linux accounts for it. Each case runs in a new process, whose heap hides nothing."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..options import Cases, Options
from ..peers import with_pympl
from ..results import Result
from ..workloads import WORKLOADS, Workload

_RESET_PEAK = "5"  # See /proc/pid/clear_refs in proc(5).


def _resident_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


def _growth(call: Callable[[], object]) -> int:
    """How far the call raises the resident size at its peak."""
    Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
    before = _resident_bytes("VmRSS")
    call()
    return max(0, _resident_bytes("VmHWM") - before)


def _in_new_process(measure: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def _extra_memory(workload: Workload, dtype: str, predict: bool, threads: int) -> Result:
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(workload.rows, workload.sizes[0]), dtype=np.uint8).astype(dtype)
    y = rng.integers(workload.sizes[-1], size=len(X))
    # A first small run loads the code and starts the threads, which a process does only once.
    with_pympl.Training(
        WORKLOADS["tabular"], *replace(WORKLOADS["tabular"], rows=2000).data(), threads
    ).epoch()
    figures = {"X, MB": X.nbytes / 1e6, "weights, MB": workload.weights * 4 / 1e6}
    if predict:
        growth = _growth(lambda: workload.model()(X))
        figures["output, MB"] = len(X) * workload.sizes[-1] * 4 / 1e6
    else:
        growth = _growth(lambda: with_pympl.Training(workload, X, y, threads).epoch())
    work = f"{workload.network}, batch {workload.batch}, {len(X)} rows of {dtype}"
    return Result(work, {"pympl": [growth]}, "B", figures)


def memory(options: Options) -> Cases:
    """Peak memory beyond the caller's arrays, with the model and the optimizer's state"""

    def case(
        name: str, rows: int, dtype: str = "float32", predict: bool = False, batch: int = 0
    ) -> Callable[[], Result]:
        workload = replace(WORKLOADS[name], rows=options.scaled(rows))
        workload = replace(workload, batch=batch or workload.batch)
        return partial(_in_new_process, _extra_memory, workload, dtype, predict, options.threads)

    return {
        "float32": case("dropout", 60_000),
        "float64": case("dropout", 60_000, "float64"),
        "uint8": case("dropout", 60_000, "uint8"),
        "full-batch": case("dropout", 60_000, batch=60_000),
        "wide": case("wide", 15_360),
        "many-rows": case("tiny", 10_000_000),
        "predict": case("tiny", 10_000_000, predict=True),
    }


def _leak(repeats: int, rebuild: bool, threads: int) -> Result:
    workload = replace(WORKLOADS["tiny"], rows=1)
    X, y = workload.data()
    kept = with_pympl.trainer(workload, threads)

    def repeat(times: int) -> None:
        for _ in range(times):
            (with_pympl.trainer(workload, threads) if rebuild else kept).step(X, y)

    repeat(repeats)  # The interpreter and the allocator fill their caches first.
    work = f"{repeats} {'models built, trained and dropped' if rebuild else 'calls of step'}"
    return Result(work, {"pympl": [_growth(partial(repeat, repeats))]}, "B")


def leaks(options: Options) -> Cases:
    """Growth of memory over many calls"""
    return {
        "steps": partial(_in_new_process, _leak, options.scaled(100_000), False, options.threads),
        "models": partial(_in_new_process, _leak, options.scaled(10_000), True, options.threads),
    }
