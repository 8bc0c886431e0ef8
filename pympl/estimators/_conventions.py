"""Where scikit-learn's arithmetic differs from `Trainer`'s: update rules and the reported loss."""

import math
from functools import cache
from typing import Any

import numpy as np
from scipy.special import xlogy

from pympl._dataset import Dataset
from pympl._types import Array, Rows
from pympl.losses import MSE, BinaryCrossEntropy, CrossEntropy, Loss, Poisson
from pympl.optimizers import Adam, Optimizer
from pympl.trainer import Trainer


class SklearnAdam(Adam):
    """Adam with epsilon added before the bias correction."""

    def rule_options(self) -> dict[str, Any]:
        return super().rule_options() | {"raw_epsilon": True, "per_batch_weight": True}


class SklearnSGD(Optimizer):
    """SGD whose velocity holds past steps at their own rates. `decay` is `learning_rate`."""

    momentum: float = 0.0
    nesterov: bool = False
    decay: str = "constant"
    power: float = 0.5

    def rule_options(self) -> dict[str, Any]:
        return {
            "momentum": self.momentum,
            "nesterov": self.nesterov and self.momentum > 0,
            "rate_in_velocity": True,
            "per_batch_weight": True,
        }


class CappedCrossEntropy(CrossEntropy):
    """Reports at most `ceiling` for a row, as clipping the probabilities would."""

    ceiling: float = math.inf

    def head_options(self, width: int) -> dict[str, Any]:
        return {"ceiling": self.ceiling}


class CappedBinaryCrossEntropy(BinaryCrossEntropy):
    """Reports at most `ceiling` for a label, as clipping the probabilities would."""

    ceiling: float = math.inf

    def head_options(self, width: int) -> dict[str, Any]:
        return {"ceiling": self.ceiling}


@cache
def log_loss(softmax: bool, dtype: np.dtype[Any]) -> Loss:
    """The classifier's loss, whose probabilities count as no less than the dtype's epsilon."""
    ceiling = -math.log(np.finfo(dtype).eps)
    return (CappedCrossEntropy if softmax else CappedBinaryCrossEntropy)(ceiling=ceiling)


class ReportedLoss:
    """Turns the engine's loss on one data set into the number that scikit-learn reports.

    That averages squared errors over the outputs (though its gradient sums them), and adds the
    terms of the Poisson deviance that depend on y alone.
    """

    def __init__(self, trainer: Trainer, data: Dataset) -> None:
        self._factor = 1 / trainer.model.n_outputs if isinstance(trainer.loss, MSE) else 1.0
        self._weights, self._rows = data.weights[0], data.rows
        self._constants: Array | None = None
        if isinstance(trainer.loss, Poisson):
            y = np.asarray(data.targets[0], np.float64).reshape(data.n_total, -1)
            self._constants = (xlogy(y, y) - y).sum(axis=1)

    def __call__(self, loss: float, order: Rows | None = None, batch_size: int = 0) -> float:
        """`order` and `batch_size` describe an epoch; by default all rows are one batch."""
        if self._constants is None:
            return loss * self._factor
        rows = self._rows if order is None else order
        constants = self._constants if rows is None else self._constants[rows]
        if self._weights is None:
            return loss + float(constants.mean())
        weights = self._weights if rows is None else self._weights[rows]
        starts = np.arange(0, len(weights), batch_size or len(weights))
        totals = np.add.reduceat(weights, starts)
        means = np.add.reduceat(weights * constants, starts) / np.where(totals, totals, np.inf)
        return loss + float(np.average(means, weights=np.diff(starts, append=len(weights))))
