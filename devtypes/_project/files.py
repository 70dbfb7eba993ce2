"""Reads a project's files, and keeps their contents as they were at one moment."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from devtypes._core.sources import Source, SourceError, read_bytes
from devtypes._project.reading import decode
from devtypes._static.source.reads import kind_of

UNSTEADY = "changed while it was being checked"
"""The state of a file that gave two contents. It equals no later state."""


def digest(data: bytes) -> str:
    """Return a short hash of some bytes."""
    return hashlib.sha256(data).hexdigest()[:32]


def digest_words(words: Iterable[str]) -> str:
    """Return a short hash of a sequence of strings."""
    return digest("\0".join(words).encode("utf-8", "surrogatepass"))


class Files:
    """Reads files, and remembers a hash of each. Make a new one when files may have changed.

    `overlay` gives content that stands in for what is on disk.
    """

    def __init__(self, overlay: Mapping[Path, bytes | Source]) -> None:
        self.overlay = overlay
        self.states: dict[str, str] = {}
        self.kinds: dict[str, str] = {}

    def source(self, path: Path) -> Source:
        """Return a file's decoded source. Raise SourceError if it cannot be read."""
        data = self.content(path)
        if isinstance(given := self.overlay.get(path), Source):
            return given
        return decode(path, data)

    def content(self, path: Path) -> bytes:
        """Return a file's bytes, and remember their hash. Raise SourceError if it cannot be read."""
        try:
            given = self.overlay[path] if path in self.overlay else read_bytes(path)
        except SourceError as error:
            self.note(str(path), str(error))
            raise
        data = given.text.encode("utf-8", "surrogatepass") if isinstance(given, Source) else given
        self.note(str(path), digest(data))
        return data

    def state_of(self, file: str) -> str:
        """Return a string that changes when the file is edited, created or deleted."""
        if file not in self.states:
            try:
                self.content(Path(file))
            except ValueError as error:
                self.states.setdefault(file, str(error))
        return self.states[file]

    def kind_of(self, path: str) -> str:
        """Return what is at a path where a module was looked for, such as a file, a directory or nothing."""
        if path not in self.kinds:
            self.kinds[path] = kind_of(path)
        return self.kinds[path]

    def note(self, file: str, state: str) -> None:
        """Remember a file's content hash. If it had another one before, mark it as changed during the check."""
        if self.states.setdefault(file, state) != state:
            self.states[file] = UNSTEADY
