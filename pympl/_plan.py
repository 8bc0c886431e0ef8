"""The flat list of operations and tensors that a sequence of layers stands for."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pympl import _core
from pympl._types import Array
from pympl.activations import Activation
from pympl.initializers import Glorot, Initializer
from pympl.layers import Layer, Residual, Tensor, first_width


class Slot(NamedTuple):
    """A tensor of the network, as one layer sees it."""

    key: str
    number: int
    tensor: Tensor

    def shaped(self, stored: Array) -> Array:
        """The engine's 2-D view of this tensor, or of its gradient, in the layer's shape."""
        if len(self.tensor.shape) == 1:
            return stored[0, :]
        return stored.T if self.tensor.transposed else stored


class Node(NamedTuple):
    """One of the engine's layers. A `Residual` has one before its own layers and one after."""

    path: str
    kind: str
    layer: Layer
    n_in: int
    n_out: int
    slots: tuple[Slot, ...]


class Plan:
    """Checks that the widths fit and numbers the tensors, without allocating any.

    Attributes
    ----------
    nodes : list of Node
        In the engine's order.
    slots : list of Slot
        The first use of each tensor, by its number.
    parameters : dict of str to Slot
        The trained ones among them, by their key in `state_dict`.
    """

    def __init__(self, layers: Sequence[Layer], n_inputs: int | None = None) -> None:
        n_inputs = n_inputs or first_width(layers)
        if n_inputs is None:
            raise ValueError("no layer fixes the model's width: add a Dense, or give n_inputs")
        self.n_inputs = n_inputs
        self.nodes: list[Node] = []
        self.slots: list[Slot] = []
        self._shared: dict[Hashable, int] = {}
        self.n_outputs = self._add(layers, "", n_inputs)
        self.parameters = {slot.key: slot for slot in self.slots if slot.tensor.trained}
        del self._shared

    def _add(self, layers: Sequence[Layer], prefix: str, width: int) -> int:
        for position, layer in enumerate(layers):
            path = f"{prefix}{position}"
            if layer.input_width() not in (None, width):
                raise ValueError(
                    f"layer {path}, {layer!r}, takes {layer.input_width()} inputs but gets {width}"
                )
            slots = tuple(self._slot(path, tensor) for tensor in layer.tensors(width))
            n_out = layer.output_width(width)
            self.nodes.append(Node(path, layer.kind, layer, width, n_out, slots))
            if isinstance(layer, Residual):
                inner = self._add(layer.layers, f"{path}.", width)
                if inner != width:
                    raise ValueError(
                        f"the layers of Residual {path} turn {width} values into {inner}; "
                        "end them with a Dense that gives the width back"
                    )
                self.nodes.append(Node(path, "residual_end", layer, width, width, ()))
            width = n_out
        return width

    def _slot(self, path: str, tensor: Tensor) -> Slot:
        number = len(self.slots)
        if tensor.shared is not None:
            number = self._shared.setdefault(tensor.shared, number)
        slot = Slot(f"{path}.{tensor.name}", number, tensor)
        if number == len(self.slots):
            self.slots.append(slot)
        return slot

    def uses(self) -> Iterator[Slot]:
        """Every use of every tensor."""
        return (slot for node in self.nodes for slot in node.slots)

    def network(self, dtype: str) -> _core.Network:
        """A new network with its constants set and its parameters at zero."""
        for node in self.nodes:
            node.layer.check_dtype(dtype)
        shapes = []
        for slot in self.slots:
            rows, columns = (1, *slot.tensor.shape)[-2:]
            shapes.append((columns, rows) if slot.tensor.transposed else (rows, columns))
        layers = [
            (node.kind, node.n_out, [slot.number for slot in node.slots], node.layer.constants())
            for node in self.nodes
        ]
        network = _core.Network(self.n_inputs, layers, shapes, dtype)
        for slot in self.slots:
            if not slot.tensor.trained:
                values = finite_cast(np.asarray(slot.tensor.initial), dtype, slot.key)
                slot.shaped(network.tensor(slot.number))[...] = values
        return network

    def initialize(self, network: _core.Network, seed: int) -> None:
        """Give every parameter its starting values."""
        rng = np.random.default_rng(seed)
        defaults = self._default_initializers()
        for slot in self.parameters.values():
            view, initial = slot.shaped(network.tensor(slot.number)), slot.tensor.initial
            if initial is None:
                initializer, factor = defaults[slot.number]
                np.multiply(initializer.draw(view.shape, rng), np.float32(factor), out=view)
            elif isinstance(initial, Initializer):
                view[...] = initial.draw(view.shape, rng)
            else:
                view[...] = initial

    def _default_initializers(self) -> dict[int, tuple[Initializer, float]]:
        """For each weight that names none: what suits its activation, and a factor."""
        n_blocks = sum(node.kind == "residual_end" for node in self.nodes)
        defaults = {}
        following: Initializer = Glorot()
        factor = 1.0
        for node in reversed(self.nodes):
            if isinstance(node.layer, Activation):
                following = node.layer.init
            elif node.kind == "residual_end":
                following, factor = Glorot(), 1 / math.sqrt(n_blocks)
            elif node.kind == "residual_begin":
                following, factor = Glorot(), 1.0
            elif any(slot.tensor.penalized or slot.tensor.initial is None for slot in node.slots):
                defaults.update({slot.number: (following, factor) for slot in node.slots})
                following, factor = Glorot(), 1.0
        return defaults


def finite_cast(values: Array, dtype: str, key: str) -> Array:
    """`values` in a model's dtype, in which they must all be finite."""
    with np.errstate(over="ignore"):
        values = values.astype(dtype, copy=False)
    if not np.isfinite(values).all():
        raise ValueError(f"{key!r} holds NaN, infinity or a value too large for {dtype}")
    return values
