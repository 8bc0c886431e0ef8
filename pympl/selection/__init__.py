"""Model selection: many fresh copies of one trainer, trained side by side."""

from pympl.selection.bagging import Bagging as Bagging
from pympl.selection.cross_validation import CrossValidation as CrossValidation
from pympl.selection.cross_validation import cross_validate as cross_validate
