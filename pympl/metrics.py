"""Scores that a trainer records beside the loss."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from pympl import _checks
from pympl._dataset import Dataset
from pympl._description import Description
from pympl._types import Array, State
from pympl.losses import CrossEntropy, Task

_PROBABILITY_ARGUMENTS = {"y_score", "y_prob", "y_proba", "proba", "probabilities"}


class Metric(Description):
    """A function `(y_true, y_pred) -> float`, with what a trainer must know about it.

    Parameters
    ----------
    function : callable
    name : str, optional
        The key in the history; by default the function's name.
    probabilities : bool, optional
        Whether it takes probabilities (of class 1 alone if there are two classes) in place of
        predictions. By default, whether its second argument is called `y_score`, `y_prob`,
        `y_proba`, `proba` or `probabilities`, as in scikit-learn's metrics.
    higher_is_better : bool, optional
        By default true for a function named `*_score`, and false for `*_error` and `*_loss`.
    """

    function: Callable[[Array, Array], float]
    name: str = ""
    probabilities: bool | None = None
    higher_is_better: bool | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"a metric must be a name or a function, got {self.function!r}")
        own_name = getattr(getattr(self.function, "func", self.function), "__name__", "metric")
        self._set(name=self.name or own_name.strip("<>"))
        if self.probabilities is None:
            second = list(inspect.signature(self.function).parameters)[1:2]
            self._set(probabilities=not _PROBABILITY_ARGUMENTS.isdisjoint(second))
        if self.higher_is_better is None and own_name.endswith(("_score", "_error", "_loss")):
            self._set(higher_is_better=own_name.endswith("_score") and "loss" not in own_name)

    def measure(self, task: Task, y: Array, z: Array) -> float:
        """The score of raw outputs `z` against targets `y`."""
        predicted = task.loss.probabilities(z) if self.probabilities else task.loss.predict(z)
        if isinstance(task.loss, CrossEntropy):
            y = task.loss.classes(y).astype(np.int64)
            predicted = predicted[:, 1] if predicted.shape[1:] == (2,) else predicted
        elif task.width == 1:
            y, predicted = y[:, 0] if y.shape[1:] == (1,) else y, predicted.reshape(-1)
        return float(self.function(y, predicted))


def _accuracy(y: Array, predicted: Array) -> float:
    return float(np.mean(np.round(y.astype(np.float64)) == predicted))


def _rmse(y: Array, predicted: Array) -> float:
    return math.sqrt(np.mean(np.square(np.subtract(y, predicted, dtype=np.float64))))


def _mae(y: Array, predicted: Array) -> float:
    return float(np.mean(np.abs(np.subtract(y, predicted, dtype=np.float64))))


def _r2(y: Array, predicted: Array) -> float:
    from sklearn.metrics import r2_score

    return float(r2_score(y, predicted))


def _auc(y: Array, y_score: Array) -> float:
    from sklearn.metrics import roc_auc_score

    if y.ndim == y_score.ndim:
        return float(roc_auc_score(y, y_score))
    # Each class against the rest. Validation rows may lack a rare class.
    return float(np.mean([roc_auc_score(y == label, y_score[:, label]) for label in np.unique(y)]))


_NAMED = {
    "accuracy": Metric(_accuracy, "accuracy", False, True),
    "auc": Metric(_auc, "auc", True, True),
    "rmse": Metric(_rmse, "rmse", False, False),
    "mae": Metric(_mae, "mae", False, False),
    "r2": Metric(_r2, "r2", False, True),
}

MetricLike: TypeAlias = str | Metric | Callable[[Array, Array], float]
Metrics: TypeAlias = MetricLike | Sequence[MetricLike] | Mapping[str, Any] | None


class Scorer:
    """Turns the engine's reports, and outputs where those do not suffice, into named values.

    Attributes
    ----------
    signs : dict of str to int
        For each key: 1 if higher is better, -1 if lower is, and 0 if that is not known.
    """

    def __init__(self, tasks: Sequence[Task], metrics: Metrics) -> None:
        self._tasks = tasks
        self._columns = {"loss": 0, "penalty": 1}
        self._measured: dict[str, tuple[int, Metric]] = {}
        self._scores: dict[str, tuple[int, Metric]] = {}
        self.signs = {"loss": -1, "penalty": -1}
        for number, (task, chosen) in enumerate(zip(tasks, _by_task(tasks, metrics), strict=True)):
            if task.name:
                self._columns[task.key("loss")], self.signs[task.key("loss")] = 2 + 2 * number, -1
            for metric in chosen:
                key = task.key(metric.name)
                if key in self.signs:
                    raise ValueError(f"two values would be called {key!r}; name them in a dict")
                self.signs[key] = {True: 1, False: -1, None: 0}[metric.higher_is_better]
                if metric == _NAMED.get(task.loss.score or ""):
                    self._columns[key], self._scores[key] = 3 + 2 * number, (number, metric)
                else:
                    self._measured[key] = number, metric
        self._roots = [key for key, (_, metric) in self._scores.items() if metric.name == "rmse"]

    def from_reports(self, reports: Array) -> dict[str, list[float]]:
        """A list for each key that the engine reports, with one value for each of `reports`."""
        columns = reports.T.tolist()
        values = {key: columns[column] for key, column in self._columns.items()}
        return values | {key: list(map(math.sqrt, values[key])) for key in self._roots}

    def needing_outputs(self, dataset: Dataset) -> dict[str, tuple[int, Metric]]:
        """The metrics that the engine cannot report on `dataset`, with their tasks' numbers."""
        # The engine leaves whole rows out of its score, but not single missing labels.
        return self._measured | {
            key: (number, metric)
            for key, (number, metric) in self._scores.items()
            if self._tasks[number].name and _by_output(dataset.weights[number])
        }

    def from_outputs(self, dataset: Dataset, outputs: Array) -> dict[str, float]:
        """Those metrics, over the targets whose weight is not zero."""
        values = {}
        for key, (number, metric) in self.needing_outputs(dataset).items():
            task, y, weight = self._tasks[number], dataset.targets[number], dataset.weights[number]
            if y is None:
                raise ValueError(f"the metric {key!r} needs y")
            y, z = dataset.selected(y), outputs[:, task.outputs]
            if weight is not None:
                counted = dataset.selected(weight).reshape(len(y), -1) != 0
                if counted.shape == y.shape and (counted != counted[:, :1]).any():
                    y, z = y[counted], z[counted][:, None]
                    task = task._replace(outputs=slice(0, 1))
                else:
                    y, z = y[counted.any(axis=1)], z[counted.any(axis=1)]
            values[key] = metric.measure(task, y, z) if len(y) else math.nan
        return values


