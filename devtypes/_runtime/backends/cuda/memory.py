"""Memory statistics: the bytes of the storages that are on each simulated GPU, with no caching allocator."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import torch

from devtypes._runtime.backends.cuda.api import TOTAL_MEMORY, nothing
from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.tracking.placement import charge_to, on_record

_BLOCK = 512
_SIZES = ("allocated_bytes", "active_bytes", "requested_bytes", "reserved_bytes")
_COUNTS = ("inactive_split_bytes", "allocation", "active", "segment", "inactive_split")


class _Account:
    def __init__(self) -> None:
        self.current = self.peak = self.allocated = self.freed = 0


class _Charge:
    """Lives as long as its storage does."""

    def __init__(self, account: _Account, size: int) -> None:
        self._account, self._size = account, size
        account.current += size
        account.allocated += size
        account.peak = max(account.peak, account.current)

    def __del__(self) -> None:
        self._account.current -= self._size
        self._account.freed += self._size


class Ledger:
    """Opened by the first question about memory, so that a program that asks none pays nothing."""

    def __init__(self, gpus: Gpus) -> None:
        self.accounts = [_Account() for _ in gpus.devices]
        for each in gc.get_objects():
            if type(each) is torch.UntypedStorage and (place := on_record(each)) and place.simulated:
                self.charge(each, place.device)
        charge_to(self.charge)

    def charge(self, storage: Any, device: torch.device) -> None:
        if isinstance(storage, torch.UntypedStorage):
            size = -(-storage.nbytes() // _BLOCK) * _BLOCK
            vars(storage)["_devtypes_charge"] = _Charge(self.accounts[device.index], size)


def install(patches: Patches, gpus: Gpus) -> None:
    ledger = functools.cache(lambda: Ledger(gpus))

    def account(index: int) -> _Account:
        return ledger().accounts[gpus.resolve(index).index]

    def statistics(index: int) -> dict[str, Any]:
        used, unused = dict(vars(account(index))), vars(_Account())
        return {
            **{name: {"all": used, "large_pool": used, "small_pool": unused} for name in _SIZES},
            **{name: dict.fromkeys(("all", "large_pool", "small_pool"), unused) for name in _COUNTS},
            **dict.fromkeys(("oversize_allocations", "oversize_segments"), unused),
            **dict.fromkeys(("num_alloc_retries", "num_ooms", "num_device_alloc", "num_device_free"), 0),
            "max_split_size": -1,
        }

    def reset_peak(index: int) -> None:
        account(index).peak = account(index).current

    def reset_totals(index: int) -> None:
        account(index).allocated = account(index).freed = 0

    def free_and_total(device: Any = None) -> tuple[int, int]:
        index = internals.need("torch.cuda._get_device_index")(device, optional=True)
        return TOTAL_MEMORY - account(index).current, TOTAL_MEMORY

    native: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("_cuda_memoryStats", "_accelerator_getDeviceStats"), statistics),
        **dict.fromkeys(("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"), reset_peak),
        **dict.fromkeys(("_cuda_resetAccumulatedMemoryStats", "_accelerator_resetAccumulatedStats"), reset_totals),
        **dict.fromkeys(("_cuda_emptyCache", "_accelerator_emptyCache", "_accelerator_emptyHostCache"), nothing),
        **dict.fromkeys(("_cuda_setMemoryFraction", "_host_emptyCache"), nothing),
        "_accelerator_isAllocatorInitialized": lambda: True,
        "_accelerator_getMemoryInfo": free_and_total,
        "_cuda_getMemoryFraction": lambda index: 1.0,
        "_cuda_getAllocatorBackend": lambda: "native",
        "_cuda_hostMemoryStats": dict,
        "_cuda_memorySnapshot": lambda *args: {"segments": [], "device_traces": []},
    }
    patches.provide(internals.native, native)
    for module in (torch.cuda, torch.cuda.memory):
        patches.provide(module, {"mem_get_info": free_and_total})
    patches.provide(torch.cuda, {"device_memory_used": lambda device=None: TOTAL_MEMORY - free_and_total(device)[0]})
