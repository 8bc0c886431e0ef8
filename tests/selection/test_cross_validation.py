"""Folds, their scores, and what they must never see."""

import numpy as np
import pytest
from sklearn import model_selection as splitters
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

import pympl
from pympl import MSE, EarlyStopping, cross_validate


@pytest.fixture
def least_squares():
    """Converges to the least-squares fit in 200 epochs."""
    model = pympl.MLP([4, 1], dtype="float64")
    return pympl.Trainer(model, MSE(), pympl.SGD(0.5), seed=0, metrics=["rmse", "mae"])


def test_scores_and_predictions_equal_scikit_learns(least_squares, noisy_plane):
    cv = splitters.KFold(4, shuffle=True, random_state=1)
    result = cross_validate(least_squares, *noisy_plane, cv, 200)
    arguments = {
        "estimator": LinearRegression(),
        "X": noisy_plane[0],
        "y": noisy_plane[1],
        "cv": cv,
    }
    rmse = -splitters.cross_val_score(**arguments, scoring="neg_root_mean_squared_error")
    np.testing.assert_allclose(result.scores, rmse)
    mae = -splitters.cross_val_score(**arguments, scoring="neg_mean_absolute_error")
    np.testing.assert_allclose(result.fold_scores["mae"], mae)
    np.testing.assert_allclose(result.predictions, splitters.cross_val_predict(**arguments))
    assert (result.mean, result.std) == pytest.approx((rmse.mean(), rmse.std()))
    assert [history.epochs for history in result.histories] == [200] * 4
    assert (result.probabilities, result.models) == (None, [])
    assert f"{rmse.mean():.4g}" in str(result)


def test_leave_one_out_gives_the_closed_form_residuals(least_squares, noisy_plane):
    X, y = (values[:24] for values in noisy_plane)
    result = cross_validate(least_squares, X, y, "loo", 200)
    design = np.c_[X, np.ones(24)]
    hat = design @ np.linalg.pinv(design)
    residuals = (y - hat @ y) / (1 - np.diag(hat))
    np.testing.assert_allclose(y - result.predictions, residuals)
    np.testing.assert_allclose(result.scores, np.abs(residuals))
    assert np.isnan(result.fold_scores["mae"]).all()
    assert result.pooled_scores["mae"] == pytest.approx(np.abs(residuals).mean())


def test_classes_are_stratified(iris, make_trainer):
    X, y = iris
    result = cross_validate(make_trainer(metrics=["accuracy", "auc"]), X, y, epochs=20)
    assert [np.bincount(y[rows]).tolist() for rows in result.test_rows] == [[10, 10, 10]] * 5
    assert result.mean == pytest.approx(np.mean(result.predictions == y))
    assert result.mean > 0.9
    auc = roc_auc_score(y, result.probabilities, multi_class="ovr")
    assert result.pooled_scores["auc"] == pytest.approx(auc)


@pytest.mark.parametrize("cv", [3, "loo", splitters.GroupKFold(2)], ids=str)
def test_groups_stay_together(cv, iris, make_trainer):
    groups = np.array(list("abcdef") * 25)
    result = cross_validate(make_trainer(), *iris, cv, 1, groups=groups)
    assert sorted(g for rows in result.test_rows for g in set(groups[rows])) == list("abcdef")


@pytest.mark.parametrize("validation", [0.3, np.arange(0, 150, 3)], ids=["fraction", "rows"])
def test_early_stopping_never_sees_the_test_rows(validation, iris, make_trainer):
    X, y = iris
    cv = list(splitters.KFold(3, shuffle=True, random_state=0).split(X))
    spoiled_X, spoiled_y, test = X.copy(), y.copy(), cv[0][1]
    spoiled_X[test], spoiled_y[test] = 50, 0
    options = {"validation": validation, "callbacks": [EarlyStopping(2)], "keep_models": True}
    trainer = make_trainer(pympl.CrossEntropy(class_weight="balanced"))
    clean = cross_validate(trainer, X, y, cv, 30, **options)
    spoiled = cross_validate(trainer, spoiled_X, spoiled_y, cv, 30, **options)
    assert clean.histories[0] == spoiled.histories[0]
    assert clean.histories[1] != spoiled.histories[1]
    assert np.array_equal(clean.models[0](X), spoiled.models[0](X))


