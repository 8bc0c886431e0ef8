"""Read the columns of a frame or an array as numbers, dates or categories."""

import datetime
import math
import numbers
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from pympl._types import Rows

Kind = Literal["number", "date", "category"]
Floats = NDArray[np.float64]

# What files write in place of a number or a date. Among categories these are levels like any other.
_GAPS = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"})
_ISO_DATE = re.compile(r"(\d{4}-\d\d)(-\d\d.*)?")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_SECOND = np.timedelta64(1, "s")


@dataclass(frozen=True)
class Column:
    """One column. `values` has a NumPy dtype of its own, or holds Python objects."""

    name: str
    values: NDArray[Any]
    declared_categorical: bool = False

    def kinds(self) -> list[Kind]:
        """The ways in which the column can be read."""
        if self.declared_categorical:
            return ["category"]
        if self.values.dtype.kind in "biufmM":
            return ["date" if self.values.dtype.kind == "M" else "number"]
        distinct = self._distinct()
        if any(isinstance(value, complex) for value in distinct):
            raise ValueError(f"Column {self.name!r} holds complex numbers; split them in two.")
        if _all_parse(_as_number, distinct):
            # Whole numbers held as text may be amounts or codes, so they are read as both.
            whole = all(_as_number(value) % 1 == 0 for value in distinct if not _is_gap(value))
            text = any(isinstance(value, str) and not _is_gap(value) for value in distinct)
            return ["number", "category"] if whole and text else ["number"]
        if _all_parse(_as_date, distinct):
            return ["date"]
        self._refuse_stray_values(distinct)
        return ["category"]

    def _refuse_stray_values(self, distinct: list[Any]) -> None:
        """As categories, amounts or dates that seldom repeat would be lost without a word."""
        if len(distinct) < max(50, len(self.values) / 4):
            return
        for parse, expected in ((_as_number, "numbers"), (_as_date, "dates")):
            strays = (v for v in distinct if not (_is_gap(v) or _all_parse(parse, [v])))
            found = list(islice(strays, len(distinct) // 20))
            if len(found) < len(distinct) // 20:
                raise ValueError(
                    f"Column {self.name!r} holds mostly {expected}, but also {found[0]!r}. Mend "
                    "such values, or list the column in categorical_features."
                )

    def numbers(self) -> Floats:
        """The values, with NaN for a missing one. Durations are in seconds."""
        if self.values.dtype.kind in "biuf":
            return self.values.astype(np.float64)
        if self.values.dtype.kind == "m":
            return np.asarray(self.values / _SECOND)
        return self._convert(_as_number, "numbers")

    def dates(self) -> Floats:
        """Seconds since 1970 in UTC, with NaN for a missing date."""
        if self.values.dtype.kind == "M":
            return np.asarray((self.values - np.datetime64(0, "s")) / _SECOND)
        return self._convert(_as_date, "dates")

    def categories(self) -> list[str]:
        """Each value's level, which does not depend on the dtype. A missing value's is ""."""
        levels = {value: _as_level(value) for value in self._distinct()}
        return [levels[value] for value in self._objects()]

    def _objects(self) -> list[Any]:
        if self.values.dtype.kind == "M":
            return list(self.values.astype("datetime64[us]").tolist())
        if self.values.dtype.kind == "f":
            return list(np.where(np.isnan(self.values), np.array(None), self.values))
        return list(self.values.tolist())

    def _distinct(self) -> list[Any]:
        try:
            return list(dict.fromkeys(self._objects()))
        except TypeError as error:
            raise TypeError(
                f"Column {self.name!r} holds containers ({error}), but each cell must be a "
                "string, a number or a date. Drop the column, or split it into several."
            ) from None

    def _convert(self, parse: Callable[[Any], float], expected: str) -> Floats:
        parsed = {}
        for value in self._distinct():
            try:
                parsed[value] = math.nan if _is_gap(value) else parse(value)
            except (TypeError, ValueError):
                raise ValueError(
                    f"Column {self.name!r} held {expected} in training, but now holds {value!r}."
                ) from None
        return np.array([parsed[value] for value in self._objects()], dtype=np.float64)


class Table:
    """A frame or a 2-D array, whose columns are converted only when they are asked for."""

    def __init__(self, X: Any) -> None:
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        self.is_frame = isinstance(frame, nw.DataFrame)
        if self.is_frame:
            self._data, self.labels = frame, list(frame.columns)
        else:
            if isinstance(X, np.ma.MaskedArray):
                X = np.where(X.mask, np.array(None), X.data)
            # A list that mixes text with numbers would otherwise become all text.
            dtype = object if isinstance(X, list | tuple) else None
            self._data = check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X")
            self.labels = list(range(self._data.shape[1]))
        self.names = [str(label) for label in self.labels]
        self.n_rows: int = self._data.shape[0]
        if not (self.n_rows and self.names):
            raise ValueError(f"X is empty: it has {self.n_rows} rows, {len(self.names)} columns.")

    def take(self, rows: Rows) -> Self:
        """The table of some distinct rows, in their order."""
        if len(rows) == self.n_rows:
            return self
        return type(self)(self._data[rows])

    def column(self, position: int) -> Column:
        """The column at a position."""
        name = self.names[position]
        if self.is_frame:
            return _from_series(name, self._data.get_column(self.labels[position]))
        return Column(name, self._data[:, position])

    def positions(self, names: Sequence[str]) -> list[int]:
        """Where the named columns are."""
        found = {name: position for position, name in enumerate(self.names)}
        if missing := [name for name in names if name not in found]:
            raise ValueError(f"X lacks the column{'s' * (len(missing) > 1)} {missing}.")
        return [found[name] for name in names]


def read_vector(values: Any, name: str, n_rows: int) -> NDArray[Any]:
    """Targets or groups as an array with one entry for each row, of which none is missing."""
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.shape[:1] != (n_rows,):
        raise ValueError(f"{name} has shape {array.shape}, but X has {n_rows} rows.")
    if array.dtype == object:
        gaps = np.array([not isinstance(v, str) and _is_gap(v) for v in array.flat], bool)
        if not (gaps.any() or any(isinstance(value, str) for value in array.flat)):
            array = np.array(array.tolist())
    else:
        gaps = array != array
    if gaps.any():
        row = gaps.reshape(n_rows, -1).any(axis=1).argmax()
        raise ValueError(f"{name} is missing (NaN or None) in row {row}; drop such rows.")
    return array


def _from_series(name: str, series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype.is_numeric() and not dtype.is_decimal():
        whole = dtype.is_integer() and not series.null_count()
        return Column(name, (series if whole else series.cast(nw.Float64)).to_numpy())
    if isinstance(dtype, nw.Datetime):
        if dtype.time_zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return Column(name, series.to_numpy())
    values = np.fromiter(series.to_list(), dtype=object, count=len(series))
    values[series.is_null().to_numpy()] = None
    return Column(name, values, isinstance(dtype, nw.Categorical | nw.Enum))


def _is_gap(value: Any) -> bool:
    return str(value).strip().lower() in _GAPS


def _all_parse(parse: Callable[[Any], float], values: list[Any]) -> bool:
    """Whether some value is present, and all those present can be parsed."""
    present = [value for value in values if not _is_gap(value)]
    try:
        return bool([parse(value) for value in present])
    except (TypeError, ValueError):
        return False


def _as_number(value: Any) -> float:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.time):
        return 3600.0 * value.hour + 60 * value.minute + value.second
    if isinstance(value, str):
        if "_" in value:  # Python would read the code "10_2" as 102.
            raise ValueError(value)
        value = {"true": 1, "false": 0}.get(value.strip().lower(), value)
    return float(value)


def _as_date(value: Any) -> float:
    match = _ISO_DATE.fullmatch(str(value).strip())
    if not match:
        raise ValueError(value)
    moment = datetime.datetime.fromisoformat(match[1] + (match[2] or "-01"))
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH).total_seconds()


def _as_level(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if _is_gap(value):
        return ""
    # pandas turns integer codes into floats as soon as one is missing.
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0:
        return str(math.floor(value))
    return str(value)
