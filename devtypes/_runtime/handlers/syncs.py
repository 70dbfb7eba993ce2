"""Decides which calls make the CPU wait for a GPU."""

from collections.abc import Callable
from typing import Any

import torch

from devtypes._ops import Condition, Question
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus, waits
from devtypes._runtime.events import policy
from devtypes._runtime.handlers.calls import BoundCall, Operand
from devtypes._runtime.tracking.placement import CPU

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def install(patches: Patches) -> None:
    """Patch the `synchronize` functions to report their waits. They never reach a function mode."""

    def waiting(event: str) -> Callable[..., Any]:
        def advice(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if gpus.simulated is None:  # The simulated ones report themselves.
                waits.report(event)
            return original(*args, **kwargs)

        return advice

    for name in ("cuda.synchronize", "accelerator.synchronize", "cuda.Stream.synchronize", "cuda.Event.synchronize"):
        patches.around(f"torch.{name}", waiting(f"torch.{name}() is called"))


def _holds(condition: Condition, call: BoundCall) -> bool:
    """Return whether a call meets one condition of a stub's `@syncs_if`."""
    values = [call.values.get(name) for name in condition.parameters]
    operands = [operand for name in condition.parameters for operand in call.operands if operand.parameter.name == name]
    match condition.question:
        case Question.ON_GPU:
            return any(operand.place.on_gpu for operand in operands)
        case Question.ON_CPU:
            return any(operand.place.device is CPU for operand in operands)
        case Question.UNSET:
            return _is_unset(values[0])
        case Question.EQUAL:
            return len({0 if value is None else value for value in values}) == 1
        case Question.ON_OTHER_GPU:
            return len(operands) == 2 and _is_on_other_gpu(*operands)
        case Question.OUTNUMBERS:
            return len(operands) == 2 and _outnumbers(*operands)
        case Question.PUTS_FROM_HOST:
            return any(map(_makes_index_put_wait, operands))


def _is_unset(value: object) -> bool:
    return value is None or value is False or (isinstance(value, int) and value == -1)


def _is_on_other_gpu(first: Operand, second: Operand) -> bool:
    return first.place.on_gpu and first.place.device is not second.place.device


def _outnumbers(test_elements: Operand, elements: Operand) -> bool:
    """Return whether `isin` has enough test elements to call `unique` (TensorCompare.cpp isin_Tensor_Tensor_out)."""
    return test_elements.tensor.numel() >= int(10.0 * elements.tensor.numel() ** 0.145)


def _makes_index_put_wait(operand: Operand) -> bool:
    """Return whether an operand of `index_put` is a GPU mask among the indices, or any other tensor on the CPU."""
    if operand.tensor.dtype is torch.bool:
        return operand.place.on_gpu and operand.position is not None
    return operand.place.device is CPU


def check_call(name: str, call: BoundCall) -> None:
    if not policy.current.careful:
        return
    for number in call.numbers:
        waits.read(number, f"{name}() reads a GPU tensor as a number")
    if not any(operand.place.on_gpu for operand in call.operands):
        return
    conditions = call.rule.syncs_if
    if "host_read" in call.rule.traits:
        waits.read(call.operands[0].tensor, f"{name.strip('_')}() reads a GPU tensor")
    elif "syncs" in call.rule.traits or (conditions and all(_holds(condition, call) for condition in conditions)):
        waits.report(f"{name}() needs values from the GPU to go on")
