"""A model joined to a loss and penalties: the one place that builds the engine's learner."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pympl import _core
from pympl._dataset import Dataset, read_dataset
from pympl._inputs import dense_rows, read_features
from pympl._types import Array, Input, Rows
from pympl.activations import Identity, Sigmoid
from pympl.layers import Dropout, Tensor
from pympl.losses import CustomLoss, Loss, LossLike, Task, tasks_of
from pympl.regularizers import Regularizer, check_regularizer

if TYPE_CHECKING:
    from pympl.model import Sequential

_JACOBIAN_ROWS = 2048


class Objective:
    """J = loss + penalty for one model.

    Parameters
    ----------
    rule : _core.Rule, optional
        Needed only for training.
    frozen : collection of int
        Numbers of tensors.
    **options
        Keywords of `_core.Learner`.
    """

    def __init__(
        self,
        model: Sequential,
        loss: LossLike,
        regularizer: Regularizer | None = None,
        rule: _core.Rule | None = None,
        frozen: Collection[int] = (),
        **options: Any,
    ) -> None:
        check_regularizer(regularizer)
        self.model, self.network = model, model._network
        self.tasks = tasks_of(loss, model.n_outputs)
        _refuse_final_sigmoid(model, self.tasks)
        # A custom loss is told row numbers, and looks its targets up in the data last bound.
        self._targets: list[Array | None] = []
        heads = [_head(task, number, self._targets) for number, task in enumerate(self.tasks)]
        settings = [
            _settings(slot.tensor, regularizer, slot.number in frozen) for slot in model._plan.slots
        ]
        self.learner = _core.Learner(self.network, heads, rule or _core.Rule(), settings, **options)

    def read(
        self,
        X: Input,
        y: Input,
        weight: Input = None,
        *,
        label: str = "",
        signed: bool = False,
        names: Sequence[str] | None = None,
    ) -> Dataset:
        """The data with its weights as given.

        `label`, such as "validation ", starts errors. `names` are the columns to expect of a
        frame if the model has none yet.
        """
        names = self.model.feature_names or names
        return read_dataset(self.tasks, self.model.n_inputs, names, X, y, weight, label, signed)

    def prepare(self, X: Input, y: Input, sample_weight: Input = None) -> Dataset:
        """The data as a whole data set: sample times class weights, scaled to mean 1."""
        dataset = self.read(X, y, sample_weight)
        return dataset.weighted(dataset.class_weights(self.tasks))

    def bind(self, dataset: Dataset, threads: int = 0) -> _core.Data:
        """The engine's view for the next call of `learner`. Values are checked the first time."""
        if dataset.checked is None or dataset.checked[0] is not self.learner:
            targets = [
                None if isinstance(task.loss, CustomLoss) else y
                for task, y in zip(self.tasks, dataset.targets, strict=True)
            ]
            view = dataset.features.view
            data = self.learner.data(view, targets, dataset.weights, dataset.label, threads)
            dataset.checked = self.learner, data
        self._targets[:] = [
            y if isinstance(task.loss, CustomLoss) else None
            for task, y in zip(self.tasks, dataset.targets, strict=True)
        ]
        return dataset.checked[1]

    def gradients(self, dataset: Dataset, threads: int = 0) -> tuple[float, dict[str, Array]]:
        """J over all rows of the arrays, and copies of its gradient by key."""
        report, _ = self.learner.gradients(self.bind(dataset, threads), False, threads)
        return float(report[0] + report[1]), {
            key: slot.shaped(self.learner.gradient(slot.number)).copy()
            for key, slot in self.model._plan.parameters.items()
        }


class _Linear(Loss):
    """Σ y z, whose gradient picks out the outputs that y marks."""

    kind = "linear"


def input_jacobian(model: Sequential, X: Input) -> Array:
    """One backward pass for each output of each row, in blocks."""
    features = read_features(X, model.feature_names)
    outputs = model._network.predict(features.view)  # Names the faulty row, if there is one.
    values = features.values[None] if outputs.ndim == 1 else features.values
    n_out, learner = model.n_outputs, Objective(model, _Linear()).learner
    result = np.empty((outputs.size, model.n_inputs), model.dtype)
    for start in range(0, len(result), _JACOBIAN_ROWS):
        rows, output = np.divmod(np.arange(start, min(start + _JACOBIAN_ROWS, len(result))), n_out)
        marks = output[:, None] == np.arange(n_out)
        data = learner.data(dense_rows(values, rows), [marks], [None])
        slopes = learner.gradients(data, True)[1]
        assert slopes is not None
        result[start : start + len(rows)] = slopes * len(rows)  # The engine averages over rows.
    return result.reshape(*outputs.shape, model.n_inputs)


def _head(task: Task, number: int, targets: Sequence[Array | None]) -> _core.Head:
    loss = task.loss
    options = loss.head_options(task.width)
    if isinstance(loss, CustomLoss):
        options["function"] = _on_rows(loss, number, targets)
    return _core.Head(loss.kind, task.width, name=task.name, weight=task.weight, **options)


def _on_rows(
    loss: CustomLoss, number: int, targets: Sequence[Array | None]
) -> Callable[[Array, Rows], tuple[Array, Array]]:
    # The collector cannot see into the engine, so a loss that refers to its trainer would never
    # be freed if the engine owned it. The objective's tasks keep it alive.
    unowned: CustomLoss = weakref.proxy(loss)

    def function(z: Array, rows: Rows) -> tuple[Array, Array]:
        y = targets[number]
        return unowned.evaluate(z, None if y is None else y[rows])

    return function


def _settings(tensor: Tensor, shared: Regularizer | None, frozen: bool) -> _core.TensorSettings:
    if frozen or not tensor.trained:
        return _core.TensorSettings(frozen=True)
    regularizer = tensor.regularizer or (shared if tensor.penalized else None)
    penalties: dict[str, Any] = regularizer.settings() if regularizer else {}
    return _core.TensorSettings(
        rate_scale=tensor.rate_scale, decay_scale=tensor.decay_scale, **penalties
    )


def _refuse_final_sigmoid(model: Sequential, tasks: Sequence[Task]) -> None:
    shaping = (layer for layer in model.layers[::-1] if not isinstance(layer, Dropout | Identity))
    if isinstance(next(shaping, None), Sigmoid):
        for task in tasks:
            if task.loss.takes_logits:
                raise ValueError(
                    f"{task.loss!r} takes raw outputs and squashes them itself: remove the "
                    "model's final Sigmoid, and use predict_proba for probabilities"
                )
