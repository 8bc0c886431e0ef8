"""Fashion-MNIST from a folder, from Debian's package, and from a stand-in for OpenML."""

import gzip
import struct
from unittest import mock
from urllib.error import URLError

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pympl import datasets

IMAGES = np.random.default_rng(0).integers(256, size=(5, 28, 28), dtype=np.uint8)
LABELS = np.array([9, 0, 3, 1, 7], dtype=np.uint8)
PIXELS = IMAGES.reshape(5, 784)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    """Three training images, gzipped, and two test images, unpacked."""
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES[:3])))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS[:3])))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(IMAGES[3:]))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(LABELS[3:]))
    return tmp_path


@pytest.fixture(autouse=True)
def openml(monkeypatch):
    """No test reaches the network. OpenML gives labels as text."""
    fetch = mock.Mock(return_value=(PIXELS.astype(np.int64), LABELS.astype(str).astype(object)))
    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch)
    monkeypatch.setattr(datasets, "_OPENML_TRAINING_ROWS", 3)
    return fetch


def assert_holds_the_images(split, pixels):
    expected = (pixels[:3], LABELS[:3].astype(np.int64), pixels[3:], LABELS[3:].astype(np.int64))
    for actual, wanted in zip(split, expected, strict=True):
        assert_array_equal(actual, wanted, strict=True)
        assert actual.flags.writeable


def test_reads_a_folder(folder):
    assert_holds_the_images(datasets.fashion_mnist(str(folder)), (PIXELS / 255).astype(np.float32))
    assert_holds_the_images(datasets.fashion_mnist(folder, scaled=False), PIXELS)


def test_prefers_debians_folder_to_a_download(folder, openml, monkeypatch):
    monkeypatch.setattr(datasets, "_DEBIAN_FOLDER", folder)
    assert_holds_the_images(datasets.fashion_mnist(scaled=False), PIXELS)
    openml.assert_not_called()


def test_downloads_when_nothing_is_installed(tmp_path, openml, monkeypatch):
    monkeypatch.setattr(datasets, "_DEBIAN_FOLDER", tmp_path / "absent")
    assert_holds_the_images(datasets.fashion_mnist(), (PIXELS / 255).astype(np.float32))
    openml.side_effect = URLError("no route")
    with pytest.raises(OSError, match=r"no route.*dataset-fashion-mnist"):
        datasets.fashion_mnist()


def test_a_wrong_folder_is_an_error_and_not_a_download(tmp_path, openml):
    with pytest.raises(FileNotFoundError, match="train-images-idx3-ubyte"):
        datasets.fashion_mnist(tmp_path / "absent")
    openml.assert_not_called()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-images-idx3-ubyte.gz", gzip.compress(idx(IMAGES[:3]))[:-20], "cut short"),
        ("train-images-idx3-ubyte.gz", b"<html>Not found</html>", "damaged"),
        ("t10k-images-idx3-ubyte", idx(IMAGES[3:])[:-1], "cut short"),
        ("t10k-images-idx3-ubyte", b"", "cut short"),
        ("t10k-labels-idx1-ubyte", idx(IMAGES[3:]), "not an IDX file"),
        ("t10k-labels-idx1-ubyte", idx(LABELS), "2 t10k images but 5 labels"),
    ],
    ids=["short-gzip", "not-gzip", "short", "empty", "wrong-kind", "wrong-count"],
)
def test_damaged_files_are_named(folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        datasets.fashion_mnist(folder)


@pytest.mark.skipif(not datasets._DEBIAN_FOLDER.is_dir(), reason="needs dataset-fashion-mnist")
def test_debians_package_has_the_published_shape():
    X, y, X_test, y_test = datasets.fashion_mnist()
    assert (X.shape, X_test.shape) == ((60_000, 784), (10_000, 784))
    assert (X.min(), X.max()) == (0, 1)
    assert_array_equal(np.bincount(y), [6000] * 10)
    assert_array_equal(np.bincount(y_test), [1000] * 10)
