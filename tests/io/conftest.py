"""Models that between them have every kind of layer, and the means to forge files."""

import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy

import pympl
from pympl import Dense, ReLU, Residual, Standardize
from pympl.activations import ACTIVATIONS


def layer_lists():
    """Each takes 4 inputs."""
    shared, square, mirrored = Dense(4, 3), Dense(4, 4), Dense(3, 4, bias=False)
    scaling = Standardize([0.1, -2.0, 3.0, 1 / 3], [1.5, 0.3, 2.0, 1.0])
    block = Residual([pympl.LayerNorm(4, eps=0.1), Residual([Dense(4, 4), ReLU()]), Dense(4, 4)])
    return {
        **{name: [Dense(4, 7), layer(), Dense(7, 2)] for name, layer in ACTIVATIONS.items()},
        "alphas": [Dense(4, 5), pympl.ELU(0.3), Dense(5, 5), pympl.LeakyReLU(-0.7)],
        "options": [
            Dense(4, 70, False, pympl.He(True), pympl.L1(0.1) + pympl.MaxNorm(2), rate_scale=2),
            pympl.Dropout(0.3),
            Dense(70, 1, init=pympl.Normal(0.5)),
        ],
        "no_parameters": [scaling, pympl.Dropout(0.5)],
        "scalings": [scaling, pympl.Scale(4, pympl.L1(0.1)), Dense(4, 4), scaling.inverse()],
        "residual": [block, block],
        "tied": [square, pympl.Tanh(), square, shared, ReLU(), shared.T],
        "transpose_first": [mirrored.T, pympl.Sigmoid(), mirrored],
        "embedding": [pympl.Embedding(4, [3, 2], width=5), Dense(12, 2)],
        "codes_alone": [pympl.Embedding(4, [1, 3, 2, 3], width=2)],
        "periodic": [pympl.PeriodicEmbedding(4, columns=3, width=2, waves=5), Dense(10, 2)],
    }


@pytest.fixture(params=layer_lists())
def layers(request):
    return layer_lists()[request.param]


@pytest.fixture
def all_layers():
    return list(layer_lists().values())


@pytest.fixture(params=["float32", "float64"])
def model(request, layers):
    """With no parameter left at its starting zero or one."""
    rng = np.random.default_rng(0)
    built = pympl.Sequential(layers, request.param, seed=0)
    built.load_state_dict({k: rng.normal(size=v.shape) for k, v in built.state_dict().items()})
    return built


@pytest.fixture
def X():
    """Real numbers, then whole ones, of which some are an embedding's codes."""
    rng = np.random.default_rng(1)
    return np.vstack([2 * rng.normal(size=(15, 4)), rng.integers(-1, 4, (25, 4))])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def assert_identical():
    def check(a, b):
        assert type(a) is type(b)
        assert a.architecture() == b.architecture()
        bits = [{key: value.tobytes() for key, value in m.state_dict().items()} for m in (a, b)]
        assert list(bits[0].items()) == list(bits[1].items())

    return check


@pytest.fixture
def opened():
    """Gives the metadata and the tensors of a file, read by safetensors alone."""

    def read(path):
        with safetensors.safe_open(path, "np") as file:
            return file.metadata(), safetensors.numpy.load_file(path)

    return read


@pytest.fixture
def forge():
    """Writes a file with a correct checksum, as docs/files.md defines it."""

    def write(path, metadata, tensors):
        ordered = sorted(tensors.items())
        summary = [metadata[key] for key in ("format", "version", "kind", "description")]
        summary.append([[name, str(array.dtype), array.shape] for name, array in ordered])
        text = json.dumps(summary, separators=(",", ":")).encode()
        digest = hashlib.sha256(text + b"".join(array.tobytes() for _, array in ordered))
        metadata = metadata | {"checksum": f"sha256:{digest.hexdigest()}"}
        path.unlink(missing_ok=True)  # Overwriting makes some file systems wait for the disk.
        path.write_bytes(safetensors.numpy.save(tensors, metadata))

    return write
