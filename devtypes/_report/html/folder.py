"""The directory that `--html` names. Nothing in it is replaced but the pages of an earlier report."""

import os
from collections.abc import Iterable
from pathlib import Path

from devtypes._core.atomic import write_atomically
from devtypes._diagnostics.display import shown
from devtypes._report.output import OutputError

INDEX = "index.html"
FIRST_LINE = "<!DOCTYPE html><!-- Written by devtypes. -->\n"
"""The mark by which a page of ours is known."""

_UNFINISHED = f"{FIRST_LINE}<title>devtypes</title><p>The run did not finish, so there is no report.</p>\n"


def start(folder: Path) -> None:
    """Replace an earlier report's index page with a placeholder, so that it cannot pass for this run's.

    Raise `OutputError` if the folder holds files that are no report of devtypes.
    """
    try:
        names = [name for name in os.listdir(folder) if not name.startswith(".")] if os.path.lexists(folder) else []
    except OSError as error:
        raise OutputError(f"cannot write {shown(folder)}: {error.strerror}") from None
    if names and not _is_ours(folder / INDEX):
        raise OutputError(f"{shown(folder)} holds files that are no report of devtypes; name another directory")
    write(folder, [(INDEX, _UNFINISHED)])


def write(folder: Path, pages: Iterable[tuple[str, str]]) -> Path:
    """Write pages by their names, remove the earlier report's other pages, and return the first page's path."""
    try:
        if not os.path.lexists(folder):
            folder.mkdir(parents=True)
            (folder / ".gitignore").write_text("*\n", "ascii")
        stale = {path for path in folder.glob("*.html") if _is_ours(path)}
        for name, text in pages:
            if os.path.lexists(folder / name) and folder / name not in stale:
                raise OutputError(f"the report would overwrite {shown(folder / name)}, which is no page of devtypes")
            write_atomically(folder / name, text.encode("utf-8", "backslashreplace"))
            stale.discard(folder / name)
        for path in stale:
            path.unlink()
    except OSError as error:
        raise OutputError(f"cannot write {shown(folder)}: {error.strerror}") from None
    return folder / INDEX


def _is_ours(page: Path) -> bool:
    try:
        with open(page, "rb") as file:
            return not page.is_symlink() and file.read(len(FIRST_LINE)) == FIRST_LINE.encode()
    except OSError:
        return False
