"""The embedding layers against their formulas. test_gradients.py has their gradients."""

import numpy as np
import pytest

import pympl
from pympl import Dense, Embedding, PeriodicEmbedding, Sequential


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
@pytest.mark.parametrize("waves", [1, 16, 21])
def test_periodic_embedding_follows_its_formula(dtype, tolerance, waves, rng):
    model = Sequential([PeriodicEmbedding(4, 3, width=2, waves=waves, sigma=2)], dtype, seed=0)
    frequency, phase, weight = model.state_dict().values()
    X = rng.normal(size=(9, 4))
    cosines = np.cos(2 * np.pi * (X[:, :3, None] * frequency + phase))
    curves = np.einsum("ikj,kcj->ikc", cosines, weight.reshape(3, 2, waves))
    np.testing.assert_allclose(model(X), np.hstack([X, curves.reshape(9, 6)]), atol=tolerance)


def test_embedding_looks_codes_up_and_gives_zeros_for_others():
    model = Sequential([Embedding(3, [2, 3], width=2)], seed=0)
    table, zeros = model.state_dict()["0.weight"], [0, 0]
    expected = [[7, *table[1], *table[4]], [8, *zeros, *table[2]], [9, *zeros, *zeros]]
    np.testing.assert_array_equal(model([[7, 1, 2], [8, 2, 0], [9, -1, 0.5]]), expected)
    np.testing.assert_array_equal(model([9, 1e30, -1e30]), expected[2])


def test_embedding_gradient_adds_up_the_rows_of_each_code(rng):
    model = Sequential([Embedding(2, [5, 3], width=2)], "float64", seed=0)
    X, y = rng.integers(-1, 3, size=(3000, 2)), rng.normal(size=(3000, 4))
    residuals = (model(X) - y).reshape(-1, 2, 2) / len(X)
    expected = np.zeros((8, 2))
    np.add.at(expected, (X + np.array([0, 5]))[X >= 0], residuals[X >= 0])
    gradient = model.gradients(X, y, pympl.MSE())[1]["0.weight"]
    np.testing.assert_allclose(gradient, expected, atol=1e-12)


def trained(threads, batch_size=32, frozen=()):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(700, 3)), rng.integers(20, size=700)])
    y = np.sin(6 * X[:, 0]) + X[:, 3] % 2
    layers = [Embedding(4, [20], 2), PeriodicEmbedding(5, 3, sigma=1), Dense(14, 1)]
    trainer = pympl.Trainer(
        Sequential(layers, seed=0),
        pympl.MSE(),
        pympl.Adam(0.02),
        batch_size=batch_size,
        seed=0,
        threads=threads,
        frozen=frozen,
    )
    trainer.objective.learner.exact_threads = True
    return trainer.model, trainer.fit(X, y, 10)["loss"][-1]


def test_a_linear_model_on_embeddings_learns_a_wave_and_a_parity():
    assert trained(1)[1] < 0.01


@pytest.mark.parametrize("batch_size", [32, 700])
def test_bits_do_not_depend_on_threads(batch_size):
    one, two = (trained(threads, batch_size)[0].state_dict() for threads in (1, 2))
    np.testing.assert_equal(one, two)


def test_a_frozen_embedding_stays_while_the_one_before_it_learns():
    model = trained(1, frozen=[1])[0]
    start = Sequential(model.layers, seed=0).state_dict()
    moved = [key for key, values in model.state_dict().items() if (values != start[key]).any()]
    assert moved == ["0.weight", "2.weight", "2.bias"]


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Embedding(1, [3, 3]), "levels"),
        (lambda: Embedding(2, [0]), "levels"),
        (lambda: Embedding(2, [2**24 + 1]), "levels"),
        (lambda: PeriodicEmbedding(2, columns=3), "columns"),
        (lambda: PeriodicEmbedding(2, waves=0), "waves"),
    ],
)
def test_bad_sizes_are_named(make, named):
    with pytest.raises(ValueError, match=named):
        make()


@pytest.mark.parametrize("augment", [pympl.Mixup(), pympl.GaussianNoise(0.1)])
def test_augmentations_that_would_spoil_codes_are_refused(augment):
    model = pympl.Sequential([pympl.Embedding(2, [5], width=3), pympl.Dense(4, 1)])
    with pytest.raises(ValueError, match="codes of an Embedding"):
        pympl.Trainer(model, pympl.MSE(), pympl.Adam(), augment=augment)
