"""Intercepts the outermost call into the project, with a context manager (the gate) around every function body."""

import sys
from threading import get_ident
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from devtypes._runtime.tracking.observing import CallObserver

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class CallHandler(Protocol):
    """The interface of the object that is told when each outermost call into the project begins and ends."""

    thread: int
    """The thread that runs the tests. Another might stay in a call for good, and so keep the gate shut."""

    def skip_other_thread(self, frame: FrameType) -> None:
        """Record a call that is made outside the tests' thread, and so is left alone."""

    def begin(self, frame: FrameType) -> bool:
        """Handle the start of an outermost call, and return whether `end` must be called for it."""

    def hand_back(self, result: Any) -> Any:
        """Return the value that the caller gets in place of the call's result."""

    def end(self, error: BaseException | None) -> None:
        """Handle the end of the outermost call. `error` is the exception that ended it, if any."""


class Gate:
    """The context manager around the body of each of the project's functions."""

    __slots__ = ("branches", "frame", "handler", "observer", "take")

    def __init__(self) -> None:
        self.handler: CallHandler | None = None
        self.observer: CallObserver | None = None
        """Is told of every call, and not only of the outermost, if the run's results are to be saved."""
        self.frame: FrameType | None = None
        """The frame of the outermost call."""
        self.branches: set[int] = set()
        """The numbers of the branches that were taken since the outermost call began."""
        self.take = self.branches.add
        """Each branch of the project's functions begins with a call of this."""

    def __enter__(self) -> None:
        if self.handler is not None and self.frame is None:
            self._open(self.handler, sys._getframe(1))
        if self.observer is not None and self.frame is not None:
            self.observer.start(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.observer is not None and error is not None:
            self.observer.abandon(sys._getframe(1))
        elif self.observer is not None:
            self.observer.finish(sys._getframe(1), None)
        if self.frame is not None and self.frame is sys._getframe(1):
            self._close(error)

    def returned(self, value: Any) -> Any:
        """Return the value of a `return` statement, as the caller is to see it."""
        if self.observer is not None:
            self.observer.finish(sys._getframe(1), value)
        if self.frame is not None and self.frame is sys._getframe(1) and self.handler is not None:
            return self.handler.hand_back(value)
        return value

    def yielded(self, value: Any) -> Any:
        """Return the value of a `yield`, and end the call, since the test runs while a generator is suspended."""
        if self.frame is sys._getframe(1) and self.handler is not None:
            value = self.handler.hand_back(value)
            self._close(None)
        return value

    def resumed(self, value: Any) -> Any:
        """Begin a new call as a generator goes on, and return the value that was sent to it."""
        if self.handler is not None and self.frame is None:
            self._open(self.handler, sys._getframe(1))
        return value

    def _open(self, handler: CallHandler, frame: FrameType) -> None:
        if get_ident() != handler.thread:
            handler.skip_other_thread(frame)
            return
        self.frame, is_taken = frame, False
        try:
            is_taken = handler.begin(frame)
        finally:
            if not is_taken:
                self.frame = None

    def _close(self, error: BaseException | None) -> None:
        try:
            if self.handler is not None:
                self.handler.end(error)
        finally:
            self.frame = None

    def __reduce__(self) -> str:
        """Pickle the gate by name. cloudpickle takes along the globals of a function that it sends by value."""
        return "gate"


gate = Gate()
