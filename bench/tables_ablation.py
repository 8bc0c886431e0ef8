"""What each ingredient of the table estimators is worth: their loss without it, over that with."""

import argparse
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import gmean

import pympl
from pympl.tabular import encoding, ensemble, scoring
from pympl.tabular.designs import DESIGNS

from .tables import is_classification, read_table, score, split_table

# Where, which attribute, and its replacement.
Change = tuple[Any, str, Any]


def _in_every_design(**changes: Any) -> Change:
    changed = {name: replace(design, **changes) for name, design in DESIGNS.items()}
    return ensemble, "DESIGNS", changed


def _without_design(dropped: str) -> Change:
    return ensemble, "DESIGNS", {name: one for name, one in DESIGNS.items() if name != dropped}


ABLATIONS: dict[str, Change] = {
    "race": (scoring.Truth, "shares", lambda truth, found: np.full(len(found), 1 / len(found))),
    **{name: _without_design(name) for name in DESIGNS},
    "periodic": _in_every_design(curves=0),
    "screening": _in_every_design(screened=False),
    "gates": _in_every_design(gate_penalty=0.0),
    "smoothing": (ensemble, "_SMOOTHING", 0.0),
    "stopping": (ensemble, "KeepBest", lambda held, truth: pympl.Callback()),
    "calibration": (scoring.Truth, "sharpness", lambda truth, z: 1.0),
    "ranks": (encoding, "_RANK_WEIGHT", 0.0),
}


def measure(path: Path, without: str, effort: float, seed: int) -> tuple[float, float]:
    """A table's test log loss or RMSE, and the CPU seconds of its fit."""
    X_train, X_test, y_train, y_test = split_table(read_table(path), 0)
    kind = pympl.TabularClassifier if is_classification(y_train) else pympl.TabularRegressor
    estimator = kind(effort=effort, random_state=seed, n_threads=1, progress=False)
    start = time.process_time()
    with patch.object(*ABLATIONS[without]) if without in ABLATIONS else nullcontext():
        estimator.fit(X_train, y_train)
    seconds = time.process_time() - start
    figures = score(estimator, X_test, y_test)
    return figures["log_loss" if "log_loss" in figures else "error"], seconds


def main(argv: Sequence[str] | None = None) -> None:
    """Print one row for each change."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="CSV files")
    parser.add_argument("--without", nargs="*", choices=ABLATIONS, default=list(ABLATIONS))
    parser.add_argument("--efforts", nargs="*", type=float, default=[], help="others to try")
    parser.add_argument("--csv", type=Path, help="write each table's ratios here")
    args = parser.parse_args(argv)

    def measure_all(without: str, effort: float, seed: int) -> Any:
        calls = (delayed(measure)(path, without, effort, seed) for path in args.tables)
        return np.transpose(Parallel(-1, batch_size=1)(calls))

    whole_losses, whole_seconds = measure_all("", 1.0, 0)
    changes = [("another seed", 1.0, 1), *((name, 1.0, 0) for name in args.without)]
    changes += [(f"effort {effort:g}", effort, 0) for effort in args.efforts]
    ratios = pd.DataFrame(index=[path.name for path in args.tables])
    for name, effort, seed in changes:
        losses, seconds = measure_all(name, effort, seed)
        ratios[name] = found = losses / whole_losses
        print(
            f"{name:13} loss {gmean(found):.3f}, worse on {np.sum(found > 1)} and better on "
            f"{np.sum(found < 1)}, time {seconds.sum() / whole_seconds.sum():.2f}",
            flush=True,
        )
        if args.csv:
            ratios.to_csv(args.csv)


if __name__ == "__main__":
    main()
