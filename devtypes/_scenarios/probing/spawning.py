"""Runs the probe in a spawned process, on a system that cannot fork.

One worker does all the pieces of work in turn, since each new process must import torch. If a piece crashes it, or
breaks a limit, another worker starts, and is told the results so far, from which the later pieces follow.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections import Counter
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

_Key = tuple[Path, int, str, int]
"""A piece of work's file, line and name, and how many with those have come before it."""


@dataclass(frozen=True)
class _Begun:
    """The message that a worker has begun a piece of work, to which the limits apply."""

    key: _Key
    empty: Result
    process: int
    """The worker's id. In a virtual environment on Windows, the process that was started is only its launcher."""
    memory: int


@dataclass(frozen=True)
class _Ended:
    """The message that a worker has finished a piece of work."""

    key: _Key
    result: Result


class _Lost(Exception):
    """A worker exited or was killed before it had finished. The message says why."""


def _next_key(result: Result, met: Counter[tuple[Path, int, str]]) -> _Key:
    place = result.file, result.line, result.name
    met[place] += 1
    return *place, met[place]


def run(request: Request, expect: Callable[[int], object]) -> Generator[Result, None, None]:
    """Probe the request's files in a spawned process, and yield the result of each import, module and function."""
    settled: dict[_Key, Result] = {}
    """The results of the pieces that need not run again."""
    shown: dict[_Key, str] = {}
    """The results that have been yielded, each with its failure, if it had one."""
    expected = 0
    with ExitStack() as stack:
        scratch = None if request.allow_writes else stack.enter_context(scratch_folder())
        while True:
            worker, counted, met = _Worker(request, settled, scratch), 0, Counter[tuple[Path, int, str]]()
            try:
                for message in worker.messages():
                    if isinstance(message, int):
                        counted += message
                        expect(max(counted - expected, 0))
                        expected = max(expected, counted)
                    elif isinstance(message, _Ended):
                        if message.result.name or message.result.failure:  # An import that worked is needed again.
                            settled[message.key] = message.result
                    elif (key := _next_key(message, met)) not in shown or message.failure != shown[key]:
                        shown[key] = message.failure
                        yield message
                break
            except _Lost as lost:
                if worker.latest is None or worker.latest.key in settled:
                    raise DevtypesError(f"the probe's worker stopped: {lost}") from None
                settled[worker.latest.key] = replace(worker.latest.empty, failure=str(lost))
            finally:
                worker.end()
        if scratch is not None and request.files:
            scratch.write_to(journal := MemoryJournal())
            yield Result(request.files[0], rows=journal.take())


class _Worker:
    """A process that probes a request, as its parent sees it."""

    def __init__(self, request: Request, settled: dict[_Key, Result], scratch: Scratch | None) -> None:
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

    def messages(self) -> Iterator[Result | _Ended | int]:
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
    task: tuple[int, Request, dict[_Key, Result]] = pickle.load(sys.stdin.buffer)
    (parent, request, settled), met = task, Counter[tuple[Path, int, str]]()
    threading.Thread(target=_exit_with, args=(psutil.Process(parent),), daemon=True).start()
    sys.stdout.flush()
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    pipe.write(_READY)

    def send(message: object) -> None:
        pickle.dump(message, pipe)
        pipe.flush()

    def supervise(empty: Result, work: Callable[[], Result]) -> Result:
        if (key := _next_key(empty, met)) not in settled:
            send(_Begun(key, empty, os.getpid(), psutil.Process().memory_info().rss))
            settled[key] = work()
            send(_Ended(key, settled[key]))
        return settled[key]

    try:
        from devtypes._scenarios.probing import scheduler

        for result in scheduler.run(request, send, supervise):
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
