"""Which rows each member is stopped on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold

from pympl._types import Rows


def held_out_folds(
    y: NDArray[Any], groups: Rows | None, n_folds: int, rng: np.random.Generator
) -> list[Rows]:
    """Up to `n_folds` disjoint sets of rows, none of which takes a whole class from training.

    `y` holds class indices of shape (m,), or quantities of shape (m, n_outputs). `groups`
    numbers the rows' groups from 0. Without groups each fold spans the range of `y`.
    """
    if groups is None:
        groups = np.arange(len(y))
        order = np.lexsort((rng.random(len(y)), y.reshape(len(y), -1)[:, 0]))
        folds = [np.sort(order[start::n_folds]) for start in range(n_folds)]
    elif groups.max() == 0:
        raise ValueError("groups holds one group, so none can be held out; give X_val and y_val.")
    else:
        n_splits = min(n_folds, int(groups.max()) + 1)
        splitter = GroupKFold(n_splits, shuffle=True, random_state=int(rng.integers(2**32)))
        folds = [held for _, held in splitter.split(y, groups=groups)]
    if y.ndim == 1:
        folds = [_sparing_classes(held, y, groups) for held in folds]
    folds = [held for held in folds if 0 < len(held) < len(y)]
    if not folds:
        raise ValueError(
            f"No row can be held out of these {len(y)} samples without taking a whole class from "
            "training. Give more rows or groups for each class, or X_val and y_val."
        )
    return folds


def _sparing_classes(held: Rows, y: Rows, groups: Rows) -> Rows:
    totals = np.bincount(y)
    lost = np.bincount(y[held], minlength=len(totals)) == totals
    needed = groups[held[lost[y[held]]]]
    spared: Rows = held[~np.isin(groups[held], needed)]
    return spared
