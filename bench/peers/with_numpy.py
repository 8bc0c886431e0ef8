"""NumPy: a forward pass of BLAS products, with the rest done in place."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

import pympl

from ..workloads import Array, Workload, dense_layers

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.6732632423543772 * _SELU_SCALE
_ACTIVATIONS: dict[str, Callable[[Array, Any], Any]] = {
    "relu": lambda z, _: np.maximum(z, 0, out=z),
    "leaky_relu": lambda z, _: np.maximum(z, 0.01 * z, out=z),
    "prelu": lambda z, slope: np.where(z > 0, z, slope * z),
    "elu": lambda z, _: np.maximum(z, np.expm1(np.minimum(z, 0)), out=z),
    "selu": lambda z, _: np.where(z > 0, _SELU_SCALE * z, _SELU_FLOOR * np.expm1(np.minimum(z, 0))),
    "mish": lambda z, _: z * np.tanh(np.logaddexp(0, z)),
    "tanh": lambda z, _: np.tanh(z, out=z),
    "sigmoid": lambda z, _: expit(z, out=z),
    "identity": lambda z, _: z,
}


def predictor(
    workload: Workload, model: pympl.Sequential, X: Array, threads: int
) -> Callable[[], Array]:
    """The forward pass, which takes its limit on threads from threadpoolctl."""
    *hidden, (last_weight, last_bias, _) = (
        (layer["weight"], layer["bias"], layer.get("slope")) for layer in dense_layers(model)
    )
    activate = _ACTIVATIONS[workload.activation]

    def forward() -> Array:
        h = X
        for weight, bias, slope in hidden:
            h = h.dot(weight)
            h += bias
            h = activate(h, slope)
        z: Array = h.dot(last_weight)
        z += last_bias
        return z

    return forward
