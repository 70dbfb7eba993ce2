"""What the processes of one run have seen. Each appends to a file of its own at once, so a crash loses nothing."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from devtypes._core import codes
from devtypes._core.settings import CONFIDENCES
from devtypes._diagnostics.finding import Finding, Fix, Note

Where = Literal["cpu", "gpu"]
Row = tuple[Any, Any]
"""A kind and a value."""
Cause = tuple[str, int, str]

_PLACEMENT_CODES = {code.name for code in (codes.MISMATCH, codes.HARDCODED, codes.UNREGISTERED, codes.DISCARDED_MOVE)}
"""These are names for one thing: a line that leaves a tensor on the wrong device."""


@dataclass(frozen=True)
class Peak:
    """The most memory that one process had in use on one GPU."""

    process: int
    rank: int | None
    device: str
    size: int
    holders: list[tuple[str, int, int]]
    """The files and lines that had made most of it, each with its bytes."""


@dataclass
class Seen:
    findings: list[Finding] = field(default_factory=list)
    lines: dict[Where, dict[str, set[int]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(set)))
    """By file, the user's lines that worked on GPU tensors, and those that worked on others."""
    gaps: set[Note] = field(default_factory=set)
    """What was not checked, and why."""
    peaks: dict[tuple[int, str], Peak] = field(default_factory=dict)
    """By process and device."""
    unfinished: list[str] = field(default_factory=list)
    """The reasons for which the run did not do all that it was asked to."""


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add_finding(self, finding: Finding) -> None:
        self._append("finding", asdict(finding))

    def add_line(self, where: Where, file: str, line: int) -> None:
        self._append(where, [file, line])

    def add_gap(self, gap: Note) -> None:
        self._append("gap", asdict(gap))

    def add_unfinished(self, reason: str) -> None:
        self._append("unfinished", reason)

    def add_peak(self, peak: Peak) -> None:
        """It takes the place of the process's earlier ones on that device."""
        self._append("peak", asdict(peak))

    def read(self) -> Seen:
        """All that is in the folder and below it, with one finding for each cause."""
        seen = Seen()
        causes: dict[Cause, Finding] = {}
        for kind, value in self._rows():
            if kind == "finding":
                new = Finding.from_dict(value)
                cause = cause_of(new)
                causes[cause] = _joined(causes[cause], new) if cause in causes else new
            elif kind == "peak":
                seen.peaks[value["process"], value["device"]] = Peak(**value)
            elif kind == "unfinished":
                seen.unfinished.append(value)
            elif kind == "gap":
                seen.gaps.add(Note(**value))
            else:
                seen.lines[kind][value[0]].add(value[1])
        seen.findings = sorted(causes.values())
        return seen

    def _rows(self) -> Iterator[Row]:
        for path in sorted(self.folder.rglob("*.jsonl")):
            yield from map(json.loads, path.read_text().split("\n")[:-1])  # A killed process may have left half a row.

    def _append(self, kind: str, value: object) -> None:
        # A child may outlive the run and its folder.
        with suppress(FileNotFoundError), open(self.folder / f"{os.getpid()}.jsonl", "ab", buffering=0) as file:
            file.write(json.dumps([kind, value]).encode() + b"\n")


class MemoryJournal(Journal):
    """For processes that hand their rows on themselves."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def take(self) -> list[Row]:
        rows, self.rows = self.rows, []
        return rows

    def _rows(self) -> Iterator[Row]:
        return iter(self.rows)

    def _append(self, kind: str, value: object) -> None:
        self.rows.append((kind, value))


def cause_of(finding: Finding) -> Cause:
    """Equal for the findings that are reported as one."""
    return finding.file, finding.line, "" if finding.code in _PLACEMENT_CODES else finding.code


def _joined(known: Finding, new: Finding) -> Finding:
    """One line may need two edits, as `torch.zeros(n), torch.zeros(n)` does."""
    if new.confidence != known.confidence:
        return max(known, new, key=lambda finding: CONFIDENCES.index(finding.confidence))
    if new.fix is None or known.fix is None:
        return known if new.fix is None else new
    is_apart = (new.column, new.end_column) != (known.column, known.end_column)
    if not is_apart or set(new.fix.edits) <= set(known.fix.edits):
        return known
    edits = tuple(sorted({*known.fix.edits, *new.fix.edits}))
    return replace(min(known, new), fix=Fix(edits, known.fix.safe and new.fix.safe))
