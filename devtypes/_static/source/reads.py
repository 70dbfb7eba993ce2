"""What a result rests on, as plain data."""

import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Reads:
    """What a result rests on, beside its own file and the stubs."""

    files: Mapping[str, str | None] = field(default_factory=dict)
    """For each file, what it was asked and what it answered, as `sources` words that; None for all of it."""
    probes: Mapping[str, str] = field(default_factory=dict)
    """What was found at each path where a module was looked for; see `kind_of`."""

    def joined(self, other: "Reads") -> "Reads":
        """A file that the two read differently is taken whole."""
        files = {**self.files, **other.files}
        files |= {file: None for file, answers in self.files.items() if files[file] != answers}
        return Reads(files, {**self.probes, **other.probes})


def kind_of(path: str) -> str:
    """One of "file", "directory", and "" for neither."""
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return ""
    return "file" if stat.S_ISREG(mode) else "directory" if stat.S_ISDIR(mode) else ""
