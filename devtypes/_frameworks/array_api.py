"""Finds the framework and the device of any other array that follows the Array API standard."""

import re
from typing import Any

from devtypes._core.spec import DeviceSpec
from devtypes._frameworks.location import ArrayLocation

_KNOWN_TYPE = re.compile(r"(?<![a-z])(cpu|cuda|gpu)(?![a-z])\D*([0-9]{1,9})?")


def is_array(value: object) -> bool:
    return hasattr(type(value), "__array_namespace__")


def framework(value: Any) -> str:
    return str(value.__array_namespace__().__name__).partition(".")[0]


def locate(value: Any) -> ArrayLocation | None:
    """Return the device of an Array API array, or None if it has none.

    The standard's devices are opaque, so they are told apart by how they print, as in "<CUDA Device 1>".
    """
    device = getattr(value, "device", None)
    if device is None:
        return None
    text = str(device).lower()
    if match := _KNOWN_TYPE.search(text):
        return ArrayLocation((DeviceSpec(device_type=match[1], device_index=int(match[2]) if match[2] else None),))
    words = re.findall(r"[a-z][a-z0-9]*|[0-9]+", text)
    name = "_".join(words)
    return ArrayLocation((DeviceSpec(device_type=name if name[:1].isalpha() else f"device_{name}"),))
