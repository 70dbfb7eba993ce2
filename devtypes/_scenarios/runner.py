"""Runs calls in a scenario, for both tests and the probe, and keeps the exceptions that they raise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from devtypes._scenarios.scenario import Use
from devtypes._scenarios.subject import Subject

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class CallError:
    """An exception that escaped from a call into the project, with that call and its latest device fault."""

    error: BaseException
    subject: Subject
    last_fault: Exception | None
    """The error of the latest device fault in the same call, if there was one."""

    @property
    def follows_fault(self) -> bool:
        """Whether a device fault came first in the same call, of which this may be a mere consequence."""
        return self.last_fault is not None

    @property
    def is_fault(self) -> bool:
        """Whether this is a device fault itself, past which the simulator could not go on."""
        return self.error is self.last_fault


class Runner:
    """Runs one call at a time with its values on the devices that a scenario asks for, and keeps its exceptions."""

    def __init__(self, use: Use) -> None:
        self.use = use
        self.subject: Subject | None = None
        """The one that is running."""
        self.errors: list[CallError] = []
        self._last_fault: Exception | None = None

    def run(self, subject: Subject, call: Callable[[], _Result]) -> _Result | None:
        """Set up a call's devices, make it, and return the result. If either raises, keep the error and return None."""
        escaped = None
        try:
            self.begin(subject)
            return call()
        except (Exception, SystemExit) as error:
            escaped = error
            return None
        finally:
            self.end(subject, escaped)

    def begin(self, subject: Subject) -> None:
        """Put a call's values on the scenario's devices, before someone else makes the call. `end` must follow."""
        self.subject, self._last_fault = subject, None
        subject.left_on_cpu = frozenset(name for function, name in self.use.left_on_cpu if function == subject.name)
        self.use.scenario.arrange(subject, self.use)

    def note_fault(self, error: Exception) -> None:
        """Remember that the running call has met a device fault."""
        self._last_fault = error

    def end(self, subject: Subject, error: BaseException | None) -> None:
        """Undo the device setup that `begin` made for a call, and keep the exception that ended it, if one did."""
        self.subject = None
        subject.undo.close()
        if isinstance(error, Exception | SystemExit):
            self.errors.append(CallError(error, subject, self._last_fault))
        self._last_fault = None
