"""scikit-learn estimators for data frames."""

from pympl.tabular.estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
