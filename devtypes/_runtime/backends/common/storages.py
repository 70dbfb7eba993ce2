"""Simulates tensor storages on GPUs. Saving, loading, pickling and deep copies all work through these."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import requests
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import UNSEEN, Placement, holder, mark, on_record, recorded


def install(patches: Patches, gpus: Gpus) -> None:
    storage_type = torch.UntypedStorage
    real_device = internals.need("torch._C.StorageBase.device")
    allocate: Any = storage_type.__new__

    def device(storage: Any) -> Any:
        place: Placement | None = on_record(storage)
        # Inside a handler the storage must look like what it is, as its tensor does.
        is_simulated = place is not None and place.simulated and internals.is_mode_enabled()
        return place.device if place and is_simulated else real_device.__get__(storage)

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        request = kwargs.get("device")
        if request is None:
            return allocate(cls, *args, **kwargs)
        place = requests.destination(request)
        storage = allocate(cls, *args, **kwargs | {"device": "cpu" if place.simulated else request})
        mark(storage, place)
        return storage

    def resize(original: Callable[..., Any], storage: Any, size: int) -> Any:
        result = original(storage, size)
        if (place := on_record(storage)) is not None:
            mark(storage, place)  # Its memory is counted anew.
        return result

    patches.around("torch.Tensor.set_", _set)
    patches.around("torch.UntypedStorage.resize_", resize)
    patches.put(storage_type, "device", property(device))
    patches.put(storage_type, "__new__", staticmethod(new))


def _set(original: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Run `Tensor.set_`, and report a fault if the new storage is on another device.

    `set_` cannot change a tensor's device, not even when it is given no storage and makes an empty one.
    """
    if mode.is_on() and (theirs := _source(args[0] if args else kwargs.get("source"))) is not None:
        ours = FaultOperand.of("the tensor", tensor)
        if ours.place.device is not theirs.place.device and UNSEEN not in (ours.place, theirs.place):
            error = RuntimeError(
                f'Attempted to set the storage of a tensor on device "{ours.place.device}" to a storage on different '
                f'device "{theirs.place.device}".  This is no longer allowed; the devices must match.'
            )
            faults.fail(error, [theirs, ours])
    place = None if args or kwargs else recorded(tensor)
    result = original(tensor, *args, **kwargs)
    if place is not None:
        mark(holder(tensor), place)
    return result


def _source(given: Any) -> FaultOperand | None:
    if isinstance(given, Tensor):
        return FaultOperand.of("the source", given)
    place: Placement | None = on_record(internals.untyped_storage(given))
    return None if place is None else FaultOperand("the storage", place)
