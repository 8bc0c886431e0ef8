"""Code that runs between epochs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from pympl import _checks
from pympl._types import State
from pympl.metrics import Watch

if TYPE_CHECKING:
    from pympl.trainer import Trainer


class Callback:
    """The base of callbacks: override any of the `on_` methods.

    A callback may predict, evaluate, save, load weights and set `trainer.lr`. It may not train
    the model. `trainer.run` says where the call stands. A plain function `(trainer, logs)` among
    `callbacks` serves as `on_epoch_end`.
    """

    order: ClassVar[int] = 0
    """Callbacks run by rising `order`, and otherwise as they were given."""

    def on_fit_begin(self, trainer: Trainer) -> None:
        """Start afresh. Called once in each call of `fit`, before any `load_state`."""

    def on_epoch_begin(self, trainer: Trainer) -> None:
        """Called before each epoch."""

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> bool | None:
        """Called with the epoch's values; those that it adds are recorded. Return True to stop."""
        return None

    def on_fit_end(self, trainer: Trainer) -> None:
        """Called when the epochs have run out or a callback has stopped them."""

    def settled(self, trainer: Trainer) -> bool:
        """Whether the model is one that this callback would accept as the result."""
        return True

    def state(self) -> State:
        """What a checkpoint must keep, as arrays and JSON values."""
        return {}

    def load_state(self, state: State) -> None:
        """Continue from `state`."""


CallbackLike: TypeAlias = Callback | Callable[["Trainer", dict[str, float]], bool | None]


class _Function(Callback):
    def __init__(self, function: Callable[[Trainer, dict[str, float]], bool | None]) -> None:
        self.function = function

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> bool | None:
        return self.function(trainer, logs)


def listed(callbacks: CallbackLike | Iterable[CallbackLike] | None) -> list[CallbackLike]:
    """The callbacks in an argument that may also be a single one, or None."""
    if isinstance(callbacks, Iterable):
        return list(callbacks)
    return [] if callbacks is None else [callbacks]


def as_callback(callback: CallbackLike) -> Callback:
    """The callback that `callback` is or stands for."""
    if isinstance(callback, Callback):
        return callback
    if isinstance(callback, type) or not callable(callback):
        raise TypeError(
            "callbacks takes objects such as EarlyStopping(3), and functions (trainer, logs), "
            f"got {callback!r}"
        )
    return _Function(callback)


class EarlyStopping(Callback):
    """Stops after `patience` epochs in a row without improvement, and restores the best weights.

    The best weights come back when the epochs run out too. Epochs in which `Prune` has not yet
    reached its sparsity do not count.

    Parameters
    ----------
    patience : int, default 10
    monitor : str, optional
        A key of the history: by default `val_loss`, or `loss` without validation.
    mode : {"auto", "min", "max"}, default "auto"
        Whether the value should fall or rise. "auto" asks the metric.
    min_delta : float, default 0
        The least change that counts as an improvement.
    restore_best : bool, default True
    """

    order = 10

    def __init__(
        self,
        patience: int = 10,
        monitor: str | None = None,
        mode: str = "auto",
        min_delta: float = 0.0,
        restore_best: bool = True,
    ) -> None:
        self.patience = _checks.integer("patience", patience, 0)
        self.restore_best = restore_best
        self._watch = Watch(monitor, mode, min_delta)
        self._state: State = {}

    @property
    def best(self) -> float | None:
        """The best value of the monitored key in the latest call of `fit`."""
        return self._state.get("best")

    @property
    def best_epoch(self) -> int | None:
        """Its index in the history."""
        return self._state.get("epoch")

    def on_fit_begin(self, trainer: Trainer) -> None:
        self._state = {}

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> bool:
        if not all(callback.settled(trainer) for callback in trainer.run.callbacks):
            return False
        if not self._watch.improved(logs, trainer.metric_signs, self._state):
            return bool(self._state["waited"] >= self.patience)
        self._state["epoch"] = trainer.history.best_epoch = trainer.history.epochs - 1
        if self.restore_best:
            self._state["weights"] = trainer.model.state_dict()
        return False

    def on_fit_end(self, trainer: Trainer) -> None:
        if "weights" in self._state:
            trainer.model.load_state_dict(self._state["weights"])

    def state(self) -> State:
        return dict(self._state)

    def load_state(self, state: State) -> None:
        self._state = dict(state)
