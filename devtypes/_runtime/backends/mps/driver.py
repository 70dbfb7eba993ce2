"""Simulates `torch.mps` and `torch.backends.mps` as they behave on a Mac with Apple silicon."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch

from devtypes._runtime.backends.common.absent import forget_mps_answers
from devtypes._runtime.backends.common.accelerator import synchronize
from devtypes._runtime.backends.common.memory import Statistics, empty_cache
from devtypes._runtime.backends.common.streams import Event, Streams
from devtypes._runtime.base import internals
from devtypes._runtime.base.errors import refusal
from devtypes._runtime.base.patches import Patches, nothing
from devtypes._runtime.device.gpus import Gpus

_MACOS = 15, 0
_CORES = 16


def install(patches: Patches, gpus: Gpus, streams: Streams, statistics: Statistics) -> None:
    def set_fraction(fraction: float) -> None:
        statistics.account().fraction = fraction or float("inf")  # Zero lifts the limit.

    native: dict[str, Callable[..., Any]] = {
        "_mps_is_available": lambda: gpus.count > 0,
        "_mps_is_on_macos_or_newer": lambda major, minor: (major, minor) <= _MACOS,
        "_mps_get_name": lambda: "Simulated Apple GPU (devtypes)",
        "_mps_get_core_count": lambda: _CORES,
        "_mps_deviceSynchronize": partial(synchronize, gpus),
        "_mps_emptyCache": empty_cache,
        "_mps_setMemoryFraction": set_fraction,
        **dict.fromkeys(
            ("_mps_currentAllocatedMemory", "_mps_driverAllocatedMemory"), lambda: statistics.account().current
        ),
        # A Mac ignores the choice among CUDA's attention kernels, which would leave the CPU with none.
        "_set_sdp_use_math": partial(setattr, gpus, "has_math_attention"),
        "_get_math_sdp_enabled": lambda: gpus.has_math_attention,
        "_mps_recommendedMaxMemory": lambda: gpus.memory.total,
        **dict.fromkeys(("_mps_profilerStartTrace", "_mps_profilerStopTrace"), nothing),
        **dict.fromkeys(("_mps_isCaptureEnabled", "_mps_isCapturing"), lambda: False),
        **dict.fromkeys(
            ("_mps_compileShader", "_mps_loadMetalllib", "_mps_loadMetallibFromPath"), refusal("a Metal kernel")
        ),
    }
    patches.provide(internals.native, native)
    _install_events(patches, streams)
    patches.replace("torch._C._has_mps", bool(gpus.generators))
    patches.replace("torch.mps._default_mps_generator", next(iter(gpus.generators), None))
    forget_mps_answers(patches)
    # The count may change, so this keeps no answer. Dynamo's import needs it to look as if it did.
    patches.put(torch.backends.mps, "is_available", lru_cache(maxsize=0)(torch.backends.mps.is_available.__wrapped__))
    # Lightning asks for an Apple processor as well. `platform.machine` chooses binaries, so it stays true.
    patches.around("platform.processor", lambda original: "arm" if gpus.count else original())


class _EventNumber(int):
    """The integer id by which `torch.mps.Event` knows its event, with the simulated event attached.

    Its value is zero, which torch never releases, so the event may outlive the simulation.
    """

    event: Event


def _install_events(patches: Patches, streams: Streams) -> None:
    def acquire(enable_timing: bool) -> int:
        number = _EventNumber()
        number.event = Event(streams, enable_timing)
        return number

    native: dict[str, Callable[..., Any]] = {
        "_mps_acquireEvent": acquire,
        "_mps_recordEvent": lambda number: number.event.record(),
        "_mps_waitForEvent": nothing,
        "_mps_queryEvent": lambda number: number.event.query(),
        "_mps_synchronizeEvent": lambda number: number.event.synchronize(),
        "_mps_elapsedTimeOfEvents": lambda start, end: start.event.elapsed_time(end.event),
    }
    patches.provide(internals.native, native)
