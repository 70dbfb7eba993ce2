"""Records how tests build the project's objects and call its functions, for the probe to start from.

An object is kept as the call that built it, so that the probe can build it anew on any device.
"""

import dis
import enum
import inspect
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import torch

from devtypes._runtime.base import internals
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.objects import tensors_and_modules_in
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.examples import store
from devtypes._scenarios.probing.examples.encoding import NotPortable
from devtypes._scenarios.probing.examples.store import Arguments, Row
from devtypes._scenarios.probing.values import Value

_MOST_EVENTS = 150_000
"""How many calls of any Python function one test is watched for. The rest of a long test runs at full speed."""
_MOST_LOOKS = 8
"""How many calls of one function on one class are looked at in each test."""
_MOST_CALLS, _MOST_CONSTRUCTIONS = 6, 16
"""How many calls of one function, and of one constructor, are kept. Each has a feature that the earlier ones lack."""
_MOST_ITEMS, _DEEPEST = 32, 4
_MOST_NUMBERS, _MOST_ELEMENTS = 1024, 1 << 20
_BUILDABLE = ("torch.nn.modules.", "torch.distributions.", "torch.utils.data.")
"""The parts of torch whose objects are also kept as the calls that built them."""


class _Call(NamedTuple):
    """A call that has begun: the class of its `self`, its arguments as JSON data, and their features."""

    kind: type | None
    row: Row
    features: set[values.Feature]


class ExampleRecorder:
    """Watches the calls that some tests make, and hands each new kind of call that returns to `keep`."""

    def __init__(self, project_files: Container[str], keep: Callable[[Row], object]) -> None:
        self._files, self._keep = project_files, keep
        self._codes: dict[int, CodeType] = {}
        """Every function that has been met, by its id, since hashing a code object is slow."""
        self._of_interest: set[int] = set()
        self._built: dict[int, tuple[weakref.ref[Any], values.Instance]] = {}
        """How each living object was built, by its id."""
        self._looks: Counter[tuple[CodeType, type | None]] = Counter()
        self._kept: Counter[tuple[CodeType, type | None]] = Counter()
        self._features: dict[tuple[CodeType, type | None], set[values.Feature]] = {}
        self._events_left = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record the calls that this thread makes in the block."""
        before, self._events_left = sys.gettrace(), _MOST_EVENTS
        self._looks.clear()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        self._events_left -= 1
        if self._events_left < 0:
            sys.settrace(None)
        code = frame.f_code
        if (key := id(code)) not in self._codes:
            self._codes[key] = code
            is_function = not code.co_flags & inspect.CO_GENERATOR and "<" not in code.co_qualname
            if _may_build(frame) or (is_function and code.co_filename in self._files):
                self._of_interest.add(key)
        if key not in self._of_interest:
            return None
        with suppress(Exception), internals.unwatched():  # Nothing here may change how a test goes.
            if (call := self._call_in(frame)) is not None:
                frame.f_trace_lines = False
                return self._keeper(call, code)
        return None

    def _call_in(self, frame: FrameType) -> _Call | None:
        """Return the call that a frame begins, or None if it is not worth keeping.

        For a constructor, also note the arguments with which the object is built.
        """
        code, given = frame.f_code, _arguments_of(frame)
        owner = given.pop("self", None)
        given.pop("cls", None)
        kind = None if owner is None else type(owner)
        is_constructor = code.co_name == "__init__"
        if is_constructor:
            if kind is None or id(owner) in self._built or not _is_buildable(kind, frame):
                return None
            key, instance = id(owner), values.Instance(kind, tuple(self._described(given).items()))
            self._built[key] = weakref.ref(owner, lambda _: self._built.pop(key, None)), instance
        self._looks[code, kind] += 1
        most = _MOST_CONSTRUCTIONS if is_constructor else _MOST_CALLS
        if self._looks[code, kind] > _MOST_LOOKS or self._kept[code, kind] >= most:
            return None
        if kind is not None and (id(owner) not in self._built or _file_of(kind) not in self._files):
            return None
        built_with = dict(self._built[id(owner)][1].parts) if kind else {}
        arguments = {} if is_constructor else self._described(given)
        features = {(), *values.features_of(built_with, values.INIT), *values.features_of(arguments, values.CALL)}
        if features <= self._features.setdefault((code, kind), set()):
            return None
        row = store.row_of(kind, built_with, None, arguments, is_from_test=True)
        row["function"] = None if is_constructor else f"{frame.f_globals.get('__name__')}:{code.co_qualname}"
        return _Call(kind, row, features)

    def _keeper(self, call: _Call, code: CodeType) -> Callable[..., Any]:
        """Return a trace function that saves a recorded call only if it returns. Many tests pass wrong arguments."""
        events_before = self._events_left

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            if event == "return" and dis.opname[code.co_code[frame.f_lasti]].startswith("RETURN"):
                self._features[code, call.kind] |= call.features
                self._kept[code, call.kind] += 1
                self._keep(call.row | {"calls": events_before - self._events_left})
            return on_event

        return on_event

    def _described(self, arguments: dict[str, Any]) -> Arguments:
        found = {}
        for name, value in arguments.items():
            with suppress(NotPortable):
                found[name] = self._describe(value, _DEEPEST)
        return found

    def _describe(self, value: Any, depth: int) -> Value:
        kind = type(value)
        if isinstance(value, int | float | str | bytes | slice | range | enum.Enum | torch.dtype | type | None):
            return values.constant(value)
        if kind is torch.device:
            return values.DeviceArgument("device")
        if (built := self._built.get(id(value))) is not None:
            return built[1] if "<locals>" not in kind.__qualname__ else _stand_in(value)
        if issubclass(kind, torch.optim.Optimizer):
            return values.Optimizer()
        if issubclass(kind, torch.Tensor):
            return _tensor(value, is_numpy=False)
        if kind.__name__ == "ndarray" and value.dtype.kind in "fib":
            return _tensor(torch.from_numpy(value.copy()), is_numpy=True)
        if kind in (list, tuple, torch.Size) and depth and len(value) <= _MOST_ITEMS:
            return values.Items(
                tuple(self._describe(item, depth - 1) for item in value), list if kind is list else tuple
            )
        if kind is dict and depth and 0 < len(value) <= _MOST_ITEMS and all(type(key) is str for key in value):
            return values.Items(tuple(self._describe(item, depth - 1) for item in value.values()), dict, tuple(value))
        if isinstance(value, torch.nn.Module) or (kind is FunctionType and "<" in value.__qualname__):
            return _stand_in(value)
        if next(tensors_and_modules_in(value, _DEEPEST), None) is not None:
            raise NotPortable  # The probe could not put its tensors on a device.
        return values.constant(value)


def _arguments_of(frame: FrameType) -> dict[str, Any]:
    """Return the arguments of a call that has just begun, with those of `**kwargs` under their own names."""
    names, args, kwargs, variables = inspect.getargvalues(frame)
    found = {name: variables[name] for name in names if name in variables}
    if args and variables.get(args):
        found[f"*{args}"] = variables[args]
    return found | (variables.get(kwargs, {}) if kwargs else {})


def _may_build(frame: FrameType) -> bool:
    """Return whether a frame is that of a constructor of the user's, or of one of the parts of torch that are kept."""
    is_kept = str(frame.f_globals.get("__name__")).startswith(_BUILDABLE)
    return frame.f_code.co_name == "__init__" and (is_kept or frames.owner_of(frame) is frames.Owner.USER)


