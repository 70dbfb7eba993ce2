"""Simulates a GPU's autocast, with that GPU's own lists of operators (autocast_mode.h)."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from devtypes._core import codes
from devtypes._runtime.base import internals, kernel_hooks
from devtypes._runtime.base.mode import Args, Kwargs
from devtypes._runtime.device import widening
from devtypes._runtime.device.kinds import GpuKind
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.placement import CPU, recorded, tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_BANNED = (
    "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.\n"
    "Give the logits to torch.nn.functional.binary_cross_entropy_with_logits or torch.nn.BCEWithLogitsLoss."
)


def switch_of(kind: GpuKind | None) -> Callable[[], bool]:
    """Return the fastest function that tells whether autocast is on for the CPU or for this kind of GPU.

    torch's own check leaves out MPS.
    """
    is_any: Callable[[], bool] = internals.is_any_autocast_enabled
    if kind is None or kind.type == "cuda":
        return is_any
    return lambda: is_any() or torch.is_autocast_enabled(kind.type)


@contextmanager
def applied(kind: GpuKind) -> Iterator[None]:
    """Switch the CPU's autocast off and apply the GPU's instead, for the length of one GPU operation."""
    with ExitStack() as stack:
        if torch.is_autocast_enabled("cpu"):
            torch.set_autocast_enabled("cpu", False)
            stack.callback(torch.set_autocast_enabled, "cpu", True)
        if torch.is_autocast_enabled(kind.type):
            stack.enter_context(kernel_hooks.autocast.on(kind.autocast_operators, partial(_run, kind)))
        yield


def _run(kind: GpuKind, name: str, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    policy, low = kind.kernels.autocast[name], torch.get_autocast_dtype(kind.type)
    if policy == "banned":
        advice = "pass the logits to binary_cross_entropy_with_logits, or compute the loss outside autocast"
        faults.fail(RuntimeError(_BANNED), (), advice, codes.UNSUPPORTED)
    if policy == "float32_result":
        position = internals.parameter_names(operator).index("dtype")
        if _is_eligible(args[0]) and len(args) <= position and kwargs.get("dtype") is None:
            kwargs = kwargs | {"dtype": torch.float32}
        return operator(*args, **kwargs)
    if policy == "low":
        dtype = low
    elif policy == "widest":
        dtype = _widest(low, args, kwargs)
    else:
        dtype = torch.float32
    args, kwargs = widening.mapped(lambda tensor: tensor.to(dtype) if _is_eligible(tensor) else tensor, (args, kwargs))
    if policy == "low" and widening.sole_half(args, kwargs):
        return widening.run(operator, args, kwargs, dtype)
    return operator(*args, **kwargs)


def _is_eligible(tensor: Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.dtype is torch.float64:
        return False
    return bool(tensor.dim()) or (place := recorded(tensor)) is None or place.device is not CPU


def _widest(low: torch.dtype, args: Args, kwargs: Kwargs) -> torch.dtype:
    for tensor in filter(_is_eligible, tensors_in([args, kwargs])):
        if tensor.dtype is not low:
            if tensor.dtype is not torch.float32:
                error = RuntimeError("Unexpected floating ScalarType in at::autocast::prioritize")
                advice = f"an operand is {tensor.dtype} under autocast to {low}; pass it through .float()"
                faults.fail(error, (), advice, codes.UNSUPPORTED)
            return torch.float32
    return low
