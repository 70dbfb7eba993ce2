"""Tells a project's own code from its tests."""

from pathlib import Path

_TEST_FOLDERS = frozenset({"test", "tests", "testing", "unittests", "unit_tests"})


def is_test_file(path: Path, root: Path | None = None) -> bool:
    """Only the folders below `root`, or the working directory, count: a project may lie in one named "test"."""
    root = root or Path.cwd()
    folders = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else path.parts[-2:-1]
    named = path.stem.startswith("test_") or path.stem.endswith("_test") or path.stem in ("conftest", "tests")
    return named or not _TEST_FOLDERS.isdisjoint(folders)
