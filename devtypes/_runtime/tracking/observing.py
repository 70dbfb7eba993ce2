"""Records the devices of the arguments and results of the project's functions, for `devtypes annotate --from`."""

import inspect
import os
import sys
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NamedTuple

import torch

from devtypes._diagnostics.journal import Journal
from devtypes._diagnostics.observed_calls import CALL, ObservedCall, ObservedValue
from devtypes._runtime.base import internals, mode
from devtypes._runtime.tracking import describing, frames

_FIRST_CALLS = 20
_THEN_EVERY = 50
"""After the first calls of a function from one line, only one in this many is looked at."""
_LONGEST_TUPLE = 8
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Running(NamedTuple):
    """What was noted of a call as it began."""

    values: list[ObservedValue]
    batches: list[ObservedCall]
    """The fields of the batches among its arguments."""
    owner: object
    """The `self` of a method, or None."""
    is_watched: bool
    """Whether its torch calls are intercepted. If not, a tensor that it makes has no simulated device."""


class CallObserver:
    """Records the types and devices of the arguments and results of traced calls, writing each distinct call once."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._counts: Counter[Hashable] = Counter()
        self._seen_in_test: set[Hashable] = set()
        self._running: dict[FrameType, _Running] = {}
        self._written: set[ObservedCall] = set()

    def begin_test(self) -> None:
        """Look at the next call of each function, however often it has run, since another test passes other things."""
        self._seen_in_test.clear()

    def start(self, frame: FrameType) -> bool:
        """Note the arguments of a call that begins, and return whether its end is of interest."""
        code = frame.f_code
        is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & _SUSPENDS
        if not is_function or "<" in code.co_qualname + code.co_filename[:1] or not self._is_sampled(frame):
            return False
        variables = frame.f_locals
        names = [name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if name in variables]
        owner = variables[names.pop(0)] if names[:1] == ["self"] else None
        is_watched = mode.is_on()
        with _quietly():
            values = [describing.describe(name, variables[name]) for name in names]
            if owner is not None and code.co_name != "__init__":
                values += describing.own_device(owner)
            batches = [fields for name in names for fields in describing.batches_in(variables[name])]
            self._running[frame] = _Running(values, batches, owner, is_watched)
        return frame in self._running

    def _is_sampled(self, frame: FrameType) -> bool:
        function, caller = (frame.f_code.co_filename, frame.f_code.co_firstlineno), frame.f_back
        site = (function, caller and caller.f_code.co_name, caller and caller.f_lasti)
        self._counts[site] += 1
        is_first = function not in self._seen_in_test
        self._seen_in_test.add(function)
        return is_first or self._counts[site] <= _FIRST_CALLS or not self._counts[site] % _THEN_EVERY

    def finish(self, frame: FrameType, result: object) -> None:
        """Note the result of a call, and record the call and the fields of the objects in it."""
        if (running := self._running.pop(frame, None)) is None:
            return
        members = result if type(result) is tuple and len(result) <= _LONGEST_TUPLE else ()
        with _quietly():
            values = [*running.values, describing.describe("return", result)]
            values += [describing.describe(f"return.{position}", member) for position, member in enumerate(members)]
            self._write_call(frame, values if running.is_watched else _without_devices(values))
            if not running.is_watched:
                return
            around = ObservedValue(CALL, "tensors", describing.common_device(value.device for value in values))
            for batch in (*running.batches, *describing.batches_in(result)):
                self._write(batch._replace(values=(*batch.values, around)))
            for fields in describing.fields_of(running.owner):
                self._write(fields)

    def abandon(self, frame: FrameType) -> None:
        """Record a call that has raised, with its arguments' types only, since their devices may be why it failed."""
        if (running := self._running.pop(frame, None)) is not None:
            self._write_call(frame, _without_devices(running.values))

    def _write_call(self, frame: FrameType, values: list[ObservedValue]) -> None:
        self._write(ObservedCall(os.path.abspath(frame.f_code.co_filename), frame.f_code.co_qualname, tuple(values)))

    def _write(self, call: ObservedCall) -> None:
        if call not in self._written:
            self._written.add(call)
            self._journal.add_call(call)


def _without_devices(values: list[ObservedValue]) -> list[ObservedValue]:
    return [ObservedValue(value.name, value.kind) for value in values]


@contextmanager
def tracing(observer: CallObserver) -> Iterator[None]:
    """Tell `observer` of this thread's calls of the user's functions, unless a debugger or a coverage tool traces."""
    raising: set[FrameType] = set()

    def on_call(frame: FrameType, event: str, _: object) -> Any:
        if (
            frames.owner_of(frame) is not frames.Owner.USER
            or torch.compiler.is_compiling()
            or not observer.start(frame)
        ):
            return None
        frame.f_trace_lines = False
        return on_event

    def on_event(frame: FrameType, event: str, value: object) -> Any:
        if event == "exception":
            raising.add(frame)
        elif event == "return":
            if value is None and frame in raising:
                observer.abandon(frame)
            else:
                observer.finish(frame, value)
            raising.discard(frame)
        return on_event

    if sys.gettrace() is None:
        sys.settrace(on_call)
    try:
        yield
    finally:
        if sys.gettrace() is on_call:
            sys.settrace(None)


@contextmanager
def _quietly() -> Iterator[None]:
    """Suppress exceptions and the interception of torch calls during the block, for inspecting a program's values.

    A value that cannot be read loses a record, and must not fail the program.
    """
    with suppress(Exception), internals.unwatched():
        yield
