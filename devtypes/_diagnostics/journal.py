"""The record of a run. Each process appends to a file of its own at once, so a crash loses nothing."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from io import FileIO
from pathlib import Path
from typing import Any, Literal

from devtypes._diagnostics.display import printable
from devtypes._diagnostics.finding import Finding, Note, Passage
from devtypes._diagnostics.identity import merge
from devtypes._diagnostics.observed_calls import ObservedCall

Where = Literal["cpu", "gpu"]
Change = Literal["changed", "added", "deleted"]
Row = tuple[Any, Any]
"""One record of a journal: its kind, and its value as JSON data."""

_SPARE_FILES = 4
_SPARE_BYTES = 2**17
_INTACT, _DAMAGED = "intact", "damaged"
"""The two names of an empty file that says whether every row was written. Renaming it needs no room on the disk."""


@dataclass(frozen=True)
class Peak:
    """The most memory that one process had in use on one GPU."""

    process: int
    rank: int | None
    device: str
    size: int
    holders: list[tuple[str, int, int]]
    """The files and lines that had made most of it, each with its bytes."""


@dataclass(frozen=True, order=True)
class Protected:
    """A file that the code tried to change, add or delete. The write went to a scratch folder."""

    path: str
    change: Change


@dataclass(frozen=True, order=True)
class NotChecked:
    """Something that a run could not check through no fault of the project's, such as a gap in the simulator."""

    subject: str
    """A test, a module or a place, as the user would name it."""
    reason: str


@dataclass
class Seen:
    """All that the processes of one run have recorded: findings, lines that ran, memory peaks and side effects."""

    findings: list[Finding] = field(default_factory=list)
    lines: dict[Where, dict[str, set[int]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(set)))
    """By file, the user's lines that worked on GPU tensors, and those that worked on others."""
    gaps: set[Note] = field(default_factory=set)
    """The places that ran on the CPU only, each with the reason."""
    peaks: dict[tuple[int, str], Peak] = field(default_factory=dict)
    """The peaks of memory, by process and device."""
    unfinished: list[str] = field(default_factory=list)
    """The reasons for which the run did not do all that it was asked to."""
    protected: set[Protected] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)
    """The side effects that were refused, each as a phrase."""
    not_checked: set[NotChecked] = field(default_factory=set)
    examples: list[dict[str, Any]] = field(default_factory=list)
    """The calls that tests have made, as JSON data for the probe."""
    passages: set[Passage] = field(default_factory=set)
    """The uses that took a CPU tensor into work on a GPU, and did not fail."""
    calls: set[ObservedCall] = field(default_factory=set)
    """Where the tensors of each function's calls were. A run records these only if its results are to be saved."""


