"""The table estimators, as users call them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import pympl
from pympl import TabularClassifier, TabularRegressor
from pympl.tabular.encoding import Input
from pympl.tabular.folds import held_out_folds
from pympl.tabular.relevance import relevant_inputs
from pympl.tabular.scoring import Truth

QUICK = {"effort": 0.02, "random_state": 0}


def shop(n, seed=0):
    """A frame of every kind of column, and a quantity that depends on each."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": rng.lognormal(size=n) * 1e6,
            "colour": rng.choice(["red", "green", None], n),
            "store": pd.Categorical(rng.integers(60, size=n)),
            "member": pd.array(rng.choice([True, False, None], n), "boolean"),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "constant": 1,
        }
    )
    parts = [frame.price > 1e6, frame.colour == "red", frame.store.astype(int) % 2]
    parts += [frame.member.isna(), frame.day.dt.day_of_week >= 5]
    return frame, sum(part.to_numpy(float) for part in parts)


@pytest.fixture(scope="module")
def classifier():
    frame, y = shop(600)
    return TabularClassifier(**QUICK).fit(frame, pd.Categorical(np.where(y > 2, "high", "low")))


@pytest.fixture(scope="module")
def regressor():
    return TabularRegressor(effort=0.1, random_state=0).fit(*shop(1500))


@parametrize_with_checks(
    [TabularClassifier(effort=0.01), TabularRegressor(effort=0.01)],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": "repeats change the folds and batches"
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_every_kind_of_column_is_learned(regressor):
    frame, y = shop(500, seed=1)
    # Missing any one of the five columns would cost at least 0.17.
    assert regressor.score(frame, y) > 0.93


def test_columns_are_matched_by_name(classifier):
    frame, _ = shop(20, seed=1)
    expected = classifier.predict_proba(frame)
    shuffled = frame[frame.columns[::-1]].assign(extra=[[0]] * 20).set_index(frame.index[::-1])
    np.testing.assert_array_equal(classifier.predict_proba(shuffled), expected)
    other_library = pl.from_pandas(frame.astype({"store": int}))
    np.testing.assert_array_equal(classifier.predict_proba(other_library), expected)
    with pytest.raises(ValueError, match=r"lacks the column \['colour'\]"):
        classifier.predict(frame.drop(columns="colour"))
    with pytest.warns(UserWarning, match="order of training"):
        np.testing.assert_array_equal(classifier.predict_proba(frame.to_numpy()), expected)


def test_a_row_of_gaps_unseen_levels_or_extremes_is_predicted(regressor):
    frame = shop(3)[0].astype(object)
    frame.loc[0], frame.loc[1, ["colour", "store"]], frame.loc[2, "price"] = None, "new", -np.inf
    together = regressor.predict(frame)
    assert ((together >= 0) & (together <= 5)).all()
    np.testing.assert_allclose(regressor.predict(frame[:1]), together[:1], rtol=1e-5)


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_files_and_pickles_predict_the_same(name, request, tmp_path):
    fitted, frame = request.getfixturevalue(name), shop(20, seed=1)[0]
    fitted.save(tmp_path / "table.safetensors")
    method = "predict_proba" if name == "classifier" else "predict"
    for copy in (pympl.load(tmp_path / "table.safetensors"), pickle.loads(pickle.dumps(fitted))):
        assert (type(copy), copy.get_params()) == (type(fitted), fitted.get_params())
        np.testing.assert_array_equal(getattr(copy, method)(frame), getattr(fitted, method)(frame))
        np.testing.assert_array_equal(copy.predict(frame), fitted.predict(frame), strict=True)


def test_a_version_1_file_loads_for_ever():
    """Never write this file again. It holds small networks that were fitted on `shop(400)`."""
    fitted = pympl.load(Path(__file__).with_name("version1.safetensors"))
    rows = {"price": [2e6, 1e5], "colour": ["red", None], "store": [7, 99], "constant": 1}
    frame = pd.DataFrame(rows | {"member": [None, True], "day": ["2021-05-01", "2022-02-02"]})
    assert fitted.predict(frame).tolist() == ["high", "low"]
    doubts = fitted.predict_proba(frame).min(axis=1)
    np.testing.assert_allclose(doubts, [1.741429e-3, 2.773890e-4], rtol=1e-4)


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([True, False] * 10, dtype="boolean"),
        pd.Series([5, -1] * 10, dtype="Int64"),
        pl.Series(["NA", "None"] * 10, dtype=pl.Categorical),
        ["yes", "no"] * 10,
    ],
)
def test_labels_come_back_as_they_were_given(y, tmp_path):
    X = [[0], [1]] * 10
    TabularClassifier(**QUICK).fit(X, y).save(tmp_path / "file")
    assert pympl.load(tmp_path / "file").predict(X).tolist() == list(y)


