"""The compiled engine. Private: the classes of `pympl` describe work, and this module does it.

Arrays of any native-endian bool, integer or float dtype up to 64 bits, with any strides, are
read in place. `threads=0` picks the count from the machine; any other count is an upper limit.
Work runs without the GIL and raises `KeyboardInterrupt` at a step boundary.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Rows: TypeAlias = NDArray[np.int64]
_Report: TypeAlias = NDArray[np.float64]
# (kind, output width, tensor numbers, constants)
_Layer: TypeAlias = tuple[str, int, Sequence[int], Sequence[float]]

class Diverged(ValueError):
    """A loss or an update was not finite. The weights are still finite."""

@final
class Csr:
    """A view of a CSR matrix. Refuses malformed, unsorted or repeated indices."""

    def __init__(self, data: _Array, indices: _Array, indptr: _Array, n_columns: int) -> None: ...

@final
class Network:
    """Parameters, all zero at first, and the layers that use them.

    | kind | tensors | constants |
    |---|---|---|
    | `dense` | weight (n_out, n_in), optional bias (1, n_out) | |
    | `dense_transposed` | weight (n_in, n_out) of the layer it is tied to, optional bias | |
    | a name in `activation_names()` | | optional alpha |
    | `dropout` | | p |
    | `prelu`, `scale` | (1, n) | |
    | `layer_norm` | gain (1, n), bias (1, n) | eps |
    | `standardize`, `unstandardize` | mean (1, n), scale (1, n); never trained | |
    | `embedding` | weight (all levels, width) | width, then each column's levels |
    | `periodic` | frequency (k, n), phase (k, n), weight (k * width, n) | k, width, n |
    | `residual_begin`, `residual_end` | | |

    Only a dense layer's tensors may serve more than one layer.
    """

    def __init__(
        self,
        n_inputs: int,
        layers: Sequence[_Layer],
        tensors: Sequence[tuple[int, int]],
        dtype: str,
    ) -> None: ...
    def tensor(self, index: int) -> _Array:
        """A writable, strided 2-D view of the live values."""
    def set_pruned(self, index: int, pruned: bool) -> None:
        """Keep a dense weight's zeros at zero, and skip them where they are many."""
    def predict(self, X: _Array | Csr, rows: _Rows | None = None, threads: int = 0) -> _Array:
        """Raw outputs; 1-D for 1-D `X`.

        Raises `ValueError` for a wrong shape, NaN or infinity, and `TypeError` for an array
        that cannot be read in place.
        """
    def predictor(self) -> Callable[[_Array | Csr], _Array]:
        """`predict` with its defaults, at a smaller cost for each call."""

@final
class Head:
    """A loss on the next `width` outputs.

    `loss` is `mse`, `mae`, `huber`, `poisson`, `cross_entropy`, `binary_cross_entropy`,
    `perceptron` (targets of -1 and 1), `linear` (the sum of target times output) or `custom`.
    `ceiling` caps each reported -ln p and leaves the gradient alone. A custom `function` takes
    the outputs (m, width) and their row numbers in the data, and returns the loss of each row
    (m,) and its derivative (m, width).
    """

    def __init__(
        self,
        loss: str,
        width: int,
        *,
        name: str = "",
        weight: float = 1.0,
        smoothing: float = 0.0,
        delta: float = 1.0,
        ceiling: float = ...,
        pos_weight: Sequence[float] = ...,
        function: Callable[[_Array, _Rows], tuple[_Array, _Array]] | None = None,
    ) -> None: ...

@final
class Rule:
    """An update rule: `sgd` or `adam`, as in PyTorch. `momentum` is also Adam's first beta.

    `weight_decay` is decoupled. The last three options are scikit-learn's conventions:
    `rate_in_velocity` multiplies the gradient by the rate before it joins the velocity;
    `raw_epsilon` adds epsilon to the root of the second moment before its bias correction;
    `per_batch_weight` divides the loss and the penalties by each batch's sum of weights, and
    makes an epoch's reported penalty the mean over its steps, as its loss is.
    """

    def __init__(
        self,
        kind: str = "sgd",
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0.0,
        clip_norm: float = 0.0,
        rate_in_velocity: bool = False,
        raw_epsilon: bool = False,
        per_batch_weight: bool = False,
    ) -> None: ...

@final
class TensorSettings:
    """How one tensor trains. Zero turns a penalty or `max_norm` off."""

    def __init__(
        self,
        *,
        frozen: bool = False,
        l1: float = 0.0,
        l2: float = 0.0,
        group_lasso: float = 0.0,
        max_norm: float = 0.0,
        rate_scale: float = 1.0,
        decay_scale: float = 1.0,
    ) -> None: ...

