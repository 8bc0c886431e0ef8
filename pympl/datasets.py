"""Data sets for the examples and benchmarks."""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

__all__ = ["Split", "fashion_mnist"]

_DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
_OPENML_ID = 40996
_OPENML_TRAINING_ROWS = 60_000  # OpenML lists the training images first, then the test images.
_IDX_BYTES = b"\0\0\x08"


class Split(NamedTuple):
    """Training and test rows with their labels."""

    X_train: NDArray[Any]
    y_train: NDArray[np.int64]
    X_test: NDArray[Any]
    y_test: NDArray[np.int64]


def fashion_mnist(folder: str | os.PathLike[str] | None = None, *, scaled: bool = True) -> Split:
    """Load Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017): 28 × 28 images in ten classes.

    Parameters
    ----------
    folder : path, optional
        A folder with the four original files, such as ``train-images-idx3-ubyte.gz``, gzipped
        or not. By default, the folder of Debian's ``dataset-fashion-mnist`` if that is
        installed; otherwise scikit-learn downloads the data from OpenML and caches it.
    scaled : bool, default=True
        Give float32 pixels in [0, 1]. With False they are the original uint8 values.

    Returns
    -------
    Split
        ``X_train`` (60000, 784), ``y_train`` (60000,), ``X_test`` (10000, 784) and ``y_test``
        (10000,). Labels are int64, from 0 to 9.
    """
    if folder is None and not _DEBIAN_FOLDER.is_dir():
        parts = _download()
    else:
        source = _DEBIAN_FOLDER if folder is None else Path(folder).expanduser()
        parts = [_read_part(source, "train"), _read_part(source, "t10k")]
    train, test = (
        (np.divide(X, 255, dtype=np.float32) if scaled else X.astype(np.uint8), y.astype(np.int64))
        for X, y in parts
    )
    return Split(*train, *test)


def _download() -> list[tuple[NDArray[Any], NDArray[Any]]]:
    from sklearn.datasets import fetch_openml

    try:
        X, y = fetch_openml(data_id=_OPENML_ID, return_X_y=True, as_frame=False)
    except OSError as error:
        raise OSError(
            f"Fashion-MNIST could not be downloaded from OpenML ({error}). Install Debian's "
            "dataset-fashion-mnist, or pass a folder that holds the four original files."
        ) from error
    X = np.ascontiguousarray(X, dtype=np.uint8)
    cut = _OPENML_TRAINING_ROWS
    return [(X[:cut], y[:cut]), (X[cut:], y[cut:])]


def _read_part(folder: Path, prefix: str) -> tuple[NDArray[Any], NDArray[Any]]:
    images = _read_idx(folder / f"{prefix}-images-idx3-ubyte", dimensions=3)
    labels = _read_idx(folder / f"{prefix}-labels-idx1-ubyte", dimensions=1)
    if len(images) != len(labels):
        raise ValueError(f"{folder} holds {len(images)} {prefix} images but {len(labels)} labels.")
    return images.reshape(len(images), -1), labels


def _read_idx(path: Path, dimensions: int) -> NDArray[np.uint8]:
    """Read an IDX file of bytes: a magic number, big-endian sizes, then the values."""
    zipped = path.with_suffix(".gz")
    if not (path.is_file() or zipped.is_file()):
        raise FileNotFoundError(f"{path.parent} holds neither {path.name} nor {zipped.name}.")
    try:
        raw = path.read_bytes() if path.is_file() else gzip.decompress(zipped.read_bytes())
        header = struct.Struct(f">4s{dimensions}I")
        magic, *shape = header.unpack_from(raw)
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from error
    if magic != _IDX_BYTES + bytes([dimensions]):
        raise ValueError(f"{path} is not an IDX file of bytes in {dimensions} dimensions.")
    if len(raw) != header.size + math.prod(shape):
        raise ValueError(f"{path} is damaged or cut short: it should hold an array of {shape}.")
    return np.frombuffer(raw, np.uint8, offset=header.size).reshape(shape)
