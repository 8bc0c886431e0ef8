"""Trained networks from scikit-learn and PyTorch, and to PyTorch."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from sklearn import neural_network
from sklearn.utils.validation import check_is_fitted

from pympl.estimators.classifier import MLPClassifier
from pympl.estimators.regressor import MLPRegressor
from pympl.model import Sequential

if TYPE_CHECKING:
    import torch


def from_sklearn(fitted: Any) -> MLPClassifier | MLPRegressor:
    """The pympl estimator with the parameters and fitted attributes of scikit-learn's.

    Its `model_` is the network. The optimizer's moments are private to scikit-learn, so a
    following `partial_fit` starts them afresh.

    Parameters
    ----------
    fitted : sklearn.neural_network.MLPClassifier or MLPRegressor
    """
    if not isinstance(fitted, neural_network.MLPClassifier | neural_network.MLPRegressor):
        raise TypeError(
            "from_sklearn takes scikit-learn's MLPClassifier or MLPRegressor (of a pipeline, give "
            f"the last step), got {type(fitted).__module__}.{type(fitted).__name__}"
        )
    check_is_fitted(fitted)
    ours = MLPClassifier() if isinstance(fitted, neural_network.MLPClassifier) else MLPRegressor()
    parameters = ours.get_params().keys() & vars(fitted).keys()
    attributes = [name for name in vars(fitted) if name.endswith("_") and name[0] != "_"]
    for name in (*parameters, *attributes):
        setattr(ours, name, copy.deepcopy(getattr(fitted, name)))
    ours._name_features()
    # A copy holds the weights in the engine alone, as after `fit`.
    return copy.deepcopy(ours)


def from_torch(sequential: torch.nn.Module) -> Sequential:
    """A model with the layers and a copy of the weights of a `torch.nn.Sequential`.

    It takes `Linear`, `LayerNorm`, `Dropout`, `Flatten`, the activations that pympl has, nested
    `Sequential`s and whatever `to_torch` makes. Layers that share a weight stay tied. The model
    is float64 if the weights are, and otherwise float32.

    Raises
    ------
    ValueError
        For any other layer, which it names.
    """
    from pympl.estimators._torch import Importer

    return Importer().model(sequential)


def to_torch(model: Any) -> torch.nn.Sequential:
    """A `torch.nn.Sequential`, in evaluation mode, with a copy of the weights.

    Parameters
    ----------
    model : Sequential, or a fitted estimator for its `model_`

    Raises
    ------
    ValueError
        For a layer that has no counterpart, which it names.
    """
    from pympl.estimators._torch import Exporter

    model = model.model_ if hasattr(type(model), "model_") else model
    if not isinstance(model, Sequential):
        raise TypeError(f"to_torch takes a model or an MLP estimator, got {type(model).__name__}")
    return Exporter(model).sequential()
