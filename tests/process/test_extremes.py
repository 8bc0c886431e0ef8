"""Values and data sets at the edge of what can work."""

import numpy as np
import pytest
from scipy import sparse

import pympl


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("loss", "sign", "share", "slope"),
    [
        (pympl.MAE(), 1, 1, 1),
        (pympl.Huber(0.5), 1, 0.5, 0.5),
        (pympl.Huber(0.5), -1, 0.5, -0.5),
        (pympl.Poisson(), -1, 1, -1),
        (pympl.BinaryCrossEntropy(), -1, 1, -1),
    ],
    ids=repr,
)
def test_losses_are_finite_on_the_largest_outputs(loss, sign, share, slope, dtype):
    """Far from a target of 1, each of these losses is a straight line."""
    huge = float(np.finfo(dtype).max) * 0.9
    model = pympl.MLP([1, 1], dtype=dtype)
    model.load_state_dict({"0.weight": [[0]], "0.bias": [sign * huge]})
    J, gradients = model.gradients([[0]], [1], loss)
    assert pytest.approx(share * huge) == J
    assert gradients["0.bias"] == slope


@pytest.mark.parametrize("batch_size", [8, 600])
@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": pympl.SGD(10, 0.9)},
        {"optimizer": pympl.SGD(1e38)},
        {"optimizer": pympl.AdamW(1e30)},
        {"optimizer": pympl.SGD(1e300), "clip_norm": 1},
        {"optimizer": pympl.SGD(1e30), "regularizer": pympl.L1(1e-9) + pympl.GroupLasso(1e-9)},
        {"optimizer": pympl.SGD(1e37), "regularizer": pympl.MaxNorm(1e30)},
        {"optimizer": pympl.SGD(10), "precision": "bfloat16"},
    ],
    ids=repr,
)
def test_every_way_to_diverge_leaves_a_finite_state(options, batch_size):
    X = 100 * np.random.default_rng(0).normal(size=(600, 6))
    layers = [pympl.Dense(6, 40), pympl.PReLU(), pympl.Scale(40), pympl.Dense(40, 1)]
    model = pympl.Sequential(layers, seed=0)
    trainer = pympl.Trainer(model, pympl.MSE(), batch_size=batch_size, threads=2, seed=0, **options)
    trainer.objective.learner.exact_threads = True
    with pytest.raises(pympl.DivergenceError, match=r"epoch \d+.*Lower lr"):
        trainer.fit(X, X[:, 0], 50)
    state = trainer.state()
    for key, weights in state["weights"].items():
        assert np.isfinite([weights, *state["moments"][key]]).all()


def test_an_error_in_a_loss_leaves_a_parallel_region_without_an_update():
    def failing(z, y):
        raise LookupError("mine")

    trainer = pympl.Trainer(pympl.MLP([4, 30, 1]), failing, pympl.Adam(), threads=3)
    trainer.objective.learner.exact_threads = True
    before = trainer.model.state_dict()
    with pytest.raises(LookupError, match="mine"):
        trainer.fit(np.ones((99, 4)), np.ones(99), 1)
    np.testing.assert_equal(trainer.model.state_dict(), before)


@pytest.mark.parametrize(("y", "fraction"), [([0, 0, 1], 0.01), ([0, 1, 1, 2], 0.99)])
def test_a_validation_split_of_one_row_works(y, fraction):
    trainer = pympl.Trainer(pympl.MLP([1, 3]), pympl.CrossEntropy(), pympl.SGD(0.1))
    held_out = []

    def note(trainer, logs):
        held_out.extend(trainer.run.validation.rows)

    assert np.isfinite(trainer.fit(np.c_[y], y, 1, fraction, callbacks=[note])["val_loss"]).all()
    assert [y.count(y[row]) for row in held_out] == [2]


def test_a_split_with_no_row_to_spare_names_the_cause():
    trainer = pympl.Trainer(pympl.MLP([1, 3]), pympl.CrossEntropy(), pympl.SGD(0.1))
    with pytest.raises(ValueError, match="every class has one row"):
        trainer.fit(np.ones((3, 1)), [0, 1, 2], 1, validation=0.5)


def test_csr_of_which_no_dense_form_would_fit_trains_and_predicts():
    n = 200_000  # 160 GB if dense.
    y = np.arange(n) % 2
    X = sparse.csr_array(
        (np.ones(n, np.float32), np.arange(n) % 1000 * 199, np.arange(n + 1)), (n, n)
    )
    model = pympl.Sequential([pympl.Dense(n, 2, bias=False)], seed=0)
    trainer = pympl.Trainer(model, pympl.CrossEntropy(), pympl.SGD(100), batch_size=n // 4)
    assert trainer.fit(X, y, 1, validation=0.5)["val_accuracy"] == [1]
    np.testing.assert_array_equal(trainer.predict(X), y)
