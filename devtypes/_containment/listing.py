"""Imitates `os.scandir` for a folder whose changes are kept in the scratch folder."""

import os
import stat
from collections.abc import Callable
from typing import Any, Self

from devtypes._containment.union import Entry, Union


class _Item:
    """One name in a folder, with the interface of `os.DirEntry`."""

    def __init__(self, name: Any, path: Any, full_path: str, stored: "os.DirEntry[str]") -> None:
        self.name, self.path = name, path
        self._full_path, self._stored = full_path, stored

    def __fspath__(self) -> Any:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stored, name)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._full_path, follow_symlinks=follow_symlinks)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self._stored.is_symlink():  # Its target may have been changed.
            return os.path.isdir(self._full_path)
        return self._stored.is_dir(follow_symlinks=False)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self._stored.is_symlink():
            return os.path.isfile(self._full_path)
        return self._stored.is_file(follow_symlinks=False)


class Listing:
    """An iterator over a folder's items that is also a context manager, as the result of `os.scandir` is."""

    def __init__(self, union: Union, folder: Entry, given: Any, scandir: Callable[[str], Any]) -> None:
        """List the folder with its changes.

        `given` is the path that the program passed, which starts each item's path.
        """
        places = [folder.path] if stat.S_ISDIR(folder.original_mode) and not folder.is_original else []
        stored = {item.name: item for place in (*places, folder.stored) for item in scandir(place)}
        prefix = "" if isinstance(given, int) else os.curdir if given is None else os.fspath(given)
        encode: Callable[[str], Any] = os.fsencode if isinstance(prefix, bytes) else str
        names = stored.keys() & union.names_in(folder) if places else stored.keys()
        self._items = (
            _Item(encode(name), os.path.join(prefix, encode(name)), os.path.join(folder.path, name), item)
            for name, item in stored.items()
            if name in names
        )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Item:
        return next(self._items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._items.close()