def test_rows_tested_twice_are_averaged_and_others_blank(noisy_plane, make_trainer):
    X, y = noisy_plane
    cv = [(np.arange(30), np.arange(40, 60)), (np.arange(40), np.arange(50, 60))]
    result = cross_validate(make_trainer(MSE(), 1), X, y, iter(cv), 2, keep_models=True)
    first, second = (model(X)[:, 0] for model in result.models)
    expected = np.r_[np.full(40, np.nan), first[40:50], (first + second)[50:] / 2]
    np.testing.assert_allclose(result.predictions, expected, 1e-6)


def test_without_shuffling_folds_are_blocks_of_the_chosen_rows(noisy_plane, make_trainer):
    trainer = make_trainer(MSE(), 1, shuffle=False)
    result = cross_validate(trainer, *noisy_plane, 2, 1, rows=np.arange(10, 18))
    assert [rows.tolist() for rows in result.test_rows] == [[10, 11, 12, 13], [14, 15, 16, 17]]


def test_weights_count_in_training_and_in_scores(least_squares, noisy_plane):
    X, y = noisy_plane
    weight = np.arange(60) % 3
    cv = [(np.arange(40), np.arange(40, 60)), (np.arange(1, 60), [0])]
    result = cross_validate(least_squares, X, y, cv, 300, sample_weight=weight)
    errors = LinearRegression().fit(X[:40], y[:40], weight[:40]).predict(X[40:]) - y[40:]
    expected = np.average(errors**2 / 2, weights=weight[40:])
    np.testing.assert_allclose(result.fold_scores["loss"], [expected, np.nan])


def test_tasks_are_scored_and_predicted_apart(two_tasks):
    trainer, X, y = two_tasks
    result = cross_validate(trainer, X, y, 3, 10)
    rmse = np.sqrt(np.nanmean((result.predictions["size"] - y["size"]) ** 2))
    assert result.pooled_scores["size_rmse"] == pytest.approx(rmse, 1e-5)
    assert (result.metric, list(result.probabilities)) == ("loss", ["kind"])


def test_a_custom_loss_scores_as_its_twin(noisy_plane, make_trainer):
    losses = MSE(), lambda z, y: ((z - y) ** 2 / 2, z - y)
    own, custom = (cross_validate(make_trainer(loss, 1), *noisy_plane, 3, 3) for loss in losses)
    np.testing.assert_allclose(custom.scores, own.fold_scores["loss"], 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be at least 2"),
        ({"cv": 151}, "n_splits=151"),
        ({"cv": "all"}, "'loo'"),
        ({"cv": 0.2}, "cv must be a number of folds"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "train on row 2 and be tested on it"),
        ({"cv": [([0, 1], [150])]}, "test part of fold 0 holds 150"),
        ({"groups": [1, 2]}, r"groups must have shape \(150,\)"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
    ids=str,
)
def test_bad_options_are_named(options, message, iris, make_trainer):
    with pytest.raises((TypeError, ValueError), match=message):
        cross_validate(make_trainer(), *iris, epochs=1, **options)


def test_validation_on_a_view_of_the_data_is_refused(iris, make_trainer):
    X, y = iris
    with pytest.raises(ValueError, match="validation holds rows of X"):
        cross_validate(make_trainer(), X, y, validation=(X[:30], y[:30]))
    result = cross_validate(make_trainer(), X[::2], y[::2], 2, 1, validation=(X[1::2], y[1::2]))
    assert "val_loss" in result.histories[0]
