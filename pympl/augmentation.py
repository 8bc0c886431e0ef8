"""Random changes to each training batch, fresh at every step. Pass them as `Trainer(augment=)`.

A function `(X, y, rng) -> (X, y)` works too, at one Python call a batch.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from pympl import _checks
from pympl._description import Description
from pympl.embeddings import Embedding
from pympl.losses import CustomLoss, Task
from pympl.model import Sequential


class Augmentation(Description, ABC):
    """The base of the augmentations that run in the engine."""

    kind: ClassVar[str]

    @abstractmethod
    def constants(self, n_inputs: int) -> list[float]:
        """The engine's numbers for this augmentation, on rows of `n_inputs` values."""


class GaussianNoise(Augmentation):
    """Adds normal noise with standard deviation `std` to every input."""

    kind = "noise"
    std: float

    def __post_init__(self) -> None:
        self._set(std=_checks.number("std", self.std))

    def constants(self, n_inputs: int) -> list[float]:
        return [self.std]


class Mixup(Augmentation):
    """Blends pairs of rows, and their targets, in a ratio drawn from Beta(alpha, alpha)."""

    kind = "mixup"
    alpha: float = 0.2

    def __post_init__(self) -> None:
        self._set(alpha=_checks.number("alpha", self.alpha, "(0, inf)"))

    def constants(self, n_inputs: int) -> list[float]:
        return [self.alpha]


class _OnImages(Augmentation):
    """For rows that are flattened images."""

    shape: Sequence[int]

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Sequence) or len(self.shape) not in (2, 3):
            raise ValueError(f"shape must be (height, width[, channels]), got {self.shape!r}")
        self._set(shape=tuple(_checks.size("each of shape", side) for side in self.shape))

    def constants(self, n_inputs: int) -> list[float]:
        if math.prod(self.shape) != n_inputs:
            raise ValueError(f"images of shape {self.shape} do not fit {n_inputs} inputs")
        return [float(side) for side in (*self.shape, 1)[:3]]


class RandomShift(_OnImages):
    """Moves each image by up to `pixels` along both axes, and fills the gap with zeros.

    `shape` is `(height, width)` or `(height, width, channels)`.
    """

    kind = "shift"
    pixels: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(pixels=_checks.integer("pixels", self.pixels, 0, max(self.shape[:2]) - 1))

    def constants(self, n_inputs: int) -> list[float]:
        return [*super().constants(n_inputs), self.pixels]


class RandomFlip(_OnImages):
    """Mirrors half of the images along each chosen axis.

    `shape` is `(height, width)` or `(height, width, channels)`.
    """

    kind = "flip"
    horizontal: bool = True
    vertical: bool = False

    def constants(self, n_inputs: int) -> list[float]:
        return [*super().constants(n_inputs), bool(self.horizontal), bool(self.vertical)]


AugmentFunction: TypeAlias = Callable[[Any, Any, Any], tuple[Any, Any]]
Augment: TypeAlias = Augmentation | AugmentFunction


def sort_augmentations(
    augment: Sequence[Augment], model: Sequential, tasks: Sequence[Task]
) -> tuple[list[AugmentFunction], list[tuple[str, list[float]]]]:
    """The user's functions, which run first, and the engine's part."""
    functions, built_in = [], []
    reads_codes = any(isinstance(layer, Embedding) for layer in model.layers)
    for item in augment:
        if isinstance(item, Mixup) and any(isinstance(task.loss, CustomLoss) for task in tasks):
            raise ValueError("Mixup cannot blend the targets of a custom loss; use a function")
        if isinstance(item, Mixup | GaussianNoise) and reads_codes:
            raise ValueError(
                f"{item!r} would turn the codes of an Embedding into unknown categories; "
                "use a function that leaves those columns alone"
            )
        if isinstance(item, Augmentation):
            built_in.append((item.kind, item.constants(model.n_inputs)))
        elif callable(item) and not isinstance(item, type):
            functions.append(item)
        else:
            raise TypeError(
                "augment takes objects such as GaussianNoise(0.1), and functions "
                f"(X, y, rng) -> (X, y), got {item!r}"
            )
    return functions, built_in
