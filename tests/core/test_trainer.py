import copy
import pickle

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

import pympl
from pympl import MLP, SGD, Trainer


def test_default_history(blobs, line, classifier):
    history = classifier(regularizer=pympl.L2(1e-3)).fit(*blobs, 20, validation=blobs)
    assert list(history) == ["loss", "penalty", "accuracy", "val_loss", "val_accuracy"]
    assert {len(values) for values in history.values()} == {history.epochs} == {20}
    assert history["val_accuracy"][-1] > 0.85
    trainer = Trainer(MLP([5, 1], seed=0), pympl.MSE(), SGD(0.1))
    error = trainer.fit(*line, 3, validation=line)["val_rmse"][-1]
    assert error == pytest.approx(
        metrics.root_mean_squared_error(line[1], trainer.predict(line[0]))
    )


def test_losses_leave_the_penalty_out_and_use_class_weights(blobs, classifier):
    X, y = blobs[0][:40], blobs[1][:40] % 2
    loss = pympl.CrossEntropy(class_weight="balanced")
    trainer = classifier(loss=loss, optimizer=SGD(0), regularizer=pympl.L2(0.5))
    history = trainer.fit(X, y, 1, validation=blobs)
    by_class = np.append(20 / np.bincount(y), 1)
    for key, (inputs, labels) in {"loss": (X, y), "val_loss": blobs}.items():
        losses = -np.log(trainer.predict_proba(inputs)[np.arange(len(labels)), labels])
        assert history[key] == pytest.approx([np.average(losses, weights=by_class[labels])], 1e-5)
    assert trainer.evaluate(*blobs)["loss"] == history["val_loss"][0]
    squares = sum(np.sum(v**2) for v in trainer.model.state_dict().values() if v.ndim == 2)
    assert history["penalty"] == pytest.approx([squares / 4], 1e-5)


def test_loss_is_measured_with_dropout_on(blobs, classifier):
    history = classifier(dropout=1.0, optimizer=SGD(0)).fit(*blobs, 1, validation=blobs)
    assert history["loss"] == pytest.approx([np.log(3)])
    assert history["val_loss"] != pytest.approx([np.log(3)], 0.01)


def test_weights_are_scaled_over_the_data_set_not_the_batch():
    model = pympl.Sequential([pympl.Dense(2, 1, bias=False, init="zeros")], "float64")
    trainer = Trainer(model, pympl.MSE(), SGD(0.1), batch_size=1)
    trainer.fit(np.eye(2), [1, 1], 1, sample_weight=[300, 100])
    np.testing.assert_allclose(model.state_dict()["0.weight"], [[0.15, 0.05]])


def test_step_uses_signed_weights_by_output_as_given():
    model = pympl.Sequential([pympl.Dense(1, 2, bias=False, init="zeros")], "float64")
    X, y, weight = np.ones((1, 1)), np.array([[1.0, 2.0]]), np.array([[-3.0, 0.0]])
    assert Trainer(model, pympl.MSE(), SGD(0.1)).step(X, y, weight) == pytest.approx(-1.5)
    np.testing.assert_allclose(model.state_dict()["0.weight"], [[-0.3], [0]])


def test_steps_equal_an_epoch(blobs, classifier, assert_same_weights):
    (X, y), schedule = blobs, pympl.Cosine(0.05, warmup=0.3, steps=6)
    whole, stepped = (classifier(0.3, None, pympl.Adam(schedule), shuffle=False) for _ in range(2))
    whole.fit(X, y, 1)
    for start in range(0, 90, 16):
        convert = list if start % 32 else np.asarray
        stepped.step(convert(X[start : start + 16]), y[start : start + 16])
    assert_same_weights(stepped.model, whole.model)
    assert stepped.lr == whole.lr == whole.history["lr"][0]


def jitter(X, y, rng):
    return X + rng.normal(0, 0.1, X.shape), y


