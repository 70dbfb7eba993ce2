"""Formats the end-of-run reports: the table of transfers and syncs, and the peak memory of each GPU."""

from collections.abc import Iterable
from pathlib import Path

from devtypes._core.hardware import format_size
from devtypes._diagnostics.journal import Peak
from devtypes._runtime.events import tally
from devtypes._runtime.tracking import frames

_LOWER_BOUND = (
    "That is a lower bound. It leaves out the driver's context, workspaces, the allocator's cache, autocast's copies, "
    "and what an operator or a backward pass makes for itself."
)


def table(folder: Path) -> str:
    """Return a table of the transfers and syncs of every process of the run, most frequent first."""
    rows = sorted(tally.merged(folder).items(), key=lambda item: (-item[1].count, item[0]))
    if not rows:
        return "devtypes: no transfers or syncs in your code"
    cells = [("kind", "count", "bytes", "ranks", "line", "event")]
    for (kind, file, line), row in rows:
        ranks = ",".join(map(str, sorted(row.ranks)))
        where = f"{frames.shortened(file)}:{line}"
        cells.append((kind.removesuffix("s"), str(row.count), str(row.size), ranks, where, row.event))
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    padded = []
    for column in columns:
        pad = str.rjust if column[0] in ("count", "bytes") else str.ljust
        padded.append([pad(cell, max(map(len, column))) for cell in column])
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    return "\n".join(["devtypes: transfers and syncs by source line", *lines])


def holder_lines(holders: Iterable[tuple[str, int, int]]) -> list[str]:
    """Return one line of text for each source line whose tensors hold memory."""
    return [f"{format_size(size):>11}  {frames.shortened(file)}:{line}" for file, line, size in holders]


def memory(peaks: Iterable[Peak], limit: int | None) -> str:
    """Return a report of each GPU's highest peak, with the lines whose tensors were alive then."""
    highest = {peak.device: peak for peak in sorted(peaks, key=lambda peak: peak.size)}
    lines = []
    for device, peak in sorted(highest.items()):
        share = "" if limit is None else f" of {format_size(limit)}"
        rank = "" if peak.rank is None else f", on rank {peak.rank}"
        lines += [f"devtypes: the peak on {device} was at least {format_size(peak.size)}{share}{rank}"]
        lines += holder_lines(peak.holders)
    if not lines:
        return "devtypes: no tensor took memory on a GPU"
    return "\n".join([*lines, _LOWER_BOUND])
