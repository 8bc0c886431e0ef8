"""Runs built to have each condition, and healthy ones."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_circles, make_moons

import pympl
from pympl import MLP, MSE, SGD, Adam, CrossEntropy, Dense, Sequential, diagnose

DIGITS = load_digits(return_X_y=True)
DIGITS = DIGITS[0] / 16, DIGITS[1]


def curve(seed, n_rows=1000, n_columns=5, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, 0] + np.sin(X[:, 1]) + noise * rng.normal(size=n_rows)


def moons(seed, noise=0.25):
    return make_moons(1000, noise=noise, random_state=seed)


def counts(seed):
    X = curve(seed)[0]
    return X, np.random.default_rng(seed).poisson(np.exp(3 + X[:, 0] / 2))


def deep(seed, activation, init=None):
    hidden = [layer for _ in range(7) for layer in (Dense(64, 64, init=init), activation)]
    return Sequential([*hidden, Dense(64, 10)], seed=seed)


def run(seed, data, model, loss=None, optimizer=None, epochs=40, regularizer=None, **options):
    """Train a model, or an MLP of those sizes, and diagnose it."""
    model = MLP(model, seed=seed) if isinstance(model, list) else model
    loss, optimizer = loss or CrossEntropy(), optimizer or Adam(0.01)
    trainer = pympl.Trainer(model, loss, optimizer, regularizer, batch_size=32, seed=seed)
    with contextlib.suppress(pympl.DivergenceError):
        trainer.fit(*data, epochs, **{"validation": 0.25} | options)
    return diagnose(trainer.history, model, *data)


HEALTHY = {
    "moons": lambda s: run(s, moons(s), [2, 32, 2]),
    "overlapping moons": lambda s: run(s, moons(s, 0.7), [2, 16, 1], pympl.BinaryCrossEntropy()),
    "noisy values": lambda s: run(s, curve(s, noise=2), [5, 4, 1], MSE(), Adam(0.003)),
    "clean values": lambda s: run(s, curve(s, noise=0.05), [5, 32, 1], MSE()),
    "counts": lambda s: run(s, counts(s), [5, 16, 1], pympl.Poisson()),
    "smoothed digits": lambda s: run(s, DIGITS, [64, 32, 10], CrossEntropy(0.1), epochs=30),
    "stopped digits": lambda s: run(
        s, DIGITS, [64, 64, 64, 10], callbacks=[pympl.EarlyStopping(4)]
    ),
}
FAULTY = [
    ("still_improving", lambda s: run(s, DIGITS, [64, 32, 10], optimizer=Adam(), epochs=5)),
    ("still_improving", lambda s: run(s, DIGITS, [64, 32, 10], optimizer=SGD(1e-4), epochs=10)),
    ("underfitting", lambda s: run(s, make_circles(400, random_state=s), [2, 2])),
    ("underfitting", lambda s: run(s, moons(s, 0.1), [2, 2], epochs=60)),
    ("underfitting", lambda s: run(s, DIGITS, [64, 32, 10], regularizer=pympl.L2(0.1))),
    ("overfitting", lambda s: run(s, curve(s, 100, 10), [10, 64, 64, 1], MSE(), epochs=100)),
    ("overfitting", lambda s: run(s, curve(s, 60, 200), [200, 1], MSE(), validation=0.6)),
    ("diverging", lambda s: run(s, curve(s), [5, 16, 1], MSE(), SGD(5.0))),
    ("diverging", lambda s: run(s, curve(s, 40), [5, 1], MSE(), SGD(2.0), epochs=10)),
    ("dead_relu", lambda s: run(s, DIGITS, [64, 64, 64, 10], optimizer=Adam(0.3), epochs=3)),
    ("vanishing_gradients", lambda s: run(s, DIGITS, deep(s, pympl.Sigmoid()), None, SGD(0.1), 1)),
    (
        "exploding_gradients",
        lambda s: run(s, DIGITS, deep(s, pympl.ReLU(), pympl.Normal(1.0)), None, SGD(1e-12), 1),
    ),
]


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_runs_raise_no_alarm(name):
    for seed in range(10):
        diagnosis = HEALTHY[name](seed)
        assert diagnosis.names == ["good_fit"], (seed, diagnosis)


@pytest.mark.parametrize(("name", "make"), FAULTY, ids=[name for name, _ in FAULTY])
def test_each_condition_is_found(name, make):
    for seed in range(3):
        diagnosis = make(seed)
        assert name in diagnosis, (seed, diagnosis)
        assert diagnosis[name].advice in " ".join(str(diagnosis).split())


def test_a_history_alone_gives_the_epoch_of_overfitting():
    epochs = np.arange(1, 41)
    history = {"loss": 1 / epochs, "val_loss": 1 / epochs + epochs / 144}
    assert diagnose(history)["overfitting"].epoch == 12
    assert str(diagnose(history)).startswith("Overfitting from epoch 12: val_loss has since risen")
    assert diagnose({"loss": [1.0, 2.0, 9.0]}).verdict == "diverging"
    assert diagnose({"loss": [1.0, np.nan]}).verdict == "diverging"
    assert diagnose({"loss": [0.69] * 9, "accuracy": [0.5] * 9}).verdict == "underfitting"
    assert "overfitting cannot show" in diagnose({"loss": [1] + [0.1] * 9})["good_fit"].evidence


def test_validation_data_show_what_the_history_cannot():
    X, y = curve(0, 400, 50)
    trainer = pympl.Trainer(MLP([50, 64, 1], seed=0), MSE(), Adam(0.01), seed=0)
    arguments = trainer.fit(X[:50], y[:50], 100), trainer.model, X[:50], y[:50]
    before = trainer.state()
    assert diagnose(*arguments).verdict == "good_fit"
    assert diagnose(*arguments, validation=(X[50:], y[50:])).verdict == "overfitting"
    np.testing.assert_equal(trainer.state(), before)


@pytest.mark.parametrize("factor", [1e4, 1e-5])
def test_unscaled_columns_are_named_unless_the_model_scales_them(factor):
    X, y = moons(0)
    frame = pd.DataFrame(X * [1, factor], columns=["age", "income"])
    assert "'income'" in run(0, (frame, y), [2, 8, 2], epochs=1)["unscaled_inputs"].evidence
    scaled = Sequential([pympl.Standardize.from_data(frame), MLP([2, 8, 2], seed=0)])
    assert "unscaled_inputs" not in run(0, (frame, y), scaled, epochs=1)


def test_a_class_without_training_rows_is_named():
    X, y = sparse.csr_array(DIGITS[0][:300]), DIGITS[1][:300]
    trainer = pympl.Trainer(MLP([64, 10], seed=0), CrossEntropy(), Adam())
    history = trainer.fit(X[y != 7], y[y != 7], 1)
    found = diagnose(history, trainer.model, X[y != 7], y[y != 7], validation=(X, y))
    assert f"class 7 ({np.sum(y == 7)} validation rows)" in found["unseen_class"].evidence
    assert "unseen_class" in diagnose(history, trainer.model, X, y, sample_weight=y != 7)


def test_tasks_and_custom_losses_are_diagnosed():
    X, y = curve(0, noise=0.1)
    loss = pympl.MultiTask(sign=(slice(0, 3), CrossEntropy()), value=(slice(3, 4), MSE()))
    targets = {"sign": np.where(y > 2, np.nan, y > 0), "value": y}
    diagnosis = run(0, (X, targets), [5, 16, 4], loss)
    assert diagnosis.names == ["good_fit", "unseen_class"]
    assert "class 2 of 'sign'" in diagnosis["unseen_class"].evidence
    assert run(0, (X, y), [5, 16, 1], lambda z, y: ((z - y) ** 2 / 2, z - y)).names == ["good_fit"]


def test_misuse_is_named():
    trainer = pympl.Trainer(MLP([2, 2]), CrossEntropy(), Adam())
    with pytest.raises(TypeError, match=r"trainer\.history"):
        diagnose(trainer, *moons(0))
    with pytest.raises(ValueError, match="no epochs"):
        diagnose(trainer.history)
    with pytest.raises(TypeError, match="loss="):
        diagnose({"loss": [1.0]}, trainer.model, *moons(0))


def test_a_loss_that_rises_as_the_penalty_falls_is_not_diverging():
    loss = [0.6, 0.3, 0.3, 0.3, 0.5, *[0.7] * 15]
    assert diagnose({"loss": loss}).verdict == "diverging"
    assert diagnose({"loss": loss, "penalty": 30 * 0.7 ** np.arange(20)}).verdict == "underfitting"
