"""A safetensors file with a kind, a description, a format version and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from pympl._types import Array
from pympl.io._atomic import FilePath, replace_file

VERSION = 1
_FIELDS = ("format", "version", "kind", "description")
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # The limit of safetensors itself.


class FileError(ValueError):
    """A file that cannot be loaded. The message says why: truncated, altered, foreign or newer."""


class Contents(NamedTuple):
    """What a file holds."""

    kind: str
    description: str
    """JSON text."""
    tensors: dict[str, Array]


def write(path: FilePath, contents: Contents) -> None:
    """Replace `path` atomically."""
    values = ("pympl", str(VERSION), contents.kind, contents.description)
    metadata = dict(zip(_FIELDS, values, strict=True))
    # safetensors takes an array's memory as it lies, whatever the strides.
    tensors = {name: _stored(array) for name, array in contents.tensors.items()}
    metadata["checksum"] = _checksum(metadata, tensors)
    content = safetensors.numpy.save(tensors, metadata)
    if int.from_bytes(content[:_LENGTH_BYTES], "little") > _MAX_HEADER_BYTES:
        raise ValueError(f"the description is over the format's limit of {_MAX_HEADER_BYTES} bytes")
    replace_file(path, content)


def read(path: FilePath) -> Contents:
    """The checked contents. No claim of the header is believed beyond the file's real size."""
    name = repr(os.fspath(path))
    # Not mapped: a mapped file that another program shortens would kill the process.
    with open(path, "rb") as file:
        metadata = _read_metadata(file, name)
        file.seek(0)
        content = file.read()
    try:
        tensors = safetensors.numpy.load(content)
    except (SafetensorError, KeyError, ValueError) as error:
        raise FileError(f"{name} is altered or damaged: {error}") from None
    if metadata["checksum"] != _checksum(metadata, tensors):
        raise FileError(f"{name} is altered or damaged: its checksum does not match")
    return Contents(metadata["kind"], metadata["description"], tensors)


def _read_metadata(file: BinaryIO, name: str) -> dict[str, str]:
    header, available = _read_header(file, name)
    metadata = header.pop("__metadata__", None)
    if not isinstance(metadata, dict) or metadata.get("format") != "pympl":
        raise FileError(
            f"{name} is foreign: a safetensors file, but not a pympl file. Build the model, and "
            "give its load_state_dict the result of safetensors.numpy.load_file"
        )
    try:
        version = int(metadata["version"])
        if version <= VERSION:
            texts = {key: str(metadata[key]) for key in (*_FIELDS, "checksum")}
            needed = max((int(entry["data_offsets"][1]) for entry in header.values()), default=0)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise FileError(f"{name} is altered or damaged: a bad header entry ({error})") from None
    if version > VERSION:
        raise FileError(
            f"{name} is newer than this pympl: it has format version {version}, and this one "
            f"reads up to version {VERSION}. Upgrade pympl"
        )
    if needed > available:
        raise FileError(f"{name} is truncated: it has {available} of {needed} bytes of tensors")
    if needed < available:
        raise FileError(f"{name} is altered or damaged: {available - needed} bytes follow its end")
    return texts


def _read_header(file: BinaryIO, name: str) -> tuple[dict[str, Any], int]:
    """The safetensors header, and the number of bytes that follow it."""
    size = os.fstat(file.fileno()).st_size
    start = file.read(_LENGTH_BYTES + 1)
    if len(start) <= _LENGTH_BYTES:
        raise FileError(f"{name} is truncated, or not a pympl file: it has {len(start)} bytes")
    if not start.endswith(b"{"):
        raise FileError(f"{name} is foreign: not a pympl file, nor any safetensors file")
    length = int.from_bytes(start[:-1], "little")
    if not 0 < length <= _MAX_HEADER_BYTES:
        raise FileError(f"{name} is altered or foreign: it claims a header of {length} bytes")
    if length > size - _LENGTH_BYTES:
        raise FileError(f"{name} is truncated: it ends inside its header of {length} bytes")
    try:
        header = json.loads(b"{" + file.read(length - 1))
    except (ValueError, RecursionError) as error:
        raise FileError(f"{name} is altered or damaged: its header is no JSON ({error})") from None
    return header, size - _LENGTH_BYTES - length


def _stored(array: Array) -> Array:
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def _checksum(metadata: Mapping[str, str], tensors: Mapping[str, Array]) -> str:
    names = sorted(tensors)
    layout = [[name, tensors[name].dtype.name, tensors[name].shape] for name in names]
    summary = json.dumps([*(metadata[key] for key in _FIELDS), layout], separators=(",", ":"))
    digest = hashlib.sha256(summary.encode())
    for name in names:
        digest.update(tensors[name].reshape(-1).data)
    return f"sha256:{digest.hexdigest()}"
