"""Limits the time and memory of probed code, and silences its output, from inside its own process."""

import gc
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from types import FrameType

import psutil

from devtypes._core.hardware import format_size
from devtypes._scenarios.probing.requests import Limits

_NO_MEMORY = ("can't allocate memory", "DefaultCPUAllocator: not enough memory")
"""What torch says on Linux and macOS, and on Windows."""
_FOR_THE_REPORT = 2.0
"""The seconds of CPU time that are kept for writing the report."""
_MEMORY_FOR_THE_REPORT = 256 << 20
_WORTH_COLLECTING = 128 << 20


class OutOfTime(BaseException):
    """Probed code ran past a time limit. This is no `Exception`, so that the code does not catch it."""


def too_slow(limits: Limits) -> str:
    return f"it took more than {limits.seconds:g} s (see --timeout)"


def too_large(limits: Limits) -> str:
    return f"it needs more than {format_size(limits.memory)} of memory (see --memory-limit)"


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error) for text in _NO_MEMORY)
    )


@contextmanager
def enforced(limits: Limits, left: int) -> Iterator[None]:
    """Apply the limits inside this block. `left` counts this process's remaining pieces of work, with this one."""
    with ExitStack() as stack:
        stack.enter_context(_silenced())
        if os.name == "posix":
            stack.enter_context(_memory(limits.memory))
            stack.enter_context(_timer(signal.ITIMER_REAL, signal.SIGALRM, limits.seconds, too_slow(limits)))
            if (share := _share_of_cpu(left)) is not None:
                reason = 'it took more than its share of the CPU time that "ulimit -t" allows'
                stack.enter_context(_timer(signal.ITIMER_PROF, signal.SIGPROF, share, reason))
        elif sys.platform == "win32":
            stack.enter_context(_thread_timer(signal.SIGBREAK, limits.seconds, too_slow(limits)))
        yield


@contextmanager
def _silenced() -> Iterator[None]:
    with ExitStack() as stack:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        nowhere = os.open(os.devnull, os.O_RDWR)
        stack.callback(os.close, nowhere)
        for descriptor in (0, 1, 2):
            stack.callback(os.close, saved := os.dup(descriptor))
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(nowhere, descriptor)
        # A logger that is made now keeps this stream, so it is never closed.
        stream = open(1, "w", encoding="utf-8", errors="replace", buffering=1, closefd=False)  # noqa: SIM115
        stack.callback(lambda: None if stream.closed else stream.flush())
        for context in (redirect_stdout(stream), redirect_stderr(stream), warnings.catch_warnings(action="ignore")):
            stack.enter_context(context)
        yield


@contextmanager
def _memory(allowance: int) -> Iterator[None]:
    import resource

    usage, before = psutil.Process().memory_info(), resource.getrlimit(resource.RLIMIT_DATA)
    wanted = getattr(usage, "data", usage.vms) + allowance
    ceiling = sys.maxsize if before[0] == resource.RLIM_INFINITY else before[0] - _MEMORY_FOR_THE_REPORT
    resource.setrlimit(resource.RLIMIT_DATA, (min(wanted, ceiling), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
        if psutil.Process().memory_info().vms > usage.vms + _WORTH_COLLECTING:
            gc.collect()  # A large model that a cycle holds would leave no room for the next piece of work.


def _share_of_cpu(left: int) -> float | None:
    """Return the CPU seconds that one piece of work may take under `ulimit -t`, which would kill the process."""
    import resource

    if (limit := resource.getrlimit(resource.RLIMIT_CPU)[0]) == resource.RLIM_INFINITY:
        return None
    return max((limit - time.process_time() - _FOR_THE_REPORT) / min(left, 4), 1e-3)


@contextmanager
def _timer(clock: int, number: int, seconds: float, reason: str) -> Iterator[None]:
    def interrupt(number: int, frame: FrameType | None) -> None:
        raise OutOfTime(reason)

    handler = signal.signal(number, interrupt)
    signal.setitimer(clock, seconds, 1)  # Again each second, for code with a bare `except`.
    try:
        yield
    finally:
        signal.setitimer(clock, 0)
        signal.signal(number, handler)


@contextmanager
def _thread_timer(number: int, seconds: float, reason: str) -> Iterator[None]:
    """Raise `OutOfTime` in the block after `seconds`, from a thread, since Windows has no timers that send signals."""
    has_ended = threading.Event()

    def interrupt(number: int, frame: FrameType | None) -> None:
        if not has_ended.is_set():
            raise OutOfTime(reason)

    def ring() -> None:
        wait = seconds
        while not has_ended.wait(wait):
            signal.raise_signal(number)
            wait = 1

    handler, thread = signal.signal(number, interrupt), threading.Thread(target=ring, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        signal.signal(number, handler)
