"""Runs work in forked children, and kills a child that exceeds its time or memory limit."""

import os
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

import psutil

from devtypes._containment.scratch import Scratch
from devtypes._runtime.device import gpus
from devtypes._scenarios.probing.limits import too_large, too_slow
from devtypes._scenarios.probing.requests import Limits

_GRACE = 2.0
"""Seconds that a child has to report by itself that its time is up."""
_POLL = 0.1
_Task = TypeVar("_Task")
_Answer = TypeVar("_Answer")


class Lost(Exception):
    """A child exited or was killed before it finished its work. The message says why."""


class Child:
    """A forked process that sends back each thing that `work` yields. With `scratch`, its writes go there."""

    def __init__(self, work: Callable[[], Iterable[object]], limits: Limits, scratch: Scratch | None = None) -> None:
        self.line, theirs = Pipe()
        self._limits = limits
        if gpus.simulated is not None:
            # Or the child would find CUDA unusable, as after a real fork.
            gpus.simulated.in_use.clear()
            gpus.simulated.has_driver_started = False
        parent = os.getpid()
        if not (pid := os.fork()):
            try:
                self.line.close()
                _serve(work, theirs, parent, scratch)
            finally:
                os._exit(0)
        theirs.close()
        self._process = psutil.Process(pid)
        self._status: int | None = None
        self.start_clock()

    def start_clock(self) -> None:
        self._deadline: float | None = time.monotonic() + self._limits.seconds + _GRACE
        self._most_memory = max(self._memory(), psutil.Process().memory_info().rss) + self._limits.memory

    def stop_clock(self) -> None:
        self._deadline = None

    def is_ready(self) -> bool:
        """Return whether `receive` would return or raise at once."""
        return self.line.poll() or self._excess() is not None or self._has_ended()

    def receive(self) -> Any:
        while not self.is_ready():
            self.line.poll(_POLL)
        with suppress(EOFError, OSError):
            if self.line.poll():
                return self.line.recv()
        excess = self._excess()
        deadline = time.monotonic() + _GRACE  # Its pipe closes a moment before it has a status.
        while excess is None and not self._has_ended() and time.monotonic() < deadline:
            time.sleep(0.005)
        if (status := self.end()) < 0:
            raise Lost(excess or f"its process was killed by signal {-status} ({signal.strsignal(-status)})")
        raise Lost(f"its process exited with status {status}")

    def end(self) -> int:
        """Kill the child and all that it has started, and return its exit status."""
        if self._status is None:
            with suppress(psutil.Error):
                for descendant in self._process.children(recursive=True):
                    with suppress(psutil.Error):
                        descendant.kill()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(psutil.Error):
                self._process.kill()
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._process.pid, 0)[1])
            self.line.close()
        return self._status

    def _has_ended(self) -> bool:
        return bool(self._process.status() == psutil.STATUS_ZOMBIE)

    def _memory(self) -> int:
        with suppress(psutil.Error):
            return int(self._process.memory_info().rss)
        return 0

    def _excess(self) -> str | None:
        if self._deadline is None:
            return None
        if time.monotonic() > self._deadline:
            return too_slow(self._limits)
        return too_large(self._limits) if self._memory() > self._most_memory else None


def _serve(work: Callable[[], Iterable[object]], line: Connection, parent: int, scratch: Scratch | None) -> None:
    """Run `work` in the forked child and send back what it yields. End its process group if the parent dies."""

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.killpg(0, signal.SIGKILL)

    os.setsid()
    try:
        if scratch is not None:
            scratch.confine()
            scratch.join()
        threading.Thread(target=follow_parent, daemon=True).start()
        for answer in work():
            line.send(answer)
    except Exception:
        traceback.print_exc()
        os._exit(1)


def map_in_children(
    tasks: Iterable[_Task], work: Callable[[_Task], _Answer], jobs: int, limits: Limits
) -> Iterator[tuple[_Task, _Answer | Lost]]:
    """Do each task in a child of its own, `jobs` at once, and yield it with its answer as soon as that comes."""
    waiting, running = deque(tasks), dict[Child, _Task]()
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                task = waiting.popleft()
                running[Child(lambda: [work(task)], limits)] = task  # noqa: B023  # It is called at once.
            wait([child.line for child in running], _POLL)
            for child in list(filter(Child.is_ready, running)):
                try:
                    answer = child.receive()
                except Lost as lost:
                    answer = lost
                child.end()
                yield running.pop(child), answer
    finally:
        for child in running:
            child.end()
