"""What the built-in steps of a backward pass would meet on a GPU: saved tensors that have left it, and memory."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from devtypes._runtime.base import internals
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.events import faults
from devtypes._runtime.handlers import wording
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import Placement, is_misplaced, recorded

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def nodes_of(outputs: Iterable[Any]) -> Iterator[Any]:
    with internals.unwatched():
        waiting = [each.grad_fn if isinstance(each, Tensor) else getattr(each, "node", None) for each in outputs]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
            yield node


def watch_displaced(gpus: Gpus, nodes: Iterable[Any]) -> list[Any]:
    """Check each step that saved a parameter which has moved since. A hook may yet bring it back, so check late."""
    displaced, handles = set(gpus.displaced), []
    for node in nodes:
        if not isinstance(node, BackwardCFunction) and any(
            id(each) in displaced for each in internals.plainly_saved(node)
        ):
            handles.append(node.register_prehook(partial(_compare_saved, displaced)))
    return handles


def _compare_saved(displaced: set[int], gradients: object) -> None:
    saved = list(filter(_must_be_with_the_gradient, internals.plainly_saved(internals.running_node())))
    for moved in (each for each in saved if id(each) in displaced):
        for other in (each for each in saved if id(each) not in displaced):
            if (place := recorded(other)) is not None and is_misplaced(moved, place):
                return _refuse(moved, place, "move the module after backward, not between forward and backward")


def check_unpacked(tensor: Any, place: Placement | None) -> None:
    """An unpack hook must give the tensor back on the device that it had."""
    node = internals.running_node()
    if node is None or isinstance(node, BackwardCFunction) or place is None or not is_misplaced(tensor, place):
        return
    if _must_be_with_the_gradient(tensor):
        _refuse(tensor, place, "have the unpack hook move the tensor back to the device that it was packed from")


def _must_be_with_the_gradient(tensor: Tensor) -> bool:
    """Indices, lengths and scalars may stay on the CPU."""
    with internals.unwatched():
        return tensor.is_floating_point() and tensor.dim() > 0 and tensor.numel() > 0


def _refuse(saved: Tensor, place: Placement, advice: str) -> None:
    party = Party.of("the saved tensor", saved)
    error = wording.different_devices(place.device, party.place.device)
    faults.fail(error, [party, Party("the gradient", place)], advice)
