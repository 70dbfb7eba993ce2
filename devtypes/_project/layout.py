"""Tell a project's own code from its tests, and from installed copies of it."""

import ast
import functools
import importlib.util
import os
import re
import sys
import tomllib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from devtypes._core.sources import SourceError, read_bytes

SOURCE_FOLDERS = (".", "src", "lib", "python")
"""Where projects usually keep their packages."""

TEST_CODE = "test code"
"""The reason for leaving out a file of tests."""

_PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_DISTRIBUTION = re.compile(rb"^\[(project|build-system|tool\.poetry|metadata)\]", re.MULTILINE)
_INSTALLATION_FOLDERS = frozenset({"site-packages", "dist-packages", ".eggs"})
_BUILD_FOLDER = re.compile(r"(lib|bdist)(\..*)?")
"""The folders in `build/` into which setuptools copies a project."""
_TEST_FOLDERS = frozenset({"test", "tests", "testing", "unittests", "unit_tests"})
_TEST_LIBRARY = re.compile(rb"^\s*(import|from)\s+(pytest|unittest|absl\.testing|nose)\b", re.MULTILINE)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def is_project(folder: Path) -> bool:
    """Return whether a folder is the root of a repository or of a Python distribution."""
    return any(os.path.exists(folder / mark) for mark in _PROJECT_MARKS)


def is_library_file(path: Path) -> bool:
    """Return whether a file is in a package that is installed, or that its project offers for installation."""
    if not _INSTALLATION_FOLDERS.isdisjoint(path.parts):
        return True
    root = next((folder for folder in path.parents if is_project(folder)), None)
    if root is None or not any(os.path.exists(folder / "__init__.py") for folder in path.parents[:2]):
        return False
    if os.path.exists(root / "setup.py"):
        return True
    for name in ("pyproject.toml", "setup.cfg"):
        with suppress(OSError, SourceError):
            if _DISTRIBUTION.search(read_bytes(root / name)):
                return True
    return False


def is_build_folder(folder: Path) -> bool:
    """Return whether setuptools has made a folder as a copy of a project's packages, as it makes `build/lib`."""
    is_named_so = folder.parent.name == "build" and _BUILD_FOLDER.fullmatch(folder.name) is not None
    return is_named_so and is_project(folder.parent.parent)


def installation_of(path: Path, root: Path) -> Path | None:
    """Return the folder of installed or built packages that holds a file, or None for a source file."""
    for folder in Path(os.path.realpath(path)).parents:
        if folder.name in _INSTALLATION_FOLDERS or is_build_folder(folder):
            is_work_in_place = is_project(root) and Path(os.path.realpath(root)).is_relative_to(folder)
            return None if is_work_in_place else folder
    return None


def is_test_file(path: Path, root: Path) -> bool:
    """Return whether a file holds tests, or lies in a folder of tests below `root`.

    A name is never enough: `test_time_aug.py` and a package's `testing/` folder may be the project's own code.
    """
    if path.name == "conftest.py" or (_is_named_as_test(path) and _holds_tests(path)):
        return True
    inside = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else path.parts[-2:-1]
    return any(_is_test_folder(folder) for folder in path.parents[: len(inside)])


def _is_named_as_test(path: Path) -> bool:
    return path.stem.startswith("test") or path.stem.endswith(("_test", "_tests"))


@functools.cache
def _is_test_folder(folder: Path) -> bool:
    return folder.name in _TEST_FOLDERS and any(map(_holds_tests, folder.rglob("*.py")))


