"""Carry out `--fix` and `--diff`. Both make the same fixes in memory first, so they always agree."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from devtypes._core.settings import Settings
from devtypes._core.sources import SourceError, read_bytes
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.outcome import Outcome
from devtypes._project import fixes
from devtypes._project.layout import installation_of
from devtypes._project.reading import decode
from devtypes._report.formats.places import label
from devtypes._report.patches import patch
from devtypes._report.repairs import RunRepairs, StaticRepairs
from devtypes._report.results import Recheck, Results


@dataclass
class Fixed:
    """The result of `--fix` or `--diff`: the findings that remain, the patch, and notes for the user."""

    outcomes: list[Outcome]
    """The findings that are still to be reported."""
    patch: bytes = b""
    notes: list[str] = field(default_factory=list)
    has_failed: bool = False
    """Whether some file could not be edited."""


Prove = Callable[[list[Outcome]], Fixed]
"""Makes those fixes of some outcomes' findings that running the code again confirms."""


def fix(results: Results, outcomes: list[Outcome], recheck: Recheck, settings: Settings, started: float) -> Fixed:
    """Make the fixes that pass a second check, and save them or return them as a patch."""
    is_static = results.engine == "check"

    def read(outcome: Outcome) -> bytes:
        if outcome.path in results.buffers:
            return results.buffers[outcome.path]
        return read_original(outcome, settings.root, None if is_static else started)

    repairs = (StaticRepairs if is_static else RunRepairs)(outcomes, recheck, read, settings.unsafe_fixes)
    repairs.make()
    fixed = Fixed(outcomes)
    changes = {path: (repairs.originals[path], new) for path, new in repairs.contents.items()}
    refused = repairs.refused | deliver(changes, fixed, settings.diff, results.buffers)
    contents = {path: new for path, new in repairs.contents.items() if path not in refused}
    remaining, number = repairs.settle(contents)
    if not settings.diff:
        fixed.outcomes = remaining

    by_file = {str(outcome.path): outcome for outcome in outcomes}
    for (file, line, _), reason in sorted(repairs.undone.items()):
        fixed.notes.append(f"{label(by_file[file], file, line)}: note: not fixed: {reason}")
    for path in sorted(refused):
        fixed.notes.append(f"{shown(path)}: error: cannot fix: {printable(str(refused[path]))}")
    total = f"{'Would fix' if settings.diff else 'Fixed'} {count(number, 'finding')} in {count(len(contents), 'file')}"
    fixed.notes.append(f"{total}; run again to confirm" if number and settings.fix and not is_static else total)
    fixed.has_failed = bool(refused)
    return fixed


def deliver(
    changes: Mapping[Path, tuple[bytes, bytes]], fixed: Fixed, as_patch: bool, buffers: dict[Path, bytes]
) -> dict[Path, SourceError]:
    """Save each file's new content, or put them all into `fixed` as a patch. Return the files that were refused."""
    if as_patch:
        fixed.patch, base = patch(changes)
        if base != Path.cwd():
            fixed.notes.append(f"Apply this patch in {shown(base)}")
        return {}
    refused = {}
    for path, (old, new) in sorted(changes.items()):
        try:
            if path in buffers:
                buffers[path] = new
            else:
                fixes.save(path, old, new)
        except SourceError as error:
            refused[path] = error
    return refused


def read_original(outcome: Outcome, root: Path, run_started: float | None) -> bytes:
    """Return the bytes of a file that is to be edited. Raise SourceError if it must be left alone."""
    if installation_of(outcome.path, root) is not None:
        raise SourceError("it is an installed copy; fix its source, and install that again")
    data = read_bytes(outcome.path)
    if run_started is not None and os.path.getmtime(outcome.path) > run_started:
        raise SourceError("it was changed during the run")
    if decode(outcome.path, data).saved != outcome.source.saved:
        raise SourceError("it was changed while it was being checked")
    return data
