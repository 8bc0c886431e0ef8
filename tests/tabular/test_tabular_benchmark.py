"""The benchmark's arithmetic and its file of results, with a model whose errors are known."""

import json

import numpy as np
import pandas as pd
import pytest
from pympl_bench import tables, tables_ablation
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier, DummyRegressor


@pytest.fixture
def fits(monkeypatch):
    """Replaces LightGBM by a model that ignores the columns, and lists its uses."""
    calls = []

    def build(classify, text, numeric, seed):
        calls.append((text, numeric))
        return DummyClassifier() if classify else DummyRegressor(strategy="constant", constant=0)

    monkeypatch.setitem(tables.MODELS, "lightgbm", ("sklearn", build))
    return calls


def test_errors_are_measured_once_on_a_held_out_quarter(fits, tmp_path, capsys):
    columns = pd.DataFrame({"x": np.arange(80.0), "word": ["NA", "b"] * 40})
    classes = columns.assign(y=["rare", *["common"] * 3] * 20)
    amounts = columns.assign(y=columns.x)
    classes.to_csv(tmp_path / "classes.csv", index=False)
    amounts.to_csv(tmp_path / "amounts.csv.gz", index=False)
    argv = [str(tmp_path), "--models", "lightgbm", "--json", str(tmp_path / "results.json")]
    tables.main(argv)
    tables.main(argv)
    assert fits == [(["word"], ["x"])] * 2

    labels, values = (tables.split_table(table, 0)[3] for table in (classes, amounts))
    assert len(labels) == 20
    expected = [np.sqrt(np.mean(values**2)) / np.std(values), np.mean(labels == "rare")]
    results = json.loads((tmp_path / "results.json").read_text())
    assert [result["error"] for result in results.values()] == pytest.approx(expected)
    assert f"{np.sqrt(np.prod(expected)):.4f}" in capsys.readouterr().out

    amounts[1:].to_csv(tmp_path / "amounts.csv.gz", index=False)
    tables.main(argv)
    assert len(fits) == 3


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="holds no"):
        tables.main([str(tmp_path)])


def test_every_ablation_changes_the_model(tmp_path):
    X, y = make_classification(160, 8, flip_y=0.3, class_sep=3, random_state=0)
    pd.DataFrame(X).assign(y=y > 0).to_csv(tmp_path / "table.csv", index=False)
    losses = [
        tables_ablation.measure(tmp_path / "table.csv", without, effort=0.1, seed=0)[0]
        for without in ["", *tables_ablation.ABLATIONS]
    ]
    assert len(set(losses)) == len(losses)