@pytest.mark.parametrize(("factor", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_targets_may_have_any_scale(factor, offset):
    X = np.linspace(0, 1, 100)[:, None]
    predicted = TabularRegressor(**QUICK).fit(X, X[:, 0] * factor + offset).predict(X)
    np.testing.assert_allclose((predicted - offset) / factor, X[:, 0], atol=0.1)


def test_the_result_does_not_depend_on_threads():
    frame, y = shop(200)
    one, two = (TabularRegressor(**QUICK, n_threads=n).fit(frame, y) for n in (1, 2))
    np.testing.assert_array_equal(one.predict(frame), two.predict(frame))


def test_rows_of_zero_weight_have_no_influence():
    frame, y = shop(200)
    weights = np.arange(200) % 4 > 0
    weighted = TabularRegressor(**QUICK).fit(frame, np.where(weights, y, 1e9), weights)
    without = TabularRegressor(**QUICK).fit(frame[weights], y[weights])
    np.testing.assert_array_equal(weighted.predict(frame), without.predict(frame))


def test_weights_move_the_probabilities():
    X, y = np.arange(800)[:, None] % 2, np.arange(800) // 2 % 4 == 0
    for options, weights, expected in [
        ({}, None, 1 / 4),
        ({"class_weight": "balanced"}, None, 1 / 2),
        ({"class_weight": {True: 3, False: 1}}, 1 + 2 * y, 3 / 4),
    ]:
        fitted = TabularClassifier(**QUICK, **options).fit(X, y, weights)
        np.testing.assert_allclose(fitted.predict_proba([[0], [1]])[:, 1], expected, atol=0.06)


def test_probabilities_are_near_the_true_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    truth = expit(2 * X[:, 0] - 3)
    fitted = TabularClassifier(effort=0.2, random_state=0).fit(X, rng.random(4000) < truth)
    assert np.abs(fitted.predict_proba(X)[:, 1] - truth).mean() < 0.02


def test_noise_columns_are_screened_out():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 40))
    y = X[:, 3] * X[:, 17] + X[:, 30]
    fitted = TabularRegressor(effort=0.1, random_state=0).fit(X[:1000], y[:1000])
    assert max(fitted.members_, key=lambda member: member.weight).inputs.tolist() == [3, 17, 30]
    assert fitted.score(X[1000:], y[1000:]) > 0.9


def test_screening_never_sees_the_rows_that_judge_it():
    X = np.random.default_rng(0).normal(size=(600, 12))
    y = np.where(np.arange(600) < 300, X[:, 2], 9 * X[:, 7])
    inputs = [Input(position, "number") for position in range(11)] + [Input(11, "code", 50)]
    kept = relevant_inputs(X, inputs, Truth(y[:, None], np.ones(600)), np.arange(300), seed=0)
    assert kept.tolist() == [2, 11]


def test_a_table_of_nothing_but_many_levelled_categories_is_learned():
    codes = np.arange(1200) % 100
    frame, y = pd.DataFrame({"store": codes.astype(str)}).radd("s"), codes % 3
    fitted = TabularClassifier(effort=0.1, random_state=0).fit(frame[:1000], y[:1000])
    assert fitted.score(frame[1000:], y[1000:]) > 0.95


