"""Finds, in what a test passes, the tensors that a GPU user would have on the GPU."""

import functools
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from devtypes._core import private_names
from devtypes._runtime.tracking.scopes import MODULE_MACHINERY, is_a
from devtypes._scenarios.lifting import intent

_BUDGET = 20_000
"""Objects looked at for one call. A tensor beyond them stays on the CPU, and is never blamed."""
_NAMESPACES = ("types", "argparse", "collections")
"""The standard library's holders of a program's own data."""
_HARNESSES = (private_names.PYTEST_PACKAGE, "pluggy", "hypothesis", "numpy", "scipy", "pandas", "matplotlib")

Visit = Callable[["Arguments", Any, bool], None]
_Answer = TypeVar("_Answer")


def _per_class(question: Callable[[type], _Answer]) -> Callable[[type], _Answer]:
    return functools.lru_cache(maxsize=4096)(question)


class Arguments:
    """A value is *free* if its user could move all of it. Otherwise it is *held*: inside a module or an object that
    has no way to move it, where it is on the GPU only if it came from the user.
    """

    def __init__(self) -> None:
        self.free: list[Tensor] = []
        self.held: list[Tensor] = []
        self.devices: list[tuple[Any, dict[Any, Any], Any]] = []
        """Each device or device string under a name: its owner, the owner's dict, and the key."""
        self.owners: list[Any] = []
        self.held_modules: set[int] = set()
        """By id. A user may move these by hand, or leave them to the module that holds them."""
        self.is_switched_off = self.has_modules = self.is_building = False
        self._seen: dict[int, bool] = {}
        self._pending: deque[tuple[Visit, Any, bool]] = deque()

    def add(self, values: Iterable[Any], is_free: bool) -> "Arguments":
        self._queue(values, is_free)
        while self._pending and len(self._seen) < _BUDGET:
            visit, value, is_free = self._pending.popleft()
            visit(self, value, is_free)
        return self

    def _queue(self, values: Iterable[Any], is_free: bool) -> None:
        for value in values:
            # What was held may turn out to be free as well.
            if (visit := _visit_for(type(value))) is not None and self._seen.get(id(value), -1) < is_free:
                self._seen[id(value)] = is_free
                self._pending.append((visit, value, is_free))

    def _tensor(self, tensor: Tensor, is_free: bool) -> None:
        (self.free if is_free else self.held).append(tensor)
        if type(tensor) is not Tensor:
            self._queue(vars(tensor).values(), is_free)

    def _sequence(self, values: Any, is_free: bool) -> None:
        base = next(each for each in (list, tuple, deque, set, frozenset) if isinstance(values, each))
        members = tuple(base.__iter__(values))  # A subclass's own `__iter__` is the project's code.
        self._queue(members if len(members) < 100 or type(members[0]) not in (int, float, str) else (), is_free)

    def _mapping(self, values: dict[Any, Any], is_free: bool) -> None:
        self._named(None, values, is_free)

    def _named(self, owner: Any, values: dict[Any, Any], is_free: bool, skipped: frozenset[str] = frozenset()) -> None:
        for name, value in tuple(dict.items(values)):
            kind = type(value)
            if kind is torch.device or (kind is str and name in intent.DEVICE_ATTRIBUTES):
                self.devices.append((owner, values, name))
            elif kind is bool and type(name) is str:
                self.is_switched_off |= intent.is_switched_off(name, value)
            elif name not in skipped and _visit_for(kind) is not None:
                self._queue((value,), is_free)

    def _module(self, module: nn.Module, is_free: bool) -> None:
        attributes = vars(module)
        if private_names.MODULES not in attributes:
            self.is_building = True
            return
        self.has_modules = True
        self.owners.append(module)
        (self.held_modules.discard if is_free else self.held_modules.add)(id(module))
        for name in (private_names.PARAMETERS, private_names.BUFFERS, private_names.MODULES):
            # Those of a scripted module are no dicts.
            self._queue(attributes[name].values(), is_free)
        self._named(module, attributes, is_free and moves_itself(type(module)), MODULE_MACHINERY)

    def _object(self, value: Any, is_free: bool) -> None:
        self.owners.append(value)
        attributes = getattr(value, "__dict__", {}) if type(value).__dictoffset__ else {}
        # Its user can write `agent.net.to(device)`.
        self._queue((each for name, each in attributes.items() if is_a(each, nn.Module) and name[:1] != "_"), True)
        self._named(value, attributes, is_free)
        for slot in _slots(type(value)):
            with suppress(AttributeError):
                self._queue((slot.__get__(value),), is_free)

    def _function(self, function: types.FunctionType, is_free: bool) -> None:
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                self._queue((cell.cell_contents,), False)
        self._queue(function.__defaults__ or (), False)

    def _method(self, method: types.MethodType, is_free: bool) -> None:
        self._queue((method.__self__,), is_free and is_movable(method.__self__))

    def _partial(self, call: "functools.partial[Any]", is_free: bool) -> None:
        self._queue((call.func, call.args, call.keywords), is_free)


@_per_class
def moves_itself(kind: type) -> bool:
    return any(intent.is_mover(*each) for base in kind.__mro__ if not _is_torchs(base) for each in vars(base).items())


def is_movable(value: object) -> bool:
    """Whether the user of an object whose method is called can move what it holds."""
    kind = type(value)
    return issubclass(kind, (nn.Module, Tensor, tuple, list, dict)) or is_dataclass(kind) or moves_itself(kind)


def _is_torchs(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == "torch"


@_per_class
def _slots(kind: type) -> list[Any]:
    return [each for base in kind.__mro__ for each in vars(base).values() if type(each) is types.MemberDescriptorType]


_VISITS: tuple[tuple[Any, Visit | None], ...] = (
    (Tensor, Arguments._tensor),
    (nn.Module, Arguments._module),
    ((*intent.HOST_TYPES, torch.Size, type, types.ModuleType), None),
    ((list, tuple, deque, set, frozenset), Arguments._sequence),
    (dict, Arguments._mapping),
    (types.FunctionType, Arguments._function),
    (types.MethodType, Arguments._method),
    (functools.partial, Arguments._partial),
)


@_per_class
def _visit_for(kind: type) -> Visit | None:
    for kinds, visit in _VISITS:
        if issubclass(kind, kinds):
            return visit
    package = str(kind.__module__).partition(".")[0]
    is_opaque = package in _HARNESSES or (package in sys.stdlib_module_names and package not in (*_NAMESPACES, "test"))
    return None if is_opaque or kind in (torch.device, torch.dtype) else Arguments._object
