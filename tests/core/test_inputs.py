"""Data as users hold it gives the result of clean data, or an error that names the cause."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import pympl

NAMES = list("abcde")


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unsorted_csr(X):
    """Each value split in two halves, with the columns in falling order."""
    halves = np.repeat(X[:, ::-1], 2, axis=1) / 2
    columns = np.tile(np.repeat(np.arange(5)[::-1], 2), len(X))
    return sparse.csr_matrix((halves.ravel(), columns, 10 * np.arange(len(X) + 1)), X.shape)


FORMS = {
    "list": lambda X: X.tolist(),
    **{code: lambda X, code=code: X.astype(code) for code in ("u1", "i8", "f2", "f8", ">f4", "g")},
    "object": lambda X: X.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "read-only": read_only,
    "masked": np.ma.array,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES).astype({"a": "Int64", "b": "Float32"}),
    "sparse pandas": lambda X: pd.DataFrame(X, columns=NAMES).astype(pd.SparseDtype("f4", 0)),
    "unnamed pandas": pd.DataFrame,
    "polars": lambda X: pl.DataFrame(X, schema=NAMES).cast({"a": pl.UInt8}),
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "unsorted csr": unsorted_csr,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_x(form, blobs, classifier, assert_same_weights):
    X, y = abs(blobs[0]).round(), blobs[1]
    clean, other = classifier(), classifier()
    for trainer, inputs in ((clean, X), (other, FORMS[form](X))):
        trainer.fit(inputs, y, 2, validation=0.2)
        trainer.step(inputs, y)
    assert_same_weights(other.model, clean.model, 1e-5 if "cs" in form else 0)
    np.testing.assert_allclose(other.model(FORMS[form](X)), clean.model(X), atol=1e-4)


@pytest.mark.parametrize(
    "form",
    [list, pd.Series, pl.Series, pd.DataFrame, lambda y: y[:, None], lambda y: y.astype(">f8")],
)
def test_every_form_of_y(form, blobs, classifier, assert_same_weights):
    clean, other = classifier(), classifier()
    clean.fit(*blobs, 1)
    other.fit(blobs[0], form(blobs[1]), 1)
    assert_same_weights(other.model, clean.model)


@pytest.mark.parametrize("loss", [pympl.MSE(), lambda z, y: ((z - y) ** 2 / 2, z - y)])
def test_a_flat_target_is_never_broadcast(loss, line):
    X, y = line
    for target in (y, y[:, None]):
        trainer = pympl.Trainer(pympl.MLP([5, 1], seed=0), loss, pympl.SGD(0.3))
        assert trainer.fit(X, target, 40)["loss"][-1] < 0.01
        assert trainer.predict(X).shape == target.shape


def changed(array, index, value):
    array = np.array(array, object if isinstance(value, str) else float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: {"X": changed(X, (7, 2), np.nan)}, "X.*row 7"),
        (lambda X, y: {"X": changed(X, (88, 0), np.inf)}, "X.*row 88"),
        (lambda X, y: {"X": changed(X, (8, 0), 1e300)}, "X.*row 8"),
        (lambda X, y: {"X": changed(X, (4, 0), "tall")}, "'tall' in row 4"),
        (lambda X, y: {"X": np.ma.masked_equal(X, X[6, 1])}, "X.*row 6"),
        (lambda X, y: {"X": sparse.csr_array(changed(X, (9, 1), np.nan))}, "X.*row 9"),
        (lambda X, y: {"X": pd.DataFrame(changed(X, (5, 1), np.nan)).convert_dtypes()}, "row 5"),
        (lambda X, y: {"X": pd.DataFrame(X, columns=NAMES).assign(c="x")}, "column 'c'"),
        (lambda X, y: {"X": pl.DataFrame(X, NAMES).cast({"d": pl.Date})}, "column 'd'"),
        (lambda X, y: {"X": X.astype(complex)}, "real numbers"),
        (lambda X, y: {"X": X[:, :4]}, r"\(rows, 5\).*\(90, 4\)"),
        (lambda X, y: {"X": X[:0], "y": y[:0]}, "at least one row"),
        (lambda X, y: {"X": [[1, 2], [3]]}, "equal length"),
        (lambda X, y: {"y": y[1:]}, "89.*90 rows"),
        (lambda X, y: {"y": changed(y, 3, 3)}, "y.*row 3"),
        (lambda X, y: {"y": changed(y, 4, -1)}, "y.*row 4"),
        (lambda X, y: {"y": changed(y, 5, 0.5)}, "y.*row 5"),
        (lambda X, y: {"y": changed(y, 6, np.nan)}, "y.*row 6"),
        (lambda X, y: {"y": y.astype(str)}, "encode text"),
        (lambda X, y: {"y": changed(np.eye(3)[y], (7, 0), 0.5)}, "y.*row 7"),
        (lambda X, y: {"sample_weight": changed(y, 8, -1)}, "sample_weight is negative in row 8"),
        (lambda X, y: {"sample_weight": changed(y, 9, np.inf)}, "sample_weight.*row 9"),
        (lambda X, y: {"sample_weight": 0 * y}, "zero weight"),
        (lambda X, y: {"validation": (changed(X, (2, 0), np.nan), y)}, "validation X.*row 2"),
        (lambda X, y: {"validation": (X, y + 1)}, "validation y.*row 2"),
        (lambda X, y: {"validation": 1.0}, "fraction"),
        (lambda X, y: {"rows": [0, 90]}, "rows holds 90"),
        (lambda X, y: {"epochs": -1}, "epochs"),
    ],
)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_bad_data_is_named_before_any_change(
    spoil, message, class_weight, blobs, classifier, assert_same_weights
):
    trainer = classifier(loss=pympl.CrossEntropy(class_weight=class_weight))
    with pytest.raises(ValueError, match=message):
        trainer.fit(**{"X": blobs[0], "y": blobs[1], "epochs": 1} | spoil(*blobs))
    assert_same_weights(trainer.model, classifier().model)
    assert trainer.fit(*blobs, 1).epochs == 1


@pytest.mark.parametrize(
    ("last", "loss", "y", "message"),
    [
        ([], pympl.CrossEntropy(), 0, "use BinaryCrossEntropy"),
        ([pympl.Sigmoid()], pympl.BinaryCrossEntropy(), 0, "remove the model's final Sigmoid"),
        ([], pympl.BinaryCrossEntropy(), -1, "y.*row 0"),
        ([], pympl.BinaryCrossEntropy([1, 2]), 1, "pos_weight needs"),
        ([], pympl.Poisson(), -1, "y.*row 0"),
        ([], lambda z, y: (z[:, 0] - y, z - y.T), 0, "must return shapes"),
        ([], lambda z, y: (z, z), np.nan, "y holds nan in row 0"),
    ],
)
def test_silent_mistakes_with_losses_are_refused(last, loss, y, message):
    model = pympl.Sequential([pympl.Dense(2, 1), *last])
    with pytest.raises(ValueError, match=message):
        model.gradients(np.ones((3, 2)), np.full(3, y), loss)


def test_prediction_refuses_nan_and_wrong_widths(blobs, classifier):
    trainer = classifier()
    for predict in (trainer.model, trainer.predict, trainer.model.jacobian):
        with pytest.raises(ValueError, match="row 31"):
            predict(changed(blobs[0], (31, 0), np.nan))
        with pytest.raises(ValueError, match="5"):
            predict(np.ones((2, 4)))


def test_column_names_are_remembered_and_checked(blobs, classifier):
    frame, y, trainer = pd.DataFrame(blobs[0], columns=NAMES), blobs[1], classifier()
    with pytest.raises(ValueError, match=r"validation X.*another order"):
        trainer.fit(frame, y, 1, validation=(frame[NAMES[::-1]], y))
    assert trainer.model.feature_names is None
    trainer.fit(frame, y, 1)
    model = trainer.model
    assert model.feature_names == model[:1].feature_names == tuple(NAMES)
    np.testing.assert_array_equal(model(pl.DataFrame(blobs[0], NAMES)), model(blobs[0]))
    np.testing.assert_array_equal(model(frame.iloc[0]), model(blobs[0][0]))
    with pytest.raises(ValueError, match="another order"):
        model(frame.iloc[0][::-1])
    with pytest.raises(ValueError, match=r"lacks \['a'\] and has the unknown \['z'\]"):
        trainer.step(frame.rename(columns={"a": "z"}), y)


def test_malformed_csr_is_refused(blobs):
    matrix = sparse.csr_array(blobs[0])
    matrix.indices[3] = 5
    with pytest.raises(ValueError, match="ind"):
        pympl.MLP([5, 2])(matrix)


@pytest.mark.parametrize("form", ["float32", "float64", "uint8", "memmap", "csr"])
def test_training_does_not_copy_the_data(form, tmp_path):
    shape, y = (2000, 1000), np.arange(2000) % 2
    if form == "memmap":
        X = np.memmap(tmp_path / "X", np.float32, "w+", shape=shape)
    else:
        X = sparse.eye_array(*shape, format="csr") if form == "csr" else np.ones(shape, form)
    trainer = pympl.Trainer(pympl.MLP([1000, 2]), pympl.CrossEntropy(), pympl.SGD(1e-3), threads=1)
    tracemalloc.start()
    trainer.fit(X, y, 1, validation=0.3, sample_weight=y + 1)
    trainer.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 200


def test_a_lazy_frame_is_refused_with_the_mend(blobs, classifier):
    with pytest.raises(TypeError, match="collect"):
        classifier().predict(pl.LazyFrame(blobs[0], schema=NAMES))


@pytest.mark.parametrize(
    "weights", [pd.Series({1: 3.0, 0: 2.0}), {True: 3, False: 2}, {1.0: 3, np.float32(0): 2}]
)
def test_class_weights_go_by_their_labels(weights, blobs, classifier):
    given, listed = (pympl.CrossEntropy(class_weight=w) for w in (weights, [2, 3, 1]))
    assert classifier(loss=given).evaluate(*blobs) == classifier(loss=listed).evaluate(*blobs)


def test_column_names_come_with_fitted_scaling_and_frozen_layers(blobs, classifier):
    frame, y = pd.DataFrame(blobs[0], columns=NAMES), blobs[1]
    scaled = pympl.Sequential([pympl.Standardize.from_data(frame), pympl.Dense(5, 3)])
    trained = classifier(frozen=[0])
    trained.fit(frame, y, 1)
    for trainer in (pympl.Trainer(scaled, pympl.CrossEntropy(), pympl.Adam()), trained.fresh()):
        with pytest.raises(ValueError, match="another order"):
            trainer.fit(frame[NAMES[::-1]], y, 1)


def test_a_resumed_run_checks_the_column_names(blobs, classifier, tmp_path):
    frame, y, path = pd.DataFrame(blobs[0], columns=NAMES), blobs[1], tmp_path / "run"
    classifier().fit(frame, y, 1, callbacks=[pympl.Checkpoint(path)])
    trainer = classifier()
    with pytest.raises(ValueError, match="another order"):
        trainer.fit(frame[NAMES[::-1]], y, 2, resume=path)
    assert trainer.fit(frame, y, 2, resume=path).epochs == 2


def test_a_spread_that_float32_would_round_away_is_refused():
    frame = pd.DataFrame({"constant": 1.7e9, "seconds": 1.7e9 + np.arange(60)})
    layers = [pympl.Standardize.from_data(frame)]
    with pytest.raises(ValueError, match=r"'seconds'.*dtype='float64'"):
        pympl.Sequential(layers)
    np.testing.assert_allclose(pympl.Sequential(layers, "float64")(frame).std(axis=0), [0, 1])
    frame["seconds"] += 86_400 * np.arange(60)
    scaled = pympl.Sequential([pympl.Standardize.from_data(frame)])(frame)
    np.testing.assert_allclose(scaled.std(axis=0), [0, 1], atol=1e-4)


def test_a_history_becomes_a_frame_with_the_rate_of_every_epoch(blobs, classifier):
    trainer = classifier(optimizer=pympl.Adam(pympl.ExponentialDecay(0.5, 0.5)))
    trainer.fit(*blobs, 2)
    trainer.lr = 0.01
    assert pd.DataFrame(trainer.fit(*blobs, 1))["lr"].tolist() == [0.5, 0.25, 0.01]
