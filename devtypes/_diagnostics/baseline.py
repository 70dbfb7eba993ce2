"""The findings that a project has accepted for now, kept by their code and not by their line."""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from devtypes._core.atomic import write_atomically
from devtypes._core.errors import DevtypesError
from devtypes._core.sources import Source, SourceError, read_bytes
from devtypes._diagnostics import excerpts
from devtypes._diagnostics.finding import Finding

VERSION = 1
"""Projects commit their baselines, so every later release must read this version, and match as it does."""

_LOCK_SECONDS = 20


class BaselineError(DevtypesError):
    """A baseline cannot be read or written."""


class _Foreign(Exception):
    """Why a JSON file is no baseline."""


class Entry(NamedTuple):
    code: str
    scope: str
    source: str


_KEYS = ("file", *Entry._fields)


def entry_for(finding: Finding, source: Source) -> Entry:
    return Entry(finding.code, finding.scope, excerpts.excerpt(finding, source))


class Baseline:
    """File names are relative to the baseline's own directory. One entry accepts one finding."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries: dict[str, list[Entry]] = {}

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        baseline = cls(path)
        if not os.path.lexists(path):
            raise BaselineError(f"{path}: there is no such baseline; create it with `devtypes check --update-baseline`")
        try:
            document = json.loads(read_bytes(path))
            version = document.get("version") if isinstance(document, dict) else None
            if type(version) is int and version > VERSION:
                raise BaselineError(f"{path}: this baseline is of version {version}, which needs a newer devtypes")
            if version != VERSION:
                raise _Foreign(f'its "version" is not the number {VERSION}')
            if not isinstance(document.get("findings"), list):
                raise _Foreign('it has no list of "findings"')
            for number, item in enumerate(document["findings"], 1):
                for key in _KEYS:
                    if not isinstance(item, dict) or not isinstance(item.get(key), str):
                        raise _Foreign(f'entry {number} has no text for "{key}"')
                file, *fields = (item[key] for key in _KEYS)
                baseline._entries.setdefault(file, []).append(Entry(*fields))
        except SourceError as error:
            raise BaselineError(f"{path}: cannot read the baseline: {error}") from None
        except (ValueError, RecursionError) as error:
            raise BaselineError(f"{path}: the baseline is not valid JSON: {error}") from None
        except _Foreign as cause:
            raise BaselineError(f"{path}: this is not a devtypes baseline ({cause}), so it was left as it is") from None
        return baseline

    def entries(self, file: Path) -> list[Entry]:
        return self._entries.get(self._name(file), [])

    def accepted(self, file: Path, findings: Sequence[Finding], source: Source) -> list[Finding]:
        """Match in the same scope first; what is left over may have moved to a new or a renamed function."""
        unused, waiting = Counter(self.entries(file)), dict.fromkeys(findings)

        def pair(in_scope: bool, read: Callable[[Finding, Source], str], spell: Callable[[str], str]) -> None:
            offers: dict[Entry, list[Entry]] = {}
            for entry in unused.elements():
                offers.setdefault(Entry(entry.code, entry.scope * in_scope, spell(entry.source)), []).append(entry)
            for finding in list(waiting) if offers else ():
                if same := offers.get(Entry(finding.code, finding.scope * in_scope, spell(read(finding, source)))):
                    unused[same.pop()] -= 1
                    del waiting[finding]

        for in_scope in (True, False):
            pair(in_scope, excerpts.excerpt_with_comments, excerpts.without_layout)
            pair(in_scope, excerpts.excerpt, excerpts.canonical)
        for entry in filter(lambda entry: excerpts.is_partial(entry.source), unused.elements()):
            for finding in waiting:
                if finding.code == entry.code and excerpts.may_be_same(entry.source, excerpts.excerpt(finding, source)):
                    del waiting[finding]
                    break
        return [finding for finding in findings if finding not in waiting]

    def update(self, checked: Mapping[Path, Sequence[Entry]], codes: Collection[str]) -> None:
        """Replace the entries of the files and codes that were checked, forget deleted files, and save."""
        try:
            with self._locked():
                if os.path.lexists(self.path):  # Another run may have saved since this one began.
                    self._entries = self.read(self.path)._entries
                for file, entries in checked.items():
                    others = [old for old in self.entries(file) if old.code not in codes]
                    self._entries[self._name(file)] = [*entries, *others]
                self._save()
        except OSError as error:
            raise BaselineError(f"{self.path}: cannot write the baseline: {error.strerror}") from None

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import SoftFileLock, Timeout  # This kind works on network disks, and leaves no file behind.

        target = Path(os.path.realpath(self.path))
        os.stat(target.parent)  # filelock would create a mistyped directory.
        try:
            with SoftFileLock(target.with_name(f".{target.name}.lock"), timeout=_LOCK_SECONDS):
                yield
        except Timeout as error:
            raise BaselineError(f"{self.path}: another run is writing it; if not, delete {error.lock_file}") from None

    def _save(self) -> None:
        # One entry a line, in order, keeps diffs and merges small.
        rows = [
            "\n    " + json.dumps({"file": name, **entry._asdict()})
            for name, entries in sorted(self._entries.items())
            if os.path.lexists(os.path.normpath(self.path.parent / name))
            for entry in sorted(entries)
        ]
        document = f'{{\n  "version": {VERSION},\n  "findings": [{",".join(rows)}\n  ]\n}}\n'
        write_atomically(self.path, document.encode())

    def _name(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.path.parent)).as_posix()
