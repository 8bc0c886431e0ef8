"""Multilayer perceptrons, trained and run fast on multicore CPUs."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# Python started in a checkout finds this folder first, and the installed engine through this.
__path__ = pkgutil.extend_path(__path__, __name__)

from pympl import functional
from pympl._config import get_config, show_config
from pympl._stepper import DivergenceError
from pympl.activations import ELU, SELU, Identity, LeakyReLU, Mish, PReLU, ReLU, Sigmoid, Tanh
from pympl.augmentation import GaussianNoise, Mixup, RandomFlip, RandomShift
from pympl.callbacks import Callback, EarlyStopping
from pympl.history import History
from pympl.initializers import Glorot, He, LeCun, Normal, Zeros
from pympl.layers import Dense, Dropout, LayerNorm, Residual, Scale, Standardize
from pympl.losses import MAE, MSE, BinaryCrossEntropy, CrossEntropy, Huber, MultiTask, Poisson
from pympl.metrics import Metric
from pympl.model import MLP, Sequential
from pympl.optimizers import SGD, Adam, AdamW
from pympl.pruning import Prune
from pympl.regularizers import L1, L2, GroupLasso, MaxNorm
from pympl.schedules import (
    Constant,
    Cosine,
    ExponentialDecay,
    OneCycle,
    ReduceOnPlateau,
    StepDecay,
)
from pympl.trainer import Trainer

if TYPE_CHECKING:
    from pympl import datasets as datasets

# Modules that are imported on first use, with the names that they lend to this one.
_LAZY: dict[str, tuple[str, ...]] = {
    "datasets": (),
}

__all__ = [
    "ELU", "L1", "L2", "MAE", "MLP", "MSE", "SELU", "SGD", "Adam", "AdamW", "BinaryCrossEntropy",
    "Callback", "Constant", "Cosine", "CrossEntropy", "Dense", "DivergenceError", "Dropout",
    "EarlyStopping", "ExponentialDecay", "GaussianNoise", "Glorot", "GroupLasso", "He", "History",
    "Huber", "Identity", "LayerNorm", "LeCun", "LeakyReLU", "MaxNorm", "Metric", "Mish", "Mixup",
    "MultiTask", "Normal", "OneCycle", "PReLU", "Poisson", "Prune", "RandomFlip", "RandomShift",
    "ReLU", "ReduceOnPlateau", "Residual", "Scale", "Sequential", "Sigmoid", "Standardize",
    "StepDecay", "Tanh", "Trainer", "Zeros", "functional", "get_config", "show_config",
]  # fmt: skip
__all__ += [name for names in _LAZY.values() for name in names]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("pympl-nn")
        for module, names in _LAZY.items():
            if name == module:
                return importlib.import_module(f"pympl.{module}")
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"pympl.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'pympl' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__all__, *_LAZY})
