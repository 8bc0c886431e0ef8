"""Small data sets, and PyTorch as the independent reference for the core modules."""

import numpy as np
import pytest

import pympl


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def blobs(rng):
    """90 rows of 5 features in 3 classes that overlap a little."""
    y = np.arange(90) % 3
    return (rng.normal(size=(90, 5)) + 2 * np.eye(3, 5)[y]).astype(np.float32), y


@pytest.fixture
def line(rng):
    """80 rows of 5 features, and a noisy linear target."""
    X = rng.normal(size=(80, 5))
    return X, X @ [1.0, -2.0, 0.5, 0.0, 0.0] + 0.1 * rng.normal(size=80)


@pytest.fixture
def classifier():
    """Makes a seeded trainer for `blobs`."""

    def make(dropout=0.0, loss=None, optimizer=None, dtype="float32", **options):
        model = pympl.MLP([5, 12, 3], dropout=dropout, dtype=dtype, seed=0)
        options = {"batch_size": 16, "seed": 0} | options
        loss, optimizer = loss or pympl.CrossEntropy(), optimizer or pympl.Adam(0.02)
        return pympl.Trainer(model, loss, optimizer, **options)

    return make


@pytest.fixture
def assert_same_weights():
    """Compares two models or state dicts: bit for bit, unless given a tolerance."""

    def check(a, b, tolerance=0.0):
        a, b = (x.state_dict() if hasattr(x, "state_dict") else x for x in (a, b))
        assert list(a) == list(b)
        for key in a:
            expected = np.asarray(b[key])
            np.testing.assert_allclose(a[key], expected, tolerance, tolerance, err_msg=key)

    return check


@pytest.fixture
def torch_twin():
    """Makes a float64 PyTorch module from a list of its layers, with a model's weights."""
    import torch

    def make(model, layers):
        twin = torch.nn.Sequential(*layers).double()
        twin.load_state_dict({k: torch.tensor(v) for k, v in model.state_dict().items()})
        return twin

    # On tensors this small, PyTorch's threads only wait for each other.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield make
    torch.set_num_threads(threads)
