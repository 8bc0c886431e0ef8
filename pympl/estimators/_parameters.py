"""What each of the estimators' parameters may be."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from pympl import _checks
from pympl.activations import ACTIVATIONS, Activation
from pympl.callbacks import as_callback
from pympl.losses import MAE, MSE, CustomLoss, Huber, Loss, Poisson

Check: TypeAlias = Callable[[str, Any], object]

_REGRESSION_LOSSES = {
    "squared_error": MSE(),
    "poisson": Poisson(),
    "absolute_error": MAE(),
    "huber": Huber(),
}


class ParameterError(ValueError, TypeError):
    """A bad parameter. It has both bases because programs for scikit-learn catch either."""


def check_parameters(estimator: object, names: Iterable[str]) -> None:
    """Refuse the first of the named parameters that has an impossible value."""
    try:
        for name in names:
            _CHECKS[name](name, getattr(estimator, name))
    except (TypeError, ValueError) as error:
        raise ParameterError(f"{type(estimator).__name__}: {error}") from None


def hidden_sizes(sizes: Any) -> list[int]:
    """The widths that `hidden_layer_sizes` stands for."""
    listed = sizes if isinstance(sizes, Iterable) else [sizes]
    return [_checks.size("each of hidden_layer_sizes", size) for size in listed]


def activation_layer(activation: Any) -> Activation:
    """The layer that `activation` is or names."""
    if isinstance(activation, Activation):
        return activation
    name = _checks.choice("activation", activation, ["logistic", *ACTIVATIONS])
    return ACTIVATIONS["sigmoid" if name == "logistic" else name]()


def regression_loss(loss: Any) -> Loss:
    """The loss that `loss` is or names."""
    if isinstance(loss, MSE | MAE | Huber | Poisson):
        return loss
    if callable(loss) and not isinstance(loss, type):
        return CustomLoss(loss)
    return _REGRESSION_LOSSES[_checks.choice("loss", loss, _REGRESSION_LOSSES)]


def _within(interval: str) -> Check:
    return partial(_checks.number, interval=interval)


def _one_of(*options: str) -> Check:
    return partial(_checks.choice, options=options)


def _or(special: object, check: Check) -> Check:
    return lambda name, value: (np.ndim(value) == 0 and value == special) or check(name, value)


def _boolean(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")


def _verbose(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        _checks.integer(name, value, 0)


def _random_state(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, bool | np.random.RandomState):
        _checks.integer(name, value, 0, 2**32 - 1)


def _dropout(name: str, value: Any) -> None:
    for rate in np.ravel(value).tolist():
        _checks.number(name, rate, "[0, 1]")


def _callbacks(name: str, value: Any) -> None:
    if value is not None:
        _checks.instance(name, value, list if isinstance(value, list) else tuple, "[Prune(0.9)]")
        for callback in value:
            as_callback(callback)


def _class_weight(name: str, value: Any) -> None:
    if isinstance(value, Mapping):
        for weight in value.values():
            _checks.number(f"each {name}", weight)
    elif value is not None and not isinstance(value, list):
        _checks.choice(f"{name}, if not a dict,", value, ["balanced"])


_CHECKS: dict[str, Check] = {
    "loss": lambda name, value: regression_loss(value),
    "hidden_layer_sizes": lambda name, value: hidden_sizes(value),
    "activation": lambda name, value: activation_layer(value),
    "solver": _one_of("adam", "sgd", "lbfgs"),
    "learning_rate": _one_of("constant", "invscaling", "adaptive"),
    "batch_size": _or("auto", _checks.integer),
    "n_iter_no_change": _or(math.inf, _checks.integer),
    "n_threads": _or(None, _checks.integer),
    "momentum": _within("[0, 1]"),
    "verbose": _verbose,
    "random_state": _random_state,
    "dropout": _dropout,
    "callbacks": _callbacks,
    "class_weight": _class_weight,
    **dict.fromkeys(["max_iter", "max_fun"], _checks.integer),
    **dict.fromkeys(["alpha", "l1", "power_t", "tol"], _within("[0, inf)")),
    **dict.fromkeys(["learning_rate_init", "epsilon", "eta0"], _within("(0, inf)")),
    **dict.fromkeys(["validation_fraction", "beta_1", "beta_2"], _within("[0, 1)")),
    **dict.fromkeys(["shuffle", "warm_start", "nesterovs_momentum", "early_stopping"], _boolean),
    **dict.fromkeys(["fit_intercept", "standardize", "keep_best"], _boolean),
}
