"""The ways to make a tensor that no function mode sees: `torch.Tensor`, the legacy types, NumPy and loading."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.events.notes import Party, explained
from devtypes._runtime.handlers import factories, moves, syncs
from devtypes._runtime.state import run
from devtypes._runtime.tracking.placement import CPU, Cause, Placement, holder, mark, placement_of, real, tensors_in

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
        for name in moves.LEGACY_DTYPES:
            patches.put(module, name, _stand_in(getattr(module, name)))


def install_simulated(patches: Patches) -> None:
    names = (name for name in moves.LEGACY_DTYPES if hasattr(torch.sparse, name))
    patches.provide(torch.cuda.sparse, {name: partial(_sparse_on_gpu, getattr(torch.sparse, name)) for name in names})
    wrap = internals.need("torch.Tensor._make_wrapper_subclass")
    patches.put(Tensor, "_make_wrapper_subclass", staticmethod(partial(_make_wrapper, wrap)))


def _make_wrapper(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """A wrapper is given the device of what it wraps, and torch would take that for a real one."""
    is_positional = len(args) > _WRAPPER_DEVICE
    device = args[_WRAPPER_DEVICE] if is_positional else kwargs.get("device")
    if device is None or run.gpus is None or moves.parse(device).type != "cuda":
        return original(*args, **kwargs)
    if is_positional:
        wrapper = original(*args[:_WRAPPER_DEVICE], CPU, *args[_WRAPPER_DEVICE + 1 :], **kwargs)
    else:
        wrapper = original(*args, **kwargs | {"device": CPU})
    # Until its constructor ends, it may fail on any question that its class answers. A sparse one has no storage.
    with internals.unwatched(), suppress(RuntimeError):
        mark(wrapper.untyped_storage(), moves.destination(device))
    return wrapper


def _sparse_on_gpu(kind: Any, *args: Any) -> Tensor:
    place = next((placement_of(each) for each in tensors_in(args)), None) or moves.destination("cuda")
    with internals.unwatched():
        tensor: Tensor = kind(*args).clone()
    mark(holder(tensor), place)
    return tensor


def _note_origin(tensor: Tensor, cause: Cause) -> None:
    if mode.is_on() and not hasattr(keeper := holder(tensor), run.key):
        with internals.unwatched():
            mark(keeper, Placement(real(tensor.device), False, cause))


def _tensor_made(tensor: Tensor, *args: Any, **kwargs: Any) -> None:
    # Parameters and other subclasses wrap a tensor that has its origin already.
    if type(tensor) is Tensor:
        if run.gpus is not None and run.gpus.is_default_type and not any(isinstance(each, Tensor) for each in args):
            mark(holder(tensor), Placement(run.gpus.resolve(None), True, Cause.CURRENT_GPU))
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
    known: Placement | None = getattr(untyped, run.key, None)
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
        if not run.active or not mode.is_on():
            return kind(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and run.gpus is not None:
            _check_source(kind, args[0])
            return Tensor.view_as(args[0], args[0]) if args[0].dtype is kind.dtype else kind(*args, **kwargs)
        if kind.is_cuda and run.gpus is not None:
            return _on_simulated_gpu(kind, args, kwargs.pop("device", None), kwargs)
        tensor = kind(*args, **kwargs)
        _note_origin(tensor, Cause.CURRENT_GPU if kind.is_cuda else Cause.DEFAULT)
        return tensor

    def __instancecheck__(cls, value: object) -> bool:
        if run.gpus is None or not isinstance(value, Tensor):
            return isinstance(value, cls.real_type)
        return bool(value.type() == moves.type_name(cls.real_type))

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


_stand_ins: dict[type, type] = {}


def _stand_in(kind: Any) -> type:
    if kind not in _stand_ins:
        # `Tensor.type` reads the name that a class was created with, so that is the full one.
        namespace = {"real_type": kind, "__module__": kind.__module__, "__qualname__": kind.__name__}
        _stand_ins[kind] = _LegacyType(moves.type_name(kind), (), namespace)
    return _stand_ins[kind]


def _check_source(kind: Any, source: Tensor) -> None:
    """A legacy constructor takes a tensor of its own type only (tensor_new.cpp legacy_tensor_generic_ctor_new)."""
    place = placement_of(source)
    if place.simulated != kind.is_cuda:
        error = TypeError(
            f"expected TensorOptions(dtype={kind.dtype}, device={'cuda' if kind.is_cuda else 'cpu'}) "
            f"(got TensorOptions(dtype={source.dtype}, device={place.device}))"
        )
        raise explained(error, [Party.of("the argument", source)], "convert with .to(), not with a legacy constructor")


def _on_simulated_gpu(kind: Any, args: tuple[Any, ...], device: Any, kwargs: dict[str, Any]) -> Tensor:
    place = moves.destination("cuda" if device is None else device)
    if not place.simulated:
        raise RuntimeError(
            f"legacy constructor expects device type: cuda but device type: {place.device.type} was passed"
        )
    with internals.unwatched():
        # The copy keeps the tensor from sharing memory with a NumPy array.
        tensor: Tensor = getattr(torch, kind.__name__)(*args, **kwargs).clone()
        if args and not isinstance(args[0], (int, torch.Size)):
            syncs.copied(CPU, place.device, tensor)
    mark(holder(tensor), place)
    return tensor
