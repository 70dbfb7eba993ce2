"""Handles the operations that take a tensor to another device: `to`, `cuda`, `cpu`, `type`, `type_as` and `copy_`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals
from devtypes._runtime.base.mode import HANDLER_DEPTH, Args, Handler, Kwargs
from devtypes._runtime.device import gpus, races, waits
from devtypes._runtime.device.legacy import legacy_name, type_name
from devtypes._runtime.device.requests import DEVICE_TYPES, destination, parse
from devtypes._runtime.handlers import host
from devtypes._runtime.tracking.operands import remember_move
from devtypes._runtime.tracking.placement import (
    CPU,
    UNSEEN,
    PlacedBy,
    Placement,
    holder,
    inherit,
    mark,
    parts_of,
    placement_of,
    quick_holder,
    quick_placement,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_CHOSEN, _DEFAULT, _GIVEN = PlacedBy.CHOSEN, PlacedBy.DEFAULT, PlacedBy.GIVEN


def move(tensor: Tensor, target: Placement, convert: Callable[[Tensor], Tensor], blocking: bool = True) -> Tensor:
    """Return `tensor` moved to `target`.

    `convert` is the real operation, aimed at the CPU if the target is simulated.
    """
    source = quick_placement(tensor)
    if source.device is target.device:
        if source.cause is _DEFAULT and target.cause in (_CHOSEN, _GIVEN):
            source = source.followed()  # It is on the CPU by choice now, which changes the fix that an error offers.
            source.cause, source.leader = _CHOSEN, target.root
            mark(holder(tensor), source)
        result = convert(tensor)
        inherit(result, source)
        return result
    if blocking and source is not UNSEEN:
        waits.copied(source.device, target.device, tensor)
    staged = with_own_gradient(tensor) if source.simulated or target.simulated else tensor
    result = convert(staged)
    if result is staged or quick_holder(result) is quick_holder(staged):
        result = result.to(copy=True)
    mark(quick_holder(result), target)
    if not blocking and source.simulated and target.device is CPU and result.layout is torch.strided and result.numel():
        host.pin(result)  # TensorConversions.cpp _to_copy does so, and that lets the copy lag.
        races.start(result)
    if type(result) is not Tensor:
        _move_parts(tensor, result, target)
    remember_move(tensor, source, target)
    return result


def _move_parts(wrapper: Tensor, moved: Tensor, target: Placement) -> None:
    """Place the inner tensors of a moved wrapper subclass on `target`.

    The original and the copy may share one, because no real copy was needed. One that cannot be copied now counts as
    being on both devices.
    """
    earlier = {id(holder(part)) for part in parts_of(wrapper)}
    for name, part in vars(moved).items() if earlier else ():
        if isinstance(part, Tensor) and id(holder(part)) in earlier:
            setattr(moved, name, copy := part.clone())
            # A jagged tensor's size is looked up by the object that holds its offsets.
            if moved.is_nested and part in (sizes := internals.jagged_sizes()):
                sizes[copy] = sizes[part]
    for part in parts_of(moved):
        mark(holder(part), UNSEEN if id(holder(part)) in earlier else target)


def with_own_gradient(tensor: Tensor) -> Tensor:
    """Return `tensor`, negated twice if it needs a gradient, so that backward makes a new tensor as a real move's does.

    Otherwise one gradient would serve both devices. Two negations are exact for every value.
    """
    if torch.is_grad_enabled() and tensor.requires_grad and tensor.layout is torch.strided and tensor.itemsize > 1:
        return tensor.neg().neg()
    return tensor


def noting_copies(clone: Handler) -> Handler:
    """Wrap the handler of `clone` so that it records the line that cloned a CPU tensor.

    The copy stays behind if its original's module is moved later, and that line is then to blame.
    """

    def handle(function: Any, args: Args, kwargs: Kwargs) -> Any:
        result = clone(function, args, kwargs)
        if type(result) is Tensor and (place := quick_placement(result)).cause is _DEFAULT and place.device is CPU:
            mark(holder(result), place.after_cloning())
        return result

    return handle


def is_moved_copy(tensor: Tensor) -> bool:
    return placement_of(tensor).on_gpu and type(tensor.grad_fn).__name__.startswith("ToCopy")


def _real_device(target: Placement) -> torch.device:
    return CPU if target.simulated else target.device


def _is_blocking(rest: Args, kwargs: Kwargs) -> bool:
    return not kwargs.get("non_blocking", next((arg for arg in rest if isinstance(arg, bool)), False))


def _to(function: Any, args: Args, kwargs: Kwargs) -> Any:
    if len(args) == 2 and not kwargs and type(args[0]) is Tensor:
        place = quick_placement(args[0])
        if place.simulated and args[1] is place.handle:
            return args[0]  # The usual `x.to(y.device)`, which has nothing to do.
    tensor, rest, options = args[0], args[1:], dict(kwargs)
    request: Any
    if rest and isinstance(rest[0], (Tensor, *DEVICE_TYPES)) and not isinstance(rest[0], bool):
        request, rest = rest[0], rest[1:]
    else:
        request = next((options.pop(name) for name in ("device", "tensor", "other") if name in options), None)
    if isinstance(request, Tensor):
        target, rest = placement_of(request).followed(), (request.dtype, *rest)
    elif isinstance(request, DEVICE_TYPES):
        target = destination(request, HANDLER_DEPTH)
    else:
        result = function(*args, **kwargs)
        if isinstance(tensor, Tensor):
            inherit(result, quick_placement(tensor))
        return result
    device = _real_device(target)
    return move(tensor, target, lambda staged: function(staged, device, *rest, **options), _is_blocking(rest, options))


def _to_operator(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Handle the ATen operators behind `Tensor.to`, which an exported graph calls."""
    if len(args) > 1 or kwargs.get("device") is None:
        return _to(function, args, kwargs)
    target = destination(kwargs["device"], HANDLER_DEPTH)
    options = kwargs | {"device": _real_device(target)}
    return move(args[0], target, lambda staged: function(staged, **options), _is_blocking((), kwargs))


