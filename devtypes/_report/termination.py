"""Let a command report what it has found when a signal such as a CI job's SIGTERM ends it."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

_ENDING = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Terminated(KeyboardInterrupt):
    """A signal has asked the process to end. Code that lets Ctrl-C through lets this through too."""

    def __init__(self, number: signal.Signals) -> None:
        super().__init__(number.name)
        self.number = number


class _Handler:
    def __init__(self, callback: Callable[[signal.Signals], None]) -> None:
        self._callback = callback

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A library that handles the signal itself, as Lightning does, may call the handler that it has replaced.
        is_current = signal.getsignal(number) is self
        if is_current:
            _restore_defaults()  # A second signal then ends the process at once.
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
