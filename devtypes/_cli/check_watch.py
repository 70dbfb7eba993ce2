"""Implements `devtypes check --watch`, which checks again whenever a file changes.

It polls, since the network disks of clusters send no events.
"""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

from devtypes._core.errors import DevtypesError
from devtypes._core.settings import Settings
from devtypes._diagnostics.display import printable
from devtypes._project.discovery import discover
from devtypes._project.stamps import Stamps, inputs_of, stamps

_LEAST_PAUSE = 0.2
_CLEAR_SCREEN = "\033[H\033[2J"


def watch(paths: list[Path], read_settings: Callable[[], Settings], check: Callable[[], Iterable[str]]) -> NoReturn:
    """Run `check` now, and again whenever its result may have changed. `check` returns the paths that it read."""

    def look() -> object:
        """Return a value that changes when the settings, the set of files, or any of those files does."""
        try:
            settings = read_settings()
            found = discover(paths, settings)
            return settings, found, stamps([*found.files, *inputs_of(settings)])
        except (DevtypesError, OSError) as error:
            return str(error)

    read: Stamps = {}
    while True:
        seen, read, started = look(), stamps(read), time.time_ns()
        if sys.stdout.isatty():
            print(_CLEAR_SCREEN, end="", flush=True)
        try:
            now = stamps(check())
            # A file that the check was the first to read may have been saved since.
            read = {
                path: read.get(path, stamp if not stamp or stamp[-1] < started else ()) for path, stamp in now.items()
            }
        except DevtypesError as error:
            print(f"devtypes: {printable(str(error))}", file=sys.stderr)
        sys.stdout.flush()
        print(f"[{time.strftime('%X')}] Watching for changes. Ctrl-C stops.", file=sys.stderr)
        pause = _LEAST_PAUSE
        while True:
            time.sleep(pause)
            start = time.monotonic()
            if look() != seen or stamps(read) != read:
                break
            pause = max(_LEAST_PAUSE, 10 * (time.monotonic() - start))  # At most a tenth of a core.
