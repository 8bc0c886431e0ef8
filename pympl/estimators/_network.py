"""An estimator's model and trainer, and the plain arrays through which users reach the weights."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from pympl._inputs import read_array
from pympl._types import Array
from pympl.activations import Sigmoid
from pympl.estimators._parameters import activation_layer
from pympl.layers import Dense
from pympl.losses import Loss
from pympl.model import MLP, Sequential
from pympl.optimizers import Optimizer
from pympl.regularizers import L1, L2
from pympl.trainer import Trainer

_LISTS = {"coefs_": "weight", "intercepts_": "bias"}


class Network:
    """The weights live in the engine's layout until a user asks for `coefs_` or `intercepts_`.

    From then on they are also ordinary lists of ordinary arrays. Nothing can report a write to
    those, so each use of the model first compares them with their bytes at the last look.
    """

    def __init__(self, activation: Any, dropout: Any) -> None:
        self.activation, self.dropout = activation, dropout
        self.trainer: Trainer | None = None
        self.shared = False
        """Whether the user has had the model itself, and so may change it at any time."""
        self._model: Sequential | None = None
        self._objective: tuple[Loss, float, float] | None = None
        self._lists: dict[str, Any] = {}
        self._seen: dict[tuple[int, str], object] = {}

    def initialize(self, sizes: Sequence[int], dtype: str, rng: np.random.RandomState) -> None:
        """Draw uniform Glorot weights and biases, in scikit-learn's order."""
        gain = 2 if isinstance(activation_layer(self.activation), Sigmoid) else 6
        values = {}
        for layer, shape in enumerate(pairwise(sizes)):
            limit = np.sqrt(gain / sum(shape))
            values[layer, "weight"] = rng.uniform(-limit, limit, shape).T
            values[layer, "bias"] = rng.uniform(-limit, limit, shape[1])
        self._rebuild(sizes, dtype, self.activation, self.dropout, values)

    def model(self, activation: Any, dropout: Any) -> Sequential:
        """The model, with the user's writes and these parameters in effect."""
        if self._lists:
            self._take_writes()
        model = self._model
        assert model is not None
        if activation is not self.activation or dropout is not self.dropout:
            if activation != self.activation or not np.array_equal(dropout, self.dropout):
                model = self._rebuild(_sizes(model), model.dtype.name, activation, dropout, {})
            self.activation, self.dropout = activation, dropout
        return model

    def trainer_for(
        self, model: Sequential, loss: Loss, alpha: float, l1: float, optimizer: Optimizer | None
    ) -> Trainer:
        """A trainer that starts `optimizer` afresh or, for None, goes on with the last one."""
        old = self.trainer
        if old and not optimizer and old.model is model and self._objective == (loss, alpha, l1):
            return old
        # A seed that is not drawn from `random_state` leaves the order of the batches alone, and
        # gives each warm start dropout masks of its own.
        seed = zlib.crc32(model.parameters()["0.weight"][:, :64].tobytes())
        if optimizer:
            new = Trainer(model, loss, optimizer, L2(alpha) + L1(l1), seed=seed)
        else:
            assert old is not None
            new = Trainer(model, loss, old.optimizer, L2(alpha) + L1(l1), seed=old.seed)
            _continue(old, new)
        if old:
            new.history = old.history
            new._first_layers = old._first_layers if old.model is model else None
        self.trainer, self._objective = new, (loss, alpha, l1)
        return new

    def get_list(self, name: str) -> Any:
        """`coefs_` or `intercepts_`: the same list each time. None if there is none."""
        if self._model is not None and not self._lists:
            self._lists = {name: [] for name in _LISTS}
            self.update_lists()
        elif self.shared:
            with suppress(ValueError):  # The user may be halfway through resizing a layer.
                self._take_writes()
                self.update_lists()
        return self._lists.get(name)

    def set_list(self, name: str, arrays: Any) -> None:
        """Replace a list. It is checked when the model is next used."""
        self.get_list(name)
        self._lists[name] = arrays

    def update_lists(self, in_place: bool = True) -> None:
        """Bring the lists, if there are any, up to date with the model."""
        if not self._lists or self._model is None:
            return
        views = self._model.parameters()
        for (layer, role), key in _keys(self._model).items():
            for name in (name for name in _LISTS if _LISTS[name] == role):
                if not isinstance(self._lists[name], list):
                    self._lists[name] = list(self._lists[name])
                arrays, value = self._lists[name], views[key].T
                if in_place and layer < len(arrays) and _can_hold(arrays[layer], value):
                    arrays[layer][...] = value
                else:
                    arrays[layer : layer + 1] = [value.copy()]
        self._seen = _contents(self._arrays())

    def forget_lists(self) -> None:
        """Leave the present lists to whoever holds them."""
        self._lists, self._seen = {}, {}

    def _arrays(self) -> dict[tuple[int, str], Array]:
        return {
            (layer, role): read_array(array, name)
            for name, role in _LISTS.items()
            for layer, array in enumerate(self._lists.get(name, ()))
        }

    def _take_writes(self) -> None:
        arrays = self._arrays()
        contents = _contents(arrays)
        if contents == self._seen and self._model is not None:
            return
        sizes = _chained_sizes(arrays)
        dtype = "float32" if all(a.dtype == np.float32 for a in arrays.values()) else "float64"
        written = {
            (layer, role): array.T if role == "weight" else np.resize(array, sizes[layer + 1])
            for (layer, role), array in arrays.items()
            if contents[layer, role] != self._seen.get((layer, role))
        }
        if not all(np.isfinite(array).all() for array in written.values()):
            raise ValueError("coefs_ or intercepts_ holds NaN or infinity")
        model = self._model
        if model is not None and (sizes, dtype) == (_sizes(model), model.dtype.name):
            keys = _keys(model)
            model._write({keys[place]: array for place, array in written.items()})
        else:
            self._rebuild(sizes, dtype, self.activation, self.dropout, written)
        self._seen = contents

    def _rebuild(
        self,
        sizes: Sequence[int],
        dtype: str,
        activation: Any,
        dropout: Any,
        values: dict[tuple[int, str], Array],
    ) -> Sequential:
        """Make a model with `values`, and otherwise with what fits of the old one."""
        old, new = self._model, MLP(sizes, activation_layer(activation), dropout, dtype, seed=0)
        keys = _keys(new)
        if old is not None:
            views, matches = old.parameters(), _matches(old, new)
            pruned = [matches[key] for key in old._pruned if key in matches]
            new._write({matches[key]: views[key] for key in matches}, pruned)
            new.feature_names = old.feature_names if old.n_inputs == new.n_inputs else None
        new._write({keys[place]: array for place, array in values.items()})
        self._model = new
        return new

    def __getstate__(self) -> dict[str, Any]:
        # A copy has handed nothing out yet, so it needs no lists unless they are unusable.
        with suppress(ValueError):
            if self._lists:
                self._take_writes()
            return vars(self) | {"_lists": {}, "_seen": {}, "shared": False}
        return vars(self)


