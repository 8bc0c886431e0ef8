"""From the columns of a table to the inputs of a network."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

import numpy as np

from pympl._types import Array, State
from pympl.tabular.columns import Column, Floats, Kind, Table

_MOST_KNOTS = 256
# A category with more levels than this gets an embedding.
_MOST_INDICATORS = 48
_RANK_WEIGHT = 1.0
_DAY = 86400


@dataclass
class Curve:
    """A rising, piecewise-linear map of one number to mean 0 and variance 1.

    It is halfway between the number's rank, which spreads dense ranges out, and the number
    itself, softly clipped, which keeps distances. Values beyond the ends count as the ends.
    """

    knots: Floats
    heights: Floats
    fill: float
    flags_missing: bool

    @classmethod
    def fit(cls, values: Floats) -> Self:
        """The curve for a column of training values."""
        present = _shrunk(values[np.isfinite(values)])
        flags_missing = bool(0 < np.isnan(values).sum() < len(values))
        knots, counts = np.unique(present, return_counts=True)
        if len(knots) < 2:
            return cls(np.zeros(1), np.zeros(1), 0.0, flags_missing)
        low, median, high = np.quantile(present, [0.25, 0.5, 0.75])
        distances = knots - median
        clipped = distances / np.hypot(distances, 3 * (high - low) or 1.5 * np.ptp(knots))
        # By the root, so that one very common value does not squeeze the others together.
        shares = np.sqrt(counts)
        ranks = np.cumsum(shares) - shares / 2
        mixed = _standard(clipped, counts) + _RANK_WEIGHT * _standard(ranks, counts)
        heights = _standard(mixed, counts)
        kept = np.unique(heights.searchsorted(np.linspace(heights[0], heights[-1], _MOST_KNOTS)))
        kept = np.union1d(kept, np.maximum(kept - 1, 0))
        return cls(knots[kept], heights[kept], float(median), flags_missing)

    def __call__(self, values: Floats) -> Floats:
        filled = np.where(np.isnan(values), self.fill, _shrunk(values))
        return np.interp(filled, self.knots, self.heights)


@dataclass
class Feature:
    """One reading of a column: a curve for each of its quantities, or its common levels."""

    position: int
    kind: Kind
    curves: list[Curve]
    levels: list[str]

    @classmethod
    def fit(cls, position: int, kind: Kind, column: Column) -> Self:
        """Learn from a column of training values."""
        if kind != "category":
            return cls(position, kind, [Curve.fit(v) for v in _quantities(column, kind)], [])
        counts = Counter(column.categories())
        # A level seen once teaches nothing but how to treat the unseen ones.
        levels = sorted(level for level, count in counts.items() if count > 1)
        return cls(position, kind, [], levels if len(counts) > 1 else [])

    def inputs(self) -> list[Input]:
        """What `encode` gives."""
        if len(self.levels) > _MOST_INDICATORS:
            return [Input(self.position, "code", len(self.levels))]
        found = [Input(self.position, "flag")] * len(self.levels)
        for curve in self.curves:
            if len(curve.knots) > 1:
                found.append(Input(self.position, "number" if len(curve.knots) > 2 else "flag"))
            found += [Input(self.position, "flag")] * curve.flags_missing
        return found

    def encode(self, column: Column) -> Iterator[Array]:
        """The values of each input."""
        if self.kind == "category":
            numbers = {level: code for code, level in enumerate(self.levels)}
            codes = np.array([numbers.get(level, -1) for level in column.categories()])
            if len(numbers) > _MOST_INDICATORS:
                yield codes
            else:
                yield from (codes == code for code in numbers.values())
            return
        for curve, values in zip(self.curves, _quantities(column, self.kind), strict=True):
            if len(curve.knots) > 2:
                yield curve(values)
            elif len(curve.knots) == 2:
                yield (curve(values) - curve.heights[0]) / np.ptp(curve.heights)
            if curve.flags_missing:
                yield np.isnan(values)


class Input(NamedTuple):
    """One input of the network."""

    position: int
    """Of the column that it comes from."""
    role: str
    """`number`, `flag` (0 or 1), or `code` (a level's number, or -1)."""
    n_levels: int = 0


class Encoder:
    """Turns tables into float32 matrices: first the numbers, then the flags, then the codes.

    Attributes
    ----------
    inputs : list of Input
        The matrix's columns.
    """

    def __init__(self, features: Iterable[Feature]) -> None:
        self.features = [feature for feature in features if feature.inputs()]
        found = [one for feature in self.features for one in feature.inputs()]
        roles = ("number", "flag", "code")
        order = np.argsort([roles.index(one.role) for one in found], kind="stable")
        self.inputs = [found[index] for index in order]
        self._places = np.argsort(order)

    @classmethod
    def fit(cls, table: Table, categorical: Collection[int]) -> Self:
        """Learn from training rows. The columns at the `categorical` positions hold categories."""
        features = []
        for position in range(len(table.names)):
            column = table.column(position)
            kinds: list[Kind] = ["category"] if position in categorical else column.kinds()
            features += [Feature.fit(position, kind, column) for kind in kinds]
        encoder = cls(features)
        if not encoder.inputs:
            raise ValueError(
                f"No column of X has anything to learn from in these {table.n_rows} sample(s): "
                "each is constant, empty, or text that never repeats."
            )
        return encoder

    def transform(self, table: Table, positions: Sequence[int]) -> Array:
        """Encode a table that has training's column i at `positions[i]`."""
        matrix = np.zeros((table.n_rows, len(self.inputs)), np.float32)
        places = iter(self._places)
        for feature in self.features:
            for values in feature.encode(table.column(positions[feature.position])):
                matrix[:, next(places)] = values
        return matrix

    def state(self) -> list[State]:
        """Arrays and JSON values, for `from_state`."""
        return [asdict(feature) for feature in self.features]

    @classmethod
    def from_state(cls, state: list[State]) -> Self:
        """The encoder with this `state`."""
        return cls(
            Feature(f["position"], f["kind"], [Curve(**c) for c in f["curves"]], f["levels"])
            for f in state
        )


def _quantities(column: Column, kind: Kind) -> list[Floats]:
    """A number is one quantity. A date is five: itself, and its place in four cycles."""
    if kind == "number":
        return [column.numbers()]
    seconds = column.dates()
    days = np.floor(np.nan_to_num(seconds) / _DAY).astype(np.int64)
    dates = days.astype("datetime64[D]")
    in_year, in_month = ((dates - dates.astype(f"datetime64[{u}]")).astype(int) for u in "YM")
    cycles = [in_year, in_month, (days + 3) % 7, seconds % _DAY]
    return [seconds, *(np.where(np.isnan(seconds), np.nan, cycle) for cycle in cycles)]


def _shrunk(values: Floats) -> Floats:
    """So that no difference or multiple of a range that a curve needs can overflow."""
    return values / 16


def _standard(values: Floats, counts: Array) -> Floats:
    centred = values - np.average(values, weights=counts)
    centred /= np.abs(centred).max()
    return np.asarray(centred / np.sqrt(np.average(centred**2, weights=counts)))
