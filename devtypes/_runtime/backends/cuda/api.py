"""`torch.cuda` and `torch.accelerator`: which GPUs there are, and which is current.

The replaced functions are the native ones underneath, so that `from torch.cuda import is_available` works even
if it ran before the simulation began.
"""

import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.errors import SimulationError
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import legacy, waits
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.events import policy

TOTAL_MEMORY = 80 * 2**30


@dataclass(frozen=True)
class DeviceProperties:
    """Those of an Ampere card: bfloat16 and TF32, but none of the features that need kernels of their own."""

    uuid: uuid.UUID
    pci_bus_id: int
    name: str = "Simulated GPU (devtypes)"
    major: int = 8
    minor: int = 0
    total_memory: int = TOTAL_MEMORY
    multi_processor_count: int = 108
    max_threads_per_multi_processor: int = 2048
    max_threads_per_block: int = 1024
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 49152
    shared_memory_per_block_optin: int = 166912
    shared_memory_per_multiprocessor: int = 167936
    warp_size: int = 32
    L2_cache_size: int = 40 * 2**20
    clock_rate: int = 1410000
    memory_clock_rate: int = 1593000
    memory_bus_width: int = 5120
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    gcnArchName: str = "Simulated GPU (devtypes)"


def nothing(*args: Any, **kwargs: Any) -> None:
    """Stands in for a function whose work does not apply on the CPU."""


def install(patches: Patches, gpus: Gpus) -> None:
    with internals.unwatched():
        accelerator = torch.device("cuda")

    def set_device(index: int) -> None:
        gpus.exchange(index)

    def synchronize(index: int = -1) -> None:
        gpus.resolve(index)
        waits.report("synchronize() is called", seen_by_debug_mode=False)

    def set_sync_debug_mode(level: int) -> None:
        if level not in (0, 1, 2):
            raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
        gpus.sync_debug_mode = level
        gpus.be_careful("sync debug mode", needed=level != 0)

    native: dict[str, Callable[..., Any]] = {
        "_cuda_getDeviceCount": lambda: gpus.count,
        "_cuda_getArchFlags": lambda: "sm_80",
        "_cuda_canDeviceAccessPeer": lambda device, peer: device != peer,
        "_cuda_set_sync_debug_mode": set_sync_debug_mode,
        "_cuda_get_sync_debug_mode": lambda: gpus.sync_debug_mode,
        "_accelerator_getAccelerator": lambda: accelerator,
        "_get_accelerator": lambda check=False: accelerator if gpus.count else torch.device("cpu"),
        "_accelerator_getDeviceCapability": lambda index: {"supported_dtypes": set(legacy.LEGACY_DTYPES.values())},
        **dict.fromkeys(("_cuda_getDevice", "_accelerator_getDeviceIndex"), lambda: gpus.resolve(None).index),
        **dict.fromkeys(("_cuda_setDevice", "_accelerator_setDeviceIndex"), set_device),
        **dict.fromkeys(("_accelerator_exchangeDevice", "_accelerator_maybeExchangeDevice"), gpus.exchange),
        **dict.fromkeys(("_cuda_synchronize", "_accelerator_synchronizeDevice"), synchronize),
        **dict.fromkeys(("_cuda_sleep", "_cuda_ipc_collect", "_cuda_clearCublasWorkspaces"), nothing),
        # torch.compiler.reset() imports these.
        **dict.fromkeys(("_cuda_CUDAAllocator_AllocatorState", "_set_cached_tensors_enabled"), nothing),
        **dict.fromkeys(("_cuda_record_memory_history", "_cuda_record_memory_history_legacy"), nothing),
        "_set_linalg_preferred_backend": nothing,
    }
    patches.provide(internals.native, native)
    in_python: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), gpus.exchange),
        "_get_device_properties": lambda index: DeviceProperties(uuid.UUID(int=index + 1), index),
        "_device_count_nvml": lambda: gpus.count,
        **dict.fromkeys(
            ("utilization", "memory_usage", "temperature", "power_draw", "clock_rate"), lambda device=None: 0
        ),
    }
    patches.provide(torch.cuda, in_python)
    patches.replace("torch.cuda._initialized", True)
    patches.replace("torch.cuda._cached_device_count", gpus.count)
    patches.around("torch.cuda._lazy_init", _lazy_init)
    patches.provide(internals.need("torch.cuda.graphs"), {"_cuda_isCurrentStreamCapturing": lambda: False})
    patches.provide(torch, dict.fromkeys(("_cufft_clear_plan_cache", "_cufft_set_plan_cache_max_size"), nothing))
    patches.provide(torch.autograd.profiler.emit_nvtx, dict.fromkeys(("__enter__", "__exit__"), nothing))
    patches.provide(torch.cuda.profiler, dict.fromkeys(("start", "stop"), nothing))
    ranges = dict.fromkeys(("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"), lambda *args: 0)
    patches.replace("torch.cuda.nvtx._nvtx", SimpleNamespace(**ranges))
    patches.around("torch.backends.cuda.is_built", lambda original: True)
    # Recurrent layers would otherwise hand their weights to cuDNN.
    patches.around("torch.nn.RNNBase.flatten_parameters", lambda original, layer: None)
    # Asking for one of CUDA's attention kernels alone would leave the CPU with none.
    patches.around("torch._C._set_sdp_use_math", lambda original, enabled: original(True))
    # Its hook runs inside operations, where the watcher cannot stand in for pinned memory.
    patches.around("torch.autograd.graph.save_on_cpu.__init__", lambda original, hooks, *_, **__: original(hooks))
    patches.around("torch.autograd.profiler.profile.__init__", _profile_cpu_only)
    _install_defaults(patches, gpus)


