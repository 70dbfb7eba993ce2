"""Simulates `torch.cuda`'s memory statistics and its per-process memory limit."""

from collections.abc import Callable
from typing import Any

import torch

from devtypes._runtime.backends.common.memory import Statistics, empty_cache
from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches, nothing


def install(patches: Patches, statistics: Statistics) -> None:
    def free_and_total(device: Any = None) -> tuple[int, int]:
        return statistics.free_and_total(internals.need("torch.cuda._get_device_index")(device, optional=True))

    def used(device: Any = None) -> int:
        free, total = free_and_total(device)
        return total - free

    def set_fraction(fraction: float, index: int) -> None:
        statistics.account(index).fraction = fraction

    native: dict[str, Callable[..., Any]] = {
        "_cuda_memoryStats": statistics.in_full,
        "_cuda_resetPeakMemoryStats": statistics.reset_peak,
        "_cuda_resetAccumulatedMemoryStats": statistics.reset_totals,
        "_cuda_emptyCache": empty_cache,
        "_host_emptyCache": nothing,
        "_cuda_setMemoryFraction": set_fraction,
        "_cuda_getMemoryFraction": lambda index: statistics.account(index).fraction,
        "_cuda_getAllocatorBackend": lambda: "native",
        "_cuda_hostMemoryStats": dict,
        "_cuda_memorySnapshot": lambda *args: {"segments": [], "device_traces": []},
    }
    patches.provide(internals.native, native)
    for module in (torch.cuda, torch.cuda.memory):
        patches.provide(module, {"mem_get_info": free_and_total})
    patches.provide(torch.cuda, {"device_memory_used": used})
