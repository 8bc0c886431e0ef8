"""PyTorch: eager, with a fused optimizer, and batches indexed without a DataLoader."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..workloads import HUBER_DELTA, Array, Workload

_ACTIVATIONS: dict[str, Callable[[int], nn.Module]] = {
    "relu": lambda _: nn.ReLU(inplace=True),
    "leaky_relu": lambda _: nn.LeakyReLU(inplace=True),
    "prelu": nn.PReLU,
    "elu": lambda _: nn.ELU(inplace=True),
    "selu": lambda _: nn.SELU(inplace=True),
    "mish": lambda _: nn.Mish(),
    "tanh": lambda _: nn.Tanh(),
    "sigmoid": lambda _: nn.Sigmoid(),
    "identity": lambda _: nn.Identity(),
}
# Each with the factor that turns its sum over a batch into pympl's.
_LOSSES: dict[str, tuple[Callable[..., Tensor], float]] = {
    "cross_entropy": (F.cross_entropy, 1),
    "binary_cross_entropy": (F.binary_cross_entropy_with_logits, 1),
    "mse": (F.mse_loss, 0.5),
    "mae": (F.l1_loss, 1),
    "huber": (partial(F.huber_loss, delta=HUBER_DELTA), 1),
    "poisson": (F.poisson_nll_loss, 1),
}


def supports(workload: Workload) -> bool:
    """Every workload."""
    return True


def _network(workload: Workload) -> nn.Sequential:
    layers: list[nn.Module] = []
    for n_in, n_out in itertools.pairwise(workload.sizes):
        if layers:
            layers.append(_ACTIVATIONS[workload.activation](n_in))
            if workload.dropout:
                layers.append(nn.Dropout(workload.dropout))
        layers.append(nn.Linear(n_in, n_out))
    network = nn.Sequential(*layers).to(getattr(torch, workload.dtype))
    start = map(torch.from_numpy, workload.model().state_dict().values())
    network.load_state_dict(dict(zip(network.state_dict(), start, strict=True)))
    return network


def _loss(workload: Workload) -> Callable[[Tensor, Tensor], Tensor]:
    function, factor = _LOSSES[workload.loss]
    if workload.loss == "cross_entropy":  # Its default reduction is pympl's already.
        return function
    return lambda z, y: function(z, y, reduction="sum") * (factor / workload.batch)


class Training:
    """A plain training loop over tensors that share the arrays' memory."""

    loss: float

    def __init__(self, workload: Workload, X: Array, y: Array, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        self.X, self.y = torch.from_numpy(X), torch.from_numpy(y)
        self._batch = workload.batch
        self._network = _network(workload)
        self._loss = _loss(workload)
        rule = torch.optim.Adam if workload.optimizer == "adam" else torch.optim.SGD
        self._optimizer = rule(self._network.parameters(), lr=workload.lr, fused=True)
        self._precision = (
            torch.autocast("cpu", torch.bfloat16)
            if workload.precision
            else contextlib.nullcontext()
        )

    def step(self, X: Tensor, y: Tensor) -> float:
        """One update on one batch, returning its loss."""
        with self._precision:
            loss = self._loss(self._network(X), y)
        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        self._optimizer.step()
        return loss.item()

    def epoch(self) -> None:
        """Shuffle the rows and train on each once."""
        batches = torch.randperm(len(self.X)).view(-1, self._batch)
        self.loss = sum(
            self.step(self.X.index_select(0, rows), self.y.index_select(0, rows))
            for rows in batches
        ) / len(batches)
