"""Runs an object in a child process, and forwards calls to it.

multiprocessing would either fork, which is unsafe inside mypy's threads, or run the parent's main script again.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from typing import Any

from devtypes._core.errors import DevtypesError
from devtypes._core.locations import PACKAGE
from devtypes._core.sources import SourceError
from devtypes._project.engine import tune_process

# With -P, no checked file is importable. The worker runs this very copy of devtypes.
_START = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("devtypes", sys.argv[1])
sys.modules["devtypes"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["devtypes"])
from devtypes._project.workers import serve
serve()
"""
_READY = b"devtypes is ready\n"
"""Whatever comes before it was printed by the environment, as Python started."""


class Worker:
    """A child process that holds a `kind(*arguments)`. It starts at the first call, and again after it has died."""

    def __init__(self, kind: type, *arguments: object) -> None:
        self._recipe = (kind, arguments)
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the object in the child, and return its result.

        An error that is meant for the user is raised as it is. Any other failure raises SourceError.
        """
        messages: list[object] = [(method, arguments)]
        if self._closed:
            raise SourceError("the check was stopped")
        if self._process is not None and self._process.poll() is not None:
            self._end()  # It died between calls, which is no fault of this one.
        if self._process is None:
            command = [sys.executable, "-P", "-c", _START, str(PACKAGE / "__init__.py")]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            messages.insert(0, self._recipe)
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        try:
            process.stdin.write(b"".join(map(pickle.dumps, messages)))
            process.stdin.flush()
            if len(messages) > 1:
                for line in iter(process.stdout.readline, b""):
                    if line.endswith(_READY):
                        break
            error, value = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            raise SourceError(_cause_of_death(self._end())) from None
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        """End the child process. A call that another thread is waiting on then fails."""
        self._closed = True
        self._end()

    def _end(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        process.kill()
        status = process.wait()
        for pipe in filter(None, (process.stdin, process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()
        return status


def _cause_of_death(status: int) -> str:
    if status == -9:
        return "the process that checked it was killed, as happens when memory runs out"
    return f"a fault in devtypes, not in this file: the process that checked it ended with status {status}"


def serve() -> None:
    """Run as a worker process, answering the parent's method calls until it closes the pipe or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    sys.stdout.flush()
    requests, replies, sys.stdout = sys.stdin.buffer, open(sys.stdout.fileno(), "wb", closefd=False), sys.stderr  # noqa: SIM115
    tune_process()
    try:
        replies.write(_READY)
        kind, arguments = pickle.load(requests)
        target = kind(*arguments)
        while True:
            method, arguments = pickle.load(requests)
            try:
                reply = pickle.dumps((None, getattr(target, method)(*arguments)))
            except (SourceError, DevtypesError) as error:
                reply = pickle.dumps((error, None))
            replies.write(reply)
            replies.flush()
    except (EOFError, BrokenPipeError):
        os._exit(0)  # Without freeing the trees one by one.
