"""Checks that the tensors saved in an autograd graph are still on the right device when backward uses them."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from devtypes._runtime.base import internals
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.events import faults
from devtypes._runtime.handlers import wording
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import Placement, is_misplaced, recorded

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def nodes_of(outputs: Iterable[Any]) -> Iterator[Any]:
    """Yield every node of the autograd graph behind `outputs`, once."""
    with internals.unwatched():
        waiting = [
            output.grad_fn if isinstance(output, Tensor) else getattr(output, "node", None) for output in outputs
        ]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
            yield node


def watch_displaced(gpus: Gpus, nodes: Iterable[Any]) -> list[Any]:
    """Add a device check to each autograd node whose saved parameter has moved, and return the hooks' handles.

    Another hook may yet move it back, so the check runs just before the node.
    """
    displaced, handles = set(gpus.displaced), []
    for node in nodes:
        if isinstance(node, BackwardCFunction):
            continue
        if id(getattr(node, "variable", None)) in displaced:
            handles.append(node.register_prehook(partial(_compare_old_gradient, node.variable)))
        elif any(id(tensor) in displaced for tensor in internals.saved_tensors(node, gpus.has_saved_tensor_hooks)):
            handles.append(node.register_prehook(partial(_compare_saved, displaced)))
    return handles


def _compare_old_gradient(leaf: Tensor, gradients: tuple[Any, ...]) -> None:
    """Report a fault if a new gradient is added to one that stayed behind when its tensor moved (accumulate_grad.h)."""
    with internals.unwatched():
        old = leaf.grad
    if old is not None and gradients[0] is not None and (place := recorded(leaf)) and is_misplaced(old, place):
        operand = FaultOperand.of("the earlier gradient", old)
        error = wording.different_devices(place.device, operand.place.device)
        faults.fail(error, [operand, FaultOperand("its tensor", place)], "set .grad to None when you replace .data")


def _compare_saved(displaced: set[int], gradients: object) -> None:
    saved = list(filter(_must_be_with_the_gradient, internals.saved_tensors(internals.running_node(), False)))
    for moved in (tensor for tensor in saved if id(tensor) in displaced):
        for other in (tensor for tensor in saved if id(tensor) not in displaced):
            if (place := recorded(other)) is not None and is_misplaced(moved, place):
                return _refuse(moved, place, "move the module after backward, not between forward and backward")


def check_unpacked(tensor: Any, place: Placement | None) -> None:
    """Report a fault if an unpack hook returned a tensor on another device than the one that it was packed from."""
    node = internals.running_node()
    if node is None or isinstance(node, BackwardCFunction) or place is None or not is_misplaced(tensor, place):
        return
    if _must_be_with_the_gradient(tensor):
        _refuse(tensor, place, "have the unpack hook move the tensor back to the device that it was packed from")


def _must_be_with_the_gradient(tensor: Tensor) -> bool:
    """Return whether a saved tensor must be on the gradient's device.

    Indices, lengths and scalars may stay on the CPU.
    """
    with internals.unwatched():
        return tensor.is_floating_point() and tensor.dim() > 0 and tensor.numel() > 0


def _refuse(saved: Tensor, place: Placement, advice: str) -> None:
    operand = FaultOperand.of("the saved tensor", saved)
    error = wording.different_devices(place.device, operand.place.device)
    faults.fail(error, [operand, FaultOperand("the gradient", place)], advice)
