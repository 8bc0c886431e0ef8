"""What `MLPClassifier` and `MLPRegressor` share."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from pympl import _core
from pympl._dataset import Dataset
from pympl._inputs import read_features
from pympl._types import Array, Input
from pympl.callbacks import CallbackLike
from pympl.estimators._conventions import SklearnAdam, SklearnSGD
from pympl.estimators._data import float_type, is_plain, validate
from pympl.estimators._epochs import CURVES, Epochs, hold_out
from pympl.estimators._lbfgs import run_lbfgs
from pympl.estimators._network import Network
from pympl.estimators._parameters import (
    ParameterError,
    activation_layer,
    check_parameters,
    hidden_sizes,
)
from pympl.history import History
from pympl.losses import Loss
from pympl.model import Sequential
from pympl.optimizers import Optimizer
from pympl.trainer import Trainer


def _weights_property(name: str, doc: str) -> Any:
    def get(self: BaseMLP) -> Any:
        arrays = None if self._network is None else self._network.get_list(name)
        if arrays is None:
            raise AttributeError(f"{type(self).__name__} has no {name} before it is fitted")
        return arrays

    def assign(self: BaseMLP, arrays: Any) -> None:
        self._network = self._network or Network(self.activation, self.dropout)
        self._network.set_list(name, arrays)

    def delete(self: BaseMLP) -> None:
        self._network = None

    return property(get, assign, delete, doc)


def has_partial_fit(estimator: BaseMLP) -> bool:
    """The condition under which the method `partial_fit` exists."""
    if estimator.solver == "lbfgs":
        raise AttributeError(
            "partial_fit needs solver='adam' or 'sgd'; lbfgs uses all rows at once"
        )
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class BaseMLP(BaseEstimator):  # type: ignore[misc]
    """The keyword-only parameters, and the course of a fit. Subclasses deal with the targets."""

    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: int | float = 10
    max_fun: int = 15000
    dropout: float | Sequence[float] = 0.0
    l1: float = 0.0
    n_threads: int | None = None
    callbacks: Sequence[CallbackLike] | None = None

    _network = None  # type: Network | None
    _checked = ()  # type: tuple[object, ...]

    coefs_ = _weights_property("coefs_", "The weights of each layer, of shape (n_in, n_out).")
    intercepts_ = _weights_property("intercepts_", "The biases of each layer.")

    if TYPE_CHECKING:

        def _read(
            self, X: Input, y: Input, weights: Input, reset: bool, incremental: bool
        ) -> tuple[Dataset, int]:
            """The training data and the number of outputs. `reset` starts a new model."""

        def _read_validation(self, X: Input, y: Input, weights: Input) -> Dataset: ...
        def _loss_for(self, model: Sequential) -> Loss: ...
        def _score_outputs(self, outputs: Array, y: Array, weights: Array | None) -> float: ...

    def _strata(self, data: Dataset) -> Array | None:
        """The classes that the split of `early_stopping` keeps in proportion."""
        return None

    @property
    def model_(self) -> Sequential:
        """The fitted network itself, for export and inspection. Its outputs are raw."""
        network = self._fitted_network()
        network.shared = True
        return network.model(self.activation, self.dropout)

    @property
    def history_(self) -> History:
        """The curves of `Trainer`, since the model was first fitted."""
        trainer = self._fitted_network().trainer
        return History() if trainer is None else trainer.history

    def fit(
        self,
        X: Input,
        y: Input,
        sample_weight: Input = None,
        *,
        X_val: Input = None,
        y_val: Input = None,
        sample_weight_val: Input = None,
    ) -> Self:
        """Train a new model or, under `warm_start`, the present one with a new optimizer.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array of shape (n_samples,), optional
        X_val, y_val, sample_weight_val : optional
            Validation data, scored after each epoch. `early_stopping` watches it instead of
            holding out `validation_fraction`.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("validation data needs both X_val and y_val")
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit((X, y, sample_weight), validation, incremental=False)

    def _fit(
        self,
        given: tuple[Input, Input, Input],
        given_validation: tuple[Input, Input, Input] | None,
        incremental: bool,
        **learned: Any,
    ) -> Self:
        """`learned` are attributes that the caller has found, to be kept only if all goes well."""
        self._check_parameters()
        if incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True: it runs one epoch")
        before = vars(self).copy()
        try:
            self.__dict__.update(learned)
            trainer, train, validation, rng = self._prepare(given, given_validation, incremental)
        except BaseException:
            # Refused data must not cost the model that was there.
            self.__dict__ = before
            raise
        if self.solver == "lbfgs":
            run_lbfgs(self, trainer, train, validation)
        else:
            Epochs(self, trainer, train, validation).run(rng, incremental)
        return self

    def _check_parameters(self) -> None:
        names, read = _parameters_of(type(self))  # type: ignore[arg-type]
        values = read(self)
        # A loop of `partial_fit` checks them once.
        if self._checked and all(map(operator.is_, values, self._checked)):
            return
        check_parameters(self, names)
        if self.solver == "lbfgs" and (np.any(self.dropout) or self.callbacks):
            raise ParameterError("dropout and callbacks need solver='adam' or 'sgd', not 'lbfgs'")
        self._checked = values

    def _prepare(
        self,
        given: tuple[Input, Input, Input],
        given_validation: tuple[Input, Input, Input] | None,
        incremental: bool,
    ) -> tuple[Trainer, Dataset, Dataset | None, Any]:
        """The trainer, checked data for training and validation, and the random state."""
        reset = self._network is None or not (self.warm_start or incremental)
        train, n_outputs = self._read(*given, reset, incremental)
        validation = None if given_validation is None else self._read_validation(*given_validation)
        splits = self.early_stopping and validation is None and self.solver != "lbfgs"
        # Seeding is slow, so it is left to the shuffle where nothing else draws.
        rng: Any = check_random_state(self.random_state) if reset or splits else self.random_state
        if reset:
            self._initialize(train.features.values, n_outputs, rng)
        network = self._fitted_network()
        model = network.model(self.activation, self.dropout)
        if n_outputs != model.n_outputs:
            raise ValueError(f"y needs {n_outputs} outputs, but the model has {model.n_outputs}")
        train = train.row_major()
        if splits:
            train, validation = hold_out(train, self.validation_fraction, self._strata(train), rng)
        if validation is not None:
            validation = validation.weighted([None])
        keeps_optimizer = (
            incremental and network.trainer is not None and "loss_curve_" in vars(self)
        )
        trainer = network.trainer_for(
            model,
            self._loss_for(model),
            self.alpha,
            0.0 if self.solver == "lbfgs" else self.l1,
            None if keeps_optimizer else self._new_optimizer(),
        )
        network.shared |= bool(self.callbacks)
        trainer.history.classes = vars(self).get("classes_")
        if trainer.threads != self.n_threads:
            trainer.threads = self.n_threads
        for data in (train,) if validation is None else (train, validation):
            trainer.objective.bind(data, trainer._threads)
        return trainer, train, validation, rng

    def _initialize(self, X: Input, n_outputs: int, rng: np.random.RandomState) -> None:
        sizes = [X.shape[1], *hidden_sizes(self.hidden_layer_sizes), n_outputs]
        self._network = Network(self.activation, self.dropout)
        self._network.initialize(sizes, float_type(X), rng)
        self._name_features()
        self.n_iter_, self.t_, self.n_layers_, self.n_outputs_ = 0, 0, len(sizes), n_outputs
        for name in CURVES:
            self.__dict__.pop(name, None)

    def _name_features(self) -> None:
        if hasattr(self, "feature_names_in_"):
            model = self._fitted_network().model(self.activation, self.dropout)
            model.feature_names = tuple(self.feature_names_in_)

    def _new_optimizer(self) -> Optimizer:
        if self.solver == "adam":
            return SklearnAdam(self.learning_rate_init, (self.beta_1, self.beta_2), self.epsilon)
        momentum = float(self.momentum) if self.solver == "sgd" else 0.0
        nesterov = bool(self.nesterovs_momentum)
        return SklearnSGD(
            self.learning_rate_init, momentum, nesterov, self.learning_rate, self.power_t
        )

    def _validation_score(self, trainer: Trainer, data: Dataset) -> float:
        outputs = trainer.model._network.predict(data.features.view, data.rows, trainer._threads)
        y, weights = data.targets[0], data.weights[0]
        assert y is not None
        weights = None if weights is None else data.selected(weights)
        return self._score_outputs(outputs, data.selected(y), weights)

    def _fitted_network(self) -> Network:
        if self._network is None:
            check_is_fitted(self)
        assert self._network is not None
        return self._network

    def _outputs(self, X: Input) -> Array:
        """The last layer's values before its activation, in the wider of the two dtypes."""
        engine = self._fitted_network().model(self.activation, self.dropout)._network
        outputs, threads = None, self.n_threads or 0
        if is_plain(X) and "feature_names_in_" not in vars(self):
            try:
                outputs = engine.predict(X, None, threads)
            except ValueError:
                outputs = None  # scikit-learn words the error.
        if outputs is None:
            X = validate(self, X, reset=False)
            outputs = engine.predict(read_features(X).view, None, threads)
        if outputs.dtype is not X.dtype:
            outputs = outputs.astype(np.result_type(outputs.dtype, X.dtype), copy=False)
        return outputs

    def _activate(self, outputs: Array) -> Array:
        """Apply `out_activation_`, which programs are known to replace."""
        name = self.out_activation_
        if name == "identity":
            return outputs
        if name == "softmax":
            return _core.softmax(outputs)
        if name == "exp":
            return np.exp(outputs, out=outputs)
        layer = activation_layer(name)
        return _core.activate(layer.kind, outputs, *layer.constants())[0]

    def __copy__(self) -> Self:
        # Assigning to a shallow copy's `coefs_` must not reach the original.
        twin = type(self).__new__(type(self))
        twin.__dict__ = vars(self) | {"_network": copy.deepcopy(self._network)}
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return self._network is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@cache
def _parameters_of(cls: type[BaseMLP]) -> tuple[list[str], Callable[[BaseMLP], Any]]:
    """The names of the parameters, and the function that reads them all."""
    names = [field.name for field in fields(cls)]
    return names, operator.attrgetter(*names)
