"""The networks that an ensemble is made of, and how each is trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pympl._types import Array, Rows
from pympl.activations import ReLU
from pympl.callbacks import Callback
from pympl.embeddings import Embedding, PeriodicEmbedding
from pympl.initializers import Normal
from pympl.layers import Dense, Layer, Scale
from pympl.losses import MSE, CrossEntropy
from pympl.model import Sequential
from pympl.optimizers import AdamW
from pympl.regularizers import L1
from pympl.schedules import Cosine
from pympl.tabular.encoding import Input
from pympl.tabular.scoring import Truth
from pympl.trainer import Trainer

# The size of table for which a design states its epochs and its penalty.
_USUAL_ROWS = 4000
_LOOKS = 20
_RATE = 0.012


@dataclass(frozen=True)
class Design:
    """Embeddings, then two ReLU layers, trained by Adam on a cosine."""

    sigma: float
    """The spread of the periodic embeddings' starting frequencies."""
    epochs: int = 75
    weight_decay: float = 0.0
    screened: bool = False
    """Whether it reads only the relevant inputs."""
    gate_penalty: float = 0.0
    """If not zero, the L1 strength on a gate for each embedded value."""
    curves: int = 3

    def trainer(self, inputs: Sequence[Input], n_outputs: int, truth: Truth) -> Trainer:
        """An untrained network for a table, with its trainer."""
        n_rows, width = len(truth.y), len(inputs)
        layers: list[Layer] = []
        if levels := [one.n_levels for one in inputs if one.role == "code"]:
            layers.append(Embedding(width, levels))
            width = layers[-1].output_width(width)
        if (n_numbers := sum(one.role == "number" for one in inputs)) and self.curves:
            layers.append(
                PeriodicEmbedding(width, n_numbers, self.curves, sigma=self.sigma, decay_scale=0)
            )
            width = layers[-1].output_width(width)
        if self.gate_penalty:
            penalty = L1(self.gate_penalty * (_USUAL_ROWS / n_rows) ** 0.5)
            layers.append(Scale(width, penalty, rate_scale=4, decay_scale=0))
        # A narrow last layer saves a fifth of the time, but many classes need room.
        for size in (128, _power_of_two(4 * n_outputs, 64, 256)):
            layers += [_dense(width, size), ReLU()]
            width = size
        return Trainer(
            Sequential([*layers, _dense(width, n_outputs)], seed=0),
            CrossEntropy() if truth.is_classes else MSE(),
            AdamW(Cosine(_RATE, warmup=0.05), (0.9, 0.95), weight_decay=self.weight_decay),
            batch_size=_power_of_two(1.5 * n_rows**0.5, 32, 256),
            seed=0,
        )

    def epochs_for(self, n_rows: int, factor: float) -> int:
        """Larger tables get more steps, in fewer epochs."""
        return max(1, round(factor * self.epochs * (_USUAL_ROWS / n_rows) ** 0.25))


DESIGNS = {
    "smooth": Design(0.1),
    "sharp": Design(0.7, screened=True),
    # Decay keeps the weights from growing to make up for a closing gate.
    "sparse": Design(0.7, epochs=50, weight_decay=0.2, screened=True, gate_penalty=0.01),
}


class KeepBest(Callback):
    """Looks at held-out rows now and then, and ends with the weights that did best there."""

    def __init__(self, held: Rows, truth: Truth) -> None:
        self._held, self._truth = held, truth
        self._least = np.inf
        self._weights: dict[str, Array] = {}

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        run = trainer.run
        if (run.epochs - run.epoch) % max(1, run.epochs // _LOOKS):
            return
        z = trainer.model(run.train.features.values[self._held], trainer.threads)
        loss = self._truth.calibrated_loss(z)
        self._least = min(self._least, loss)
        # In a near tie the later weights win: a lower learning rate has left them less noisy.
        if loss <= 1.005 * self._least:
            self._weights = trainer.model.state_dict()

    def on_fit_end(self, trainer: Trainer) -> None:
        trainer.model.load_state_dict(self._weights)


def _dense(n_in: int, n_out: int) -> Dense:
    return Dense(n_in, n_out, init=Normal(0.7 / n_in**0.5))


def _power_of_two(near: float, least: int, most: int) -> int:
    return int(np.clip(2 ** round(np.log2(near)), least, most))
