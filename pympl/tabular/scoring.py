"""Held-out losses: for stopping a member, weighing the designs and calibrating the result."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from pympl._types import Array, Rows

_SHARPNESS = (0.3, 3.0)
_COARSE_SHARPNESS = np.geomspace(0.4, 2.0, 8)
# The pull towards equal shares and towards a sharpness of 1, in rows' worth of evidence.
_PULL_OF_SHARES = 5.0
_PULL_OF_SHARPNESS = 5.0


class Truth(NamedTuple):
    """Class indices (m,) or standardised quantities (m, n_outputs), and the rows' weights."""

    y: Array
    weights: Array

    @property
    def is_classes(self) -> bool:
        """Whether outputs are logits."""
        return self.y.ndim == 1

    def take(self, rows: Rows) -> Truth:
        """That of some rows."""
        return Truth(self.y[rows], self.weights[rows])

    def loss(self, z: Array) -> float:
        """The log loss or the squared error of raw outputs."""
        if self.is_classes:
            # By class, since NumPy reduces slowly along a short axis.
            logits = np.array(z.T, order="C")
            logits -= logits.max(axis=0)
            losses = np.log(np.exp(logits).sum(axis=0)) - logits[self.y, np.arange(len(z))]
        else:
            losses = np.square(z - self.y).sum(axis=1)
        return float(np.average(losses, weights=self.weights))

    def calibrated_loss(self, z: Array) -> float:
        """The loss that calibration would leave, so that overconfidence alone is no fault."""
        if not self.is_classes:
            return self.loss(z)
        return min(self.loss(z * float(factor)) for factor in _COARSE_SHARPNESS)

    def sharpness(self, z: Array) -> float:
        """The factor that calibrates logits; 1 for quantities."""
        if not self.is_classes:
            return 1.0
        pull = _PULL_OF_SHARPNESS / len(z)
        best = minimize_scalar(
            lambda factor: self.loss(z * factor) + pull * np.log(factor) ** 2, bounds=_SHARPNESS
        )
        return float(best.x)

    def shares(self, outputs: list[Array]) -> Array:
        """The weights, with sum 1, of the best average of several models' outputs."""
        stacked = np.stack(outputs, axis=-1).astype(np.float64)

        def objective(factors: Array) -> float:
            shares = factors / factors.sum()
            loss = self.loss(stacked @ (factors if self.is_classes else shares))
            return float(np.log(loss + 1e-9) + _PULL_OF_SHARES / len(stacked) * shares @ shares)

        count = len(outputs)
        factors = minimize(objective, np.full(count, 1 / count), bounds=[(1e-4, 3)] * count).x
        return np.asarray(factors / factors.sum())
