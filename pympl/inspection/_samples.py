"""Some rows of a data set, so that looking at a model takes bounded time and memory."""

import numpy as np

from pympl._dataset import Dataset
from pympl._objective import Objective
from pympl.inspection.tracing import Trace, trace_prepared

_MOST_VALUES = 1 << 23


def sample(data: Dataset, n_rows: int) -> Dataset:
    """A copy of up to `n_rows` rows in a random order, which is the same in each call."""
    rows = np.random.default_rng(0).choice(data.n_total, min(n_rows, data.n_total), replace=False)
    return data.with_inputs(data.features.values[rows], rows)


def trace_sample(objective: Objective, data: Dataset) -> Trace:
    """A trace, with dropout off, of as many rows as statistics need and memory allows."""
    plan = objective.model._plan
    objective.bind(data)  # Errors name the rows as the user knows them.
    width = plan.n_inputs + sum(node.n_out for node in plan.nodes)
    return trace_prepared(objective, sample(data, min(2048, max(32, _MOST_VALUES // width))))
