"""The networks that an ensemble is made of, and how each is trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pympl._types import Array, Rows
from pympl.activations import ReLU
from pympl.callbacks import Callback
from pympl.embeddings import Embedding, PeriodicEmbedding
from pympl.initializers import Normal
from pympl.layers import Dense, Dropout, Layer, Scale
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


@dataclass(frozen=True)
class Design:
    """Embeddings and a gate on each input, then ReLU layers, trained by Adam on a cosine."""

    hidden: tuple[int, ...]
    sigma: float
    """The spread of the periodic embeddings' starting frequencies."""
    dropout: float
    lr: float
    gate_penalty: float
    epochs: int
    gates_curves: bool = False
    """Whether the gates follow the periodic embeddings, with one for each curve."""
    curves: int = 3
    gate_rate: float = 1.0
    weight_decay: float = 0.0

    def trainer(self, inputs: Sequence[Input], n_outputs: int, truth: Truth) -> Trainer:
        """An untrained network for a table, with its trainer."""
        n_rows = len(truth.y)
        layers = self._front(inputs, self.gate_penalty * (_USUAL_ROWS / n_rows) ** 0.5)
        width = len(inputs)
        for layer in layers:
            width = layer.output_width(width)
        for size in self.hidden:
            layers += [_dense(width, size), ReLU(), Dropout(self.dropout)]
            width = size
        return Trainer(
            Sequential([*layers, _dense(width, n_outputs)], seed=0),
            CrossEntropy() if truth.is_classes else MSE(),
            AdamW(Cosine(self.lr, warmup=0.05), (0.9, 0.95), weight_decay=self.weight_decay),
            batch_size=int(np.clip(2 ** round(np.log2(1.5 * n_rows**0.5)), 32, 256)),
            seed=0,
        )

    def epochs_for(self, n_rows: int, factor: float) -> int:
        """Larger tables get more steps, in fewer epochs."""
        return max(1, round(factor * self.epochs * (_USUAL_ROWS / n_rows) ** 0.25))

    def _front(self, inputs: Sequence[Input], penalty: float) -> list[Layer]:
        layers: list[Layer] = []
        width = len(inputs)
        if levels := [one.n_levels for one in inputs if one.role == "code"]:
            layers.append(Embedding(width, levels))
            width = layers[-1].output_width(width)
        gate_place = len(layers)
        if (n_numbers := sum(one.role == "number" for one in inputs)) and self.curves:
            layers.append(
                PeriodicEmbedding(width, n_numbers, self.curves, sigma=self.sigma, decay_scale=0)
            )
            if self.gates_curves:
                gate_place, width = len(layers), layers[-1].output_width(width)
        gate = Scale(width, L1(penalty), rate_scale=self.gate_rate, decay_scale=0)
        layers.insert(gate_place, gate)
        return layers


DESIGNS = (
    Design((128, 128), 0.07, 0.12, 0.02, 3e-4, 75),
    Design((128, 128), 0.7, 0.05, 0.012, 5e-4, 75, gates_curves=True),
    Design((128, 128, 128), 0.25, 0.08, 0.008, 1.5e-3, 75, gates_curves=True),
)
# Small, and penalised so hard that the gates of useless columns close. Decay keeps the
# weights from growing to make up for a closing gate.
SCOUT = Design((64, 64), 0.3, 0.1, 0.005, 0.014, 25, curves=1, gate_rate=4.0, weight_decay=0.1)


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
