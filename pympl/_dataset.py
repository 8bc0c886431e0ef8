"""Inputs, targets and weights that belong together, and their split for validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pympl import _checks, _core
from pympl._inputs import Features, read_array, read_features, require_finite
from pympl._types import Array, Input, Rows
from pympl.losses import CrossEntropy, CustomLoss, Task, class_indices

_SMALL_BYTES = 32 << 20


@dataclass(eq=False, repr=False)
class Dataset:
    """Views of a user's arrays, with a target and a weight for each task.

    `rows` selects some of them without a copy; None means all.
    """

    features: Features
    targets: list[Array | None]
    weights: list[Array | None]
    label: str = ""
    rows: Rows | None = None
    checked: tuple[_core.Learner, _core.Data] | None = None
    """The engine's view, and the learner that checked it."""

    @property
    def n_total(self) -> int:
        """The number of rows in the arrays."""
        return int(self.features.values.shape[0])

    def __len__(self) -> int:
        return self.n_total if self.rows is None else len(self.rows)

    def selected(self, values: Array) -> Array:
        """The part of a target or weight that `rows` selects."""
        return values if self.rows is None else values[self.rows]

    def take(self, rows: Rows | None) -> Dataset:
        """The same arrays with other `rows`."""
        return replace(self, rows=rows)

    def with_inputs(self, X: Input, rows: Rows) -> Dataset:
        """Other inputs, with a copy of the targets and weights of `rows`."""
        targets, weights = (
            [None if values is None else values[rows] for values in arrays]
            for arrays in (self.targets, self.weights)
        )
        return Dataset(read_features(X), targets, weights)

    @property
    def counts(self) -> bool:
        """Whether any selected row has a weight above zero."""
        return any(weight is None or self.selected(weight).any() for weight in self.weights)

    def row_major(self) -> Dataset:
        """With a small column-major X copied, since shuffled rows are slow to gather from it."""
        X = self.features.values
        if isinstance(X, np.ndarray) and X.nbytes <= _SMALL_BYTES and X.strides[0] < X.strides[1]:
            X = np.ascontiguousarray(X)
            return replace(self, features=self.features._replace(values=X, view=X), checked=None)
        return self

    def class_weights(self, tasks: Sequence[Task]) -> list[Array | None]:
        """Each task's weight of each class, with "balanced" counted on the selected rows."""
        found: list[Array | None] = []
        for task, y, weight in zip(tasks, self.targets, self.weights, strict=True):
            if y is None or not task.loss.weighs_classes:
                found.append(None)
                continue
            counted = np.ones(len(self)) if weight is None else self.selected(weight)
            counted = counted.reshape(len(self), -1).mean(axis=1, dtype=np.float64)
            found.append(task.loss.class_weights(self.selected(y), task.width, counted))
        return found

    def weighted(self, class_weights: Sequence[Array | None], normalize: bool = True) -> Dataset:
        """With class weights multiplied in, and the product at mean 1 over the selected rows."""
        weights: list[Array | None] = []
        for y, weight, by_class in zip(self.targets, self.weights, class_weights, strict=True):
            if by_class is not None and y is not None:
                if y.shape[1:] == by_class.shape:
                    by_row = np.einsum("ij,j->i", y, by_class)
                else:
                    by_row = by_class[class_indices(y, len(by_class))]
                weight = by_row if weight is None else _product(weight, by_row)
            if weight is not None and normalize:
                mean = self.selected(weight).mean(dtype=np.float64)
                weight = np.divide(weight, mean, dtype=np.float64) if mean > 0 else weight
            weights.append(weight)
        if all(weight is None for weight in weights):
            return self
        weighted = replace(self, weights=weights, checked=None)
        if normalize and not weighted.counts:
            raise ValueError(f"every {self.label}row has zero weight or lacks its labels")
        return weighted


def read_dataset(
    tasks: Sequence[Task],
    n_inputs: int,
    names: Sequence[str] | None,
    X: Input,
    y: Input,
    weight: Input,
    label: str = "",
    signed: bool = False,
) -> Dataset:
    """Convert a user's data. Weights stay as given, and are zero where a task lacks its label."""
    features = read_features(X, names, f"{label}X")
    one_row = features.values.shape == (n_inputs,)
    if one_row:
        features = features._replace(values=features.values[None], view=features.values[None])
    shape = features.values.shape
    if len(shape) != 2 or shape[1] != n_inputs or not shape[0]:
        hint = "; one column is X[:, None]" if len(shape) == n_inputs == 1 else ""
        raise ValueError(
            f"{label}X must have shape (rows, {n_inputs}) with at least one row, got {shape}{hint}"
        )

    def read(values: Input, name: str) -> Array:
        array = read_array(values, label + name)
        if one_row and array.shape[:1] != (1,):
            array = array[None]
        if array.shape[:1] != shape[:1]:
            raise ValueError(
                f"{label}{name} has shape {array.shape}, but {label}X has {shape[0]} rows"
            )
        return array

    if weight is not None:
        name = "weight" if signed else "sample_weight"
        weight = read(weight, name)
        require_finite(weight, label + name)
        if not signed and (weight < 0).any():
            raise ValueError(
                f"{label}{name} is negative in row {np.argwhere(weight < 0)[0, 0]}; "
                "for signed weights, as policy gradients need, use trainer.step"
            )
    dataset = Dataset(features, [], [], label)
    for task, given in zip(tasks, _by_task(tasks, y, label), strict=True):
        custom, name = isinstance(task.loss, CustomLoss), f"y[{task.name!r}]" if task.name else "y"
        target, own = None if custom and given is None else read(given, name), weight
        if task.name and own is not None and own.shape[1:] == (tasks[-1].outputs.stop,):
            own = own[:, task.outputs]
        if task.name and target is not None:
            target, own = _without_missing(task, target, own)
        if custom and target is not None:
            require_finite(target, label + name)
            target = target[:, None] if target.ndim == task.width == 1 else target
        dataset.targets.append(target)
        dataset.weights.append(own)
    return dataset


