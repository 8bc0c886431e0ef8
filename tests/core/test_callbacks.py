"""Callbacks, and the ways in which a run can end early."""

import copy
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pympl
from pympl import EarlyStopping


def scripted(values):
    """A callback that records `values` as "score", one an epoch."""
    return lambda trainer, logs: logs.update(score=values[trainer.run.epoch - 1])


@pytest.mark.parametrize(("patience", "expected_epochs"), [(2, 4), (3, 5), (50, 6)])
def test_the_best_weights_come_back_however_the_run_ends(
    patience, expected_epochs, blobs, classifier, assert_same_weights
):
    trainer, two_epochs = classifier(), classifier()
    stopping = EarlyStopping(patience, "score", "max", min_delta=0.5)
    history = trainer.fit(*blobs, 6, callbacks=[stopping, scripted([1, 3, 3.4, np.nan, 2, 0])])
    assert (history.epochs, history.best_epoch, stopping.best) == (expected_epochs, 1, 3)
    two_epochs.fit(*blobs, 2)
    assert_same_weights(trainer.model, two_epochs.model)


@pytest.mark.parametrize(("monitor", "best"), [(None, min), ("val_accuracy", max)])
def test_early_stopping_knows_each_metrics_direction(monitor, best, blobs, classifier):
    (X, y), trainer = blobs, classifier()
    history = trainer.fit(X[:15], y[:15], 300, blobs, callbacks=[EarlyStopping(15, monitor)])
    key = monitor or "val_loss"
    assert history.epochs < 300
    assert trainer.evaluate(X, y)[key.removeprefix("val_")] == best(history[key])


def test_early_stopping_starts_afresh_in_each_call(blobs, classifier):
    trainer, stopping = classifier(), EarlyStopping(2, "score", "min")
    trainer.fit(*blobs, 9, callbacks=[stopping, scripted([0, 1, 1])])
    history = trainer.fit(*blobs, 9, callbacks=[stopping, scripted([5, 4, 6, 6])])
    assert (history.epochs, history.best_epoch) == (7, 4)


@pytest.mark.parametrize(("monitor", "message"), [("val_loss", "validation"), ("score", "mode=")])
def test_a_monitor_that_cannot_work_is_named(monitor, message, blobs, classifier):
    with pytest.raises(ValueError, match=message):
        classifier().fit(*blobs, 1, callbacks=[EarlyStopping(1, monitor), scripted([0])])


def test_a_users_callback_sees_every_event_and_can_stop(blobs, classifier):
    events = []

    class Spy(pympl.Callback):
        def on_fit_begin(self, trainer):
            events.append("begin")

        def on_epoch_begin(self, trainer):
            events.append(trainer.run.epoch)

        def on_epoch_end(self, trainer, logs):
            logs["own"] = trainer.evaluate(*blobs)["loss"]
            return trainer.epochs == 3

        def on_fit_end(self, trainer):
            events.append("end")

    trainer = classifier()
    trainer.fit(*blobs, 1)
    history = trainer.fit(*blobs, 9, blobs, callbacks=[Spy()])
    assert events == ["begin", 0, 1, "end"]
    assert np.isnan(history["own"][0])
    np.testing.assert_array_equal(history["own"], history["val_loss"])


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize(
    "meddle",
    [
        lambda t, data: t.fit(*data, 1),
        lambda t, data: t.step(*data),
        lambda t, data: t.load_state(t.state()),
        lambda t, data: pympl.Trainer(t.model, t.loss, t.optimizer).fit(*data, 1),
        lambda t, data: in_another_thread(lambda: t.fit(*data, 1)),
        lambda t, data: in_another_thread(lambda: t.evaluate(*data)),
        lambda t, data: in_another_thread(lambda: t.model.load_state_dict(t.model.state_dict())),
        lambda t, data: setattr(t, "model", pympl.MLP([2, 2])),
    ],
)
def test_unsafe_changes_during_fit_are_refused(meddle, blobs, classifier, assert_same_weights):
    def callback(trainer, logs):
        with pytest.raises((RuntimeError, AttributeError), match=r"train"):
            meddle(trainer, blobs)

    trainer, undisturbed = classifier(), classifier()
    assert trainer.fit(*blobs, 2, callbacks=[callback]) == undisturbed.fit(*blobs, 2)
    assert_same_weights(trainer.model, undisturbed.model)


def test_a_copy_made_by_a_callback_trains_on(blobs, classifier, assert_same_weights):
    trainer, copies = classifier(0.2), []
    trainer.fit(*blobs, 3, callbacks=[lambda t, logs: copies.append(copy.deepcopy(t))])
    copies[0].fit(*blobs, 2)
    assert_same_weights(copies[0].model, trainer.model)


def test_many_threads_predict_with_one_model(blobs):
    model = pympl.MLP([5, 64, 3], seed=0)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: model(blobs[0][:n]), range(1, 91)))
    for result in results:
        np.testing.assert_array_equal(result, model(blobs[0][: len(result)]))


def test_ctrl_c_keeps_the_history_and_a_whole_model(blobs, classifier):
    trainer = classifier()

    def interrupt_once_under_way(*_):
        if trainer.epochs:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt_once_under_way)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        with pytest.raises(KeyboardInterrupt):
            trainer.fit(*blobs, 10**12)
    finally:
        signal.signal(signal.SIGALRM, previous)
    done = trainer.epochs
    assert trainer.history["loss"] == classifier().fit(*blobs, done)["loss"]
    assert trainer.fit(*blobs, 1).epochs == done + 1


def test_an_error_in_a_custom_loss_reaches_the_caller(line):
    def broken(z, y):
        raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        pympl.Trainer(pympl.MLP([5, 1]), broken, pympl.SGD(0.1)).fit(*line, 1)


def test_divergence_names_the_epoch_and_leaves_finite_weights(line):
    trainer = pympl.Trainer(pympl.MLP([5, 1], seed=0), pympl.MSE(), pympl.SGD(100), seed=0)
    with pytest.raises(pympl.DivergenceError, match=r"Lower lr") as caught:
        trainer.fit(*line, 1000)
    assert isinstance(caught.value, ValueError)
    assert f"in epoch {trainer.history.epochs + 1}:" in str(caught.value)
    assert trainer.history.epochs > 0
    assert np.isfinite(trainer.history["loss"]).all()
    assert all(np.isfinite(value).all() for value in trainer.model.state_dict().values())
    with pytest.raises(pympl.DivergenceError, match="at step"):
        trainer.step(*line)


@pytest.mark.parametrize("by", ["weight", "unit"])
def test_state_carries_pruning_and_a_replaced_schedule(by, blobs, classifier, assert_same_weights):
    trainer, restored = classifier(0.2), classifier(0.2)
    trainer.fit(*blobs, 3, callbacks=[pympl.Prune(0.5, by)])
    trainer.lr = pympl.Cosine(0.05, epochs=4)
    trainer.fit(*blobs, 1)
    restored.load_state(trainer.state())
    trainer.fit(*blobs, 2)
    assert restored.fit(*blobs, 2)["loss"] == trainer.history["loss"]
    assert_same_weights(restored.model, trainer.model)


def test_state_of_another_set_up_is_refused(blobs, classifier):
    state = classifier().state()
    for other in (classifier(0.5), classifier(optimizer=pympl.SGD(0.1))):
        with pytest.raises(ValueError, match="the saved state"):
            other.load_state(state)
