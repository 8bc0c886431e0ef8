"""The trainer's set-up and state, and its calls into the engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pympl import _checks, _core
from pympl._dataset import Dataset
from pympl._freezing import Selection, select_paths, select_tensors
from pympl._objective import Objective
from pympl._types import Array, Input, Rows
from pympl.augmentation import Augment, sort_augmentations
from pympl.history import History
from pympl.losses import CustomLoss, LossLike, tasks_of
from pympl.metrics import Metrics, Scorer
from pympl.model import Sequential
from pympl.optimizers import Optimizer
from pympl.regularizers import Regularizer
from pympl.schedules import Clock, Constant, Schedule, as_schedule

FIXED = (
    *("model", "loss", "optimizer", "regularizer", "seed", "precision"),
    *("clip_norm", "frozen", "metrics", "augment"),
)
ADJUSTABLE = ("batch_size", "shuffle", "threads")


class DivergenceError(ValueError):
    """A loss or an update was not finite. The model keeps its last finite weights."""


class Stepper:
    """The lower half of `Trainer`, which documents the arguments."""

    def __init__(
        self,
        model: Sequential,
        loss: LossLike,
        optimizer: Optimizer,
        regularizer: Regularizer | None = None,
        batch_size: int = 128,
        shuffle: bool = True,
        seed: int | None = None,
        threads: int | None = None,
        precision: str | None = None,
        clip_norm: float | None = None,
        frozen: Selection = (),
        metrics: Metrics = None,
        augment: Augment | Sequence[Augment] | None = (),
    ) -> None:
        _checks.instance("model", model, Sequential, "MLP([4, 16, 3])")
        _checks.instance("optimizer", optimizer, Optimizer, "Adam()")
        if precision is not None:
            own = model.dtype.name
            allowed = [own, "bfloat16"] if own == "float32" else [own]
            _checks.choice(f"the precision for a {own} model", precision, allowed)
        if clip_norm is not None:
            clip_norm = _checks.number("clip_norm", clip_norm, "(0, inf)")
        self.model, self.loss, self.optimizer = model, loss, optimizer
        self.regularizer, self.metrics = regularizer, metrics
        self.batch_size, self.shuffle, self.threads = batch_size, shuffle, threads
        self.seed, self.precision, self.clip_norm = _checks.seed(seed), precision, clip_norm
        self.frozen = select_paths(model, frozen, "frozen")
        given = () if augment is None else augment
        self.augment = tuple(given) if isinstance(given, Sequence) else (given,)
        self.history = History()
        self.history.loss_function = loss
        self._tasks = tasks_of(loss, model.n_outputs)
        self._scorer = Scorer(self._tasks, metrics)
        self._connect(0, 0)
        self.lr = optimizer.lr

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FIXED and name in vars(self):
            raise AttributeError(f"a trainer's {name} is fixed; make a new Trainer for the model")
        if name == "batch_size":
            value = _checks.integer(name, value)
        elif name == "threads":
            vars(self)["_threads"] = _checks.threads(value)
        super().__setattr__(name, value)

    _threads: int

    @property
    def lr(self) -> float:
        """The latest step's learning rate. Set it to a number or a schedule; the moments stay."""
        return float(self._schedule_state.get("lr", self._schedule.lr))

    @lr.setter
    def lr(self, lr: float | Schedule) -> None:
        self._schedule = as_schedule(lr)
        self._schedule_state: dict[str, Any] = {"steps": self.steps, "epochs": self.epochs}

    @property
    def steps(self) -> int:
        """The number of updates so far."""
        return self._objective.learner.steps

    @property
    def epochs(self) -> int:
        """The number of epochs so far."""
        return self._objective.learner.epochs

    @property
    def metric_signs(self) -> dict[str, int]:
        """For each recorded name: 1 if higher is better, -1 if lower is, 0 if not known."""
        return self._scorer.signs

    def _connect(self, steps: int, epochs: int) -> None:
        """Make a learner, with its moments at zero, for the model's present network."""
        model, tasks = self.model, self._tasks
        self._functions, built_in = sort_augmentations(self.augment, model, tasks)
        self._frozen_tensors = select_tensors(model, self.frozen, "frozen")
        self._objective = Objective(
            model,
            self.loss,
            self.regularizer,
            _core.Rule(**self.optimizer.rule_options(), clip_norm=self.clip_norm or 0.0),
            self._frozen_tensors,
            seed=self.seed,
            bfloat16=self.precision == "bfloat16",
            augmentations=built_in,
        )
        self._objective.learner.steps, self._objective.learner.epochs = steps, epochs
        first = tasks[0]
        self._takes_arrays_as_given = not (
            first.name
            or first.loss.weighs_classes
            or isinstance(first.loss, CustomLoss)
            or self._functions
        )

    @property
    def objective(self) -> Objective:
        """The model, loss and penalties as the engine holds them."""
        if self._objective.network is not self.model._network:
            # Another trainer has removed units, so the moments no longer fit.
            self._connect(0, self.epochs)
        return self._objective

    def _train(
        self,
        dataset: Dataset,
        rows: Rows | None,
        shuffle: bool,
        n_epochs: int,
        call_epoch: int,
        call_epochs: int,
    ) -> dict[str, list[float]]:
        """Train for `n_epochs`, and add those that finish to the history, come what may."""
        objective, state = self.objective, self._schedule_state
        learner, first = objective.learner, self.epochs
        n_rows = dataset.n_total if rows is None else len(rows)
        batch_size = min(self.batch_size, n_rows)
        per_epoch = -(-n_rows // batch_size)
        constant = type(self._schedule) is Constant
        steps = np.arange(0 if constant else n_epochs * per_epoch) + (self.steps - state["steps"])
        clock = Clock(steps, per_epoch, first - state["epochs"], call_epoch, call_epochs)
        rates = np.ascontiguousarray(self._schedule.rates(clock, state), np.float64)
        reports = np.zeros((n_epochs, 2 + 2 * len(self._tasks)))
        by_epoch = np.broadcast_to(rates, n_epochs * per_epoch).reshape(n_epochs, per_epoch)
        known = self.history.epochs

        def record() -> dict[str, list[float]]:
            # Safe to repeat, since Ctrl-C may land in the middle of it.
            done = self.epochs - first
            columns = self._scorer.from_reports(reports[:done])
            if done and (not constant or "lr" in self.history):
                columns["lr"] = by_epoch[:done, -1].tolist()
                state["lr"] = columns["lr"][-1]
            self.history.extend(columns, known)
            return columns

        try:
            if self._functions:
                for epoch_rates, report in zip(by_epoch, reports, strict=True):
                    self._epoch_in_python(dataset, rows, shuffle, epoch_rates, report)
            else:
                data = objective.bind(dataset, self._threads)
                learner.train(data, rows, batch_size, bool(shuffle), rates, reports, self._threads)
            return record()
        except BaseException as error:
            record()
            if isinstance(error, _core.Diverged):
                self.history.diverged = True
                rate = by_epoch[self.epochs - first].max()
                raise self._diverged(f"in epoch {self.epochs + 1}", rate) from error
            raise

    def _epoch_in_python(
        self, dataset: Dataset, rows: Rows | None, shuffle: bool, rates: Array, report: Array
    ) -> None:
        """The engine's epoch, taken a step at a time so that Python can change each batch."""
        order = np.arange(dataset.n_total) if rows is None else rows
        if shuffle:
            order = order[_core.epoch_order(len(order), self.seed, self.epochs)]
        latest = np.zeros_like(report)
        # The engine starts a shuffled epoch with the short batch.
        first = -(-len(order) % self.batch_size) if shuffle else 0
        for rate, start in zip(rates, range(first, len(order), self.batch_size), strict=True):
            batch = order[max(start, 0) : start + self.batch_size]
            self._step(self._augmented(dataset, batch), rate, latest)
            report += np.nan_to_num(latest) * (len(batch) / len(order))
        report[1] = latest[1]
        self._objective.learner.epochs += 1

    def _augmented(self, dataset: Dataset, batch: Rows) -> Dataset:
        """A copy of some rows, passed through the user's functions."""
        X: Input = dataset.features.values[batch]
        targets = [None if y is None else y[batch] for y in dataset.targets]
        y: Input = targets[0]
        if self._tasks[0].name:
            y = {task.name: target for task, target in zip(self._tasks, targets, strict=True)}
        if isinstance(X, np.ndarray):
            X = X.astype(self.model.dtype, copy=False)
        rng = np.random.default_rng([self.seed, self.steps])
        for function in self._functions:
            result = function(X, y, rng)
            if not isinstance(result, tuple) or len(result) != 2:
                raise TypeError("an augmentation function must return the pair (X, y)")
            X, y = result
        changed = self._objective.read(X, y, label="augmented ")
        changed.weights = [None if weight is None else weight[batch] for weight in dataset.weights]
        return changed

    def _step(self, dataset: Dataset, rate: float, report: Array | None = None) -> float:
        data = self._objective.bind(dataset, self._threads)
        return self._objective.learner.step(data, rate, self._threads, report)

    def _next_rate(self) -> float:
        """The rate for a step outside of any epoch."""
        schedule, state = self._schedule, self._schedule_state
        if type(schedule) is Constant:
            return schedule.lr
        rate = float(schedule.rates(Clock(np.array([self.steps - state["steps"]])), state)[0])
        state["lr"] = rate
        return rate

    def _diverged(self, where: str, rate: float) -> DivergenceError:
        return DivergenceError(
            f"training diverged {where}: the loss or an update was not finite. The likely cause "
            f"is a learning rate that is too high (it is {rate:g}), or inputs or targets on a "
            "large scale. Lower lr, add Standardize.from_data(X), or set clip_norm. "
            "The model keeps its last finite weights."
        )
