"""A disposable store of reports. An entry that is stale, damaged or unwritable is simply a miss."""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from devtypes._core.atomic import write_atomically
from devtypes._core.locations import BUILT_IN_STUBS, PACKAGE
from devtypes._diagnostics.finding import Finding, Note
from devtypes._static.report import Report

_MARKERS = {".gitignore": b"*\n", "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def digest_words(words: Iterable[str]) -> str:
    return digest("\0".join(words).encode("utf-8", "surrogatepass"))


def own_digest(stubs: Sequence[Path]) -> str:
    """Identify this devtypes by its source and its stubs, with the user's `stubs` and the Python that parses."""
    whole = hashlib.sha256(sys.version.encode())
    for root, suffix in ((PACKAGE, ".py"), *((directory, ".pyi") for directory in (BUILT_IN_STUBS, *stubs))):
        for directory, inner, names in os.walk(root):
            inner[:] = sorted(name for name in inner if name != "__pycache__")
            for file in sorted(os.path.join(directory, name) for name in names if name.endswith(suffix)):
                if os.path.isfile(file):
                    with open(file, "rb", buffering=0) as stream:
                        whole.update(os.fsencode(file[len(str(root)) :]) + b"\0" + stream.read())
        whole.update(b"\0")
    return whole.hexdigest()


class ReportCache:
    """One file an entry, replaced atomically, so that runs at the same time need no lock.

    An entry is a seal and a report. The seal covers the report's own bytes, `context`, and the state of every file
    that the report depends on, so one comparison finds damage and staleness alike.
    """

    def __init__(self, directory: Path, context: str, state_of: Callable[[str], str]) -> None:
        self._directory = directory
        self._context = context
        self._state_of = state_of
        self._prepared = False

    def load(self, file: str) -> Report | None:
        try:
            seal, _, body = self._entry(file).read_bytes().partition(b"\n")
            fields = json.loads(body)
            return _report(*fields) if seal == self._seal(file, body, fields[-1]) else None
        except (OSError, ValueError, TypeError, LookupError, RecursionError):
            return None

    def store(self, file: str, report: Report) -> None:
        remarks = (report.findings, report.revealed, report.unchecked, report.faults)
        body = json.dumps([*([asdict(each) for each in group] for group in remarks), report.dependencies]).encode()
        entry = self._seal(file, body, report.dependencies) + b"\n" + body
        with contextlib.suppress(OSError):
            self._prepare()
            write_atomically(self._entry(file), entry, durable=False)

    def _entry(self, file: str) -> Path:
        return self._directory / digest(os.fsencode(file))

    def _seal(self, file: str, body: bytes, dependencies: Iterable[str]) -> bytes:
        states = map(self._state_of, (file, *dependencies))
        return digest_words([self._context, file, digest(body), *states]).encode()

    def _prepare(self) -> None:
        if self._prepared:
            return
        self._prepared = True
        # A directory that was there already may be the user's own, which a .gitignore of "*" would hide.
        with contextlib.suppress(FileExistsError):
            self._directory.mkdir(parents=True)
            for name, content in _MARKERS.items():
                (self._directory / name).write_bytes(content)


def _report(findings: Any, revealed: Any, unchecked: Any, faults: Any, dependencies: Any) -> Report:
    return Report(
        tuple(map(Finding.from_dict, findings)),
        tuple(Note(**note) for note in revealed),
        tuple(Note(**note) for note in unchecked),
        tuple(Note(**note) for note in faults),
        tuple(map(sys.intern, dependencies)),  # Thousands of reports name the same files.
    )
