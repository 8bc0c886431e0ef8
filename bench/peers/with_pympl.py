"""pympl, through its public interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pympl

from ..workloads import HUBER_DELTA, Array, Workload

_LOSSES = {
    "cross_entropy": pympl.CrossEntropy(),
    "binary_cross_entropy": pympl.BinaryCrossEntropy(),
    "mse": pympl.MSE(),
    "mae": pympl.MAE(),
    "huber": pympl.Huber(HUBER_DELTA),
    "poisson": pympl.Poisson(),
}


def supports(workload: Workload) -> bool:
    """Every workload."""
    return True


def trainer(workload: Workload, threads: int | None, **changes: Any) -> pympl.Trainer:
    """A trainer for the workload, with any of `Trainer`'s arguments changed."""
    arguments = {
        "loss": _LOSSES[workload.loss],
        "optimizer": (pympl.Adam if workload.optimizer == "adam" else pympl.SGD)(workload.lr),
        "batch_size": workload.batch,
        "seed": 0,
        "threads": threads,
        "precision": workload.precision,
        **changes,
    }
    return pympl.Trainer(workload.model(), **arguments)


class Training:
    """One call of `fit` an epoch, so that its checks of the data are timed too."""

    loss: float

    def __init__(
        self, workload: Workload, X: Any, y: Array, threads: int | None, **changes: Any
    ) -> None:
        self.trainer = trainer(workload, threads, **changes)
        self.fit = partial(self.trainer.fit, X, y, progress=False)

    def epoch(self) -> None:
        """Shuffle the rows and train on each once."""
        self.loss = float(self.fit(epochs=1)["loss"][-1])


def predictor(
    workload: Workload, model: pympl.Sequential, X: Array, threads: int
) -> Callable[[], Array]:
    """The model's own call, which takes its limit on threads from threadpoolctl."""
    return partial(model, X)