def split(
    dataset: Dataset, tasks: Sequence[Task], fraction: float, seed: int | None
) -> tuple[Rows, Rows]:
    """Training and validation rows: stratified by `seed`, or in order if it is None."""
    fraction = _checks.number("a validation fraction", fraction, "(0, 1)")
    # Repeats of a row, as in a bootstrap sample, must stay on one side.
    rows = np.arange(dataset.n_total) if dataset.rows is None else np.unique(dataset.rows)
    if len(rows) < 2:
        raise ValueError("a validation fraction needs at least two rows")
    n_held = min(max(1, round(fraction * len(rows))), len(rows) - 1)
    classes = row_classes(dataset, tasks)
    if seed is None:
        held = rows[-n_held:]
        if classes is not None and len(
            lost := np.setdiff1d(classes[held], classes[rows[:-n_held]])
        ):
            raise ValueError(
                f"with shuffle=False the last rows validate, and they hold all of class {lost[0]}; "
                "shuffle, or give validation=(X, y)"
            )
    else:
        rows = np.random.default_rng(seed).permutation(rows)
        held = rows[:n_held] if classes is None else rows[_stratified(classes[rows], n_held)]
    return without(dataset, held), np.sort(held)


def without(dataset: Dataset, held: Rows) -> Rows:
    """The selected rows that are not among `held`."""
    kept = np.ones(dataset.n_total, bool)
    kept[held] = False
    rows = np.flatnonzero(kept) if dataset.rows is None else dataset.rows[kept[dataset.rows]]
    if not len(rows):
        raise ValueError("validation holds every row, which leaves none to train on")
    return rows


def column_targets(tasks: Sequence[Task], y: Input) -> list[bool]:
    """Whether each task's targets have two axes, which its predictions then keep."""
    return [np.ndim(target) == 2 for target in _by_task(tasks, y, "")]


def row_classes(dataset: Dataset, tasks: Sequence[Task]) -> Array | None:
    """The classes under the first task that has any, with -1 for rows that do not count."""
    for task, y, weight in zip(tasks, dataset.targets, dataset.weights, strict=True):
        classes = None if y is None else task.loss.classes(y)
        if classes is not None:
            if task.name and weight is not None:
                return np.where(weight.reshape(len(weight), -1).any(axis=1), classes, np.int8(-1))
            return classes
    return None


def _stratified(classes: Array, n_held: int) -> Array:
    """Positions of up to `n_held` rows, in each class's proportion, sparing one row of each."""
    order = np.argsort(classes, kind="stable")
    _, starts, counts = np.unique(classes[order], return_index=True, return_counts=True)
    share = (np.arange(len(order)) - np.repeat(starts, counts) + 0.5) / np.repeat(counts, counts)
    share[starts + counts - 1] = np.inf
    n_held = min(n_held, len(order) - len(counts))
    if not n_held:
        raise ValueError("every class has one row, so none can validate; give validation=(X, y)")
    return order[np.argsort(share, kind="stable")[:n_held]]


def _by_task(tasks: Sequence[Task], y: Any, label: str) -> list[Any]:
    names = [task.name for task in tasks]
    if names == [""]:
        if isinstance(y, Mapping):
            raise TypeError(f"{label}y is a dict, which needs a MultiTask loss")
        return [y]
    given = list(y) if isinstance(y, Mapping) else list(getattr(y, "columns", ()))
    if set(given) != set(names):
        raise ValueError(
            f"{label}y must be a dict with the tasks {names}, got {given or type(y).__name__}"
        )
    return [y[name] for name in names]


def _without_missing(task: Task, y: Array, weight: Array | None) -> tuple[Array, Array | None]:
    """Replace NaN by a legal target of weight zero."""
    missing = np.isnan(y)
    if not missing.any():
        return y, weight
    by_row = np.asarray(missing.reshape(len(y), -1).any(axis=1))
    whole_rows = isinstance(task.loss, CrossEntropy | CustomLoss) or missing[by_row].all()
    y = np.where(missing, 0, y)
    if isinstance(task.loss, CrossEntropy) and y.shape[1:] == (task.width,):
        y[by_row] = np.arange(task.width) == 0
    present = ~by_row if whole_rows else ~missing
    return y, present if weight is None else _product(weight, present)


def _product(a: Array, b: Array) -> Array:
    """Of weights by row or by output."""
    product: Array = np.multiply(a.T, b.T, dtype=np.float64).T
    return product
