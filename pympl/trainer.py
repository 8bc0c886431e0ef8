"""The trainer: a model, a loss and an optimizer, with the state that training builds up."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, Self

import numpy as np

from pympl import _checks, _core
from pympl._dataset import Dataset, column_targets, split, without
from pympl._inputs import READABLE, check_names, read_features, read_rows
from pympl._restorable import Restorable
from pympl._run import Run
from pympl._types import Input, Rows, State
from pympl.callbacks import CallbackLike
from pympl.history import History
from pympl.model import Sequential


class Trainer(Restorable):
    """Trains a model in place. It owns the optimizer's state, the random stream and the history.

    `lr`, `batch_size`, `shuffle` and `threads` can be set later; the rest is fixed.

    Parameters
    ----------
    model : Sequential
    loss : Loss, MultiTask or function `(z, y) -> (loss of each row, its derivative by z)`
    optimizer : SGD, Adam or AdamW
    regularizer : Regularizer, optional
        For the weights of every Dense layer that has none of its own.
    batch_size : int, default 128
    shuffle : bool, default True
        Whether each epoch takes the rows in a new order. It then starts with the short batch, if
        there is one, so that training does not end on its noisier step.
    seed : int, optional
        Fixes the order, dropout, augmentation and the validation split.
    threads : int, optional
        The most threads to use. The results do not depend on it.
    precision : {"bfloat16"}, optional
        Multiply in bfloat16 where the CPU can, with float32 weights and sums.
    clip_norm : float, optional
        Scale the whole gradient back to this norm when it is larger.
    frozen : sequence of positions, slices, layers or parts of the model
        Layers that escape updates, decay and pruning.
    metrics : sequence or dict of names, functions `(y_true, y_pred)` or `Metric`, optional
        The names are `accuracy`, `auc`, `rmse`, `mae` and `r2`. By default `accuracy` or `rmse`,
        as the loss implies. Under `MultiTask`, a dict is by task.
    augment : Augmentation, function `(X, y, rng) -> (X, y)`, or a sequence of them, optional

    Examples
    --------
    >>> trainer = Trainer(MLP([4, 16, 3], seed=0), CrossEntropy(), Adam(0.01), seed=0)
    >>> history = trainer.fit(X, y, epochs=50, validation=0.2)
    >>> labels = trainer.predict(X)
    """

    def fit(
        self,
        X: Input,
        y: Input,
        epochs: int,
        validation: Any = None,
        sample_weight: Input = None,
        callbacks: Iterable[CallbackLike] = (),
        progress: bool | str = "auto",
        resume: str | os.PathLike[str] | None = None,
        *,
        rows: Input = None,
    ) -> History:
        """Train for `epochs` more epochs, and return the trainer's history.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (m, n_inputs)
        y : array of shape (m,) or (m, n_outputs), or a dict of them under `MultiTask`
        epochs : int
        validation : (X, y), (X, y, weight), float or array of row numbers, optional
            A fraction holds out the same rows in each call: stratified for classes, and the last
            ones if `shuffle` is off. Row numbers hold out those rows of `X`.
        sample_weight : array of shape (m,), optional
            Multiplied by the class weights, then scaled to mean 1 over the training rows.
        callbacks : sequence of Callback or of functions `(trainer, logs)`
        progress : bool or "auto", default "auto"
            Whether to show a bar; "auto" does on terminals and in notebooks.
        resume : path, optional
            A `Checkpoint`'s file to continue from, if it exists. `epochs` is then the total.
        rows : array of row numbers, optional
            Use these rows alone, without a copy. They may repeat.

        Raises
        ------
        DivergenceError
            If the loss or an update is not finite.
        """
        with self.model._training:
            resumed = None
            if resume is not None and os.path.exists(os.fspath(resume)):
                from pympl.io import read_checkpoint

                resumed = read_checkpoint(resume)
            # A resumed run must hold out the rows that it held out before.
            seed = self.seed if resumed is None else resumed["seed"]
            train, held_out = self._split(X, y, sample_weight, rows, validation, seed)
            self._execute(Run(train, held_out, epochs, callbacks, None), progress, resumed)
        return self.history

    def _split(
        self, X: Input, y: Input, weight: Input, rows: Input, validation: Any, seed: int
    ) -> tuple[Dataset, Dataset | None]:
        objective = self.objective
        train = objective.read(X, y, weight)
        train = train.row_major() if self.shuffle else train
        train.rows = None if rows is None else read_rows(rows, train.n_total)
        objective.bind(train, self._threads)
        held_out = None
        if isinstance(validation, Real):
            fraction = float(validation)
            kept, held = split(train, self._tasks, fraction, seed if self.shuffle else None)
            train, held_out = train.take(kept), train.take(held)
        elif isinstance(validation, np.ndarray):
            held = read_rows(validation, train.n_total, "validation")
            train, held_out = train.take(without(train, held)), train.take(held)
        elif isinstance(validation, tuple | list) and len(validation) in (2, 3):
            held_out = objective.read(*validation, label="validation ", names=train.features.names)
        elif validation is not None:
            raise TypeError(
                "validation must be (X, y), (X, y, weight), a fraction or an array of row "
                f"numbers, got {type(validation).__name__}"
            )
        by_class = train.class_weights(self._tasks)
        train, held_out = train.weighted(by_class), held_out and held_out.weighted(by_class)
        if held_out is not None:
            objective.bind(held_out, self._threads)  # Bad data must leave the trainer as it was.
        self._class_weights = by_class
        self._column_targets = column_targets(self._tasks, y)
        return train, held_out

    def fit_prepared(
        self,
        train: Dataset,
        epochs: int,
        validation: Dataset | None = None,
        callbacks: Iterable[CallbackLike] = (),
        progress: bool | str = False,
        order: Callable[[], Rows] | None = None,
    ) -> History:
        """`fit` on data from `objective.read` or `objective.prepare`, which is checked only once.

        `order`, if given, is called before each epoch for its rows, which are taken as they are.
        """
        with self.model._training:
            self._execute(Run(train, validation, epochs, callbacks, order), progress, None)
        return self.history

    def _execute(self, run: Run, progress: bool | str, resumed: State | None) -> None:
        for dataset in filter(None, (run.train, run.validation)):
            self.objective.bind(dataset, self._threads)
        names = run.train.features.names
        if names and resumed and (saved := resumed["architecture"]["feature_names"]):
            check_names(names, saved, "X")
        self.model.feature_names = self.model.feature_names or names
        self._run = run
        try:
            run.execute(self, progress, resumed)
        finally:
            self._run = None

    @property
    def run(self) -> Run:
        """The call of `fit` that is under way: its `epoch`, `epochs` and `callbacks`."""
        if self._run is None:
            raise AttributeError("trainer.run exists only during fit, for callbacks")
        return self._run

    def step(self, X: Input, y: Input, weight: Input = None) -> float:
        """One update on one batch. Returns its loss before the update.

        `weight` has shape (m,) or (m, n_outputs) and is used as given: it may be negative, and
        it is not scaled. Class weights multiply it.
        """
        with self.model._training:
            rate, learner = self._next_rate(), self.objective.learner
            try:
                if (
                    self._takes_arrays_as_given
                    and type(X) is type(y) is np.ndarray
                    and X.ndim == 2
                    and X.dtype in READABLE
                    and y.dtype in READABLE
                    and (
                        weight is None or (type(weight) is np.ndarray and weight.dtype in READABLE)
                    )
                ):
                    data = learner.data(X, (y,), (weight,), "", self._threads)
                    return learner.step(data, rate, self._threads)
                return self._converted_step(X, y, weight, rate)
            except _core.Diverged as error:
                raise self._diverged(f"at step {self.steps + 1}", rate) from error

    def _converted_step(self, X: Input, y: Input, weight: Input, rate: float) -> float:
        batch = self._objective.read(X, y, weight, signed=True)
        if self._class_weights is None and any(
            getattr(task.loss, "class_weight", None) == "balanced" for task in self._tasks
        ):
            raise ValueError("one batch cannot tell class_weight='balanced'; list the weights")
        names = batch.features.names
        batch = batch.weighted(self._class_weights or batch.class_weights(self._tasks), False)
        if self._functions:
            batch = self._augmented(batch, np.arange(len(batch)))
        loss = self._step(batch, rate)
        self.model.feature_names = self.model.feature_names or names
        return loss

    def predict(self, X: Input, *, rows: Input = None) -> Any:
        """Labels or values, as the loss implies; a dict by task under `MultiTask`.

        One output gives shape (m,), unless `fit` had its targets as a column. `rows` selects rows
        of `X` without a copy.
        """
        return self._interpret(X, rows, probabilities=False)

    def predict_proba(self, X: Input, *, rows: Input = None) -> Any:
        """Probabilities of each class or label; under `MultiTask`, for the tasks that have any."""
        return self._interpret(X, rows, probabilities=True)

    def _interpret(self, X: Input, rows: Input, probabilities: bool) -> Any:
        features = read_features(X, self.model.feature_names)
        chosen = None if rows is None else read_rows(rows, features.values.shape[0])
        outputs = self.model._network.predict(features.view, chosen, self._threads)
        some = probabilities and any(task.loss.takes_logits for task in self._tasks)
        results = {}
        for number, task in enumerate(self._tasks):
            if some and not task.loss.takes_logits:
                continue
            z = np.atleast_2d(outputs)[:, task.outputs]
            result = task.loss.probabilities(z) if probabilities else task.loss.predict(z)
            if task.width == 1 and not (self._column_targets and self._column_targets[number]):
                result = result.reshape(-1)
            results[task.name] = result[0] if outputs.ndim == 1 else result
        return results.get("", results)

    def evaluate(
        self, X: Input, y: Input, sample_weight: Input = None, *, rows: Input = None
    ) -> dict[str, float]:
        """`loss`, `penalty` and the metrics, with dropout off and without training."""
        self.model._training.refuse_other_threads()
        dataset = self.objective.read(X, y, sample_weight)
        dataset.rows = None if rows is None else read_rows(rows, dataset.n_total)
        by_class = self._class_weights or dataset.class_weights(self._tasks)
        return self.evaluate_prepared(dataset.weighted(by_class))

    def evaluate_prepared(self, dataset: Dataset) -> dict[str, float]:
        """`evaluate` on data from `objective.read` or `objective.prepare`."""
        objective, scorer = self.objective, self._scorer
        report, outputs = objective.learner.evaluate(
            objective.bind(dataset, self._threads),
            dataset.rows,
            bool(scorer.needing_outputs(dataset)),
            self._threads,
        )
        scores = {key: values[0] for key, values in scorer.from_reports(report[None]).items()}
        return scores if outputs is None else scores | scorer.from_outputs(dataset, outputs)

    def fresh(self, seed: int | None = None, **changes: Any) -> Self:
        """A trainer with this set-up and a new model: new weights, except in frozen layers.

        `seed` fixes both the weights and the training. `changes` replace arguments of `Trainer`.
        """
        old, seed = self.model, _checks.seed(seed)
        model = Sequential(old.layers, old.dtype, seed, n_inputs=old.n_inputs)
        kept = {old._plan.slots[number].key for number in self._frozen_tensors}
        if kept:
            views, model.feature_names = old.parameters(), old.feature_names
            model._write({key: views[key] for key in kept}, kept & old._pruned)
        setup: dict[str, Any] = {**self._setup(), "model": model, "seed": seed, **changes}
        trainer = type(self)(**setup)
        if "optimizer" not in changes:
            trainer.lr = self._schedule
        return trainer

    def __repr__(self) -> str:
        model = self.model
        return (
            f"Trainer({type(model).__name__}({model.n_inputs} -> {model.n_outputs}), "
            f"{self.loss!r}, {self.optimizer!r}, {self.epochs} epochs, {self.steps} steps)"
        )
