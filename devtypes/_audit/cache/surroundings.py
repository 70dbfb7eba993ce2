"""Fingerprint all that a run depends on apart from the project's functions: its data, libraries and settings."""

import dataclasses
import json
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from devtypes._audit.scope import Scope
from devtypes._core.locations import PACKAGE
from devtypes._project.cache import own_digest
from devtypes._project.files import digest_words

_MOST_FILES = 200_000
_INSTALLED = ("site-packages", "dist-packages")
_NOT_INPUTS = ("__pycache__", "node_modules", *_INSTALLED)
_NO_INPUT = re.compile(r"\.(coverage.*|DS_Store|devtypes.*|git|.*\.sw.)")
"""The hidden files that tools write as they work."""
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_VOLATILE_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "PYTEST_CURRENT_TEST", "WINDOWID", "GPG_TTY")
_VOLATILE_PREFIXES = ("TERM", "SSH_", "TMUX", "VSCODE_", "ITERM_", "XDG_SESSION")
_ONLY_REPORTING = """enable disable min_confidence min_coverage baseline update_baseline fix diff unsafe_fixes format
output html save statistics color verbose flags scripts""".split()  # noqa: SIM905
"""The settings that change nothing in the tests or the probe."""


class TooManyFilesError(Exception):
    """A folder holds so many files that looking at them all would cost more than the cache saves."""


def files_under(top: Path, passed_over: Collection[Path | None] = ()) -> Iterator[Path]:
    """Yield the files in a folder and below it, even those that git ignores, but for hidden folders and packages."""
    seen, total = set[str](), 0
    for folder, inner, names in os.walk(top, followlinks=True):
        is_environment = folder != str(top) and not _ENVIRONMENT_MARKS.isdisjoint([*inner, *names])
        if is_environment or (real := os.path.realpath(folder)) in seen or Path(folder) in passed_over:
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name not in _NOT_INPUTS)
        if (total := total + len(names)) > _MOST_FILES:
            raise TooManyFilesError
        paths = (Path(folder, name) for name in sorted(names) if not _NO_INPUT.fullmatch(name))
        yield from (path for path in paths if path not in passed_over)


def stamp(path: Path) -> str:
    """Return a string that changes when a file, or the list of a folder, does."""
    try:
        status = path.stat()
    except OSError:
        return f"{path} is missing"
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def setup_of(scope: Scope) -> str:
    """Return a hash of the audit's arguments, of devtypes, and of the environment's variables and packages."""
    settings = scope.settings
    chosen = [(name, value) for name, value in dataclasses.asdict(settings).items() if name not in _ONLY_REPORTING]
    chosen.append(("is saved", settings.save is not None))  # The tests then record more.
    variables = [
        f"{name}={value}"
        for name, value in sorted(os.environ.items())
        if name not in _VOLATILE_VARIABLES and not name.startswith(_VOLATILE_PREFIXES)
    ]
    arguments = ascii((chosen, scope.paths, scope.probed_paths, scope.pytest_call, Path.cwd(), sys.executable))
    return digest_words([own_digest(settings.stubs), arguments, *variables, *_libraries(settings.root)])


def _libraries(root: Path) -> Iterator[str]:
    """Yield stamps of the installed packages, and of the source of those that are being worked on elsewhere."""
    folders = [Path(os.path.abspath(entry)) for entry in sys.path]
    installed = [folder for folder in folders if folder.name in _INSTALLED]
    for folder in installed:
        records = sorted(folder.glob("*.dist-info"))
        yield from map(stamp, records)
        folders += filter(None, map(_editable_source, records))
    for folder in sorted(set(folders) - set(installed)):
        is_pythons = any(map(folder.is_relative_to, (sys.prefix, sys.base_prefix, os.path.dirname(sys.executable))))
        if not is_pythons and not folder.is_relative_to(root) and not (folder / PACKAGE.name).is_dir():
            yield from (stamp(file) for file in files_under(folder, [root]) if file.suffix in (".py", ".so", ".pyd"))


def _editable_source(record: Path) -> Path | None:
    """Return the folder that `pip install -e` was given, if a distribution was installed so."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        origin = json.loads((record / "direct_url.json").read_bytes())
        if origin["dir_info"]["editable"]:
            return Path(url2pathname(urlparse(origin["url"]).path))
    return None
