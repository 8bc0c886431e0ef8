"""Raw outputs on their own: averaging them, and reading them as a loss does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pympl._dataset import Dataset
from pympl._types import Array, Rows
from pympl.activations import Identity
from pympl.losses import BinaryCrossEntropy, CrossEntropy, Loss, LossLike, Poisson, Task
from pympl.metrics import Metrics
from pympl.model import Sequential
from pympl.optimizers import SGD
from pympl.trainer import Trainer

_TINY = np.finfo(np.float64).tiny


def to_means(loss: Loss, z: Array) -> Array:
    """The probabilities, rates or values that outputs stand for, in float64."""
    z = z.astype(np.float64)
    if loss.takes_logits:
        return loss.probabilities(z)
    return loss.predict(z) if isinstance(loss, Poisson) else z


def from_means(loss: Loss, means: Array) -> Array:
    """Finite outputs that stand for these probabilities, rates or values."""
    if not isinstance(loss, BinaryCrossEntropy | CrossEntropy | Poisson):
        return means
    z: Array = np.log(np.maximum(means, _TINY))
    if isinstance(loss, BinaryCrossEntropy):
        z -= np.log(np.maximum(1 - means, np.finfo(np.float64).epsneg))
    return z


class Average:
    """The running mean and spread of what several models predict for each row."""

    def __init__(self, tasks: Sequence[Task], n_rows: int) -> None:
        self.tasks = tasks
        self.counts = np.zeros(n_rows, np.int64)
        self._means = np.zeros((n_rows, tasks[-1].outputs.stop))
        self._squares = np.zeros_like(self._means)

    def add(self, z: Array, rows: Rows | slice = slice(None)) -> None:
        """Count one model's outputs for `rows`, which must not repeat."""
        values = np.hstack([to_means(task.loss, z[:, task.outputs]) for task in self.tasks])
        self.counts[rows] += 1
        shift = values - self._means[rows]
        self._means[rows] += shift / self.counts[rows, None]
        self._squares[rows] += shift * (values - self._means[rows])

    def outputs(self) -> Array:
        """The outputs of a model that predicts the means."""
        return np.hstack([from_means(t.loss, self._means[:, t.outputs]) for t in self.tasks])

    def spread(self) -> Array:
        """The standard deviations between the models."""
        spread: Array = np.sqrt(self._squares / self.counts[:, None])
        return spread


class Reader:
    """Predictions and scores from given outputs, by a trainer whose model changes nothing."""

    def __init__(
        self,
        loss: LossLike,
        n_outputs: int,
        dtype: DTypeLike,
        metrics: Metrics = None,
        column_targets: list[bool] | None = None,
    ) -> None:
        model = Sequential([Identity()], dtype, 0, n_inputs=n_outputs)
        self.trainer = Trainer(model, loss, SGD(1.0), seed=0, metrics=metrics)
        self.trainer._column_targets = column_targets
        self.tasks = self.trainer.objective.tasks

    def scores(self, z: Array, data: Dataset, rows: Rows) -> dict[str, float]:
        """The loss and metrics of outputs `z` for `rows` of prepared data; none if none counts."""
        part = data.with_inputs(z, rows)
        if not (len(rows) and part.counts):
            return {}
        scores = self.trainer.evaluate_prepared(part.weighted([None] * len(self.tasks)))
        del scores["penalty"]
        return scores

    def headline(self, keys: Sequence[str]) -> str:
        """The one score to quote: the first metric among `keys`, or a multi-task model's loss."""
        metrics = [key for key in keys if key != "loss"]
        return metrics[0] if metrics and not self.tasks[0].name else "loss"

    def held_out(self, average: Average, data: Dataset) -> tuple[Any, Any, dict[str, float]]:
        """Predictions, probabilities and scores. A row that no model predicted has NaN or -1."""
        z, seen = average.outputs(), average.counts > 0

        def blanked(result: Any) -> Any:
            if isinstance(result, dict):
                return {name: blanked(values) for name, values in result.items()}
            result[~seen] = np.nan if result.dtype.kind == "f" else -1
            return result

        classifies = any(task.loss.takes_logits for task in self.tasks)
        probabilities = blanked(self.trainer.predict_proba(z)) if classifies else None
        scores = self.scores(z[seen], data, np.flatnonzero(seen))
        return blanked(self.trainer.predict(z)), probabilities, scores
