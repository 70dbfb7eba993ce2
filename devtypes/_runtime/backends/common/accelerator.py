"""Simulates `torch.accelerator`, the default device, and other APIs that are the same for every kind of GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import legacy, requests, waits
from devtypes._runtime.device.gpus import Gpus

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def set_device(gpus: Gpus, index: int) -> None:
    gpus.exchange(index)


def synchronize(gpus: Gpus, index: int = -1) -> None:
    gpus.resolve(index)
    waits.report("synchronize() is called", seen_by_debug_mode=False)


def install(patches: Patches, gpus: Gpus) -> None:
    with internals.unwatched():
        accelerator = torch.device(gpus.kind.type)
    dtypes = set(legacy.LEGACY_DTYPES.values()) - gpus.kind.lacked_dtypes.keys()
    native: dict[str, Callable[..., Any]] = {
        "_accelerator_getAccelerator": lambda: accelerator,
        "_get_accelerator": lambda check=False: accelerator if gpus.count else torch.device("cpu"),
        "_accelerator_getDeviceCapability": lambda index: {"supported_dtypes": set(dtypes)},
        "_accelerator_getDeviceIndex": lambda: gpus.resolve(None).index,
        "_accelerator_setDeviceIndex": partial(set_device, gpus),
        **dict.fromkeys(("_accelerator_exchangeDevice", "_accelerator_maybeExchangeDevice"), gpus.exchange),
        "_accelerator_synchronizeDevice": partial(synchronize, gpus),
    }
    patches.provide(internals.native, native)
    # Its hook runs inside operations, where the watcher cannot stand in for pinned memory.
    patches.around("torch.autograd.graph.save_on_cpu.__init__", lambda original, hooks, *_, **__: original(hooks))
    patches.around("torch.utils._device.DeviceContext.__torch_function__", _apply_default_device)
    patches.around("torch._C._set_deterministic_algorithms", _set_deterministic)
    patches.callback(_restore_default_device, gpus, getattr(internals.default_device_holder, "device_context", None))


def _set_deterministic(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    before = internals.is_deterministic()
    original(*args, **kwargs)
    if internals.is_deterministic() != before:
        mode.watcher.forget()  # Its shortcuts do not look for kernels that lack a deterministic form.


def _apply_default_device(
    original: Callable[..., Any], context: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Run a torch call under `with torch.device(...)`, keeping a simulated default device away from torch itself.

    This replaces `DeviceContext.__torch_function__`. The handlers of `torch.zeros` and the like apply that device.
    """
    if not requests.names_gpu(context.device) or mode.is_stacked():
        return original(context, function, types, args, kwargs)
    return function(*args, **(kwargs or {}))


def _restore_default_device(gpus: Gpus, before: Any) -> None:
    now = getattr(internals.default_device_holder, "device_context", None)
    if now is not None and now is not before and now.device.type in ("cuda", gpus.kind.type):
        torch.set_default_device(None if before is None else before.device)
        if before is None:
            vars(internals.default_device_holder).pop("device_context", None)  # torch 2.9 trips over a None.