class Journal:
    """A folder in which the processes of a run record what they see."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._spare_used: dict[int, int] = {}
        """By process, how many bytes of its spare file it has filled."""

    def reserve_space(self) -> None:
        """Set room aside for findings, in case the program fills the disk. The process that reports calls this."""
        with suppress(OSError):
            (self.folder / _INTACT).touch()
            for number in range(_SPARE_FILES):
                (self.folder / f"{number}.spare").write_bytes(b"\n" * _SPARE_BYTES)

    def add_finding(self, finding: Finding) -> None:
        """Record a finding. If the disk has no room for it, print it to standard error."""
        row = asdict(finding)
        if not self._append("finding", row) and not self._write_to_spare(_encoded("finding", row)):
            with suppress(OSError):
                line = f"{finding.file}:{finding.line}: error: {finding.message}  [{finding.code}]"
                print(printable(line), file=sys.__stderr__)

    def add_line(self, where: Where, file: str, line: int) -> None:
        """Record that a line worked on tensors that were on a GPU, or on the CPU."""
        self._append(where, [file, line])

    def add_passage(self, passage: Passage) -> None:
        """Record a use that took a CPU tensor into work on a GPU, and did not fail."""
        self._append("passage", passage)

    def add_gap(self, gap: Note) -> None:
        """Record a place that ran on the CPU only."""
        self._append("gap", asdict(gap))

    def add_unfinished(self, reason: str) -> None:
        """Record why the run did not do all that it was asked to, which makes the command fail."""
        self._append("unfinished", reason)

    def add_protected(self, path: str, change: Change) -> None:
        """Record a file whose change went to a scratch folder."""
        self._append("protected", [path, change])

    def add_refused(self, side_effect: str) -> None:
        """Record a side effect that was refused."""
        self._append("refused", side_effect)

    def add_not_checked(self, subject: str, reason: str) -> None:
        """Record something that could not be checked. The summary lists it, and the exit status stays as it is."""
        self._append("not checked", [subject, reason])

    def add_example(self, call: dict[str, Any]) -> None:
        """Record a call that a test has made, for the probe to start from."""
        self._append("example", call)

    def add_call(self, call: ObservedCall) -> None:
        """Record the devices of the tensors that one function call took and returned."""
        self._append("observed call", call)

    def add_mark(self, mark: dict[str, Any]) -> None:
        """Record a marker for the audit, such as the name of the test to which this process's next records belong."""
        self._append("mark", mark)

    def add_peak(self, peak: Peak) -> None:
        """Record a peak of memory, in place of the process's earlier ones on that device."""
        self._append("peak", asdict(peak))

    def read(self) -> Seen:
        """Return all that is recorded in the folder and below it, with one finding for each cause."""
        seen = Seen()
        for kind, value in self._rows():
            if kind == "finding":
                seen.findings.append(Finding.from_dict(value))
            elif kind == "peak":
                seen.peaks[value["process"], value["device"]] = Peak(**value)
            elif kind == "unfinished":
                seen.unfinished.append(value)
            elif kind == "passage":
                seen.passages.add(Passage.from_json(value))
            elif kind == "gap":
                seen.gaps.add(Note(**value))
            elif kind == "protected":
                seen.protected.add(Protected(*value))
            elif kind == "observed call":
                seen.calls.add(ObservedCall.from_json(value))
            elif kind == "refused":
                seen.refused.add(value)
            elif kind == "example":
                seen.examples.append(value)
            elif kind == "not checked":
                seen.not_checked.add(NotChecked(*value))
            elif kind != "mark":
                seen.lines[kind][value[0]].add(value[1])
        seen.findings = merge(seen.findings)
        seen.examples.sort(key=lambda call: (len(text := json.dumps(call)), text))  # The simplest first, in any run.
        return seen

    def rows_by_process(self) -> Iterator[list[Row]]:
        """Yield the list of records of each process, in the order in which it wrote them."""
        for path in sorted(self.folder.rglob("*.jsonl")):
            rows: list[Row] = []
            for line in filter(None, path.read_bytes().splitlines()):
                with suppress(ValueError):  # A killed process, or a full disk, leaves half a row.
                    rows.append(json.loads(line))
            yield rows
        if any(self.folder.rglob(_DAMAGED)):
            reason = f"part of its record could not be written in {self.folder.parent}; is the disk full?"
            yield [("unfinished", reason)]

    def _rows(self) -> Iterator[Row]:
        return (row for rows in self.rows_by_process() for row in rows)

    def _append(self, kind: str, value: object) -> bool:
        """Append a record to this process's file, and return False if the disk was full. The program is never told."""
        data = _encoded(kind, value)
        try:
            with FileIO(self.folder / f"{os.getpid()}.jsonl", "a") as file:  # A test may have mocked `open`.
                if file.write(data) == len(data):
                    return True
        except FileNotFoundError:
            return True  # A child may outlive the run and its folder.
        except OSError:
            pass
        with suppress(OSError):
            os.rename(self.folder / _INTACT, self.folder / _DAMAGED)
        return False

    def _write_to_spare(self, data: bytes) -> bool:
        """Write a record into disk space that was reserved earlier, and return whether that worked.

        The process claims a spare file by renaming it, and writes over its padding.
        """
        process = os.getpid()
        own = self.folder / f"{process}-spare.jsonl"
        for number in range(_SPARE_FILES):
            if process not in self._spare_used:
                with suppress(OSError):
                    os.rename(self.folder / f"{number}.spare", own)
                    self._spare_used[process] = 0
        try:
            with FileIO(own, "r+") as file:
                file.seek(self._spare_used[process])
                self._spare_used[process] += len(data)
                return file.write(data) == len(data)
        except (OSError, KeyError):
            return False


class MemoryJournal(Journal):
    """A record of what a run sees that is kept in memory, for processes that pass it on themselves."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def take(self) -> list[Row]:
        """Return the records collected so far, and forget them."""
        rows, self.rows = self.rows, []
        return rows

    def _rows(self) -> Iterator[Row]:
        return iter(self.rows)

    def _append(self, kind: str, value: object) -> bool:
        self.rows.append((kind, value))
        return True


def _encoded(kind: str, value: object) -> bytes:
    """Return a record as a JSON line of its own, even if the record before it was cut short."""
    return b"\n" + json.dumps([kind, value]).encode() + b"\n"
