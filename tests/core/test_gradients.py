"""Every gradient against finite differences, and every objective against its formula."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax

import pympl
from pympl import Dense, Residual, Sequential
from pympl.activations import ACTIVATIONS

STEP = 1e-6
ROWS = 7


def assert_matches_differences(model, X, y, loss, regularizer=None, **options):
    rng = np.random.default_rng(1)
    for view in model.parameters().values():
        view += 0.2 * rng.normal(size=view.shape)  # Away from zero biases and unit gains.
    _, gradients = model.gradients(X, y, loss, regularizer, **options)
    assert list(gradients) == list(model.state_dict())
    for key, view in model.parameters().items():
        expected = np.empty(view.shape)
        for index in np.ndindex(view.shape):
            middle, sides = view[index], []
            for view[index] in (middle + STEP, middle - STEP):
                sides.append(model.gradients(X, y, loss, regularizer, **options)[0])
            view[index] = middle
            expected[index] = (sides[0] - sides[1]) / (2 * STEP)
        np.testing.assert_allclose(gradients[key], expected, rtol=1e-6, atol=1e-8, err_msg=key)


@pytest.fixture
def X(rng):
    return rng.normal(size=(ROWS, 3))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_activation(name, X, rng):
    model = pympl.MLP([3, 5, 4, 2], name, dtype="float64", seed=0)
    assert_matches_differences(model, X, rng.normal(size=(ROWS, 2)), pympl.MSE())


def test_every_activation_of_the_engine_has_a_class():
    assert set(pympl._core.activation_names()) <= set(ACTIVATIONS)


def architectures():
    square, narrow, tanh = Dense(3, 3), Dense(3, 2), pympl.Tanh()
    scaling = pympl.Standardize([1.0, -2.0, 0.5], [2.0, 0.5, 3.0])
    return {
        "no bias": [Dense(3, 4, bias=False), tanh, Dense(4, 3, bias=False)],
        "layer norm": [Dense(3, 5), pympl.LayerNorm(5), tanh, Dense(5, 3)],
        "norm first and last": [pympl.LayerNorm(3), Dense(3, 3), pympl.LayerNorm(3)],
        "scale": [pympl.Scale(3), Dense(3, 3), pympl.Scale(3)],
        "periodic": [pympl.Scale(3), pympl.PeriodicEmbedding(3, 2, 2, 11), tanh, Dense(7, 3)],
        "embedding": [tanh, pympl.Scale(3), pympl.Embedding(3, [4], 2), Dense(4, 3)],
        "standardize": [scaling, Dense(3, 3), scaling.inverse()],
        "residual": [Residual([Dense(3, 4), tanh, Dense(4, 3)]), Dense(3, 3)],
        "nested": [Dense(3, 3), Residual([Residual([Dense(3, 3), tanh]), pympl.PReLU()])],
        "repeated": [square, tanh, square],
        "transposed": [narrow, tanh, narrow.T],
        "transposed alone": [Dense(4, 3).T, tanh, Dense(4, 3)],
        "activations in a row": [tanh, Dense(3, 3), pympl.ELU(0.7), pympl.Sigmoid()],
        "dropout is off": [pympl.Dropout(0.5), Dense(3, 3), pympl.Dropout(0.5)],
    }


@pytest.mark.parametrize("name", architectures())
def test_every_layer(name, X, rng):
    model = Sequential(architectures()[name], "float64", seed=0)
    assert_matches_differences(model, X, rng.normal(size=(ROWS, 3)), pympl.MSE(), pympl.L2(0.1))


@pytest.mark.parametrize("name", architectures())
def test_jacobian(name, X):
    model = Sequential(architectures()[name], "float64", seed=0)
    columns = [(model(X + step) - model(X - step)) / (2 * STEP) for step in STEP * np.eye(3)]
    np.testing.assert_allclose(model.jacobian(X), np.stack(columns, 2), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(model.jacobian(X[2]), model.jacobian(X)[2], atol=1e-12)


def test_jacobian_of_many_rows_is_the_weight_of_a_linear_model(rng):
    model = pympl.MLP([2, 3], seed=0)
    jacobian = model.jacobian(rng.normal(size=(1500, 2)))
    assert jacobian.dtype == np.float32
    expected = np.broadcast_to(model.state_dict()["0.weight"], (1500, 3, 2))
    np.testing.assert_allclose(jacobian, expected, rtol=1e-6)


def log_cosh(z, y):
    return np.log(np.cosh(z - y)).sum(axis=1), np.tanh(z - y)


def huber(z, y):
    return np.where(abs(y - z) < 0.7, (y - z) ** 2 / 2, 0.7 * (abs(y - z) - 0.35))


def binary(z, y, positive=1.0):
    return -positive * y * np.log(expit(z)) - (1 - y) * np.log(expit(-z))


def softmax_loss(z, y, smoothing=0.0):
    return -((1 - smoothing) * y + smoothing / 3) * log_softmax(z, axis=1)


_values = np.random.default_rng(2).normal(size=(ROWS, 3))
_labels = np.arange(ROWS) % 3
_one_hot, _shares = np.eye(3)[_labels], np.exp(log_softmax(_values, axis=1))
LOSSES = {
    "mse": (pympl.MSE(), _values, lambda z: (z - _values) ** 2 / 2),
    "mae": (pympl.MAE(), _values, lambda z: abs(z - _values)),
    "huber": (pympl.Huber(0.7), _values, lambda z: huber(z, _values)),
    "poisson": (pympl.Poisson(), abs(_values), lambda z: np.exp(z) - abs(_values) * z),
    "indices": (pympl.CrossEntropy(), _labels, lambda z: softmax_loss(z, _one_hot)),
    "probabilities": (pympl.CrossEntropy(), _shares, lambda z: softmax_loss(z, _shares)),
    "smoothing": (pympl.CrossEntropy(0.2), _labels, lambda z: softmax_loss(z, _one_hot, 0.2)),
    "binary": (pympl.BinaryCrossEntropy(), _shares, lambda z: binary(z, _shares)),
    "pos_weight": (
        pympl.BinaryCrossEntropy([1, 2, 5]),
        _one_hot,
        lambda z: binary(z, _one_hot, np.array([1, 2, 5])),
    ),
    "custom": (log_cosh, _values, lambda z: np.log(np.cosh(z - _values))),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_every_loss(name, weighted, X, rng):
    loss, y, formula = LOSSES[name]
    model = pympl.MLP([3, 2, 3], "tanh", dtype="float64", seed=0)
    weight = rng.uniform(0, 9, ROWS) if weighted else None
    expected = np.average(formula(model(X)).sum(axis=1), weights=weight)
    assert model.gradients(X, y, loss, sample_weight=weight)[0] == pytest.approx(expected, 1e-12)
    assert_matches_differences(model, X, y, loss, sample_weight=weight)


@pytest.mark.parametrize(
    ("class_weight", "by_class"),
    [([1, 2, 5], [1, 2, 5]), ({2: 4}, [1, 1, 4]), ("balanced", [1 / 3, 1 / 2, 1 / 2])],
)
@pytest.mark.parametrize("y", [_labels, _one_hot])
def test_class_weights_are_scaled_to_mean_one(class_weight, by_class, y, X):
    model = pympl.MLP([3, 3], dtype="float64", seed=0)
    losses = softmax_loss(model(X), _one_hot).sum(axis=1)
    J, _ = model.gradients(X, y, pympl.CrossEntropy(class_weight=class_weight))
    assert pytest.approx(np.average(losses, weights=np.take(by_class, _labels))) == J


@pytest.mark.parametrize(
    ("regularizer", "formula"),
    [
        (pympl.L2(0.3), lambda w: 0.15 * np.sum(w**2)),
        (pympl.L1(0.3), lambda w: 0.3 * np.sum(abs(w))),
        (pympl.GroupLasso(0.3), lambda w: 0.3 * np.linalg.norm(w, axis=0).sum()),
        (pympl.MaxNorm(0.1), lambda w: 0),
        (pympl.L1(0.1) + pympl.L2(1) + pympl.L1(0.2), lambda w: np.sum(0.3 * abs(w) + w**2 / 2)),
    ],
    ids=lambda value: repr(value)[:10],
)
def test_penalties_cover_dense_weights_alone(regularizer, formula, X):
    layers = [Dense(3, 4), pympl.PReLU(), pympl.LayerNorm(4), pympl.Scale(4), Dense(4, 3)]
    model = Sequential(layers, "float64", seed=0)
    assert_matches_differences(model, X, _values, pympl.MSE(), regularizer)
    state = model.state_dict()
    J, plain = (model.gradients(X, _values, pympl.MSE(), r)[0] for r in (regularizer, None))
    assert J - plain == pytest.approx(formula(state["0.weight"]) + formula(state["4.weight"]))


def test_a_layers_regularizer_replaces_the_shared_one_and_a_tie_pays_once(X):
    tied = Dense(3, 2, regularizer=pympl.L1(0.5))
    model = Sequential([tied, tied.T, Dense(3, 3)], "float64", seed=0)
    state = model.state_dict()
    J, _ = model.gradients(X, model(X), pympl.MSE(), pympl.L2(2))
    assert pytest.approx(0.5 * abs(state["0.weight"]).sum() + np.sum(state["2.weight"] ** 2)) == J


def test_multi_task_with_missing_labels(X):
    kinds, sizes = _labels.astype(float), _values[:, :2].copy()
    kinds[[0, 3]], sizes[1] = np.nan, np.nan
    y = {"kind": kinds, "size": sizes, "own": _values[:, 2]}
    loss = pympl.MultiTask(
        size=(slice(3, 5), pympl.MSE(), 0.5),
        kind=(slice(0, 3), pympl.CrossEntropy()),
        own=(slice(5, None), log_cosh),
    )
    model = pympl.MLP([3, 3, 6], "tanh", dtype="float64", seed=0)
    z = model(X)
    expected = (
        softmax_loss(z[:, :3], _one_hot).sum(axis=1)[~np.isnan(kinds)].mean()
        + 0.5 * np.nanmean(((z[:, 3:5] - sizes) ** 2 / 2).sum(axis=1))
        + np.log(np.cosh(z[:, 5] - y["own"])).mean()
    )
    assert model.gradients(X, y, loss)[0] == pytest.approx(expected)
    assert_matches_differences(model, X, y, loss)


def test_a_step_worked_by_hand():
    model = pympl.MLP([2, 1], dtype="float64")
    model.load_state_dict({"0.weight": [[1, 2]], "0.bias": [0.5]})
    # z = 1·3 + 2·(−1) + 0.5 = 1.5, which misses y = 0.5 by 1.
    J, gradients = model.gradients([3, -1], 0.5, pympl.MSE(), pympl.L2(0.2))
    assert pytest.approx(0.5 + 0.1 * 5) == J
    np.testing.assert_allclose(gradients["0.weight"], [[3 + 0.2, -1 + 0.4]])
    np.testing.assert_allclose(gradients["0.bias"], [1])
