"""Represents the devices that hold a value, and decides whether two values are on the same device."""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

from devtypes._core.spec import DeviceSpec


@dataclass(frozen=True, slots=True)
class ArrayLocation:
    """The devices that hold a value: one, or several for a sharded array."""

    devices: tuple[DeviceSpec, ...]
    framework: str | None = None
    follows: bool = False
    """Whether the framework moves the value to whatever it meets, as JAX does with an uncommitted array."""

    def __str__(self) -> str:
        return " + ".join(map(str, self.devices))


Where: TypeAlias = ArrayLocation | Any
"""An `ArrayLocation`, or a bare `torch.device`, which costs nothing to make and which `torch.compile` can compare."""


def as_location(where: Where) -> ArrayLocation:
    return where if isinstance(where, ArrayLocation) else _torch_place(where)


def agree(left: Where, right: Where) -> bool:
    """Return whether two values may be on the same device."""
    if not isinstance(left, ArrayLocation) and not isinstance(right, ArrayLocation):
        return bool(left == right or (left.type == right.type and (left.index is None or right.index is None)))
    return left is right or _places_agree(as_location(left), as_location(right))


def is_on(where: Where, choices: tuple[DeviceSpec, ...]) -> bool:
    """Return whether every part of a value is on one of the devices in `choices`."""
    if isinstance(where, ArrayLocation):
        return all(any(choice.matches(_indexed(where, spec)) for choice in choices) for spec in where.devices)
    kind = where.type
    index = 0 if kind == "cpu" else where.index
    for choice in choices:
        if choice.torch_type in (None, kind) and (index is None or choice.device_index in (None, index)):
            return True
    return False


@functools.lru_cache(maxsize=256)
def _torch_place(device: Any) -> ArrayLocation:
    return ArrayLocation((DeviceSpec.from_torch(device),), "torch")


@functools.lru_cache(maxsize=1024)
def _places_agree(left: ArrayLocation, right: ArrayLocation) -> bool:
    if (left.follows or right.follows) and left.framework == right.framework:
        return True
    return len(left.devices) == len(right.devices) and all(
        _indexed(left, one).matches(_indexed(right, other))
        for one, other in zip(left.devices, right.devices, strict=True)
    )


def _indexed(place: ArrayLocation, spec: DeviceSpec) -> DeviceSpec:
    """Return `spec` with index 0 if it is the CPU of torch or NumPy.

    Those know one CPU, which is the first of the several that JAX and TensorFlow can have.
    """
    if spec.device_type == "CPU" and spec.device_index is None and place.framework in ("torch", "numpy"):
        return spec.replace(device_index=0)
    return spec
