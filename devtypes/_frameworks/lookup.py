"""Finds the device and the framework of any value, by asking each framework's adapter."""

import dataclasses
import enum
import functools
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from devtypes._core.private_names import MODULES
from devtypes._core.spec import DeviceSpec, brief
from devtypes._core.tags import framework_named
from devtypes._frameworks import array_api
from devtypes._frameworks.jax_adapter import JaxAdapter
from devtypes._frameworks.location import ArrayLocation, Where, agree, as_location
from devtypes._frameworks.module_device import module_device
from devtypes._frameworks.numpy_adapter import NumpyAdapter
from devtypes._frameworks.tensorflow_adapter import TensorflowAdapter
from devtypes._frameworks.torch_adapter import TorchAdapter
from devtypes._frameworks.torch_internals import run_while_compiling
from devtypes._frameworks.tracing import is_compiling

TORCH = TorchAdapter()
_ADAPTERS = (TORCH, NumpyAdapter(), JaxAdapter(), TensorflowAdapter())
_reading = threading.local()


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def array_framework(value: object) -> str | None:
    """Return the name of an array's framework, and None for anything else."""
    for adapter in _ADAPTERS:
        if (lib := adapter.loaded()) is not None and adapter.is_array(lib, value):
            return adapter.name
    return array_api.framework(value) if array_api.is_array(value) and not isinstance(value, str) else None


def locate(value: Any) -> Where | None:
    """Return the device of an array, a device object or any other object, or None if it is not known.

    Raises ValueError for a string that names no device.
    """
    if is_tensor(value):
        return value.device
    if isinstance(value, (str, DeviceSpec, enum.Enum)) or _device_framework(value):
        return _named_place(value)
    for adapter in _ADAPTERS:
        if (lib := adapter.loaded()) is not None and adapter.is_array(lib, value):
            return adapter.locate(lib, value)
    if array_api.is_array(value):
        return array_api.locate(value)
    if (where := own_device(value)) is not None or hasattr(value, "device"):
        return where
    places = [where for array in _arrays_of(value) if (where := locate(array)) is not None]
    return places[0] if places and all(agree(places[0], other) for other in places[1:]) else None


def own_device(owner: Any) -> Where | None:
    """Return the device that `Device["self"]` means for `owner`: its `.device`, else its first parameter's."""
    torch = TORCH.loaded()
    is_module = torch is not None and isinstance(owner, torch.nn.Module)
    # A miss in `Module.__getattr__` takes longer than all the rest of a check.
    if not is_module or "device" in owner.__dict__ or hasattr(type(owner), "device"):
        try:
            if (where := _named_place(_attribute(owner, "device"))) is not None:
                return where
        except ValueError:
            pass  # Such as `self.device = "auto"`.
    if is_module:
        return module_device(owner) if MODULES in owner.__dict__ else None  # Else `__init__` has not run yet.
    for adapter in _ADAPTERS:
        if (lib := adapter.loaded()) is not None and adapter.is_holder(lib, owner):
            return adapter.locate(lib, owner)
    return None


def framework(value: object) -> str | None:
    """Return the framework of an array, a device or an object, or None if it is not known."""
    if isinstance(value, (str, enum.Enum)):
        return next(filter(None, map(framework_named, _spellings(value))), None)
    if name := array_framework(value) or _device_framework(value) or own_framework(value):
        return name
    names = {array_framework(array) for array in _arrays_of(value)}
    return names.pop() if len(names) == 1 else None


def own_framework(owner: object) -> str | None:
    """Return the framework that `Framework["self"]` means for `owner`: its `.framework`, else its class's."""
    if isinstance(declared := _attribute(owner, "framework"), (str, enum.Enum)):
        return framework(declared) or _spellings(declared)[0].lower()
    for adapter in _ADAPTERS:
        if (lib := adapter.loaded()) is not None and adapter.is_holder(lib, owner):
            return adapter.name
    return None


def can_have_device(value: object) -> bool:
    """Return whether `value` is the kind of thing that has a device, even if it has none at present."""
    return (
        isinstance(value, (str, DeviceSpec, enum.Enum))
        or hasattr(type(value), "device")
        or hasattr(value, "device")
        or framework(value) is not None
    )


def why_device_is_unknown(value: object) -> str:
    """Return why no device was found for a value that should have one, or "" if it rightly has none just now.

    A traced array, a module without state and an object whose `.device` is None have none.
    """
    if isinstance(value, (str, enum.Enum)):
        return f"{value!r} names no one device on this machine"
    if not can_have_device(value):
        return f"{type(value).__name__} has no `.device` and holds no array"
    if array_framework(value) is not None:
        return ""
    declared = _attribute(value, "device")
    if declared is not None and _device_framework(declared) is None and not isinstance(declared, DeviceSpec):
        return f"its `.device` is {brief(declared)}, which names no device"
    if declared is None and len(_arrays_of(value)) > 1 and all(map(locate, _arrays_of(value))):
        return "its arrays are on several devices, and it has no `.device`"
    return ""


