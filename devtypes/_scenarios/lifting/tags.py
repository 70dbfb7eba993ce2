"""Tags a test's tensors as being on a device. No data moves, so identity, views and gradients stay as they are."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from devtypes._runtime.tracking.placement import CPU, PlacedBy, Placement, holder, mark


def given_on(device: torch.device) -> Placement:
    """Return a new placement for tensors that the project's user has put on a device."""
    place = Placement(CPU, False, PlacedBy.GIVEN) if device.type == "cpu" else Placement(device, True, PlacedBy.GIVEN)
    place.line = place.caller = None  # The running line is the first of the project's function, which decided nothing.
    return place


def tag(tensors: Iterable[Tensor], place: Placement) -> None:
    """Give a placement to tensors, and so to all that share their memory."""
    for tensor in tensors:
        if type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided and tensor.is_cpu:
            try:
                mark(tensor.untyped_storage(), place)
            except RuntimeError:
                mark(holder(tensor), place)
        elif can_be_tagged(tensor):
            mark(holder(tensor), place)


def can_be_tagged(tensor: Tensor) -> bool:
    """Return whether a simulated GPU can hold a tensor of this kind."""
    is_plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    return is_plain and tensor.is_cpu and not (tensor.is_quantized or tensor.is_mkldnn or tensor.is_nested)
