"""Simulates the functions of `torch.cuda` that list GPUs, describe them and select the current one.

The replaced functions are the native ones underneath, so that `from torch.cuda import is_available` works even
if it ran before the simulation began.
"""

import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from devtypes._runtime.backends.common.accelerator import set_device, synchronize
from devtypes._runtime.base import card, internals
from devtypes._runtime.base.errors import SimulationError, refusal
from devtypes._runtime.base.patches import Patches, nothing
from devtypes._runtime.device import legacy
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.events import policy

_CUDNN_VERSION = 91002


@dataclass(frozen=True)
class DeviceProperties:
    """The result of `torch.cuda.get_device_properties` for a simulated GPU.

    It describes an Ampere card: bfloat16 and TF32, but none of the features that need kernels of their own.
    """

    uuid: uuid.UUID
    pci_bus_id: int
    total_memory: int
    name: str = card.NAME
    major: int = card.CAPABILITY[0]
    minor: int = card.CAPABILITY[1]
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
    gcnArchName: str = card.NAME


def install(patches: Patches, gpus: Gpus) -> None:
    def count_by_driver() -> int:
        gpus.has_driver_started |= gpus.count > 0
        return gpus.count

    def queue(original: Callable[..., None], work: Callable[[], None], **kwargs: Any) -> None:
        """Run work that torch defers until CUDA starts, such as seeding, without marking the GPUs as used.

        Real torch only stores that work for later, so a later fork is still safe.
        """
        was_unused = not gpus.in_use
        if gpus.count and not gpus.is_in_bad_fork:
            work()
        if was_unused:
            gpus.in_use.clear()

    def set_sync_debug_mode(level: int) -> None:
        if level not in (0, 1, 2):
            raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
        gpus.sync_debug_mode = level
        gpus.be_careful("sync debug mode", needed=level != 0)

    native: dict[str, Callable[..., Any]] = {
        "_cuda_getDeviceCount": count_by_driver,
        "_cuda_getArchFlags": lambda: "sm_80",
        "_cuda_getCompiledVersion": lambda: 12080,
        "_cuda_canDeviceAccessPeer": lambda device, peer: device != peer,
        "_cuda_set_sync_debug_mode": set_sync_debug_mode,
        "_cuda_get_sync_debug_mode": lambda: gpus.sync_debug_mode,
        "_cuda_getDevice": lambda: gpus.resolve(None).index,
        "_cuda_setDevice": partial(set_device, gpus),
        "_cuda_synchronize": partial(synchronize, gpus),
        **dict.fromkeys(("_cuda_sleep", "_cuda_ipc_collect", "_cuda_clearCublasWorkspaces"), nothing),
        # torch.compiler.reset() imports these.
        **dict.fromkeys(("_cuda_CUDAAllocator_AllocatorState", "_set_cached_tensors_enabled"), nothing),
        **dict.fromkeys(("_cuda_record_memory_history", "_cuda_record_memory_history_legacy"), nothing),
        "_set_linalg_preferred_backend": nothing,
        "_cuda_jiterator_compile_and_launch_kernel": refusal("a CUDA kernel"),
    }
    patches.provide(internals.native, native)
    in_python: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), gpus.exchange),
        "_get_device_properties": lambda index: DeviceProperties(card.identifier(index), index, gpus.memory.total),
        "_device_count_nvml": lambda: gpus.count,
        "_is_in_bad_fork": lambda: gpus.is_in_bad_fork,
        "_compile_kernel": refusal("a CUDA kernel"),
        "is_initialized": partial(_is_initialized, gpus),
        "cudart": refusal("the CUDA runtime"),
        **dict.fromkeys(
            ("utilization", "memory_usage", "temperature", "power_draw", "clock_rate"), lambda device=None: 0
        ),
    }
    patches.provide(torch.cuda, in_python)
    patches.replace("torch.cuda._initialized", True)
    patches.rewrite(torch.cuda.device_count, _count_afresh)
    patches.replace("torch.cuda.default_generators", gpus.generators)
    for module in ("torch.cuda", "torch.cuda.random"):
        patches.around(f"{module}._lazy_call", queue)
    patches.put(torch.cuda.CUDAGraph, "__new__", staticmethod(refusal("a CUDA graph")))
    patches.around(f"torch.cuda.{internals.CUDA_START}", partial(_lazy_init, gpus))
    patches.provide(internals.need("torch.cuda.graphs"), {"_cuda_isCurrentStreamCapturing": lambda: False})
    patches.provide(torch, dict.fromkeys(("_cufft_clear_plan_cache", "_cufft_set_plan_cache_max_size"), nothing))
    patches.provide(torch.autograd.profiler.emit_nvtx, dict.fromkeys(("__enter__", "__exit__"), nothing))
    patches.provide(torch.cuda.profiler, dict.fromkeys(("start", "stop"), nothing))
    ranges = dict.fromkeys(("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"), lambda *args: 0)
    patches.replace("torch.cuda.nvtx._nvtx", SimpleNamespace(**ranges))
    patches.around("torch.backends.cuda.is_built", lambda original: True)
    # Recurrent layers would otherwise hand their weights to cuDNN.
    patches.around("torch.nn.RNNBase.flatten_parameters", lambda original, layer: None)
    # Asking for one of CUDA's attention kernels alone would leave the CPU with none, so torch is not told.
    attention: dict[str, Callable[..., Any]] = {
        "_set_sdp_use_math": partial(setattr, gpus, "has_math_attention"),
        "_get_math_sdp_enabled": lambda: gpus.has_math_attention,
    }
    patches.provide(internals.native, attention)
    patches.around("torch.autograd.profiler.profile.__init__", _profile_cpu_only)
    patches.around("torch._C._set_default_tensor_type", partial(_set_default_type, gpus))
    patches.put(torch, "Storage", vars(torch)["Storage"])
    _install_cudnn(patches)


