"""Training fresh copies of a trainer side by side, on any of joblib's backends."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from pympl import _checks, _core
from pympl._dataset import Dataset
from pympl._inputs import read_features, read_rows
from pympl._objective import Objective
from pympl._run import progress_bar, wants_bar
from pympl._stepper import DivergenceError
from pympl._types import Array, Input, Rows
from pympl.callbacks import CallbackLike, listed
from pympl.history import History
from pympl.io import Checkpoint, read_checkpoint
from pympl.io._atomic import FilePath
from pympl.model import Sequential
from pympl.trainer import Trainer


class Job(NamedTuple):
    """The rows of one fold or member."""

    train: Rows
    test: Rows
    keep_model: bool = True


class Outcome(NamedTuple):
    """What one fold or member gives back."""

    history: History
    model: Sequential | None
    test: Rows
    outputs: Array
    """For the `test` rows."""


@dataclass
class Recipe:
    """What all the copies share, besides the data: a trainer's set-up and `fit`'s options."""

    trainer: Trainer
    unit: str
    """What messages call one copy."""
    seed: int
    epochs: int
    validation: Any
    callbacks: list[CallbackLike]
    resume: FilePath | None
    names: tuple[str, ...] | None
    threads: int = 1
    _running: dict[int, Trainer] = field(default_factory=dict)
    _cancelled: bool = False

    def fit(self, number: int, job: Job, X: Input, y: Input, weight: Input) -> Outcome:
        """Train copy `number`. The result depends on neither the worker nor the threads."""
        seed = draw_seed(self.seed, number)
        trainer = self.trainer.fresh(seed, threads=self.threads)
        trainer.model.feature_names = self.names
        validation = self.validation
        if isinstance(validation, np.ndarray):
            validation = np.setdiff1d(validation, job.test)
            if not len(validation):
                raise ValueError(f"every validation row is a test row of fold {number}")
        resume = None if self.resume is None else _numbered(self.resume, number)
        if resume and os.path.exists(resume) and read_checkpoint(resume)["seed"] != seed:
            raise ValueError(
                f"{resume!r} comes from a run with another seed, whose {self.unit}s had other "
                "rows; to resume, give every run the same seed"
            )
        self._running[number] = trainer
        try:
            if self._cancelled:
                raise KeyboardInterrupt
            history = trainer.fit(
                *(X, y, self.epochs, validation, weight, self._callbacks(number), False, resume),
                rows=job.train,
            )
        except DivergenceError as error:
            raise DivergenceError(f"in {self.unit} {number}, {error}") from error
        finally:
            del self._running[number]
        model = trainer.model
        outputs = model._network.predict(read_features(X).view, job.test, self.threads)
        return Outcome(history, model if job.keep_model else None, job.test, outputs)

    def cancel(self) -> None:
        """Stop the copies on other threads of this process, which Ctrl-C does not reach."""
        self._cancelled = True
        while self._running:
            for trainer in list(self._running.values()):
                trainer._objective.learner.cancelled = True
            time.sleep(0.002)

    def _callbacks(self, number: int) -> list[CallbackLike]:
        # A callback may name layers by identity, and the copies share the layers.
        layers = {id(node.layer): node.layer for node in self.trainer.model._plan.nodes}
        callbacks = copy.deepcopy(self.callbacks, layers)
        for callback in callbacks:
            if isinstance(callback, Checkpoint):
                callback.path = _numbered(callback.path, number)
        return callbacks


class Copies:
    """Data and options that are converted and checked once, for many copies to train on.

    Attributes
    ----------
    data : Dataset
        With the sample and class weights that scores use.
    rows : ndarray
        The distinct rows to use, in order.
    """

    def __init__(
        self,
        trainer: Trainer,
        unit: str,
        seed: int,
        X: Input,
        y: Input,
        epochs: int,
        validation: Any,
        sample_weight: Input,
        callbacks: CallbackLike | Iterable[CallbackLike],
        resume: FilePath | None,
        rows: Input,
    ) -> None:
        objective = Objective(trainer.model, trainer.loss)
        data = objective.read(X, y, sample_weight).row_major()
        objective.bind(data)
        self.rows = np.arange(data.n_total)
        if rows is not None:
            self.rows = data.rows = np.unique(read_rows(rows, data.n_total))
        if isinstance(validation, np.ndarray):
            validation = read_rows(validation, data.n_total, "validation")
        elif isinstance(validation, tuple | list) and validation and _overlap(validation[0], X):
            raise ValueError(
                f"validation holds rows of X, so a {unit} would see rows that it is scored on; "
                f"give a fraction, which each {unit} takes from its own training rows"
            )
        self.data: Dataset = data.weighted(data.class_weights(objective.tasks))
        self._arrays = data.features.values, y, sample_weight
        self.recipe = Recipe(
            *(trainer, unit, seed, _checks.integer("epochs", epochs, 0), validation),
            listed(callbacks),
            resume,
            trainer.model.feature_names or data.features.names,
        )

    def train(
        self, jobs: Iterable[Job], count: int, n_jobs: int | None, progress: bool | str
    ) -> list[Outcome]:
        """The outcome of each of `count` jobs, in order."""
        recipe = self.recipe
        cores = recipe.trainer.threads or _core.default_threads()
        workers = min(_workers(n_jobs, cores), count)
        recipe.threads = max(1, cores // workers)
        at_once = max(1, count // (16 * workers))
        # The engine releases the GIL, so threads serve unless the user has chosen a backend.
        parallel = Parallel(workers, prefer="threads", return_as="generator", batch_size=at_once)
        outcomes = []
        with progress_bar(wants_bar(progress), 0, count, recipe.unit) as report:
            calls = (delayed(recipe.fit)(*job, *self._arrays) for job in enumerate(jobs))
            try:
                for outcome in parallel(calls):
                    outcomes.append(outcome)
                    report({})
            finally:
                recipe.cancel()
        return outcomes


def draw_seed(seed: int, *keys: int) -> int:
    """A seed of its own for each of `keys`."""
    return int(np.random.SeedSequence(seed, spawn_key=keys).generate_state(1, np.uint64)[0]) >> 1


def _workers(n_jobs: int | None, cores: int) -> int:
    if n_jobs is None:
        n_jobs = get_active_backend()[1]
    backend = get_active_backend(prefer="threads")[0]
    if n_jobs is None:
        n_jobs = cores if getattr(backend, "supports_sharedmem", False) else -1
    if not _checks.integer("n_jobs", n_jobs, -(2**16), 2**16):
        raise ValueError("n_jobs must be a number of workers, or -1 for all, got 0")
    return max(1, int(backend.effective_n_jobs(n_jobs)))


def _numbered(path: FilePath, number: int) -> str:
    """`run.3.safetensors` for `run.safetensors`."""
    file = Path(os.fsdecode(path))
    return str(file.with_suffix(f".{number}{file.suffix}"))


def _overlap(a: Input, b: Input) -> bool:
    arrays = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    return a is b or (arrays and np.shares_memory(a, b))
