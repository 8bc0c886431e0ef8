"""Models: layers with weights."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self, overload

import numpy as np
from numpy.typing import DTypeLike

from pympl import _checks, _summary
from pympl._inputs import read_features
from pympl._objective import Objective, input_jacobian
from pympl._plan import Slot
from pympl._types import Array, Input
from pympl._weights import Weights
from pympl.activations import as_activation
from pympl.layers import Dense, Dropout, Layer, Residual, Standardize, Transposed
from pympl.losses import LossLike
from pympl.regularizers import Regularizer

if TYPE_CHECKING:
    from pympl.inspection import Trace


class Sequential(Weights):
    """Layers applied one after another, and their weights.

    Parameters
    ----------
    layers : sequence of Layer or Sequential
        A model among them stands for its layers, each at a position of its own, with a copy of
        its trained weights.
    dtype : {"float32", "float64"}, default "float32"
    seed : int, optional
        Fixes the starting weights.
    n_inputs : int, optional
        Needed only if no layer has a size.

    Examples
    --------
    >>> model = Sequential([Dense(4, 16), ReLU(), Dense(16, 3)], seed=0)
    >>> model(np.ones((5, 4))).shape
    (5, 3)
    """

    def __init__(
        self,
        layers: Iterable[Layer | Sequential],
        dtype: DTypeLike = "float32",
        seed: int | None = None,
        *,
        n_inputs: int | None = None,
    ) -> None:
        _checks.instance("layers", layers, Iterable, "the list [Dense(4, 8), ReLU()]")
        items = [layers] if isinstance(layers, Sequential) else list(layers)
        if not items:
            raise ValueError("a model needs at least one layer")
        flat, parts = _flatten(items)
        if 0 in parts:
            n_inputs, self.feature_names = n_inputs or parts[0].n_inputs, parts[0].feature_names
        elif isinstance(flat[0], Standardize) and flat[0].feature_names:
            self.feature_names = tuple(flat[0].feature_names)
        self._build(flat, dtype, n_inputs)
        self._plan.initialize(self._network, _checks.seed(seed))
        for position, part in parts.items():
            self._take_weights(part, range(len(part)), position)

    def __call__(self, X: Input, threads: int | None = None) -> Array:
        """The raw outputs (logits for a classifier), with dropout off.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (m, n_inputs), or one row of shape (n_inputs,)
        threads : int, optional
            The most threads to use.

        Returns
        -------
        ndarray of shape (m, n_outputs), or (n_outputs,) for one row
        """
        if type(X) is np.ndarray and threads is None:
            try:
                return self._predict(X)
            except TypeError:
                pass  # The engine cannot read this dtype in place.
        view = read_features(X, self.feature_names).view
        return self._network.predict(view, None, _checks.threads(threads))

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "unpacking a model would drop its weights: give Sequential the model itself as a "
            "part, or read model.layers for the descriptions alone"
        )

    @overload
    def __getitem__(self, index: int) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Layer | Sequential:
        """One layer's description, or for a slice a trained copy of those layers."""
        if not isinstance(index, slice):
            return self._layers[index]
        positions = range(len(self))[index]
        if not positions or positions.step != 1:
            raise ValueError(f"{index} must select consecutive layers out of {len(self)}")
        first = next(node for node in self._plan.nodes if node.path == str(positions[0]))
        part = Sequential.__new__(Sequential)
        part._build(self._layers[index], self._dtype, first.n_in)
        part._take_weights(self, positions, 0)
        part.feature_names = self.feature_names if positions[0] == 0 else None
        return part

    def _slots(self, positions: range) -> list[Slot]:
        return [s for s in self._plan.uses() if int(s.key.partition(".")[0]) in positions]

    def _take_weights(self, source: Sequential, positions: range, start: int) -> None:
        """Copy the weights of the layers of `source` at `positions` to ours from `start` on."""
        ours = self._slots(range(start, start + len(positions)))
        values, pruned = {}, []
        for mine, theirs in zip(ours, source._slots(positions), strict=True):
            if mine.key in self._plan.parameters:
                values[mine.key] = theirs.shaped(source._network.tensor(theirs.number))
                if source._plan.slots[theirs.number].key in source._pruned:
                    pruned.append(mine.key)
        self._write(values, pruned)

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy that holds its weights, and computes, in `dtype`."""
        converted = type(self).__new__(type(self))
        converted.__setstate__(self.__getstate__() | {"dtype": dtype})
        return converted

    def gradients(
        self,
        X: Input,
        y: Input,
        loss: LossLike,
        regularizer: Regularizer | None = None,
        *,
        sample_weight: Input = None,
    ) -> tuple[float, dict[str, Array]]:
        """The objective J = loss + penalty, and its gradient keyed like `state_dict`.

        Dropout is off, and the model does not change.
        """
        objective = Objective(self, loss, regularizer)
        return objective.gradients(objective.prepare(X, y, sample_weight))

    def jacobian(self, X: Input) -> Array:
        """The outputs' derivatives by the inputs: `(m, n_outputs, n_inputs)`, or 2-D for a row."""
        return input_jacobian(self, X)

    def active_features(self) -> list[int] | list[str]:
        """The inputs that still have a non-zero weight: names if the model has them, or numbers."""
        active = np.ones(self.n_inputs, bool)
        for node in self._plan.nodes:
            if isinstance(node.layer, Dense | Transposed):
                weight = node.slots[0]
                active &= weight.shaped(self._network.tensor(weight.number)).any(axis=0)
            if not node.layer.per_unit:
                break
        numbers: list[int] = np.flatnonzero(active).tolist()
        names = self.feature_names
        return numbers if names is None else [names[number] for number in numbers]

    def trace(
        self,
        X: Input,
        y: Input,
        loss: LossLike,
        regularizer: Regularizer | None = None,
        **options: Any,
    ) -> Trace:
        """Every intermediate value of one forward and backward pass; see `inspection.trace`."""
        from pympl.inspection import trace

        return trace(self, X, y, loss, regularizer, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `pympl.load` reads."""
        from pympl.io import save

        save(self, path)

    def summary(self) -> str:
        """A table of the layers with their shapes, parameter counts and ties."""
        views = self.parameters()
        zeros = {key: float(np.mean(views[key] == 0)) for key in self._pruned}
        return _summary.table(self._plan, self._dtype, zeros)

    def __repr__(self) -> str:
        return _summary.outline(self._plan, type(self).__name__, self._dtype)


class MLP(Sequential):
    """Dense layers with an activation between them and none after the last.

    Parameters
    ----------
    sizes : sequence of int
        The widths from inputs to outputs. Two entries make a linear model.
    activation : str or Layer, default "relu"
        `identity`, `relu`, `sigmoid`, `tanh`, `leaky_relu`, `prelu`, `elu`, `selu` or `mish`.
    dropout : float or sequence of float, default 0
        One rate, or one for each hidden layer. A `Dropout` follows the activation where p > 0.
    dtype : {"float32", "float64"}, default "float32"
    seed : int, optional
        Fixes the starting weights.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Layer = "relu",
        dropout: float | Sequence[float] = 0.0,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
    ) -> None:
        if np.ndim(sizes) != 1 or len(sizes) < 2:
            raise ValueError(f"sizes must run from inputs to outputs, as [4, 16, 3], got {sizes!r}")
        widths = [_checks.size("each of sizes", size) for size in sizes]
        between, n_hidden = as_activation(activation), len(widths) - 2
        dropouts = [Dropout(p) for p in np.atleast_1d(dropout).tolist()]
        if np.ndim(dropout) == 0:
            dropouts *= n_hidden
        if len(dropouts) != n_hidden:
            raise ValueError(
                f"dropout must be one rate or one for each of {n_hidden} hidden layers, "
                f"got {len(dropouts)}"
            )
        layers: list[Layer] = []
        for n_in, n_out, drop in zip(widths, widths[1:], dropouts, strict=False):
            layers += [Dense(n_in, n_out), between, *([drop] if drop.p else [])]
        super().__init__([*layers, Dense(widths[-2], widths[-1])], dtype, seed)


def _flatten(items: Sequence[Layer | Sequential]) -> tuple[list[Layer], dict[int, Sequential]]:
    """The layers of `items`, and the models among them by their first position."""
    runs = [item.layers if isinstance(item, Sequential) else (item,) for item in items]
    uses = Counter(dense for run in runs for dense in _dense_ids(run))
    layers: list[Layer] = []
    parts = {}
    for item, run in zip(items, runs, strict=True):
        if isinstance(item, Sequential):
            parts[len(layers)] = item
            # A part brings its own weights, so it must not become tied to anything outside it.
            if any(uses[dense] > 1 for dense in _dense_ids(run)):
                run = copy.deepcopy(run)
        layers += run
    return layers, parts


def _dense_ids(layers: Sequence[Layer]) -> set[int]:
    found: set[int] = set()
    for layer in layers:
        if isinstance(layer, Residual):
            found |= _dense_ids(layer.layers)
        elif isinstance(layer, Dense | Transposed):
            found.add(id(layer if isinstance(layer, Dense) else layer.dense))
    return found
