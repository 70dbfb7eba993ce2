"""Lists what contained code would have done to the user's files, from what it left in the scratch folder."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

Change = tuple[str, Literal["changed", "added", "deleted"]]
"""The path of a file or a whole folder, and what would have happened to it."""


def in_layer(written: str, original: str) -> Iterator[Change]:
    """Yield the differences between a folder of copies and the user's folder that it stands for."""
    try:
        entries = list(os.scandir(written))
    except OSError:  # The program may have taken its own rights away.
        return
    if _replaces_original(written):
        for name in set(os.listdir(original)) - {entry.name for entry in entries}:
            yield os.path.join(original, name), "deleted"
    for entry in entries:
        path, copy = os.path.join(original, entry.name), entry.stat(follow_symlinks=False)
        if entry.name == "__pycache__":
            continue
        if stat.S_ISCHR(copy.st_mode):  # This is how an overlay marks what was deleted.
            yield path, "deleted"
        elif not os.path.lexists(path):
            yield path, "added"
        elif stat.S_ISDIR(copy.st_mode) and stat.S_ISDIR(os.lstat(path).st_mode):
            yield from in_layer(entry.path, path)
        elif _outline(copy) != _outline(os.lstat(path)):  # A file is copied even if it is only opened for writing.
            yield path, "changed"


def _replaces_original(written: str) -> bool:
    """Return whether an overlay has marked a folder as removed and made anew."""
    with suppress(OSError, AttributeError):
        return os.getxattr(written, "user.overlay.opaque") == b"y"
    return False


def _outline(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mode, status.st_size, status.st_mtime_ns
