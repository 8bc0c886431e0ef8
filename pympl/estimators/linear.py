"""The two models without a hidden layer: least squares and Rosenblatt's perceptron."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from pympl._inputs import read_array
from pympl._types import Array, Input
from pympl.estimators._data import float_type, validate, validate_weights
from pympl.estimators._parameters import check_parameters
from pympl.history import History
from pympl.layers import Dense, Layer, Standardize
from pympl.losses import MSE, Loss
from pympl.model import Sequential
from pympl.optimizers import SGD
from pympl.trainer import Trainer

_BLOCK_VALUES = 1 << 20
_POWER_ITERATIONS = 30
_FIRST_ROUND = 20


class _Scaled:
    """A linear model, starting at zero, on standardized columns of `X`.

    Attributes
    ----------
    X : array or CSR matrix
        What to train `model` on.
    weight : ndarray of shape (n_outputs, n_features)
        A live view.
    """

    def __init__(
        self, X: Input, n_outputs: int, bias: bool, scale: bool, weights: Array | None = None
    ) -> None:
        n_features, is_sparse = X.shape[1], sparse.issparse(X)
        self._shift, self._scale = np.zeros(n_features), np.ones(n_features)
        layers: list[Layer] = [Dense(n_features, n_outputs, bias, init="zeros")]
        if scale:
            # Centring would fill a sparse matrix, and needs an intercept to make up for it.
            self._shift, self._scale = _shift_and_scale(X, weights, bias and not is_sparse)
            if is_sparse:
                X = X @ sparse.diags(1 / self._scale)
            else:
                layers.insert(0, Standardize(self._shift.tolist(), self._scale.tolist()))
        self.X, self.model = X, Sequential(layers, "float64")
        self.weight, *self._bias = self.model.parameters().values()

    def unscaled(self) -> tuple[Array, Array]:
        """The coefficients and intercepts for the columns as the user has them."""
        coef = self.weight / self._scale
        return coef, sum(self._bias) - coef @ self._shift


def _shift_and_scale(X: Input, weights: Array | None, centre: bool) -> tuple[Array, Array]:
    # In blocks, since the scaler copies what it is given. `size` counts a sparse matrix's entries.
    scaler, n_rows = StandardScaler(with_mean=False), X.shape[0]
    for rows in gen_batches(n_rows, max(1, n_rows * _BLOCK_VALUES // max(X.size, 1))):
        part = None if weights is None else weights[rows]
        if part is None or part.any():
            scaler.partial_fit(X[rows].astype(float, copy=False), sample_weight=part)
    if centre:
        return scaler.mean_, scaler.scale_
    size = np.hypot(scaler.mean_, np.sqrt(scaler.var_))
    return np.zeros_like(size), np.where(size > 0, size, 1.0)


class _LinearModel(BaseEstimator):  # type: ignore[misc]
    """Prediction from `coef_` and `intercept_`."""

    @property
    def model_(self) -> Sequential:
        """A one-layer network with the present `coef_` and `intercept_`, for export."""
        check_is_fitted(self)
        coef = np.atleast_2d(self.coef_)
        layer = Dense(coef.shape[1], len(coef), init="zeros")
        model = Sequential([layer], float_type(coef), seed=0)
        model.load_state_dict({"0.weight": coef, "0.bias": np.resize(self.intercept_, len(coef))})
        if hasattr(self, "feature_names_in_"):
            model.feature_names = tuple(self.feature_names_in_)
        return model

    def _outputs(self, X: Input) -> Array:
        model = self.model_
        return model(validate(self, X, reset=False), self.n_threads)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(RegressorMixin, _LinearModel):  # type: ignore[misc]
    """Least squares by gradient descent on all rows at once, with Nesterov's momentum.

    The descent works on standardized columns and targets and finds its own learning rate, so
    there is nothing to scale or tune. `coef_` is in the units of the data.

    Parameters
    ----------
    fit_intercept : bool, default True
    max_iter : int, default 50000
        The most steps.
    tol : float, default 1e-8
        Stop once no entry of the standardized problem's gradient is larger.
    n_threads : int, optional

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,), or (n_targets, n_features) for a 2-D y
    intercept_ : float, or ndarray of shape (n_targets,)
    n_iter_ : int
    history_ : History
        Each step's loss, on the standardized targets.
    model_ : Sequential
    """

    fit_intercept: bool = True
    max_iter: int = 50_000
    tol: float = 1e-8
    n_threads: int | None = None

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Descend until the gradient vanishes; warn if `max_iter` comes first."""
        check_parameters(self, self.get_params())
        X, y = validate(self, X, y, multi_output=True, y_numeric=True)
        targets = read_array(y, "y").reshape(X.shape[0], -1)
        weights = validate_weights(sample_weight, len(targets))
        if weights is not None and (weights < 0).any():
            raise ValueError("sample_weight must not be negative")
        shift, scale = _shift_and_scale(targets, weights, self.fit_intercept)
        scaled = _Scaled(X, targets.shape[1], self.fit_intercept, True, weights)
        self._descend(scaled, (targets - shift) / scale, weights)
        coef, intercept = scaled.unscaled()
        self.coef_ = (coef * scale[:, None]).astype(float_type(X))
        self.intercept_ = (intercept * scale + shift).astype(float_type(X))
        if y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def _descend(self, scaled: _Scaled, y: Array, weights: Array | None) -> None:
        """Rounds of doubling length and rising momentum: each reaches flatter directions."""
        rate, steps = 1 / self._steepest_curvature(scaled, y, weights), _FIRST_ROUND
        self.history_ = History()
        while self.history_.epochs < self.max_iter:
            optimizer = SGD(rate, momentum=1 - _FIRST_ROUND / 2 / steps, nesterov=True)
            trainer = Trainer(
                scaled.model, MSE(), optimizer, None, len(y), False, 0, self.n_threads
            )
            trainer.history = self.history_
            data = trainer.objective.prepare(scaled.X, y, weights)
            trainer.fit_prepared(data, min(steps, self.max_iter - self.history_.epochs))
            self.n_iter_, steps = self.history_.epochs, 2 * steps
            gradients = trainer.objective.gradients(data, trainer._threads)[1].values()
            if max(np.abs(gradient).max() for gradient in gradients) <= self.tol:
                return
        warnings.warn(
            f"the gradient is still above tol={self.tol:g} after {self.max_iter} steps, as happens "
            "when columns nearly repeat each other; raise max_iter, or drop some",
            ConvergenceWarning,
            stacklevel=3,
        )

    def _steepest_curvature(self, scaled: _Scaled, y: Array, weights: Array | None) -> float:
        """The Hessian's largest eigenvalue, by power iteration. For y = 0 the gradient is H w."""
        objective = Trainer(scaled.model, MSE(), SGD(1.0)).objective
        data, rng = objective.prepare(scaled.X, np.zeros_like(y), weights), np.random.default_rng(0)
        views = scaled.model.parameters()
        vector = {key: rng.standard_normal(view.shape) for key, view in views.items()}
        for _ in range(_POWER_ITERATIONS):
            norm = float(np.linalg.norm(np.concatenate(list(vector.values()), axis=None))) or 1.0
            scaled.model.load_state_dict({key: part / norm for key, part in vector.items()})
            vector = objective.gradients(data, self.n_threads or 0)[1]
        for view in views.values():
            view[...] = 0
        return norm

    def predict(self, X: Input) -> Array:
        """Values with as many axes as the y of `fit`."""
        values = self._outputs(X)
        return values[:, 0] if np.ndim(self.coef_) == 1 else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class PerceptronLoss(Loss):
    """max(0, −y z) for targets of −1 and 1. Its slope is −y on a mistake, y z ≤ 0."""

    kind = "perceptron"
    score = "accuracy"


