"""Defines `device_of` and `framework_of`, which work through one small adapter for each array framework."""

from devtypes._core.errors import TypeMismatchError
from devtypes._core.spec import DeviceSpec
from devtypes._frameworks import lookup
from devtypes._frameworks.location import as_location
from devtypes._frameworks.tracing import not_for_autograph

__all__ = ["device_of", "framework_of"]


@not_for_autograph
def device_of(x: object, /) -> DeviceSpec | None:
    """Return the device of an array, a module, an optimizer, a device, or any object that has one.

    The answer is None where it is not known: for a traced array, or a module with no state. An array that is
    sharded over several devices gives their type with no index.
    """
    where = lookup.locate(x)
    if where is None:
        _require_device(x, "device")
        return None
    first, *others = as_location(where).devices
    return first.replace(device_index=None) if others else first


@not_for_autograph
def framework_of(x: object, /) -> str | None:
    """Return a value's framework: "torch", "numpy", "jax", "tensorflow", or the name of another Array API library.

    The answer is None for an object that has a device but no framework that can be told.
    """
    name = lookup.framework(x)
    if name is None:
        _require_device(x, "framework")
    return name


def _require_device(x: object, wanted: str) -> None:
    if not lookup.can_have_device(x):
        raise TypeMismatchError(
            f"{type(x).__name__} has no {wanted}; give an array, a module, an optimizer or an object with `.{wanted}`"
        )
