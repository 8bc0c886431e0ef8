"""scikit-learn estimators on the engine, and conversions from and to other libraries."""

from pympl.estimators.classifier import MLPClassifier as MLPClassifier
from pympl.estimators.conversion import from_sklearn as from_sklearn
from pympl.estimators.conversion import from_torch as from_torch
from pympl.estimators.conversion import to_torch as to_torch
from pympl.estimators.linear import LinearRegression as LinearRegression
from pympl.estimators.linear import Perceptron as Perceptron
from pympl.estimators.regressor import MLPRegressor as MLPRegressor
