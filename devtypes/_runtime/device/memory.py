"""The bytes of the storages that are on each simulated GPU, and the lines that made them.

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
from devtypes._runtime.device.kinds import Kind
from devtypes._runtime.events.report import holder_lines
from devtypes._runtime.events.tally import current_rank
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import charge_to, on_record

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_BLOCK = 512
_CHARGE = "_devtypes_charge"
_HOST_REFUSAL = re.compile(r"DefaultCPUAllocator: .*you tried to allocate (\d+) bytes")
_LINES_SHOWN = 5
_WORTH_WRITING = 1.02
"""A process that is killed has written a peak within this factor of its last."""

_Site = tuple[str, int] | None


class Account:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.current = self.peak = self.allocated = self.freed = self.refusals = 0
        self.fraction = 1.0
        self.held: Counter[_Site] = Counter()
        """The bytes that each line has made and that are still alive."""
        self.highest = 0
        """The peak of the whole run, which the program cannot reset."""
        self._held_at_highest: Counter[_Site] | None = None
        """None while nothing has been freed since, so that a growing program copies nothing."""
        self.journal: Journal | None = None
        self._written = 0

    def write_peak(self) -> None:
        if self.journal is not None and self.highest > self._written:
            holders = _largest(self.held if self._held_at_highest is None else self._held_at_highest)
            self.journal.add_peak(Peak(os.getpid(), current_rank(), str(self.device), self.highest, holders))
            self._written = self.highest

    def add(self, size: int, site: _Site) -> None:
        self.current += size
        self.allocated += size
        self.held[site] += size
        self.peak = max(self.peak, self.current)
        if self.current > self.highest:
            self.highest, self._held_at_highest = self.current, None

    def remove(self, size: int, site: _Site) -> None:
        if self._held_at_highest is None:
            self._held_at_highest = self.held.copy()
            if self.highest > _WORTH_WRITING * self._written:
                self.write_peak()
        self.current -= size
        self.freed += size
        self.held[site] -= size


class _Charge:
    """Lives as long as its storage does."""

    def __init__(self, account: Account, size: int, site: _Site) -> None:
        self.account, self.size, self._site = account, size, site
        account.add(size, site)

    def __del__(self) -> None:
        self.account.remove(self.size, self._site)


class Memory:
    """The books open with a limit or with the first question, so that a program that has neither pays nothing."""

    def __init__(self, kind: Kind, devices: Sequence[torch.device], limit: int | None) -> None:
        self._kind = kind
        self.limit = limit
        self.total = limit or kind.memory
        self.accounts = {device: Account(device) for device in devices}
        self.is_open = False
        self._sites: dict[tuple[int, int], tuple[frames.Line, _Site]] = {}

    def open(self, is_empty: bool = False) -> None:
        if not self.is_open:
            self.is_open = True
            for each in () if is_empty else gc.get_objects():
                if type(each) is torch.UntypedStorage and (place := on_record(each)) and place.simulated:
                    size = _rounded(each.nbytes())
                    vars(each)[_CHARGE] = _Charge(self.accounts[place.device], size, self._site(place.line))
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
        if not isinstance(storage, torch.UntypedStorage):
            return
        account, size, old = self.accounts.get(device), _rounded(storage.nbytes()), vars(storage).get(_CHARGE)
        if old is not None and old.account is account and old.size == size:
            return
        del old
        vars(storage).pop(_CHARGE, None)
        if account is not None and size:
            if self.limit is not None or account.fraction != 1:
                self._make_room(account, size)
            vars(storage)[_CHARGE] = _Charge(account, size, self._site(frames.user_lines()[0]))

    def explain(self, error: RuntimeError, device: torch.device) -> None:
        """The host could not find the memory. Raise the GPU's error if the GPU could not have either."""
        if (match := _HOST_REFUSAL.search(str(error))) is not None:
            self._make_room(self.account(device), int(match[1]))
            error.add_note("devtypes: a simulated GPU keeps its tensors in the host's memory, which has run out")

    def _make_room(self, account: Account, size: int) -> None:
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

    def _site(self, line: frames.Line | None) -> _Site:
        if line is None:
            return None
        if (key := (id(line[0]), line[1])) not in self._sites:
            self._sites[key] = line, (frames.file_of(line[0]), frames.number_of(line))
        return self._sites[key][1]


def _rounded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _largest(held: Counter[_Site]) -> list[tuple[str, int, int]]:
    return [(*site, size) for site, size in held.most_common(_LINES_SHOWN) if site and size]


def _with_holders(error: Exception, account: Account) -> Exception:
    lines = holder_lines(_largest(account.held))
    title = "devtypes: only live tensors are counted, so a real GPU runs out here or earlier"
    error.add_note("\n  ".join([title + "; these lines hold the most:" * bool(lines), *lines]))
    return error
