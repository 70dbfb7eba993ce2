"""The ways to make a tensor that no function mode sees: `torch.Tensor`, the legacy types, NumPy and loading."""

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
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import (
    CPU,
    Cause,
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
    """A wrapper is given the device of what it wraps, and torch would take that for a real one."""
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


def _sparse_on_gpu(kind: Any, *args: Any) -> Tensor:
    place = next((placement_of(each) for each in tensors_in(args)), None) or requests.destination("cuda")
    with internals.unwatched():
        tensor: Tensor = kind(*args).clone()
    mark(holder(tensor), place)
    return tensor


def _note_origin(tensor: Tensor, cause: Cause) -> None:
    if mode.is_on() and on_record(keeper := holder(tensor)) is None:
        with internals.unwatched():
            mark(keeper, Placement(real(tensor.device), False, cause))


def _tensor_made(tensor: Tensor, *args: Any, **kwargs: Any) -> None:
    # Parameters and other subclasses wrap a tensor that has its origin already.
    if type(tensor) is Tensor:
        if (
            gpus.simulated is not None
            and gpus.simulated.is_default_type
            and not any(isinstance(each, Tensor) for each in args)
        ):
            factories.check_legacy_device("cuda", kwargs.get("device"))
            mark(holder(tensor), Placement(gpus.simulated.resolve(None), True, Cause.CURRENT_GPU))
        _note_origin(tensor, Cause.DEFAULT)


def _from_host_memory(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    tensor = original(*args, **kwargs)
    _note_origin(tensor, Cause.DEFAULT)
    return tensor


def _create(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    with internals.unwatched():
        return factories.create_plain(original, args, kwargs)


def _restore(original: Callable[..., Any], storage: Any, location: str) -> Any:
    restored = original(storage, location)
    untyped = getattr(restored, "_untyped_storage", restored)
    known: Placement | None = on_record(untyped)
    if known is not None and known.simulated:
        mark(untyped, Placement(known.device, True, Cause.LOADED))
    else:
        mark(untyped, Placement(real(untyped.device), False, Cause.LOADED))
    return restored


class _LegacyType(type):
    """The class of the stand-ins for `torch.FloatTensor` and its kin, which act as the real ones after the run."""

    real_type: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        kind = cls.real_type
        if not mode.watcher.is_in_use or not mode.is_on():
            return kind(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and gpus.simulated is not None:
            _check_source(kind, args[0])
            return Tensor.view_as(args[0], args[0]) if args[0].dtype is kind.dtype else kind(*args, **kwargs)
        if kind.is_cuda and gpus.simulated is not None:
            return _on_simulated_gpu(kind, args, kwargs.pop("device", None), kwargs)
        tensor = kind(*args, **kwargs)
        _note_origin(tensor, Cause.CURRENT_GPU if kind.is_cuda else Cause.DEFAULT)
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
def _stand_in(kind: Any) -> type:
    # `Tensor.type` reads the name that a class was created with, so that is the full one.
    namespace = {"real_type": kind, "__module__": kind.__module__, "__qualname__": kind.__name__}
    return _LegacyType(legacy.type_name(kind), (), namespace)


def _check_source(kind: Any, source: Tensor) -> None:
    """A legacy constructor takes a tensor of its own type only (tensor_new.cpp legacy_tensor_generic_ctor_new)."""
    place = placement_of(source)
    if place.simulated != kind.is_cuda:
        error = TypeError(
            f"expected TensorOptions(dtype={kind.dtype}, device={'cuda' if kind.is_cuda else 'cpu'}) "
            f"(got TensorOptions(dtype={source.dtype}, device={place.device}))"
        )
        faults.fail(error, [Party.of("the argument", source)], "convert with .to(), not with a legacy constructor")


def _on_simulated_gpu(kind: Any, args: tuple[Any, ...], device: Any, kwargs: dict[str, Any]) -> Tensor:
    factories.check_legacy_device("cuda", device)
    place = requests.destination("cuda" if device is None else device)
    with internals.unwatched():
        # The copy keeps the tensor from sharing memory with a NumPy array.
        tensor: Tensor = getattr(torch, kind.__name__)(*args, **kwargs).clone()
        if args and not isinstance(args[0], (int, torch.Size)):
            waits.copied(CPU, place.device, tensor)
    mark(holder(tensor), place)
    return tensor
