"""The contenders, one module each, written as that library's experts would write them.

A module that trains has `supports(workload)` and `Training`; one that predicts has `predictor`.
"""

import importlib
import importlib.util
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Protocol

import pympl

from ..options import Options
from ..workloads import Array, Workload

TRAINERS = ("jax", "torch", "sklearn")
PREDICTORS = ("numpy", "onnxruntime", "jax")
ALL = tuple(dict.fromkeys(TRAINERS + PREDICTORS))


class Training(Protocol):
    """A workload that is set up and compiled, with its weights still at their start."""

    loss: float
    """The mean training loss of the latest epoch, by pympl's formula."""

    def epoch(self) -> None:
        """Shuffle the rows and train on each once."""


def installed() -> tuple[str, ...]:
    """The peers that can be imported."""
    return tuple(name for name in ALL if importlib.util.find_spec(name))


def _modules(names: Iterable[str], options: Options) -> dict[str, ModuleType]:
    chosen = ["pympl", *(name for name in names if name in options.peers)]
    return {name: importlib.import_module(f".with_{name}", __name__) for name in chosen}


def trainings(
    workload: Workload, options: Options, names: Iterable[str] = TRAINERS
) -> dict[str, Training]:
    """The workload in pympl, and in each chosen peer that can express it."""
    X, y = workload.data()
    return {
        name: module.Training(workload, X, y, options.threads)
        for name, module in _modules(names, options).items()
        if module.supports(workload)
    }


def predictors(
    workload: Workload, model: pympl.Sequential, X: Array, options: Options
) -> dict[str, Callable[[], Array]]:
    """Calls that give the model's raw outputs for `X`, which is one row or many."""
    return {
        name: module.predictor(workload, model, X, options.threads)
        for name, module in _modules(PREDICTORS, options).items()
    }