def _cuda(function: Any, args: Args, kwargs: Kwargs) -> Any:
    request = args[1] if len(args) > 1 else kwargs.get("device")
    target = destination("cuda" if request is None else request)
    if target.device is CPU and type(request) is int:
        return move(args[0], target, lambda tensor: tensor)  # The run has gone on past an index of -1.
    if not target.on_gpu or (target.device.type != "cuda" and not target.simulated):
        raise RuntimeError("Invalid device, must be cuda device")
    layout = kwargs.get("memory_format") or torch.preserve_format

    def convert(tensor: Tensor) -> Any:
        return tensor.to(CPU, memory_format=layout) if target.simulated else function(tensor, *args[1:], **kwargs)

    return move(args[0], target, convert, _is_blocking(args[2:], kwargs))


def _cpu(function: Any, args: Args, kwargs: Kwargs) -> Any:
    return move(args[0], Placement(CPU, False, PlacedBy.HOST), lambda tensor: function(tensor, *args[1:], **kwargs))


def _type_as(function: Any, args: Args, kwargs: Kwargs) -> Any:
    other = args[1] if len(args) > 1 else kwargs["other"]
    if not isinstance(other, Tensor) or not isinstance(args[0], Tensor):
        return function(*args, **kwargs)
    return move(args[0], placement_of(other).followed(), lambda tensor: function(tensor, other))


def _type(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor, options = args[0], dict(kwargs)
    kind = args[1] if len(args) > 1 else options.pop("dtype", None)
    if kind is None:
        return legacy_name(tensor)
    source = target = placement_of(tensor)
    if isinstance(kind, (str, type)):
        kind = type_name(kind)
        wants_gpu = ".cuda." in kind or (
            kind == "torch.Tensor" and gpus.simulated is not None and gpus.simulated.is_default_type
        )
        if not wants_gpu:
            target = Placement(CPU, False, PlacedBy.HOST)
        elif source.device.type != "cuda":
            target = destination("cuda")
        kind = kind.replace(".cuda.", ".") if target.simulated else kind
    return move(
        tensor, target, lambda staged: function(staged, kind, *args[2:], **options), _is_blocking(args[2:], options)
    )


def _copy(function: Any, args: Args, kwargs: Kwargs) -> Any:
    if len(args) > 1 and isinstance(args[0], Tensor) and isinstance(args[1], Tensor):
        target, source = quick_placement(args[0]), quick_placement(args[1])
        if source.device is not target.device and UNSEEN not in (source, target):
            if _is_blocking(args[2:], kwargs):
                waits.copied(source.device, target.device, args[1])
            elif source.simulated and target.device is CPU:
                # CUDA returns from a copy into pageable memory only when it is done.
                if host.is_pinned(args[0]):
                    races.start(args[0])
                else:
                    races.settle()
            if source.simulated or target.simulated:
                args = (args[0], with_own_gradient(args[1]), *args[2:])
    return function(*args, **kwargs)


def _parse_to(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Handle the function with which `Module.to` parses its arguments, so that it gives simulated devices."""
    if args and type(args[0]) is int:
        args = (parse(args[0]), *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs = kwargs | {"device": parse(kwargs["device"])}
    device, *rest = function(*args, **kwargs)
    model = args[0] if args else kwargs.get("tensor")
    return placement_of(model).device if isinstance(model, Tensor) else device, *rest


def _device(function: Any, args: Args, kwargs: Kwargs) -> Any:
    given = (*args, *kwargs.values())
    return parse(given[0]) if len(given) == 1 and type(given[0]) is int else function(*args, **kwargs)


HANDLERS: dict[str, Handler] = {
    "torch.Tensor.to": _to,
    **dict.fromkeys(("torch.ops.aten.to", internals.COPY_OPERATOR), _to_operator),
    "torch.Tensor.cuda": _cuda,
    "torch.Tensor.cpu": _cpu,
    "torch.Tensor.type": _type,
    "torch.Tensor.type_as": _type_as,
    "torch.Tensor.copy_": _copy,
    internals.PARSE_TO: _parse_to,
    "torch.device": _device,
}
