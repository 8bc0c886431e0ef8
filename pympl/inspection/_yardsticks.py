"""Losses to hold a model's against, since a loss alone cannot tell noise from underfitting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pympl._dataset import Dataset
from pympl._objective import Objective
from pympl._outputs import Reader, from_means
from pympl._types import Array
from pympl.callbacks import EarlyStopping
from pympl.inspection._samples import sample
from pympl.layers import Dense, Layer, Standardize
from pympl.losses import CrossEntropy, CustomLoss, LossLike, Poisson, Task, class_indices
from pympl.model import MLP, Sequential
from pympl.optimizers import Adam
from pympl.schedules import Cosine
from pympl.trainer import Trainer

_MOST_VALUES = 1 << 23
_MOST_ROWS, _FEWEST_ROWS = 8192, 16
_WIDTH, _BATCH, _EPOCHS = 64, 32, 25


class Yardsticks(NamedTuple):
    """Losses on a sample of the training rows, with dropout off."""

    model: float
    constant: float
    """Of predicting the mean target for every row."""
    perfect: float
    """Of predicting each target: zero for most losses."""
    trial: tuple[float, float] | None
    """Of the model, and of a small network trained on the other rows, for a quarter of them."""
    margin: float
    """The share of `span` by which the trial must win, which is larger for fewer rows."""

    @property
    def span(self) -> float:
        """All the loss that a model could remove."""
        return self.constant - self.perfect


def measure(objective: Objective, loss: LossLike, data: Dataset) -> Yardsticks | None:
    """The yardsticks, or None under a custom loss, whose outputs have no known meaning."""
    model, tasks = objective.model, objective.tasks
    if any(isinstance(task.loss, CustomLoss) for task in tasks):
        return None
    data = sample(data, min(_MOST_ROWS, max(256, _MOST_VALUES // model.n_outputs)))
    rows = np.arange(data.n_total)
    if not data.counts:
        return None
    perfect, constant, scale = map(np.hstack, zip(*_references(tasks, data), strict=True))
    reader = Reader(loss, model.n_outputs, "float64", metrics=())

    def loss_of(z: Array, part: Array = rows) -> float:
        return reader.scores(z[part], data, part).get("loss", 0.0)

    outputs, trial = model(data.features.values), None
    if len(rows) >= _FEWEST_ROWS:
        held, kept = np.split(rows, [len(rows) // 4])
        other = _trial(loss, data, kept, held, Standardize(constant.tolist(), scale.tolist()))
        trial = loss_of(outputs, held), loss_of(other(data.features.values), held)
    margin = min(0.2, 0.03 + 2 / np.sqrt(len(rows)))
    constants = np.broadcast_to(constant, outputs.shape)
    return Yardsticks(loss_of(outputs), loss_of(constants), loss_of(perfect), trial, margin)


def _references(tasks: Sequence[Task], data: Dataset) -> list[tuple[Array, Array, Array]]:
    """For each task: perfect outputs, constant outputs, and the size of a useful output."""
    found = []
    for task, y, weight in zip(tasks, data.targets, data.weights, strict=True):
        assert y is not None
        y = y.reshape(len(y), -1).astype(np.float64)
        if isinstance(task.loss, CrossEntropy):
            if y.shape[1] != task.width:
                y = class_indices(y, task.width)[:, None] == np.arange(task.width)
            y = y * (1 - task.loss.label_smoothing) + task.loss.label_smoothing / task.width
        counted = np.ones_like(y) if weight is None else weight.reshape(len(y), -1) + 1e-30
        counted = np.broadcast_to(counted, y.shape)
        mean = np.average(y, axis=0, weights=counted)
        std = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=counted))
        in_units = not (task.loss.takes_logits or isinstance(task.loss, Poisson))
        scale = np.where(in_units & (std > 0), std, 1.0)
        found.append((from_means(task.loss, y), from_means(task.loss, mean), scale))
    return found


def _trial(
    loss: LossLike, data: Dataset, kept: Array, held: Array, outputs: Standardize
) -> Sequential:
    """A small network, trained briefly on the rows `kept`."""
    X = data.features.values
    dense = isinstance(X, np.ndarray)
    layers: list[Layer | Sequential] = [Standardize.from_data(X)] if dense else []
    hidden = MLP([X.shape[1], _WIDTH, _WIDTH, 1], seed=0)[:-1]
    layers += [hidden, Dense(_WIDTH, len(outputs.mean), init="zeros"), outputs.inverse()]
    model = Sequential(layers, "float64", seed=0)
    trainer = Trainer(model, loss, Adam(Cosine(0.01)), batch_size=_BATCH, seed=0, metrics=())
    # Epochs of a fixed length give few rows as many steps as many rows, and wide ones fewer.
    steps = int(np.clip(2e8 / model.n_parameters, 100, 2000))
    rng = np.random.default_rng(0)
    trainer.fit_prepared(
        data.take(kept),
        _EPOCHS,
        data.take(held),
        [EarlyStopping(_EPOCHS)],
        order=lambda: rng.choice(kept, steps * _BATCH // _EPOCHS),
    )
    return model
