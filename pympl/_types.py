"""Type aliases that the core modules share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = NDArray[np.int64]
Input: TypeAlias = Any
"""An array, nested lists, a pandas or polars frame, or a SciPy sparse matrix."""
State: TypeAlias = dict[str, Any]
"""Nested dicts with string keys, and lists, whose leaves are JSON values and arrays."""
