"""Scoring a trainer's set-up on rows that training did not see."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from pympl import _checks
from pympl._dataset import column_targets, row_classes
from pympl._inputs import read_rows
from pympl._outputs import Average, Reader
from pympl._types import Array, Input, Rows
from pympl.callbacks import CallbackLike
from pympl.history import History
from pympl.io._atomic import FilePath
from pympl.model import Sequential
from pympl.selection._copies import Copies, Job, draw_seed
from pympl.trainer import Trainer


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """What `cross_validate` found. `print` shows each score's mean and spread.

    Attributes
    ----------
    metric : str
        The name of `scores`: the trainer's first metric, or under `MultiTask` the loss.
    fold_scores : dict of str to ndarray of shape (n_folds,)
        The loss and each metric on each fold's test rows; NaN where there is none.
    pooled_scores : dict of str to float
        The same on all the out-of-fold predictions at once.
    histories : list of History
        Each fold's learning curves.
    predictions, probabilities : ndarray, or dict of them by task
        Out of fold, for each row of X. A row that several folds test has their average, and one
        that none tests has NaN (or the label -1). `probabilities` is None without classes.
    test_rows : list of ndarray
    models : list of Sequential
        Empty unless `keep_models` was set.
    """

    metric: str
    fold_scores: dict[str, Array]
    pooled_scores: dict[str, float]
    histories: list[History]
    predictions: Any
    probabilities: Any
    test_rows: list[Rows]
    models: list[Sequential]

    @property
    def scores(self) -> Array:
        """Each fold's `metric`."""
        return self.fold_scores[self.metric]

    @property
    def mean(self) -> float:
        """The mean of `scores`."""
        return _mean_and_std(self.scores)[0]

    @property
    def std(self) -> float:
        """The standard deviation of `scores`."""
        return _mean_and_std(self.scores)[1]

    def __repr__(self) -> str:
        summary = f"{self.metric} {self.mean:.4g} ± {self.std:.2g}"
        return f"CrossValidation({len(self.histories)} folds, {summary})"

    def __str__(self) -> str:
        title = f"{len(self.histories)} folds"
        width = max(map(len, [title, *self.fold_scores]))
        lines = [f"{title:<{width}}{'mean':>11}{'std':>11}{'pooled':>11}"]
        for key, scores in self.fold_scores.items():
            values = (*_mean_and_std(scores), self.pooled_scores[key])
            lines.append(f"{key:<{width}}" + "".join(f"{value:>11.4g}" for value in values))
        return "\n".join(lines)


def cross_validate(
    trainer: Trainer,
    X: Input,
    y: Input,
    cv: Any = 5,
    epochs: int = 100,
    *,
    groups: Input = None,
    validation: Any = None,
    sample_weight: Input = None,
    callbacks: Iterable[CallbackLike] = (),
    progress: bool | str = "auto",
    resume: FilePath | None = None,
    rows: Input = None,
    seed: int | None = None,
    n_jobs: int | None = None,
    keep_models: bool = False,
) -> CrossValidation:
    """Train a fresh copy of `trainer` for each fold, and score it on the fold's test rows.

    Parameters
    ----------
    trainer : Trainer
        Each fold copies its set-up, with fresh weights except in frozen layers. It is left
        untouched.
    X, y, epochs
        As in `Trainer.fit`.
    cv : int, "loo", a scikit-learn splitter, or (train, test) pairs of row numbers, default 5
        A number of folds is stratified for classes, and shuffled unless the trainer's `shuffle`
        is off. "loo" leaves one row out at a time, or one group.
    groups : array of shape (m,), optional
        Rows of one group stay on one side of each split.
    validation, sample_weight, callbacks, progress, resume, rows
        As in `Trainer.fit`. A validation fraction, or validation row numbers, come from each
        fold's training rows. Each fold has its own copy of the callbacks and its own checkpoint
        file. `progress` counts folds. With `rows`, `cv` splits those rows alone.
    seed : int, optional
        Fixes the folds and their seeds. By default the trainer's.
    n_jobs : int, optional
        The number of folds to train at once; by default one for each core, or for each worker
        of the active joblib backend. The results do not depend on it.
    keep_models : bool, default False

    Examples
    --------
    >>> result = cross_validate(trainer, X, y, cv=5, epochs=50)
    >>> result.mean, result.std
    """
    _checks.instance("trainer", trainer, Trainer, "Trainer(model, loss, optimizer)")
    seed = _checks.seed(trainer.seed if seed is None else seed)
    copies = Copies(
        trainer, "fold", seed, X, y, epochs, validation, sample_weight, callbacks, resume, rows
    )
    data, model = copies.data, trainer.model
    splits, n_folds = _splits(cv, copies, groups)
    if not n_folds:
        raise ValueError("cv holds no folds; a generator of splits can be used only once")
    shape = (trainer.loss, model.n_outputs, model.dtype)
    reader = Reader(*shape, trainer.metrics, column_targets(trainer.objective.tasks, y))
    # One row has no AUC or R², so such a fold gets the scores that its loss implies.
    row_reader = Reader(*shape)

    outcomes = copies.train(_jobs(splits, copies.rows, keep_models), n_folds, n_jobs, progress)
    average, scores = Average(reader.tasks, data.n_total), []
    for _, _, test, outputs in outcomes:
        average.add(outputs, test)
        scores.append((reader if len(test) > 1 else row_reader).scores(outputs, data, test))
    predictions, probabilities, pooled = reader.held_out(average, data)
    if not pooled:
        raise ValueError("every test row has zero weight or lacks its labels")
    by_fold = {key: np.array([fold.get(key, math.nan) for fold in scores]) for key in pooled}
    metric = reader.headline([key for key in pooled if not np.isnan(by_fold[key]).all()])
    histories, models, test_rows, _ = map(list, zip(*outcomes, strict=True))
    return CrossValidation(
        metric,
        by_fold,
        pooled,
        histories,
        predictions,
        probabilities,
        test_rows,
        models if keep_models else [],
    )


