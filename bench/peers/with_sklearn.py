"""scikit-learn: `partial_fit` on all the rows, in the workload's dtype, with no penalty."""

from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.neural_network import MLPClassifier, MLPRegressor

from ..workloads import Array, Workload, dense_layers

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic", "identity": "identity"}
_REGRESSION_LOSSES = {"mse": "squared_error", "poisson": "poisson"}


def supports(workload: Workload) -> bool:
    """It lacks dropout, mixed precision, and some of the activations and losses."""
    return (
        workload.activation in _ACTIVATIONS
        and workload.loss not in {"mae", "huber"}
        and not (workload.dropout or workload.precision)
    )


class Training:
    """An estimator whose first weights are replaced by the workload's."""

    loss: float

    def __init__(self, workload: Workload, X: Any, y: Array, threads: int) -> None:
        settings = {
            "hidden_layer_sizes": workload.sizes[1:-1],
            "activation": _ACTIVATIONS[workload.activation],
            "solver": workload.optimizer,
            "learning_rate_init": workload.lr,
            "batch_size": workload.batch,
            "alpha": 0,
            "momentum": 0,
            "nesterovs_momentum": False,
            # A seed would give every call of partial_fit the same order.
            "random_state": np.random.RandomState(0),
        }
        outputs = workload.sizes[-1]
        self._X, self._y = X, y.ravel() if outputs == 1 else y
        self._loss_factor, self._loss_offset = 1, 0.0
        first_batch = X[: workload.batch], self._y[: workload.batch]
        if workload.loss in _REGRESSION_LOSSES:
            estimator = MLPRegressor(loss=_REGRESSION_LOSSES[workload.loss], **settings)
            self.estimator = estimator.partial_fit(*first_batch)
        else:
            classes = np.arange(max(2, outputs))
            self.estimator = MLPClassifier(**settings).partial_fit(*first_batch, classes=classes)
        if workload.loss == "mse":  # It reports a mean over the outputs.
            self._loss_factor = outputs
        if workload.loss == "poisson":  # It reports half the deviance.
            self._loss_offset = float((y - xlogy(y, y)).sum() / len(y))
        self._restart(dense_layers(workload.model()))

    def _restart(self, layers: list[dict[str, Array]]) -> None:
        if self.estimator.n_outputs_ < len(layers[-1]["bias"]):
            # Two classes get one logistic output, which is the difference of two logits.
            layers[-1] = {name: np.diff(values) for name, values in layers[-1].items()}
        self.estimator.coefs_ = [layer["weight"] for layer in layers]
        self.estimator.intercepts_ = [layer["bias"] for layer in layers]
        del self.estimator._optimizer  # Forget the moments of the call that set it up.

    def epoch(self) -> None:
        """Shuffle the rows and train on each once."""
        self.estimator.partial_fit(self._X, self._y)
        self.loss = float(self.estimator.loss_) * self._loss_factor + self._loss_offset
