"""Activation layers. A new one needs its functor in the engine and one class here."""

from typing import ClassVar

from pympl import _checks
from pympl.initializers import Glorot, He, Initializer, LeCun
from pympl.layers import Layer, Tensor, TrainedLayer

ACTIVATIONS: dict[str, type["Activation"]] = {}
"""Every activation class by the name that `MLP` and the engine know it by."""


class Activation(Layer):
    """A function of each value alone. `init` is the default of the Dense layer before it."""

    per_unit = True
    init: ClassVar[Initializer] = He()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            ACTIVATIONS.setdefault(cls.kind, cls)


class _WithAlpha(Activation):
    """An activation with one constant."""

    alpha: float

    def __post_init__(self) -> None:
        self._set(alpha=_checks.number("alpha", self.alpha, "(-inf, inf)"))

    def constants(self) -> list[float]:
        return [self.alpha]


class Identity(Activation):
    """z."""

    kind = "identity"
    init = Glorot()


class ReLU(Activation):
    """max(0, z)."""

    kind = "relu"


class Sigmoid(Activation):
    """1 / (1 + e⁻ᶻ)."""

    kind = "sigmoid"
    init = Glorot()


class Tanh(Activation):
    """tanh z."""

    kind = "tanh"
    init = Glorot()


class LeakyReLU(_WithAlpha):
    """z for z > 0, else alpha · z."""

    kind = "leaky_relu"
    alpha: float = 0.01


class ELU(_WithAlpha):
    """z for z > 0, else alpha · (eᶻ − 1)."""

    kind = "elu"
    alpha: float = 1.0


class SELU(Activation):
    """1.0507 · ELU(z) with alpha = 1.6733, which keeps mean 0 and variance 1 through layers."""

    kind = "selu"
    init = LeCun()


class Mish(Activation):
    """z · tanh(ln(1 + eᶻ))."""

    kind = "mish"


class PReLU(Activation, TrainedLayer):
    """z for z > 0, else a · z, with a learned slope a for each unit that starts at `alpha`."""

    kind = "prelu"
    alpha: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=_checks.number("alpha", self.alpha, "(-inf, inf)"))

    def tensors(self, n_in: int) -> list[Tensor]:
        return [self.parameter("weight", (n_in,), self.alpha)]


def as_activation(activation: Layer | str) -> Layer:
    """The layer that `activation` is or names."""
    if isinstance(activation, Layer):
        return activation
    return ACTIVATIONS[_checks.choice("activation", activation, ACTIVATIONS)]()
