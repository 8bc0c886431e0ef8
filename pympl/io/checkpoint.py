"""Saving a run as it goes, so that `fit` can continue it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from pympl import _checks
from pympl._types import State
from pympl.callbacks import Callback
from pympl.io._atomic import FilePath, writable_target
from pympl.io._container import FileError
from pympl.io.files import CHECKPOINT, read_tree, write_tree

if TYPE_CHECKING:
    from pympl.trainer import Trainer


class Checkpoint(Callback):
    """Saves the whole run, atomically, so that `fit(..., resume=path)` can continue it.

    The file holds the weights, the optimizer's state, the schedule, the random stream, the other
    callbacks' states and the history. A continued run ends with the bits of an unbroken one.

    Parameters
    ----------
    path : str or path
    every : int, default 1
        The number of epochs between saves. The last epoch is always saved.

    Examples
    --------
    >>> trainer.fit(X, y, epochs=100, callbacks=[Checkpoint(path)], resume=path)
    """

    order = 100  # After the callbacks whose states it saves.

    def __init__(self, path: FilePath, every: int = 1) -> None:
        self.path = os.fspath(path)
        self.every = _checks.integer("every", every)

    def on_fit_begin(self, trainer: Trainer) -> None:
        writable_target(self.path)  # Fail now, not after the first hours of training.

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        run = trainer.run
        if run.epoch % self.every == 0 or run.epoch == run.epochs or run.stopped:
            write_tree(self.path, CHECKPOINT, trainer.state())


def read_checkpoint(path: FilePath) -> State:
    """The `trainer.state()` that a `Checkpoint` wrote."""
    kind, state = read_tree(path)
    if kind != CHECKPOINT or not isinstance(state, dict):
        raise FileError(
            f"{os.fspath(path)!r} holds a saved {kind}, not the state of a run: resume takes the "
            "file of a Checkpoint callback. To train a saved model further, pympl.load it"
        )
    return state
