"""Accuracy and fit time on a folder of tables, beside boosted trees and other networks."""

import argparse
import hashlib
import json
import sys
import time
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from .tables_models import MODELS

Result = dict[str, Any]


def find_tables(folder: Path) -> dict[str, Path]:
    """The folder's CSV files, compressed or not, by name."""
    return {path.name.split(".csv")[0]: path for path in sorted(folder.glob("*.csv*"))}


def read_table(path: Path) -> pd.DataFrame:
    """Read a table in which only an empty cell is missing."""
    return pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)


def write_tables(tables: dict[str, pd.DataFrame], folder: Path) -> None:
    """Write a CSV file for each table."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)


def split_table(table: pd.DataFrame, seed: int) -> list[Any]:
    """Shuffle and hold out a quarter: `X_train, X_test, y_train, y_test`."""
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    return list(train_test_split(X, y, test_size=0.25, random_state=seed))


def is_classification(y: pd.Series) -> bool:
    """Text and booleans are classes; numbers are quantities."""
    return y.dtype.kind not in "iuf"


def score(estimator: Any, X: pd.DataFrame, y: pd.Series) -> Result:
    """The test error, and the log loss of a classifier."""
    predicted = np.ravel(estimator.predict(X))
    if not is_classification(y):
        return {"error": float(root_mean_squared_error(y, predicted) / y.std(ddof=0))}
    # A class that only the test rows hold has probability zero.
    classes = np.union1d(estimator.classes_, y)
    proba = pd.DataFrame(estimator.predict_proba(X), columns=estimator.classes_, dtype=float)
    proba = proba.reindex(columns=classes, fill_value=0.0)
    return {
        "error": float(np.mean(predicted.astype(str) != y.to_numpy(dtype=str))),
        "log_loss": float(log_loss(y, proba, labels=classes)),
    }


def measure(model: str, table: pd.DataFrame, seed: int) -> Result:
    """Fit one model on three quarters of a table and score it on the rest."""
    X_train, X_test, y_train, y_test = split_table(table, seed)
    numeric = list(X_train.select_dtypes(["number"]))
    text = [name for name in X_train if name not in numeric]
    estimator = MODELS[model][1](is_classification(y_train), text, numeric, seed)
    with warnings.catch_warnings(action="ignore"):
        wall, cpu = time.perf_counter(), time.process_time()
        estimator.fit(X_train, y_train)
        times = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
        return {"test_rows": len(y_test), **score(estimator, X_test, y_test), **times}


def report(results: pd.DataFrame) -> str:
    """Each table's figures and their summary over tables, one column a model."""
    # No mistake at all counts as half a mistake, or one table would zero the geometric mean.
    results = results.assign(error=results["error"].clip(lower=0.5 / results["test_rows"]))
    sections = []
    for column, title, summary, combine in [
        ("error", "Test error", "geometric mean", gmean),
        ("log_loss", "Log loss", "geometric mean", gmean),
        ("seconds", "Fit time, seconds", "total", np.sum),
    ]:
        if column in results:
            figures = results.pivot_table(column, "table", "model", sort=False)
            figures.loc[summary] = combine(figures, axis=0)
            digits = ".1f" if column == "seconds" else ".4f"
            body = figures.rename_axis(index=None, columns=None).to_string(
                float_format=f"{{:{digits}}}".format
            )
            sections.append(f"{title}\n{body}")
    return "\n\n".join(sections)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pympl-bench tables", description=__doc__)
    parser.add_argument("folder", type=Path, help="CSV files whose last column is the target")
    parser.add_argument("--models", nargs="+", choices=MODELS, help="default: all installed")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="one split for each")
    parser.add_argument(
        "--json", type=Path, help="keep the results here, and reuse those already there"
    )
    parser.add_argument(
        "--again", nargs="+", choices=MODELS, default=[], help="models to refit even so"
    )
    return parser


def main(argv: Sequence[str]) -> None:
    """Measure whatever is not yet known, and print the comparison."""
    args = _parser().parse_args(argv)
    tables = find_tables(args.folder)
    if not tables:
        raise SystemExit(f"{args.folder} holds no .csv or .csv.gz file")
    installed = [name for name, (module, _) in MODELS.items() if find_spec(module)]
    models = args.models or installed
    known = json.loads(args.json.read_text()) if args.json and args.json.exists() else {}
    results = []
    for name, path in tables.items():
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
        for seed in args.seeds:
            for model in models:
                key = f"{name} {digest} {seed} {model}"
                if key not in known or model in args.again:
                    if model not in installed:
                        raise SystemExit(f"{model} needs `pip install {MODELS[model][0]}`")
                    print(f"{name}, split {seed}: {model}", file=sys.stderr)
                    figures = measure(model, read_table(path), seed)
                    known[key] = {"table": name, "seed": seed, "model": model, **figures}
                    if args.json:
                        args.json.write_text(json.dumps(known, indent=1))
                results.append(known[key])
    print(report(pd.DataFrame(results)))
