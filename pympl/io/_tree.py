"""Between a tree of values, arrays and models, and JSON text beside named tensors.

In the text, an object with the key `$` stands for what JSON cannot hold; `$` says what.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pympl._description import Description, describe, rebuild
from pympl._inputs import READABLE
from pympl._plan import finite_cast
from pympl._types import Array
from pympl.losses import MultiTask
from pympl.model import MLP, Sequential

MAX_DEPTH = 100


def pack(tree: Any) -> tuple[str, dict[str, Array]]:
    """The text and the tensors, which are named by their place in the tree."""
    packer = _Packer()
    packed = packer.visit(tree, "")
    _check_depth(packed)
    return json.dumps(packed, allow_nan=False, separators=(",", ":")), packer.tensors


def unpack(text: str, tensors: Mapping[str, Array]) -> Any:
    """The inverse of `pack`, except that tuples come back as lists."""
    packed = json.loads(text)
    _check_depth(packed)
    # Each tensor serves once, so a small file cannot stand for a huge tree.
    unused = dict(tensors)
    tree = _unpacked(packed, unused)
    if unused:
        raise ValueError(f"nothing uses the tensors {sorted(unused)[:5]}")
    return tree


class _Packer:
    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}

    def visit(self, value: Any, place: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"$": "float", "value": repr(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, np.ndarray) and value.dtype.newbyteorder("=") in READABLE:
            return {"$": "array", "tensor": self._add(value, place)}
        if isinstance(value, Sequential):
            return self._model(value, place)
        if isinstance(value, Description):
            return {"$": "description", "value": self.visit(describe(value), place)}
        if isinstance(value, MultiTask):
            tasks = {t.name: [t.outputs.start, t.outputs.stop, *t[2:]] for t in value.tasks}
            return {"$": "tasks", "value": self.visit(tasks, place)}
        if isinstance(value, list | tuple):
            return [self.visit(item, _below(place, index)) for index, item in enumerate(value)]
        if isinstance(value, Mapping):
            return self._mapping(value, place)
        what = f"dtype {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(
            f"cannot save {place!r} ({what}): a file holds numbers, text, numeric arrays, and "
            "lists and dicts of them, and never code"
        )

    def _mapping(self, mapping: Mapping[Any, Any], place: str) -> Any:
        values = [self.visit(item, _below(place, key)) for key, item in mapping.items()]
        if all(isinstance(key, str) and key != "$" for key in mapping):
            return dict(zip(mapping, values, strict=True))
        if not all(key is None or np.isscalar(key) for key in mapping):
            raise TypeError(f"cannot save {place!r}: the keys of a dict must be text or numbers")
        return {"$": "dict", "keys": self.visit(list(mapping), place), "values": values}

    def _model(self, model: Sequential, place: str) -> Any:
        model._training.refuse_other_threads()
        names = {
            # `load` would refuse a NaN, and by then the previous file would be gone.
            key: self._add(finite_cast(array, model.dtype.name, key), _below(place, key))
            for key, array in model.state_dict().items()
        }
        kind = "MLP" if isinstance(model, MLP) else "Sequential"
        return {"$": kind, "architecture": model.architecture(), "tensors": names}

    def _add(self, array: Array, place: str) -> str:
        name = place.encode(errors="replace").decode()
        while name in self.tensors or name == "__metadata__":
            name += "+"
        self.tensors[name] = array
        return name


def _below(place: str, key: object) -> str:
    return f"{place}/{key}" if place else str(key)


def _unpacked(packed: Any, unused: dict[str, Array]) -> Any:
    if isinstance(packed, list):
        return [_unpacked(item, unused) for item in packed]
    if not isinstance(packed, dict):
        return packed
    match packed.get("$"):
        case None:
            return {key: _unpacked(item, unused) for key, item in packed.items()}
        case "float":
            return float(packed["value"])
        case "array":
            return unused.pop(packed["tensor"])
        case "description":
            return rebuild(_unpacked(packed["value"], unused))
        case "tasks":
            tasks = _unpacked(packed["value"], unused)
            return MultiTask({name: (slice(*t[:2]), *t[2:]) for name, t in tasks.items()})
        case "dict":
            keys, values = (_unpacked(packed[part], unused) for part in ("keys", "values"))
            return dict(zip(keys, values, strict=True))
        case "MLP" | "Sequential" as kind:
            state = {key: unused.pop(name) for key, name in packed["tensors"].items()}
            model_class = MLP if kind == "MLP" else Sequential
            return model_class.from_architecture(packed["architecture"], state)
    raise ValueError(f"unknown entry {packed['$']!r}")


def _check_depth(packed: Any) -> None:
    level = [packed]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for parent in level
            if isinstance(parent, list | dict)
            for item in (parent.values() if isinstance(parent, dict) else parent)
        ]
    if level:
        raise ValueError(f"the description nests deeper than the limit of {MAX_DEPTH} levels")
