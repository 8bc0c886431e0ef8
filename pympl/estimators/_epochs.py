"""The solvers `adam` and `sgd`: scikit-learn's batch order, curves and stopping rule."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state

from pympl._dataset import Dataset
from pympl._stepper import DivergenceError
from pympl._types import Array, Rows
from pympl.callbacks import Callback
from pympl.estimators._conventions import ReportedLoss, SklearnSGD
from pympl.trainer import Trainer

if TYPE_CHECKING:
    from pympl.estimators._base import BaseMLP

CURVES = (
    *("loss_curve_", "validation_scores_", "validation_loss_curve_"),
    *("best_loss_", "best_validation_score_", "_stale_epochs"),
)
_CACHED_ROWS = 1 << 14
_USERS_FRAME = 4


def hold_out(
    data: Dataset, fraction: float, strata: Array | None, rng: np.random.RandomState
) -> tuple[Dataset, Dataset]:
    """The training and validation rows of `early_stopping`, without a copy of either."""
    rows = np.arange(data.n_total, dtype=np.int64)
    kept, held = train_test_split(rows, test_size=fraction, stratify=strata, random_state=rng)
    if len(held) < 2:
        raise ValueError(
            f"The validation set is too small: early_stopping needs two rows, and gets one from "
            f"{len(rows)}. Raise validation_fraction, or give X_val and y_val"
        )
    return data.take(kept), data.take(held)


def shuffler(data: Dataset, random_state: Any, epochs: int) -> Callable[[], Rows]:
    """The function that gives each epoch's order: a shuffle of the one before."""
    if epochs == 1 and data.rows is None and type(random_state) is int and len(data) < _CACHED_ROWS:
        return lambda: _first_order(random_state, data.n_total)
    rng = check_random_state(random_state)
    order = np.arange(data.n_total, dtype=np.int64) if data.rows is None else data.rows.copy()

    def shuffle() -> Rows:
        rng.shuffle(order)
        return order

    return shuffle


@lru_cache(maxsize=8)
def _first_order(seed: int, n_rows: int) -> Rows:
    # Each `partial_fit` starts from the seed again, and seeding takes longer than a small batch.
    return np.random.RandomState(seed).permutation(n_rows).astype(np.int64)