@functools.cache
def _holds_tests(path: Path) -> bool:
    try:
        data = read_bytes(path)
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(data)
    except (SourceError, SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    if _TEST_LIBRARY.search(data):
        # Such a class may inherit all its tests.
        names = (node.name for node in tree.body if isinstance(node, ast.ClassDef))
        if _is_named_as_test(path) and any("Test" in name for name in names):
            return True
        return any(not _returns_value(function) for function, _ in _functions_named_test(tree))
    return any(_is_plain_test(function, is_method) for function, is_method in _functions_named_test(tree))


def _functions_named_test(tree: ast.Module) -> Iterator[tuple[_Function, bool]]:
    """Yield each function that pytest or unittest would take for a test by name, and whether it is a method."""
    for node in tree.body:
        if isinstance(node, _Function) and node.name.startswith("test"):
            yield node, False
        elif isinstance(node, ast.ClassDef) and "Test" in " ".join([node.name, *map(ast.unparse, node.bases)]):
            methods = (member for member in node.body if isinstance(member, _Function))
            yield from ((method, True) for method in methods if method.name.startswith("test"))


def _is_plain_test(function: _Function, is_method: bool) -> bool:
    """Return whether a function reads as a test: it returns nothing, and it asserts or takes no arguments."""
    names = (getattr(node, "attr", getattr(node, "id", "")) for node in ast.walk(function))
    asserts = any(isinstance(node, ast.Assert) for node in ast.walk(function))
    asserts = asserts or any(name.startswith("assert") for name in names)
    return not _returns_value(function) and (asserts or len(function.args.args) == is_method)


def _returns_value(function: _Function) -> bool:
    last = function.body[-1]
    return isinstance(last, ast.Return) and last.value is not None


class OwnCode:
    """Decides which modules are the project's own code, under `roots` or installed. `packages` overrides the search."""

    def __init__(self, roots: Iterable[Path], packages: Iterable[str]) -> None:
        self._roots = list(dict.fromkeys(roots))
        named = tuple(packages)
        self._is_named = bool(named)
        self.packages = named or tuple(sorted({name for root in self._roots for name in _packages_of(root)}))

    def places(self) -> list[Path] | None:
        """Return the folders and files of the packages, if they can be found without importing them."""
        specs = filter(None, (importlib.util.find_spec(name.partition(".")[0]) for name in self.packages))
        places = [place for spec in specs for place in spec.submodule_search_locations or [spec.origin or ""]]
        return [Path(os.path.abspath(place)) for place in places if place] or None

    def has(self, module: str, path: Path) -> bool:
        """Return whether a module, which is loaded from `path`, is the project's own code and no test."""
        if path.suffix != ".py" or module.partition(".")[0] == "devtypes":
            return False
        path = Path(os.path.abspath(path))
        root = next((root for root in self._roots if path.is_relative_to(root)), None)
        if root is not None and self._is_source(path, root):
            return (not self._is_named or self._is_in_packages(module)) and not is_test_file(path, root)
        depth = module.count(".") + (path.stem == "__init__")
        return self._is_in_packages(module) and not is_test_file(path, path.parents[min(depth, len(path.parents) - 1)])

    def _is_in_packages(self, module: str) -> bool:
        return any(module == package or module.startswith(f"{package}.") for package in self.packages)

    @staticmethod
    def _is_source(path: Path, root: Path) -> bool:
        """Return whether a file under `root` is no part of an environment that lies there too, such as conda's."""
        if not {*_INSTALLATION_FOLDERS, "node_modules"}.isdisjoint(path.relative_to(root).parts):
            return False
        environments = (prefix for prefix in (sys.prefix, sys.base_prefix) if not root.is_relative_to(prefix))
        return not any(map(path.is_relative_to, environments))


def _packages_of(root: Path) -> set[str]:
    """Return the packages that a project's folders hold, and those that its distribution has installed."""
    from importlib import metadata  # It is slow to import, and `devtypes check` does without.

    folders = (mark.parent for folder in SOURCE_FOLDERS for mark in (root / folder).glob("*/__init__.py"))
    names = {folder.name for folder in folders if not _is_test_folder(folder)}
    with suppress(OSError, ValueError, KeyError, TypeError, metadata.PackageNotFoundError):
        distribution = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))["project"]["name"]
        installed = (file for file in metadata.files(distribution) or () if file.suffix == ".py")
        names |= {file.parts[0].removesuffix(".py") for file in installed} - _TEST_FOLDERS
    return {name for name in names if name.isidentifier() and name not in sys.stdlib_module_names}
