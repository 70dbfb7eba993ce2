"""Decides which calls make the host wait for a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus, waits
from devtypes._runtime.events import policy
from devtypes._runtime.handlers.calls import Call
from devtypes._runtime.tracking.placement import CPU, placement_of

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def install(patches: Patches) -> None:
    """Watch the explicit waits. They never reach a function mode."""

    def waiting(event: str) -> Callable[..., Any]:
        def advice(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if gpus.simulated is None:  # The simulated ones report themselves.
                waits.report(event)
            return original(*args, **kwargs)

        return advice

    for name in ("cuda.synchronize", "accelerator.synchronize", "cuda.Stream.synchronize", "cuda.Event.synchronize"):
        patches.around(f"torch.{name}", waiting(f"torch.{name}() is called"))


def _is_on_gpu(value: object) -> bool:
    return isinstance(value, Tensor) and placement_of(value).on_gpu


def _fills_from_another_gpu(call: Call) -> bool:
    target, *value = call.operands
    return bool(value) and value[0].place.on_gpu and value[0].place.device is not target.place.device


def _sorts_for_isin(call: Call) -> bool:
    """TensorCompare.cpp isin_Tensor_Tensor_out calls unique when there are many test elements."""
    if len(call.operands) < 2 or call.values.get("assume_unique"):
        return False
    elements, tests = (each.tensor.numel() for each in call.operands[:2])
    return bool(tests >= int(10.0 * elements**0.145))


_CONDITIONS: dict[str, Callable[[Call], bool]] = {
    "one_hot": lambda call: call.values.get("num_classes", -1) == -1,
    "repeat_interleave": lambda call: _is_on_gpu(call.values.get("repeats")) and call.values.get("output_size") is None,
    "where": lambda call: any(each.place.device is CPU for each in call.operands),
    "masked_fill": lambda call: _is_on_gpu(call.values.get("value")),
    "index_fill": lambda call: _is_on_gpu(call.values.get("value")),
    "fill": _fills_from_another_gpu,
    "narrow": lambda call: _is_on_gpu(call.values.get("start")),
    "histc": lambda call: call.values.get("min", 0) == call.values.get("max", 0),
    "normal": lambda call: _is_on_gpu(call.values.get("std")),
    "isin": _sorts_for_isin,
    "index_put": lambda call: any(
        each.place.device is CPU
        if each.tensor.dtype is not torch.bool
        else each.place.on_gpu and each.position is not None
        for each in call.operands[1:]
    ),
}
"""Operators that wait only for some arguments. The stubs mark those that always do."""
_HOST_READS = ("item", "tolist", "__bool__", "__int__", "__float__", "__complex__", "__index__", "is_nonzero")


def check_call(name: str, call: Call) -> None:
    if not policy.current.careful:
        return
    for number in call.numbers:
        waits.read(number, f"{name}() reads a GPU tensor as a number")
    if not any(each.place.on_gpu for each in call.operands):
        return
    if name in _HOST_READS:
        waits.read(call.operands[0].tensor, f"{name.strip('_')}() reads a GPU tensor")
    elif "syncs" in call.rule.traits or _CONDITIONS.get(name.removesuffix("_"), lambda call: False)(call):
        waits.report(f"{name}() needs values from the GPU to go on")
