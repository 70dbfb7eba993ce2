"""Simulates sending tensors to other processes: what a GPU allows, and where each tensor came from.

The data travels through shared memory, where CUDA would use an IPC handle.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from devtypes._core import codes
from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import requests
from devtypes._runtime.events import faults
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import (
    CPU,
    PlacedBy,
    Placement,
    holder,
    is_simulating,
    mark,
    on_record,
    put_on_record,
    recorded,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


@dataclass(frozen=True)
class _Origin:
    """A picklable record of a tensor's device, of the source line that chose it, and of the sending process."""

    gpu: int | None
    cause: PlacedBy
    line: frames.PackedLine | None
    caller: frames.PackedLine | None
    process: int


def install(patches: Patches) -> None:
    reducers = internals.process_reducers()
    for kind, send in ((Tensor, _send), (torch.nn.Parameter, _send), (torch.UntypedStorage, _send_storage)):
        patches.callback(reducers.__setitem__, kind, reducers[kind])
        reducers[kind] = partial(send, reducers[kind])
    patches.around("torch.Tensor.share_memory_", _share)


def _refuse(message: str, place: Placement, advice: str) -> None:
    faults.fail(RuntimeError(message), [FaultOperand("the tensor", place)], advice, codes.UNSUPPORTED)


def _check_shareable(place: Placement | None) -> None:
    """Report a fault for an MPS tensor, which has no shared memory (torch/csrc/StorageSharing.cpp)."""
    if place is not None and place.simulated and place.device.type == "mps":
        advice = "an MPS tensor cannot go to another process; send it on the CPU, and move it there"
        _refuse("_share_filename_: only available on CPU", place, advice)


def _share(original: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    if mode.is_on():
        _check_shareable(recorded(tensor))
    return original(tensor)


def _send(reduce: Callable[[Tensor], Any], tensor: Tensor) -> Any:
    """Pickle a tensor for another process, together with its simulated device and the source line that chose it."""
    place = recorded(tensor)
    _check_shareable(place)
    if place is not None and place.simulated and on_record(holder(tensor), "received"):
        message = (
            "Attempted to send CUDA tensor received from another process; this is not currently supported. "
            "Consider cloning before sending."
        )
        _refuse(message, place, "send a .clone() of it")
    with internals.unwatched():
        reduced = reduce(tensor)
    if place is None or not (place.simulated or (place.device is CPU and place.cause is not PlacedBy.UNKNOWN)):
        return reduced
    if place.simulated:
        put_on_record(holder(tensor), "sent", True)
    gpu = place.device.index if place.simulated else None
    origin = _Origin(gpu, place.cause, frames.packed(place.line), frames.packed(place.caller), os.getpid())
    return _received, (*reduced, origin)


def _send_storage(reduce: Callable[[Any], Any], storage: Any) -> Any:
    """Pickle a storage for another process. CUDA's go only as part of a tensor (multiprocessing/reductions.py)."""
    place: Placement | None = on_record(storage)
    if place is not None and place.simulated and place.device.type == "cuda" and not on_record(storage, "sent"):
        _refuse("Cannot pickle CUDA storage; try pickling a CUDA tensor instead", place, "send the tensor itself")
    with internals.unwatched():
        return reduce(storage)


def _received(rebuild: Callable[..., Tensor], args: tuple[Any, ...], origin: _Origin) -> Tensor:
    with internals.unwatched():
        tensor = rebuild(*args)
    if not is_simulating():
        return tensor
    place = Placement(CPU, False, PlacedBy.UNKNOWN) if origin.gpu is None else requests.destination(origin.gpu)
    place.cause, place.line, place.caller = origin.cause, frames.unpacked(origin.line), frames.unpacked(origin.caller)
    mark(holder(tensor), place)
    if origin.gpu is not None and origin.process != os.getpid():
        put_on_record(holder(tensor), "received", True)
    return tensor
