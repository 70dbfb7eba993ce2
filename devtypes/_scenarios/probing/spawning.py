"""Runs the probe in a spawned process, on a system that cannot fork.

One worker does all the pieces of work in turn, since each new process must import torch. If a piece crashes it, or
breaks a limit, another worker starts, and passes over all that has been settled.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import psutil

from devtypes._containment.scratch import Scratch, scratch_folder
from devtypes._core.errors import DevtypesError
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._scenarios.probing.limits import too_large, too_slow
from devtypes._scenarios.probing.requests import Request, Result

_GRACE = 2.0
"""Seconds that a worker has to report by itself that its time is up."""
_POLL = 0.05
_READY = b"devtypes is ready\n"
"""Whatever comes before it was printed by the environment, as Python started."""
# The worker sees the same modules as its parent, and with -P none of the project's before that.
_START = f"""
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from {__name__} import serve
serve()
"""

_Key = tuple[Path, int, str]


@dataclass(frozen=True)
class _Begun:
    """The message that a worker has begun a piece of work, to which the limits apply."""

    key: _Key
    process: int
    """The worker's id. In a virtual environment on Windows, the process that was started is only its launcher."""
    memory: int


class _Lost(Exception):
    """A worker exited or was killed before it had finished. The message says why."""


def _key(result: Result) -> _Key:
    return result.file, result.line, result.name


def run(request: Request, expect: Callable[[int], object]) -> Generator[Result, None, None]:
    """Yield what `scheduler.run` would."""
    settled: dict[_Key, str] = {}
    """The pieces that need not run again, each with its failure, if it had one."""
    shown: set[_Key] = set()
    expected = 0
    with ExitStack() as stack:
        scratch = None if request.allow_writes else stack.enter_context(scratch_folder())
        while True:
            worker, counted = _Worker(request, settled, scratch), 0
            try:
                for message in worker.messages():
                    if isinstance(message, int):
                        counted += message
                        expect(max(counted - expected, 0))
                        expected = max(expected, counted)
                    elif (key := _key(message)) not in shown:
                        shown.add(key)
                        if message.name or message.failure:  # A file that could be imported is needed again.
                            settled[key] = message.failure
                        yield message
                break
            except _Lost as lost:
                if worker.latest is None or worker.latest.key in settled:
                    raise DevtypesError(f"the probe's worker stopped: {lost}") from None
                settled[worker.latest.key] = str(lost)
                shown.discard(worker.latest.key)
            finally:
                worker.end()
        if scratch is not None and request.files:
            scratch.write_to(journal := MemoryJournal())
            yield Result(request.files[0], rows=journal.take())


class _Worker:
    """A process that probes a request, as its parent sees it."""

    def __init__(self, request: Request, settled: dict[_Key, str], scratch: Scratch | None) -> None:
        self._limits = request.limits
        self.latest: _Begun | None = None
        self._deadline: float | None = None
        start: Callable[..., subprocess.Popen[bytes]] = scratch.start if scratch else subprocess.Popen
        self._process = start([sys.executable, "-P", "-c", _START], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(self._process.stdout,), daemon=True).start()
        task = os.getpid(), replace(request, jobs=0, allow_writes=True), settled  # It is contained already.
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as pipe:
            pipe.write(pickle.dumps(sys.path) + pickle.dumps(task))

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            try:
                for line in pipe:
                    if line.endswith(_READY):
                        break
                while True:
                    self._inbox.put(pickle.load(pipe))
            except Exception:  # A process that dies may leave any part of a message.
                self._inbox.put(_Lost())

    def messages(self) -> Iterator[Result | int]:
        """Yield each result, and each number of modules to expect. Raise `_Lost` if the worker does not finish."""
        while (message := self._receive()) is not None:
            if isinstance(message, DevtypesError):
                raise message
            if isinstance(message, _Begun):
                self.latest, self._deadline = message, time.monotonic() + self._limits.seconds + _GRACE
            else:
                self._deadline = None
                yield message

    def _receive(self) -> Any:
        while True:
            try:
                message = self._inbox.get(timeout=_POLL)
            except queue.Empty:
                self._check_limits()
                continue
            if not isinstance(message, _Lost):
                return message
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE)
            raise _Lost(f"its process exited with status {self._process.returncode}")

    def _check_limits(self) -> None:
        if self._deadline is None or self.latest is None:
            return
        if time.monotonic() > self._deadline:
            raise _Lost(too_slow(self._limits))
        with suppress(psutil.Error):
            if psutil.Process(self.latest.process).memory_info().rss > self.latest.memory + self._limits.memory:
                raise _Lost(too_large(self._limits))

    def end(self) -> None:
        """Kill the worker and all that it has started."""
        with suppress(psutil.Error):
            for descendant in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    descendant.kill()
        self._process.kill()
        self._process.wait()


def serve() -> None:
    """Be the worker: read a request on standard input, and write messages on standard output."""
    parent, request, settled = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with, args=(psutil.Process(parent),), daemon=True).start()
    sys.stdout.flush()
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    pipe.write(_READY)

    def send(message: object) -> None:
        pickle.dump(message, pipe)
        pipe.flush()

    def should_run(result: Result) -> bool:
        if (key := _key(result)) in settled:
            result.failure = settled[key]
            return False
        send(_Begun(key, os.getpid(), psutil.Process().memory_info().rss))
        return True

    try:
        from devtypes._scenarios.probing import scheduler

        for result in scheduler.run(request, send, should_run):
            send(result)
        send(None)
    except DevtypesError as error:
        send(error)
    except KeyboardInterrupt:
        pass  # Ctrl-C is the parent's to report.
    os._exit(0)


def _exit_with(parent: psutil.Process) -> None:
    while parent.is_running():
        time.sleep(0.5)
    os._exit(1)
