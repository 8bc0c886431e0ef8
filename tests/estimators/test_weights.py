"""`coefs_` and `intercepts_` behave as the plain lists that they are in scikit-learn."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

import pympl

pytestmark = pytest.mark.usefixtures("short_runs")
NEW = np.random.default_rng(1).normal(size=(5, 6))


def both(**options):
    options = {"hidden_layer_sizes": (6,), "max_iter": 3, "random_state": 0} | options
    return [library.MLPClassifier(**options) for library in (pympl, neural_network)]


def in_place(estimator):
    estimator.coefs_[0][::2, 1::2] *= -3
    estimator.intercepts_[1] += [1, 0, -1]


def through_a_flat_view(estimator):
    estimator.coefs_[0].ravel()[3:20] = 0.5


def fortran_element(estimator):
    estimator.coefs_[0] = np.asfortranarray(NEW)


def strided_element(estimator):
    estimator.coefs_[0] = np.repeat(NEW, 2, axis=1)[::-1, ::2]


def whole_lists(estimator):
    estimator.coefs_ = [NEW.copy(), NEW.T[:, :3].copy()]
    estimator.intercepts_ = [np.ones(6), np.zeros(3)]


def later_through_an_alias(estimator):
    estimator.coefs_[0] = mine = NEW.copy()
    estimator.predict(NEW.T)
    mine *= 2


@pytest.mark.parametrize(
    "write",
    [
        in_place,
        through_a_flat_view,
        fortran_element,
        strided_element,
        whole_lists,
        later_through_an_alias,
    ],
)
def test_writes_reach_prediction_training_and_copies(write, classes):
    X, y = classes
    results = []
    for estimator in both():
        before = estimator.fit(X, y).predict_proba(X)
        write(estimator)
        copied = pickle.loads(pickle.dumps(estimator)).predict_proba(X)
        after = estimator.predict_proba(X)
        assert abs(after - before).max() > 0.01
        results.append([copied, after, estimator.partial_fit(X, y).predict_proba(X)])
    assert_allclose(*results, atol=1e-12)


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "lbfgs"}, {"early_stopping": True, "learning_rate_init": 0.02}],
    ids=["adam", "lbfgs", "early_stopping"],
)
def test_held_weights_after_a_refit(options, warm_start, classes):
    X, y = classes
    seen = []
    for estimator in both(warm_start=warm_start, **options):
        held_list = estimator.fit(X, y).coefs_
        held = held_list[0]
        estimator.fit(X[20:], y[20:])
        identities = estimator.coefs_ is held_list, estimator.coefs_[0] is held
        arrays = [held.copy(), held_list[0].copy(), estimator.coefs_[0].copy()]
        held[...] = 0
        seen.append((identities, arrays, estimator.predict_proba(X)))
    assert seen[0][0] == seen[1][0]
    assert_allclose(seen[0][1], seen[1][1], atol=1e-9)
    assert_allclose(seen[0][2], seen[1][2], atol=1e-9)


def test_units_can_be_cut_out_and_the_output_activation_replaced(classes):
    X, y = classes
    results = []
    for estimator in both():
        estimator.fit(X.astype(np.float32), y)
        estimator.coefs_[0] = NEW[:, :4]
        estimator.coefs_[1] = estimator.coefs_[1][:4]
        estimator.intercepts_[0] = estimator.intercepts_[0][:4]
        estimator.out_activation_ = "identity"
        results.append(estimator.predict_proba(X.astype(np.float32)))
    assert_allclose(*results, atol=1e-6, strict=True)


def test_an_estimator_can_be_put_together_by_hand(values):
    X, _ = values
    estimator = pympl.MLPRegressor()
    assert not hasattr(estimator, "coefs_")
    estimator.coefs_, estimator.intercepts_ = [NEW, np.ones((6, 1))], [np.zeros(6), [2]]
    estimator.out_activation_ = "identity"
    assert_allclose(estimator.predict(X), np.maximum(X @ NEW, 0).sum(axis=1) + 2)


@pytest.mark.parametrize(("bad", "message"), [(NEW[:, :2], "shapes"), (NEW * np.nan, "NaN")])
def test_unusable_weights_are_named_and_can_be_mended(bad, message, classes):
    X, y = classes
    estimator = both()[0].fit(X, y)
    expected, good = estimator.predict_proba(X), estimator.coefs_[0]
    estimator.coefs_[0] = bad
    with pytest.raises(ValueError, match=f"coefs_.*{message}"):
        estimator.predict(X)
    estimator.coefs_[0] = good
    assert_array_equal(estimator.predict_proba(X), expected)


def test_the_model_and_the_lists_follow_each_other(classes):
    estimator = both()[0].fit(*classes)
    estimator.intercepts_[0][...] = 7
    assert_array_equal(estimator.model_.state_dict()["0.bias"], np.full(6, 7.0))
    estimator.model_.parameters()["0.weight"][...] = NEW.T
    assert_array_equal(estimator.coefs_[0], NEW)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda e: pickle.loads(pickle.dumps(e))])
@pytest.mark.parametrize(
    "options",
    [{"dropout": 0.3, "activation": "prelu"}, {"solver": "sgd", "learning_rate": "invscaling"}],
)
def test_a_copy_goes_on_training_with_the_same_bits(duplicate, options, classes):
    original = pympl.MLPClassifier(6, max_iter=3, batch_size=16, random_state=0, **options)
    assert len(original.fit(*classes).coefs_) == 2
    twin = duplicate(original)
    for estimator in (original, twin):
        estimator.partial_fit(*classes).partial_fit(*classes)
    assert twin.loss_curve_ == original.loss_curve_
    assert twin.history_["loss"] == original.history_["loss"]
    assert_array_equal(twin.coefs_[0], original.coefs_[0])
    assert not np.shares_memory(twin.coefs_[0], original.coefs_[0])
