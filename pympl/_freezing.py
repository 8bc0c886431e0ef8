"""From a user's choice of layers to the tensors that they hold."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import TypeAlias

from pympl.layers import Layer
from pympl.model import Sequential

_Item: TypeAlias = int | str | slice | Layer | Sequential
Selection: TypeAlias = _Item | Iterable[_Item]


def select_paths(model: Sequential, selection: Selection, name: str) -> tuple[str, ...]:
    """The positions, such as "0" or "2.1", of the layers in `selection`."""
    if isinstance(selection, str | Sequential) or not isinstance(selection, Iterable):
        selection = [selection]
    paths: list[str] = []
    for item in selection:
        found = _paths(model, item)
        if not found:
            raise ValueError(
                f"{name} holds {item!r}, which is not one of the model's {len(model)} layers; "
                "give positions as repr(model) shows them"
            )
        paths += found
    return tuple(paths)


def select_tensors(model: Sequential, selection: Selection, name: str) -> frozenset[int]:
    """The numbers of the parameters of the layers in `selection`."""
    prefixes = tuple(f"{path}." for path in select_paths(model, selection, name))
    if not prefixes:
        return frozenset()
    numbers = frozenset(
        slot.number
        for slot in model._plan.uses()
        if slot.tensor.trained and slot.key.startswith(prefixes)
    )
    if not numbers:
        raise ValueError(
            f"{name} holds only layers without parameters; positions count every layer, "
            "activations too, as repr(model) shows"
        )
    return numbers


def _paths(model: Sequential, item: _Item) -> list[str]:
    positions = range(len(model))
    if isinstance(item, slice):
        return [str(position) for position in positions[item]]
    if isinstance(item, Sequential):
        ours, theirs = list(map(id, model.layers)), list(map(id, item.layers))
        starts = [start for start in positions if ours[start : start + len(item)] == theirs]
        return [str(start + offset) for start in starts for offset in range(len(item))]
    if isinstance(item, Integral) and not isinstance(item, bool):
        return [str(positions[item])] if -len(model) <= int(item) < len(model) else []
    return [node.path for node in model._plan.nodes if node.layer is item or node.path == item]
