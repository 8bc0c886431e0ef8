"""The base of immutable descriptions, and their form as JSON values."""

import dataclasses
from typing import Any, ClassVar, dataclass_transform

import pympl

_CLASSES: dict[str, type["Description"]] = {}


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Description:
    """Every subclass is a frozen dataclass that compares by value and can be described."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    identity_matters: ClassVar[bool] = False
    """Whether one object used twice means something else than two equal objects."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        _CLASSES.setdefault(cls.__name__, cls)

    def _set(self, **values: object) -> None:
        """Store checked values from `__post_init__`."""
        vars(self).update(values)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = []
        for field in sorted(dataclasses.fields(self), key=lambda field: field.kw_only is True):
            value = getattr(self, field.name)
            if field.default is dataclasses.MISSING:
                shown.append(repr(value))
            elif value != field.default:
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


def describe(value: Any) -> Any:
    """Descriptions, alone or in sequences, as JSON values.

    A description becomes `{"type": class name, field: value, ...}`. Those whose identity matters
    are numbered as they are completed, and a later use of one becomes `{"same_as": number}`.
    """
    numbers: dict[int, int] = {}

    def visit(item: Any) -> Any:
        if isinstance(item, tuple | list):
            return [visit(part) for part in item]
        if not isinstance(item, Description):
            return item
        if id(item) in numbers:
            return {"same_as": numbers[id(item)]}
        fields = {f.name: visit(getattr(item, f.name)) for f in dataclasses.fields(item)}
        if item.identity_matters:
            numbers[id(item)] = len(numbers)
        return {"type": type(item).__name__, **fields}

    return visit(value)


def rebuild(value: Any) -> Any:
    """The inverse of `describe`. It calls the constructors of descriptions and nothing else."""
    numbered: dict[int, Description] = {}

    def visit(item: Any) -> Any:
        if isinstance(item, list):
            return [visit(part) for part in item]
        if not isinstance(item, dict) or item.keys().isdisjoint(("type", "same_as")):
            return item
        if "same_as" in item:
            if item["same_as"] not in numbered:
                raise ValueError(f"no earlier layer has the number {item['same_as']!r}")
            return numbered[item["same_as"]]
        name = str(item.get("type"))
        if name not in _CLASSES and name in dir(pympl):
            getattr(pympl, name)  # Imports the module that defines it.
        if name not in _CLASSES:
            raise ValueError(f"unknown type {name!r}")
        built = _CLASSES[name](**{k: visit(v) for k, v in item.items() if k != "type"})
        if built.identity_matters:
            numbered[len(numbered)] = built
        return built

    return visit(value)
