"""Holds the state of the simulated GPUs, such as how many there are and which one is current."""

import os
import threading
from typing import Any
from weakref import WeakValueDictionary

import torch

from devtypes._core import codes
from devtypes._runtime.base import internals
from devtypes._runtime.device.kinds import GpuKind
from devtypes._runtime.device.memory import Memory
from devtypes._runtime.events import policy
from devtypes._runtime.events.faults import bad_index, fail
from devtypes._runtime.tracking.placement import Placement

_CudaError: type[RuntimeError] = getattr(torch, "AcceleratorError", RuntimeError)
_FORK_ADVICE = (
    "keep GPU tensors out of workers, which Linux forks, or ask for the spawn start method; "
    "torch.cuda.is_available() before the fork is enough to spoil it"
)


class _Thread(threading.local):
    def __init__(self, current: int) -> None:
        self.current = current


class Gpus:
    """The state of all the simulated GPUs of one simulation."""

    def __init__(self, count: int, kind: GpuKind, memory: int | None = None) -> None:
        self.count = count
        """How many the program sees now. It may be set to 0 and back, so nothing may keep a copy."""
        self.kind = kind
        with internals.unwatched():
            self.devices = [torch.device(kind.type, index) for index in range(count)]
        self.memory = Memory(kind, self.devices, memory)
        self.generators: tuple[Any, ...] = ()
        """The default random generator of each GPU."""
        self.displaced: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()
        """By id, the tensors that changed their device while a graph that awaits backward may have held them."""
        self.has_saved_tensor_hooks = False
        """Whether any graph may hold tensors that a hook has packed."""
        self.under_way: object | None = None
        """A token shared by the non-blocking copies to the CPU that have begun since the CPU last waited."""
        self.may_compile = True
        """Whether `torch.compile` may take code out of the watcher's sight."""
        self.sync_debug_mode = 0
        self.is_default_type = False
        """Whether `set_default_tensor_type` chose a CUDA type."""
        self.reasons: set[object] = set()
        """The reasons for the slow path that this simulation has added to the policy."""
        self._thread = _Thread(min(policy.current.default_gpu, max(count - 1, 0)))
        self.in_use: dict[torch.device, torch.device] = {}
        """The GPUs that the program has named, and that are known to be usable."""
        self.seeded: Placement | None = None
        """Where the CPU's default generator was last seeded."""
        self.has_driver_started = False
        """Whether the program has asked the driver something, without using a GPU."""
        self.is_in_bad_fork = False
        self.has_math_attention = True
        """Whether the program allows the attention kernel that takes any arguments."""
        self.hidden_types: set[str] = set()
        """The types of the machine's real accelerators, which the program must not reach."""

    @property
    def current(self) -> int:
        return self._thread.current

    def show(self, is_shown: bool) -> None:
        """Show or hide the GPUs. While they are hidden, the program sees a machine that has none."""
        self.count = len(self.devices) if is_shown else 0

    def resolve(self, index: int | None) -> torch.device:
        """Return the simulated device with this index, or the current one for None.

        A bad index is reported as a fault.
        """
        self.check_usable()
        # A checkpoint that was taken while the GPUs showed restores their random state during backward.
        count = self.count or (len(self.devices) if internals.is_in_backward() else 0)
        if not count:
            raise RuntimeError(f"No {self.kind.type.upper()} GPUs are available")
        index = self._thread.current if index is None or index < 0 or self.kind.most == 1 else index
        if index >= count:
            error = _CudaError("CUDA error: invalid device ordinal")
            bad_index(error, f"the last simulated GPU is cuda:{count - 1}")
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
        """Add or remove a reason for every operation to take the slow, fully checked path."""
        self.reasons.add(reason)
        (policy.current.careful.add if needed else policy.current.careful.discard)(reason)

    def check_usable(self) -> None:
        if self.is_in_bad_fork:
            error = RuntimeError(
                "Cannot re-initialize CUDA in forked subprocess. "
                "To use CUDA with multiprocessing, you must use the 'spawn' start method"
            )
            fail(error, (), _FORK_ADVICE, codes.UNSUPPORTED)
            self.is_in_bad_fork = False

    @property
    def would_break_in_fork(self) -> bool:
        """Return whether a child that is forked now cannot use the GPUs. A CUDA context does not survive a fork."""
        return self.kind.breaks_on_fork and bool(self.in_use or self.has_driver_started)

    def after_fork(self) -> None:
        if self.would_break_in_fork:
            self.break_by_fork()

    def break_by_fork(self) -> None:
        """Make the next use of a GPU in this process fail with "Cannot re-initialize CUDA in forked subprocess"."""
        self.in_use.clear()
        self.is_in_bad_fork = True
        self.be_careful("fork")


simulated: Gpus | None = None
"""The GPUs of the running simulation, or None outside one."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: None if simulated is None else simulated.after_fork())
