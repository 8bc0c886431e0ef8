"""Which inputs bear on the target. A network alone is easily distracted by those that do not."""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from pympl._types import Array, Rows
from pympl.tabular.encoding import Input
from pympl.tabular.scoring import Truth

_TREES = 30
_MOST_ROWS = 3000
_LEAST_IMPORTANCE = 0.1
_ABOVE_NOISE = 2.0


def relevant_inputs(X: Array, inputs: Sequence[Input], truth: Truth, rows: Rows, seed: int) -> Rows:
    """The inputs of the columns that randomised trees, grown on `rows` alone, make use of."""
    rows = np.random.default_rng(seed).permutation(rows)[:_MOST_ROWS]
    y, weights = truth.take(rows)
    kind = ExtraTreesClassifier if truth.is_classes else ExtraTreesRegressor
    forest = kind(_TREES, max_features=0.5, min_samples_leaf=5, n_jobs=1, random_state=seed % 2**32)
    forest.fit(X[rows], y.ravel() if y.size == len(y) else y, weights)
    columns = np.array([one.position for one in inputs])
    importances = np.bincount(columns, forest.feature_importances_)
    # They sum to 1, so this is their self-weighted mean, which useless columns hardly move.
    typical = importances @ importances
    # Columns that matter only together score low, yet above the useless ones around them.
    noise = np.median(importances[np.unique(columns)])
    used = importances[columns] >= min(_LEAST_IMPORTANCE * typical, _ABOVE_NOISE * noise)
    # Trees read a code as an amount, and so cannot judge it.
    return np.flatnonzero(used | [one.role == "code" for one in inputs])
