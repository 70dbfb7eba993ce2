"""Makes sure that an interrupted `devtypes run` leaves no process behind."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

import psutil

from devtypes._runtime.base import environment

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
    doomed: set[psutil.Process] = set()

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
        with environment.inheriting(supervisor=[supervisor, str(folder)]):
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


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _end(processes: set[psutil.Process]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + _GRACE
        while any(_is_running(process.pid) for process in processes) and time.monotonic() < deadline:
            time.sleep(0.05)
