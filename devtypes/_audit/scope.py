"""Decide what an audit checks, probes and tests, from its arguments and the project's layout."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from devtypes._core.errors import DevtypesError
from devtypes._core.options import SettingsError
from devtypes._core.settings import Settings
from devtypes._diagnostics.display import shown
from devtypes._project.discovery import discover
from devtypes._project.layout import SOURCE_FOLDERS, is_project, is_test_file
from devtypes._report.baselines import selection_of

_DISTRIBUTION = re.compile(rb"^\[(build-system|tool\.poetry)\]", re.MULTILINE)
_NOT_PACKAGES = ("examples", "example", "docs", "doc", "benchmarks", "scripts", "tools")
"""The folders that a library does not install, even where they have an `__init__.py`."""


class Scope:
    """The files, tests and scripts that one audit covers. Making it raises an error for impossible arguments."""

    def __init__(self, named: Sequence[Path], pytest_arguments: Sequence[str], settings: Settings) -> None:
        self.settings = settings
        self.paths = list(named) or [Path.cwd()]
        self._is_named, self._given_arguments = bool(named), list(pytest_arguments)
        if pytest_arguments and not settings.tests:
            raise SettingsError('the arguments after "--" are for pytest, but the tests are turned off')
        for path in self.paths:
            if not os.path.exists(path):
                raise DevtypesError(f"cannot audit {shown(path)}: there is no such file or directory")
        self.scripts = [_words_of(script) for script in settings.scripts]
        self.found = discover(self.paths, settings)
        if not (self.found.files or self.found.skipped or self.found.unreadable):
            places = ", ".join(map(shown, self.paths))
            raise DevtypesError(f"there are no Python files or notebooks to audit in {places}")

    def holds(self, path: Path) -> bool:
        """Return whether a file is among those to report on."""
        return any(map(path.is_relative_to, self.paths))

    @property
    def selection(self) -> list[str]:
        """The words that narrow the audit down, for the baseline."""
        paths = [] if self.paths == [self.settings.root] else sorted(self.paths)
        return selection_of([*paths, *self._given_arguments], self.settings)

    @cached_property
    def probed_paths(self) -> list[Path]:
        """What the probe imports: all that is named, or of a library only its packages, and not its examples."""
        root = self.settings.root
        if self._is_named or self.paths != [root] or not _is_distribution(root):
            return self.paths
        marks = (mark for folder in SOURCE_FOLDERS for mark in sorted((root / folder).glob("*/__init__.py")))
        packages = [mark.parent for mark in marks if mark in self.found.files and not is_test_file(mark, root)]
        return [package for package in packages if package.name not in _NOT_PACKAGES] or self.paths

    @property
    def must_find_tests(self) -> bool:
        """Whether the user has said which tests to run."""
        return bool(self._given_arguments)

    @cached_property
    def pytest_call(self) -> tuple[Path, list[str]] | None:
        """The directory from which to run pytest, and its arguments. It is None if there are no tests."""
        settings, root = self.settings, self.settings.root
        if self._given_arguments:
            return Path.cwd(), self._given_arguments
        is_in_root = all(path.is_relative_to(root) for path in self.paths)
        if is_in_root and (is_project(root) or root != Path.home()):
            # Tests that are excluded from the report still run.
            is_whole = self.paths == [root] and not settings.exclude
            files = self.found.files if is_whole else discover([root], replace(settings, exclude=())).files
            return (root, []) if any(_is_test(file, root) for file in files) else None
        tests = [str(file) for file in self.found.files if _is_test(file, root)]
        return (Path.cwd(), tests) if tests else None


def _is_test(file: Path, root: Path) -> bool:
    return file.suffix == ".py" and file.name != "conftest.py" and is_test_file(file, root)


def _is_distribution(root: Path) -> bool:
    with suppress(OSError):
        return (root / "setup.py").exists() or bool(_DISTRIBUTION.search((root / "pyproject.toml").read_bytes()))
    return False


def _words_of(script: str) -> list[str]:
    try:
        words = shlex.split(script.replace("\\", "\\\\") if os.name == "nt" else script)
    except ValueError as error:
        raise SettingsError(f"cannot read the script {script!r}: {str(error).lower()}") from None
    if not words:
        raise SettingsError("a script cannot be empty")
    return words
