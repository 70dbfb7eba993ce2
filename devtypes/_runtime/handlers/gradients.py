"""Gives each gradient the simulated device of its tensor whenever Python code can see the gradient."""

import functools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.device import gpus
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import UNSEEN, Placement, holder, is_misplaced, mark, placement_of, recorded

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_GRADIENT_FIX = "give the gradient the device of the tensor that it belongs to"


def placed(gradient: Any, place: Placement | None) -> Any:
    """Return the gradient marked as being on the device of `place`, cloned if it was marked with another."""
    if not isinstance(gradient, Tensor) or place is None or place is UNSEEN:
        return gradient
    if recorded(gradient) is None:
        mark(holder(gradient), place)
    elif is_misplaced(gradient, place):
        # On the CPU the engine passes one tensor on where CUDA would have made a copy.
        with internals.unwatched():
            gradient = gradient.clone()
        mark(holder(gradient), place)
    return gradient


def validated(gradient: Any, place: Placement | None, prefix: str, index: int) -> Any:
    """Return a gradient after checking that it is on its tensor's device.

    As in engine.cpp validate_outputs, a 0-dim gradient is moved there, and any other is a fault.
    """
    if place is None or not is_misplaced(gradient, place):
        return gradient
    if gradient.dim() == 0:
        return placed(gradient, place)
    operand = FaultOperand.of("the gradient", gradient)
    message = (
        f"{prefix}invalid gradient at index {index} - expected device {place.device} but got {operand.place.device}"
    )
    faults.fail(RuntimeError(message), [operand, FaultOperand("its tensor", place)], _GRADIENT_FIX)
    return placed(gradient, place)


@contextmanager
def current_gpu(places: Sequence[Placement | None]) -> Iterator[None]:
    """Make the first simulated GPU among `places` current during the block.

    The engine runs each GPU's share of backward in a thread for which that GPU is current.
    """
    simulated, place = (
        gpus.simulated,
        next((candidate for candidate in places if candidate is not None and candidate.simulated), None),
    )
    before = -1 if simulated is None or place is None else simulated.exchange(place.device.index)
    try:
        yield
    finally:
        if simulated is not None:
            simulated.exchange(before)


def places_of(values: Sequence[Any]) -> list[Placement | None]:
    return [placement_of(value) if isinstance(value, Tensor) else None for value in values]


def _backward(function: Any, args: Args, kwargs: Kwargs) -> Any:
    for name in ("gradient", "grad_tensors", "grad_outputs"):
        given = kwargs.get(name)
        places_of(given if isinstance(given, (tuple, list)) else [given])  # Those that the user passes are not new.
    return function(*args, **kwargs)


def _grad(function: Any, args: Args, kwargs: Kwargs) -> Any:
    # With is_grads_batched, the results leave the engine in wrappers that hide their memory.
    gradients, inputs = _backward(function, args, kwargs), args[1] if len(args) > 1 else kwargs["inputs"]
    if not isinstance(gradients, tuple) or not isinstance(inputs, (tuple, list)):
        return gradients
    return tuple(map(placed, gradients, places_of(inputs)))


def _get_grad(function: Any, args: Args, kwargs: Kwargs) -> Any:
    gradient = function(*args)
    if gradient is not None and recorded(gradient) is None:
        mark(holder(gradient), placement_of(args[0]))
    return gradient


def _set_grad(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor, gradient = args
    if isinstance(gradient, Tensor):
        operands = [FaultOperand.of("the gradient", gradient), FaultOperand.of("its tensor", tensor)]
        if is_misplaced(gradient, operands[1].place):
            theirs, ours = (operand.place.device for operand in operands)
            if theirs.type != ours.type:
                clash = f"with device type '{theirs.type}' to a tensor with device type '{ours.type}'"
            else:
                clash = (
                    f"located on device with index '{theirs.index}' "
                    f"to a tensor located on device with index '{ours.index}'"
                )
            message = (
                f"attempting to assign a gradient {clash}. "
                "Please ensure that the gradient and the tensor are on the same device"
            )
            faults.fail(RuntimeError(message), operands, _GRADIENT_FIX)
            gradient = placed(gradient, operands[1].place)
    return function(tensor, gradient)


def _set_data(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor = args[0]
    with internals.unwatched():
        if has_gradient := tensor.is_leaf and tensor.grad is not None:
            _get_grad(lambda leaf: leaf.grad, (tensor,), {})  # It stays where the tensor has been until now.
        if (
            gpus.simulated is not None
            and (has_gradient or internals.is_held_elsewhere(tensor))
            and is_misplaced(args[1], recorded(tensor))
        ):
            gpus.simulated.displaced[id(tensor)] = tensor
    return function(*args)


def _register_hook(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor, hook = args
    place = placement_of(tensor)
    leaf = weakref.ref(tensor) if tensor.is_leaf else None

    @functools.wraps(hook)
    def placing(gradient: Any) -> Any:
        if not mode.watcher.is_in_use:
            return hook(gradient)
        owner = None if leaf is None else leaf()
        now = place if owner is None else placement_of(owner)  # A parameter may have moved since.
        with current_gpu([now]):
            result = hook(placed(gradient, now))
        if is_misplaced(result, now):
            operand = FaultOperand.of("the hook's result", result)
            was, got = ("CUDA" if side.simulated else "CPU" for side in (now, operand.place))
            change = f"type of value (was {was} tensor got {got} tensor)"
            change = change if was != got else "device of value"
            error = RuntimeError(f"hook '{getattr(hook, '__name__', hook)}' has changed the {change}")
            faults.fail(error, [operand, FaultOperand("its tensor", now)], _GRADIENT_FIX)
            return placed(result, now)
        return result

    return function(tensor, placing)


HANDLERS: dict[str, Handler] = {
    "torch.Tensor.grad": _get_grad,
    "torch.Tensor.grad=": _set_grad,
    "torch.Tensor.data=": _set_data,
    "torch.Tensor.register_hook": _register_hook,
    "torch.autograd.grad": _grad,
    **dict.fromkeys(("torch.Tensor.backward", "torch.autograd.backward"), _backward),
}
