"""Find the project's source file for a file that `pip install` or a build has copied."""

import os
from functools import cached_property
from pathlib import Path

from devtypes._core.settings import Settings
from devtypes._core.sources import SourceError, read_bytes
from devtypes._project.discovery import discover
from devtypes._project.layout import SOURCE_FOLDERS, installation_of, is_project


class Copies:
    """Maps installed or built copies of a project's files, which running code may import, back to their sources."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._originals: dict[Path, tuple[Path, bool] | None] = {}

    def source_of(self, path: Path) -> Path:
        """Return the project's file of which `path` is an exact copy, or else `path` itself."""
        match self._original(path):
            case original, True:
                return original
        return path

    def differing_source(self, path: Path) -> Path | None:
        """Return the project's file that has changed since `path` was copied from it, if there is one."""
        match self._original(path):
            case original, False:
                return original
        return None

    def _original(self, path: Path) -> tuple[Path, bool] | None:
        """Return the project's file with the same module name, and whether it has the same content too."""
        if path not in self._originals:
            candidates = self._candidates(path)
            same = next((candidate for candidate in candidates if _have_same_content(candidate, path)), None)
            self._originals[path] = (same or candidates[0], same is not None) if candidates else None
        return self._originals[path]

    def _candidates(self, path: Path) -> list[Path]:
        module = self._module_path(path)
        if module is None:
            return []
        root = self._settings.root
        folders = (*(root / name for name in SOURCE_FOLDERS), *self._settings.search_path)
        candidates = [folder / module for folder in folders if os.path.isfile(folder / module)]
        if not candidates:
            same_name = self._files_by_name.get(module.name, [])
            candidates = [file for file in same_name if file.parts[-len(module.parts) :] == module.parts]
        return [file for file in candidates if file != path and installation_of(file, root) is None]

    def _module_path(self, path: Path) -> Path | None:
        """Return a file's path from its entry of `sys.path`, if it lies where a copy may: not among the sources."""
        root = self._settings.root
        if not path.is_absolute():
            return None
        if (installation := installation_of(path, root)) is not None:
            return Path(os.path.realpath(path)).relative_to(installation)
        if path.is_relative_to(root) and "build" not in path.relative_to(root).parts[:1]:
            return None
        top = path.parent
        while top != top.parent and os.path.exists(top / "__init__.py"):
            top = top.parent
        return None if top == path.parent else path.relative_to(top)

    @cached_property
    def _files_by_name(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = {}
        root = self._settings.root
        for file in discover([root], self._settings).files if is_project(root) else ():
            by_name.setdefault(file.name, []).append(file)
        return by_name


def _have_same_content(first: Path, second: Path) -> bool:
    try:
        return read_bytes(first) == read_bytes(second)
    except SourceError:
        return False
