"""What folds and members share: set-up, workers, interrupts and checkpoints."""

import _thread
import os
import threading

import joblib
import numpy as np
import pytest

import pympl
from pympl import Bagging, cross_validate


def results(trainer, data, **options):
    fit = {"epochs": 5, "validation": 0.2, "callbacks": [pympl.EarlyStopping(1)]}
    folds = cross_validate(trainer, *data, 3, **fit, **options)
    bagging = Bagging(trainer, 3, **options).fit(*data, **fit)
    return folds.probabilities, folds.fold_scores, bagging(data[0]), bagging.oob_scores


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_change_nothing(backend, iris, make_trainer):
    expected = results(make_trainer(), iris, n_jobs=1)
    with joblib.parallel_config(backend, n_jobs=2):
        np.testing.assert_equal(results(make_trainer(), iris), expected)
    assert not np.array_equal(results(make_trainer(), iris, seed=1)[0], expected[0])


def test_a_dask_cluster_changes_nothing(iris, make_trainer, tmp_path):
    from distributed import Client, LocalCluster

    def record_process(trainer, logs):
        logs["pid"] = os.getpid()

    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):
        remote = results(make_trainer(), iris)
        bagging = Bagging(make_trainer(), 4).fit(*iris, 1, callbacks=[record_process])
        workers = set(client.run(os.getpid).values())
    assert {history["pid"][0] for history in bagging.histories} <= workers
    np.testing.assert_equal(remote, results(make_trainer(), iris, n_jobs=1))


@pytest.mark.parametrize(("n_jobs", "n_models", "each"), [(None, 8, 1), (None, 2, 2), (1, 3, 4)])
def test_copies_share_out_the_threads(n_jobs, n_models, each, iris, make_trainer):
    bagging = Bagging(make_trainer(threads=4), n_models, n_jobs=n_jobs)
    bagging.fit(*iris, 1, callbacks=[lambda trainer, logs: logs.update(threads=trainer.threads)])
    assert {history["threads"][0] for history in bagging.histories} == {each}


def test_copies_are_fresh_but_for_frozen_layers_and_the_trainer_is_untouched(iris, make_trainer):
    trainer, stopper = make_trainer(frozen=[0]), pympl.EarlyStopping()
    trainer.fit(*iris, 2)
    before = trainer.state()
    untrained = [model.state_dict() for model in Bagging(trainer, 2).fit(*iris, 0).models]
    prune = pympl.Prune(0.5, layers=[trainer.model[-1]])
    folds = cross_validate(trainer, *iris, 2, 3, callbacks=[prune, stopper], keep_models=True)
    np.testing.assert_equal(trainer.state(), before)
    assert stopper.best is None
    assert len({state["3.weight"].tobytes() for state in [*untrained, before["weights"]]}) == 3
    for state in (model.state_dict() for model in folds.models):
        np.testing.assert_array_equal(state["0.weight"], before["weights"]["0.weight"])
        assert np.mean(state["3.weight"] == 0) == 0.5


def test_ctrl_c_stops_the_other_threads(iris):
    started, copies = threading.Barrier(2, _thread.interrupt_main), []

    class Watched(pympl.Trainer):
        def fit(self, *arguments, **options):
            copies.append(self)
            started.wait()
            return super().fit(*arguments, **options)

    trainer = Watched(pympl.MLP([4, 8, 3]), pympl.CrossEntropy(), pympl.SGD(0.01))
    with pytest.raises(KeyboardInterrupt):
        Bagging(trainer, 2, n_jobs=2).fit(*iris, 10**9)
    for copy in copies:
        copy.evaluate(*iris)  # Refused while another thread trains the model.
        assert copy.epochs < 10**9


def test_divergence_names_the_fold(noisy_plane):
    trainer = pympl.Trainer(pympl.MLP([4, 1]), pympl.MSE(), pympl.SGD(100.0))
    with pytest.raises(pympl.DivergenceError, match=r"in fold \d, training diverged"):
        cross_validate(trainer, *noisy_plane)


def test_each_copy_resumes_from_its_own_checkpoint(iris, make_trainer, tmp_path):
    path, epochs_run = tmp_path / "run.safetensors", []
    callbacks = [pympl.Checkpoint(path), lambda trainer, logs: epochs_run.append(trainer.epochs)]
    options = {"callbacks": callbacks, "resume": path}
    cross_validate(make_trainer(), *iris, 2, 2, **options)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["run.0.safetensors", "run.1.safetensors"]
    resumed = cross_validate(make_trainer(), *iris, 2, 3, **options)
    assert sorted(epochs_run) == [1, 1, 2, 2, 3, 3]
    unbroken = cross_validate(make_trainer(), *iris, 2, 3)
    np.testing.assert_array_equal(resumed.probabilities, unbroken.probabilities)
    saved = [file.read_bytes() for file in sorted(tmp_path.iterdir())]
    with pytest.raises(ValueError, match="another seed"):
        cross_validate(make_trainer(seed=1), *iris, 2, 5, **options)
    assert [file.read_bytes() for file in sorted(tmp_path.iterdir())] == saved


def test_the_bar_counts_folds(iris, make_trainer, capsys):
    cross_validate(make_trainer(), *iris, 3, 1, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_none_stands_for_no_callbacks_as_in_fit(iris, make_trainer):
    given, default = (
        cross_validate(make_trainer(), *iris, 2, 1, **options)
        for options in ({"callbacks": None}, {})
    )
    np.testing.assert_equal(given.probabilities, default.probabilities)


def test_a_missing_group_is_named(iris, make_trainer):
    with pytest.raises(ValueError, match="groups holds missing values"):
        cross_validate(make_trainer(), *iris, 2, 1, groups=["a", "b", None] * 50)
