"""Bagging against its members, taken one by one."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax

import pympl
from pympl import MSE, Bagging

MEANS = {
    "classes": (pympl.CrossEntropy(), 3, lambda z: softmax(z, axis=-1), lambda y: y),
    "binary": (pympl.BinaryCrossEntropy(), 1, expit, lambda y: y == 1),
    "counts": (pympl.Poisson(), 1, np.exp, lambda y: y),
    "values": (MSE(), 2, lambda z: z, lambda y: np.c_[y, -y]),
}


@pytest.mark.parametrize(("loss", "width", "mean", "target"), MEANS.values(), ids=MEANS)
def test_members_are_averaged_in_the_units_of_the_loss(
    loss, width, mean, target, iris, make_trainer
):
    X, y = iris
    bagging = Bagging(make_trainer(loss, width), 4).fit(X, target(y), 5)
    members = np.array([mean(model(X).astype(float)) for model in bagging.models]).squeeze()
    predict = bagging.predict_proba if loss.takes_logits else bagging.predict
    assert predict(X).shape == bagging.spread(X).shape == members.shape[1:]
    np.testing.assert_allclose(predict(X), members.mean(axis=0), 1e-5, 1e-6)
    np.testing.assert_allclose(bagging.spread(X), members.std(axis=0), 1e-5, 1e-6)
    assert bagging.spread(X).mean() > 1e-3
    np.testing.assert_array_equal(predict(X[7]), predict(X)[7])
    np.testing.assert_array_equal(bagging.spread(X[7]), bagging.spread(X)[7])


def test_out_of_bag_rows_are_predicted_by_the_members_that_lack_them(iris, make_trainer):
    X, y = iris
    bagging = Bagging(make_trainer(), 4).fit(X, y, 5)
    unseen = np.array([~np.isin(np.arange(150), bagging.sample(k)) for k in range(4)])
    assert 0.3 < unseen.mean() < 0.44
    votes = sum(
        softmax(m(X), axis=1) * u[:, None] for m, u in zip(bagging.models, unseen, strict=True)
    )
    some = unseen.any(axis=0)
    expected = votes[some] / unseen.sum(axis=0)[some, None]
    np.testing.assert_allclose(bagging.oob_probabilities[some], expected, atol=1e-6)
    assert bagging.oob_score == pytest.approx(np.mean(expected.argmax(axis=1) == y[some]))
    assert set(bagging.oob_predictions[~some]) == {-1}
    assert np.isnan(bagging.oob_probabilities[~some]).all()
    loss = -np.log(bagging.predict_proba(X)[np.arange(150), y]).mean()
    assert bagging.evaluate(X, y)["loss"] == pytest.approx(loss, 1e-5)


def test_a_member_depends_on_its_sample_alone(iris, make_trainer):
    X, y = iris
    first = Bagging(make_trainer(), 2).fit(X, y, 3, validation=0.2)
    moved = np.where(np.isin(np.arange(150), first.sample(0))[:, None], X, 9.0)
    second = Bagging(make_trainer(), 2).fit(moved, y, 3, validation=0.2)
    assert np.array_equal(first.models[0](X), second.models[0](X))
    assert not np.array_equal(first.models[1](X), second.models[1](X))


def test_samples_leave_out_validation_rows_and_rows_not_chosen(iris, make_trainer):
    bagging = Bagging(make_trainer(), 3)
    bagging.fit(*iris, 1, validation=np.arange(0, 150, 4), rows=np.arange(0, 150, 2))
    assert {row % 4 for k in range(3) for row in bagging.sample(k)} == {2}
    assert set(np.flatnonzero(bagging.oob_predictions >= 0) % 4) == {2}


def test_the_data_are_not_copied():
    X = np.random.default_rng(0).random((4000, 500), np.float32)
    trainer = pympl.Trainer(pympl.MLP([500, 1]), MSE(), pympl.SGD(1e-3))
    tracemalloc.start()
    Bagging(trainer, 2).fit(X, X[:, 0], 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_frames_and_sparse_matrices_give_the_arrays_result(iris, make_trainer):
    X, y = iris
    frame = pd.DataFrame(X, columns=list("abcd"))
    plain, named, csr = (
        Bagging(make_trainer(), 2).fit(*data, 3)
        for data in (iris, (frame, pd.Series(y)), (sparse.csr_array(X), y.tolist()))
    )
    np.testing.assert_array_equal(named(frame), plain(X))
    np.testing.assert_allclose(csr(sparse.csr_array(X)), plain(X), atol=1e-4)
    with pytest.raises(ValueError, match="another order"):
        named.predict(frame[list("bacd")])


@pytest.mark.parametrize("way", ["file", "pickle", "deepcopy"])
def test_a_multi_task_ensemble_survives(way, two_tasks, tmp_path):
    trainer, X, y = two_tasks
    bagging = Bagging(trainer, 3).fit(X, y, 4, callbacks=[pympl.Prune(0.5)])
    if way == "file":
        bagging.save(tmp_path / "bag")
        back = pympl.load(tmp_path / "bag")
        with pytest.raises(ValueError, match="loaded Bagging has no trainer"):
            back.fit(X, y, 1)
    else:
        back = copy.deepcopy(bagging) if way == "deepcopy" else pickle.loads(pickle.dumps(bagging))
        back.fit(X, y, 4, callbacks=[pympl.Prune(0.5)])
    for method in ("predict", "predict_proba", "spread"):
        np.testing.assert_equal(getattr(back, method)(X), getattr(bagging, method)(X))
    assert back.evaluate(X, y) == bagging.evaluate(X, y)
    assert back.oob_score == bagging.oob_score == bagging.oob_scores["loss"]
    assert back.histories == bagging.histories
    assert [back.predict(X)[task].shape for task in y] == [(150,), (150,)]


def test_column_targets_keep_their_shape_in_a_file(noisy_plane, make_trainer, tmp_path):
    X, y = noisy_plane
    Bagging(make_trainer(MSE(), 1), 2).fit(X, y[:, None], 1).save(tmp_path / "bag")
    back = pympl.load(tmp_path / "bag")
    assert back.predict(X).shape == back.spread(X).shape == (60, 1)


def test_one_row_leaves_no_out_of_bag_score(make_trainer):
    assert np.isnan(Bagging(make_trainer(), 2).fit(np.ones((1, 4)), [0], 1).oob_score)


def test_misuse_is_named(iris, make_trainer):
    with pytest.raises(ValueError, match="n_models must be at least 1"):
        Bagging(make_trainer(), 0)
    with pytest.raises(TypeError, match="trainer must be"):
        Bagging(pympl.MLP([4, 3]))
    with pytest.raises(ValueError, match="call fit first"):
        Bagging(make_trainer()).predict(iris[0])
    with pytest.raises(ValueError, match="row 2"):
        Bagging(make_trainer(), 1).fit(*iris, 1).evaluate(iris[0][:3], [0, 1, 7])
