"""Decides which calls make the host wait for a GPU."""

from collections.abc import Callable
from typing import Any

import torch

from devtypes._ops import Condition, Question
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus, waits
from devtypes._runtime.events import policy
from devtypes._runtime.handlers.calls import Call
from devtypes._runtime.tracking.placement import CPU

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


def _holds(condition: Condition, call: Call) -> bool:
    """Answer one question of a stub's `@syncs_if`."""
    values = [call.values.get(name) for name in condition.parameters]
    operands = [each for name in condition.parameters for each in call.operands if each.parameter.name == name]
    match condition.question:
        case Question.ON_GPU:
            return any(each.place.on_gpu for each in operands)
        case Question.ON_CPU:
            return any(each.place.device is CPU for each in operands)
        case Question.UNSET:
            return values[0] is None or values[0] is False or (isinstance(values[0], int) and values[0] == -1)
        case Question.EQUAL:
            return len({0 if value is None else value for value in values}) == 1
        case Question.ON_OTHER_GPU:
            places = [each.place for each in operands]
            return len(places) == 2 and places[0].on_gpu and places[0].device is not places[1].device
        case Question.OUTNUMBERS:
            # TensorCompare.cpp isin_Tensor_Tensor_out calls unique when there are many test elements.
            sizes = [each.tensor.numel() for each in operands]
            return len(sizes) == 2 and sizes[0] >= int(10.0 * sizes[1] ** 0.145)
        case Question.PUTS_FROM_HOST:
            return any(
                each.place.on_gpu and each.position is not None
                if each.tensor.dtype is torch.bool
                else each.place.device is CPU
                for each in operands
            )


def check_call(name: str, call: Call) -> None:
    if not policy.current.careful:
        return
    for number in call.numbers:
        waits.read(number, f"{name}() reads a GPU tensor as a number")
    if not any(each.place.on_gpu for each in call.operands):
        return
    conditions = call.rule.syncs_if
    if "host_read" in call.rule.traits:
        waits.read(call.operands[0].tensor, f"{name.strip('_')}() reads a GPU tensor")
    elif "syncs" in call.rule.traits or (conditions and all(_holds(each, call) for each in conditions)):
        waits.report(f"{name}() needs values from the GPU to go on")
