"""Write small, noisy and mostly categorical tables, made from the ten that docs/tables.md lists."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from .tables import find_tables, read_table, write_tables


def with_noise(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """With more columns in front: by turns a shuffled copy of a real one, and normal noise."""
    rng, noise = np.random.default_rng(1), {}
    for number in range(count):
        if number % 2:
            values = rng.normal(size=len(table)).round(3)
        else:
            values = rng.permutation(table.iloc[:, rng.integers(table.shape[1] - 1)].to_numpy())
        noise[f"noise{number}"] = values
    return pd.concat([pd.DataFrame(noise, index=table.index), table], axis=1)


def as_text(table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """With some columns of numbers turned into categories."""
    return table.assign(**{name: "v" + table[name].astype(str) for name in columns})


def derive(folder: Path) -> dict[str, pd.DataFrame]:
    """The derived tables by name."""
    tables = {name: read_table(path) for name, path in find_tables(folder).items()}
    tables["digits"] = as_text(load_digits(as_frame=True).frame, ["target"])
    jobs = tables["hpc_jobs"]
    tables["hpc_jobs"] = jobs.assign(
        hour=jobs["hour"].round(), compounds=np.log2(jobs["compounds"]).round()
    )
    derived = {}
    small = {"abalone": 600, "adult": 900, "digits": 900, "phoneme": 800, "wine_quality": 900}
    for name, rows in small.items():
        derived[f"small_{name}"] = tables[name].sample(rows, random_state=1)
    for name, rows, count in [
        ("abalone", 1500, 120),
        ("adult", 2000, 80),
        ("spambase", 1500, 100),
        ("wine_quality", 2000, 50),
    ]:
        derived[f"noisy_{name}"] = with_noise(tables[name].sample(rows, random_state=2), count)
    for name, rows, columns in [
        ("credit", 2000, ["Seniority", "Time", "Age", "Expenses"]),
        ("hpc_jobs", 2500, ["hour", "iterations", "compounds"]),
    ]:
        derived[f"categorical_{name}"] = as_text(tables[name].sample(rows, random_state=3), columns)
    return derived


def main(argv: Sequence[str] | None = None) -> None:
    """Write each derived table as a CSV file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path)
    args = parser.parse_args(argv)
    write_tables(derive(args.source), args.destination)


if __name__ == "__main__":
    main()
