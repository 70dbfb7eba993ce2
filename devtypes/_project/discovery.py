"""Turn the paths that a user names into the files to check."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from devtypes._core.settings import Settings
from devtypes._project.patterns import Patterns

_SUFFIXES = (".py", ".pyw", ".ipynb")
_NEVER_OURS = {"__pycache__", "__MACOSX", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


@dataclass
class Discovery:
    files: list[Path] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)
    """Directories that could not be listed, with the cause."""
    skipped: dict[Path, str] = field(default_factory=dict)
    """What the user may well expect to be checked and is not, with the reason."""


def discover(paths: Sequence[Path], settings: Settings) -> Discovery:
    """`exclude` holds even for a file that is named, as pre-commit names them; .gitignore holds for searches only."""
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


def _search(top: Path, excluded: Patterns, inherited: list[Patterns] | None, found: Discovery) -> list[Path]:
    """Add the files under `top`, and return the links to directories, which are not followed."""
    links = []
    pending = [(top, inherited, _Tracked(top), False)]
    while pending:
        directory, ignores, tracked, is_inside_ignored = pending.pop()
        try:
            entries = list(os.scandir(directory))
        except OSError as error:
            found.unreadable[directory] = error.strerror or str(error)
            continue
        names = {entry.name for entry in entries}
        if directory != top and names & _ENVIRONMENT_MARKS:
            continue
        if ignores is not None:
            ignores = [*([] if ".git" in names else ignores), *_own_ignores(directory)]
        if ".git" in names:
            tracked, is_inside_ignored = _Tracked(directory), False
        for entry in entries:
            is_directory = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            wanted = entry.name not in _NEVER_OURS if is_directory else entry.name.lower().endswith(_SUFFIXES)
            if not wanted or entry.name.startswith("."):
                continue
            path = directory / entry.name
            is_ignored = is_inside_ignored or _is_ignored(path, is_directory, ignores or [])
            if excluded.verdict(path, is_directory) or (is_ignored and path not in tracked.paths):
                continue
            if not is_directory:
                found.files.append(path)
            elif entry.is_symlink():
                links.append(path)
            else:
                pending.append((path, ignores, tracked, is_ignored))
    return links


@dataclass
class _Tracked:
    """git ignores nothing that it tracks, whatever the patterns say."""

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
    """The patterns of the directories above, up to the repository's top. None turns .gitignore off."""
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
