"""Losses on a model's raw outputs z, summed over outputs and averaged over rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from pympl import _checks, _core
from pympl._description import Description
from pympl._types import Array


class Loss(Description):
    """The base of losses. It also says what the outputs mean: values, unless overridden."""

    kind: ClassVar[str]
    """The engine's name for the loss."""
    score: ClassVar[str | None] = "rmse"
    """The metric that the engine reports beside it."""
    takes_logits: ClassVar[bool] = False

    def head_options(self, width: int) -> dict[str, Any]:
        """Keywords of the engine's `Head` on `width` outputs. Refuses a width that cannot work."""
        return {}

    def predict(self, z: Array) -> Array:
        """Labels or values from outputs of shape (m, width)."""
        return z

    def probabilities(self, z: Array) -> Array:
        """Probabilities from outputs of shape (m, width)."""
        raise ValueError(f"{self!r} gives no probabilities: use predict, or a cross-entropy loss")

    def classes(self, y: Array) -> Array | None:
        """The one class of each row, to stratify by; None if rows have none."""
        return None

    def class_weights(self, y: Array, width: int, counted: Array) -> Array | None:
        """The weight of each class, where row i of `y` counts `counted[i]` times."""
        return None

    @property
    def weighs_classes(self) -> bool:
        """Whether `class_weights` gives any."""
        return False


class MSE(Loss):
    """(1 / 2m) Σ (y − z)². Note the half: PyTorch's `MSELoss` has none and averages outputs."""

    kind = "mse"


class MAE(Loss):
    """(1 / m) Σ |y − z|."""

    kind = "mae"


class Huber(Loss):
    """(y − z)² / 2 within `delta` of the target, and delta · (|y − z| − delta / 2) beyond."""

    kind = "huber"
    delta: float = 1.0

    def __post_init__(self) -> None:
        self._set(delta=_checks.number("delta", self.delta, "(0, inf)"))

    def head_options(self, width: int) -> dict[str, Any]:
        return {"delta": self.delta}


class Poisson(Loss):
    """eᶻ − y z, for counts. z is the logarithm of the rate, and `predict` gives the rate."""

    kind = "poisson"

    def predict(self, z: Array) -> Array:
        rates: Array = np.exp(z)
        return rates


class CrossEntropy(Loss):
    """−(1 / m) Σ y ln softmax(z), for class indices or rows of probabilities.

    Parameters
    ----------
    label_smoothing : float, default 0
        The share of each target that is spread evenly over all classes.
    class_weight : sequence, dict or "balanced", optional
        A weight for each class; a dict, or a Series indexed by class, leaves the others at 1.
        "balanced" is inversely proportional to the classes' counts in the training rows. A row
        of probabilities weighs the mean of its classes' weights.
    """

    kind = "cross_entropy"
    score = "accuracy"
    takes_logits = True
    label_smoothing: float = 0.0
    class_weight: Sequence[float] | Mapping[int, float] | str | None = None

    def __post_init__(self) -> None:
        self._set(label_smoothing=_checks.number("label_smoothing", self.label_smoothing, "[0, 1]"))
        given = self.class_weight
        if isinstance(given, str):
            _checks.choice("class_weight", given, ["balanced"])
        elif given is not None and hasattr(given, "items"):  # A dict, or a pandas Series.
            self._set(class_weight=dict(_class_weight(*item) for item in given.items()))
        elif given is not None:
            self._set(class_weight=_weights("class_weight", given))

    def head_options(self, width: int) -> dict[str, Any]:
        if width == 1:
            raise ValueError(
                "CrossEntropy on one output is always zero: use BinaryCrossEntropy, "
                "or give the model one output for each class"
            )
        given = self.class_weight
        if (isinstance(given, tuple) and len(given) != width) or (
            isinstance(given, dict) and max(given, default=0) >= width
        ):
            raise ValueError(f"class_weight {given} does not fit the {width} classes of the model")
        return {"smoothing": self.label_smoothing}

    def predict(self, z: Array) -> Array:
        labels: Array = z.argmax(axis=1)
        return labels

    def probabilities(self, z: Array) -> Array:
        return _core.softmax(z)

    def classes(self, y: Array) -> Array:
        return self.predict(y) if y.ndim == 2 and y.shape[1] > 1 else y.reshape(-1)

    @property
    def weighs_classes(self) -> bool:
        return self.class_weight is not None

    def class_weights(self, y: Array, width: int, counted: Array) -> Array | None:
        given = self.class_weight
        if isinstance(given, Mapping):
            return np.array([given.get(label, 1.0) for label in range(width)])
        if not isinstance(given, str):
            return None if given is None else np.array(given)
        if y.shape[1:] == (width,):
            counts = np.einsum("i,ij->j", counted, y)
        else:
            counts = np.bincount(class_indices(y, width), counted, width)
        present = counts > 0
        even = counts.sum() / max(1, present.sum())
        weights: Array = np.divide(even, counts, out=np.ones(width), where=present)
        return weights


class BinaryCrossEntropy(Loss):
    """−(1 / m) Σ y ln σ(z) + (1 − y) ln(1 − σ(z)), for one or more yes-or-no labels a row.

    Parameters
    ----------
    pos_weight : float or sequence of float, optional
        Multiplies the first term, for all labels or for each, as in PyTorch.
    """

    kind = "binary_cross_entropy"
    score = "accuracy"
    takes_logits = True
    pos_weight: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.pos_weight is not None:
            self._set(pos_weight=_weights("pos_weight", self.pos_weight))

    def head_options(self, width: int) -> dict[str, Any]:
        if self.pos_weight is None:
            return {}
        if np.size(self.pos_weight) not in (1, width):
            raise ValueError(f"pos_weight needs 1 or {width} values, got {self.pos_weight}")
        return {"pos_weight": np.broadcast_to(self.pos_weight, width).tolist()}

    def predict(self, z: Array) -> Array:
        return (z > 0).astype(np.int64)

    def probabilities(self, z: Array) -> Array:
        return _core.activate("sigmoid", z)[0]

    def classes(self, y: Array) -> Array | None:
        return (y.reshape(-1) > 0.5).astype(np.int8) if y.size == len(y) else None


