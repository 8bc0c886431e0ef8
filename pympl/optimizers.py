"""Update rules, as in PyTorch. They are descriptions: the trainer owns the moments."""

from abc import ABC, abstractmethod
from typing import Any

from pympl import _checks
from pympl._description import Description
from pympl.schedules import Schedule, as_schedule


class Optimizer(Description, ABC):
    """The base of optimizers. `lr` is a number or a schedule."""

    lr: float | Schedule

    def __post_init__(self) -> None:
        schedule = as_schedule(self.lr)
        if schedule is not self.lr:
            self._set(lr=schedule.lr)

    @abstractmethod
    def rule_options(self) -> dict[str, Any]:
        """Keywords of the engine's `Rule`."""


class SGD(Optimizer):
    """v = momentum · v + g, then w −= lr · v; or w −= lr · (g + momentum · v) if `nesterov`."""

    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(momentum=_checks.number("momentum", self.momentum, "[0, 1)"))
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0")

    def rule_options(self) -> dict[str, Any]:
        return {"kind": "sgd", "momentum": self.momentum, "nesterov": bool(self.nesterov)}


class Adam(Optimizer):
    """w −= lr · m̂ / (√v̂ + eps), with m̂ and v̂ the bias-corrected running means of g and g²."""

    lr: float | Schedule = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise ValueError(f"betas must be two numbers, got {self.betas!r}")
        self._set(
            betas=tuple(_checks.number("each of betas", beta, "[0, 1)") for beta in self.betas),
            eps=_checks.number("eps", self.eps, "(0, inf)"),
        )

    def rule_options(self) -> dict[str, Any]:
        first, second = self.betas
        return {"kind": "adam", "momentum": first, "beta2": second, "epsilon": self.eps}


class AdamW(Adam):
    """Adam, with every parameter also multiplied by 1 − lr · weight_decay at each step."""

    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(weight_decay=_checks.number("weight_decay", self.weight_decay))

    def rule_options(self) -> dict[str, Any]:
        return super().rule_options() | {"weight_decay": self.weight_decay}
