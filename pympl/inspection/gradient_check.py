"""Backpropagation against finite differences."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pympl import _checks
from pympl._objective import Objective
from pympl._types import Array, Input
from pympl.losses import LossLike
from pympl.model import Sequential
from pympl.regularizers import Regularizer

# The smaller steps settle values near a kink, and weights on inputs of a large scale.
_STEPS = (1e-5, 1e-7, 1e-9)
_ROUNDING = 16 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True, repr=False)
class GradientCheck:
    """What `check_gradients` found. It is true if the gradients agree.

    Attributes
    ----------
    errors : dict of str to float
        For each parameter, the largest difference over the largest gradient.
        NaN if every value that was tried lay on a kink.
    kinks : int
        The values left out because J has no derivative there, as at ReLU's z = 0.
    tolerance : float
    """

    errors: dict[str, float]
    kinks: int
    tolerance: float

    @property
    def max_error(self) -> float:
        """The largest of `errors`; NaN if nothing could be compared."""
        return max((e for e in self.errors.values() if not math.isnan(e)), default=math.nan)

    def __bool__(self) -> bool:
        return self.max_error <= self.tolerance

    def __repr__(self) -> str:
        verdict = "agree" if self else "do not agree"
        lines = [f"The gradients {verdict} with finite differences to {self.tolerance:g}"]
        width = max(map(len, self.errors))
        for key, error in self.errors.items():
            lines.append(f"  {key:<{width}}  {error:.1e}{'  differs' * (error > self.tolerance)}")
        if self.kinks:
            lines.append(f"  {self.kinks} values lie on a kink, and were left out")
        return "\n".join(lines)


def check_gradients(
    model: Sequential,
    X: Input,
    y: Input,
    loss: LossLike,
    regularizer: Regularizer | None = None,
    *,
    sample_weight: Input = None,
    samples: int | None = 32,
    tolerance: float = 1e-5,
    seed: int = 0,
) -> GradientCheck:
    """Compare `model.gradients` with central differences, on a float64 copy with dropout off.

    Parameters
    ----------
    model, X, y, loss, regularizer, sample_weight
        As in `Sequential.gradients`. Each value costs two passes over `X`, so give it a few rows.
    samples : int or None, default 32
        The number of values to try in each parameter; None for all.
    tolerance : float, default 1e-5
        The largest relative error that passes.
    seed : int, default 0
        Fixes the choice of values.

    Examples
    --------
    >>> assert check_gradients(model, X[:8], y[:8], my_loss)
    """
    _checks.instance("model", model, Sequential, "MLP([4, 16, 3])")
    tolerance = _checks.number("tolerance", tolerance, "(0, inf)")
    limit = math.inf if samples is None else _checks.integer("samples", samples)
    architecture = model.architecture() | {"dtype": "float64", "pruned": []}
    model = Sequential.from_architecture(architecture, model.state_dict())
    objective = Objective(model, loss, regularizer)
    data = objective.prepare(X, y, sample_weight)
    gradients = objective.gradients(data)[1]
    if not gradients:
        raise ValueError("the model has no parameters, so there is no gradient to check")

    def measure() -> float:
        return float(objective.learner.evaluate(objective.bind(data))[0][:2].sum())

    center, rng = measure(), np.random.default_rng(_checks.seed(seed))
    errors, kinks = {}, 0
    for key, values in model.parameters().items():
        scale, found = float(np.abs(gradients[key]).max()), []
        for flat in rng.choice(values.size, int(min(limit, values.size)), replace=False):
            index = np.unravel_index(flat, values.shape)
            moved = partial(_moved, measure, values, index)
            found.append(_error(moved, center, float(gradients[key][index]), scale, tolerance))
        compared = [error for error in found if error is not None]
        errors[key], kinks = max(compared, default=math.nan), kinks + found.count(None)
    return GradientCheck(errors, kinks, tolerance)


def _moved(
    measure: Callable[[], float], values: Array, index: tuple[np.intp, ...], step: float
) -> float:
    """J with one value moved by `step`."""
    original = values[index]
    values[index] = original + step
    result = measure()
    values[index] = original
    return result


def _error(
    moved: Callable[[float], float], center: float, slope: float, scale: float, tolerance: float
) -> float | None:
    """The relative error of one `slope`, or None on a kink."""
    for step in _STEPS:
        right, left = (moved(step) - center) / step, (center - moved(-step)) / step
        central, noise = (right + left) / 2, _ROUNDING * abs(center) / step
        difference = abs(slope - central)
        # A gradient that is tiny beside J cannot be measured more finely than J's rounding.
        error = difference and difference / (max(scale, abs(central)) + noise / tolerance)
        if not math.isfinite(central + slope):
            return math.inf
        # Where the two sides agree, the difference is no fault of the step.
        if error <= tolerance or abs(right - left) < difference / 10:
            return error
    return None
