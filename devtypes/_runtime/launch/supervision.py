"""Runs a program as a child that signals reach as if it were this process, and that leaves nothing behind."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import FrameType
from typing import NoReturn

import psutil

from devtypes._containment.scratch import Scratch, scratch_folder
from devtypes._diagnostics.journal import Journal
from devtypes._runtime.base import environment

_GRACE = 3.0
"""Seconds that a process has to end after SIGTERM."""
_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_PASSED_ON = (*_ENDING, "SIGUSR1", "SIGUSR2")


def run(command: Sequence[str], folder: Path, is_contained: bool) -> int:
    """Run a command, and return its status, which is negative for a signal.

    `folder` holds the run's journal, and marks its processes. A contained command writes to a scratch folder.
    """
    if not is_contained:
        return _supervise(command, folder, None)
    with scratch_folder([folder]) as scratch:
        status = _supervise(command, folder, scratch)
        scratch.write_to(Journal(folder))
    return status


def _supervise(command: Sequence[str], folder: Path, scratch: Scratch | None) -> int:
    start = scratch.start if scratch else subprocess.Popen
    if os.name != "posix":
        return _wait_on_windows(start(command), folder, scratch)
    numbers = [
        signal_number
        for name in _PASSED_ON
        if signal.getsignal(signal_number := signal.Signals[name]) is not signal.SIG_IGN
    ]
    doomed: set[psutil.Process] = set()
    children: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        if signal.Signals(number).name in _ENDING:
            # Look now: once a child has died, its own children can no longer be traced to us.
            doomed.update(
                descendant for descendant in psutil.Process().children(recursive=True) if descendant.pid != witness
            )
        line.send(number)
        if not line.recv():
            for child in children:
                child.send_signal(number)

    with _witness(numbers, folder, scratch) as (witness, line):
        handlers = {number: signal.signal(number, pass_on) for number in numbers}
        try:
            children.append(start(command, close_fds=False))
            status = children[0].wait()
            if doomed or scratch:  # A contained process must not outlive its scratch folder.
                _end(doomed | _members(folder, but=witness))
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return status


def _wait_on_windows(child: "subprocess.Popen[bytes]", folder: Path, scratch: Scratch | None) -> int:
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # The console gives Ctrl-C to the program as well.
    try:
        status = child.wait()
        if scratch:
            _end(_members(folder, but=os.getppid()))
        return status
    finally:
        signal.signal(signal.SIGINT, handler)


def die_of(number: int) -> NoReturn:
    """End this process with the signal that killed the program, so that a shell or a scheduler sees the same."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The program's core dump is the one to keep.
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)


@contextmanager
def _witness(numbers: Sequence[int], folder: Path, scratch: Scratch | None) -> Iterator[tuple[int, Connection]]:
    """Fork a helper process in our group that blocks the signals, and yield its pid and a pipe to it.

    It says whether one was sent to the whole group, as Ctrl-C is, and so has reached the program already. If we are
    killed outright, it ends the program.
    """
    ours, theirs = Pipe()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    if not (pid := os.fork()):
        try:
            ours.close()
            while number := theirs.recv():
                theirs.send(number in signal.sigpending() and signal.sigwait([number]))
        except (EOFError, OSError):
            _end(_members(folder, but=os.getpid()))
            shutil.rmtree(folder, ignore_errors=True)
            if scratch:
                shutil.rmtree(scratch.folder, ignore_errors=True)
        finally:
            os._exit(0)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    theirs.close()
    try:
        yield pid, ours
    finally:
        with suppress(OSError), ours:
            ours.send(0)
        os.waitpid(pid, 0)


def _members(folder: Path, but: int) -> set[psutil.Process]:
    """Return the processes whose environment marks them as part of the run in `folder`, including orphans."""
    found = psutil.process_iter(["environ"])
    marked = {
        process for process in found if folder.name in (process.info["environ"] or {}).get(environment.VARIABLE, "")
    }
    return {process for process in marked if process.pid not in (but, os.getpid())}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _end(processes: set[psutil.Process]) -> None:
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                end(process)
        deadline = time.monotonic() + _GRACE
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.05)
