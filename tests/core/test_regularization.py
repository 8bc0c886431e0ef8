"""Penalties in training, frozen layers, pruning and augmentation."""

import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import pympl
from pympl import MLP, MSE, SGD, Adam, Dense, Prune, Sequential, Trainer


@pytest.mark.parametrize(
    "optimizer", [SGD(0.3), SGD(0.1, 0.9), SGD(0.1, 0.9, True), Adam(pympl.Cosine(0.05))], ids=repr
)
def test_a_linear_model_with_l1_equals_lasso(optimizer, line):
    model = MLP([5, 1], dtype="float64", seed=0)
    Trainer(model, MSE(), optimizer, pympl.L1(0.1)).fit(*line, 1000)
    expected = Lasso(0.1, tol=1e-12).fit(*line).coef_
    np.testing.assert_allclose(model.state_dict()["0.weight"][0], expected, atol=1e-4)
    assert model.active_features() == np.flatnonzero(expected).tolist() == [0, 1, 2]


@pytest.mark.parametrize("regularizer", [pympl.GroupLasso(0.1), pympl.L1(0.1)], ids=repr)
def test_five_informative_columns_among_a_hundred_are_found(regularizer, rng):
    frame = pd.DataFrame(rng.normal(size=(1000, 100))).add_prefix("x")
    y = frame.x3 + np.tanh(2 * frame.x20) - frame.x41 + np.maximum(frame.x77, 0) + frame.x99
    model = MLP([100, 16, 1], seed=0)
    Trainer(model, MSE(), Adam(pympl.Cosine(0.02)), regularizer, seed=0).fit(frame, y, 80)
    assert model.active_features() == ["x3", "x20", "x41", "x77", "x99"]


def test_max_norm_limits_each_units_incoming_weights(blobs, classifier):
    trainer = classifier(regularizer=pympl.MaxNorm(0.5) + pympl.MaxNorm(3))
    trainer.fit(*blobs, 3)
    for key in ("0.weight", "2.weight"):
        norms = np.linalg.norm(trainer.model.state_dict()[key], axis=1)
        assert norms.max() == pytest.approx(0.5, 1e-5)


@pytest.mark.parametrize("by", ["weight", "unit"])
@pytest.mark.parametrize(
    "choose", [lambda t: [t], lambda t: range(2), lambda t: slice(2), lambda t: [t[0]], lambda t: 0]
)
def test_a_frozen_trunk_escapes_updates_decay_and_pruning(choose, by, blobs, assert_same_weights):
    trunk = MLP([5, 8, 2], seed=0)[:2]
    model = Sequential([trunk, Dense(8, 8), pympl.ReLU(), Dense(8, 3)], seed=1)
    regularizer = pympl.L1(0.01) + pympl.L2(0.01) + pympl.MaxNorm(1)
    optimizer = pympl.AdamW(0.03)
    trainer = Trainer(model, pympl.CrossEntropy(), optimizer, regularizer, frozen=choose(trunk))
    trainer.fit(*blobs, 5, callbacks=[Prune(0.5, by)])
    assert_same_weights(model[:2], trunk)
    assert model.state_dict()["4.bias"].all()


def sparsities(model):
    return [np.mean(value == 0) for value in model.state_dict().values() if value.ndim == 2]


def test_pruning_is_gradual_and_the_zeros_stay(blobs, classifier):
    trainer, seen = classifier(optimizer=pympl.AdamW(0.02)), []
    note = lambda trainer, logs: seen.append(sparsities(trainer.model)[0])  # noqa: E731
    history = trainer.fit(*blobs, 20, callbacks=[Prune(0.75), note])
    assert seen == sorted(seen)
    assert 0 == seen[0] < seen[2] < seen[4] < seen[10] == 0.75
    assert history["accuracy"][-1] > 0.8
    assert "75% pruned" in trainer.model.summary()
    zeros = trainer.model.state_dict()["0.weight"] == 0
    for model in (trainer.model, copy.deepcopy(trainer.model), Sequential([trainer.model[:3]])):
        Trainer(model, pympl.CrossEntropy(), SGD(0.1, 0.9)).fit(*blobs, 2)
        state = model.state_dict()
        np.testing.assert_array_equal(state["0.weight"] == 0, zeros)
        hidden = np.maximum(blobs[0] @ state["0.weight"].T + state["0.bias"], 0)
        expected = hidden @ state["2.weight"].T + state["2.bias"]
        np.testing.assert_allclose(model(blobs[0]), expected, atol=1e-5)