def test_groups_prevent_confidence_that_comes_from_repeated_rows():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 10
    X, y = rng.normal(size=(60, 6))[groups], rng.integers(2, size=60)[groups]
    new = rng.normal(size=(200, 6))
    leaky, honest = (
        TabularClassifier(effort=0.1, random_state=0).fit(X, y, groups=given).predict_proba(new)
        for given in (None, groups)
    )
    assert honest.max(axis=1).mean() < leaky.max(axis=1).mean() - 0.1


def test_a_validation_set_calibrates_but_is_not_learned():
    X = np.linspace(-1, 1, 300)[:, None]
    y = X[:, 0] > 0
    agreeing, contrary = (
        TabularClassifier(**QUICK).fit(X[::3], y[::3], X_val=X, y_val=labels) for labels in (y, ~y)
    )
    assert contrary.predict([[-0.9], [0.9]]).tolist() == [False, True]
    assert contrary.predict_proba(X).max() < 0.8 < 0.95 < agreeing.predict_proba(X).max()


@pytest.mark.parametrize("groups", [None, np.arange(43) // 3])
def test_folds_keep_groups_whole_and_every_class_in_training(groups):
    y = np.array([0, 1] * 20 + [2, 2, 3])
    folds = held_out_folds(y, groups, 5, np.random.default_rng(0))
    held = np.concatenate(folds)
    assert len(set(held)) == len(held) >= 39
    for fold in folds:
        assert set(np.delete(y, fold)) == {0, 1, 2, 3}
        assert groups is None or not set(groups[fold]) & set(np.delete(groups, fold))


def test_named_columns_of_numbers_are_read_as_codes():
    frame, y = shop(200)
    declared = TabularRegressor(**QUICK).fit(frame, y).predict(frame)
    for column in ("store", 2):
        estimator = TabularRegressor(**QUICK, categorical_features=[column])
        named = estimator.fit(frame.astype({"store": int}), y)
        np.testing.assert_array_equal(named.predict(frame), declared)


def test_the_bar_counts_the_networks(capsys):
    TabularRegressor(**QUICK).fit(*shop(50))
    assert not capsys.readouterr().err
    TabularRegressor(**QUICK, progress=True).fit(*shop(50))
    assert "100%" in capsys.readouterr().err.split("\r")[-1]


LABELS = ["a", "b"] * 10


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"effort": 0}, {}, "effort must be in"),
        ({"categorical_features": ["size"]}, {}, "lacks the column"),
        ({"class_weight": {"a": -1, "b": 1}}, {}, "class_weight must not be negative"),
        ({}, {"y": [*LABELS[1:], None]}, "y is missing .* in row 19"),
        ({}, {"y": [*LABELS[1:], 1]}, "mixes text"),
        ({}, {"y": LABELS[1:]}, "X has 20 rows"),
        ({}, {"y": ["a"] * 20}, "only one class"),
        ({}, {"sample_weight": np.arange(20) - 1}, "sample_weight is negative in row 0"),
        ({}, {"groups": [0] * 20}, "one group"),
        ({}, {"groups": LABELS}, "without taking a whole class"),
        ({}, {"y_val": LABELS}, "both X_val and y_val"),
        ({}, {"X_val": shop(1)[0], "y_val": ["c"]}, "y_val holds the class 'c'"),
    ],
)
def test_a_refusal_names_the_cause_and_keeps_the_last_fit(
    classifier, parameters, arguments, message
):
    frame = shop(20)[0]
    estimator = pickle.loads(pickle.dumps(classifier)).set_params(**parameters)
    with pytest.raises(ValueError, match=message):
        estimator.fit(frame, **{"y": LABELS} | arguments)
    np.testing.assert_array_equal(estimator.predict(frame), classifier.predict(frame))


def test_labels_given_to_the_regressor_point_to_the_classifier(regressor):
    with pytest.raises(ValueError, match="use TabularClassifier"):
        clone(regressor).fit(shop(20)[0], LABELS)
