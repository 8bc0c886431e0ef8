"""One model in several Python threads, signals, and the interpreter's exit."""

import copy
import gc
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import pympl

X = np.random.default_rng(0).normal(size=(300, 64)).astype(np.float32)
Y = X[:, :2] ** 2


def squared_error(z, y):
    return (z - y) ** 2 / 2, z - y


def new_trainer(loss=None, **options):
    model = pympl.MLP([64, 200, 100, 2], dropout=0.1, seed=0)
    return pympl.Trainer(model, loss or pympl.MSE(), pympl.Adam(), seed=0, **options)


@pytest.mark.parametrize("pruned", [False, True])
def test_many_threads_predict_at_once_with_threads_of_their_own(pruned):
    trainer = new_trainer()
    trainer.fit(X, Y, 1, callbacks=[pympl.Prune(0.9)] if pruned else [])
    inputs = [form(X[:n]) for n in (1, 7, 130, 300) for form in (np.float64, sparse.csr_array)]
    expected = [copy.deepcopy(trainer.model)(rows, threads=1) for rows in inputs]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(trainer.predict, inputs * 20)), expected * 20)


def test_separate_models_train_at_once():
    def trained(_):
        trainer = new_trainer()
        trainer.fit(X, Y, 3)
        return trainer.state()

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(trained, range(4))), [trained(0)] * 4)


def test_racing_steps_are_whole_or_refused():
    trainer, alone = new_trainer(), new_trainer()

    def step(_):
        try:
            return trainer.step(X, Y)
        except RuntimeError:
            return None

    with ThreadPoolExecutor(4) as pool:
        losses = [loss for loss in pool.map(step, range(200)) if loss is not None]
    assert sorted(losses) == sorted(alone.step(X, Y) for _ in losses)
    np.testing.assert_equal(trainer.state(), alone.state())


def test_in_the_middle_of_a_step_other_threads_may_only_predict(tmp_path):
    def meddle():
        model = trainer.model
        assert np.isfinite(model(X)).all()
        for refused in (
            lambda: trainer.step(X, Y),
            lambda: pympl.Trainer(model, pympl.MSE(), pympl.SGD(0.1)).fit(X, Y, 1),
            lambda: model.load_state_dict(start),
            lambda: model.save(tmp_path / "model"),
            lambda: copy.deepcopy(trainer),
        ):
            with pytest.raises(RuntimeError, match="thread"):
                refused()

    def loss(z, y):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(meddle).result()
        return squared_error(z, y)

    trainer, undisturbed = new_trainer(loss), new_trainer(squared_error)
    start = trainer.model.state_dict()
    assert trainer.fit(X, Y, 1) == undisturbed.fit(X, Y, 1)
    np.testing.assert_equal(trainer.state(), undisturbed.state())


@pytest.mark.parametrize("by", ["weight", "unit"])
def test_predicting_while_another_thread_trains_and_prunes(by):
    trainer, n_predictions = new_trainer(batch_size=16), 0
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(trainer.fit, X, Y, 20, callbacks=[pympl.Prune(0.9, by, end=1)])
        while not training.done() or not n_predictions:
            assert np.isfinite(trainer.model(X if n_predictions % 2 else X[:5])).all()
            n_predictions += 1
    alone = new_trainer(batch_size=16)
    assert training.result() == alone.fit(X, Y, 20, callbacks=[pympl.Prune(0.9, by, end=1)])


def test_a_loss_may_use_the_engine_inside_a_parallel_step():
    teacher = pympl.MLP([2, 300, 300, 2], seed=1)

    def distilled(z, y):
        return squared_error(z, teacher(y))

    trainer, direct = new_trainer(distilled, threads=3), new_trainer(squared_error)
    trainer.objective.learner.exact_threads = True
    assert trainer.fit(X, Y, 1)["loss"] == direct.fit(X, teacher(Y), 1)["loss"]


def test_ctrl_c_inside_one_long_epoch_stops_at_a_step_boundary():
    """Every row is the same, so the state must be that of a whole number of steps."""
    trainer, stepped = (new_trainer(batch_size=1000, shuffle=False) for _ in range(2))
    rows, targets = np.broadcast_to(X[0], (2_000_000, 64)), np.broadcast_to(Y[0], (2_000_000, 2))
    trainer.fit(rows[:1000], targets[:1000], 1)

    def interrupt():
        while trainer.steps < 2:
            threading.Event().wait(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            trainer.fit(rows, targets, 1000)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert trainer.history.epochs == 1
    assert 2 <= trainer.steps < 2000
    for _ in range(trainer.steps):
        stepped.step(rows[:1000], targets[:1000])
    for part in ("weights", "moments"):
        np.testing.assert_equal(trainer.state()[part], stepped.state()[part])


@pytest.mark.parametrize("work", ["fit", "predict", "custom loss"])
def test_the_interpreter_exits_while_daemon_threads_work(work, in_new_process):
    def script(problem, work):
        import builtins
        import threading
        import time

        def loss(z, y):
            time.sleep(0.001)  # Gives the GIL up inside the engine's parallel region.
            return z**2, 2 * z

        def keep_working():
            trainer, X, y = problem(loss if work == "custom loss" else None)
            trainer.fit(X, y, 1)
            started.set()
            while work == "predict":
                trainer.predict(X)
            trainer.fit(X, y, 10**9)

        class SlowExit:
            def __del__(self, sleep=time.sleep, write=os.write):
                sleep(0.15)
                write(1, b"outlived")

        builtins.slow_exit, started = SlowExit(), threading.Event()
        threading.Thread(target=keep_working, daemon=True).start()
        started.wait()
        time.sleep(0.05)

    assert in_new_process(script, work) == "outlived"


@pytest.mark.parametrize("milliseconds", [0, 8, 16, 24, 32])
def test_the_process_exits_while_a_daemon_thread_is_between_polls(milliseconds, in_new_process):
    def script(problem, milliseconds):
        import threading
        import time

        trainer, X, y = problem(threads=1)
        threading.Thread(target=trainer.fit, args=(X, y, 10**9), daemon=True).start()
        while not trainer.steps:
            time.sleep(0.001)
        time.sleep(milliseconds / 1000)
        print("training")

    # glibc then overwrites freed memory, so that any use of it crashes.
    assert in_new_process(script, milliseconds, MALLOC_PERTURB_="165") == "training"


def test_a_loss_that_refers_to_its_trainer_is_collected():
    class Agent:
        def __init__(self):
            self.trainer = new_trainer(self.loss)

        def loss(self, z, y):
            return squared_error(z, y)

    agent = Agent()
    gc.collect()
    agent.trainer.fit(X, Y, 1)
    alive = weakref.ref(agent)
    del agent
    gc.collect()
    assert alive() is None


def test_nothing_outlives_its_last_use():
    """Without the collector, so that a loop which builds models never piles them up."""
    gc.disable()
    try:
        trainer, data = new_trainer(), X.copy()
        trainer.fit(data, Y, 2, validation=0.2, callbacks=[pympl.EarlyStopping()])
        trainer.step(data, Y)
        model, inputs = weakref.ref(trainer.model), weakref.ref(data)
        view = trainer.model.parameters()["0.weight"]
        values = view.copy()
        del data
        assert inputs() is None
        del trainer
        assert model() is None
    finally:
        gc.enable()
    new_trainer().fit(X, Y, 1)
    np.testing.assert_array_equal(view, values)
