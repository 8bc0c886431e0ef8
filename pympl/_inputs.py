"""From data as users hold it to arrays that the engine reads in place.

The engine checks shapes and values as it reads, so nothing here passes over a readable array.
"""

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pympl import _core
from pympl._types import Array, Input, Rows

READABLE = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefd")
_BLOCK_VALUES = 1 << 18


class Features(NamedTuple):
    """A matrix of inputs."""

    values: Any
    """An array, or a SciPy CSR matrix."""
    view: Array | _core.Csr
    """The same for the engine."""
    names: tuple[str, ...] | None = None


def read_array(values: Input, name: str) -> Array:
    """`values` as an array of real numbers, copied only if the engine cannot read it."""
    if type(values) is np.ndarray and values.dtype in READABLE:
        return values
    if values is None:
        raise TypeError(f"{name} must be an array of numbers, got None")
    if _is_sparse(values):
        values = _verified_copy(values).toarray()
    elif _is_frame(values):
        values = _read_frame(values, name)
    elif isinstance(values, np.ndarray) and hasattr(values, "mask"):
        values = np.where(values.mask, np.nan, np.asarray(values))
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None
    if array.dtype in READABLE:
        return array
    if array.dtype.kind in "iuf":
        native = array.dtype.newbyteorder("=")
        return array.astype(native if native in READABLE else np.float64)
    if array.dtype.kind in "OUST":
        return _read_objects(array, name)
    raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")


def read_features(X: Input, expected: Sequence[str] | None = None, name: str = "X") -> Features:
    """Inputs, with a frame's column names checked against those `expected`."""
    if _is_sparse(X):
        return _read_sparse(X) if X.ndim == 2 else read_features(read_array(X, name))
    # One row of a pandas frame carries the column names as its index.
    is_row = expected is not None and hasattr(X, "iloc") and X.ndim == 1
    labels = X.index if is_row else _table(X).columns if _is_frame(X) else ()
    names = tuple(map(str, labels)) if any(isinstance(label, str) for label in labels) else None
    if names is not None and expected is not None:
        check_names(names, expected, name)
    array = read_array(X, name)
    return Features(array, array, names)


def read_rows(rows: Input, n_rows: int, name: str = "rows") -> Rows:
    """Row numbers, given as such or as a mask."""
    array = np.asarray(rows)
    if array.dtype == bool and array.shape == (n_rows,):
        array = np.flatnonzero(array)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be one or more row numbers, or a mask of {n_rows} rows, "
            f"got {array.dtype} values of shape {array.shape}"
        )
    if array.min() < 0 or array.max() >= n_rows:
        wrong = array[(array < 0) | (array >= n_rows)][0]
        raise ValueError(f"{name} holds {wrong}, but the rows run from 0 to {n_rows - 1}")
    return np.ascontiguousarray(array, np.int64)


def dense_rows(values: Any, rows: slice | Rows) -> Array:
    """Some rows of `Features.values` as an array."""
    block: Array = values[rows].toarray() if _is_sparse(values) else values[rows]
    return block


def require_finite(values: Array, name: str, first_row: int = 0) -> None:
    """Refuse NaN and infinity in an array that the engine does not check."""
    finite = np.isfinite(values)
    if not finite.all():
        place = np.argwhere(~finite)[0]
        raise ValueError(
            f"{name} holds {values[tuple(place)]} in row {first_row + place[0]}; "
            "expected finite numbers"
        )


