"""The table with which `devtypes run --report` ends."""

from pathlib import Path

from devtypes._runtime.events import tally
from devtypes._runtime.tracking import frames


def table(folder: Path) -> str:
    """The counts of every process of the run, most frequent first."""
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
