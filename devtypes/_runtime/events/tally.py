"""Counts transfers and syncs by source line, in every process of a run, for `devtypes run --report`."""

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_SAVE_EVERY = 1.0
"""Seconds. A process that is killed loses at most its counts since the last save."""

_OTHERS = ", among others"

_Key = tuple[str, str, int]
"""A kind of event, a file and a line."""


@dataclass
class Row:
    """The count and the total size of one kind of event at one line."""

    event: str
    count: int = 0
    size: int = 0
    ranks: set[int] = field(default_factory=set)

    def include(self, event: str) -> None:
        """Append ", among others" to this row's description if `event` differs from the first one counted in it."""
        if event != self.event and not self.event.endswith(_OTHERS):
            self.event += _OTHERS


class Tally:
    """Counts one process's transfers and syncs, and saves them in a file of its own in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._file = self._folder / f"{self._process}-{time.monotonic_ns()}.json"
        self._rows: dict[_Key, Row] = {}
        self._saved = 0.0
        self._lock = threading.RLock()

    def add(self, kind: str, file: str, line: int, event: str, size: int) -> None:
        """Count one transfer or sync of `size` bytes at a source line."""
        if self._process != os.getpid():
            # A forked child holds its parent's counts, and multiprocessing ends it without running atexit.
            import multiprocessing.util

            self._start()
            multiprocessing.util.Finalize(None, self.save, exitpriority=0)
        with self._lock:
            row = self._rows.setdefault((kind, os.path.abspath(file), line), Row(event))
            row.include(event)
            row.count += 1
            row.size += size
            if (rank := current_rank()) is not None:
                row.ranks.add(rank)
            if row.count == 1 or time.monotonic() - self._saved > _SAVE_EVERY:
                self.save()

    def save(self) -> None:
        """Write this process's counts to its file."""
        if self._process != os.getpid():
            return
        with self._lock, suppress(FileNotFoundError):  # A child may outlive the run and its folder.
            rows = [[*key, row.event, row.count, row.size, sorted(row.ranks)] for key, row in self._rows.items()]
            draft = self._file.with_suffix(".draft")
            draft.write_text(json.dumps(rows))
            draft.replace(self._file)
            self._saved = time.monotonic()


def current_rank() -> int | None:
    """Return this process's rank in a distributed run, or None outside one."""
    import torch.distributed

    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else None


def merged(folder: Path) -> dict[_Key, Row]:
    """Return the transfer and sync counts by kind, file and line, summed over every process's file in `folder`."""
    rows: dict[_Key, Row] = {}
    for path in sorted(folder.glob("*.json")):
        for kind, file, line, event, count, size, ranks in json.loads(path.read_text()):
            row = rows.setdefault((kind, file, line), Row(event))
            row.include(event)
            row.count += count
            row.size += size
            row.ranks.update(ranks)
    return rows
