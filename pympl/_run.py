"""The training loop: one call of `fit`, from its first epoch to its last."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from pympl import _checks
from pympl._dataset import Dataset
from pympl._types import Rows, State
from pympl.callbacks import Callback, CallbackLike, as_callback, listed

if TYPE_CHECKING:
    from pympl.trainer import Trainer

# These bound the arrays of rates and reports that one call of the engine takes.
_STEPS_AT_ONCE = 1 << 18
_EPOCHS_AT_ONCE = 1 << 12


class Run:
    """One call of `fit`, as callbacks see it in `trainer.run`.

    Attributes
    ----------
    epoch : int
        The epochs finished in this call, with those before a resumed checkpoint.
    epochs : int
        The epochs asked for.
    stopped : bool
        Whether a callback has asked to stop.
    callbacks : list of Callback
    """

    def __init__(
        self,
        train: Dataset,
        validation: Dataset | None,
        epochs: int,
        callbacks: CallbackLike | Iterable[CallbackLike],
        order: Callable[[], Rows] | None,
    ) -> None:
        self.train, self.validation, self._order = train, validation, order
        self.epoch, self.epochs, self.stopped = 0, _checks.integer("epochs", epochs, 0), False
        given = map(as_callback, listed(callbacks))
        self.callbacks: list[Callback] = sorted(given, key=lambda c: c.order)

    def state(self) -> State:
        """The position in the call and the callbacks' states."""
        states = [{"type": type(c).__name__, "state": c.state()} for c in self.callbacks]
        return {
            "epoch": self.epoch,
            "stopped": self.stopped,
            "callbacks": [entry for entry in states if entry["state"]],
        }

    def load_state(self, state: State) -> None:
        """Continue from `state`. Callbacks are matched by their class's name, in order."""
        self.epoch, self.stopped = state["epoch"], state["stopped"]
        waiting = list(self.callbacks)
        for entry in state["callbacks"]:
            match = next((c for c in waiting if type(c).__name__ == entry["type"]), None)
            if match is not None:
                waiting.remove(match)
                match.load_state(entry["state"])

    def execute(self, trainer: Trainer, progress: bool | str, resumed: State | None) -> None:
        """Train until the epochs run out or a callback stops them."""
        show = wants_bar(progress)
        for callback in self.callbacks:
            callback.on_fit_begin(trainer)
        trainer.history.best_epoch = None
        if resumed is not None:
            trainer._load_state(resumed)
            if resumed["run"] is not None:
                self.load_state(resumed["run"])
        unattended = not (
            show
            or self.callbacks
            or self.validation
            or self._order
            or trainer._schedule.watches
            or trainer._scorer.needing_outputs(self.train)
        )
        with progress_bar(show, self.epoch, self.epochs) as report:
            while self.epoch < self.epochs and not self.stopped:
                if unattended:
                    at_once = max(1, _STEPS_AT_ONCE * trainer.batch_size // len(self.train))
                    self._train(trainer, min(at_once, _EPOCHS_AT_ONCE, self.epochs - self.epoch))
                else:
                    report(self._attended_epoch(trainer))
        for callback in self.callbacks:
            callback.on_fit_end(trainer)

    def _train(self, trainer: Trainer, n_epochs: int) -> dict[str, list[float]]:
        if self._order is None:
            rows, shuffle = self.train.rows, trainer.shuffle
        else:
            rows, shuffle = self._order(), False
        columns = trainer._train(self.train, rows, shuffle, n_epochs, self.epoch, self.epochs)
        self.epoch += n_epochs
        return columns

    def _attended_epoch(self, trainer: Trainer) -> dict[str, float]:
        for callback in self.callbacks:
            callback.on_epoch_begin(trainer)
        logs = {key: values[0] for key, values in self._train(trainer, 1).items()}
        measured = trainer._scorer.needing_outputs(self.train)
        if measured:
            scores = trainer.evaluate_prepared(self.train)
            logs |= {key: scores[key] for key in measured}
        if self.validation is not None:
            scores = trainer.evaluate_prepared(self.validation)
            logs |= {f"val_{key}": value for key, value in scores.items() if key != "penalty"}
        trainer.history.record(logs)
        trainer._schedule.observe(logs, trainer.metric_signs, trainer._schedule_state)
        for callback in self.callbacks:
            known = len(logs)
            answer: Any = callback.on_epoch_end(trainer, logs)
            self.stopped |= answer is True or answer is np.True_
            if len(logs) != known:
                trainer.history.record(logs)
        return logs


def wants_bar(progress: bool | str) -> bool:
    """Whether a `progress` argument asks for a bar here."""
    if isinstance(progress, bool):
        return progress
    if progress != "auto":
        raise ValueError(f"progress must be True, False or 'auto', got {progress!r}")
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(
    show: bool, done: int, total: int, unit: str = "epoch"
) -> Iterator[Callable[[dict[str, float]], None]]:
    """Gives the function to call with each epoch's values."""
    if not show:
        yield lambda logs: None
        return
    # The text bar works in notebooks too, and needs no widgets there.
    from tqdm import tqdm

    with tqdm(total=total, initial=done, unit=unit) as bar:

        def report(logs: dict[str, float]) -> None:
            bar.set_postfix({k: v for k, v in logs.items() if k != "penalty"}, refresh=False)
            bar.update()

        yield report
