"""The suites. Each is a function from the options to its cases; its docstring is its title."""

from collections.abc import Callable

from ..options import Cases, Options
from . import estimators, features, memory, prediction, process, training

SUITES: dict[str, Callable[[Options], Cases]] = {
    suite.__name__: suite
    for suite in (
        training.train,
        training.sweep,
        training.peak,
        training.threads,
        training.step,
        training.bfloat16,
        prediction.row,
        prediction.predict,
        features.csr,
        features.prune,
        features.augment,
        features.loo,
        estimators.sklearn,
        memory.memory,
        memory.leaks,
        process.startup,
        process.busy,
        process.denormals,
        process.interrupt,
        process.scaling,
    )
}
TITLES = {name: str(suite.__doc__) for name, suite in SUITES.items()}