def _splits(cv: Any, copies: Copies, groups: Input) -> tuple[Iterable[Any], int]:
    """Pairs of positions among the selected rows, and their number."""
    data, trainer = copies.data, copies.recipe.trainer
    if groups is not None:
        groups = np.asarray(groups)
        if groups.shape != (data.n_total,):
            raise ValueError(f"groups must have shape ({data.n_total},), got {groups.shape}")
        groups = data.selected(groups)
        try:
            np.unique(groups)
        except TypeError:
            raise ValueError("groups holds missing values, or mixes text and numbers") from None
    classes = row_classes(data, trainer.objective.tasks)
    classes = None if classes is None else data.selected(classes).astype(np.int64)
    if isinstance(cv, Integral | str):
        seed = draw_seed(copies.recipe.seed) % 2**32 if trainer.shuffle else None
        cv = _splitter(cv, classes, groups is not None, seed)
    if hasattr(cv, "split"):
        first = data.targets[0]
        labels = classes if classes is not None or first is None else data.selected(first)
        arguments = data.selected(data.features.values), labels, groups
        return cv.split(*arguments), cv.get_n_splits(*arguments)
    if not isinstance(cv, Iterable):
        raise TypeError(
            f"cv must be a number of folds, 'loo', a splitter or (train, test) pairs, got {cv!r}"
        )
    pairs = list(cv)
    return pairs, len(pairs)


def _splitter(cv: Integral | str, classes: Array | None, grouped: bool, seed: int | None) -> Any:
    from sklearn import model_selection as splitters

    if isinstance(cv, str):
        _checks.choice("cv, if it is a name,", cv, ["loo"])
        return splitters.LeaveOneGroupOut() if grouped else splitters.LeaveOneOut()
    n_folds = _checks.integer("cv", cv, 2)
    if classes is not None and np.unique(classes, return_counts=True)[1].max() >= n_folds:
        kind = splitters.StratifiedGroupKFold if grouped else splitters.StratifiedKFold
    else:
        kind = splitters.GroupKFold if grouped else splitters.KFold
    return kind(n_folds, shuffle=seed is not None, random_state=seed)


def _jobs(splits: Iterable[Any], rows: Rows, keep_models: bool) -> Iterator[Job]:
    for number, (train, test) in enumerate(splits):
        train = read_rows(train, len(rows), f"the training part of fold {number}")
        test = np.unique(read_rows(test, len(rows), f"the test part of fold {number}"))
        both = train[np.isin(train, test, kind="table")]
        if len(both):
            raise ValueError(f"fold {number} would train on row {both[0]} and be tested on it")
        yield Job(rows[train], rows[test], keep_models)


def _mean_and_std(scores: Array) -> tuple[float, float]:
    known = scores[~np.isnan(scores)]
    return (float(known.mean()), float(known.std())) if len(known) else (math.nan, math.nan)
