"""Layers: immutable descriptions. The model that is built from them owns the weights."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pympl import _checks
from pympl._description import Description
from pympl._inputs import column_moments, read_features
from pympl._types import Input
from pympl.initializers import Initializer, as_initializer
from pympl.regularizers import Regularizer, check_regularizer


class Tensor(NamedTuple):
    """One of a layer's arrays, with one or two axes."""

    name: str
    shape: tuple[int, ...]
    initial: Initializer | float | Sequence[float] | None
    """None leaves the choice to the activation that follows."""
    trained: bool = True
    """False for constants of the description, which `state_dict` leaves out."""
    penalized: bool = False
    """True for a Dense weight: the trainer's regularizer and `Prune` cover it."""
    regularizer: Regularizer | None = None
    rate_scale: float = 1.0
    decay_scale: float = 1.0
    shared: Hashable = None
    """Tensors of one model with the same value here are one tensor."""
    transposed: bool = False
    """Whether the engine holds the transpose of `shape`."""


class Layer(Description):
    """The base of all layers. A subclass names the engine's `kind` and lists what it needs."""

    kind: ClassVar[str]
    per_unit: ClassVar[bool] = False
    """Whether output i depends on input i alone."""

    def input_width(self) -> int | None:
        """The width that the layer takes, or None for any."""
        return None

    def output_width(self, n_in: int) -> int:
        """The width that the layer gives."""
        return n_in

    def tensors(self, n_in: int) -> list[Tensor]:
        """The layer's arrays, in the engine's order."""
        return []

    def constants(self) -> list[float]:
        """The layer's numbers, in the engine's order."""
        return []

    def check_dtype(self, dtype: str) -> None:
        """Refuse a model's dtype in which the layer cannot work."""


class TrainedLayer(Layer):
    """A layer with parameters.

    Parameters
    ----------
    rate_scale, decay_scale : float, default 1
        Multiply the learning rate and AdamW's weight decay for this layer.
    """

    _: KW_ONLY
    rate_scale: float = 1.0
    decay_scale: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            rate_scale=_checks.number("rate_scale", self.rate_scale),
            decay_scale=_checks.number("decay_scale", self.decay_scale),
        )

    def parameter(self, name: str, shape: tuple[int, ...], initial: Any, **options: Any) -> Tensor:
        """A trained tensor with this layer's multipliers."""
        scales: dict[str, Any] = {"rate_scale": self.rate_scale, "decay_scale": self.decay_scale}
        return Tensor(name, shape, initial, **scales | options)


class Dense(TrainedLayer):
    """z = W x + b. One object used twice in a model has one set of weights.

    Parameters
    ----------
    n_in, n_out : int
        W has shape `(n_out, n_in)`.
    bias : bool, default True
        Whether there is a b. It starts at zero.
    init : Initializer or {"he", "glorot", "lecun", "normal", "zeros"}, optional
        By default the one that suits the activation that follows.
    regularizer : Regularizer, optional
        Replaces the trainer's for this layer.
    rate_scale, decay_scale : float, default 1
        Multiply the learning rate and AdamW's weight decay for this layer.
    """

    kind = "dense"
    identity_matters = True
    n_in: int
    n_out: int
    bias: bool = True
    init: Initializer | str | None = None
    regularizer: Regularizer | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_regularizer(self.regularizer)
        if not isinstance(self.bias, bool | np.bool_):
            raise TypeError(f"bias must be True or False, got {self.bias!r}")
        self._set(
            n_in=_checks.size("n_in", self.n_in),
            n_out=_checks.size("n_out", self.n_out),
            bias=bool(self.bias),
            init=as_initializer(self.init),
        )

    @property
    def T(self) -> Transposed:
        """The layer from `n_out` back to `n_in` that uses Wᵀ, with a bias of its own."""
        return Transposed(self)

    def input_width(self) -> int:
        return self.n_in

    def output_width(self, n_in: int) -> int:
        return self.n_out

    def tensors(self, n_in: int, transposed: bool = False) -> list[Tensor]:
        shape = (self.n_in, self.n_out) if transposed else (self.n_out, self.n_in)
        weight = self.parameter(
            "weight",
            shape,
            self.init,
            penalized=True,
            regularizer=self.regularizer,
            shared=id(self),
            transposed=transposed,
        )
        bias = self.parameter("bias", shape[:1], 0.0, shared=(id(self), transposed))
        return [weight, bias] if self.bias else [weight]


class Transposed(Layer):
    """What `Dense.T` gives: z = Wᵀ x + c, with the W of `dense`."""

    kind = "dense_transposed"
    dense: Dense

    def __post_init__(self) -> None:
        _checks.instance("dense", self.dense, Dense, "Dense(8, 4)")

    @property
    def T(self) -> Dense:
        """The layer that this one mirrors."""
        return self.dense

    def input_width(self) -> int:
        return self.dense.n_out

    def output_width(self, n_in: int) -> int:
        return self.dense.n_in

    def tensors(self, n_in: int) -> list[Tensor]:
        return self.dense.tensors(n_in, transposed=True)

    def __repr__(self) -> str:
        return f"{self.dense!r}.T"


class Dropout(Layer):
    """In training, zeroes each value with probability `p` and divides the rest by 1 − p."""

    kind = "dropout"
    per_unit = True
    p: float

    def __post_init__(self) -> None:
        self._set(p=_checks.number("the dropout rate p", self.p, "[0, 1]"))

    def constants(self) -> list[float]:
        return [self.p]