class Watch:
    """Follows one value of the history, and counts the epochs since it last improved."""

    def __init__(self, monitor: str | None, mode: str, min_delta: float) -> None:
        self.monitor = monitor
        self.mode = _checks.choice("mode", mode, ["auto", "min", "max"])
        self.min_delta = _checks.number("min_delta", min_delta)

    def improved(self, logs: Mapping[str, float], signs: Mapping[str, int], state: State) -> bool:
        """Whether `logs` beats `state["best"]`. Updates that and `state["waited"]`."""
        key = self.monitor or ("val_loss" if "val_loss" in logs else "loss")
        if key not in logs:
            hint = "; give fit validation data" if "val_loss" not in logs else ""
            raise ValueError(f"cannot monitor {key!r}: the history has {list(logs)}{hint}")
        sign = {"min": -1, "max": 1}.get(self.mode) or signs.get(key.removeprefix("val_"))
        if not sign:
            raise ValueError(f"say whether {key!r} should fall or rise, with mode='min' or 'max'")
        value, best = logs[key], state.get("best") if state.get("key") == key else None
        if math.isfinite(value) and (best is None or sign * (value - best) > self.min_delta):
            state.update(key=key, best=value, waited=0)
            return True
        state["waited"] = state.get("waited", 0) + 1
        return False


def _by_output(weight: Array | None) -> bool:
    return weight is not None and weight.size > len(weight)


def _by_task(tasks: Sequence[Task], metrics: Metrics) -> list[list[Metric]]:
    if not (tasks[0].name and isinstance(metrics, Mapping)):
        return [_of_task(task, metrics) for task in tasks]
    unknown = set(metrics) - {task.name for task in tasks}
    if unknown:
        raise ValueError(f"metrics names {sorted(unknown)}, which are not tasks of the loss")
    return [_of_task(task, metrics.get(task.name)) for task in tasks]


def _of_task(task: Task, metrics: Metrics) -> list[Metric]:
    if metrics is None:
        metrics = [task.loss.score] if task.loss.score else []
    if isinstance(metrics, Mapping):
        named = [(name, _as_metric(metric)) for name, metric in metrics.items()]
        chosen = [
            Metric(m.function, name, m.probabilities, m.higher_is_better) for name, m in named
        ]
    elif isinstance(metrics, str) or not isinstance(metrics, Sequence):
        chosen = [_as_metric(metrics)]
    else:
        chosen = [_as_metric(metric) for metric in metrics]
    for metric in chosen:
        if (metric.probabilities and not task.loss.takes_logits) or (
            metric.function is _accuracy and task.loss.score != "accuracy"
        ):
            hint = "; give metrics as a dict by task" if task.name else ""
            raise ValueError(f"{metric.name!r} needs a cross-entropy loss, not {task.loss!r}{hint}")
    return chosen


def _as_metric(metric: MetricLike) -> Metric:
    if isinstance(metric, str):
        return _NAMED[_checks.choice("a metric's name", metric, _NAMED)]
    return metric if isinstance(metric, Metric) else Metric(metric)
