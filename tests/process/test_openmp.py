"""Living in one process with fork, thread limits, and other libraries' OpenMP."""

import os
import pickle
import sys

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import pympl

linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
several_threads = pytest.mark.skipif(
    pympl.get_config()["threads"] < 2, reason="needs OpenMP and two cores"
)


def train_and_count_threads(problem, set_up="", threads=None, exact=False):
    """Prints the number of threads that worked, and a digest of the result."""
    import hashlib

    trainer, X, y = problem(threads=threads)
    trainer.objective.learner.exact_threads = exact
    exec(set_up)
    before = len(os.listdir("/proc/self/task"))
    trainer.fit(X, y, 2)
    used = 1 + len(os.listdir("/proc/self/task")) - before
    print(used, hashlib.sha256(trainer.model(X, threads=1)).hexdigest())


@linux
@several_threads
def test_every_limit_on_threads_holds_and_leaves_the_bits_alone(in_new_process):
    def train(*arguments, **environment):
        used, digest = in_new_process(train_and_count_threads, *arguments, **environment).split()
        return int(used), digest

    used, digest = train()
    assert used > 1
    assert train("", 1) == (1, digest)
    assert train(OMP_NUM_THREADS="1") == (1, digest)
    assert train("import threadpoolctl; threadpoolctl.threadpool_limits(1)") == (1, digest)
    assert train("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", 8) == (1, digest)
    # joblib applies this limit where it applies a container's quota.
    assert train("", 8, LOKY_MAX_CPU_COUNT="1") == (1, digest)
    # The runtime grants fewer threads than the engine has planned for.
    assert train("", 8, True, OMP_THREAD_LIMIT="3") == (3, digest)
    assert train("", 8, True, OMP_DYNAMIC="true")[1] == digest


@linux
def test_small_work_starts_no_threads(in_new_process):
    def script(problem):
        import pympl

        before = os.listdir("/proc/self/task")
        trainer = pympl.Trainer(pympl.MLP([4, 8, 1]), pympl.MSE(), pympl.Adam(), batch_size=8)
        trainer.fit(np.ones((100, 4)), np.ones(100), 50)
        trainer.predict(np.ones((100, 4)))
        assert os.listdir("/proc/self/task") == before

    in_new_process(script)


@several_threads
def test_the_count_is_resolved_in_each_call_and_never_pickled():
    trainer = pympl.Trainer(pympl.MLP([4, 1]), pympl.MSE(), pympl.Adam())
    trainer.fit(np.ones((4, 4)), np.ones(4), 1)
    assert pickle.loads(pickle.dumps(trainer)).threads is None
    with threadpool_limits(1, "openmp"):
        assert pympl.get_config()["threads"] == 1
    assert pympl.get_config()["threads"] > 1


def test_joblib_workers_share_the_cores(in_new_process):
    def script(problem):
        from joblib import Parallel, delayed

        import pympl

        print(*{c["threads"] for c in Parallel(2)(delayed(pympl.get_config)() for _ in range(2))})

    assert int(in_new_process(script)) <= max(1, joblib.cpu_count() // 2)


def test_forked_children_train_to_the_same_bits(in_new_process):
    def script(problem):
        import multiprocessing
        import threading
        import warnings

        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)

        def trained():
            trainer, X, y = problem(threads=2)
            trainer.objective.learner.exact_threads = True
            trainer.fit(X, y, 1)
            return trainer.model(X).tobytes()

        def check_in_child(generations):
            assert trained() == expected
            if generations:
                context = multiprocessing.get_context("fork")
                child = context.Process(target=check_in_child, args=[generations - 1])
                child.start()
                child.join(100)
                child.kill()
                assert child.exitcode == 0

        expected = trained()
        check_in_child(2)
        # Again, while another thread is inside the engine.
        busy, X, y = problem()
        threading.Thread(target=busy.fit, args=(X, y, 10**9), daemon=True).start()
        while not busy.steps:
            os.sched_yield()
        check_in_child(1)

    in_new_process(script)


def test_a_child_may_import_pympl_after_its_parent_has_used_pytorch(in_new_process):
    def script(problem):
        import signal
        import warnings

        import torch

        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        torch.ones(1 << 22).exp()
        if os.fork() == 0:
            signal.alarm(100)
            trainer, X, y = problem()
            os._exit(trainer.fit(X, y, 7).epochs)
        print(os.waitstatus_to_exitcode(os.wait()[1]))

    assert in_new_process(script) == "7"


@pytest.mark.parametrize("order", ["pympl torch sklearn.cluster", "sklearn.cluster torch pympl"])
def test_other_runtimes_work_and_keep_their_settings(order, in_new_process):
    def script(problem, order):
        for name in order.split():
            __import__(name)
        import torch
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_info

        def settings():
            affinity = getattr(os, "sched_getaffinity", abs)(0)
            return threadpool_info(), torch.get_num_threads(), affinity, dict(os.environ)

        results = set()
        for threads in (3, 1, 2):
            trainer, X, y = problem(threads=threads)
            assert torch.ones(1 << 20).sum() == 1 << 20
            assert set(KMeans(2, n_init=1, max_iter=2).fit_predict(X)) == {0, 1}
            before = settings()
            trainer.objective.learner.exact_threads = True
            trainer.fit(X, y, 1)
            results.add(trainer.model(X).tobytes())
            assert settings() == before
        assert len(results) == 1

        # Where the libraries share a runtime, they share its threads and their floating-point mode.
        assert (torch.full((1 << 20,), 1e-40) * 2).view(torch.int32).all()

    in_new_process(script, order)


def test_the_floating_point_mode_stays_as_it_was(in_new_process):
    def script(problem):
        def keeps_denormals():
            return (np.int64(1).view(np.float64) * 2).view(np.int64) == 2

        def failing_loss(z, y):
            raise LookupError(keeps_denormals())

        assert keeps_denormals()
        trainer, X, y = problem()
        assert keeps_denormals()
        trainer.fit(X, y, 1, callbacks=[lambda trainer, logs: print(keeps_denormals())])
        trainer.predict(X)
        try:
            problem(failing_loss)[0].fit(X, y, 1)
        except LookupError as error:
            print(error, keeps_denormals())

    assert in_new_process(script).split() == ["True"] * 3


def test_a_build_without_openmp_says_so(monkeypatch, capsys):
    serial = pympl._core.build_info() | {"openmp": 0}
    monkeypatch.setattr(pympl._core, "build_info", lambda: serial)
    pympl.show_config()
    assert "all work runs on one thread" in capsys.readouterr().out
