"""Says what kind of thing a program's value is and where its tensors are, without running any of the program's code.

It asks for `type(value)`, since `isinstance` would run the code of a proxy or a mock, and it reads no property.
"""

import enum
import itertools
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import torch

from devtypes._core.private_names import BUFFERS, MODULES, PARAMETERS
from devtypes._core.tags import WITHOUT_DEVICE
from devtypes._diagnostics.observed_calls import MIXED, OBJECT, STATE, ObservedCall, ObservedValue
from devtypes._hints.written import annotations_of
from devtypes._runtime.base import internals
from devtypes._runtime.tracking import placement

_MAX_ITEMS = 64
_MAX_OBJECTS = 32
_CONTAINERS = (list, tuple, deque, dict)
_PLAIN = (*WITHOUT_DEVICE, str, bytes, enum.Enum, torch.dtype, type(None))
"""What a tag on a container passes over."""


def describe(name: str, value: object) -> ObservedValue:
    """Return the kind and the device of a value."""
    kind = type(value)
    if value is None:
        return ObservedValue(name, "none")
    if issubclass(kind, torch.Tensor):
        return ObservedValue(name, "tensor", _device_of(value))
    if kind is torch.device or (kind is str and str(value).partition(":")[0] in ("cpu", "cuda", "mps")):
        return ObservedValue(name, "device", _name_of(value))
    if issubclass(kind, _CONTAINERS):
        items = list(_items_in(value))
        tensors = [item for item in items if issubclass(type(item), torch.Tensor)]
        device = common_device(map(_device_of, tensors))
        if all(issubclass(type(item), (torch.Tensor, *_PLAIN)) for item in items):
            return ObservedValue(name, "tensors" if tensors else "plain", device)
        return ObservedValue(name, "assorted" if tensors else "other", device)
    if issubclass(kind, WITHOUT_DEVICE) and not issubclass(kind, enum.Enum):
        return ObservedValue(name, "plain")
    if _has_device(value):
        return ObservedValue(name, "object", _device_of_object(value, set()))
    return ObservedValue(name, "other")


def own_device(owner: object) -> list[ObservedValue]:
    """Return where a method's object is: as OBJECT if it has a device, or else as STATE if it keeps tensors."""
    if _has_device(owner):
        return [ObservedValue(OBJECT, "object", _device_of_object(owner, set()))]
    held = list(_items_in(_attributes(owner)))
    held += [inner for item in held if not issubclass(type(item), type) for inner in _items_in(_attributes(item), 1)]
    device = common_device(_device_of(item) for item in held if issubclass(type(item), torch.Tensor))
    return [ObservedValue(STATE, "tensors", device)] if device else []


def fields_of(owner: Any) -> Iterator[ObservedCall]:
    """Yield the values of an object's annotated fields, as one record for each of its classes that declares some."""
    declared = _declared_fields(type(owner))  # type: ignore[arg-type]
    if not declared:
        return
    held = dict(_attributes(owner))
    for store in (PARAMETERS, BUFFERS, MODULES) if issubclass(type(owner), torch.nn.Module) else ():
        held |= held.get(store, {})
    if issubclass(type(owner), tuple):
        held |= zip(getattr(type(owner), "_fields", ()), owner, strict=False)
    for slot in getattr(type(owner), "__slots__", ()):
        with suppress(AttributeError):
            held[slot] = object.__getattribute__(owner, slot)
    home = own_device(owner) if _has_device(owner) else []
    for file, cls, names in declared:
        yield ObservedCall(file, cls, (*(describe(name, held.get(name)) for name in names), *home))


def batches_in(value: Any, depth: int = 2) -> Iterator[ObservedCall]:
    """Yield the fields of each named tuple, dataclass or attrs object that a value is or holds."""
    kind = type(value)
    if any(hasattr(kind, mark) for mark in ("_fields", "__dataclass_fields__", "__attrs_attrs__")):
        yield from fields_of(value)
    elif issubclass(kind, _CONTAINERS) and depth:
        for member in _members(value):
            yield from batches_in(member, depth - 1)


def common_device(names: Iterable[str]) -> str:
    """Return the one device that these names give, MIXED if they give several, or "" if they give none."""
    found = set(names) - {""}
    return MIXED if len(found) > 1 else found.pop() if found else ""


@lru_cache(maxsize=1024)
def _declared_fields(kind: type) -> list[tuple[str, str, tuple[str, ...]]]:
    """Return the file, the name and the annotated fields of each class in a lineage that has such, but for torch's."""
    found = []
    for base in kind.__mro__:
        file = getattr(sys.modules.get(base.__module__), "__file__", None)
        if file and base.__module__.partition(".")[0] != "torch" and (names := tuple(annotations_of(base))):
            found.append((os.path.abspath(file), base.__qualname__, names))
    return found


def _has_device(value: object) -> bool:
    """Return whether a value is a module, or another object with a `.device` that is no array."""
    kind = type(value)
    if issubclass(kind, torch.nn.Module):
        return True
    is_array = hasattr(kind, "__array_namespace__") or hasattr(kind, "__array_interface__")
    return not is_array and not issubclass(kind, type) and (hasattr(kind, "device") or "device" in _attributes(value))


def _device_of_object(owner: Any, seen: set[int]) -> str:
    """Return an object's `device` attribute, or the device of a module's first parameter or buffer.

    Where `device` is a property, it is taken to give the device of what the object holds, if all of that agrees.
    """
    attributes = _attributes(owner)
    if (declared := attributes.get("device")) is not None:
        is_named = type(declared) in (torch.device, str) and (found := describe("", declared)).kind == "device"
        if is_named or not issubclass(type(owner), torch.nn.Module):
            return found.device if is_named else MIXED
    if issubclass(type(owner), torch.nn.Module):
        first = next(itertools.chain(_registered(owner, PARAMETERS), _registered(owner, BUFFERS)), None)
        return "" if first is None else _device_of(first)
    if id(owner) in seen or len(seen) > _MAX_OBJECTS:
        return ""
    seen.add(id(owner))
    names = []
    for item in _items_in(attributes):
        if issubclass(type(item), torch.Tensor):
            names.append(_device_of(item))
        elif type(item) is torch.device:
            names.append(_name_of(item))
        elif not issubclass(type(item), _PLAIN) and _has_device(item):
            names.append(_device_of_object(item, seen))
    return common_device(names)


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


def _members(container: Any) -> Iterator[Any]:
    return itertools.islice(dict.values(container) if issubclass(type(container), dict) else container, _MAX_ITEMS)


def _items_in(container: Any, depth: int = 3) -> Iterator[Any]:
    """Yield what a container holds, and what the containers in it hold, down to `depth` levels."""
    for member in _members(container):
        if issubclass(type(member), _CONTAINERS) and depth > 1:
            yield from _items_in(member, depth - 1)
        else:
            yield member


def _device_of(tensor: Any) -> str:
    """Return a tensor's device, or "" for one that the autograd engine may have made out of the simulation's sight."""
    if (place := placement.recorded(tensor)) is not None:
        return _name_of(place.device)
    return "" if tensor.is_cpu and internals.is_in_backward() else _name_of(tensor.device)


def _name_of(device: object) -> str:
    """Return a device's name, with index 0 for a GPU that has none."""
    kind, _, index = str(device).partition(":")
    if kind in ("cpu", "meta"):
        return kind
    return f"{kind}:{index or 0}"
