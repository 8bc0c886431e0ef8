"""Saving and loading models, and the objects that hold models."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import pympl
from pympl._types import State
from pympl.io import _container, _tree
from pympl.io._atomic import FilePath
from pympl.io._container import Contents, FileError
from pympl.model import Sequential

MODEL, CHECKPOINT = "model", "checkpoint"


class Savable(ABC):
    """Gives a public class of pympl the method `save`, and lets `pympl.load` bring it back."""

    @abstractmethod
    def _to_file(self) -> State:
        """A tree of JSON values, numeric arrays, models and descriptions (such as losses)."""

    @classmethod
    @abstractmethod
    def _from_file(cls, state: State) -> Self:
        """The object for what `_to_file` gave, with lists in place of tuples."""

    def save(self, path: FilePath) -> None:
        """Write one safetensors file, atomically, which `pympl.load` reads."""
        save(self, path)


def save(model: Sequential | Savable, path: FilePath) -> None:
    """Write one safetensors file. A kill or a full disk leaves the previous file whole."""
    if isinstance(model, Sequential):
        write_tree(path, MODEL, model)
        return
    # A user's subclass is saved as its base, since a file never names code to import.
    names = (cls.__name__ for cls in type(model).__mro__ if _savable(cls.__name__) is cls)
    kind = next(names, None)
    if kind is None:
        raise TypeError(f"save takes a model, got {type(model).__name__}")
    write_tree(path, kind, model._to_file())


def load(path: FilePath) -> Any:
    """The model, ensemble or table estimator that `save` wrote, or the model in a checkpoint.

    Nothing in the file is run as code.

    Raises
    ------
    ValueError
        If the file is truncated, altered, foreign or newer. The message says which.
    """
    kind, tree = read_tree(path)
    with _as_file_error(path):
        if kind == CHECKPOINT:
            return Sequential.from_architecture(tree["architecture"], tree["weights"])
        if kind == MODEL and isinstance(tree, Sequential):
            return tree
        savable = _savable(kind)
        if savable is None:
            raise ValueError(f"unknown kind of content {kind!r}")
        return savable._from_file(tree)


def write_tree(path: FilePath, kind: str, tree: Any) -> None:
    """Write a tree of JSON values, numeric arrays, models and descriptions."""
    _container.write(path, Contents(kind, *_tree.pack(tree)))


def read_tree(path: FilePath) -> tuple[str, Any]:
    """The kind and the tree that `write_tree` wrote."""
    contents = _container.read(path)
    with _as_file_error(path):
        return contents.kind, _tree.unpack(contents.description, contents.tensors)


def _savable(kind: str) -> type[Savable] | None:
    found = getattr(pympl, kind) if kind in dir(pympl) else None
    return found if isinstance(found, type) and issubclass(found, Savable) else None


@contextmanager
def _as_file_error(path: FilePath) -> Iterator[None]:
    """Anyone can compute a checksum, so the description behind one may still be anything."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise FileError(
            f"{os.fspath(path)!r} is altered, or uses what only a newer pympl has: its "
            f"description cannot be followed ({type(error).__name__}: {str(error)[:300]})"
        ) from error
