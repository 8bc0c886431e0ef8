"""What each ingredient of the table estimators is worth: their loss without it, over that with."""

import argparse
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.stats import gmean

import pympl
from pympl.tabular import designs, encoding, ensemble, scoring

from .tables import is_classification, read_table, score, split_table


def _designs(**changes: Any) -> tuple[Any, str, Any]:
    return (
        ensemble,
        "DESIGNS",
        {name: replace(design, **changes) for name, design in designs.DESIGNS.items()},
    )


# name -> (where, which attribute, its replacement)
ABLATIONS: dict[str, tuple[Any, str, Any]] = {
    "periodic": _designs(curves=0),
    "gates": _designs(gate_penalty=0.0),
    "dropout": _designs(dropout=0.0),
    "screening": _designs(screened=False),
    "smoothing": (ensemble, "_SMOOTHING", 0.0),
    "stopping": (ensemble, "KeepBest", lambda held, truth: pympl.Callback()),
    "calibration": (scoring.Truth, "sharpness", lambda truth, z: 1.0),
    "ranks": (encoding, "_RANK_WEIGHT", 0.0),
}


def _losses(paths: Sequence[Path], effort: float, seed: int) -> list[float]:
    """Each table's log loss or RMSE."""
    found = []
    for path in paths:
        X_train, X_test, y_train, y_test = split_table(read_table(path), 0)
        kind = pympl.TabularClassifier if is_classification(y_train) else pympl.TabularRegressor
        estimator = kind(effort=effort, random_state=seed, n_threads=1, progress=False)
        figures = score(estimator.fit(X_train, y_train), X_test, y_test)
        found.append(figures["log_loss" if "log_loss" in figures else "error"])
    return found


def main(argv: Sequence[str] | None = None) -> None:
    """Print one row for each change: the geometric mean of the ratios, then each table's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="CSV files")
    parser.add_argument("--without", nargs="*", choices=ABLATIONS, default=list(ABLATIONS))
    parser.add_argument("--efforts", nargs="*", type=float, default=[], help="others to try")
    args = parser.parse_args(argv)
    whole = _losses(args.tables, 1.0, 0)
    changes = [("another seed", 1.0, 1), *((name, 1.0, 0) for name in args.without)]
    changes += [(f"effort {effort:g}", effort, 0) for effort in args.efforts]
    for name, effort, seed in changes:
        start = time.process_time()
        with ExitStack() as stack:
            if name in ABLATIONS:
                stack.enter_context(patch.object(*ABLATIONS[name]))
            ratios = np.divide(_losses(args.tables, effort, seed), whole)
        seconds = time.process_time() - start
        print(f"{name:13} {gmean(ratios):.3f}  {ratios.round(3)}  {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
