"""Checks of scalar arguments, with errors that name the argument and the value."""

import math
import os
from collections.abc import Collection
from numbers import Integral, Real


def number(name: str, value: object, interval: str = "[0, inf)") -> float:
    """`value` as a finite float within an interval written as in mathematics."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    result = float(value)
    low, high = map(float, interval[1:-1].split(","))
    above = result >= low if interval[0] == "[" else result > low
    below = result <= high if interval[-1] == "]" else result < high
    if not (above and below and math.isfinite(result)):
        raise ValueError(f"{name} must be in {interval}, got {value!r}")
    return result


def integer(name: str, value: object, low: int = 1, high: int = 2**63 - 1) -> int:
    """`value` as an int from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    result = int(value)
    if not low <= result <= high:
        bound = f"at least {low}" if result < low else f"at most {high}"
        raise ValueError(f"{name} must be {bound}, got {result}")
    return result


def size(name: str, value: object) -> int:
    """`value` as the width of a layer."""
    return integer(name, value, high=2**31 - 1)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """`value` as one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def instance(name: str, value: object, kind: type, example: str) -> None:
    """Refuse a `value` that is not a `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be an object such as {example}, got {value!r}")


def seed(value: object) -> int:
    """The given seed, or a new one for None."""
    return int.from_bytes(os.urandom(8)) >> 1 if value is None else integer("seed", value, 0)


def threads(value: object) -> int:
    """The engine's thread limit, where 0 lets it choose."""
    return 0 if value is None else integer("threads", value, high=2**16)