class Epochs(Callback):
    """One call of `fit` or `partial_fit`, which keeps the estimator's attributes up to date."""

    order = -10

    def __init__(
        self, estimator: BaseMLP, trainer: Trainer, train: Dataset, validation: Dataset | None
    ) -> None:
        self._estimator, self._trainer = estimator, trainer
        self._train, self._validation = train, validation
        self._loss = ReportedLoss(trainer, train)
        self._validation_loss = None if validation is None else ReportedLoss(trainer, validation)
        self._rows, self._converged = train.rows, False
        self._best_weights: dict[str, Array] | None = None
        self._best_epoch: int | None = None

    def run(self, random_state: Any, incremental: bool) -> None:
        """Train, and leave the best weights in the model if `early_stopping` is on."""
        estimator, trainer = self._estimator, self._trainer
        epochs = 1 if incremental else estimator.max_iter
        self._start()
        shuffle = shuffler(self._train, random_state, epochs) if estimator.shuffle else None

        def order() -> Rows:
            assert shuffle is not None
            self._rows = shuffle()
            return self._rows

        callbacks = [self, *(estimator.callbacks or ())]
        try:
            trainer.fit_prepared(
                self._train, epochs, self._validation, callbacks, order=order if shuffle else None
            )
        except DivergenceError as error:
            self._diverged(error)
        else:
            if not (incremental or self._converged) and estimator.n_iter_ == epochs:
                warnings.warn(
                    f"Stochastic Optimizer: Maximum iterations ({epochs}) reached while the model "
                    "was still improving; raise max_iter or tol, or scale the data",
                    ConvergenceWarning,
                    _USERS_FRAME,
                )
        finally:
            network = estimator._fitted_network()
            network.update_lists()
            if self._best_weights is not None:
                trainer.model.load_state_dict(self._best_weights)
                trainer.history.best_epoch = self._best_epoch
                network.forget_lists()

    def _start(self) -> None:
        """Size the batches, and begin whichever curves an earlier call has not begun."""
        estimator, trainer, n_rows = self._estimator, self._trainer, len(self._train)
        size = estimator.batch_size
        if isinstance(size, str):
            size = 200
        elif size > n_rows:
            warnings.warn(
                f"batch_size is {size} but there are {n_rows} rows, so it is clipped to that",
                stacklevel=_USERS_FRAME + 1,
            )
        if (trainer.batch_size, trainer.shuffle) != (size, False):
            trainer.batch_size, trainer.shuffle = size, False
        fitted = estimator.__dict__
        if "_stale_epochs" not in fitted:
            start = dict.fromkeys(CURVES) | {"loss_curve_": [], "_stale_epochs": 0, "t_": 0}
            fitted.update(start | fitted)
        if self._validation is not None:
            for name in ("validation_scores_", "validation_loss_curve_"):
                fitted[name] = fitted.get(name) or []
        if not estimator.early_stopping:
            if fitted.get("best_loss_") is None:
                estimator.best_loss_ = math.inf
        elif fitted.get("best_validation_score_") is None:
            estimator.best_validation_score_ = -math.inf
            if not estimator.callbacks:  # They might change the model's shape.
                self._best_weights = trainer.model.state_dict()
        estimator.n_iter_ = 0

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> bool:
        estimator = self._estimator
        loss = self._loss(logs["loss"], self._rows, trainer.batch_size) + logs["penalty"]
        score = validation_loss = math.nan
        if self._validation is not None and self._validation_loss is not None:
            score = estimator._validation_score(trainer, self._validation)
            validation_loss = self._validation_loss(logs["val_loss"])
        self._record(loss, score, validation_loss)
        optimizer = trainer.optimizer
        if isinstance(optimizer, SklearnSGD) and optimizer.decay == "invscaling":
            assert isinstance(optimizer.lr, float)
            trainer.lr = optimizer.lr / (estimator.t_ + 1) ** optimizer.power
        if estimator.callbacks and not all(c.settled(trainer) for c in trainer.run.callbacks):
            return False
        stale = self._is_stale_score(score) if estimator.early_stopping else self._is_stale(loss)
        estimator._stale_epochs = estimator._stale_epochs + 1 if stale else 0
        self._converged = estimator._stale_epochs > estimator.n_iter_no_change and self._give_up()
        return self._converged

    def _record(self, loss: float, score: float, validation_loss: float) -> None:
        estimator = self._estimator
        estimator.n_iter_ += 1
        estimator.t_ += len(self._train)
        estimator.loss_ = np.float64(loss)
        estimator.loss_curve_.append(estimator.loss_)
        if estimator.verbose:
            print(f"Iteration {estimator.n_iter_}, loss = {loss:.8f}")
        if self._validation is not None:
            estimator.validation_scores_.append(score)
            estimator.validation_loss_curve_.append(validation_loss)
            if estimator.verbose:
                print(f"Validation score: {score:f}")

    def _is_stale(self, loss: float) -> bool:
        best = self._estimator.best_loss_
        self._estimator.best_loss_ = min(best, self._estimator.loss_)
        return bool(loss > best - self._estimator.tol)

    def _is_stale_score(self, score: float) -> bool:
        best = self._estimator.best_validation_score_
        if score > best:
            self._estimator.best_validation_score_ = score
            self._best_weights = self._trainer.model.state_dict()
            self._best_epoch = self._trainer.history.epochs - 1
        return bool(score < best + self._estimator.tol)

    def _give_up(self) -> bool:
        """Whether to stop on a plateau. The adaptive rate first tries a fifth of itself."""
        estimator, trainer = self._estimator, self._trainer
        adaptive = getattr(trainer.optimizer, "decay", None) == "adaptive"
        retry = adaptive and trainer.lr > 1e-6
        if retry:
            trainer.lr /= 5
            estimator._stale_epochs = 0
        if estimator.verbose:
            watched = "validation score" if estimator.early_stopping else "training loss"
            action = f"Setting learning rate to {trainer.lr:f}" if retry else "Stopping."
            print(
                f"The {watched} has gained less than tol={estimator.tol:g} in each of the last "
                f"{estimator.n_iter_no_change + 1} epochs. {action}"
            )
        return not retry

    def _diverged(self, error: DivergenceError) -> None:
        """Raise, unless `early_stopping` has weights to go back to."""
        message = (
            f"Solver produced non-finite parameter weights or loss in epoch "
            f"{self._estimator.n_iter_ + 1}: training diverged. Scale the inputs and targets, or "
            "lower learning_rate_init"
        )
        if self._best_weights is None:
            raise DivergenceError(message) from error
        self._record(math.nan, math.nan, math.nan)
        message += ". The weights with the best validation score are kept"
        warnings.warn(message, ConvergenceWarning, _USERS_FRAME + 1)
