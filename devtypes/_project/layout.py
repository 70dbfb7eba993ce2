"""Tells a project's own code from its tests."""

import importlib.util
import os
import sys
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

_TEST_FOLDERS = frozenset({"test", "tests", "testing", "unittests", "unit_tests"})
_SOURCE_FOLDERS = (".", "src", "lib", "python")
_FOREIGN_FOLDERS = frozenset({"site-packages", "dist-packages", "node_modules"})


def is_test_file(path: Path, root: Path | None = None) -> bool:
    """Only the folders below `root`, or the working directory, count: a project may lie in one named "test"."""
    root = root or Path.cwd()
    folders = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else path.parts[-2:-1]
    named = path.stem.startswith("test_") or path.stem.endswith("_test") or path.stem in ("conftest", "tests")
    return named or not _TEST_FOLDERS.isdisjoint(folders)


class OwnCode:
    """The modules of the project under `roots`, also where they are installed. `packages` overrides the search."""

    def __init__(self, roots: Iterable[Path], packages: Iterable[str]) -> None:
        self._roots = list(dict.fromkeys(roots))
        named = tuple(packages)
        self._is_named = bool(named)
        self.packages = named or tuple(sorted({name for root in self._roots for name in _packages_of(root)}))

    def places(self) -> list[Path] | None:
        """The folders and files of the packages, if they can be found without importing them."""
        specs = [importlib.util.find_spec(name.partition(".")[0]) for name in self.packages]
        found = [each for spec in specs if spec for each in spec.submodule_search_locations or [spec.origin or ""]]
        return [Path(os.path.abspath(each)) for each in found if each] or None

    def has(self, module: str, path: Path) -> bool:
        if (
            path.suffix != ".py"
            or module.partition(".")[0] == "devtypes"
            or is_test_file(Path(*module.split(".")), Path())
        ):
            return False
        path = Path(os.path.abspath(path))
        root = next((each for each in self._roots if path.is_relative_to(each)), None)
        is_within = root is not None and _FOREIGN_FOLDERS.isdisjoint(path.relative_to(root).parts)
        if is_within and is_test_file(path, root):
            return False
        if any(module == each or module.startswith(f"{each}.") for each in self.packages):
            return not (path.stem == "__init__" and path.parent.name in _TEST_FOLDERS)
        return is_within and not self._is_named and not any(map(path.is_relative_to, _environments(root)))


def _environments(root: Path | None) -> list[str]:
    """The standard library may lie inside the project, in a conda environment."""
    return [prefix for prefix in (sys.prefix, sys.base_prefix) if root is None or not root.is_relative_to(prefix)]


def _packages_of(root: Path) -> set[str]:
    """Those that its folders hold, and those that its distribution has installed."""
    marks = (each for folder in _SOURCE_FOLDERS for each in (root / folder).glob("*/__init__.py"))
    names = {each.parent.name for each in marks}
    with suppress(OSError, ValueError, KeyError, TypeError, metadata.PackageNotFoundError):
        name = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))["project"]["name"]
        names |= {each.parts[0].removesuffix(".py") for each in metadata.files(name) or () if each.suffix == ".py"}
    return {
        each
        for each in names
        if each.isidentifier() and each not in _TEST_FOLDERS and each not in sys.stdlib_module_names
    }