class CustomLoss(Loss):
    """A user's function `(z, y) -> (loss of each row, its derivative by z)`.

    A plain function is wrapped in this class. With one output, y has the shape of z, `(m, 1)`.
    """

    kind = "custom"
    score = None
    function: Callable[[Array, Any], tuple[Array, Array]]

    def evaluate(self, z: Array, y: Array | None) -> tuple[Array, Array]:
        """Call the function, and check the shapes of what it returns."""
        result = self.function(z, y)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("a loss function must return (loss of each row, its derivative by z)")
        loss, slope = (np.asarray(part, z.dtype) for part in result)
        if loss.shape == z.shape:
            loss = loss.sum(axis=1)
        if slope.shape == (z.size,) == (len(z),):
            slope = slope[:, None]
        if loss.shape != z.shape[:1] or slope.shape != z.shape:
            raise ValueError(
                f"for z of shape {z.shape} and y of shape {np.shape(y)}, a loss function must "  # type: ignore[arg-type]
                f"return shapes {z.shape[:1]} and {z.shape}, got {loss.shape} and {slope.shape}"
            )
        return loss, slope


class Task(NamedTuple):
    """A loss on some of the outputs. A model with one loss has one task, whose name is empty."""

    name: str
    outputs: slice
    loss: Loss
    weight: float = 1.0

    @property
    def width(self) -> int:
        """The number of outputs."""
        return int(self.outputs.stop - self.outputs.start)

    def key(self, metric: str) -> str:
        """The name of this task's `metric` in a history."""
        return f"{self.name}_{metric}" if self.name else metric


class MultiTask:
    """Several named losses, each on its own slice of the outputs. The total is their weighted sum.

    Targets are a dict by name, in which NaN marks a missing label. Predictions are such a dict,
    and the history gains `"<name>_loss"` and each task's metrics.

    Parameters
    ----------
    tasks : dict of str to (slice, loss) or (slice, loss, weight)
        The slices must cover the outputs without overlap. Tasks may also be keywords.

    Examples
    --------
    >>> loss = MultiTask(kind=(slice(0, 3), CrossEntropy()), price=(slice(3, 4), MSE(), 0.5))
    """

    def __init__(self, tasks: Mapping[str, Sequence[Any]] | None = None, **named: Sequence[Any]):
        self.tasks = tuple(_task(*item) for item in {**(tasks or {}), **named}.items())
        if not self.tasks:
            raise ValueError("MultiTask needs at least one task")

    def __repr__(self) -> str:
        return f"MultiTask({ {task.name: tuple(task[1:]) for task in self.tasks} })"


LossLike: TypeAlias = Loss | MultiTask | Callable[[Array, Any], tuple[Array, Array]]


def tasks_of(loss: LossLike, n_outputs: int) -> list[Task]:
    """The tasks of `loss` on a model with `n_outputs`, in the order of their outputs."""
    if not isinstance(loss, MultiTask):
        return [Task("", slice(0, n_outputs), _as_loss(loss))]
    tasks = [t._replace(outputs=slice(*t.outputs.indices(n_outputs))) for t in loss.tasks]
    tasks.sort(key=lambda task: task.outputs.start)
    covered = [output for task in tasks for output in range(n_outputs)[task.outputs]]
    if (
        covered != list(range(n_outputs))
        or any(task.width < 1 or task.outputs.step != 1 for task in tasks)
        or any((task.outputs.stop or 0) > n_outputs for task in loss.tasks)
    ):
        raise ValueError(
            f"the tasks' slices must cover each of the model's {n_outputs} outputs once, "
            f"got { {task.name: task.outputs for task in loss.tasks} }"
        )
    return tasks


def class_indices(y: Array, n_classes: int) -> Array:
    """Labels that are safe to index with. The engine refuses those that this had to change."""
    labels = np.nan_to_num(y.reshape(len(y), -1)[:, 0].astype(np.float64))
    indices: Array = labels.clip(0, n_classes - 1).astype(np.intp)
    return indices


def _as_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(f"loss must be an object such as MSE(), or a function, got {loss!r}")
    return CustomLoss(loss)


def _task(name: str, given: Sequence[Any]) -> Task:
    if not isinstance(name, str) or name in ("", "val"):
        raise ValueError(f"a task's name must be text other than '' and 'val', got {name!r}")
    if not (isinstance(given, Sequence) and len(given) in (2, 3) and isinstance(given[0], slice)):
        raise TypeError(f"task {name!r} must be (slice, loss) or (slice, loss, weight): {given!r}")
    weight = _checks.number(f"the weight of task {name!r}", given[2]) if given[2:] else 1.0
    return Task(name, given[0], _as_loss(given[1]), weight)


def _class_weight(label: Any, weight: Any) -> tuple[int, float]:
    # Labels may be booleans or whole floats, and the keys are then so too.
    if isinstance(label, bool | np.bool_ | float | np.floating) and float(label).is_integer():
        label = int(label)
    index = _checks.integer("each class in class_weight", label, 0)
    return index, _checks.number("each class_weight", weight)


def _weights(name: str, values: Any) -> tuple[float, ...]:
    return tuple(_checks.number(f"each {name}", value) for value in np.ravel(values).tolist())
