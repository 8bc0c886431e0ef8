"""Multilayer perceptrons, trained and run fast on multicore CPUs."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# Python started in a checkout finds this folder first, and the installed engine through this.
__path__ = pkgutil.extend_path(__path__, __name__)

from pympl._config import get_config as get_config
from pympl._config import show_config as show_config

if TYPE_CHECKING:
    from pympl import datasets as datasets
    from pympl import functional as functional
    from pympl._stepper import DivergenceError as DivergenceError
    from pympl.activations import ELU as ELU
    from pympl.activations import SELU as SELU
    from pympl.activations import Identity as Identity
    from pympl.activations import LeakyReLU as LeakyReLU
    from pympl.activations import Mish as Mish
    from pympl.activations import PReLU as PReLU
    from pympl.activations import ReLU as ReLU
    from pympl.activations import Sigmoid as Sigmoid
    from pympl.activations import Tanh as Tanh
    from pympl.augmentation import GaussianNoise as GaussianNoise
    from pympl.augmentation import Mixup as Mixup
    from pympl.augmentation import RandomFlip as RandomFlip
    from pympl.augmentation import RandomShift as RandomShift
    from pympl.callbacks import Callback as Callback
    from pympl.callbacks import EarlyStopping as EarlyStopping
    from pympl.embeddings import Embedding as Embedding
    from pympl.embeddings import PeriodicEmbedding as PeriodicEmbedding
    from pympl.estimators import LinearRegression as LinearRegression
    from pympl.estimators import MLPClassifier as MLPClassifier
    from pympl.estimators import MLPRegressor as MLPRegressor
    from pympl.estimators import Perceptron as Perceptron
    from pympl.estimators import from_sklearn as from_sklearn
    from pympl.estimators import from_torch as from_torch
    from pympl.estimators import to_torch as to_torch
    from pympl.history import History as History
    from pympl.initializers import Glorot as Glorot
    from pympl.initializers import He as He
    from pympl.initializers import LeCun as LeCun
    from pympl.initializers import Normal as Normal
    from pympl.initializers import Zeros as Zeros
    from pympl.inspection import Diagnosis as Diagnosis
    from pympl.inspection import GradientCheck as GradientCheck
    from pympl.inspection import Trace as Trace
    from pympl.inspection import check_gradients as check_gradients
    from pympl.inspection import diagnose as diagnose
    from pympl.inspection import plot_activation_functions as plot_activation_functions
    from pympl.inspection import plot_decision_boundary as plot_decision_boundary
    from pympl.inspection import plot_history as plot_history
    from pympl.inspection import plot_layer_activations as plot_layer_activations
    from pympl.inspection import plot_layer_gradients as plot_layer_gradients
    from pympl.io import Checkpoint as Checkpoint
    from pympl.io import load as load
    from pympl.io import to_onnx as to_onnx
    from pympl.layers import Dense as Dense
    from pympl.layers import Dropout as Dropout
    from pympl.layers import LayerNorm as LayerNorm
    from pympl.layers import Residual as Residual
    from pympl.layers import Scale as Scale
    from pympl.layers import Standardize as Standardize
    from pympl.losses import MAE as MAE
    from pympl.losses import MSE as MSE
    from pympl.losses import BinaryCrossEntropy as BinaryCrossEntropy
    from pympl.losses import CrossEntropy as CrossEntropy
    from pympl.losses import Huber as Huber
    from pympl.losses import MultiTask as MultiTask
    from pympl.losses import Poisson as Poisson
    from pympl.metrics import Metric as Metric
    from pympl.model import MLP as MLP
    from pympl.model import Sequential as Sequential
    from pympl.optimizers import SGD as SGD
    from pympl.optimizers import Adam as Adam
    from pympl.optimizers import AdamW as AdamW
    from pympl.pruning import Prune as Prune
    from pympl.regularizers import L1 as L1
    from pympl.regularizers import L2 as L2
    from pympl.regularizers import GroupLasso as GroupLasso
    from pympl.regularizers import MaxNorm as MaxNorm
    from pympl.schedules import Constant as Constant
    from pympl.schedules import Cosine as Cosine
    from pympl.schedules import ExponentialDecay as ExponentialDecay
    from pympl.schedules import OneCycle as OneCycle
    from pympl.schedules import ReduceOnPlateau as ReduceOnPlateau
    from pympl.schedules import StepDecay as StepDecay
    from pympl.selection import Bagging as Bagging
    from pympl.selection import CrossValidation as CrossValidation
    from pympl.selection import cross_validate as cross_validate
    from pympl.tabular import TabularClassifier as TabularClassifier
    from pympl.tabular import TabularRegressor as TabularRegressor
    from pympl.trainer import Trainer as Trainer

# Modules that are imported on first use, with the names that they lend to this one.
_LAZY: dict[str, tuple[str, ...]] = {
    "_stepper": ("DivergenceError",),
    "activations": (
        "ELU",
        "SELU",
        "Identity",
        "LeakyReLU",
        "Mish",
        "PReLU",
        "ReLU",
        "Sigmoid",
        "Tanh",
    ),
    "augmentation": ("GaussianNoise", "Mixup", "RandomFlip", "RandomShift"),
    "callbacks": ("Callback", "EarlyStopping"),
    "embeddings": ("Embedding", "PeriodicEmbedding"),
    "estimators": (
        "LinearRegression",
        "MLPClassifier",
        "MLPRegressor",
        "Perceptron",
        "from_sklearn",
        "from_torch",
        "to_torch",
    ),
    "history": ("History",),
    "initializers": ("Glorot", "He", "LeCun", "Normal", "Zeros"),
    "io": ("Checkpoint", "load", "to_onnx"),
    "inspection": (
        "Diagnosis",
        "GradientCheck",
        "Trace",
        "check_gradients",
        "diagnose",
        "plot_activation_functions",
        "plot_decision_boundary",
        "plot_history",
        "plot_layer_activations",
        "plot_layer_gradients",
    ),
    "layers": ("Dense", "Dropout", "LayerNorm", "Residual", "Scale", "Standardize"),
    "losses": ("MAE", "MSE", "BinaryCrossEntropy", "CrossEntropy", "Huber", "MultiTask", "Poisson"),
    "metrics": ("Metric",),
    "model": ("MLP", "Sequential"),
    "optimizers": ("SGD", "Adam", "AdamW"),
    "pruning": ("Prune",),
    "regularizers": ("L1", "L2", "GroupLasso", "MaxNorm"),
    "schedules": (
        "Constant",
        "Cosine",
        "ExponentialDecay",
        "OneCycle",
        "ReduceOnPlateau",
        "StepDecay",
    ),
    "selection": ("Bagging", "CrossValidation", "cross_validate"),
    "tabular": ("TabularClassifier", "TabularRegressor"),
    "trainer": ("Trainer",),
    "functional": (),
    "datasets": (),
}

if not TYPE_CHECKING:
    __all__ = ["get_config", "show_config", *(name for names in _LAZY.values() for name in names)]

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
