"""A network's layers with their weights: the state that `Sequential` builds on."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from pympl import _checks
from pympl._description import describe, rebuild
from pympl._inputs import read_array
from pympl._plan import Plan, finite_cast
from pympl._types import Array, Input, State
from pympl.layers import Layer


class TrainingLock:
    """Lets one call at a time train a model, and refuses the others instead of waiting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: int | None = None

    def __enter__(self) -> None:
        if not self._lock.acquire(False):
            raise RuntimeError(
                "this model is already being trained, by another thread or by the call that a "
                "callback belongs to; train a copy.deepcopy of it instead"
            )
        self._thread = threading.get_ident()

    def __exit__(self, *exception: object) -> None:
        self._thread = None
        self._lock.release()

    def refuse_other_threads(self) -> None:
        """Raise if a thread other than this one is training the model."""
        if self._thread not in (None, threading.get_ident()):
            raise RuntimeError("another thread is training this model; wait until it has finished")


class Weights:
    """Layers, the engine's network for them, and the ways in and out of its parameters."""

    feature_names: tuple[str, ...] | None
    """The column names of the first frame that the model was trained or standardized on."""

    def _build(
        self,
        layers: Sequence[Layer],
        dtype: DTypeLike,
        n_inputs: int | None,
        state: Mapping[str, Input] | None = None,
        pruned: Iterable[str] = (),
    ) -> None:
        """Replace the network. Nothing is allocated or changed unless `state` fits."""
        for layer in layers:
            _checks.instance("each layer", layer, Layer, "Dense(4, 8) or ReLU()")
        name = _dtype_name(dtype)
        plan = Plan(layers, None if n_inputs is None else _checks.size("n_inputs", n_inputs))
        values = {} if state is None else _checked_state(plan, state, name)
        self._network = plan.network(name)
        self._predict = self._network.predictor()
        self._layers, self._dtype, self._plan = tuple(layers), name, plan
        self._pruned: set[str] = set()
        vars(self).setdefault("_training", TrainingLock())
        vars(self).setdefault("feature_names", None)
        self._write(values, pruned)

    _training: TrainingLock

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The descriptions of the layers, without weights."""
        return self._layers

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 or float64: the type of the weights and of the outputs."""
        return np.dtype(self._dtype)

    @property
    def n_inputs(self) -> int:
        """The number of columns that the model takes."""
        return self._plan.n_inputs

    @property
    def n_outputs(self) -> int:
        """The number of columns that the model gives."""
        return self._plan.n_outputs

    @property
    def n_parameters(self) -> int:
        """The number of trained values, with tied ones counted once."""
        return sum(view.size for view in self.parameters().values())

    def parameters(self) -> dict[str, Array]:
        """Live, writable views of the parameters, keyed like `state_dict`.

        Writes are not checked. Change a pruned model through `load_state_dict` instead.
        """
        return {
            key: slot.shaped(self._network.tensor(slot.number))
            for key, slot in self._plan.parameters.items()
        }

    def state_dict(self) -> dict[str, Array]:
        """Copies of the parameters from input to output, keyed as in `torch.nn.Sequential`.

        Weights have shape `(n_out, n_in)`. A tied tensor appears once, at its first position.
        """
        return {key: view.copy() for key, view in self.parameters().items()}

    def load_state_dict(self, state: Mapping[str, Input]) -> None:
        """Set every parameter. Wrong keys, shapes or values raise before anything changes."""
        self._training.refuse_other_threads()
        self._write(_checked_state(self._plan, state, self._dtype))

    def _write(self, values: Mapping[str, Array], pruned: Iterable[str] = ()) -> None:
        """Store checked values, and keep the zeros of weights that are or become pruned."""
        views = self.parameters()
        for key, array in values.items():
            views[key][...] = array
        for key in (self._pruned & values.keys()).union(pruned):
            slot = self._plan.parameters.get(key)
            if slot is None or not slot.tensor.penalized:
                raise ValueError(f"{key!r} is not the weight of a Dense layer: it cannot be pruned")
            has_zeros = not views[key].all()
            self._network.set_pruned(slot.number, has_zeros)
            (self._pruned.add if has_zeros else self._pruned.discard)(key)

    def architecture(self) -> State:
        """All but the parameters, as JSON values. `from_architecture` is the way back."""
        return self._outline() | {"layers": describe(self._layers)}

    @classmethod
    def from_architecture(cls, architecture: State, state: Mapping[str, Input]) -> Self:
        """The model with this `architecture()` and `state_dict()`."""
        model = cls.__new__(cls)
        model._adopt(architecture, state)
        return model

    def _adopt(self, architecture: State, state: Mapping[str, Input]) -> None:
        layers = rebuild(architecture["layers"])
        self.__setstate__(architecture | {"layers": layers, "state": state})

    def _outline(self) -> State:
        return {
            "dtype": self._dtype,
            "n_inputs": self.n_inputs,
            "feature_names": None if self.feature_names is None else list(self.feature_names),
            "pruned": sorted(self._pruned),
        }

    def __getstate__(self) -> dict[str, Any]:
        return self._outline() | {"layers": self._layers, "state": self.state_dict()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self._build(*(saved[key] for key in ("layers", "dtype", "n_inputs", "state", "pruned")))
        names = saved["feature_names"]
        if names is not None and len(names) != self.n_inputs:
            raise ValueError(f"{len(names)} feature names for {self.n_inputs} inputs")
        self.feature_names = None if names is None else tuple(map(str, names))


def _dtype_name(dtype: DTypeLike) -> str:
    for name, scalar in (("float32", np.float32), ("float64", np.float64)):
        if dtype is not None and dtype in (name, scalar, np.dtype(scalar)):
            return name
    raise ValueError(
        f"dtype must be 'float32' or 'float64', got {dtype!r}; "
        "for mixed precision give the Trainer precision='bfloat16'"
    )


def _checked_state(plan: Plan, state: Mapping[str, Input], dtype: str) -> dict[str, Array]:
    """The values of `state` by parameter. It may repeat a tied tensor, as PyTorch's does."""
    uses = {slot.key: slot for slot in plan.uses() if slot.tensor.trained}
    missing = [key for key in plan.parameters if key not in state]
    unknown = [key for key in state if key not in uses]
    if missing or unknown:
        raise ValueError(
            f"the keys do not match the model's: missing {missing[:10]}, unexpected {unknown[:10]}"
        )
    values: dict[str, Array] = {}
    for key, slot in uses.items():
        if key not in state:
            continue
        array = read_array(state[key], repr(key))
        if array.shape != slot.tensor.shape:
            raise ValueError(f"{key!r} must have shape {slot.tensor.shape}, got {array.shape}")
        array, owner = finite_cast(array, dtype, key), plan.slots[slot.number]
        if owner.key == key:
            values[key] = array
        elif not np.array_equal(
            array if owner.tensor.transposed == slot.tensor.transposed else array.T,
            values[owner.key],
        ):
            raise ValueError(f"{key!r} is tied to {owner.key!r}, but their values differ")
    return values
