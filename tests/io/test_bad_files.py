"""Whatever a file holds, `load` gives the right model or a `ValueError` that says why not."""

import json
import os
import pickle
import random
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import pympl


@pytest.fixture
def saved(path):
    model = pympl.MLP([3, 2], seed=0)
    model.save(path)
    return model


def with_header(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def test_every_truncation_is_called_one(saved, path):
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(ValueError, match="is truncated"):
            pympl.load(path)


def test_a_flipped_bit_in_any_byte_is_noticed(saved, path):
    content, rng = path.read_bytes(), random.Random(0)
    for position in range(len(content)):
        changed = bytearray(content)
        changed[position] ^= 1 << rng.randrange(8)
        with path.open("r+b") as file:
            file.write(changed)
        in_tensors = position >= len(content) - 4 * saved.n_parameters
        with pytest.raises(ValueError, match="is altered.*checksum" if in_tensors else "' is "):
            pympl.load(path)


def test_edits_that_keep_a_valid_file_are_noticed(saved, path, opened):
    metadata, tensors = opened(path)
    for edited in (
        (tensors | {"0.weight": tensors["0.weight"].reshape(3, 2)}, metadata),
        (tensors | {"0.bias": tensors["0.bias"].view(np.int32)}, metadata),
        (tensors, metadata | {"description": metadata["description"].replace("32", "64")}),
        (tensors, {key: value for key, value in metadata.items() if key != "checksum"}),
    ):
        path.write_bytes(safetensors.numpy.save(*edited))
        with pytest.raises(ValueError, match="is altered"):
            pympl.load(path)


def test_bytes_after_the_end_are_noticed(saved, path):
    path.write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(ValueError, match=r"is altered.*1 bytes follow"):
        pympl.load(path)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(Trap()),
        b"PK\x03\x04" + bytes(100),
        b"age,height\n1,2\n",
        b'{"abcd":{"layers": []}}',
        safetensors.numpy.save({"w": np.ones(3)}),
        safetensors.numpy.save({"w": np.ones(3)}, {"format": "pt"}),
    ],
    ids=["pickle", "zip", "csv", "json", "bare safetensors", "another's safetensors"],
)
def test_foreign_files(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="foreign"):
        pympl.load(path)


def test_a_newer_file_is_called_so_whatever_else_has_changed(path):
    path.write_bytes(with_header({"__metadata__": {"format": "pympl", "version": "2"}, "w": 0}))
    with pytest.raises(ValueError, match=r"is newer.*version 2"):
        pympl.load(path)


def test_a_file_cannot_name_code(saved, path, opened, forge):
    metadata, tensors = opened(path)
    forge(path, metadata, tensors)
    assert pympl.load(path).n_inputs == 3
    for name in ("load", "Trainer", "os.system", "datasets"):
        description = metadata["description"].replace("Dense", name)
        for change in ({"kind": name}, {"description": description}):
            forge(path, metadata | change, tensors)
            with pytest.raises(ValueError, match=f"unknown.*{name}"):
                pympl.load(path)


def test_enormous_claims_are_refused_before_any_allocation(saved, path, opened, forge, monkeypatch):
    metadata, tensors = opened(path)
    text = metadata["description"]
    wide = text.replace('"n_out":2', '"n_out":2000000000')
    deep = text.replace('"layers":[', '"layers":[' + '{"type":"Residual","layers":[' * 200)
    deep = deep.replace("null}]", "null}]" + "}]" * 200)
    files = []
    for description in (wide, deep, "[" * 10_000 + "]" * 10_000, f"[{text},{text}]"):
        forge(path, metadata | {"description": description}, tensors)
        files.append(path.read_bytes())
    for end in (4, 4 << 60):
        entry = {"dtype": "F32", "shape": [1 << 30, 1 << 30], "data_offsets": [0, end]}
        files.append(with_header({"__metadata__": metadata, "w": entry}, bytes(4)))
    files += [size.to_bytes(8, "little") + b"{}" for size in (90_000_000, 2**64 - 1)]
    files.append(with_header(b'{"a":' * 10_000))

    sizes, network = [], pympl._core.Network
    monkeypatch.setattr(pympl._core, "Network", lambda *a: sizes.append(a[2]) or network(*a))
    tracemalloc.start()
    try:
        for content in files:
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"is (altered|truncated)"):
                pympl.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert sizes == [[(2, 3), (1, 2)]]  # The first of the two uses of one set of tensors.


JUNK = [
    *(None, True, 0, 1, -1, 3, 4, 2**31 - 1, 2**64, 10**400, 0.5, -0.0, 1e308, float("nan")),
    *("", "Dense", "Residual", "Adam", "Layer", "Initializer", "float64", "0.weight", "array"),
    *([], {}, [[]], [1, 2], ["0.weight"], {"same_as": 0}, {"same_as": []}, {"type": "ReLU"}),
    *({"type": "MSE"}, {"type": "Layer"}, {"type": "Activation"}, {"type": "Regularizer"}),
]


def places(tree):
    """Every (container, key) below `tree`."""
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places(tree[key])


def test_fuzzed_descriptions_with_true_checksums(all_layers, X, path, opened, forge):
    rng, outcomes = random.Random(0), set()
    for layers in all_layers:
        pympl.Sequential(layers, seed=0).save(path)
        metadata, tensors = opened(path)
        for _ in range(50):
            tree = json.loads(metadata["description"])
            (container, key), (donor, donor_key) = rng.choices(list(places(tree)), k=2)
            choice = rng.random()
            if choice < 0.1:
                del container[key]
            else:
                value = donor[donor_key] if choice < 0.3 else rng.choice(JUNK)
                container[key] = json.loads(json.dumps(value))
            forge(path, metadata | {"description": json.dumps(tree)}, tensors)
            try:
                model = pympl.load(path)
            except pympl.io.FileError:
                outcomes.add("refused")
            else:
                outcomes.add("loaded")
                assert model(X).shape == (len(X), model.n_outputs)
                assert model.summary()
    assert outcomes == {"refused", "loaded"}