def column_moments(X: Input) -> tuple[Array, Array]:
    """Each column's mean and standard deviation in float64, computed block by block."""
    values = read_features(X).values
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(f"X must have shape (rows, columns), got {values.shape}")
    n_rows, n_columns = values.shape
    step = max(1, _BLOCK_VALUES // n_columns)
    # Measuring from the first row keeps a constant column's spread at exactly zero.
    origin = dense_rows(values, slice(1))[0].astype(np.float64)
    mean, squares = np.zeros(n_columns), np.zeros(n_columns)
    for start in range(0, n_rows, step):
        block = dense_rows(values, slice(start, start + step))
        require_finite(block, "X", start)
        block = block - origin
        shift = block.mean(axis=0) - mean
        share = len(block) / (start + len(block))
        squares += block.var(axis=0) * len(block) + shift**2 * start * share
        mean += shift * share
    return origin + mean, np.sqrt(squares / n_rows)


def _is_sparse(values: Any) -> bool:
    return hasattr(type(values), "tocsr")


def _is_frame(values: Any) -> bool:
    return hasattr(type(values), "columns")


def _table(frame: Any) -> Any:
    import narwhals as nw

    table = nw.from_native(frame)
    if isinstance(table, nw.LazyFrame):
        raise TypeError("a lazy frame has no rows yet; give its collect()")
    return table


def _read_frame(frame: Any, name: str) -> Array:
    import narwhals as nw

    table = _table(frame)
    for column, dtype in table.schema.items():
        # Sparse columns are among the unknown. Values that are not numbers are refused later.
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
            raise ValueError(
                f"column {column!r} of {name} holds {dtype} values; encode it as numbers, or use "
                "TabularClassifier or TabularRegressor, which take such columns"
            )
    array: Array = table.to_numpy()
    return array


def _read_objects(array: Array, name: str) -> Array:
    def convert(index: int, value: Any) -> float:
        try:
            if not isinstance(value, str | bytes):
                # pandas' missing value refuses conversion, and pandas may not be installed.
                return np.nan if value is None or repr(value) == "<NA>" else float(value)
        except (TypeError, ValueError):
            pass
        row = np.unravel_index(index, array.shape)[0] if array.ndim else 0
        raise ValueError(
            f"{name} holds {reprlib.repr(value)} in row {row}; expected numbers (encode text and "
            "labels first, for example with np.unique(..., return_inverse=True))"
        )

    values = array.ravel().tolist()
    if set(map(type, values)) <= {bool, int, float}:
        return array.astype(np.float64)
    return np.array([convert(*item) for item in enumerate(values)]).reshape(array.shape)


def _read_sparse(X: Any) -> Features:
    def view(matrix: Any) -> Features:
        if np.shape(matrix.indptr) != (matrix.shape[0] + 1,) or hasattr(matrix.indptr, "mask"):
            raise ValueError("the CSR matrix is malformed: its indptr does not fit its rows")
        data = read_array(matrix.data, "X")
        return Features(matrix, _core.Csr(data, matrix.indices, matrix.indptr, matrix.shape[1]))

    matrix = X if X.format == "csr" else _verified_copy(X).tocsr()
    try:
        return view(matrix)
    except ValueError:
        # Unsorted or repeated indices are legal in SciPy; anything else fails its own check.
        matrix = _verified_copy(matrix)
        matrix.has_sorted_indices = matrix.has_canonical_format = False
        matrix.sum_duplicates()
        return view(matrix)


def _verified_copy(matrix: Any) -> Any:
    """SciPy's conversions trust the indices, and crash on bad ones."""
    matrix = matrix.copy()  # A new COO matrix checks itself.
    if hasattr(matrix, "indptr"):
        matrix.check_format(full_check=True)
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("the sparse matrix is malformed: its indptr must never fall")
    return matrix


def check_names(names: Sequence[str], expected: Sequence[str], name: str) -> None:
    """Refuse column names that differ from a model's, in their order too."""
    if tuple(names) == tuple(expected):
        return
    missing, unknown = sorted(set(expected) - set(names)), sorted(set(names) - set(expected))
    faults = [
        f"{what} {columns[:10]}"
        for what, columns in (("lacks", missing), ("has the unknown", unknown))
        if columns
    ]
    raise ValueError(
        f"the columns of {name} are not those that the model was trained on: it "
        f"{' and '.join(faults) or 'has them in another order'}; "
        "select them with frame[list(model.feature_names)]"
    )
