"""Penalties and limits on the weights of `Dense` layers. Combine them with `+`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from pympl import _checks
from pympl._description import Description


class Regularizer(Description, ABC):
    """Covers Dense weights only, and does not depend on the batch size."""

    @abstractmethod
    def settings(self) -> dict[str, float]:
        """Keywords of the engine's `TensorSettings`."""

    def __add__(self, other: "Regularizer") -> "Regularizer":
        return Combined((self, other))


class _Penalty(Regularizer):
    """A term of the objective."""

    setting: ClassVar[str]
    strength: float

    def __post_init__(self) -> None:
        self._set(strength=_checks.number("strength", self.strength))

    def settings(self) -> dict[str, float]:
        return {self.setting: self.strength}


class L1(_Penalty):
    """strength · Σ |w|. Training takes a proximal step, so weights reach exact zeros."""

    setting = "l1"


class L2(_Penalty):
    """(strength / 2) · Σ w², so the gradient gains strength · w."""

    setting = "l2"


class GroupLasso(_Penalty):
    """strength · Σ of the norm of each input's outgoing weights. It switches whole inputs off."""

    setting = "group_lasso"


class MaxNorm(Regularizer):
    """After each step, scales a unit's incoming weights back to norm `limit` if they exceed it."""

    limit: float

    def __post_init__(self) -> None:
        self._set(limit=_checks.number("limit", self.limit, "(0, inf)"))

    def settings(self) -> dict[str, float]:
        return {"max_norm": self.limit}


class Combined(Regularizer):
    """What `a + b` gives: strengths of one kind add up, and the tightest limit holds."""

    parts: Sequence[Regularizer]

    def __post_init__(self) -> None:
        for part in self.parts:
            _checks.instance("each term", part, Regularizer, "L2(1e-4)")
        self._set(parts=tuple(self.parts))

    def settings(self) -> dict[str, float]:
        total: dict[str, float] = {}
        for part in self.parts:
            for name, value in part.settings().items():
                if name == "max_norm":
                    total[name] = min(value, total.get(name, value))
                else:
                    total[name] = value + total.get(name, 0.0)
        return total

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


def check_regularizer(regularizer: object) -> None:
    """Refuse anything but a regularizer or None."""
    if regularizer is not None:
        _checks.instance("regularizer", regularizer, Regularizer, "L2(1e-4) or L1(a) + L2(b)")