def _keys(model: Sequential) -> dict[tuple[int, str], str]:
    """The parameters' keys by layer number and role, which dropout layers do not shift."""
    keys, layer = {}, -1
    for node in model._plan.nodes:
        is_dense = isinstance(node.layer, Dense)
        layer += is_dense
        for slot in node.slots:
            keys[layer, slot.tensor.name if is_dense else "slope"] = slot.key
    return keys


def _matches(old: Sequential, new: Sequential) -> dict[str, str]:
    """For each parameter of `old` that has one of the same role and shape in `new`, its key."""
    keys, before, after = _keys(new), old._plan.parameters, new._plan.parameters
    return {
        key: keys[place]
        for place, key in _keys(old).items()
        if place in keys and before[key].tensor.shape == after[keys[place]].tensor.shape
    }


def _continue(old: Trainer, new: Trainer) -> None:
    before, after = old._moments(), new._moments()
    for old_key, new_key in _matches(old.model, new.model).items():
        for source, target in zip(before[old_key], after[new_key], strict=True):
            target[...] = source
    learner = new.objective.learner
    learner.steps, learner.epochs, new.lr = old.steps, old.epochs, old.lr


def _sizes(model: Sequential) -> list[int]:
    return [model.n_inputs, *(layer.n_out for layer in model.layers if isinstance(layer, Dense))]


def _chained_sizes(arrays: dict[tuple[int, str], Array]) -> list[int]:
    """The widths of the network that the arrays make."""
    coefs, intercepts = (
        [array.shape for (_, kind), array in arrays.items() if kind == role]
        for role in _LISTS.values()
    )
    if coefs and len(coefs) == len(intercepts) and all(len(shape) == 2 for shape in coefs):
        sizes = [coefs[0][0], *(shape[1] for shape in coefs)]
        if coefs == list(pairwise(sizes)) and all(
            shape in ((n,), (1, n), (1,), ())
            for shape, n in zip(intercepts, sizes[1:], strict=True)
        ):
            return sizes
    raise ValueError(
        f"coefs_ has shapes {coefs} and intercepts_ {intercepts}; each layer needs "
        "(n_in, n_out) and (n_out,), where n_in is the n_out of the layer before"
    )


def _contents(arrays: dict[tuple[int, str], Array]) -> dict[tuple[int, str], object]:
    return {place: (array.shape, array.dtype, array.tobytes()) for place, array in arrays.items()}


def _can_hold(array: object, value: Array) -> bool:
    return (
        isinstance(array, np.ndarray)
        and array.shape == value.shape
        and array.dtype.kind == "f"
        and array.flags.writeable
    )