def test_pruning_removes_the_smallest_weights_of_chosen_layers(blobs, classifier):
    trainer = classifier(optimizer=SGD(0))
    sizes = abs(trainer.model.state_dict()["0.weight"])
    trainer.fit(*blobs, 1, callbacks=[Prune(0.5, layers=[0])])
    zeros = trainer.model.state_dict()["0.weight"] == 0
    np.testing.assert_array_equal(zeros, sizes < np.median(sizes))
    assert sparsities(trainer.model) == [0.5, 0]


@pytest.mark.parametrize("by", ["weight", "unit"])
def test_early_stopping_never_restores_a_less_sparse_model(by, blobs, classifier):
    trainer = classifier(optimizer=SGD(0))
    history = trainer.fit(*blobs, 20, blobs, callbacks=[pympl.EarlyStopping(1), Prune(0.75, by)])
    assert (history.best_epoch, history.epochs) == (10, 12)
    assert np.count_nonzero(trainer.model.state_dict()["0.weight"]) == 15


def test_removing_idle_units_changes_nothing_else(blobs, assert_same_weights):
    def build(width):
        inner = [Dense(6, width), pympl.PReLU(), pympl.Scale(width), Dense(width, 6)]
        model = Sequential([Dense(5, 6), pympl.Residual(inner), Dense(6, 3)], "float64", seed=0)
        return Trainer(model, pympl.CrossEntropy(), Adam(0.01), seed=0, batch_size=16)

    wide, narrow = build(8), build(4)
    # Units with neither incoming nor outgoing weights get no gradient, and stay idle.
    views = wide.model.parameters()
    views["1.0.weight"][::2] = views["1.3.weight"][:, ::2] = 0
    state = wide.model.state_dict()
    cut = {key: value[1::2] for key, value in state.items() if len(value) == 8}
    narrow.model.load_state_dict(state | cut | {"1.3.weight": state["1.3.weight"][:, 1::2]})
    model = wide.model
    wide.fit(*blobs, 4, callbacks=[Prune(0.5, "unit")])
    narrow.fit(*blobs, 4)
    assert_same_weights(model, narrow.model, 1e-12)
    assert model.layers == narrow.model.layers


def test_pruning_by_unit_narrows_every_hidden_layer(blobs):
    layers = [Dense(5, 40), pympl.LayerNorm(40), pympl.ReLU(), Dense(40, 20), pympl.ReLU()]
    model = Sequential([*layers, pympl.Dropout(0.1), Dense(20, 3)], seed=0)
    bystander = Trainer(model, pympl.CrossEntropy(), Adam(0.01), seed=0)
    bystander.fresh(0, model=model).fit(*blobs, 40, callbacks=[Prune(0.7, "unit")])
    assert [layer.n_out for layer in model.layers if isinstance(layer, Dense)] == [12, 6, 3]
    assert bystander.fit(*blobs, 20, blobs)["val_accuracy"][-1] > 0.85
    with pytest.raises(ValueError, match="two Dense layers"):
        Trainer(MLP([5, 3]), MSE(), SGD(0)).fit(
            *[np.ones((1, n)) for n in (5, 3)], 1, callbacks=[Prune(0.5, "unit")]
        )


