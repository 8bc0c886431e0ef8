"""What is trained: a network, its loss and update rule, and its data."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import pympl
from pympl import datasets

Array: TypeAlias = NDArray[Any]

ACTIVATIONS = ("relu", "leaky_relu", "prelu", "elu", "selu", "mish", "tanh", "sigmoid", "identity")
LOSSES = ("cross_entropy", "binary_cross_entropy", "mse", "mae", "huber", "poisson")
OPTIMIZERS = ("adam", "sgd")
HUBER_DELTA = 1.0

fashion_mnist = functools.cache(datasets.fashion_mnist)


@dataclass(frozen=True)
class Workload:
    """One training job, described so that every contender can build it for itself."""

    sizes: tuple[int, ...]
    batch: int = 256
    rows: int = 60_000
    activation: str = "relu"
    loss: str = "cross_entropy"
    optimizer: str = "adam"
    lr: float = 1e-3
    dropout: float = 0.0
    dtype: str = "float32"
    precision: str | None = None
    noise: bool = False

    @property
    def steps(self) -> int:
        """Steps in an epoch. Batches are whole, so that JAX compiles one shape."""
        return max(1, self.rows // self.batch)

    @property
    def is_fashion(self) -> bool:
        """Whether the rows are Fashion-MNIST's, as they are for every network that fits them."""
        ends = (self.sizes[0], self.sizes[-1])
        return ends == (784, 10) and self.loss == "cross_entropy" and not self.noise

    @property
    def weights(self) -> int:
        """The number of weights, without biases."""
        return sum(n_in * n_out for n_in, n_out in itertools.pairwise(self.sizes))

    @property
    def step_flops(self) -> int:
        """A step's dense arithmetic: three products a layer, but none back to the inputs."""
        return 2 * self.batch * (3 * self.weights - self.sizes[0] * self.sizes[1])

    @property
    def network(self) -> str:
        """The network in words, with runs of one width shortened: 784-1024x3-10."""
        runs = [(width, len(list(run))) for width, run in itertools.groupby(self.sizes)]
        widths = (f"{w}x{n}" if n > 2 else "-".join([str(w)] * n) for w, n in runs)
        return f"{'-'.join(widths)} {self.activation}, {self.precision or self.dtype}"

    def __str__(self) -> str:
        dropout = f", dropout {self.dropout}" if self.dropout else ""
        return f"{self.network}{dropout}, batch {self.batch}, {self.loss}, {self.optimizer}"

    def model(self) -> pympl.Sequential:
        """A fresh network. Its weights are the same each time, and every peer starts from them."""
        model = pympl.MLP(list(self.sizes), self.activation, self.dropout, self.dtype, seed=0)
        if self.loss == "poisson":
            # The loss takes e to the outputs, and plain SGD diverges on large ones.
            model.parameters()[f"{len(model) - 1}.weight"][...] *= 0.01
        return model

    def data(self) -> tuple[Array, Array]:
        """Inputs and targets for one epoch."""
        rows = self.steps * self.batch
        if self.is_fashion:
            X, y, _, _ = fashion_mnist()
            chosen = np.arange(rows) % len(X)
            return X[chosen].astype(self.dtype, copy=False), y[chosen]
        rng = np.random.default_rng(0)
        X = rng.standard_normal((rows, self.sizes[0]), dtype=np.float32).astype(self.dtype)
        return X, self._targets(_teacher(X, self.sizes[-1], rng), rng)

    def _targets(self, z: Array, rng: np.random.Generator) -> Array:
        match self.loss:
            case "cross_entropy":
                return np.asarray(z.argmax(axis=1))
            case "binary_cross_entropy":
                z = z > 0
            case "poisson":
                z = rng.poisson(np.exp(z))
        return z.astype(self.dtype)


def _teacher(X: Array, outputs: int, rng: np.random.Generator) -> Array:
    """The outputs of a random network, which give noise something to be learnt."""
    first = rng.standard_normal((X.shape[1], 32)) / np.sqrt(X.shape[1])
    second = rng.standard_normal((32, outputs)) / np.sqrt(32)
    return np.asarray(np.tanh(X @ first.astype(X.dtype)) @ second.astype(X.dtype))


def dense_layers(model: pympl.Sequential) -> list[dict[str, Array]]:
    """An MLP's parameters by layer: `weight` (n_in, n_out), `bias`, and PReLU's `slope`."""
    layers: list[dict[str, Array]] = []
    for key, value in model.state_dict().items():
        if value.ndim == 2:
            layers.append({"weight": np.ascontiguousarray(value.T)})
        else:
            layers[-1]["bias" if key.endswith("bias") else "slope"] = value
    return layers


WORKLOADS = {
    "tiny": Workload((16, 64, 64, 2), batch=32, rows=32_000),
    "tabular": Workload((54, 100, 7), batch=200, rows=100_000),
    "deep": Workload((64, 256, 256, 256, 5), rows=51_200),
    "textbook": Workload((784, 256, 10), rows=59_904, optimizer="sgd", lr=0.1),
    "dropout": Workload((784, 256, 256, 10), rows=59_904, dropout=0.3),
    "wide": Workload((784, 1024, 1024, 1024, 10), batch=512, rows=15_360),
}

# The sweep bounds each shape's time by a rough model of the slowest peer.
_LARGEST_STEP_FLOPS = 2e10
_EPOCH_SECONDS = 0.15
_PEER_FLOPS = 1e11
_PEER_SECONDS_PER_LAYER = 1.5e-4
_PEER_SECONDS_PER_WEIGHT = 3e-9
_PEER_SECONDS_PER_VALUE = 3e-9


def draw_workload(rng: np.random.Generator) -> Workload:
    """A shape that nobody tuned to, with as many rows as keep its epoch short."""

    def log_uniform(low: int, high: int) -> int:
        return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))

    while True:
        depth = log_uniform(1, 12)
        hidden = [log_uniform(3, 2000) for _ in range(depth)]
        if rng.random() < 0.5:
            hidden = hidden[:1] * depth
        loss = str(rng.choice(LOSSES))
        outputs = log_uniform(2 if loss == "cross_entropy" else 1, 1000)
        shape = Workload((log_uniform(3, 2000), *hidden, outputs), log_uniform(1, 10_000))
        if shape.step_flops <= _LARGEST_STEP_FLOPS:
            break
    step_seconds = (
        shape.step_flops / _PEER_FLOPS
        + len(shape.sizes) * _PEER_SECONDS_PER_LAYER
        + shape.weights * _PEER_SECONDS_PER_WEIGHT
        + shape.batch * sum(shape.sizes) * _PEER_SECONDS_PER_VALUE
    )
    return Workload(
        shape.sizes,
        shape.batch,
        rows=shape.batch * max(2, int(_EPOCH_SECONDS / step_seconds)),
        activation=str(rng.choice(ACTIVATIONS)),
        loss=loss,
        optimizer=str(rng.choice(OPTIMIZERS)),
        lr=1e-4,  # Low enough that no draw diverges.
    )
