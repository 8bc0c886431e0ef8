"""The record of a training run."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pympl._types import Array, State

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pympl.losses import LossLike


class History(dict[str, list[float]]):
    """A dict from names to lists with one value an epoch, and NaN where there was none.

    `loss` and the metrics of the training rows are means over the epoch's steps, with dropout
    on. `penalty` is that of the weights at the epoch's end. Keys that start with `val_` are
    measured after the epoch, with dropout off. A schedule adds `lr`, the epoch's last rate.

    Attributes
    ----------
    epochs : int
        The length of each list.
    loss_function : Loss or None
        The trainer's loss, for `diagnose`.
    classes : ndarray or None
        An `MLPClassifier`'s labels, so that `diagnose` takes the y that its `fit` took.
    diverged : bool
        Whether the epoch after the last ended in a `DivergenceError`.
    """

    def __init__(self, columns: Mapping[str, Sequence[float]] | None = None) -> None:
        self.epochs, self.diverged = 0, False
        self.loss_function: LossLike | None = None
        self.classes: Array | None = None
        self._chosen: int | None = None
        self.extend(columns or {})

    def __missing__(self, key: str) -> NoReturn:
        raise KeyError(f"{key!r} was not recorded; the history has {list(self)}")

    def extend(self, columns: Mapping[str, Sequence[float]], start: int | None = None) -> None:
        """Add epochs, given as lists of one length, in place of any from `start` on."""
        lengths = set(map(len, columns.values())) or {0}
        if len(lengths) > 1:
            raise ValueError(f"the lists of a history must have one length, got {sorted(lengths)}")
        added, start = lengths.pop(), self.epochs if start is None else start
        for key in {**self, **columns}:
            self._column(key)[start:] = columns.get(key, [math.nan] * added)
        self.epochs, self.diverged = start + added, False

    def record(self, logs: Mapping[str, float]) -> None:
        """Set values of the latest epoch."""
        for key, value in logs.items():
            self._column(key)[-1] = float(value)

    def _column(self, key: str) -> list[float]:
        if key not in self:
            self[key] = [math.nan] * self.epochs
        return self[key]

    @property
    def best_epoch(self) -> int | None:
        """The index of the epoch that `EarlyStopping` chose, or else of the lowest `val_loss`."""
        if self._chosen is not None:
            return self._chosen
        losses = np.array(self.get("val_loss", []))
        return None if np.isnan(losses).all() else int(np.nanargmin(losses))

    @best_epoch.setter
    def best_epoch(self, epoch: int | None) -> None:
        self._chosen = epoch

    def state(self) -> State:
        """Everything, as arrays and JSON values."""
        values = [np.array(column, np.float64) for column in self.values()]
        return {"keys": list(self), "values": values, "chosen": self._chosen}

    def load_state(self, state: State) -> None:
        """Become the history that `state` came from."""
        self.clear()
        self.epochs, self._chosen = 0, state["chosen"]
        self.extend({k: v.tolist() for k, v in zip(state["keys"], state["values"], strict=True)})

    def plot(self, *args: Any, **options: Any) -> Axes:
        """Draw the learning curves; see `inspection.plot_history`."""
        from pympl.inspection import plot_history

        return plot_history(self, *args, **options)

    def __repr__(self) -> str:
        last = "".join(f", {key}={values[-1]:.4g}" for key, values in self.items() if values)
        return f"History({self.epochs} epochs{last})"
