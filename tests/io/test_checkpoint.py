"""A run that is stopped and continued ends with the bits of one that never was."""

import copy
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

import pympl

SET_UPS = {
    "plain": lambda: ({"optimizer": pympl.SGD(0.05, 0.9)}, []),
    "schedule": lambda: ({"optimizer": pympl.AdamW(pympl.OneCycle(0.05))}, []),
    "plateau": lambda: ({"optimizer": pympl.Adam(pympl.ReduceOnPlateau(0.3, patience=1))}, []),
    "early stopping": lambda: ({"optimizer": pympl.Adam(0.2)}, [pympl.EarlyStopping(3)]),
    "pruned weights": lambda: ({}, [pympl.Prune(0.6), pympl.EarlyStopping(20)]),
    "pruned units": lambda: ({}, [pympl.Prune(0.5, by="unit"), pympl.EarlyStopping(20)]),
    "penalties": lambda: ({"regularizer": pympl.L1(0.01) + pympl.MaxNorm(1), "frozen": [0]}, []),
    "augmented": lambda: ({"augment": [pympl.GaussianNoise(0.1), pympl.Mixup(0.4)]}, []),
    "rate set by a callback": lambda: ({}, [halve_the_rate]),
    "balanced": lambda: ({"loss": pympl.CrossEntropy(class_weight="balanced")}, []),
}
EPOCHS = 12


def halve_the_rate(trainer, logs):
    trainer.lr /= 2


def prepared(name="plain", seed=0):
    options, callbacks = SET_UPS[name]()
    options = {"loss": pympl.CrossEntropy(), "optimizer": pympl.Adam(0.02)} | options
    model = pympl.MLP([4, 16, 16, 3], dropout=0.2, seed=seed)
    return pympl.Trainer(model, batch_size=8, seed=seed, **options), callbacks


@pytest.fixture
def data(X):
    return X, np.arange(len(X)) % 3


def fit(trainer, data, callbacks, epochs=EPOCHS, **options):
    trainer.fit(*data, epochs, validation=0.25, callbacks=callbacks, **options)
    return trainer


class Crash(pympl.Callback):
    def __init__(self, epoch):
        self.epoch = epoch

    def on_epoch_begin(self, trainer):
        if trainer.run.epoch == self.epoch:
            raise InterruptedError


@pytest.mark.parametrize("name", SET_UPS)
def test_resuming_after_any_epoch(name, data, path):
    """The trainer that resumes has another seed, as in a script that names none."""
    trainer, callbacks = prepared(name)
    expected = fit(trainer, data, callbacks).state()
    for epoch in range(1, expected["epochs"], 2):
        trainer, callbacks = prepared(name)
        with pytest.raises(InterruptedError):
            fit(trainer, data, [pympl.Checkpoint(path), Crash(epoch), *callbacks])
        trainer, callbacks = prepared(name, seed=1)
        np.testing.assert_equal(fit(trainer, data, callbacks, resume=path).state(), expected)


@pytest.mark.parametrize("name", SET_UPS)
def test_pickled_and_copied_trainers_go_on_alike(name, data):
    trainer, callbacks = prepared(name)
    run = fit(trainer, data, callbacks, 5), callbacks
    runs = [pickle.loads(pickle.dumps(run)), copy.deepcopy(run), run]
    *copies, original = (fit(trainer, data, callbacks, 3).state() for trainer, callbacks in runs)
    np.testing.assert_equal(copies, [original] * 2)


KILLED_RUN = """
import pickle, sys, pympl
trainer, callbacks, data, path = pickle.load(sys.stdin.buffer)
def report(trainer, logs):
    print(trainer.epochs, flush=True)
callbacks += [pympl.Checkpoint(path), report]
trainer.fit(*data, 400, validation=0.25, callbacks=callbacks, resume=path)
"""


def test_a_run_killed_twice_ends_with_the_same_bits(data, path):
    def started():
        return prepared("schedule")[0], [pympl.Prune(0.5), pympl.EarlyStopping(400)]

    for _ in range(2):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", KILLED_RUN], **pipes) as process:
            process.stdin.write(pickle.dumps((*started(), data, path)))
            process.stdin.flush()
            epochs = [int(process.stdout.readline()) for _ in range(20)]
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert epochs[0] >= 20
    states = []
    for resume in (path, None):
        trainer, callbacks = started()
        states.append(fit(trainer, data, callbacks, 400, resume=resume).state())
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("name", ["plain", "early stopping"])
def test_a_finished_run_resumes_to_its_result_without_training(name, data, path):
    def run(*extra):
        trainer, callbacks = prepared(name)
        callbacks += [pympl.Checkpoint(path, every=5), *extra]
        return fit(trainer, data, callbacks, resume=path).state()

    np.testing.assert_equal(run(), run(lambda trainer, logs: pytest.fail("it trained")))


def test_a_finished_run_can_be_lengthened(data, path):
    fit(prepared()[0], data, [pympl.Checkpoint(path)], 3)
    longer = fit(prepared()[0], data, [], resume=path)
    np.testing.assert_equal(longer.state(), fit(prepared()[0], data, []).state())


def test_load_gives_the_model_of_the_latest_save(data, path):
    with pytest.raises(InterruptedError):
        fit(prepared()[0], data, [pympl.Checkpoint(path, every=3), Crash(8)])
    expected = fit(prepared()[0], data, [], 6).model
    np.testing.assert_equal(pympl.load(path).state_dict(), expected.state_dict())


def test_a_file_that_does_not_fit_changes_nothing(data, path):
    trainer, _ = prepared()
    before = fit(trainer, data, [], 1).state()

    def refused(message):
        content = path.read_bytes()
        with pytest.raises(ValueError, match=message):
            fit(trainer, data, [pympl.Checkpoint(path)], resume=path)
        np.testing.assert_equal(trainer.state(), before)
        assert path.read_bytes() == content

    trainer.model.save(path)
    refused("not the state of a run")
    fit(prepared("schedule")[0], data, [pympl.Checkpoint(path)], 1)
    refused("another optimizer")
    path.write_bytes(path.read_bytes()[:-1])
    refused("truncated")


def test_a_missing_folder_is_reported_before_training(data, tmp_path):
    trainer, _ = prepared()
    with pytest.raises(FileNotFoundError, match="absent"):
        fit(trainer, data, [pympl.Checkpoint(tmp_path / "absent" / "run")])
    assert trainer.steps == 0