def _is_buildable(kind: type, constructor: FrameType) -> bool:
    """Return whether a class is the project's, a test's or one of the parts of torch that tests hand to a project."""
    is_users = frames.owner_of(constructor) is frames.Owner.USER and "site-packages" not in _file_of(kind)
    return is_users or kind.__module__.startswith(_BUILDABLE) or frames.is_users_file(_file_of(kind))


def _file_of(kind: type) -> str:
    return getattr(sys.modules.get(kind.__module__), "__file__", None) or ""


def _stand_in(value: object) -> Value:
    """Return a placeholder layer or record for an object whose class or code lies inside a test."""
    return values.Layer() if callable(value) else values.Record()


def _tensor(tensor: torch.Tensor, is_numpy: bool) -> values.Tensor:
    """Return a tensor's description, with its numbers if they are few, and else with their range."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta or tensor.numel() > _MOST_ELEMENTS:
        raise NotPortable
    flat = tensor.detach().as_subclass(torch.Tensor).reshape(-1)
    if tensor.is_complex():
        numbers = []
    elif flat.numel() > _MOST_NUMBERS and tensor.is_floating_point():
        numbers = [flat.min().item(), flat.max().item()]
    else:
        numbers = flat[:_MOST_NUMBERS].tolist()
    dtype = str(tensor.dtype).removeprefix("torch.")
    is_weight = tensor.requires_grad and tensor.is_leaf
    return values.Tensor(tuple(tensor.shape), dtype, None, is_numpy, "weight" if is_weight else None, tuple(numbers))
