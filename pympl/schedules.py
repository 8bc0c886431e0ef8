"""Learning rates that change during training. Pass one as an optimizer's `lr`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import numpy as np

from pympl import _checks
from pympl._description import Description
from pympl._types import Array, State
from pympl.metrics import Watch


class Clock(NamedTuple):
    """Where the coming steps stand. Only `steps` is known in `trainer.step`."""

    steps: Array
    """The steps' numbers, from 0 when the schedule took effect."""
    per_epoch: int | None = None
    epoch: int = 0
    """The epoch that the first of them opens, counted likewise."""
    call_epoch: int = 0
    """The same epoch, counted from the start of this call of `fit`."""
    call_epochs: int = 0


class Schedule(Description, ABC):
    """The base of schedules. `lr` is the starting or the highest rate."""

    watches: ClassVar[bool] = False
    """Whether `observe` must see each epoch's results."""
    lr: float

    def __post_init__(self) -> None:
        self._set(lr=_checks.number("lr", self.lr))

    @abstractmethod
    def rates(self, clock: Clock, state: State) -> Array:
        """One rate for each of the clock's steps, or one for all."""

    def observe(self, logs: Mapping[str, float], signs: Mapping[str, int], state: State) -> None:
        """Update `state`, which the trainer keeps, after an epoch."""

    def _per_epoch(self, clock: Clock, mend: str) -> int:
        if clock.per_epoch is None:
            raise ValueError(f"trainer.step cannot follow {self!r}, which needs epochs: {mend}")
        return clock.per_epoch


class Constant(Schedule):
    """One rate throughout; what a plain number stands for."""

    def rates(self, clock: Clock, state: State) -> Array:
        return np.array([self.lr])


class StepDecay(Schedule):
    """Multiplies the rate by `factor` after each `every` epochs, or steps if `unit="step"`."""

    every: int
    factor: float = 0.1
    unit: str = "epoch"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            every=_checks.integer("every", self.every),
            factor=_checks.number("factor", self.factor, "(0, 1]"),
            unit=_checks.choice("unit", self.unit, ["epoch", "step"]),
        )

    def rates(self, clock: Clock, state: State) -> Array:
        elapsed = clock.steps
        if self.unit == "epoch":
            per_epoch = self._per_epoch(clock, "give it unit='step'")
            elapsed = clock.epoch + np.arange(len(clock.steps)) // per_epoch
        rates: Array = self.lr * self.factor ** (elapsed // self.every)
        return rates


class ExponentialDecay(StepDecay):
    """Multiplies the rate by `factor` after each epoch, or each step if `unit="step"`."""

    every: ClassVar[int] = 1  # type: ignore[misc]
    factor: float = 0.95


class Curve(Schedule):
    """A rate that follows a curve of some length, and then stays at its end.

    Parameters
    ----------
    steps, epochs : int, optional
        The length. With neither, the curve spans each call of `fit`.
    """

    _: KW_ONLY
    steps: int | None = None
    epochs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None and self.epochs is not None:
            raise ValueError("give a schedule's length in steps or in epochs, not both")
        for name in ("steps", "epochs"):
            if getattr(self, name) is not None:
                self._set(**{name: _checks.integer(name, getattr(self, name))})

    @abstractmethod
    def at(self, step: Array, length: int) -> Array:
        """The rates at steps from 0 to `length`."""

    def rates(self, clock: Clock, state: State) -> Array:
        step, length = clock.steps, self.steps
        if length is None:
            per_epoch = self._per_epoch(clock, "state its length with steps=")
            first = clock.call_epoch if self.epochs is None else clock.epoch
            step = first * per_epoch + np.arange(len(step))
            length = (self.epochs or clock.call_epochs) * per_epoch
        return self.at(np.minimum(step, length), length)


class _RiseAndFall(Curve):
    """A curve that rises for the share `warmup` of its length."""

    warmup: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(warmup=_checks.number("warmup, a share of the length,", self.warmup, "[0, 1)"))


class Cosine(_RiseAndFall):
    """Rises linearly to `lr`, then falls along half a cosine to `final_lr`.

    Parameters
    ----------
    warmup : float, default 0
        The share of the length that the rise takes.
    steps, epochs : int, optional
        The length. With neither, the curve spans each call of `fit`.
    """

    final_lr: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(final_lr=_checks.number("final_lr", self.final_lr))

    def at(self, step: Array, length: int) -> Array:
        rise = min(round(self.warmup * length), length - 1)
        falling = _ease(self.lr, self.final_lr, (step - rise) / (length - rise))
        return np.where(step < rise, self.lr * (step + 1) / max(rise, 1), falling)


class OneCycle(_RiseAndFall):
    """From lr / 25 up to `lr`, then down to lr / 250,000, along two half cosines.

    These are the rates of PyTorch's `OneCycleLR`; the momentum does not change. `warmup`,
    `steps` and `epochs` mean what they do in `Cosine`.
    """

    warmup: float = 0.3

    def at(self, step: Array, length: int) -> Array:
        peak = max(self.warmup * length - 1, 0)
        rising = _ease(self.lr / 25, self.lr, step / (peak or 1))
        falling = _ease(self.lr, self.lr / 250_000, (step - peak) / (length - 1 - peak or 1))
        return np.where(step < peak, rising, falling)


class ReduceOnPlateau(Schedule):
    """Multiplies the rate by `factor` whenever `patience` epochs in a row bring no improvement.

    Parameters
    ----------
    monitor : str, optional
        A key of the history: by default `val_loss`, or `loss` without validation.
    mode : {"auto", "min", "max"}, default "auto"
    min_delta : float, default 0
        The least change that counts as an improvement.
    min_lr : float, default 0
    """

    watches = True
    factor: float = 0.1
    patience: int = 10
    monitor: str | None = None
    mode: str = "auto"
    min_delta: float = 0.0
    min_lr: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            factor=_checks.number("factor", self.factor, "(0, 1)"),
            patience=_checks.integer("patience", self.patience, 0),
            min_lr=_checks.number("min_lr", self.min_lr),
        )
        self._set(min_delta=Watch(self.monitor, self.mode, self.min_delta).min_delta)

    def rates(self, clock: Clock, state: State) -> Array:
        self._per_epoch(clock, "set trainer.lr yourself")
        return np.array([state.get("lr", self.lr)])

    def observe(self, logs: Mapping[str, float], signs: Mapping[str, int], state: State) -> None:
        watch = Watch(self.monitor, self.mode, self.min_delta)
        if not watch.improved(logs, signs, state) and state["waited"] >= self.patience:
            rate = state.get("lr", self.lr)
            state.update(lr=min(rate, max(rate * self.factor, self.min_lr)), waited=0)


def as_schedule(lr: float | Schedule) -> Schedule:
    """The schedule that `lr` is or stands for."""
    return lr if isinstance(lr, Schedule) else Constant(lr)


def _ease(start: float, end: float, progress: Array) -> Array:
    """Half a cosine from `start` to `end`."""
    rates: Array = end + (start - end) * (1 + np.cos(np.pi * progress.clip(0, 1))) / 2
    return rates