@dataclass(eq=False, repr=False, kw_only=True)
class Perceptron(ClassifierMixin, _LinearModel):  # type: ignore[misc]
    """Rosenblatt's rule: on each mistake, w gains `eta0 · y · x` and b gains `eta0 · y`.

    It stops after an epoch without a mistake, and warns if there is none. With more than two
    classes, one perceptron for each separates it from the rest.

    Parameters
    ----------
    eta0 : float, default 1
    max_iter : int, default 1000
        The most epochs.
    fit_intercept : bool, default True
    shuffle : bool, default True
    random_state : int or RandomState, default 0
    standardize : bool, default True
        Whether the rule sees standardized columns, without which mixed scales can take millions
        of epochs. `coef_` is in the units of the data either way.
    keep_best : bool, default True
        If the classes are not separated, end with the weights of the epoch that classified the
        most rows correctly, rather than the last.
    n_threads : int, optional

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1, n_features), or (n_classes, n_features) for more than two
    intercept_ : ndarray of shape (1,) or (n_classes,)
    separated_ : bool
    n_iter_ : int
    history_ : History
        Its `accuracy` is the share of each epoch's decisions that needed no update.
    model_ : Sequential
    """

    eta0: float = 1.0
    max_iter: int = 1000
    fit_intercept: bool = True
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = 0
    standardize: bool = True
    keep_best: bool = True
    n_threads: int | None = None

    def fit(self, X: Input, y: Input) -> Self:
        """Go through the rows one by one until none is a mistake."""
        check_parameters(self, self.get_params())
        X, y = validate(self, X, y)
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has one class, {classes.tolist()[0]!r}; separating takes two")
        positives = np.arange(len(classes)) if len(classes) > 2 else np.array([1])
        signs = np.where(numbers[:, None] == positives, np.int8(1), np.int8(-1))
        scaled = _Scaled(X, len(positives), self.fit_intercept, self.standardize)
        best_count, best = -1, scaled.unscaled()

        def is_separated(trainer: Trainer, logs: dict[str, float]) -> bool:
            nonlocal best_count, best
            outputs = scaled.model(scaled.X, self.n_threads)
            count = int(np.count_nonzero(_class_numbers(outputs) == numbers))
            if count >= best_count or not self.keep_best:
                best_count, best = count, scaled.unscaled()
            self.separated_ = bool((outputs * signs > 0).all())
            return logs["accuracy"] == 1

        seed = check_random_state(self.random_state).randint(2**31 - 1)
        loss, optimizer = PerceptronLoss(), SGD(self.eta0)
        trainer = Trainer(
            scaled.model, loss, optimizer, None, 1, self.shuffle, seed, self.n_threads
        )
        self.history_ = trainer.fit(
            scaled.X, signs, self.max_iter, callbacks=[is_separated], progress=False
        )
        self.classes_, self.n_iter_ = classes, self.history_.epochs
        self.coef_, self.intercept_ = best
        if not self.separated_:
            warnings.warn(
                f"the perceptron has not separated the classes in {self.max_iter} epochs. If no "
                "hyperplane separates them it never will: use MLPClassifier",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def decision_function(self, X: Input) -> Array:
        """w · x + b: of shape (n_samples,) for two classes, else (n_samples, n_classes)."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: Input) -> Array:
        """The class on whose side each row lies; among several, the one with the highest score."""
        numbers = _class_numbers(self._outputs(X))
        labels: Array = self.classes_[numbers]
        return labels


def _class_numbers(outputs: Array) -> Array:
    numbers: Array = outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0] > 0
    return numbers.astype(np.intp, copy=False)