@final
class Data:
    """Checked views of inputs, targets and weights, from `Learner.data`."""

@final
class Learner:
    """A network's losses, update rule, moments and random stream.

    `steps`, `epochs`, `seed` and the moments are its whole state. A second call while one is
    running, or training a network that another learner is training, raises `RuntimeError`.

    A report is a vector: the loss (heads weighted and summed), the penalty, then for each head
    its own loss and its score. The score is the accuracy under the cross-entropies and the
    perceptron, and otherwise the mean squared error of the prediction. It is a plain mean over
    the rows whose weight is not zero.

    `augmentations` apply in training alone: `("noise", [std])`, `("mixup", [alpha])`,
    `("shift", [height, width, channels, pixels])`, and
    `("flip", [height, width, channels, horizontal, vertical])`, with channels last.
    """

    steps: int
    epochs: int
    seed: int
    cancelled: bool
    """Set from any thread, it makes `train` and `step` raise `KeyboardInterrupt`."""
    exact_threads: bool
    """For tests: use all of `threads`, however small the work or the machine."""

    def __init__(
        self,
        network: Network,
        heads: Sequence[Head],
        rule: Rule,
        settings: Sequence[TensorSettings],
        *,
        seed: int = 0,
        bfloat16: bool = False,
        augmentations: Sequence[tuple[str, Sequence[float]]] = ...,
    ) -> None: ...
    def data(
        self,
        X: _Array | Csr,
        targets: Sequence[_Array | None],
        weights: Sequence[_Array | None],
        label: str = "",
        threads: int = 0,
    ) -> Data:
        """Check every shape and value; errors name the argument, after `label`, and the row.

        `X` is (m, n_inputs). Each head has a target, (m, width), or (m,) or (m, 1) for one
        output or for class indices, or None under a custom loss. Each head has a weight: None,
        (m,), (m, 1) or (m, width), finite and used as given.
        """
    def train(
        self,
        data: Data,
        rows: _Rows | None,
        batch_size: int,
        shuffle: bool,
        rates: NDArray[np.float64],
        reports: _Report,
        threads: int = 0,
    ) -> None:
        """Train one epoch over `rows` (repeats allowed) for each row of `reports`, filling it.

        `rates` holds one rate, or one for each step of the call. `epochs` counts the finished
        epochs, so it tells how many reports are filled after an exception. The order of an
        epoch depends on `seed` and `epochs` alone, and dropout on `seed` and `steps`.
        """
    def step(
        self, data: Data, rate: float, threads: int = 0, report: _Report | None = None
    ) -> float:
        """One update on all of `data`; returns the loss."""
    def evaluate(
        self, data: Data, rows: _Rows | None = None, outputs: bool = False, threads: int = 0
    ) -> tuple[_Report, _Array | None]:
        """The report with dropout off, and the raw outputs if asked for."""
    def gradients(
        self, data: Data, inputs: bool = False, threads: int = 0
    ) -> tuple[_Report, _Array | None]:
        """Fill `gradient` with that of loss + penalty, dropout off; also return dJ/dX if asked."""
    def trace(
        self, data: Data, dropout: bool
    ) -> tuple[_Report, list[tuple[_Array, _Array, _Array | None]]]:
        """As `gradients`, with (value, dJ/dvalue, dropout factors) of the input and each layer."""
    def gradient(self, index: int) -> _Array:
        """A view shaped like `Network.tensor`."""
    def moments(self, index: int) -> list[_Array]:
        """Writable views of the rule's none, one or two moments of a tensor."""

def activation_names() -> list[str]: ...
def activate(kind: str, z: _Array, alpha: float = 0.0) -> tuple[_Array, _Array]:
    """Value and derivative of a 2-D array: float32 for float32, and otherwise float64."""

def softmax(z: _Array) -> _Array: ...
def dropout(x: _Array, p: float, seed: int) -> _Array: ...
def epoch_order(n: int, seed: int, epoch: int) -> _Rows:
    """The permutation that `Learner.train` applies to its rows."""

def set_core_counter(counter: Callable[[], int]) -> None:
    """Name the function that counts usable cores. It is called once, when threads first pay."""

def default_threads() -> int: ...
def build_info() -> dict[str, Any]:
    """`isa`, `available_isas`, `openmp` (its version date, or 0), `bfloat16` and `compiler`."""

def fma_peak(dtype: str, threads: int, seconds: float) -> float:
    """Measured GFLOP/s in `float32`, `float64` or `bfloat16` on the chosen instruction set."""
