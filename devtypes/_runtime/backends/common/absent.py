"""Hides the machine's real accelerators, so that the only GPUs that a program can choose are the simulated ones."""

from typing import NoReturn

import torch

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.device.requests import NO_CUDA

_CACHED_MPS_ANSWERS = ("is_available", "is_macos_or_newer", "is_macos13_or_newer", "get_name", "get_core_count")


def install(patches: Patches, gpus: Gpus) -> None:
    if gpus.kind.type != "cuda":
        _hide_cuda(patches)
    if gpus.kind.type != "mps" and torch.backends.mps.is_built():
        gpus.hidden_types.add("mps")
        _hide_mps(patches)
    for name in ("xpu", "mtia"):
        if (module := getattr(torch, name)).is_available():
            gpus.hidden_types.add(name)
            patches.provide(module, {"is_available": lambda: False, "device_count": lambda: 0})


def forget_mps_answers(patches: Patches) -> None:
    """Clear what `torch.backends.mps` has cached about the machine, now and when the patches close."""
    for cached in filter(None, (getattr(torch.backends.mps, name, None) for name in _CACHED_MPS_ANSWERS)):
        cached.cache_clear()
        patches.callback(cached.cache_clear)


def _hide_cuda(patches: Patches) -> None:
    def refuse() -> NoReturn:
        raise AssertionError(NO_CUDA)

    patches.provide(torch.cuda, {"_is_compiled": lambda: False, "_lazy_init": refuse})
    patches.replace("torch.cuda._initialized", False)
    patches.replace("torch._C._has_cudnn", False)
    patches.around("torch.backends.cuda.is_built", lambda original: False)


def _hide_mps(patches: Patches) -> None:
    patches.provide(internals.native, {"_mps_is_available": lambda: False})
    patches.replace("torch._C._has_mps", False)
    forget_mps_answers(patches)
