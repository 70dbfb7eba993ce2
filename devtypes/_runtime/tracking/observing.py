"""Records the devices of the arguments and results of the project's functions, for `devtypes annotate --from`."""

import inspect
import itertools
import os
import sys
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType
from typing import Any

import torch

from devtypes._core.private_names import BUFFERS, MODULES, PARAMETERS
from devtypes._diagnostics.journal import Journal
from devtypes._diagnostics.observed_calls import MIXED, OBJECT, STATE, ObservedCall, ObservedValue
from devtypes._runtime.base import internals
from devtypes._runtime.tracking import frames, placement

_FIRST_CALLS = 200
_THEN_EVERY = 50
"""After a function's first calls, only one in this many is looked at."""
_MAX_ITEMS = 64
_LONGEST_TUPLE = 8
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class CallObserver:
    """Records the types and devices of the arguments and results of traced calls, writing each distinct call once."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._counts: Counter[tuple[str, int]] = Counter()
        self._running: dict[FrameType, list[ObservedValue]] = {}
        self._written: set[ObservedCall] = set()

    def start(self, frame: FrameType) -> bool:
        """Note the arguments of a call that begins, and return whether its end is of interest."""
        code = frame.f_code
        if (
            code.co_flags & _SUSPENDS
            or not code.co_flags & inspect.CO_OPTIMIZED
            or "<" in code.co_qualname + code.co_filename[:1]
        ):
            return False
        key = (code.co_filename, code.co_firstlineno)
        self._counts[key] += 1
        if self._counts[key] > _FIRST_CALLS and self._counts[key] % _THEN_EVERY:
            return False
        variables = frame.f_locals
        names = [name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if name in variables]
        with _quietly():
            values = [_observed(name, variables[name]) for name in names]
            if names[:1] == ["self"] and code.co_name != "__init__":
                values += _of_object(variables["self"])
            self._running[frame] = values
        return frame in self._running

    def finish(self, frame: FrameType, result: object) -> None:
        """Note the result of a call, and record the call."""
        if (values := self._running.pop(frame, None)) is not None:
            members = result if type(result) is tuple and len(result) <= _LONGEST_TUPLE else ()
            with _quietly():
                values.append(_observed("return", result))
                values += [_observed(f"return.{position}", member) for position, member in enumerate(members)]
                self._write(frame.f_code, values)

    def abandon(self, frame: FrameType) -> None:
        """Record a call that has raised, with its arguments' types only, since their devices may be why it failed."""
        if (values := self._running.pop(frame, None)) is not None:
            self._write(frame.f_code, [ObservedValue(value.name, value.kind) for value in values])

    def _write(self, code: CodeType, values: list[ObservedValue]) -> None:
        call = ObservedCall(os.path.abspath(code.co_filename), code.co_qualname, tuple(values))
        if call not in self._written:
            self._written.add(call)
            self._journal.add_call(call)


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


def _observed(name: str, value: object) -> ObservedValue:
    kind = type(value)  # `isinstance` would run the code of a proxy or a mock.
    if value is None:
        return ObservedValue(name, "none")
    if issubclass(kind, torch.Tensor):
        return ObservedValue(name, "tensor", _common_device([value]))
    if kind is torch.device or (kind is str and str(value).partition(":")[0] in ("cpu", "cuda", "mps")):
        return ObservedValue(name, "device", _name_of(value))
    tensors = list(_tensors_in(value, depth=3, into_objects=False))
    return ObservedValue(name, "tensors", _common_device(tensors)) if tensors else ObservedValue(name, "other")


def _of_object(owner: Any) -> list[ObservedValue]:
    """Return an object's device: its `device` attribute, a module's first parameter or buffer, or its tensors' device.

    The list has one entry, or none if the device is unknown.
    """
    declared = _observed(OBJECT, _attributes(owner).get("device"))
    if declared.kind == "device":
        return [declared]
    if issubclass(type(owner), torch.nn.Module):
        first = next(_registered(owner, PARAMETERS), None)
        first = next(_registered(owner, BUFFERS), None) if first is None else first
        return [] if first is None else [_observed(OBJECT, first)]
    if hasattr(type(owner), "device"):
        return []  # Reading a property would run the user's code.
    tensors = list(_tensors_in(owner, depth=3, into_objects=True))
    return [ObservedValue(STATE, "tensors", _common_device(tensors))] if tensors else []


def _registered(module: Any, store: str, depth: int = 32) -> Iterator[torch.Tensor]:
    """Yield a module's parameters or buffers, without calling a method that its class may override."""
    yield from (tensor for tensor in _attributes(module).get(store, {}).values() if tensor is not None)
    for child in _attributes(module).get(MODULES, {}).values() if depth else ():
        yield from _registered(child, store, depth - 1)


def _attributes(owner: object) -> dict[str, Any]:
    try:
        attributes: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}
    return attributes


def _tensors_in(value: Any, depth: int, into_objects: bool) -> Iterator[torch.Tensor]:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield value
        return
    if issubclass(kind, (list, tuple, deque)):
        items = value
    elif issubclass(kind, dict):
        items = dict.values(value)
    else:
        items = _attributes(value).values() if into_objects and not issubclass(kind, type) else ()
    for item in itertools.islice(items, _MAX_ITEMS if depth else 0):
        yield from _tensors_in(item, depth - 1, into_objects)


def _common_device(tensors: list[Any]) -> str:
    names = {
        _name_of(tensor.device if (place := placement.recorded(tensor)) is None else place.device) for tensor in tensors
    }
    return names.pop() if len(names) == 1 else MIXED


def _name_of(device: object) -> str:
    """Return a device's name, with index 0 for a GPU that has none."""
    kind, _, index = str(device).partition(":")
    if kind in ("cpu", "meta"):
        return kind
    return f"{kind}:{index or 0}"
