"""Turn the paths that a user names into the files to check."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from devtypes._core.settings import Settings
from devtypes._project.layout import is_build_folder
from devtypes._project.patterns import Patterns

EXCLUDED = "excluded"
"""The reason for leaving out what the setting or the flag `exclude` matches."""

_SUFFIXES = (".py", ".pyw", ".ipynb")
_NEVER_OURS = {"__pycache__", "__MACOSX", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


@dataclass
class Discovery:
    """The files that some paths lead to, and what was passed over on the way."""

    files: list[Path] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)
    """Directories that could not be listed, with the cause."""
    skipped: dict[Path, str] = field(default_factory=dict)
    """What the user may well expect to be checked and is not, with the reason."""
    left_out: dict[Path, str] = field(default_factory=dict)
    """The files and directories that a search passed over because the project says so, with the reason."""


def discover(paths: Sequence[Path], settings: Settings) -> Discovery:
    """Return the Python files and notebooks that these paths name or hold.

    `exclude` holds even for a file that is named, as pre-commit names them. .gitignore holds for searches only.
    """
    found = Discovery()
    excluded = Patterns(settings.root, settings.exclude)
    links: list[Path] = []
    for path in paths:
        is_directory = os.path.isdir(path)
        if excluded.cover(path, is_directory):
            found.skipped[path] = 'it matches "exclude"'
        elif is_directory:
            links += _search(path, excluded, _inherited_ignores(path, settings), found)
        else:
            found.files.append(path)
    searched = [os.path.realpath(path) for path in paths]
    for link in links:
        # Such a link often leads to a data set of millions of files.
        if not any(Path(os.path.realpath(link)).is_relative_to(directory) for directory in searched):
            found.skipped[link] = "it is a link to another directory; name it to check it"
    # A file that is reached twice is checked once, under its own name if that was among them.
    by_target: dict[str, Path] = {}
    for file in sorted(found.files, key=os.path.islink):
        by_target.setdefault(os.path.realpath(file), file)
    found.files = sorted(by_target.values())
    return found


class _Folder(NamedTuple):
    """A directory that is still to be searched for Python files, with the ignore rules of git that apply to it."""

    path: Path
    ignores: list[Patterns] | None
    """The patterns of the .gitignore files above it, or None if those do not apply."""
    tracked: "_Tracked"
    is_ignored: bool


def _search(top: Path, excluded: Patterns, inherited: list[Patterns] | None, found: Discovery) -> list[Path]:
    """Add the files under `top`, and return the links to directories, which are not followed."""
    links = []
    pending = [_Folder(top, inherited, _Tracked(top), False)]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(folder.path))
        except OSError as error:
            found.unreadable[folder.path] = error.strerror or str(error)
            continue
        names = {entry.name for entry in entries}
        if folder.path != top and names & _ENVIRONMENT_MARKS:
            continue
        folder = _entered(folder, is_repository=".git" in names)
        for entry in filter(_may_hold_code, entries):
            path, is_directory = folder.path / entry.name, _is_directory(entry)
            is_ignored = folder.is_ignored or _is_ignored(path, is_directory, folder.ignores or [])
            if excluded.verdict(path, is_directory):
                found.left_out[path] = EXCLUDED
            elif is_ignored and path not in folder.tracked.paths:
                found.left_out[path] = "ignored by git"
            elif not is_directory:
                found.files.append(path)
            elif entry.is_symlink():
                links.append(path)
            elif is_build_folder(path):
                found.left_out[path] = "copied by a build"
            else:
                pending.append(folder._replace(path=path, is_ignored=is_ignored))
    return links


def _entered(folder: _Folder, is_repository: bool) -> _Folder:
    """Return a folder with its own .gitignore added. A nested repository takes nothing from the one around it."""
    if is_repository:
        folder = _Folder(folder.path, None if folder.ignores is None else [], _Tracked(folder.path), False)
    if folder.ignores is None:
        return folder
    return folder._replace(ignores=[*folder.ignores, *_own_ignores(folder.path)])


def _may_hold_code(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith("."):
        return False
    return entry.name not in _NEVER_OURS if _is_directory(entry) else entry.name.lower().endswith(_SUFFIXES)


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


@dataclass
class _Tracked:
    """The files of a repository that git tracks although a pattern matches them. git ignores none of those."""

    top: Path

    @cached_property
    def paths(self) -> set[Path]:
        """The tracked files that a pattern matches, and their directories. Empty where git cannot be asked."""
        # A repository's configuration may name a program as its monitor.
        command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]
        try:
            listed = subprocess.run(command, cwd=self.top, stdin=subprocess.DEVNULL, capture_output=True).stdout
        except OSError:
            return set()
        paths: set[Path] = set()
        for name in filter(None, listed.split(b"\0")):
            path = self.top / os.fsdecode(name)
            while path not in paths:
                paths.add(path)
                path = path.parent
        return paths


def _own_ignores(directory: Path) -> list[Patterns]:
    files = (directory / ".git" / "info" / "exclude", directory / ".gitignore")
    return [patterns for file in files if (patterns := Patterns.read(directory, file))]


def _inherited_ignores(directory: Path, settings: Settings) -> list[Patterns] | None:
    """Return the patterns of the directories above, up to the repository's top. None turns .gitignore off."""
    if not settings.gitignore:
        return None
    top = next((above for above in (directory, *directory.parents) if os.path.exists(above / ".git")), settings.root)
    ignores: list[Patterns] = []
    for step in reversed((directory, *directory.parents)):
        if _is_ignored(step, True, ignores):
            return None  # The user names an ignored directory, such as an installed package, and so wants it all.
        if step != directory and step.is_relative_to(top):
            ignores += _own_ignores(step)
    return ignores


def _is_ignored(path: Path, is_directory: bool, ignores: list[Patterns]) -> bool:
    for patterns in reversed(ignores):
        if (verdict := patterns.verdict(path, is_directory)) is not None:
            return verdict
    return False
