"""Estimators that take a table as it is, and need no tuning."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from pympl._types import Array, Input, State
from pympl.functional import softmax
from pympl.tabular._base import BaseTabular
from pympl.tabular.scoring import Truth


@dataclass(eq=False, repr=False, kw_only=True)
class TabularClassifier(ClassifierMixin, BaseTabular):  # type: ignore[misc]
    """An ensemble of networks for a table of numbers, text, booleans and dates, with gaps.

    Parameters
    ----------
    effort : float, default 1
        Trades time for accuracy: 0.1 suits a first look, and 4 a final model.
    categorical_features : list of names or positions, optional
        Columns of numbers that are codes. Text and categorical columns need no mention.
    random_state : int or RandomState, optional
        Fixes the result, whatever the number of threads.
    n_threads : int, optional
        By default, all usable cores.
    progress : bool or "auto", default "auto"
        Whether to show a bar; "auto" does on terminals and in notebooks.
    class_weight : dict or "balanced", optional
        Multiplies the rows' weights. The probabilities are then those of the reweighted classes.

    Attributes
    ----------
    classes_ : ndarray
    members_ : list of (model, inputs, weight)
        The networks. The logits are the weighted sum of their outputs.
    n_features_in_ : int
    feature_names_in_ : ndarray
        After a fit on a frame.

    Examples
    --------
    >>> labels = TabularClassifier().fit(frame, y).predict(new_frame)
    """

    class_weight: Mapping[Any, float] | str | None = None

    @property
    def classes_(self) -> Array:
        """The labels, in the order of `predict_proba`'s columns."""
        check_is_fitted(self)
        return _classes(self._targets)

    def predict_proba(self, X: Input) -> Array:
        """Calibrated probabilities, of shape (m, n_classes)."""
        return softmax(self._outputs(X))

    def predict(self, X: Input) -> Array:
        """The most probable labels."""
        best = self._outputs(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _check_targets(self, y: Array, name: str) -> Array:
        y = column_or_1d(y, warn=True)
        if y.dtype == object and len({isinstance(label, str) for label in y}) > 1:
            raise ValueError(f"{name} mixes text with other labels; convert them all to text.")
        assert_all_finite(y, input_name=name)
        check_classification_targets(y)
        return y

    def _learn_targets(self, y: Array, weights: Array) -> State:
        counted = weights > 0
        classes = np.unique(y[counted])
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes.tolist()[0]!r}; two are needed.")
        factors = compute_class_weight(
            self.class_weight, classes=classes, y=y[counted], sample_weight=weights[counted]
        )
        if not (np.isfinite(factors).all() and (factors >= 0).all()):
            raise ValueError(f"class_weight must not be negative, got {self.class_weight!r}.")
        labels = classes.astype(str) if classes.dtype.kind in "SM" else classes
        return {"classes": labels.tolist(), "dtype": classes.dtype.str, "factors": factors}

    def _truth(self, targets: State, y: Array, weights: Array) -> Truth:
        numbers = {label: number for number, label in enumerate(_classes(targets).tolist())}
        indices = np.array([numbers.get(label, -1) for label in y.tolist()])
        if (unknown := (indices < 0) & (weights > 0)).any():
            raise ValueError(f"y_val holds the class {y[unknown].tolist()[0]!r}, which y lacks.")
        return Truth(indices, weights * targets["factors"][indices])


@dataclass(eq=False, repr=False, kw_only=True)
class TabularRegressor(RegressorMixin, BaseTabular):  # type: ignore[misc]
    """As `TabularClassifier`, for one or several quantities, by least squares.

    It has the same parameters, apart from `class_weight`. Like a tree, it does not extrapolate:
    predictions stay within the range of the training targets.

    Examples
    --------
    >>> prices = TabularRegressor().fit(frame, y).predict(new_frame)
    """

    def predict(self, X: Input) -> Array:
        """Values of shape (m,), or (m, n_outputs) if `y` had two axes."""
        z, targets = self._outputs(X), self._targets
        values = (z * targets["deviation"] + targets["mean"]) * targets["unit"]
        clipped: Array = np.clip(values, targets["low"], targets["high"])
        return clipped[:, 0] if targets["flat"] else clipped

    def _check_targets(self, y: Array, name: str) -> Array:
        if y.dtype.kind in "mM":
            raise ValueError(f"{name} holds dates or durations; convert them to numbers of a unit.")
        try:
            return np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name=name))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must hold finite numbers; for labels use TabularClassifier. {error}"
            ) from error

    def _learn_targets(self, y: Array, weights: Array) -> State:
        values, weights = y.reshape(len(y), -1)[weights > 0], weights[weights > 0]
        # In units of the largest, so that squares neither overflow nor vanish.
        unit = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
        mean = np.average(values / unit, axis=0, weights=weights)
        deviation = np.sqrt(np.average((values / unit - mean) ** 2, axis=0, weights=weights))
        return {
            "flat": y.ndim == 1,
            "unit": unit,
            "mean": mean,
            "deviation": np.where(deviation > 0, deviation, 1.0),
            "low": values.min(axis=0),
            "high": values.max(axis=0),
        }

    def _truth(self, targets: State, y: Array, weights: Array) -> Truth:
        values = y.reshape(len(y), -1)
        if values.shape[1] != len(targets["mean"]):
            raise ValueError(f"y_val has {values.shape[1]} columns, y {len(targets['mean'])}.")
        return Truth((values / targets["unit"] - targets["mean"]) / targets["deviation"], weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _classes(targets: State) -> Array:
    dtype = np.dtype(targets["dtype"])
    # Text takes the length that it needs, whatever a file claims.
    return np.array(targets["classes"], dtype.kind if dtype.kind in "SUV" else dtype)
