"""Defines `emit`, through which every run-time fault is raised, warned about or recorded."""

import traceback
import warnings
from collections.abc import Callable
from typing import Any, Protocol

from devtypes._core.errors import StrictWarning
from devtypes._diagnostics.finding import Finding

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class Event(Protocol):
    """A fault at run time, as data. It may recur a million times, so its texts are made only on request."""

    @property
    def can_go_on(self) -> bool:
        """Return whether the code that emits the event can continue if nothing is raised."""

    def exception(self) -> Exception:
        """Return what the program is to see. A `Warning` is issued at the finding's line; anything else is raised."""

    def finding(self) -> Finding:
        """Return this run-time fault as a finding for the report."""


listener: Callable[[Event], bool] | None = None
"""Hears each event while a watched run records them, and says whether the program is to be spared it."""


def emit(event: Event, registry: dict[Any, Any] | None = None) -> None:
    """Raise the event's exception or issue its warning, unless the listener takes it.

    With a `registry`, Python's default filter shows each warning once.
    """
    if listener is not None and listener(event) and event.can_go_on:
        return
    exception = event.exception()
    if not isinstance(exception, Warning):
        raise exception
    finding = event.finding()
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_filename == finding.file)
    module = next((frame.f_globals.get("__name__") for frame in frames), None)  # Warning filters may name it.
    try:
        warnings.warn_explicit(exception, type(exception), finding.file, finding.line, module or finding.file, registry)
    except StrictWarning:
        # What is only to be logged fails nothing, unless a filter asks for that by this class's name.
        if any(action == "error" and category is StrictWarning for action, _, category, *_ in warnings.filters):
            raise
        warnings.showwarning(exception, StrictWarning, finding.file, finding.line)
