"""What a run's curves, model and data say about it."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pympl import _checks
from pympl._objective import Objective
from pympl._types import Array, Input
from pympl.history import History
from pympl.inspection import _faults, _yardsticks
from pympl.inspection._curves import Judge
from pympl.inspection._samples import trace_sample
from pympl.inspection.findings import Finding
from pympl.losses import LossLike
from pympl.model import Sequential


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `diagnose` found. `name in diagnosis` and `diagnosis[name]` look a finding up.

    Attributes
    ----------
    findings : tuple of Finding
        The verdict on the fit, then any faults of the model and the data.
    """

    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> str:
        """`still_improving`, `underfitting`, `overfitting`, `good_fit` or `diverging`."""
        return self.findings[0].name

    @property
    def names(self) -> list[str]:
        """The name of each finding."""
        return [finding.name for finding in self.findings]

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Finding:
        if name not in self:
            raise KeyError(f"{name!r} was not found; the findings are {self.names}")
        return self.findings[self.names.index(name)]

    def __repr__(self) -> str:
        return "\n".join(textwrap.fill(str(f), 100, subsequent_indent="  ") for f in self.findings)


def diagnose(
    history: History | Mapping[str, Sequence[float]],
    model: Sequential | None = None,
    X: Input = None,
    y: Input = None,
    loss: LossLike | None = None,
    *,
    validation: Sequence[Any] | None = None,
    sample_weight: Input = None,
) -> Diagnosis:
    """Say how a run went, with the evidence and what to try. Nothing changes.

    A history alone gives a verdict on the fit. With the model and its data the verdict is surer,
    since a small trial network then tells underfitting from noise, and faults are found too:
    dead ReLU units, vanishing or exploding gradients, unscaled inputs and unseen classes.

    Parameters
    ----------
    history : History, or a dict with `loss` and optionally `val_loss`
    model : Sequential, optional
    X, y, sample_weight : optional
        The training data. The measurements take a sample of it.
    loss : optional
        By default that of the trainer that the history belongs to.
    validation : (X, y) or (X, y, weight), optional
        Shows overfitting where the history has no `val_loss`.

    Examples
    --------
    >>> history = trainer.fit(X, y, epochs=50, validation=0.2)
    >>> print(diagnose(history, model, X, y))
    """
    _checks.instance("history", history, Mapping, "trainer.history")
    history = history if isinstance(history, History) else History(history)
    if (model is None) != (X is None):
        raise TypeError("a model and its data go together: call diagnose(history, model, X, y)")
    if model is None:
        return Diagnosis((_broken_run(history) or Judge(history, None, None).verdict(),))

    _checks.instance("model", model, Sequential, "trainer.model")
    loss = history.loss_function if loss is None else loss
    if loss is None:
        raise TypeError("this history does not know its loss: give diagnose one, as loss=")
    objective = Objective(model, loss)
    data, held_out = objective.read(X, _indices(y, history.classes), sample_weight), None
    by_class = data.class_weights(objective.tasks)
    data = data.weighted(by_class)
    if validation is not None:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise TypeError("validation must be (X, y) or (X, y, weight); a history has the rest")
        X_val, y_val, *weight = validation
        y_val = _indices(y_val, history.classes)
        held_out = objective.read(X_val, y_val, *weight, label="validation ").weighted(by_class)
        objective.bind(held_out)

    verdict = _broken_run(history)
    with np.errstate(over="ignore", invalid="ignore"):
        trace = trace_sample(objective, data)
        faults = [
            *_faults.dead_units(trace),
            *_faults.gradient_flow(trace),
            *_faults.input_scale(trace, model.feature_names or data.features.names),
            *_faults.unseen_classes(objective.tasks, data, held_out),
        ]
    if verdict is None and not np.isfinite(trace.loss):
        verdict = Finding("diverging", f"the model's loss on the data is {trace.loss}")
    if verdict is None:
        final = None
        if held_out is not None:
            final = float(objective.learner.evaluate(objective.bind(held_out))[0][0])
        verdict = Judge(history, _yardsticks.measure(objective, loss, data), final).verdict()
    return Diagnosis((verdict, *faults))


def _indices(y: Input, classes: Array | None) -> Input:
    """An estimator's labels as the indices that its network has for them; any other y as it is."""
    if classes is None or np.ndim(y) != 1 or not set(np.asarray(y).tolist()) <= set(classes):
        return y
    return np.searchsorted(classes, np.asarray(y))


def _broken_run(history: History) -> Finding | None:
    if history.diverged:
        evidence = f"the loss or an update was not finite in epoch {history.epochs + 1}"
        return Finding("diverging", evidence)
    if not history.epochs:
        raise ValueError("the history has no epochs: train with fit first")
    broken = np.flatnonzero(~np.isfinite(history["loss"]))
    if len(broken):
        return Finding("diverging", f"the loss was not finite in epoch {broken[0] + 1}")
    return None
