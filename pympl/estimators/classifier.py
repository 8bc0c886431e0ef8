"""The replacement for scikit-learn's `MLPClassifier`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from pympl._dataset import Dataset
from pympl._inputs import read_array, read_features
from pympl._types import Array, Input
from pympl.activations import Activation
from pympl.estimators._base import BaseMLP, has_partial_fit
from pympl.estimators._conventions import log_loss
from pympl.estimators._data import validate_pair, validate_weights
from pympl.losses import CrossEntropy, Loss
from pympl.model import Sequential


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron for classes or for several labels a row.

    It takes the place of `sklearn.neural_network.MLPClassifier`, and gives the same model for the
    same `random_state`. The parameters from `dropout` on are additions.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default (100,)
    activation : str or layer, default "relu"
        `identity`, `logistic`, `tanh` or `relu`; also `leaky_relu`, `prelu`, `elu`, `selu`,
        `mish`, or a layer such as `LeakyReLU(0.1)`.
    solver : {"adam", "sgd", "lbfgs"}, default "adam"
    alpha : float, default 1e-4
        The L2 penalty is `alpha / 2 · Σ w²`, divided by the batch's rows or sum of weights.
    batch_size : int or "auto", default "auto"
        "auto" is 200, or all rows if there are fewer.
    learning_rate : {"constant", "invscaling", "adaptive"}, default "constant"
        For `sgd`. "invscaling" divides the first rate by `(t_ + 1) ** power_t`. "adaptive"
        divides the rate by 5 where training would stop, until it is below 1e-6.
    learning_rate_init : float, default 1e-3
    power_t : float, default 0.5
    max_iter : int, default 200
        The most epochs, or iterations of `lbfgs`.
    shuffle : bool, default True
    random_state : int or RandomState, optional
        Fixes the first weights, the validation split, the batches and dropout.
    tol : float, default 1e-4
        The least gain in loss or validation score that counts; for `lbfgs`, the gradient at
        which to stop.
    verbose : bool, default False
    warm_start : bool, default False
        Whether `fit` starts from the present weights.
    momentum : float, default 0.9
    nesterovs_momentum : bool, default True
    early_stopping : bool, default False
        Whether to watch the score on validation data instead of the loss, and keep the best
        weights. `lbfgs` ignores it.
    validation_fraction : float, default 0.1
    beta_1, beta_2, epsilon : float, default 0.9, 0.999 and 1e-8
        Adam's constants.
    n_iter_no_change : int, default 10
        Training stops when more epochs than this in a row gain less than `tol`.
    max_fun : int, default 15000
        The most evaluations of the loss by `lbfgs`.
    dropout : float or sequence of float, default 0
        One rate, or one for each hidden layer.
    l1 : float, default 0
        The L1 penalty is `l1 · Σ |w|`, divided like `alpha`'s. It gives exact zeros.
    n_threads : int, optional
        The most threads to use. The results do not depend on it.
    callbacks : list of Callback or of functions `(trainer, logs)`, optional
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`. For several labels a row, a list with one dict for each.

    Attributes
    ----------
    classes_ : ndarray
    coefs_, intercepts_ : list of ndarray
        Of shapes `(n_in, n_out)` and `(n_out,)`. Writes to them take effect.
    loss_, best_loss_, loss_curve_ : float, float and list of float
        With the penalties included.
    validation_scores_, best_validation_score_ : list of float and float, or None
    validation_loss_curve_ : list of float, or None
        Without the penalties.
    n_iter_, t_ : int
        The epochs of the latest call, and the rows seen in all calls.
    n_layers_, n_outputs_, out_activation_, n_features_in_, feature_names_in_
    model_ : Sequential
    history_ : History

    Examples
    --------
    >>> classifier = MLPClassifier((128, 64), dropout=0.2, random_state=0).fit(X, y)
    >>> labels = classifier.predict(X_test)
    """

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | Activation = "relu"
    _: KW_ONLY
    class_weight: Mapping[Any, float] | list[Mapping[Any, float]] | str | None = None

    loss = "log_loss"
    # For several labels a row, it knows whether to give them back as a sparse matrix.
    _binarizer = None  # type: Any

    @available_if(has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Input, y: Input, sample_weight: Input = None, classes: Input = None
    ) -> Self:
        """Train for one epoch on these rows, going on with the optimizer's state.

        `classes` lists all classes that will ever come. The first call needs it.
        """
        known = getattr(self, "classes_", None)
        if classes is None and known is None:
            raise ValueError("classes must be passed to the first call of partial_fit")
        if classes is not None and not np.array_equal(classes, known):  # type: ignore[arg-type]
            classes = unique_labels(classes)
            if known is None:
                return self._fit((X, y, sample_weight), None, True, classes_=classes)
            if not np.array_equal(classes, known):
                raise ValueError(f"classes is {classes}, but the model was started with {known}")
        return self._fit((X, y, sample_weight), None, True)

    def predict(self, X: Input) -> Any:
        """The likeliest class of each row, or a 0 or 1 for each label."""
        chosen = self._choose(self._outputs(X))
        if chosen.ndim == 1:
            return np.asarray(self.classes_).take(chosen, mode="clip")
        return chosen if self._binarizer is None else self._binarizer.inverse_transform(chosen)

    def predict_proba(self, X: Input) -> Array:
        """Probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        p = self._activate(self._outputs(X))
        return np.concatenate([1 - p, p], axis=1) if p.shape[1] == 1 else p

    def predict_log_proba(self, X: Input) -> Array:
        """The logarithm of `predict_proba`."""
        logarithms: Array = np.log(self.predict_proba(X))
        return logarithms

    def _choose(self, outputs: Array) -> Array:
        """Class numbers (m,), or labels (m, n_outputs)."""
        if outputs.shape[1] > 1 and self.out_activation_ != "logistic":
            numbers: Array = outputs.argmax(axis=1)
            return numbers
        return ((outputs[:, 0] if outputs.shape[1] == 1 else outputs) > 0).astype(np.intp)

    def _read(
        self, X: Input, y: Input, weights: Input, reset: bool, incremental: bool
    ) -> tuple[Dataset, int]:
        X, y = validate_pair(self, X, y, reset, numeric=False)
        if reset:
            # The binarizer refuses what are not labels; a vector of integers always is.
            binarizer = None if y.ndim == 1 and y.dtype.kind in "iu" else LabelBinarizer().fit(y)
            self._binarizer = binarizer if y.ndim == 2 else None
            if not incremental:
                self.classes_ = np.unique(y) if binarizer is None else binarizer.classes_
            softmax = y.ndim == 1 and len(self.classes_) > 2
            self.out_activation_ = "softmax" if softmax else "logistic"
        elif not incremental and set(found := unique_labels(y)) != set(self.classes_):
            raise ValueError(
                f"warm_start needs the classes of the last fit, {self.classes_}, but y has {found}"
            )
        targets, weights = self._encode(y, "y"), validate_weights(weights, X.shape[0])
        if self.class_weight is not None:
            if incremental and self.class_weight == "balanced":
                raise ValueError(
                    "partial_fit cannot tell class_weight='balanced' from one batch; give a dict"
                )
            self._by_class = self._class_weights(targets, weights)
        n_classes = len(self.classes_)
        n_outputs = targets.shape[1] if y.ndim == 2 else n_classes if n_classes > 2 else 1
        return Dataset(read_features(X), [targets], [self._weigh(targets, weights)]), n_outputs

    def _read_validation(self, X: Input, y: Input, weights: Input) -> Dataset:
        X, y = validate_pair(self, X, y, reset=False, numeric=False)
        targets = self._encode(y, "y_val")
        weights = self._weigh(targets, validate_weights(weights, X.shape[0], "sample_weight_val"))
        return Dataset(read_features(X), [targets], [weights], "validation ")

    def _encode(self, y: Any, name: str) -> Array:
        """Class numbers, or a dense matrix of labels."""
        classes = np.asarray(self.classes_)
        softmax = self.out_activation_ == "softmax"
        if softmax if y.ndim == 2 else (len(classes) > 2 and not softmax):
            raise ValueError(f"{name} has shape {y.shape}, unlike the y that started the model")
        if y.ndim == 2:
            y = read_array(y, name)
            labels: Array = y > 0
            if (labels * y.max() != y).any():
                raise ValueError(f"{name} has several columns, so it must hold 0 and 1 alone")
            if y.shape[1] > len(classes):
                raise ValueError(f"{name} has {y.shape[1]} labels, but the classes are {classes}")
            return labels
        try:
            numbers: Array = classes.searchsorted(y)
            known = classes.take(numbers, mode="clip") == y
        except TypeError:
            known = np.zeros(len(y), bool)
        if not known.all():
            raise ValueError(
                f"`{name}` has classes not in `self.classes_`: it holds {y[~known].tolist()[0]!r}, "
                f"and the model knows {classes}"
            )
        return numbers

    def _class_weights(self, targets: Array, weights: Array | None) -> Array | None:
        classes = np.asarray(self.classes_)
        if targets.ndim == 2:
            return None
        if isinstance(self.class_weight, str):
            counted = np.ones(len(targets)) if weights is None else weights
            return CrossEntropy(0, "balanced").class_weights(targets, len(classes), counted)
        by_class: Array = compute_class_weight(self.class_weight, classes=classes, y=classes)
        return by_class

    def _weigh(self, targets: Array, weights: Array | None) -> Array | None:
        """`weights` times each row's class weight."""
        if self.class_weight is None:
            return weights
        if self._by_class is None:
            factors: Array = compute_sample_weight(self.class_weight, targets.astype(int))
        else:
            factors = self._by_class[targets]
        return factors if weights is None else factors * weights

    def _loss_for(self, model: Sequential) -> Loss:
        return log_loss(self.out_activation_ == "softmax", model.dtype)

    def _strata(self, data: Dataset) -> Array | None:
        # scikit-learn stratifies two classes, but not more.
        return data.targets[0] if self.n_outputs_ == 1 else None

    def _score_outputs(self, outputs: Array, y: Array, weights: Array | None) -> float:
        chosen = self._choose(outputs)
        if chosen.ndim == 1:
            chosen = chosen.clip(max=len(self.classes_) - 1)
        return float(np.average((chosen == y).reshape(len(y), -1).all(axis=1), weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
