"""The simulated GPUs, and which of them is current."""

import os
import threading

import torch

from devtypes._runtime.base import internals
from devtypes._runtime.events import policy
from devtypes._runtime.events.faults import bad_index
from devtypes._runtime.tracking.placement import Placement

_CudaError: type[RuntimeError] = getattr(torch, "AcceleratorError", RuntimeError)


class _Thread(threading.local):
    def __init__(self, current: int) -> None:
        self.current = current


class Gpus:
    def __init__(self, count: int) -> None:
        self.count = count
        with internals.unwatched():
            self.devices = [torch.device("cuda", index) for index in range(count)]
        self.sync_debug_mode = 0
        self.is_default_type = False
        """Whether `set_default_tensor_type` chose a CUDA type."""
        self.reasons: set[object] = set()
        """What this simulation has added to the policy's reasons for care."""
        self._thread = _Thread(min(policy.current.default_gpu, max(count - 1, 0)))
        self.in_use: dict[torch.device, torch.device] = {}
        """The GPUs that the program has named, and that are known to be usable."""
        self.seeded: Placement | None = None
        """Where the CPU's default generator was last seeded."""
        self._is_in_bad_fork = False

    @property
    def current(self) -> int:
        return self._thread.current

    def resolve(self, index: int | None) -> torch.device:
        """The device that an index names. None names the current one."""
        self.check_usable()
        if not self.count:
            raise RuntimeError("No CUDA GPUs are available")
        index = self._thread.current if index is None or index < 0 else index
        if index >= self.count:
            error = _CudaError("CUDA error: invalid device ordinal")
            bad_index(error, f"the last simulated GPU is cuda:{self.count - 1}")
            index = self._thread.current
        device = self.in_use[self.devices[index]] = self.devices[index]
        return device

    def exchange(self, index: int) -> int:
        """Make a GPU current and return the one that was. A negative index changes nothing."""
        if index < 0:
            return -1
        before, self._thread.current = self._thread.current, self.resolve(index).index
        return before

    def be_careful(self, reason: object, needed: bool = True) -> None:
        self.reasons.add(reason)
        (policy.current.careful.add if needed else policy.current.careful.discard)(reason)

    def check_usable(self) -> None:
        if self._is_in_bad_fork:
            raise RuntimeError(
                "Cannot re-initialize CUDA in forked subprocess. "
                "To use CUDA with multiprocessing, you must use the 'spawn' start method"
            )

    def after_fork(self) -> None:
        """A CUDA context does not survive a fork."""
        if self.in_use:
            self.in_use.clear()
            self._is_in_bad_fork = True
            self.be_careful("fork")


simulated: Gpus | None = None
"""Those of the running simulation."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: None if simulated is None else simulated.after_fork())
