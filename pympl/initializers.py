"""How weights start."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np

from pympl import _checks
from pympl._description import Description
from pympl._types import Array


class Initializer(Description, ABC):
    """Draws the starting values of a tensor."""

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Values of `shape`, which is `(n_out, n_in)` for a weight matrix."""


class _ByFan(Initializer):
    """Zero-mean values whose variance follows from the layer's size."""

    uniform: bool = False

    @abstractmethod
    def variance(self, n_out: int, n_in: int) -> float:
        """The variance of one weight."""

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        std = math.sqrt(self.variance(shape[0], shape[-1]))
        if self.uniform:
            return (rng.random(shape, np.float32) - 0.5) * (math.sqrt(12) * std)
        return Normal(std).draw(shape, rng)


class He(_ByFan):
    """Variance 2 / n_in, for ReLU and its relatives. Normal unless `uniform`."""

    def variance(self, n_out: int, n_in: int) -> float:
        return 2 / n_in


class Glorot(_ByFan):
    """Variance 2 / (n_in + n_out), for tanh, sigmoid and outputs. Normal unless `uniform`."""

    def variance(self, n_out: int, n_in: int) -> float:
        return 2 / (n_in + n_out)


class LeCun(_ByFan):
    """Variance 1 / n_in, for SELU. Normal unless `uniform`."""

    def variance(self, n_out: int, n_in: int) -> float:
        return 1 / n_in


class Normal(Initializer):
    """Normal values with mean 0 and standard deviation `std`."""

    std: float = 0.01

    def __post_init__(self) -> None:
        self._set(std=_checks.number("std", self.std))

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        # Drawn in float32, so that one seed gives one model in either dtype.
        values = rng.standard_normal(shape, np.float32)
        values *= self.std
        return values


class Zeros(Initializer):
    """All zeros. Hidden units that start so stay equal to each other."""

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return np.zeros(shape, np.float32)


_NAMED = {"he": He(), "glorot": Glorot(), "lecun": LeCun(), "normal": Normal(), "zeros": Zeros()}


def as_initializer(init: Initializer | str | None) -> Initializer | None:
    """The initializer that `init` is or names."""
    if init is None or isinstance(init, Initializer):
        return init
    return _NAMED[_checks.choice("init", init, _NAMED)]
