"""Detects cheaply that files have changed, for the processes that stay running."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from devtypes._core.settings import Settings

Stamps = dict[str, tuple[int, ...]]


def stamps(paths: Iterable[Path | str]) -> Stamps:
    """Return the inode, size and times of each path, which change when a file is saved."""
    return {os.fspath(path): _stamp(path) for path in paths}


def inputs_of(settings: Settings) -> Iterator[Path]:
    """Yield the files that a Project reads only once: the baseline and the user's stubs."""
    if settings.baseline is not None:
        yield settings.baseline
    for directory in settings.stubs:
        yield from directory.rglob("*.pyi")


def _stamp(path: Path | str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    # A directory's times change with every temporary file in it.
    return (0,) if os.path.isdir(path) else (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
