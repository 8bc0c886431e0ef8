"""How everything is timed: contenders take turns, each on a quiet process."""

import functools
import time
import timeit
from collections.abc import Callable, Mapping
from typing import TypeAlias

from threadpoolctl import threadpool_limits

from pympl import _core

from .options import Options
from .results import Samples

Call: TypeAlias = Callable[[], object]
Sampler: TypeAlias = Callable[[], float]

_LOOP_SECONDS = 0.05
_NAP_SECONDS = 0.01  # The kernel accounts for other threads' time in ticks of up to 10 ms.
_MOST_NAPS = 100


def timed(call: Call, per: int = 1) -> Sampler:
    """Sample the seconds of one call, divided by the `per` steps or rows that it works through."""
    return lambda: timeit.timeit(call, number=1) / per


def looped(call: Call) -> Sampler:
    """Sample the seconds of a call too short to time alone, after a call that warms it up."""

    def sample() -> float:
        call()
        number = 1
        while (seconds := timeit.timeit(call, number=number)) < _LOOP_SECONDS / 2:
            number *= 2
        return seconds / number

    return sample


def interleave(samplers: Mapping[str, Sampler], options: Options) -> Samples:
    """Sample each contender in turn, round after round, so that a slow spell hits them all."""
    samples: Samples = {name: [] for name in samplers}
    with threadpool_limits(options.threads):
        for _ in range(options.rounds):
            for name, sample in samplers.items():
                settle()
                samples[name].append(sample())
    return samples


def settle() -> None:
    """Wait until this process is idle: thread pools spin for up to 0.1 s after their work."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 10:
            return


@functools.cache
def fma_peak(dtype: str, threads: int) -> float:
    """FLOP/s of bare multiply-adds on the instruction set that pympl uses: the best of three."""
    if dtype == "bfloat16" and not _core.build_info()["bfloat16"]:
        dtype = "float32"
    settle()
    return 1e9 * max(_core.fma_peak(dtype, threads, 0.05) for _ in range(3))
