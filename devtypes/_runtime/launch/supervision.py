"""Makes sure that an interrupted `devtypes run` leaves no process behind."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from devtypes._runtime.launch import children

_GRACE = 3.0
"""Seconds that a child has to end after SIGTERM."""
_POLL = 0.25


class Terminated(SystemExit):
    """Unwinds the program on a signal that would otherwise end it on the spot."""


@contextmanager
def supervising(folder: Path) -> Iterator[None]:
    """End every descendant if the block is interrupted. `folder` must exist until just after the block."""
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    supervisor = os.getpid()
    doomed: set[int] = set()

    def interrupt(number: int, frame: FrameType | None) -> None:
        if os.getpid() == supervisor:
            # Look now: once a child has died, its own children can no longer be traced to us.
            doomed.update(_descendants())
        elif number != signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        raise KeyboardInterrupt if number == signal.SIGINT else Terminated(128 + number)

    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is not signal.SIG_IGN]
    handlers = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        with children.inheriting(supervisor=[supervisor, str(folder)]):
            yield
    except KeyboardInterrupt:
        doomed.update(_descendants())
        raise
    finally:
        if doomed and os.getpid() == supervisor:
            _end(doomed | _descendants())
        for number, handler in handlers.items():
            signal.signal(number, handler)


def follow(supervisor: int, folder: str) -> None:
    """End this child if the supervisor is killed outright, which leaves its folder behind."""

    def watch() -> None:
        while os.path.isdir(folder):
            if not _is_running(supervisor) and os.path.isdir(folder):
                _end(_descendants())
                os._exit(128 + signal.SIGTERM)
            time.sleep(_POLL)

    threading.Thread(target=watch, name="devtypes-supervision", daemon=True).start()


def _parents() -> dict[int, int]:
    """The parent of every live process."""
    if not os.path.exists("/proc/self/stat"):
        listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,stat="], capture_output=True, text=True, check=False)
        rows = [line.split() for line in listing.stdout.splitlines()]
        return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}
    found = {int(name): _parent_in_proc(int(name)) for name in os.listdir("/proc") if name.isdecimal()}
    return {pid: parent for pid, parent in found.items() if parent is not None}


def _parent_in_proc(pid: int) -> int | None:
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state == b"Z" else int(parent)


def _is_running(pid: int) -> bool:
    return _parent_in_proc(pid) is not None if os.path.exists("/proc/self/stat") else pid in _parents()


def _descendants() -> set[int]:
    parents, found = _parents(), {os.getpid()}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {os.getpid()}


def _end(processes: set[int]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in filter(_is_running, processes):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
        deadline = time.monotonic() + _GRACE
        while any(map(_is_running, processes)) and time.monotonic() < deadline:
            time.sleep(0.05)
