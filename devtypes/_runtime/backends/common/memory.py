"""Simulates the memory statistics of `torch.accelerator`, on which `torch.cuda` and `torch.mps` build theirs."""

from collections.abc import Callable
from typing import Any

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches, nothing
from devtypes._runtime.device import races
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.device.memory import Account

_FIGURES = ("current", "peak", "allocated", "freed")
_SIZES = ("allocated_bytes", "active_bytes", "requested_bytes", "reserved_bytes")
_COUNTS = ("inactive_split_bytes", "allocation", "active", "segment", "inactive_split")


class Statistics:
    """Answers torch's queries about GPU memory from the simulation's own counts."""

    def __init__(self, gpus: Gpus) -> None:
        self._gpus = gpus

    def account(self, index: int | None = None) -> Account:
        return self._gpus.memory.account(self._gpus.resolve(index))

    def in_full(self, index: int) -> dict[str, Any]:
        account = self.account(index)
        used, unused = {name: getattr(account, name) for name in _FIGURES}, dict.fromkeys(_FIGURES, 0)
        return {
            **{name: {"all": used, "large_pool": used, "small_pool": unused} for name in _SIZES},
            **{name: dict.fromkeys(("all", "large_pool", "small_pool"), unused) for name in _COUNTS},
            **dict.fromkeys(("oversize_allocations", "oversize_segments"), unused),
            **dict.fromkeys(("num_alloc_retries", "num_device_alloc", "num_device_free", "num_sync_all_streams"), 0),
            "num_ooms": account.refusals,
            "max_split_size": -1,
        }

    def reset_peak(self, index: int) -> None:
        self.account(index).peak = self.account(index).current

    def reset_totals(self, index: int) -> None:
        self.account(index).allocated = self.account(index).freed = 0

    def free_and_total(self, index: int | None = None) -> tuple[int, int]:
        total = self._gpus.memory.total
        return max(total - self.account(index).current, 0), total


def empty_cache(*args: object) -> None:
    races.settle()  # Giving memory back to the driver waits for the GPU.


def install(patches: Patches, gpus: Gpus) -> Statistics:
    statistics = Statistics(gpus)
    native: dict[str, Callable[..., Any]] = {
        "_accelerator_getDeviceStats": statistics.in_full,
        "_accelerator_resetPeakStats": statistics.reset_peak,
        "_accelerator_resetAccumulatedStats": statistics.reset_totals,
        "_accelerator_emptyCache": empty_cache,
        "_accelerator_emptyHostCache": nothing,
        "_accelerator_isAllocatorInitialized": lambda: True,
        "_accelerator_getMemoryInfo": statistics.free_and_total,
    }
    patches.provide(internals.native, native)
    return statistics