def seen_inputs(augment, X, epochs=1):
    """What a model that changes nothing is given in training, and then in validation."""
    batches = []

    def note(z, y):
        batches.append(z.copy())
        return np.zeros(len(z)), np.zeros_like(z)

    model = Sequential([pympl.Scale(X.shape[1])])
    trainer = Trainer(model, note, SGD(0), None, len(X), False, seed=0, augment=augment)
    trainer.fit(X, None, epochs, validation=(X, None))
    seen = np.concatenate(batches).reshape(epochs, 2, *X.shape)
    assert (seen[:, 1] == X).all()
    np.testing.assert_array_equal(trainer.predict(X), X)
    return seen[:, 0]


@pytest.mark.parametrize(
    "noise", [pympl.GaussianNoise(0.5), lambda X, y, rng: (X + rng.normal(0, 0.5, X.shape), y)]
)
def test_noise_is_fresh_seeded_and_for_training_alone(noise):
    X = np.ones((100, 50), np.float32)
    seen = seen_inputs(noise, X, 2)
    assert (seen.mean(), seen.std()) == pytest.approx((1, 0.5), abs=0.02)
    assert abs(np.corrcoef(seen.reshape(2, -1))[0, 1]) < 0.05
    np.testing.assert_array_equal(seen, seen_inputs(noise, X, 2))


def test_shifts_and_flips_give_every_variant_and_no_other():
    image = np.arange(1.0, 25).reshape(3, 4, 2)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    shifts = [padded[i : i + 3, j : j + 4] for i in range(3) for j in range(3)]
    for augment, variants in [
        (pympl.RandomShift(image.shape, 1), shifts),
        (pympl.RandomFlip(image.shape), [image, image[:, ::-1]]),
        (pympl.RandomFlip(image.shape, horizontal=False, vertical=True), [image, image[::-1]]),
    ]:
        seen = seen_inputs(augment, np.tile(image.ravel(), (200, 1)))[0]
        assert set(map(tuple, seen)) == {tuple(variant.ravel()) for variant in variants}


def test_mixup_blends_inputs_and_targets_alike(rng):
    X = rng.normal(size=(200, 1))

    def loss_of(layers, y):
        model = Sequential(layers, "float64", n_inputs=1)
        return Trainer(model, MSE(), SGD(0), augment=pympl.Mixup(1), seed=0).fit(X, y, 1)["loss"][0]

    assert loss_of([pympl.Scale(1)], X) < 1e-12
    assert loss_of([pympl.Scale(1), pympl.ReLU()], np.maximum(X, 0)) > 1e-4


def test_a_function_that_changes_nothing_gives_the_engines_epoch(
    blobs, classifier, rng, assert_same_weights
):
    options = {"validation": 0.2, "sample_weight": rng.uniform(size=90)}
    plain, passed = classifier(0.2), classifier(0.2, augment=lambda X, y, rng: (X, y))
    history = passed.fit(*blobs, 3, **options)
    for key, values in plain.fit(*blobs, 3, **options).items():
        assert history[key] == pytest.approx(values, 1e-5)
    assert_same_weights(passed.model, plain.model)


@pytest.mark.parametrize(("shuffle", "expected"), [(True, [10, 40, 40]), (False, [40, 40, 10])])
def test_a_shuffled_epoch_ends_on_a_full_batch(shuffle, expected, blobs, classifier):
    sizes = []

    def count(X, y, rng):
        sizes.append(len(X))
        return X, y

    classifier(batch_size=40, shuffle=shuffle, augment=count).fit(*blobs, 1)
    assert sizes == expected


def test_units_removed_by_an_earlier_fit_count_towards_the_sparsity(blobs, classifier):
    trainer, widths = classifier(), []
    for sparsity in (0.5, 0.5, 0.75, 0.25):
        trainer.fit(*blobs, 3, callbacks=[Prune(sparsity, by="unit")])
        widths.append(trainer.model[0].n_out)
    assert widths == [6, 6, 3, 3]