def gpu_at(index: int) -> Where:
    """Return the device that an integer names. As in many libraries, a negative one is the CPU."""
    return ArrayLocation((DeviceSpec(device_type="CPU") if index < 0 else DeviceSpec(None, None, None, "GPU", index),))


def make_current(where: Where | None) -> AbstractContextManager[Any]:
    """Return a context manager in which `where` is the current device of the framework that it came from."""
    if where is not None:
        name = (where.framework or "torch") if isinstance(where, ArrayLocation) else "torch"
        for adapter in _ADAPTERS:
            if adapter.name == name and (lib := adapter.loaded()) is not None:
                return adapter.make_current(lib, where)
    return nullcontext()


def as_spec(device: object) -> DeviceSpec | None:
    """Convert a torch, JAX or TensorFlow device to a `DeviceSpec`, without filling in the current device's index."""
    name = _device_framework(device)
    if name == "torch":
        return DeviceSpec.from_torch(device)
    where = None if name is None else _named_place(device)
    return None if where is None or len(as_location(where).devices) > 1 else as_location(where).devices[0]


def _device_framework(value: object) -> str | None:
    for adapter in _ADAPTERS:
        if (lib := adapter.loaded()) is not None and adapter.is_device(lib, value):
            return adapter.name
    return None


def _named_place(device: object) -> Where | None:
    """Return the location that a device, a spec, a string, an enum member or an index names, or else None."""
    if isinstance(device, enum.Enum):
        return _place_of_member(device)
    if type(device) is int:
        return gpu_at(device)
    if isinstance(device, str):
        if device == "auto":
            automatic = _automatic_device()
            return _named_place(automatic) if automatic else None
        torch = TORCH.loaded()
        if torch is None or not _is_torch_spelling(device):
            return _spec_place(DeviceSpec.from_string(device))
        device = torch.device(device)
    elif isinstance(device, DeviceSpec):
        return _spec_place(device)
    for adapter in _ADAPTERS:
        if (lib := adapter.loaded()) is not None and adapter.is_device(lib, device):
            return adapter.locate(lib, device)
    return None


def _spellings(name: str | enum.Enum) -> list[str]:
    """Return the strings to try as a device or framework name: `name` itself, or an enum member's value and name."""
    if not isinstance(name, enum.Enum):
        return [name]
    return [name.value, name.name] if isinstance(name.value, str) else [name.name]


def _place_of_member(member: enum.Enum) -> Where | None:
    if _device_framework(member.value):
        return _named_place(member.value)
    for text in _spellings(member):
        try:
            return _named_place(text.lower())
        except ValueError:
            continue
    return None


@run_while_compiling
def _automatic_device() -> str:
    """Return the device that libraries choose for "auto", or "" where they differ, as they do over MPS."""
    torch = TORCH.loaded()
    if torch is None:
        return ""
    if torch.cuda.device_count():  # `is_available` would start CUDA, after which a fork fails.
        return "gpu"
    return "" if torch.backends.mps.is_available() or torch.xpu.device_count() else "cpu"


@functools.lru_cache(maxsize=256)
def _spec_place(spec: DeviceSpec) -> ArrayLocation | None:
    return None if spec == DeviceSpec() else ArrayLocation((spec,))


@run_while_compiling
def _is_torch_spelling(text: str) -> bool:
    try:
        device = TORCH.loaded().device(text)
    except RuntimeError:
        return False
    # "cpu:1" is JAX's or TensorFlow's second CPU, and torch wraps an index that is too large for it.
    return str(device) == text and not (device.type == "cpu" and device.index)


def _attribute(owner: object, name: str) -> object:
    """Return an object's `.device` or `.framework`, or None if reading it fails or recurses.

    It may be a property that raises, or that calls a checked method.
    """
    if is_compiling():
        return getattr(owner, name, None)
    active = _reading.__dict__
    key = f"{name} of {id(owner)}"
    if key in active:
        return None
    active[key] = True
    try:
        return getattr(owner, name, None)
    except Exception:  # Such as StopIteration from `next(self.parameters())`.
        return None
    finally:
        del active[key]


def _arrays_of(value: Any) -> list[object]:
    """Return the arrays among an object's attributes, for an object that does not say where it is."""
    if dataclasses.is_dataclass(value):
        members = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    else:
        members = list(getattr(value, "__dict__", {}).values())
    return [member for member in members if array_framework(member) is not None]
