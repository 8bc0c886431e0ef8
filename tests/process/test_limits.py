"""Sizes that are too large, sizes that only look so, and matrices that lie about themselves."""

import pickle
import sys

import numpy as np
import pytest
from scipy import sparse

import pympl


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_under_a_memory_cap_large_sizes_raise_and_the_process_goes_on(in_new_process):
    def script(problem):
        import resource

        from pympl import MLP, MSE, SGD, Adam, Dense, Embedding, ReLU, Sequential, Trainer

        trainer, X, y = problem()
        trainer.fit(X, y, 1)
        large, most = MLP([4000, 4000]), 2**31 - 1
        with open("/proc/self/statm") as file:
            cap = int(file.read().split()[0]) * resource.getpagesize() + 100_000_000
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))

        def ones(*shape):
            return np.broadcast_to(np.float32(1), shape)

        wide = Sequential([ReLU()], n_inputs=30_000_000)
        for attempt in (
            lambda: MLP([most, most]),
            lambda: MLP([1, most]),
            lambda: MLP([10_000, 10_000]),
            lambda: Sequential([Embedding(100, [2**24] * 100, 2**20)]),
            lambda: Sequential([Dense(1000, 1000) for _ in range(1000)]),
            lambda: Trainer(large, MSE(), Adam()).step(ones(1, 4000), ones(1, 4000)),
            lambda: large.astype("float64"),
            lambda: large(ones(10**6, 4000)),
            lambda: trainer.model(ones(2**53, 128)),
            lambda: large.jacobian(ones(100, 4000)),
            lambda: wide(ones(30_000_000)),
            lambda: Trainer(MLP([1, 1]), MSE(), SGD(0.1)).fit(ones(2**24, 1), ones(2**24), 1),
        ):
            try:
                attempt()
            except MemoryError as error:
                print(error)
            else:
                sys.exit(f"line {attempt.__code__.co_firstlineno} found memory")
        unharmed = problem()[0]
        assert trainer.fit(X, y, 1) == unharmed.fit(X, y, 2)

    assert in_new_process(script).startswith("not enough memory for a network")


@pytest.mark.parametrize("size", [2**31, 2**63, 2**64 + 1, 0, -1])
def test_widths_out_of_range_are_named(size):
    with pytest.raises(ValueError, match=f"sizes.*{size}"):
        pympl.MLP([4, size, 1])


def test_rows_beyond_element_2_to_the_32_are_read():
    """The pages of zeros are never written, so they take no memory."""
    X = np.zeros((2**20 + 8, 4096), np.uint8)
    X[-8:] = np.random.default_rng(0).integers(0, 3, (8, 4096))
    last, y = np.arange(len(X) - 8, len(X)), np.arange(len(X)) % 2
    trainers = [
        pympl.Trainer(pympl.MLP([4096, 2], seed=0), pympl.CrossEntropy(), pympl.SGD(1e-3), seed=0)
        for _ in range(2)
    ]
    assert trainers[0].fit(X, y, 2, rows=last) == trainers[1].fit(X[last], y[last], 2)
    model = trainers[0].model
    np.testing.assert_array_equal(model(X[:: 2**19 + 3][::-1]), model(X[[2**20 + 6, 2**19 + 3, 0]]))


def test_a_whole_array_of_more_than_2_to_the_31_elements_is_predicted():
    """Each row is a window on one short vector."""
    line = np.random.default_rng(0).normal(size=2**19 + 4100).astype(np.float32)
    X = np.lib.stride_tricks.sliding_window_view(line, 4096)
    assert X.size > 2**31
    model = pympl.MLP([4096, 1], seed=0)
    outputs = model(X)
    np.testing.assert_allclose(outputs[-9:], X[-9:] @ model.state_dict()["0.weight"].T, atol=1e-4)


def test_row_numbers_beyond_2_to_the_32():
    X = np.broadcast_to(np.float32([1, 2]), (2**33, 2))
    trainer = pympl.Trainer(pympl.MLP([2, 1]), pympl.MSE(), pympl.SGD(0.1))
    assert trainer.predict(X, rows=[2**33 - 1]) == trainer.predict(X[:1])


def test_malformed_sparse_matrices_are_refused_everywhere(in_new_process):
    def script(problem):
        import itertools

        from scipy import sparse

        import pympl

        trainer = pympl.Trainer(pympl.MLP([4, 4]), pympl.MSE(), pympl.SGD(0.1))
        good, before = np.ones((4, 4)), trainer.model.state_dict()
        uses = [
            trainer.predict,
            pympl.Standardize.from_data,
            trainer.model.jacobian,
            lambda bad: trainer.step(bad, good),
            lambda bad: trainer.fit(good, bad, 1),
            lambda bad: trainer.fit(good, good, 1, validation=(bad, good)),
        ]
        places = [("coo", "row"), ("coo", "col")]
        places += itertools.product(["csr", "csc", "bsr"], ["indices", "indptr"])
        faults = [(at, value) for at in (0, 1, -1) for value in (-1, 17, 2**30)] + ["data", "index"]
        for (form, name), fault, use in itertools.product(places, faults, uses):
            bad = sparse.bsr_array(good, blocksize=(2, 2)).asformat(form)
            if isinstance(fault, str):
                shortened = "data" if fault == "data" else name
                setattr(bad, shortened, getattr(bad, shortened)[:2].copy())
            else:
                getattr(bad, name)[fault[0]] = fault[1]
            try:
                use(bad)
            except ValueError:
                continue
            sys.exit(f"accepted {form} with {name} {fault} in {use}")
        np.testing.assert_equal(trainer.model.state_dict(), before)

    in_new_process(script)


def test_unsorted_and_repeated_csr_indices_mean_what_they_do_in_scipy():
    indices = np.array([3, 0, 3, 1])
    X = sparse.csr_array(([1.0, 2.0, 4.0, 8.0], indices, [0, 3, 3, 4]), shape=(3, 4))
    model = pympl.MLP([4, 5, 2], seed=0)
    np.testing.assert_array_equal(model(X), model([[2, 0, 0, 5], [0, 0, 0, 0], [0, 8, 0, 0]]))
    assert X.indices.tolist() == [3, 0, 3, 1]


def test_data_spoiled_by_a_callback_is_never_used_as_an_address(in_new_process):
    def script(problem):
        from scipy import sparse

        def spoil(trainer, logs):
            matrix.indices[::2], matrix.indptr[1::3], matrix.indptr[2::3] = 2**30, 2**30, -5
            y[::2] = 2**40

        trainer, X, y = problem()
        matrix = sparse.csr_array(X)
        print(trainer.fit(matrix, y, 3, callbacks=[spoil]).epochs)

    assert in_new_process(script) == "3"


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_trainers_pickle_in_every_protocol_and_the_engine_refuses_to(protocol):
    trainer = pympl.Trainer(pympl.MLP([2, 3, 1]), pympl.MSE(), pympl.Adam())
    trainer.step(np.ones((2, 2)), np.ones(2))
    np.testing.assert_equal(pickle.loads(pickle.dumps(trainer, protocol)).state(), trainer.state())
    with pytest.raises(TypeError, match="pickle the model or trainer"):
        pickle.dumps(trainer.objective, protocol)
