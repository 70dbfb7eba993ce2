"""Tracks tensors that are made without passing a function mode: `torch.Tensor()`, legacy types, NumPy and loading."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus, legacy, requests, waits
from devtypes._runtime.events import faults
from devtypes._runtime.handlers import factories
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import (
    CPU,
    PlacedBy,
    Placement,
    holder,
    mark,
    on_record,
    placement_of,
    real,
    tensors_in,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_WRAPPER_DEVICE = 7
"""The position of `device` in `_make_wrapper_subclass`."""


def install(patches: Patches) -> None:
    patches.put(Tensor, "__init__", _tensor_made)
    for name in ("torch.from_numpy", "torch.frombuffer"):
        patches.around(name, _from_host_memory)
    for name in ("torch.range", "torch._C._nested.nested_tensor"):
        patches.around(name, _create)
    patches.around("torch.serialization.default_restore_location", _restore)
    for module in (torch, torch.cuda):
        for name in legacy.LEGACY_DTYPES:
            patches.put(module, name, _stand_in(getattr(module, name)))


def install_simulated(patches: Patches) -> None:
    names = (name for name in legacy.LEGACY_DTYPES if hasattr(torch.sparse, name))
    patches.provide(torch.cuda.sparse, {name: partial(_sparse_on_gpu, getattr(torch.sparse, name)) for name in names})
    wrap = internals.need("torch.Tensor._make_wrapper_subclass")
    patches.put(Tensor, "_make_wrapper_subclass", staticmethod(partial(_make_wrapper, wrap)))


def _make_wrapper(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Create a wrapper subclass tensor on the CPU, and record the simulated GPU that was asked for.

    A wrapper is given the device of what it wraps, and torch would take that for a real one.
    """
    is_positional = len(args) > _WRAPPER_DEVICE
    device = args[_WRAPPER_DEVICE] if is_positional else kwargs.get("device")
    if device is None or not requests.names_gpu(device):
        return original(*args, **kwargs)
    if is_positional:
        wrapper = original(*args[:_WRAPPER_DEVICE], CPU, *args[_WRAPPER_DEVICE + 1 :], **kwargs)
    else:
        wrapper = original(*args, **kwargs | {"device": CPU})
    # Until its constructor ends, it may fail on any question that its class answers. A sparse one has no storage.
    with internals.unwatched(), suppress(RuntimeError):
        mark(wrapper.untyped_storage(), requests.destination(device))
    return wrapper


def _sparse_on_gpu(legacy_type: Any, *args: Any) -> Tensor:
    place = next((placement_of(source) for source in tensors_in(args)), None) or requests.destination("cuda")
    with internals.unwatched():
        tensor: Tensor = legacy_type(*args).clone()
    mark(holder(tensor), place)
    return tensor


def _note_origin(tensor: Tensor, cause: PlacedBy) -> None:
    if not mode.is_on():
        return
    mode.watcher.note_constructor()
    if on_record(storage := holder(tensor)) is None:
        with internals.unwatched():
            mark(storage, Placement(real(tensor.device), False, cause))


def _tensor_made(tensor: Tensor, *args: Any, **kwargs: Any) -> None:
    # Parameters and other subclasses wrap a tensor that has its origin already.
    if type(tensor) is Tensor:
        if (
            gpus.simulated is not None
            and gpus.simulated.is_default_type
            and not any(isinstance(arg, Tensor) for arg in args)
        ):
            factories.check_legacy_device("cuda", kwargs.get("device"))
            mark(holder(tensor), Placement(gpus.simulated.resolve(None), True, PlacedBy.CURRENT_GPU))
        _note_origin(tensor, PlacedBy.DEFAULT)


def _from_host_memory(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    tensor = original(*args, **kwargs)
    _note_origin(tensor, PlacedBy.DEFAULT)
    return tensor


def _create(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    with internals.unwatched():
        return factories.create_plain(original, args, kwargs)


def _restore(original: Callable[..., Any], storage: Any, location: str) -> Any:
    restored = original(storage, location)
    untyped = internals.untyped_storage(restored)
    known: Placement | None = on_record(untyped)
    if known is not None and known.simulated:
        mark(untyped, Placement(known.device, True, PlacedBy.LOADED))
    else:
        mark(untyped, Placement(real(untyped.device), False, PlacedBy.LOADED))
    return restored


class _LegacyType(type):
    """The metaclass of the replacements for legacy types such as `torch.FloatTensor`.

    After the run, they act as the real ones.
    """

    real_type: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        legacy_type = cls.real_type
        if not mode.watcher.is_in_use or not mode.is_on():
            return legacy_type(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and gpus.simulated is not None:
            _check_source(legacy_type, args[0])
            return (
                Tensor.view_as(args[0], args[0]) if args[0].dtype is legacy_type.dtype else legacy_type(*args, **kwargs)
            )
        if legacy_type.is_cuda and gpus.simulated is not None:
            return _on_simulated_gpu(legacy_type, args, kwargs.pop("device", None), kwargs)
        tensor = legacy_type(*args, **kwargs)
        _note_origin(tensor, PlacedBy.CURRENT_GPU if legacy_type.is_cuda else PlacedBy.DEFAULT)
        return tensor

    def __instancecheck__(cls, value: object) -> bool:
        if gpus.simulated is None or not isinstance(value, Tensor):
            return isinstance(value, cls.real_type)
        return bool(value.type() == legacy.type_name(cls.real_type))

    def __subclasscheck__(cls, other: type) -> bool:
        return other is cls or other is cls.real_type

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real_type, name)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.real_type

    def __hash__(cls) -> int:
        return hash(cls.real_type)

    def __repr__(cls) -> str:
        return repr(cls.real_type)

    @property
    def __name__(cls) -> str:  # type: ignore[override]
        return str(cls.real_type.__name__)


@cache
def _stand_in(legacy_type: Any) -> type:
    # `Tensor.type` reads the name that a class was created with, so that is the full one.
    namespace = {"real_type": legacy_type, "__module__": legacy_type.__module__, "__qualname__": legacy_type.__name__}
    return _LegacyType(legacy.type_name(legacy_type), (), namespace)


def _check_source(legacy_type: Any, source: Tensor) -> None:
    """Report a fault if a legacy constructor is given a tensor from another type of device.

    It takes a tensor of its own type only (tensor_new.cpp legacy_tensor_generic_ctor_new).
    """
    place = placement_of(source)
    if place.simulated != legacy_type.is_cuda:
        error = TypeError(
            f"expected TensorOptions(dtype={legacy_type.dtype}, device={'cuda' if legacy_type.is_cuda else 'cpu'}) "
            f"(got TensorOptions(dtype={source.dtype}, device={place.device}))"
        )
        faults.fail(
            error, [FaultOperand.of("the argument", source)], "convert with .to(), not with a legacy constructor"
        )


def _on_simulated_gpu(legacy_type: Any, args: tuple[Any, ...], device: Any, kwargs: dict[str, Any]) -> Tensor:
    factories.check_legacy_device("cuda", device)
    place = requests.destination("cuda" if device is None else device)
    with internals.unwatched():
        # The copy keeps the tensor from sharing memory with a NumPy array.
        tensor: Tensor = getattr(torch, legacy_type.__name__)(*args, **kwargs).clone()
        if args and not isinstance(args[0], (int, torch.Size)):
            waits.copied(CPU, place.device, tensor)
    mark(holder(tensor), place)
    return tensor