def _profile_cpu_only(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if kwargs.pop("use_cuda", False) or kwargs.get("use_device") == "cuda":
        policy.current.say_once("on simulated GPUs the profiler records CPU activity only")
        kwargs |= {"use_device": None, "use_cpu": True}
    original(*args, **kwargs)


def _lazy_init(original: Callable[[], None]) -> None:
    """torch's Python code calls this by name. A call from anywhere else comes from C++ that wants the driver."""
    caller = sys._getframe(2)
    if "_lazy_init" not in caller.f_code.co_names:
        raise SimulationError(
            "this call went to the real CUDA driver, out of the simulation's sight. That happens in TorchScript, "
            "in compiled extensions, in code that an operator calls back, such as a dispatch mode, and in a thread "
            "that was already busy when the simulation began"
        )


def _install_defaults(patches: Patches, gpus: Gpus) -> None:
    """The default device and tensor type, which the factories apply themselves."""

    def apply_default_device(
        original: Callable[..., Any], context: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Beneath the watcher, the device would reach torch itself.
        if context.device.type != "cuda" or mode.is_stacked():
            return original(context, function, types, args, kwargs)
        return function(*args, **(kwargs or {}))

    def set_default_type(original: Callable[..., Any], kind: Any) -> None:
        name = legacy.type_name(kind)
        if (dtype := legacy.LEGACY_DTYPES.get(name.rpartition(".")[2])) is None:
            return original(kind)  # type: ignore[no-any-return]
        torch.set_default_dtype(dtype)
        gpus.is_default_type = ".cuda." in name

    def restore_default_device(before: Any) -> None:
        now = getattr(internals.default_device_holder, "device_context", None)
        if now is not None and now is not before and now.device.type == "cuda":
            torch.set_default_device(None if before is None else before.device)
            if before is None:
                vars(internals.default_device_holder).pop("device_context", None)  # torch 2.9 trips over a None.

    patches.around("torch.utils._device.DeviceContext.__torch_function__", apply_default_device)
    patches.around("torch._C._set_default_tensor_type", set_default_type)
    patches.callback(restore_default_device, getattr(internals.default_device_holder, "device_context", None))
