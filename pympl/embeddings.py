"""Layers that turn single columns into learned vectors, and pass the other columns on."""

from collections.abc import Sequence

from pympl import _checks
from pympl.initializers import Normal
from pympl.layers import SizedLayer, Tensor


class Embedding(SizedLayer):
    """Replaces each of the last columns, which hold category codes, by a learned vector.

    A value that is not one of its column's codes, such as -1, stands for an unknown category
    and gives zeros. `weight` holds the columns' vectors one column after another.

    Parameters
    ----------
    n : int
        The number of input columns.
    levels : sequence of int
        For each of the last `len(levels)` columns, its number of codes, which run from 0.
    width : int, default 8
        The length of each vector.

    Examples
    --------
    >>> layers = [Embedding(5, levels=[100, 7], width=4), Dense(3 + 2 * 4, 1)]
    """

    kind = "embedding"
    levels: Sequence[int]
    width: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.instance("levels", self.levels, Sequence, "[100, 7]")
        # Beyond this, float32 cannot tell neighbouring codes apart.
        levels = tuple(_checks.integer("each of levels", n, high=2**24) for n in self.levels)
        _checks.integer("the length of levels", len(levels), high=self.n)
        self._set(levels=levels, width=_checks.size("width", self.width))

    def output_width(self, n_in: int) -> int:
        return n_in + len(self.levels) * (self.width - 1)

    def tensors(self, n_in: int) -> list[Tensor]:
        return [self.parameter("weight", (sum(self.levels), self.width), Normal(0.1))]

    def constants(self) -> list[float]:
        return [self.width, *self.levels]


class PeriodicEmbedding(SizedLayer):
    """Gives its input, followed by `width` learned curves of each of the first columns.

    Curve c of a column x is Σⱼ weight[c, j] · cos 2π(frequency[j] · x + phase[j]), and each
    column has frequencies, phases and weights of its own. With them a network can follow a sharp
    or wavy dependence on one column. The columns should have a spread of about 1.

    Parameters
    ----------
    n : int
        The number of input columns.
    columns : int, optional
        How many of the first columns to embed; by default all.
    width : int, default 3
        The number of curves for each column.
    waves : int, default 16
        The number of cosines for each column.
    sigma : float, default 0.3
        The standard deviation of the starting frequencies.

    Examples
    --------
    >>> layers = [PeriodicEmbedding(5, columns=2), Dense(5 + 2 * 3, 1)]
    """

    kind = "periodic"
    columns: int | None = None
    width: int = 3
    waves: int = 16
    sigma: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns is not None:
            self._set(columns=_checks.integer("columns", self.columns, high=self.n))
        self._set(
            width=_checks.size("width", self.width),
            waves=_checks.size("waves", self.waves),
            sigma=_checks.number("sigma", self.sigma),
        )

    @property
    def n_embedded(self) -> int:
        """The number of columns that get curves."""
        return self.columns or self.n

    def output_width(self, n_in: int) -> int:
        return n_in + self.n_embedded * self.width

    def tensors(self, n_in: int) -> list[Tensor]:
        shape = (self.n_embedded, self.waves)
        return [
            self.parameter("frequency", shape, Normal(self.sigma)),
            self.parameter("phase", shape, Normal(1.0), decay_scale=0.0),
            self.parameter("weight", (shape[0] * self.width, self.waves), Normal(self.waves**-0.5)),
        ]

    def constants(self) -> list[float]:
        return [self.n_embedded, self.width, self.waves]
