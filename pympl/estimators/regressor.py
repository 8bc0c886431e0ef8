"""The replacement for scikit-learn's `MLPRegressor`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from pympl._dataset import Dataset
from pympl._inputs import read_features
from pympl._types import Array, Input
from pympl.activations import Activation
from pympl.estimators._base import BaseMLP, has_partial_fit
from pympl.estimators._data import validate_pair, validate_weights
from pympl.estimators._parameters import regression_loss
from pympl.losses import Loss, LossLike, Poisson
from pympl.model import Sequential


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron for one or more numeric targets.

    It takes the place of `sklearn.neural_network.MLPRegressor`, and gives the same model for the
    same `random_state`. Apart from `loss`, `class_weight` and `classes_`, its parameters and
    attributes are those of `MLPClassifier`. The validation score is R².

    Parameters
    ----------
    loss : str, Loss or function, default "squared_error"
        `squared_error` or `poisson`; also `absolute_error`, `huber`, an object such as
        `Huber(0.5)`, or a function `(z, y) -> (loss of each row, its derivative by z)`.

    Examples
    --------
    >>> regressor = MLPRegressor("huber", (64, 64), early_stopping=True)
    >>> regressor.fit(X, y, X_val=X_val, y_val=y_val).history_.plot()
    """

    loss: str | LossLike = "squared_error"
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | Activation = "relu"

    @available_if(has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Train for one epoch on these rows, going on with the optimizer's state."""
        return self._fit((X, y, sample_weight), None, True)

    def predict(self, X: Input) -> Array:
        """Values of shape (n_samples,), or (n_samples, n_outputs) for several targets."""
        values = self._activate(self._outputs(X))
        return values.reshape(-1) if values.shape[1] == 1 else values

    def _read(
        self, X: Input, y: Input, weights: Input, reset: bool, incremental: bool
    ) -> tuple[Dataset, int]:
        X, y = validate_pair(self, X, y, reset, numeric=True)
        y = y.reshape(len(y), -1)
        if reset:
            counts = isinstance(regression_loss(self.loss), Poisson)
            self.out_activation_ = "exp" if counts else "identity"
        return Dataset(read_features(X), [y], [validate_weights(weights, len(y))]), y.shape[1]

    def _read_validation(self, X: Input, y: Input, weights: Input) -> Dataset:
        X, y = validate_pair(self, X, y, reset=False, numeric=True)
        if len(y) < 2:
            raise ValueError("X_val needs at least two rows, since R² is undefined on one")
        weights = validate_weights(weights, len(y), "sample_weight_val")
        return Dataset(read_features(X), [y.reshape(len(y), -1)], [weights], "validation ")

    def _loss_for(self, model: Sequential) -> Loss:
        loss = regression_loss(self.loss)
        if isinstance(loss, Poisson) != (self.out_activation_ == "exp"):
            raise ValueError(
                f"loss={self.loss!r} cannot go on training a model whose out_activation_ is "
                f"{self.out_activation_!r}; fit a new one"
            )
        return loss

    def _score_outputs(self, outputs: Array, y: Array, weights: Array | None) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._activate(outputs)
            finite = np.isfinite(values).all()
            return float(r2_score(y, values, sample_weight=weights)) if finite else math.nan
