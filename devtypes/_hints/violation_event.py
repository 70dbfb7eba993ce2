"""Wraps a call's contract violation as an event for `emit`, which turns it into an exception or a finding."""

import linecache
import os
import sys
from types import FrameType

from devtypes._core import codes
from devtypes._core.errors import DeviceMismatchError, FrameworkMismatchError
from devtypes._diagnostics.finding import Finding, Related
from devtypes._hints.beartype_internals import is_generated
from devtypes._hints.violations import Violation, WrongDevice, origin_of, quoted

# What may stand between a caller and a check, such as `Module.__call__`.
_INTERMEDIATE_PACKAGES = ("devtypes", "torch", "beartype", "jaxtyping", "typing", "abc", "contextlib", "dataclasses")


class ViolationEvent:
    """A contract violation in one function's call, which can be turned into an exception or a finding.

    `kind` replaces the violation's own class of exception, and `arguments` follow the message into it.
    """

    def __init__(self, function: str, violation: Violation, kind: type[Exception] | None = None, *arguments: object):
        self._function, self._violation, self._kind, self._arguments = function, violation, kind, arguments
        self.can_go_on = violation.error in (DeviceMismatchError, FrameworkMismatchError)

    def exception(self) -> Exception:
        return (self._kind or self._violation.error)(self._text(), *self._arguments)

    def finding(self) -> Finding:
        """Return the violation as a finding, on the line that chose the wrong device, or else on the caller's line.

        Call this while the checked call is still on the stack.
        """
        violation, caller = self._violation, _caller()
        file, line, scope = caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_qualname
        related = []
        if isinstance(violation, WrongDevice):
            if (origin := _origin_line(violation.use.value)) and origin != (file, line):
                related.append(Related(file, line, f"{self._function}() is given it here"))
                (file, line), scope = origin, ""
            if violation.first and (origin := _origin_line(violation.first.value)):
                related.append(Related(*origin, f"{quoted(violation.first.path)} got its device here"))
        message, *notes = self._text().split("\n  ")
        related += [Related(file, line, note.removeprefix("fix: ")) for note in notes if note.startswith("fix: ")]
        code = codes.FRAMEWORK_MISMATCH if violation.error is FrameworkMismatchError else codes.MISMATCH
        text = linecache.getline(file, line).rstrip()
        span = (line, len(text) - len(text.lstrip()) + 1, line, len(text) + 1)
        scope = scope.replace(".<locals>", "").removeprefix("<module>")
        return Finding(file, *span, code.name, message, tuple(related), scope, confidence="seen")

    def _text(self) -> str:
        return f"{self._function}(): {self._violation.message()}"


def _caller() -> FrameType:
    """Return the innermost frame of the user's program above the check. A listener's own frames are below `emit`."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") != "devtypes._diagnostics.emit":
        frame = frame.f_back
    while frame.f_back and (
        frame.f_globals.get("__name__", "").partition(".")[0] in _INTERMEDIATE_PACKAGES
        or frame.f_code.co_filename.startswith("<devchecked ")
        or is_generated(frame.f_code)
    ):
        frame = frame.f_back
    return frame


def _origin_line(value: object) -> tuple[str, int] | None:
    file, _, line = (origin_of(value) or "").rpartition(":")
    return (file if file.startswith("<") else os.path.abspath(file), int(line)) if file else None
