"""Pictures of training and of models. Each function takes an optional Axes and returns one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pympl import _checks, functional
from pympl._inputs import dense_rows, read_features, require_finite
from pympl._objective import Objective
from pympl._types import Array, Input
from pympl.activations import Activation
from pympl.history import History
from pympl.inspection._samples import trace_sample
from pympl.inspection.tracing import LayerTrace
from pympl.losses import MSE, LossLike
from pympl.model import Sequential

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_history(
    history: History, metric: str = "loss", *, ax: Axes | None = None, label: str = ""
) -> Axes:
    """Learning curves: `metric` in training (dashed) and validation, with the best epoch marked.

    `label` tells runs apart on one Axes. Epochs count from 1.
    """
    if not history.epochs:
        raise ValueError("the history has no epochs: train with fit first")
    metric = _checks.choice("metric", metric, list(history)).removeprefix("val_")
    ax, prefix = _axes(ax), f"{label}, " if label else ""
    epochs = np.arange(1, history.epochs + 1)
    style: dict[str, Any] = {"marker": "." if history.epochs < 3 else ""}
    validation, best = history.get(f"val_{metric}"), history.best_epoch
    if validation is not None:
        (line,) = ax.plot(epochs, validation, label=f"{prefix}validation", **style)
        style |= {"linestyle": "--"} | ({"color": line.get_color()} if label else {})
    if metric in history:
        name = f"{prefix}training" if validation or not label else label
        ax.plot(epochs, history[metric], label=name, **style)
    if best is not None:
        ax.plot(
            best + 1,
            (validation or history[metric])[best],
            "o",
            color=ax.lines[-1].get_color() if label else "black",
            label="_best" if label else f"best epoch: {best + 1}",
        )
    ax.set(xlabel="epoch", ylabel=metric)
    ax.locator_params("x", integer=True)
    ax.legend()
    return ax


def plot_layer_gradients(
    model: Sequential,
    X: Input,
    y: Input,
    loss: LossLike,
    *,
    ax: Axes | None = None,
    label: str = "",
) -> Axes:
    """The root mean square of ∂J/∂W in each Dense layer, on a sample of rows with dropout off."""
    steps = _dense_steps(model, X, y, loss)
    sizes = [np.sqrt(np.mean(np.asarray(step.dW, np.float64) ** 2)) for step in steps]
    ax = _axes(ax)
    ax.plot(np.arange(1, len(steps) + 1), sizes, ".-", label=label)
    ax.set_yscale("log" if any(sizes) else "linear")
    return _by_layer(ax, "root mean square of ∂J/∂W", label)


def plot_layer_activations(
    model: Sequential, X: Input, *, ax: Axes | None = None, label: str = ""
) -> Axes:
    """The mean of h after each hidden Dense layer, in a band of one standard deviation."""
    values = read_features(X, model.feature_names).values
    # The forward pass does not depend on the targets.
    y = np.broadcast_to(0.0, (*values.shape[:-1], model.n_outputs))
    steps = _dense_steps(model, values, y, MSE())
    steps = [step for step in steps if step.activation] or steps
    mean, std = (
        np.array([statistic(step.h, dtype=np.float64) for step in steps])
        for statistic in (np.mean, np.std)
    )
    ax, numbers = _axes(ax), np.arange(1, len(steps) + 1)
    (line,) = ax.plot(numbers, mean, ".-", label=label)
    ax.fill_between(numbers, mean - std, mean + std, color=line.get_color(), alpha=0.2)
    return _by_layer(ax, "h: mean and standard deviation", label)


def plot_decision_boundary(
    classifier: Any, X: Input, y: Input = None, *, ax: Axes | None = None, resolution: int = 300
) -> Axes:
    """The class that each point of the plane gets, under the rows of `X`, coloured by `y`.

    Parameters
    ----------
    classifier : Sequential, or anything with `predict`
        A model's class is its largest output, or with one output whether that is positive.
    X : array or frame of shape (m, 2)
    y : labels of shape (m,), optional
    resolution : int, default 300
        The number of points along each axis.
    """
    features = read_features(X)
    if features.values.ndim != 2 or features.values.shape[1] != 2:
        raise ValueError(
            f"a decision boundary needs X of shape (m, 2), got {features.values.shape}"
        )
    points = dense_rows(features.values, slice(None)).astype(np.float64)
    require_finite(points, "X")
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.15 * (high - low), 1.0)
    ticks = np.linspace(low - margin, high + margin, _checks.integer("resolution", resolution, 2))
    grid = np.stack(np.meshgrid(*ticks.T), axis=-1).reshape(-1, 2)
    predicted = _labels(classifier, grid, X)
    given = _labels(classifier, points, X) if y is None else _flat_labels(np.asarray(y))
    if len(given) != len(points):
        raise ValueError(f"y has {len(given)} rows, but X has {len(points)}")
    classes = np.union1d(predicted, given)

    ax = _axes(ax)
    from matplotlib.colors import to_rgba_array

    colors = to_rgba_array([f"C{number}" for number in range(len(classes))])
    regions = colors[np.searchsorted(classes, predicted)].reshape(resolution, resolution, 4)
    (left, bottom), (right, top) = ticks[[0, -1]]
    ax.imshow(regions, origin="lower", extent=(left, right, bottom, top), aspect="auto", alpha=0.25)
    for name, color in zip(classes, colors, strict=True):
        size = float(np.clip(4000 / len(points), 6, 80))
        across, up = points[given == name].T
        ax.scatter(across, up, size, color=color, linewidths=0, label=str(name))
    names = features.names or ("x₁", "x₂")
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(title="class")
    return ax


def plot_activation_functions(
    activations: str | Activation | Iterable[str | Activation] = ("relu", "sigmoid", "tanh"),
    *,
    ax: Axes | None = None,
    limits: Sequence[float] = (-3.0, 3.0),
) -> Axes:
    """Activations, by name or as layers, each with its derivative dashed, for z within `limits`."""
    chosen = [activations] if isinstance(activations, str | Activation) else list(activations)
    ax, z = _axes(ax), np.linspace(limits[0], limits[1], 601)
    for activation in chosen:
        name = activation if isinstance(activation, str) else repr(activation)
        (line,) = ax.plot(z, functional.activate(activation, z), label=name)
        slopes = functional.activate(activation, z, derivative=True)
        ax.plot(z, slopes, "--", color=line.get_color(), label=f"{name}′")
    ax.set_xlabel("z")
    ax.grid(alpha=0.3)
    ax.legend(ncols=-(-len(chosen) // 4))
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            'plots need matplotlib: pip install matplotlib, or ".[plot]" in the project\'s folder'
        ) from error
    return plt.subplots(layout="constrained")[1]


def _dense_steps(model: Sequential, X: Input, y: Input, loss: LossLike) -> list[LayerTrace]:
    _checks.instance("model", model, Sequential, "trainer.model")
    objective = Objective(model, loss)
    trace = trace_sample(objective, objective.prepare(X, y))
    return [step for step in trace.layers if step.is_dense]


def _by_layer(ax: Axes, ylabel: str, label: str) -> Axes:
    ax.set(xlabel="Dense layer, from the input", ylabel=ylabel)
    ax.locator_params("x", integer=True)
    if label:
        ax.legend()
    return ax


def _labels(classifier: Any, points: Array, like: Input) -> Array:
    if isinstance(classifier, Sequential):
        z = classifier(points)
        return z.argmax(axis=1) if z.shape[1] > 1 else (z[:, 0] > 0).astype(np.int64)
    inputs: Input = points
    if hasattr(like, "columns") and hasattr(classifier, "feature_names_in_"):
        import narwhals as nw

        backend = nw.get_native_namespace(like)
        inputs = nw.from_numpy(points, list(like.columns), backend=backend).to_native()
    labels = np.asarray(classifier.predict(inputs))
    if labels.size != len(points) or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise ValueError("a decision boundary needs a classifier that predicts one label a row")
    return labels.reshape(-1)


def _flat_labels(y: Array) -> Array:
    return y.argmax(axis=1) if y.ndim == 2 and y.shape[1] > 1 else y.reshape(-1)
