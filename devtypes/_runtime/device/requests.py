"""Resolves a `device` argument (a device, a string or an index) to a real or simulated device."""

from typing import Any

import torch

from devtypes._core import codes
from devtypes._runtime.base import internals
from devtypes._runtime.device import gpus
from devtypes._runtime.events.faults import bad_index, fail
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import CPU, PlacedBy, Placement, last_asked, owner_of_handle, real

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

NO_CUDA = "Torch not compiled with CUDA enabled"
DEVICE_TYPES = (torch.device, str, int)
_CHOSEN = PlacedBy.CHOSEN
_parsed: dict[object, torch.device] = {}


def parse(request: Any) -> torch.device:
    """Return `torch.device(request)`, except that a bare index means a simulated GPU if there are any."""
    if type(request) is torch.device:
        return request
    if type(request) is int:
        if request < 0:
            error = RuntimeError("Device index must not be negative")
            bad_index(error, "get_device() is -1 for a CPU tensor, so pass x.device to .to() instead")
            return CPU
        with internals.unwatched():
            return torch.device(request) if gpus.simulated is None else torch.device(gpus.simulated.kind.type, request)
    if (device := _parsed.get(request)) is None:
        with internals.unwatched():
            device = _parsed[request] = torch.device(request)
    return device


def is_simulated(device: torch.device) -> bool:
    return gpus.simulated is not None and device.type == gpus.simulated.kind.type


def names_gpu(request: Any) -> bool:
    """Return whether a device argument names a GPU that the simulation must handle, to keep it from a real driver."""
    return gpus.simulated is not None and parse(request).type in ("cuda", gpus.simulated.kind.type)


def _refuse_cuda(simulated: gpus.Gpus) -> None:
    error = AssertionError(NO_CUDA)
    if not simulated.count:
        raise error
    fail(
        error, (), "a Mac has no CUDA; take the device from another tensor, or from torch.accelerator", codes.HARDCODED
    )


def destination(request: Any, skipped: int = 0) -> Placement:
    """Resolve a `device` argument, such as "cuda" or 0, to a record of the actual device and the line that chose it."""
    if (leader := owner_of_handle(request)) is not None:
        return _led_by(leader, skipped + 1)
    if (asked := last_asked(request)) is not None and frames.is_author_a_library(skipped + 1):
        return asked.followed(skipped + 1)  # A library that writes `device=x.device` decides nothing.
    device = request if type(request) is torch.device else parse(request)
    if gpus.simulated is not None and (gpu := gpus.simulated.in_use.get(device)) is not None:
        return Placement(gpu, True, _CHOSEN, skipped + 1)
    if device.type != "cuda" and not is_simulated(device):
        if gpus.simulated is not None and device.type in gpus.simulated.hidden_types:
            raise RuntimeError(f"PyTorch is not linked with support for {device.type} devices")
        return Placement(real(device), False, _CHOSEN, skipped + 1)
    cause = PlacedBy.CURRENT_GPU if device.index is None and device.type == "cuda" else _CHOSEN
    if gpus.simulated is not None:
        if not is_simulated(device):
            _refuse_cuda(gpus.simulated)
        return Placement(gpus.simulated.resolve(device.index), True, cause, skipped + 1)
    if device.index is None and torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
    return Placement(real(device), False, cause)


def _led_by(leader: Placement, skipped: int) -> Placement:
    if leader.cause is not PlacedBy.UNKNOWN and frames.is_author_a_library(skipped + 1):
        return leader.followed(skipped + 1)
    place = Placement(leader.device, leader.simulated, _CHOSEN, skipped + 1)
    place.leader = leader.root
    return place


def has_no_default() -> bool:
    return not internals.mode_count() and (gpus.simulated is None or not gpus.simulated.is_default_type)


def default_place(takes_default: bool = True) -> Placement:
    """Return the device record for a new tensor with no `device` argument: torch's default device, or else the CPU."""
    if takes_default:
        # A default device whose mode is above the watcher's has been passed in already.
        for position in reversed(range(internals.mode_count())):
            if isinstance(beneath := internals.mode_at(position), internals.DeviceContext):
                return destination(beneath.device)
    if gpus.simulated is not None and gpus.simulated.is_default_type:
        return destination("cuda")
    return Placement(CPU, False, PlacedBy.DEFAULT)
