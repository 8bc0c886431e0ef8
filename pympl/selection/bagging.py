"""An ensemble of models, each trained on a bootstrap sample of the rows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from pympl import _checks
from pympl._dataset import column_targets, without
from pympl._inputs import read_features
from pympl._objective import Objective
from pympl._outputs import Average, Reader
from pympl._types import Array, Input, Rows, State
from pympl.callbacks import CallbackLike
from pympl.history import History
from pympl.io import Savable
from pympl.io._atomic import FilePath
from pympl.losses import LossLike, tasks_of
from pympl.model import Sequential
from pympl.selection._copies import Copies, Job, draw_seed
from pympl.trainer import Trainer


class Bagging(Savable):
    """Trains copies of a trainer on bootstrap samples, and averages their probabilities or values.

    A sample is a list of row numbers, so the data are not copied.

    Parameters
    ----------
    trainer : Trainer
        Each member copies its set-up, with fresh weights except in frozen layers. It is left
        untouched.
    n_models : int, default 10
    seed : int, optional
        Fixes the samples and the members' seeds. By default the trainer's.
    n_jobs : int, optional
        The number of members to train at once; by default one for each core, or for each worker
        of the active joblib backend. The results do not depend on it.

    Attributes
    ----------
    models : list of Sequential
    histories : list of History
    oob_score : float
        The trainer's first metric (under `MultiTask`, the loss), with each row predicted by the
        members whose samples lack it. NaN if there is no such row.
    oob_scores : dict of str to float
        The loss and every metric, likewise.
    oob_predictions, oob_probabilities : ndarray, or dict of them by task
        Those predictions, with NaN (or the label -1) for a row that every member saw. A saved
        file leaves them out.

    Examples
    --------
    >>> bagging = Bagging(trainer, n_models=20).fit(X, y, epochs=50)
    >>> bagging.oob_score, bagging.predict(X_test), bagging.spread(X_test)
    """

    def __init__(
        self,
        trainer: Trainer,
        n_models: int = 10,
        *,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        _checks.instance("trainer", trainer, Trainer, "Trainer(model, loss, optimizer)")
        self._start(trainer, trainer.loss, _checks.integer("n_models", n_models))
        self.seed, self.n_jobs = _checks.seed(trainer.seed if seed is None else seed), n_jobs

    def _start(self, trainer: Trainer | None, loss: LossLike, n_models: int) -> None:
        self.trainer, self.loss, self.n_models = trainer, loss, n_models
        self.models: list[Sequential] = []
        self.histories: list[History] = []
        self.oob_score = math.nan
        self.oob_scores: dict[str, float] = {}
        self.oob_predictions: Any = None
        self.oob_probabilities: Any = None
        self._column_targets: list[bool] = []
        self._rows: Rows | None = None

    def fit(
        self,
        X: Input,
        y: Input,
        epochs: int,
        validation: Any = None,
        sample_weight: Input = None,
        callbacks: Iterable[CallbackLike] = (),
        progress: bool | str = "auto",
        resume: FilePath | None = None,
        *,
        rows: Input = None,
    ) -> Self:
        """Train new members, in place of any earlier ones. The arguments are `Trainer.fit`'s.

        Each member has its own copy of the callbacks and its own checkpoint file, and takes a
        validation fraction from its own sample. `progress` counts members.
        """
        trainer = self.trainer
        if trainer is None:
            raise ValueError("a loaded Bagging has no trainer; make a new one to train again")
        copies = Copies(
            *(trainer, "member", self.seed, X, y, epochs),
            *(validation, sample_weight, callbacks, resume, rows),
        )
        pool, data = copies.rows, copies.data
        if isinstance(copies.recipe.validation, np.ndarray):
            pool = without(data, copies.recipe.validation)
        samples = (self._draw(pool, number) for number in range(self.n_models))
        jobs = (Job(sample, pool[~np.isin(pool, sample, kind="table")]) for sample in samples)
        outcomes = copies.train(jobs, self.n_models, self.n_jobs, progress)
        self.models = [outcome.model for outcome in outcomes if outcome.model is not None]
        self.histories = [outcome.history for outcome in outcomes]
        self._column_targets, self._rows = column_targets(trainer.objective.tasks, y), pool

        reader = self._reader()
        average = Average(reader.tasks, data.n_total)
        for outcome in outcomes:
            average.add(outcome.outputs, outcome.test)
        self.oob_predictions, self.oob_probabilities, scores = reader.held_out(average, data)
        self.oob_scores = scores
        self.oob_score = scores.get(reader.headline(list(scores)), math.nan)
        return self

    def _draw(self, pool: Rows, number: int) -> Rows:
        rng = np.random.default_rng(draw_seed(self.seed, number, 0))
        # In the data's order, which a trainer with shuffle=False keeps.
        return np.sort(rng.choice(pool, len(pool)))

    def sample(self, number: int) -> Rows:
        """The row numbers, with repeats, that member `number` was given."""
        if self._rows is None:
            raise ValueError("the samples are known after fit, and a saved file leaves them out")
        return self._draw(self._rows, range(len(self.models))[number])

    def _first(self) -> Sequential:
        if not self.models:
            raise ValueError("this Bagging has no members yet: call fit first")
        return self.models[0]

    def _reader(self) -> Reader:
        first, metrics = self._first(), getattr(self.trainer, "metrics", None)
        return Reader(self.loss, first.n_outputs, first.dtype, metrics, self._column_targets)

    def _average(self, X: Input) -> tuple[Average, int | slice]:
        """The members' average on `X`, and the index that gives one row its own shape back."""
        first = self._first()
        features = read_features(X, first.feature_names)
        one_row = features.values.ndim < 2
        tasks = tasks_of(self.loss, first.n_outputs)
        average = Average(tasks, 1 if one_row else features.values.shape[0])
        threads = getattr(self.trainer, "threads", None)
        for model in self.models:
            average.add(np.atleast_2d(model(features.values, threads)))
        return average, 0 if one_row else slice(None)

    def __call__(self, X: Input) -> Array:
        """The raw outputs of a single model that would predict the members' average."""
        average, rows = self._average(X)
        return average.outputs()[rows].astype(self._first().dtype)

    def predict(self, X: Input) -> Any:
        """The most probable labels or the mean values, shaped as by `Trainer.predict`."""
        return self._reader().trainer.predict(self(X))

    def predict_proba(self, X: Input) -> Any:
        """The mean of the members' probabilities."""
        return self._reader().trainer.predict_proba(self(X))

    def spread(self, X: Input) -> Any:
        """The standard deviation between the members' probabilities, or else their values."""
        average, rows = self._average(X)
        spread, results = average.spread().astype(self._first().dtype), {}
        for task, column in zip(average.tasks, self._column_targets, strict=True):
            flat = task.width == 1 and not column
            results[task.name] = spread[rows, task.outputs.start if flat else task.outputs]
        return results.get("", results)

    def evaluate(self, X: Input, y: Input, sample_weight: Input = None) -> dict[str, float]:
        """The loss and the metrics of the averaged prediction."""
        objective = Objective(self._first(), self.loss)
        data = objective.prepare(X, y, sample_weight)
        return self._reader().scores(self(data.features.values), data, np.arange(len(data)))

    def _to_file(self) -> State:
        self._first()
        return {
            "loss": self.loss,
            "models": self.models,
            "histories": [history.state() for history in self.histories],
            "seed": self.seed,
            "oob_score": self.oob_score,
            "oob_scores": self.oob_scores,
            "column_targets": self._column_targets,
        }

    @classmethod
    def _from_file(cls, state: State) -> Self:
        bagging = cls.__new__(cls)
        bagging._start(None, state["loss"], len(state["models"]))
        bagging.seed, bagging.n_jobs = _checks.seed(state["seed"]), None
        bagging.models, bagging._column_targets = list(state["models"]), state["column_targets"]
        bagging.oob_score, bagging.oob_scores = state["oob_score"], state["oob_scores"]
        for saved in state["histories"]:
            bagging.histories.append(History())
            bagging.histories[-1].load_state(saved)
        if len({(model.n_inputs, model.n_outputs) for model in bagging.models}) != 1:
            raise ValueError("the members must agree in their inputs and outputs")
        if len(bagging._column_targets) != len(bagging._reader().tasks):
            raise ValueError("the shapes of the targets do not fit the tasks")
        return bagging

    def __repr__(self) -> str:
        score = f", oob_score={self.oob_score:.4g}" if self.models else ", not fitted"
        return f"Bagging({self.n_models} models, {self.loss!r}{score})"
