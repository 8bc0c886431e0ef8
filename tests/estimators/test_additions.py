"""What the MLP estimators offer beyond scikit-learn's, and where they differ on purpose."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics, neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_sample_weight

import pympl
from pympl import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.usefixtures("short_runs")
SMALL = {"hidden_layer_sizes": (8,), "max_iter": 10, "learning_rate_init": 0.02, "random_state": 0}


def test_dropout_is_seeded_and_acts_in_training_alone(classes):
    X, y = classes
    plain, first, second = (MLPClassifier(dropout=p, **SMALL).fit(X, y) for p in (0, 0.5, [0.5]))
    assert first.loss_curve_ == second.loss_curve_
    assert first.loss_ > plain.loss_
    logits = np.maximum(X @ first.coefs_[0] + first.intercepts_[0], 0) @ first.coefs_[1]
    assert_allclose(first.model_(X), logits + first.intercepts_[1])


def test_each_warm_start_has_new_dropout_masks(values):
    options = SMALL | {"max_iter": 1, "learning_rate_init": 1e-9, "warm_start": True}
    curve = MLPRegressor(dropout=0.5, **options).fit(*values).fit(*values).loss_curve_
    assert abs(curve[0] - curve[1]) > 1e-4


@pytest.mark.parametrize("solver", ["sgd", "lbfgs"])
def test_l1_without_hidden_layers_is_the_lasso(solver, values):
    X, y = values
    options = {"alpha": 0, "l1": 0.2 * len(X), "tol": 0, "learning_rate_init": 0.1, "momentum": 0}
    ours = MLPRegressor("squared_error", (), solver=solver, random_state=0, **options).fit(X, y)
    lasso = linear_model.Lasso(0.2, tol=1e-12).fit(X, y)
    assert_allclose(ours.coefs_[0][:, 0], lasso.coef_, atol=1e-4)
    assert_array_equal(ours.coefs_[0][2:], 0)


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 5, "c": 0.2}])
def test_class_weight_equals_sample_weights(class_weight, classes):
    X, y = classes[0], np.array(list("abc"))[classes[1]]
    ours = MLPClassifier(class_weight=class_weight, **SMALL).fit(X, y)
    theirs = neural_network.MLPClassifier(**SMALL).fit(X, y, compute_sample_weight(class_weight, y))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_class_weight_for_several_labels(classes):
    X, y, class_weight = classes[0], classes[0][:, :2] > 0, [{0: 1, 1: 4}, {0: 2, 1: 1}]
    weights = np.where(y[:, 0], 4, 1) * np.where(y[:, 1], 1, 2)
    ours = MLPClassifier(class_weight=class_weight, **SMALL).fit(X, y)
    assert_allclose(ours.loss_curve_, MLPClassifier(**SMALL).fit(X, y, weights).loss_curve_)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("activation", ["leaky_relu", "prelu", "selu", "mish", pympl.ELU(0.5)])
def test_more_activations_learn(activation, solver, values):
    X, y = values[0], abs(values[1])
    options = SMALL | {
        "max_iter": 120,
        "batch_size": 30,
        "solver": solver,
        "activation": activation,
    }
    assert MLPRegressor(**options).fit(X, y).score(X, y) > 0.85


def absolute_error(z, y):
    return abs(z - y).sum(axis=1), np.sign(z - y)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", pympl.Huber(0.1), absolute_error])
def test_robust_losses_ignore_outliers(loss, values):
    X, y = values
    spoiled = np.where(np.arange(len(y)) % 15, y, 100)
    options = SMALL | {"max_iter": 100, "hidden_layer_sizes": (), "batch_size": 30}
    assert MLPRegressor(loss, **options).fit(X, spoiled).score(X, y) > 0.95
    assert MLPRegressor(**options).fit(X, spoiled).score(X, y) < 0


def test_validation_data_is_scored_and_leaves_training_alone(classes):
    X, y = classes
    weights = np.linspace(1, 3, 40)
    given = {"X_val": X[80:], "y_val": y[80:], "sample_weight_val": weights}
    watched = MLPClassifier(**SMALL).fit(X[:80], y[:80], **given)
    assert watched.loss_curve_ == MLPClassifier(**SMALL).fit(X[:80], y[:80]).loss_curve_
    loss = metrics.log_loss(y[80:], watched.predict_proba(X[80:]), sample_weight=weights)
    assert_allclose(watched.validation_loss_curve_[-1], loss)
    assert_allclose(watched.validation_scores_[-1], watched.score(X[80:], y[80:], weights))
    assert watched.history_["val_loss"] == watched.validation_loss_curve_


def test_early_stopping_watches_the_given_data(values):
    X, y = values
    estimator = MLPRegressor(early_stopping=True, **SMALL | {"max_iter": 50})
    estimator.fit(X, y, X_val=X[:30], y_val=-y[:30])
    assert estimator.t_ == estimator.n_iter_ * len(X)
    assert estimator.n_iter_ < 50
    assert estimator.history_.best_epoch == np.argmax(estimator.validation_scores_)
    assert_allclose(estimator.score(X[:30], -y[:30]), max(estimator.validation_scores_))


def test_lbfgs_has_curves_too(values):
    X, y = values
    estimator = MLPRegressor(solver="lbfgs", **SMALL).fit(X, y, X_val=X[:9], y_val=y[:9])
    history = estimator.history_
    assert history.epochs == len(estimator.validation_loss_curve_) == estimator.n_iter_
    assert_allclose(history["loss"][-1] + history["penalty"][-1], estimator.loss_)
    error = metrics.mean_squared_error(y[:9], estimator.predict(X[:9]))
    assert_allclose(estimator.validation_loss_curve_[-1], error / 2)


def test_a_callback_can_stop_training(classes):
    def stop(trainer, logs):
        return trainer.run.epoch == 4

    assert MLPClassifier(callbacks=[stop], **SMALL).fit(*classes).n_iter_ == 4


def test_early_stopping_waits_for_pruning(classes):
    options = SMALL | {"max_iter": 30, "early_stopping": True, "n_iter_no_change": 1}
    by_weight = MLPClassifier(callbacks=[pympl.Prune(0.75)], **options).fit(*classes)
    assert np.mean(by_weight.coefs_[0] == 0) == 0.75
    by_unit = MLPClassifier(callbacks=[pympl.Prune(0.75, "unit")], **options).fit(*classes)
    assert [coef.shape for coef in by_unit.coefs_] == [(5, 2), (2, 3)]


def test_ctrl_c_is_raised_and_leaves_a_usable_model(classes):
    def interrupt(trainer, logs):
        if trainer.run.epoch == 3:
            raise KeyboardInterrupt

    estimator = MLPClassifier(callbacks=[interrupt], **SMALL)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(*classes)
    short = MLPClassifier(**SMALL | {"max_iter": 3}).fit(*classes)
    assert estimator.loss_curve_ == short.loss_curve_
    assert_array_equal(estimator.coefs_[0], short.coefs_[0])


def test_threads_do_not_change_the_result(classes):
    X, y = np.tile(classes[0], (10, 20)), np.tile(classes[1], 10)
    one, two = (MLPClassifier(max_iter=2, random_state=0, n_threads=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.predict_proba(X), two.predict_proba(X))


def test_the_model_is_saved_with_its_column_names(classes, tmp_path):
    frame = pd.DataFrame(classes[0], columns=list("abcde"))
    estimator = MLPClassifier(**SMALL).fit(frame, classes[1])
    estimator.model_.save(tmp_path / "model.safetensors")
    loaded = pympl.load(tmp_path / "model.safetensors")
    assert loaded.feature_names == tuple("abcde")
    assert_array_equal(pympl.functional.softmax(loaded(frame)), estimator.predict_proba(frame))


def test_divergence_raises_and_the_weights_stay_finite(values):
    estimator = MLPRegressor(solver="sgd", activation="identity", learning_rate_init=50)
    with pytest.raises(pympl.DivergenceError, match=r"in epoch \d+.*learning_rate_init"):
        estimator.fit(*values)
    assert np.isfinite(estimator.coefs_[0]).all()


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_the_warning_points_at_the_caller(solver, classes):
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        MLPClassifier(solver=solver, **SMALL).fit(*classes)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("changes", "call", "message"),
    [
        ({"momentum": 2}, {}, "momentum must be in"),
        ({"hidden_layer_sizes": (4, 0)}, {}, "hidden_layer_sizes"),
        ({"batch_size": "all"}, {}, "batch_size"),
        ({"activation": "swish"}, {}, "activation must be one of"),
        ({"dropout": [0.1, 0.2]}, {}, "one for each of 1 hidden"),
        ({"dropout": 0.1, "solver": "lbfgs"}, {}, "dropout and callbacks need"),
        ({"class_weight": {"z": 1}}, {}, "class"),
        ({"warm_start": True}, {}, "warm_start needs the classes"),
        ({"early_stopping": True, "validation_fraction": 0.001}, {}, "two rows"),
        ({}, {"sample_weight": [1, 2]}, "sample_weight must have shape"),
        ({}, {"sample_weight": 0}, "zero"),
        ({}, {"X_val": np.ones((2, 5))}, "both X_val and y_val"),
        ({}, {"X_val": np.ones((2, 5)), "y_val": [10, 99]}, "y_val.*99"),
        ({}, {"X_val": np.ones((2, 5)), "y_val": np.eye(2)}, "y_val has shape"),
    ],
)
def test_a_refused_fit_names_the_cause_and_keeps_the_model(changes, call, message, classes):
    X, y = classes
    estimator = MLPClassifier(**SMALL).fit(X, y)
    parameters, expected = estimator.get_params(), estimator.predict(X)
    with pytest.raises(ValueError, match=message):
        estimator.set_params(**changes).fit(X, y + 10, **call)
    assert_array_equal(estimator.set_params(**parameters).predict(X), expected)


def test_several_labels_need_a_zero_for_absence(classes):
    X, present = classes[0], classes[0][:, :3] > 0
    curves = [MLPClassifier(**SMALL).fit(X, mark * present).loss_curve_ for mark in (1, 255)]
    assert curves[0] == curves[1]
    for coded in (2 * present - 1, present + 1):
        with pytest.raises(ValueError, match="0 and 1"):
            MLPClassifier().fit(X, coded)
    with pytest.raises(ValueError, match="3 labels"):
        MLPClassifier().partial_fit(X, present, classes=[0, 1])


def test_partial_fit_checks_the_classes(classes):
    X, y = classes
    estimator = MLPClassifier(warm_start=True)
    with pytest.raises(ValueError, match="classes must be passed"):
        estimator.partial_fit(X, y)
    estimator.partial_fit(X[y == 1], y[y == 1], classes=[2, 1, 0])
    assert estimator.predict_proba(X).shape == (len(X), 3)
    with pytest.raises(ValueError, match="was started with"):
        estimator.partial_fit(X, y, classes=[0, 1])
    for wrong in (y + 1, y.astype(str), y.astype(str).astype(object), y / 2):
        with pytest.raises(ValueError, match="classes not in"):
            estimator.partial_fit(X, wrong)
    with pytest.raises(ValueError, match="balanced"):
        estimator.set_params(class_weight="balanced").partial_fit(X, y)
    assert not hasattr(MLPRegressor(solver="lbfgs"), "partial_fit")


@pytest.mark.parametrize("labels", [["b", "c", "a"], [1, 2, 3], [1, -1, 1]])
def test_diagnose_takes_the_labels_that_fit_took(labels, classes):
    X, y = classes[0], pd.Series(np.array(labels)[classes[1]])
    fitted = MLPClassifier(**SMALL).fit(X, y)
    given, encoded = (
        pympl.diagnose(fitted.history_, fitted.model_, X, targets, validation=(X, targets))
        for targets in (y, np.unique(y, return_inverse=True)[1])
    )
    assert given == encoded


def test_assigning_weights_to_a_shallow_copy_leaves_the_original(values):
    original = MLPRegressor(**SMALL).fit(*values)
    before, twin = original.predict(values[0]), copy.copy(original)
    twin.coefs_ = [0 * coef for coef in twin.coefs_]
    assert_array_equal(original.predict(values[0]), before)
    assert np.ptp(twin.predict(values[0])) == 0


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_further_calls_remove_no_more_units(method, values):
    regressor = MLPRegressor(callbacks=[pympl.Prune(0.5, by="unit")], warm_start=True, **SMALL)
    for _ in range(3):
        getattr(regressor, method)(*values)
    assert regressor.coefs_[0].shape == (5, 4)
