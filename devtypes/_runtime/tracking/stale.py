"""Flags the tensors that `module.to()` leaves behind in plain attributes, so errors blame them and not an input."""

import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from devtypes._core.private_names import RNN_FLAT_WEIGHTS
from devtypes._runtime.tracking.objects import MODULE_MACHINERY, is_a, stored, tensors_and_modules_in
from devtypes._runtime.tracking.placement import Placement, holder, mark, recorded

_DEPTH = 3
_ADDING = ("append", "extend", "insert", "setdefault", "update")


def plain_tensors(owner: Any) -> Iterator[tuple[Any, str, Tensor]]:
    """Yield (object, attribute name, tensor) for each tensor in `owner` or its submodules that `.to()` leaves alone."""
    for part in nn.Module.modules(owner) if is_a(owner, nn.Module) else [owner]:
        for name, value in list((vars(part) if is_a(part, nn.Module) else stored(part)).items()):
            if name not in MODULE_MACHINERY and not name.startswith(RNN_FLAT_WEIGHTS):
                for found in tensors_and_modules_in(value, _DEPTH):
                    if is_a(found, Tensor):
                        yield part, name, found


def mark_stale(owner: Any, target: torch.device, is_stale: Callable[[type, str, Tensor], bool]) -> None:
    """Flag the tensors in plain attributes that stayed behind when `owner` moved to `target`, so errors blame them.

    Only those are flagged for which `is_stale(class of the holding object, attribute name, tensor)` is true.
    """
    for part, name, tensor in plain_tensors(owner):
        place = recorded(tensor)
        if place is not None and place.device != target and place.stale is None and is_stale(type(part), name, tensor):
            # Other tensors share the placement, such as the input from which this one was computed.
            own = Placement(place.device, place.simulated, place.cause)
            own.line, own.caller, own.stale = place.via or place.line, None, (type(part), name)
            mark(holder(tensor), own)


@functools.lru_cache(maxsize=1024)
def methods_that_fill(kind: type, name: str) -> list[FunctionType]:
    """Return the methods, apart from constructors, that assign to an attribute or put something into it."""
    own_classes = [base for base in kind.__mro__ if str(base.__module__).partition(".")[0] != "torch"]
    members = (
        inspect.unwrap(member) for base in own_classes for member in vars(base).values() if is_a(member, FunctionType)
    )
    methods = (method for method in members if is_a(method, FunctionType) and method.__name__ != "__init__")
    return [method for method in methods if name in method.__code__.co_names and _fills(method, name)]


def _fills(method: FunctionType, name: str) -> bool:
    previous_lines: set[object] = set()
    for instruction in dis.get_instructions(method):
        line = instruction.positions and instruction.positions.lineno
        if instruction.argval == name and instruction.opname == "STORE_ATTR":
            return True
        if instruction.argval == name and instruction.opname == "LOAD_ATTR":
            previous_lines.add(line)
        elif line in previous_lines and (instruction.opname == "STORE_SUBSCR" or instruction.argval in _ADDING):
            return True
    return False