def _is_initialized(gpus: Gpus) -> bool:
    """Return whether the program has used a GPU. `torch.cuda` itself is told yes, or it would start the driver."""
    return bool(gpus.in_use) or sys._getframe(2).f_globals is vars(torch.cuda)


def _count_afresh() -> int:
    """Return the number of GPUs. This replaces the body of `torch.cuda.device_count`, which caches its first answer."""
    return _device_count_nvml()  # type: ignore[name-defined, no-any-return]


def _install_cudnn(patches: Patches) -> None:
    cudnn = sys.modules["torch.backends.cudnn"]
    patches.replace("torch._C._has_cudnn", True)
    options = {"limit": 10}
    native: dict[str, Callable[..., Any]] = {
        "_cuda_get_cudnn_benchmark_limit": lambda: options["limit"],
        "_cuda_set_cudnn_benchmark_limit": lambda limit: options.update(limit=limit),
    }
    patches.provide(internals.native, native)
    for module in (cudnn, getattr(cudnn, "m", cudnn)):  # The module is wrapped, so that it can have properties.
        patches.provide(module, {"_init": lambda: True, "version": lambda: _CUDNN_VERSION})


def _profile_cpu_only(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if kwargs.pop("use_cuda", False) or kwargs.get("use_device") == "cuda":
        policy.current.say_once("on simulated GPUs the profiler records CPU activity only")
        kwargs |= {"use_device": None, "use_cpu": True}
    original(*args, **kwargs)


def _lazy_init(gpus: Gpus, original: Callable[[], None]) -> None:
    """Replace `torch.cuda._lazy_init`, and raise `SimulationError` if the caller needs the real driver.

    torch's Python code calls this by name. A call from anywhere else comes from C++ that wants the driver.
    """
    caller = sys._getframe(2)
    if internals.CUDA_START not in caller.f_code.co_names:
        raise SimulationError(
            "this call went to the real CUDA driver, out of the simulation's sight. That happens in TorchScript, "
            "in compiled extensions, in code that an operator calls back, such as a dispatch mode, and in a thread "
            "that was already busy when the simulation began"
        )
    if gpus.count:
        gpus.resolve(None)


def _set_default_type(gpus: Gpus, original: Callable[..., Any], kind: Any) -> None:
    """Replace `torch.set_default_tensor_type`: set the dtype, and record whether the type is a CUDA one.

    The factory handlers apply the device themselves.
    """
    name = legacy.type_name(kind)
    if (dtype := legacy.LEGACY_DTYPES.get(short_name := name.rpartition(".")[2])) is None:
        return original(kind)  # type: ignore[no-any-return]
    torch.set_default_dtype(dtype)
    gpus.is_default_type = ".cuda." in name
    vars(torch)["Storage"] = getattr(
        torch.cuda if gpus.is_default_type else torch, short_name.replace("Tensor", "Storage")
    )
