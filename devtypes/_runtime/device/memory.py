"""Counts the bytes in use on each simulated GPU, and records the lines that allocated them.

There is no caching allocator and no workspace, so every figure is a lower bound.
"""

import gc
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from devtypes._core.hardware import format_size
from devtypes._diagnostics.journal import Journal, Peak
from devtypes._runtime.base import mode
from devtypes._runtime.device.kinds import GpuKind
from devtypes._runtime.events.report import holder_lines
from devtypes._runtime.events.tally import current_rank
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import charge_to, on_record
from devtypes._source.instructions import file_name, line_number

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_BLOCK = 512
_CHARGE = "_devtypes_charge"
_CPU_OUT_OF_MEMORY = re.compile(r"DefaultCPUAllocator: .*you tried to allocate (\d+) bytes")
_LINES_SHOWN = 5
_PEAK_WRITE_FACTOR = 1.02
"""A process that is killed has written a peak within this factor of its last."""

_FileLine = tuple[str, int] | None


class Account:
    """The memory statistics of one simulated GPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.current = self.peak = self.allocated = self.freed = self.refusals = 0
        self.fraction = 1.0
        self.held: Counter[_FileLine] = Counter()
        """The bytes that each line has made and that are still alive."""
        self.highest = 0
        """The peak of the whole run, which the program cannot reset."""
        self._held_at_highest: Counter[_FileLine] | None = None
        """None while nothing has been freed since, so that a growing program copies nothing."""
        self.journal: Journal | None = None
        self._written = 0

    def write_peak(self) -> None:
        if self.journal is not None and self.highest > self._written:
            holders = _largest(self.held if self._held_at_highest is None else self._held_at_highest)
            self.journal.add_peak(Peak(os.getpid(), current_rank(), str(self.device), self.highest, holders))
            self._written = self.highest

    def add(self, size: int, site: _FileLine) -> None:
        self.current += size
        self.allocated += size
        self.held[site] += size
        self.peak = max(self.peak, self.current)
        if self.current > self.highest:
            self.highest, self._held_at_highest = self.current, None

    def remove(self, size: int, site: _FileLine) -> None:
        if self._held_at_highest is None:
            self._held_at_highest = self.held.copy()
            if self.highest > _PEAK_WRITE_FACTOR * self._written:
                self.write_peak()
        self.current -= size
        self.freed += size
        self.held[site] -= size


class _Charge:
    """Adds a storage's size to a GPU's account, and subtracts it when the storage is freed."""

    def __init__(self, account: Account, size: int, site: _FileLine) -> None:
        self.account, self.size, self._site = account, size, site
        account.add(size, site)

    def __del__(self) -> None:
        self.account.remove(self.size, self._site)


class Memory:
    """Counts the memory in use on all the simulated GPUs, and raises out-of-memory errors.

    Counting starts with a limit or with the first query, so that a program that has neither pays nothing.
    """

    def __init__(self, kind: GpuKind, devices: Sequence[torch.device], limit: int | None) -> None:
        self._kind = kind
        self.limit = limit
        self.total = limit or kind.memory
        self.accounts = {device: Account(device) for device in devices}
        self.is_open = False
        self._sites: dict[tuple[int, int], tuple[frames.Line, _FileLine]] = {}

    def open(self, is_empty: bool = False) -> None:
        """Start counting memory. Unless `is_empty`, first count the storages that already exist."""
        if not self.is_open:
            self.is_open = True
            for storage in () if is_empty else gc.get_objects():
                if type(storage) is torch.UntypedStorage and (place := on_record(storage)) and place.simulated:
                    size = _rounded(storage.nbytes())
                    vars(storage)[_CHARGE] = _Charge(self.accounts[place.device], size, self._site(place.line))
            charge_to(self.charge)
            mode.watcher.forget()  # Its shortcuts count nothing.

    def report_to(self, journal: Journal) -> None:
        for account in self.accounts.values():
            account.journal = journal

    def write_peaks(self) -> None:
        for account in self.accounts.values():
            account.write_peak()

    def account(self, device: torch.device) -> Account:
        self.open()
        return self.accounts[device]

    def charge(self, storage: Any, device: torch.device) -> None:
        """Count a storage against the memory of `device`, and no longer against any other."""
        if not isinstance(storage, torch.UntypedStorage):
            return
        account, size, old = self.accounts.get(device), _rounded(storage.nbytes()), vars(storage).get(_CHARGE)
        if old is not None and old.account is account and old.size == size:
            return
        del old
        vars(storage).pop(_CHARGE, None)
        if account is not None and size:
            if self.limit is not None or account.fraction != 1:
                self._require_room(account, size)
            vars(storage)[_CHARGE] = _Charge(account, size, self._site(frames.user_lines()[0]))

    def explain(self, error: RuntimeError, device: torch.device) -> None:
        """Raise the GPU's out-of-memory error for a failed CPU allocation, if the GPU would have run out too."""
        if (match := _CPU_OUT_OF_MEMORY.search(str(error))) is not None:
            self._require_room(self.account(device), int(match[1]))
            error.add_note("devtypes: a simulated GPU keeps its tensors in CPU memory, which has run out")

    def _require_room(self, account: Account, size: int) -> None:
        allowed = self.total * account.fraction
        if account.current + size <= allowed:
            return
        gc.collect()  # When the collector runs is chance, so what it would free is no part of a lower bound.
        if account.current + size <= allowed:
            return
        account.refusals += 1
        kind, template = self._kind.wording.out_of_memory
        sizes = {"size": size, "total": self.total, "free": self.total - account.current, "used": account.current}
        text = template.format(index=account.device.index, **{name: format_size(n) for name, n in sizes.items()})
        # Programs catch this to find a batch size, and no repair is implied, so it is raised however the run goes.
        raise _with_holders(kind(text), account)

    def _site(self, line: frames.Line | None) -> _FileLine:
        if line is None:
            return None
        if (key := (id(line[0]), line[1])) not in self._sites:
            self._sites[key] = line, (file_name(line[0]), line_number(line))
        return self._sites[key][1]


def _rounded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _largest(held: Counter[_FileLine]) -> list[tuple[str, int, int]]:
    return [(*site, size) for site, size in held.most_common(_LINES_SHOWN) if site and size]


def _with_holders(error: Exception, account: Account) -> Exception:
    lines = holder_lines(_largest(account.held))
    title = "devtypes: only live tensors are counted, so a real GPU runs out here or earlier"
    if lines:
        title += "; these lines hold the most:"
    error.add_note("\n  ".join([title, *lines]))
    return error
