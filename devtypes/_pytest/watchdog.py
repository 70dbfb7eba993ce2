"""A small process that reports a session's findings if pytest dies without doing so, as in a crash or by SIGKILL."""

import dataclasses
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress

from devtypes._core.errors import DevtypesError
from devtypes._core.settings import Settings
from devtypes._diagnostics.display import encodable
from devtypes._diagnostics.journal import Journal
from devtypes._report.pipeline import Pipeline
from devtypes._report.runs import results_of_run

# It forks once, so that the tests see no child process. It imports devtypes only if its input ends without a word.
_WAIT = """
import os, pickle, sys
sys.path[:], task = pickle.load(sys.stdin.buffer)
if not (hasattr(os, "fork") and os.fork()) and not sys.stdin.buffer.read(1):
    function, arguments = pickle.loads(task)
    function(*arguments)
"""


class Watchdog:
    """Starts a process that reports the findings if pytest crashes or is killed.

    It prints on the standard output that is current when it starts.
    """

    def __init__(self, settings: Settings, journal: Journal) -> None:
        # A session that crashed is no reason to change any of the project's files.
        harmless = dataclasses.replace(settings, fix=False, diff=False, update_baseline=False, flags={})
        task = pickle.dumps((_report_crash, (harmless, journal)))
        libraries = [entry for entry in sys.path if entry not in ("", os.getcwd())]  # The project may have a json.py.
        command = [sys.executable, "-P", "-c", _WAIT]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        with suppress(OSError):
            self._pipe.write(pickle.dumps(([*libraries, os.getcwd()], task)))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._pipe.close)  # Or a DataLoader's worker would keep it waiting.
            self._process.wait()

    def dismiss(self) -> None:
        """Tell the watchdog process that pytest is ending in good order, and wait for it to exit."""
        with suppress(OSError, ValueError), self._pipe:
            self._pipe.write(b".")
        self._process.wait()


def _report_crash(settings: Settings, journal: Journal) -> None:
    """Report what is in the journal as the results of a run that did not finish, and remove the journal."""
    if settings.baseline is not None and not os.path.exists(settings.baseline):
        settings = dataclasses.replace(settings, baseline=None)
    try:
        results = results_of_run("tests", journal.read(), settings)
        results.unfinished.append("pytest crashed or was killed")
        page = Pipeline("pytest", settings).conclude(results, None, color=False).as_one_text()
    except DevtypesError as error:
        page = f"devtypes: error: {error}\n"
    finally:
        shutil.rmtree(journal.folder, ignore_errors=True)
    with suppress(OSError):
        print(encodable(f"\n{page}", sys.stdout), end="", flush=True)
