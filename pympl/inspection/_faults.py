"""Faults that show in a model or its data, whatever the learning curves say."""

from collections.abc import Iterator, Sequence

import numpy as np

from pympl._dataset import Dataset
from pympl._types import Array
from pympl.activations import ReLU
from pympl.inspection.findings import Finding
from pympl.inspection.tracing import Trace
from pympl.layers import Dropout, Scale, Standardize
from pympl.losses import BinaryCrossEntropy, CrossEntropy, Task, class_indices

_VANISHING, _EXPLODING = 1e-3, 300.0
_LARGE_INPUT, _SMALL_INPUT, _SMALL_INPUTS = 10.0, 1e-3, 0.05


def dead_units(trace: Trace) -> Iterator[Finding]:
    """ReLU layers in which many units are zero on every row."""
    found = []
    for step in trace.layers:
        if not isinstance(step.activation, ReLU) or len(step.h) < 2:
            continue
        dead: Array = np.count_nonzero(step.h, axis=0) == 0
        # A unit that a penalty or pruning has cut off is idle on purpose.
        wired = np.ptp(step.z, axis=0) > 0
        dead = dead[wired] if (wired & ~dead).any() else dead
        # Among few units, a good share is dead by the luck of the start.
        if dead.mean() >= np.clip(0.25 + 1.6 / np.sqrt(len(dead)), 0.4, 0.9):
            found.append(f"{dead.sum()} of {len(dead)} in layer {step.position}")
    if found:
        yield Finding("dead_relu", f"{_listed(found)} are zero on all {len(trace.x)} rows tried")


def gradient_flow(trace: Trace) -> Iterator[Finding]:
    """How the size of ∂J/∂z changes on its way back through the Dense layers."""
    steps = [step for step in trace.layers if step.is_dense]
    norms = np.array([np.linalg.norm(step.dz.astype(np.float64)) for step in steps])
    if len(steps) < 2 or norms[-1] == 0:
        return
    # The branches of a Residual may fall silent while the sum carries the gradient past them.
    for name, number, holds in (
        ("vanishing_gradients", 0, norms[0] < _VANISHING * norms[-1]),
        ("exploding_gradients", int(norms.argmax()), not norms.max() <= _EXPLODING * norms[-1]),
    ):
        if holds:
            yield Finding(
                name,
                f"the norm of ∂J/∂z is {norms[number]:.2g} in layer {steps[number].position} "
                f"and {norms[-1]:.2g} in layer {steps[-1].position}",
            )


def input_scale(trace: Trace, names: Sequence[str] | None) -> Iterator[Finding]:
    """Columns that reach the first Dense layer far from the size that initializers expect."""
    x = trace.x
    for step in trace.layers:
        if step.is_dense:
            break
        if not isinstance(step.layer, Standardize | Scale | Dropout | None):
            return  # Embeddings and LayerNorm set their own scale.
        if isinstance(step.layer, Standardize):
            x = step.z
    x = x.astype(np.float64)
    sizes, peaks = np.sqrt(np.mean(x**2, axis=0)), np.abs(x).max(axis=0)
    small = (peaks < _SMALL_INPUT) | (peaks.max() < _SMALL_INPUTS)
    # A column that is nearly always zero, such as an image's corner, may just not have shown.
    small &= (x != 0).mean(axis=0) > 0.5
    off = np.flatnonzero((sizes > _LARGE_INPUT) | (small & (np.ptp(x, axis=0) > 0)))
    if len(off):
        worst = off[np.abs(np.log(sizes[off])).argmax()]
        name = repr(names[worst]) if names else worst
        yield Finding(
            "unscaled_inputs",
            f"the size of {len(off)} of {len(sizes)} columns is far from 1; column "
            f"{name} has a root mean square of {sizes[worst]:.3g}",
        )


def unseen_classes(
    tasks: Sequence[Task], data: Dataset, validation: Dataset | None
) -> Iterator[Finding]:
    """Classes that the model has an output for and the training rows lack."""
    found = []
    for number, task in enumerate(tasks):
        counts = _class_counts(task, data, number)
        later = None if validation is None else _class_counts(task, validation, number)
        kind = "label" if isinstance(task.loss, BinaryCrossEntropy) and task.width > 1 else "class"
        for label in np.flatnonzero(counts == 0):
            name = f"{kind} {label}" + (f" of {task.name!r}" if task.name else "")
            found.append(name if later is None else f"{name} ({later[label]} validation rows)")
    if found:
        yield Finding("unseen_class", f"no training row has {_listed(found)}")


def _class_counts(task: Task, data: Dataset, number: int) -> Array:
    y, weight = data.targets[number], data.weights[number]
    if y is None or not isinstance(task.loss, BinaryCrossEntropy | CrossEntropy):
        return np.empty(0)
    y = y.reshape(len(y), -1)
    y = y if weight is None else y[weight.reshape(len(y), -1).any(axis=1)]
    if task.width == 1:
        return np.array([np.sum(y < 1), np.sum(y > 0)])
    if y.shape[1] == task.width:
        return np.asarray(np.count_nonzero(y, axis=0))
    return np.bincount(class_indices(y, task.width) if len(y) else [], minlength=task.width)


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:4]) + (f" and {len(items) - 4} more" if items[4:] else "")
