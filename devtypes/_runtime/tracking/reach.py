"""Tells, before a call is made, whether it may involve a GPU."""

import gc
import inspect
import re
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals
from devtypes._runtime.tracking.placement import Placement, placement_of

_GPU_NAME = re.compile(r"(cuda|mps)(:.*)?|accelerator")
_HOST_NAMES = ("cpu", "numpy", "is_cuda", "is_mps", "is_cpu", "get_device")
_MOST_OBJECTS = 100_000
_FOUNDATIONS = sys.stdlib_module_names | {"torch", "numpy", "devtypes"}


def names_a_device(function: Any) -> bool:
    """Return whether a function's own body names a device. For a module's call, its `forward` is read."""
    function = inspect.unwrap(function)
    owner = getattr(function, "__self__", function)
    code = getattr(owner.forward if isinstance(owner, torch.nn.Module) else function, "__code__", None)
    words = () if code is None else (*code.co_names, *code.co_consts)
    return any(word in _HOST_NAMES or _GPU_NAME.fullmatch(word) for word in words if isinstance(word, str))


class Reach:
    """The result of searching a call's arguments, and the variables that its code names, for a GPU."""

    def __init__(self, roots: list[Any]) -> None:
        self.place: Placement | None = None
        """The placement of some GPU tensor that was found."""
        self.names_gpu = False
        seen: dict[int, object] = {}
        with internals.unwatched():
            while roots and not self.names_gpu:
                if id(value := roots.pop()) not in seen:
                    seen[id(value)] = value
                    roots += self._behind(value)
                    self.names_gpu |= len(seen) > _MOST_OBJECTS

    def _behind(self, value: Any) -> list[Any]:
        """Note whether a value is on a GPU or names one, and return the objects that it leads to."""
        kind = type(value)
        if kind is str or kind is torch.device:
            self.names_gpu |= _GPU_NAME.fullmatch(str(value)) is not None
        elif issubclass(kind, Tensor):
            self.place = self.place or (place if (place := placement_of(value)).on_gpu else None)
        elif kind is CodeType:
            return [*value.co_names, *value.co_consts]
        elif kind is FunctionType:
            own = [value.__closure__, value.__defaults__, value.__kwdefaults__]
            return (
                own if _is_foundation(value.__globals__.get("__name__")) else [*own, value.__code__, *_named_by(value)]
            )
        elif issubclass(kind, type):
            return [] if _is_foundation(value.__module__) else [*vars(value).values(), *value.__bases__]
        elif not issubclass(kind, ModuleType):
            return gc.get_referents(value)
        return []


def _is_foundation(module: object) -> bool:
    """Return whether a module belongs to Python, torch, NumPy or devtypes, whose code picks no device by itself."""
    return str(module).partition(".")[0] in _FOUNDATIONS


def _named_by(function: FunctionType) -> list[Any]:
    """Return the globals that a function names, and what it names in the modules among them."""
    codes, names = [function.__code__], set[str]()
    for code in codes:
        names.update(code.co_names)
        codes += [value for value in code.co_consts if isinstance(value, CodeType)]
    scopes, found = [function.__globals__], []
    for scope in scopes:
        found += (values := [scope[name] for name in names & scope.keys()])
        modules = (
            value for value in values if issubclass(type(value), ModuleType) and not _is_foundation(value.__name__)
        )
        scopes += [vars(value) for value in modules if not any(vars(value) is known for known in scopes)]
    return found
