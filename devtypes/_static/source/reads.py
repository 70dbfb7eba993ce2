"""Records, as plain data, which other files an analysis depended on, so that the cache can tell when it is stale."""

import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Reads:
    """Lists the other files and the paths that one file's result depends on, beside its own text and the stubs."""

    files: Mapping[str, str | None] = field(default_factory=dict)
    """For each file, what it was asked and what it answered, as lines of JSON; None for all of it."""
    probes: Mapping[str, str] = field(default_factory=dict)
    """What was found at each path where a module was looked for; see `kind_of`."""

    def joined(self, other: "Reads") -> "Reads":
        files = dict(self.files)
        for file, theirs in other.files.items():
            ours = files.get(file, theirs)
            both = None if ours is None or theirs is None else {*ours.split("\n"), *theirs.split("\n")}
            files[file] = None if both is None else "\n".join(sorted(both))
        return Reads(files, {**self.probes, **other.probes})


def kind_of(path: str) -> str:
    """Return what is at `path`: "file", "directory", or "" for neither."""
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return ""
    return "file" if stat.S_ISREG(mode) else "directory" if stat.S_ISDIR(mode) else ""
