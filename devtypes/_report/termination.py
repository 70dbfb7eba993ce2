"""Let a command report what it has found when a signal such as a CI job's SIGTERM ends it."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

_ENDING = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SECONDS_FOR_REPEATS = 0.2
"""How long further signals count as the same one. `timeout` signals its command, and then the command's group."""


class Terminated(KeyboardInterrupt):
    """A signal has asked the process to end. Code that lets Ctrl-C through lets this through too."""

    def __init__(self, number: signal.Signals) -> None:
        super().__init__(number.name)
        self.number = number


class _Handler:
    def __init__(self, callback: Callable[[signal.Signals], None]) -> None:
        self._callback, self._is_ending = callback, False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A library that handles the signal itself, as Lightning does, may call the handler that it has replaced.
        is_current = signal.getsignal(number) is self
        if is_current and not self._is_ending:
            self._is_ending = True
            time.sleep(_SECONDS_FOR_REPEATS)
            _restore_defaults()  # A later signal then ends the process at once.
            self._callback(signal.Signals(number))


@contextmanager
def on_termination(callback: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Call `callback` in place of dying of SIGTERM or SIGHUP. Forked children, and other handlers, are left alone."""
    if threading.current_thread() is threading.main_thread():
        for number in _ENDING:
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, _Handler(callback))
    try:
        yield
    finally:
        _restore_defaults()


def interrupt(number: signal.Signals) -> NoReturn:
    """Raise Terminated. It is a callback for `on_termination`."""
    raise Terminated(number)


def die_of(number: signal.Signals) -> NoReturn:
    """End this process as the signal would have, so that a shell or a scheduler sees the same."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container does not die of a signal that it has no handler for.


def _restore_defaults() -> None:
    for number in _ENDING:
        if isinstance(signal.getsignal(number), _Handler):
            signal.signal(number, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_defaults)
