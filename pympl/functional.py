"""The engine's kernels on plain arrays of any shape.

Results are float32 for float32 input, and otherwise float64.
"""

from collections.abc import Callable

import numpy as np

from pympl import _checks, _core
from pympl._inputs import read_array, require_finite
from pympl._types import Array, Input
from pympl.activations import ELU, Activation, LeakyReLU, PReLU, as_activation
from pympl.layers import Dropout


def _by_rows(kernel: Callable[[Array], Array], values: Input, name: str) -> Array:
    """Apply a kernel for matrices along the last axis."""
    array = read_array(values, name)
    if not array.size:
        return array.astype(np.float32 if array.dtype == np.float32 else np.float64)
    matrix = array.reshape(-1, array.shape[-1] if array.ndim else 1)
    require_finite(matrix, name)
    return kernel(matrix).reshape(array.shape)


def activate(activation: str | Activation, z: Input, derivative: bool = False) -> Array:
    """Any activation, given by name or as a layer, at `z`; or its derivative by `z`."""
    layer = as_activation(activation)
    if isinstance(layer, PReLU):
        layer = LeakyReLU(layer.alpha)
    _checks.instance("activation", layer, Activation, "ReLU()")
    return _by_rows(
        lambda rows: _core.activate(layer.kind, rows, *layer.constants())[bool(derivative)], z, "z"
    )


def _pair(name: str) -> tuple[Callable[[Input], Array], Callable[[Input], Array]]:
    def value(z: Input) -> Array:
        return activate(name, z)

    def derivative(z: Input) -> Array:
        return activate(name, z, derivative=True)

    for function, suffix, what in ((value, "", "The"), (derivative, "_derivative", "The slope of")):
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = f"{what} {name} at each value of `z`."
    return value, derivative


identity, identity_derivative = _pair("identity")
relu, relu_derivative = _pair("relu")
sigmoid, sigmoid_derivative = _pair("sigmoid")
tanh, tanh_derivative = _pair("tanh")
selu, selu_derivative = _pair("selu")
mish, mish_derivative = _pair("mish")


def leaky_relu(z: Input, alpha: float = LeakyReLU.alpha) -> Array:
    """z for z > 0, else alpha · z."""
    return activate(LeakyReLU(alpha), z)


def leaky_relu_derivative(z: Input, alpha: float = LeakyReLU.alpha) -> Array:
    """1 for z > 0, else alpha."""
    return activate(LeakyReLU(alpha), z, derivative=True)


def prelu(z: Input, alpha: float = PReLU.alpha) -> Array:
    """PReLU while its slope is `alpha`."""
    return leaky_relu(z, alpha)


def prelu_derivative(z: Input, alpha: float = PReLU.alpha) -> Array:
    """The derivative of `prelu` by z."""
    return leaky_relu_derivative(z, alpha)


def elu(z: Input, alpha: float = ELU.alpha) -> Array:
    """z for z > 0, else alpha · (eᶻ − 1)."""
    return activate(ELU(alpha), z)


def elu_derivative(z: Input, alpha: float = ELU.alpha) -> Array:
    """1 for z > 0, else alpha · eᶻ."""
    return activate(ELU(alpha), z, derivative=True)


def softmax(z: Input) -> Array:
    """eᶻ / Σ eᶻ along the last axis, without overflow."""
    return _by_rows(_core.softmax, z, "z")


def dropout(x: Input, p: float, seed: int | None = None) -> Array:
    """Zero each value with probability `p`, and divide the rest by 1 − p."""
    return _by_rows(lambda rows: _core.dropout(rows, Dropout(p).p, _checks.seed(seed)), x, "x")
