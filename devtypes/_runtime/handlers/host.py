"""Handles the calls that inspect a tensor from the CPU: `.device`, printing, conversion to NumPy and pinning."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devtypes._core import codes
from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.errors import refuse_dlpack
from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.device import gpus, legacy, waits
from devtypes._runtime.events import faults
from devtypes._runtime.handlers import foreign
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import (
    CPU,
    UNSEEN,
    Placement,
    hand_out,
    holder,
    mark,
    on_record,
    placement_of,
    put_on_record,
    quick_placement,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_PINNING_ADVICE = "keep the data on the CPU, or set pin_memory=False"


def _if_simulated(answer: Callable[[Placement], object]) -> Handler:
    def handle(function: Any, args: Args, kwargs: Kwargs) -> Any:
        if isinstance(tensor := args[0] if args else kwargs.get("input"), Tensor):
            place = quick_placement(tensor)
            if place.simulated:
                return answer(place)
        return function(*args, **kwargs)

    return handle


def _device(function: Any, args: Args, kwargs: Kwargs) -> Any:
    place = quick_placement(args[0])
    if not place.simulated and (place is UNSEEN or function(*args) != place.device):
        return function(*args)
    return hand_out(place)


def _numpy(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor = args[0]
    place = placement_of(tensor)
    if place.device is CPU:
        return function(*args, **kwargs)
    if kwargs.get("force"):
        waits.copied(place.device, CPU, tensor)
        array = function(*args, **kwargs)
        return array.copy() if place.simulated else array
    advice = "call .detach().cpu() or .item() before NumPy gets it, or keep the computation in torch"
    if place.reduced is not None:
        advice += f"; it was computed at {frames.quote(place.reduced)}"
    if place.simulated:
        message = f"can't convert {place.device} device type tensor to numpy. "
        message += "Use Tensor.cpu() to copy the tensor to host memory first."
        faults.fail(TypeError(message), [FaultOperand.of("the tensor", tensor)], advice, codes.HOST_ONLY)
        return function(tensor.detach(), *args[1:], **kwargs).copy()
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        faults.explain(error, [FaultOperand.of("the tensor", tensor)], advice, codes.HOST_ONLY)
        raise


def _array(function: Any, args: Args, kwargs: Kwargs) -> Any:
    if placement_of(args[0]).device is CPU:
        foreign.check_conversion()
    return _numpy(function, args, kwargs)


def pin(tensor: Tensor) -> None:
    put_on_record(holder(tensor), "pinned", True)


def is_pinned(tensor: Tensor) -> bool:
    return bool(on_record(holder(tensor), "pinned"))


def _overlaps(tensor: Tensor) -> bool:
    if tensor.layout is not torch.strided or tensor.is_nested or not tensor.numel():
        return False
    return any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def _is_pinned(function: Any, args: Args, kwargs: Kwargs) -> Any:
    return function(*args, **kwargs) if gpus.simulated is None else is_pinned(args[0])


def _pin_memory(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor = args[0]
    place = placement_of(tensor)
    if place.simulated:
        message = f"cannot pin '{legacy.legacy_name(tensor)}' only dense CPU tensors can be pinned"
        faults.fail(RuntimeError(message), [FaultOperand.of("the tensor", tensor)], _PINNING_ADVICE, codes.HOST_ONLY)
    elif gpus.simulated is not None and _overlaps(tensor) and not is_pinned(tensor):
        # Memory.cpp _pin_memory keeps the strides, and copy_ refuses them.
        error = RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a single memory "
            "location. Please clone() the tensor before performing the operation."
        )
        advice = "an expanded tensor cannot be pinned; call .contiguous() on it"
        faults.fail(error, [FaultOperand.of("the tensor", tensor)], advice, codes.UNSUPPORTED)
    try:
        if gpus.simulated is None:
            result = function(*args, **kwargs)
        else:
            result = tensor if is_pinned(tensor) else tensor.clone()
            pin(result)
    except RuntimeError as error:
        if place.on_gpu:
            faults.explain(error, [FaultOperand.of("the tensor", tensor)], _PINNING_ADVICE, codes.HOST_ONLY)
        raise
    mark(holder(result), place)
    return result


def _text(function: Any, args: Args, kwargs: Kwargs) -> Any:
    waits.read(args[0], "printing reads a GPU tensor")
    with internals.without_subclasses():  # As Tensor.__torch_function__ would have it.
        return _seen_inside(function, args, kwargs)


def _seen_inside(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Run a tensor method, such as `__repr__`, with its inner torch calls intercepted, as it reads `.device`."""
    with waits.already_counted():
        is_needed = gpus.simulated is not None and mode.can_look_inside(function)
        return mode.look_inside(function, args, kwargs) if is_needed else function(*args, **kwargs)


_DLPACK_CODES = {"cuda": 2, "mps": 8}
HANDLERS: dict[str, Handler] = {
    "torch.Tensor.device": _device,
    "torch.Tensor.is_cuda": _if_simulated(lambda place: place.device.type == "cuda"),
    "torch.Tensor.is_mps": _if_simulated(lambda place: place.device.type == "mps"),
    "torch.Tensor.is_cpu": _if_simulated(lambda place: False),
    "torch.Tensor.is_shared": _if_simulated(lambda place: place.device.type == "cuda"),
    **dict.fromkeys(("torch.Tensor.get_device", "torch.get_device"), _if_simulated(lambda place: place.device.index)),
    "torch.Tensor.__dlpack_device__": _if_simulated(
        lambda place: (_DLPACK_CODES[place.device.type], place.device.index)
    ),
    "torch.Tensor.__dlpack__": _if_simulated(refuse_dlpack),
    "torch.Tensor.numpy": _numpy,
    "torch.Tensor.__array__": _array,
    "torch.Tensor.pin_memory": _pin_memory,
    "torch.Tensor.is_pinned": _is_pinned,
    **dict.fromkeys(("torch.Tensor.__repr__", "torch.Tensor.__format__"), _text),
    **{f"torch.Tensor.{name}": _seen_inside for name in ("__deepcopy__", "__reduce_ex__", "storage", "storage_type")},
}
