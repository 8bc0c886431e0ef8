"""What the two table estimators share: everything but the meaning of the targets."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from pympl import _checks, _core
from pympl._run import wants_bar
from pympl._types import Array, Input, Rows, State
from pympl.estimators._data import validate_weights
from pympl.io import Savable
from pympl.tabular import ensemble
from pympl.tabular.columns import Table, read_vector
from pympl.tabular.encoding import Encoder
from pympl.tabular.folds import held_out_folds
from pympl.tabular.scoring import Truth


@dataclass(eq=False, repr=False, kw_only=True)
class BaseTabular(BaseEstimator, Savable):  # type: ignore[misc]
    """The parameters and the course of a fit. The subclasses document them."""

    effort: float = 1.0
    categorical_features: Sequence[str | int] | None = None
    random_state: int | np.random.RandomState | None = None
    n_threads: int | None = None
    progress: bool | str = "auto"

    @abstractmethod
    def _check_targets(self, y: Array, name: str) -> Array:
        """Targets without gaps, in the form that the next two methods take."""

    @abstractmethod
    def _learn_targets(self, y: Array, weights: Array) -> State:
        """What is needed to translate targets, as values that a file can hold."""

    @abstractmethod
    def _truth(self, targets: State, y: Array, weights: Array) -> Truth:
        """Targets and weights as the networks are trained on them."""

    def fit(
        self,
        X: Input,
        y: Input,
        sample_weight: Input = None,
        *,
        groups: Input = None,
        X_val: Input = None,
        y_val: Input = None,
        sample_weight_val: Input = None,
    ) -> Self:
        """Learn the encoding of the columns, and train the ensemble.

        Parameters
        ----------
        X : pandas or polars frame, or array, of shape (m, n_columns)
        y : array of shape (m,)
        sample_weight : array of shape (m,), optional
            A row of weight zero is left out altogether.
        groups : array of shape (m,), optional
            Rows of one group, such as one patient's, stay on one side of every inner split.
        X_val, y_val, sample_weight_val : optional
            Rows that take the place of the inner splits: they stop, weigh and calibrate the
            networks, and are never trained on.
        """
        effort = _checks.number("effort", self.effort, "(0, 1000]")
        threads = _checks.threads(self.n_threads) or _core.default_threads()
        show = wants_bar(self.progress)
        seed = int(check_random_state(self.random_state).randint(2**31))
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        if X_val is not None and groups is not None:
            raise ValueError("Give groups or X_val, not both: X_val replaces the inner splits.")

        table = Table(X)
        y, weights = self._read_labels(table, y, sample_weight, "")
        group_numbers = None if groups is None else _numbered(groups, table.n_rows)
        targets = self._learn_targets(y, weights)
        truth, rows = _counting(self._truth(targets, y, weights))
        table = table.take(rows)
        encoder = Encoder.fit(table, self._categorical_positions(table))
        matrix = encoder.transform(table, range(len(table.names)))
        names = table.names if table.is_frame else None
        if X_val is None:
            if group_numbers is not None:
                group_numbers = np.unique(group_numbers[rows], return_inverse=True)[1]
            rng = np.random.default_rng(seed)
            folds = held_out_folds(truth.y, group_numbers, ensemble.N_FOLDS, rng)
        else:
            other = Table(X_val)
            labels = self._read_labels(other, y_val, sample_weight_val, "_val")
            held, kept = _counting(self._truth(targets, *labels))
            positions = self._positions(other, names, len(table.names))
            matrix = np.vstack([matrix, encoder.transform(other.take(kept), positions)])
            truth = Truth(*map(np.concatenate, zip(truth, held, strict=True)))
            folds = [np.arange(len(rows), len(matrix))]

        with tqdm(unit="network", disable=not show) as bar:

            def report(total: int) -> None:
                bar.total = total
                bar.update()

            members = ensemble.Contest(
                matrix, encoder.inputs, truth, len(rows), folds, effort, seed, threads, report
            ).run()
        self._adopt(names, len(table.names), encoder, targets, members)
        return self

    def _read_labels(self, table: Table, y: Input, weights: Input, suffix: str) -> tuple[Any, Any]:
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        y = self._check_targets(read_vector(y, f"y{suffix}", table.n_rows), f"y{suffix}")
        name = f"sample_weight{suffix}"
        weights = validate_weights(1.0 if weights is None else weights, table.n_rows, name)
        if (weights < 0).any():
            raise ValueError(f"{name} is negative in row {np.argmax(weights < 0)}.")
        return y, weights / weights.max()

    def _categorical_positions(self, table: Table) -> list[int]:
        chosen = [] if self.categorical_features is None else self.categorical_features
        if np.ndim(chosen) != 1:
            raise TypeError(f"categorical_features must be a list of columns, got {chosen!r}.")
        last = len(table.names) - 1
        return table.positions([name for name in chosen if isinstance(name, str)]) + [
            _checks.integer("each position in categorical_features", position, 0, last)
            for position in chosen
            if not isinstance(position, str)
        ]

    def _positions(self, table: Table, names: list[str] | None, n_columns: int) -> Sequence[int]:
        """Where a table holds the columns of training."""
        if names is not None and table.is_frame:
            return table.positions(names)
        if len(table.names) != n_columns:
            raise ValueError(
                f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                f"{n_columns} features as input."
            )
        if names is not None and names != table.names:
            warnings.warn(
                f"X does not have valid feature names, but {type(self).__name__} was fitted with "
                "feature names, so its columns are taken in the order of training.",
                stacklevel=4,
            )
        return range(n_columns)

    def _adopt(
        self,
        names: list[str] | None,
        n_columns: int,
        encoder: Encoder,
        targets: State,
        members: list[ensemble.Member],
    ) -> None:
        """Become fitted, all at once, so that a failed fit leaves the earlier one whole."""
        self._names, self._encoder, self._targets = names, encoder, targets
        self.n_features_in_, self.members_ = n_columns, members
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _outputs(self, X: Input) -> Array:
        check_is_fitted(self)
        table = Table(X)
        positions = self._positions(table, self._names, self.n_features_in_)
        matrix = self._encoder.transform(table, positions)
        return ensemble.predict(self.members_, matrix, self.n_threads)

    def _to_file(self) -> State:
        check_is_fitted(self)
        parameters = self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        if self.categorical_features is not None:
            parameters["categorical_features"] = list(self.categorical_features)
        return {
            "parameters": parameters,
            "names": self._names,
            "n_columns": self.n_features_in_,
            "encoder": self._encoder.state(),
            "targets": self._targets,
            "members": self.members_,
        }

    @classmethod
    def _from_file(cls, state: State) -> Self:
        estimator = cls(**state["parameters"])
        encoder = Encoder.from_state(state["encoder"])
        members = [ensemble.Member(*member) for member in state["members"]]
        estimator._adopt(state["names"], state["n_columns"], encoder, state["targets"], members)
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _counting(truth: Truth) -> tuple[Truth, Rows]:
    """The rows whose weight is not zero."""
    rows = np.flatnonzero(truth.weights)
    if not len(rows):
        raise ValueError("Every row has zero weight, which leaves none to use.")
    return truth.take(rows), rows


def _numbered(groups: Input, n_rows: int) -> Rows:
    values = read_vector(groups, "groups", n_rows)
    if values.size != n_rows:
        raise ValueError(f"groups must hold one value for each row, got shape {values.shape}.")
    return np.unique(values.ravel().astype(str), return_inverse=True)[1]