class SizedLayer(TrainedLayer):
    """A layer of `n` units, with parameters for each."""

    n: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(n=_checks.size("n", self.n))

    def input_width(self) -> int:
        return self.n


class LayerNorm(SizedLayer):
    """Brings each row's `n` values to mean 0 and variance 1, then applies a gain and a bias.

    `eps` is added to the variance, as in PyTorch. The gain's key is `weight`.
    """

    kind = "layer_norm"
    eps: float = 1e-5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(eps=_checks.number("eps", self.eps, "(0, inf)"))

    def tensors(self, n_in: int) -> list[Tensor]:
        return [self.parameter("weight", (n_in,), 1.0), self.parameter("bias", (n_in,), 0.0)]

    def constants(self) -> list[float]:
        return [self.eps]


class Scale(SizedLayer):
    """Multiplies each of `n` features by a learned factor, which starts at 1.

    The trainer's regularizer passes over the factors; `regularizer` gives them L1 or L2.
    """

    kind = "scale"
    per_unit = True
    regularizer: Regularizer | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_regularizer(self.regularizer)
        if self.regularizer and not self.regularizer.settings().keys() <= {"l1", "l2"}:
            raise ValueError(f"Scale takes L1 and L2 alone, got {self.regularizer!r}")

    def tensors(self, n_in: int) -> list[Tensor]:
        return [self.parameter("weight", (n_in,), 1.0, regularizer=self.regularizer)]


class Standardize(Layer):
    """(x − mean) / scale for each column, or x · scale + mean if `inverted`. Never trained.

    A model that starts with this layer expects its `feature_names`, if it has any, of a frame.

    Examples
    --------
    >>> layers = [Standardize.from_data(X), Dense(3, 1), Standardize.from_data(y).inverse()]
    """

    kind = "standardize"
    per_unit = True
    mean: Sequence[float]
    scale: Sequence[float]
    inverted: bool = False
    feature_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        mean, scale = (np.array(v, np.float64, ndmin=1) for v in (self.mean, self.scale))
        if mean.ndim != 1 or mean.shape != scale.shape or not mean.size:
            raise ValueError(
                f"mean and scale need one value a column, got shapes {mean.shape}, {scale.shape}"
            )
        if not (np.isfinite(mean).all() and np.isfinite(scale).all() and (scale > 0).all()):
            raise ValueError("mean must be finite, and scale finite and positive")
        self._set(mean=tuple(mean.tolist()), scale=tuple(scale.tolist()))
        self._set(inverted=bool(self.inverted))
        if self.feature_names is not None:
            self._set(feature_names=tuple(map(str, self.feature_names)))
            if len(self.feature_names) != mean.size:
                raise ValueError(f"{len(self.feature_names)} feature names for {mean.size} columns")
        self._set(kind="unstandardize" if self.inverted else "standardize")

    @classmethod
    def from_data(cls, X: Input) -> Standardize:
        """Use each column's mean and standard deviation; a constant column gets scale 1.

        A 1-D `X`, such as a regression target, is one column.
        """
        features = read_features(X)
        mean, std = column_moments(features.values)
        rounding = 16 * np.finfo(np.float64).eps * np.abs(mean)
        return cls(
            mean.tolist(), np.where(std > rounding, std, 1.0).tolist(), False, features.names
        )

    def inverse(self) -> Standardize:
        """The layer that undoes this one, to give outputs in their own units."""
        return replace(self, inverted=not self.inverted)

    def check_dtype(self, dtype: str) -> None:
        mean, scale = np.abs(self.mean), np.array(self.scale)
        # A scale of exactly 1 stands for a constant column, which has no spread to lose.
        lost = np.flatnonzero((mean * np.finfo(np.float32).eps > scale / 2) & (scale != 1))
        if dtype == "float32" and len(lost):
            first = lost[0]
            column = repr(self.feature_names[first]) if self.feature_names else first
            raise ValueError(
                f"column {column} of {self!r} varies by {scale[first]:g} around "
                f"{self.mean[first]:g}, which float32 would round away; subtract an offset from "
                "the data, or give the model dtype='float64'"
            )

    def input_width(self) -> int:
        return len(self.mean)

    def tensors(self, n_in: int) -> list[Tensor]:
        return [Tensor(name, (n_in,), getattr(self, name), False) for name in ("mean", "scale")]

    def __repr__(self) -> str:
        return f"Standardize({len(self.mean)} columns){'.inverse()' if self.inverted else ''}"


class Residual(Layer):
    """x + layers(x). The keys of its parameters nest: `"2.0.weight"`.

    By default the last Dense of each block starts smaller by √(number of blocks), so that the
    signal keeps its size through any depth.
    """

    kind = "residual_begin"
    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        _checks.instance("layers", self.layers, Iterable, "the list [Dense(8, 8), ReLU()]")
        self._set(layers=tuple(self.layers))
        if not self.layers:
            raise ValueError("Residual needs at least one layer")
        for layer in self.layers:
            _checks.instance("each layer of a Residual", layer, Layer, "Dense(8, 8) or ReLU()")

    def input_width(self) -> int | None:
        return first_width(self.layers)

    def __repr__(self) -> str:
        return f"Residual({list(self.layers)})"


def first_width(layers: Sequence[Layer]) -> int | None:
    """The input width that a run of layers implies, if any."""
    return next(filter(None, (layer.input_width() for layer in layers)), None)