@pytest.mark.parametrize("augment", [(), [pympl.GaussianNoise(0.1), pympl.Mixup()], jitter])
@pytest.mark.parametrize(
    "carry_over", [lambda t: t, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_a_second_fit_continues_with_the_same_bits(
    carry_over, augment, blobs, classifier, assert_same_weights
):
    optimizer = pympl.Adam(pympl.ExponentialDecay(0.02, 0.8))
    once, often = (classifier(0.2, None, optimizer, augment=augment) for _ in range(2))
    once.fit(*blobs, 3, validation=0.2)
    for _ in range(3):
        often.fit(*blobs, 1, validation=0.2)
        often = carry_over(often)
    assert_same_weights(often.model, once.model)
    assert often.history == once.history


def test_many_epochs_at_once_equal_one_at_a_time(blobs, classifier, assert_same_weights):
    optimizer = pympl.Adam(pympl.OneCycle(0.05))
    free, watched = (classifier(0.2, None, optimizer) for _ in range(2))
    assert free.fit(*blobs, 4) == watched.fit(*blobs, 4, callbacks=[pympl.Callback()])
    assert_same_weights(free.model, watched.model)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("extras", [False, True])
def test_the_same_bits_on_any_number_of_threads(dtype, extras, rng, assert_same_weights):
    X, y = rng.normal(size=(150, 37)), rng.integers(0, 5, 150)
    block = pympl.Residual([pympl.LayerNorm(70), pympl.Dense(70, 70), pympl.PReLU()])
    layers = [pympl.Dense(37, 70), pympl.ReLU(), pympl.Dropout(0.3), *[block] * (2 * extras)]
    options = {"batch_size": 64, "seed": 0, "regularizer": pympl.L2(1e-3)}
    if extras:
        options |= {"clip_norm": 1.0, "augment": pympl.Mixup()}
        options["regularizer"] = pympl.L1(1e-3) + pympl.GroupLasso(1e-3) + pympl.MaxNorm(1)
    trainers = []
    for threads in (1, 2, 3, 16):
        model = pympl.Sequential([*layers, pympl.Dense(70, 5)], dtype, seed=0)
        trainer = Trainer(model, pympl.CrossEntropy(), pympl.Adam(), threads=threads, **options)
        trainer.objective.learner.exact_threads = True
        trainer.fit(X, y, 2, validation=0.1)
        trainers.append(trainer)
        assert_same_weights(model, trainers[0].model)
        assert trainer.history == trainers[0].history


def test_setting_the_rate_keeps_the_moments(blobs, classifier, assert_same_weights):
    by_hand = classifier(optimizer=pympl.Adam(0.02))
    by_hand.fit(*blobs, 1)
    by_hand.lr = 0.01
    by_hand.fit(*blobs, 1)
    scheduled = classifier(optimizer=pympl.Adam(pympl.StepDecay(0.02, 1, 0.5)))
    assert scheduled.fit(*blobs, 2)["lr"] == [0.02, 0.01]
    assert_same_weights(by_hand.model, scheduled.model)


def test_a_schedule_without_a_length_spans_each_call_and_step_refuses_it(blobs, classifier):
    trainer = classifier(optimizer=SGD(pympl.Cosine(0.1, warmup=0.5)), batch_size=90)
    trainer.fit(*blobs, 4)
    assert trainer.fit(*blobs, 4)["lr"] == pytest.approx([0.05, 0.1, 0.1, 0.05] * 2)
    with pytest.raises(ValueError, match="state its length with steps="):
        trainer.step(*blobs)


def test_reduce_on_plateau(blobs, classifier):
    schedule = pympl.ReduceOnPlateau(0.1, 0.5, patience=2, min_delta=100, min_lr=0.03)
    trainer = classifier(optimizer=SGD(schedule))
    trainer.fit(*blobs, 4)
    assert copy.deepcopy(trainer).fit(*blobs, 4)["lr"] == [0.1] * 3 + [0.05] * 2 + [0.03] * 3


def validation_rows(y, fraction, rows=None, **options):
    """The rows that a fraction holds out, and those that it leaves."""
    n_classes = max(y) + 1
    trainer = Trainer(MLP([1, n_classes]), pympl.CrossEntropy(), SGD(0.1), **options)
    seen = []

    def note(trainer, logs):
        seen.append((trainer.run.validation.rows.tolist(), trainer.run.train.rows.tolist()))

    for _ in range(2):
        trainer.fit(np.ones((len(y), 1)), y, 1, fraction, callbacks=[note], rows=rows)
    assert seen[0] == seen[1]
    assert sorted({*seen[0][0]} ^ {*seen[0][1]}) == sorted(set(rows or range(len(y))))
    return seen[0]


def test_a_fraction_is_stratified_and_spares_a_row_of_each_class():
    y = np.repeat([0, 1, 2], [80, 20, 1])
    assert np.bincount(y[validation_rows(y, 0.2)[0]]).tolist() == [16, 4]
    assert sorted(y[validation_rows(y, 0.999)[1]]) == [0, 1, 2]
    assert len(validation_rows(y, 1e-6)[0]) == 1
    assert validation_rows(y, 0.2, seed=0) != validation_rows(y, 0.2, seed=1)
    with pytest.raises(ValueError, match="every class has one row"):
        validation_rows([0, 1], 0.5)


def test_a_fraction_without_shuffling_is_the_last_rows():
    assert validation_rows([0, 1] * 5, 0.3, shuffle=False)[0] == [7, 8, 9]
    with pytest.raises(ValueError, match="all of class 1"):
        validation_rows([0] * 8 + [1] * 2, 0.3, shuffle=False)


def test_repeats_of_a_row_stay_on_one_side_of_a_split():
    held, kept = validation_rows([0, 1] * 10, 0.4, rows=list(range(10)) * 3)
    assert (len(held), len(kept)) == (4, 18)


def test_rows_equal_a_copy_of_those_rows(blobs, classifier, rng, assert_same_weights):
    (X, y), weight = blobs, rng.uniform(size=90)
    rows, held = rng.integers(0, 60, 50), np.arange(60, 90)
    loss = pympl.CrossEntropy(class_weight="balanced")
    by_number, copied = classifier(0.2, loss), classifier(0.2, loss)
    by_number.fit(X, y, 2, held, weight, rows=rows)
    copied.fit(X[rows], y[rows], 2, (X[held], y[held], weight[held]), weight[rows])
    assert_same_weights(by_number.model, copied.model)
    assert by_number.history == copied.history
    assert copied.evaluate(X, y, rows=held) == copied.evaluate(X[held], y[held])
    np.testing.assert_array_equal(copied.predict(X, rows=held), copied.predict(X)[held])


def test_predictions_follow_the_loss(blobs):
    X, model = blobs[0], MLP([5, 3], seed=0)
    z = model(X)
    for loss, values, probabilities in [
        (pympl.CrossEntropy(), z.argmax(axis=1), softmax(z, axis=1)),
        (pympl.BinaryCrossEntropy(), z > 0, expit(z)),
        (pympl.Poisson(), np.exp(z), None),
        (pympl.Huber(), z, None),
    ]:
        trainer = Trainer(model, loss, SGD(0.1))
        np.testing.assert_allclose(trainer.predict(X), values, 1e-5)
        np.testing.assert_allclose(trainer.predict(X[0]), values[0], 1e-5)
        if probabilities is None:
            with pytest.raises(ValueError, match="no probabilities"):
                trainer.predict_proba(X)
        else:
            np.testing.assert_allclose(trainer.predict_proba(X), probabilities, 1e-5)


@pytest.mark.parametrize(
    ("loss", "n"), [(pympl.CrossEntropy(), 2), (pympl.BinaryCrossEntropy(), 1)]
)
def test_chosen_metrics(loss, n, blobs):
    X, y = blobs[0], blobs[1] == 0
    chosen = ["accuracy", "auc", metrics.f1_score, metrics.average_precision_score]
    trainer = Trainer(MLP([5, n], seed=0), loss, SGD(0.1), metrics=chosen, seed=0)
    history = trainer.fit(X[:50], y[:50], 5, validation=(X[50:], y[50:]))
    for prefix, rows in (("", slice(50)), ("val_", slice(50, None))):
        labels = trainer.predict(X[rows])
        scores = trainer.predict_proba(X[rows]).reshape(len(labels), -1)[:, -1]
        assert history[f"{prefix}auc"][-1] == metrics.roc_auc_score(y[rows], scores)
        assert history[f"{prefix}f1_score"][-1] == metrics.f1_score(y[rows], labels)
    assert history["val_average_precision_score"][-1] == metrics.average_precision_score(
        y[50:], scores
    )
    assert history["val_accuracy"][-1] == pytest.approx(metrics.accuracy_score(y[50:], labels))


def test_auc_is_one_against_the_rest_over_the_classes_present(blobs, classifier):
    (X, y), trainer = blobs, classifier(metrics="auc")
    scores, two = trainer.predict_proba(X), np.flatnonzero(y < 2)
    expected = metrics.roc_auc_score(y, scores, multi_class="ovr")
    assert trainer.evaluate(X, y)["auc"] == pytest.approx(expected)
    expected = metrics.roc_auc_score(np.eye(2)[y[two]], scores[two, :2])
    assert trainer.evaluate(X, y, rows=two)["auc"] == pytest.approx(expected)


def test_metrics_by_name_in_a_dict(line):
    chosen = {"worst": lambda y, predicted: abs(y - predicted).max(), "fit": "r2", "l1": "mae"}
    trainer = Trainer(MLP([5, 1], seed=0), pympl.MAE(), SGD(0.1), metrics=chosen)
    scores, predicted = trainer.evaluate(*line), trainer.predict(line[0])
    assert scores["worst"] == pytest.approx(metrics.max_error(line[1], predicted))
    assert scores["fit"] == pytest.approx(metrics.r2_score(line[1], predicted))
    assert scores["l1"] == pytest.approx(scores["loss"], 1e-5)


def test_multi_task_history_and_predictions(blobs):
    X, labels = blobs
    y = {"kind": np.where(np.arange(90) % 4, labels, np.nan), "size": X[:, :2].astype(float)}
    y["size"][::5, 0] = np.nan
    loss = pympl.MultiTask(
        {"kind": (slice(3), pympl.CrossEntropy()), "size": (slice(3, 5), pympl.MSE(), 0.5)}
    )
    trainer = Trainer(MLP([5, 16, 5], seed=0), loss, pympl.Adam(0.03), seed=0)
    last = {key: values[-1] for key, values in trainer.fit(X, y, 60, (X, y)).items()}
    predicted, known = trainer.predict(X), ~np.isnan(y["kind"])
    assert last["val_loss"] == pytest.approx(last["val_kind_loss"] + last["val_size_loss"] / 2)
    assert last["val_kind_accuracy"] == pytest.approx(np.mean((predicted["kind"] == labels)[known]))
    squares = (predicted["size"] - y["size"]) ** 2
    assert last["val_size_rmse"] == pytest.approx(np.sqrt(np.nanmean(squares)))
    assert last["val_kind_accuracy"] > 0.85
    assert last["val_size_rmse"] < 0.4
    assert list(trainer.predict_proba(X)) == ["kind"]
    with pytest.raises(ValueError, match="dict with the tasks"):
        trainer.fit(X, {"kind": labels}, 1)


@pytest.mark.parametrize("second", [slice(1, 4), slice(3, 4), slice(2, 5), slice(2, 4, 2)])
def test_multi_task_slices_must_cover_the_outputs(second):
    loss = pympl.MultiTask(a=(slice(2), pympl.MSE()), b=(second, pympl.MSE()))
    with pytest.raises(ValueError, match="cover each"):
        Trainer(MLP([2, 4]), loss, SGD(0.1))


def test_bfloat16_stays_close_to_float32(blobs, classifier):
    exact, mixed = classifier(), classifier(precision="bfloat16")
    assert mixed.fit(*blobs, 5)["loss"] == pytest.approx(exact.fit(*blobs, 5)["loss"], 0.05)
    with pytest.raises(ValueError, match="precision for a float64 model"):
        classifier(dtype="float64", precision="bfloat16")


def test_a_fresh_trainer_keeps_the_set_up_and_frozen_weights(blobs, classifier):
    trainer = classifier(frozen=[0], clip_norm=2.0)
    trainer.fit(*blobs, 1)
    fresh, again = trainer.fresh(7, threads=1), trainer.fresh(7)
    old, new = trainer.model.state_dict(), fresh.model.state_dict()
    assert (fresh.steps, fresh.history.epochs, fresh.clip_norm, fresh.threads) == (0, 0, 2.0, 1)
    assert [np.array_equal(old[key], new[key]) for key in old] == [True, True, False, False]
    assert fresh.fit(*blobs, 2) == again.fit(*blobs, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": pympl.Adam}, "object such as Adam"),
        ({"loss": pympl.MSE}, "object such as MSE"),
        ({"batch_size": 0}, "batch_size"),
        ({"threads": -1}, "threads"),
        ({"frozen": [3]}, "not one of the model's 3 layers"),
        ({"frozen": [1]}, "positions count every layer"),
        ({"metrics": ["f1"]}, "'auc'"),
        ({"metrics": ["accuracy"], "loss": pympl.MSE()}, "needs a cross-entropy"),
        ({"loss": pympl.CrossEntropy(class_weight=[1, 2])}, "3 classes"),
        ({"augment": pympl.RandomFlip((2, 2))}, "do not fit 5 inputs"),
    ],
)
def test_mistakes_in_the_set_up_are_named(options, message, classifier):
    with pytest.raises((TypeError, ValueError), match=message):
        classifier(**options)


def test_the_bar_is_silent_unless_asked_for_or_on_a_terminal(
    blobs, classifier, capsys, monkeypatch
):
    classifier().fit(*blobs, 2)
    assert capsys.readouterr() == ("", "")
    classifier().fit(*blobs, 2, progress=True)
    assert "2/2" in capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    classifier().fit(*blobs, 3)
    assert "loss=" in capsys.readouterr().err
