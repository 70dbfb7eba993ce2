"""What a rewritten function calls on its way in and out. Only the outermost call does more than look."""

import sys
from threading import get_ident
from types import FrameType
from typing import Any, Protocol

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class Keeper(Protocol):
    thread: int
    """The one that runs the tests. Another might stay in a call for good, and so keep the gate shut."""

    def miss(self, frame: FrameType) -> None: ...

    def begin(self, frame: FrameType) -> bool:
        """Whether it has taken the call up, and so must hear of its end."""

    def hand_back(self, result: Any) -> Any: ...

    def end(self) -> None: ...


class Gate:
    """The body of each function runs in `with gate:`."""

    __slots__ = ("frame", "keeper")

    def __init__(self) -> None:
        self.keeper: Keeper | None = None
        self.frame: FrameType | None = None
        """That of the outermost call."""

    def __enter__(self) -> None:
        if self.keeper is not None and self.frame is None:
            self._open(self.keeper, sys._getframe(1))

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if self.frame is not None and self.frame is sys._getframe(1):
            self._close()

    def returned(self, value: Any) -> Any:
        if self.frame is not None and self.frame is sys._getframe(1) and self.keeper is not None:
            return self.keeper.hand_back(value)
        return value

    def yielded(self, value: Any) -> Any:
        """While a generator is suspended, the test has its turn."""
        if self.frame is sys._getframe(1) and self.keeper is not None:
            value = self.keeper.hand_back(value)
            self._close()
        return value

    def resumed(self, value: Any) -> Any:
        if self.keeper is not None and self.frame is None:
            self._open(self.keeper, sys._getframe(1))
        return value

    def _open(self, keeper: Keeper, frame: FrameType) -> None:
        if get_ident() != keeper.thread:
            return keeper.miss(frame)
        self.frame, is_taken = frame, False
        try:
            is_taken = keeper.begin(frame)
        finally:
            if not is_taken:
                self.frame = None

    def _close(self) -> None:
        try:
            if self.keeper is not None:
                self.keeper.end()
        finally:
            self.frame = None

    def __reduce__(self) -> str:
        """cloudpickle takes along the globals of a function that it sends by value."""
        return "gate"


gate = Gate()
