"""Replacing a file in one step."""

import errno
import os
import shutil
from pathlib import Path
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


def writable_target(path: FilePath) -> Path:
    """The file behind any symbolic links, or the `OSError` that writing it would meet."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "no such folder", str(target.parent))
    # A rename would replace a device or a read-only file without complaint.
    if target.exists() and not target.is_file():
        code = errno.EISDIR if target.is_dir() else errno.EINVAL
        raise OSError(code, "not a regular file", os.fspath(path))
    for place in (target.parent, target):
        if place.exists() and not os.access(place, os.W_OK):
            raise PermissionError(errno.EACCES, "cannot write to", str(place))
    return target


def replace_file(path: FilePath, content: bytes) -> None:
    """Whatever stops this, `path` holds all of its old content or all of the new."""
    target = writable_target(path)
    draft = target.with_name(f".pympl-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
