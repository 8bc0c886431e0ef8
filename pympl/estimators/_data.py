"""scikit-learn's input validation, skipped for the arrays that it would let through unchanged.

It costs more than a small batch's training. Whatever is not plainly valid still goes to it, so
the errors and warnings are its own.
"""

import math
from numbers import Number
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from pympl._inputs import READABLE, read_array
from pympl._types import Array, Input


def is_plain(X: Input) -> bool:
    """Whether `X` is a matrix with at least one value, that the engine reads in place."""
    return type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size > 0 and X.dtype in READABLE


def float_type(X: Input) -> str:
    """The dtype of a model that is fitted on `X`."""
    return "float32" if X.dtype == np.float32 else "float64"


def validate(estimator: Any, X: Input, *y: Input, **options: Any) -> Any:
    """`validate_data`, but with integer arrays left as they are: they may not fit in memory."""
    dtype = None if is_plain(X) else (np.float64, np.float32)
    return validate_data(estimator, X, *y, accept_sparse="csr", dtype=dtype, **options)


def validate_pair(
    estimator: Any, X: Input, y: Input, reset: bool, numeric: bool
) -> tuple[Any, Any]:
    """`X` as an array or a CSR matrix, and `y` with one axis unless it has several columns."""
    if (
        is_plain(X)
        and type(y) is np.ndarray
        and y.shape[:1] == X.shape[:1]
        and (y.ndim == 1 or (y.ndim == 2 and y.shape[1] > 1))
        and (y.dtype in READABLE or (y.dtype.kind == "U" and not numeric))
        and not hasattr(estimator, "feature_names_in_")
        and (reset or X.shape[1] == getattr(estimator, "n_features_in_", None))
        and _is_finite(X)
        and _is_finite(y)
    ):
        estimator.n_features_in_ = X.shape[1]
        return X, y
    X, y = validate(estimator, X, y, reset=reset, multi_output=True, y_numeric=numeric)
    if y.shape[1:] == (1,):
        y = column_or_1d(y, warn=True)
    return X, read_array(y, "y") if numeric else y


def validate_weights(weights: Input, n_rows: int, name: str = "sample_weight") -> Array | None:
    """One weight for each row, or None."""
    if weights is None:
        return None
    if isinstance(weights, Number):
        weights = np.full(n_rows, weights)
    if not (type(weights) is np.ndarray and weights.dtype == float and _is_finite(weights)):
        weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name=name)
    checked: Array = weights
    if checked.shape != (n_rows,):
        raise ValueError(f"{name} must have shape ({n_rows},), got {checked.shape}")
    if not checked.any():
        raise ValueError(f"every weight in {name} is zero, which leaves no row to use")
    return checked


def _is_finite(values: Array) -> bool:
    return values.dtype.kind != "f" or (
        values.size > 0 and math.isfinite(values.min()) and math.isfinite(values.max())
    )
