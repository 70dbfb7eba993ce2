"""The file of findings that a project has accepted for now. It knows them by their code's text, not by their line."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from devtypes._core.atomic import write_atomically
from devtypes._core.errors import DevtypesError
from devtypes._core.sources import Source, SourceError, read_bytes
from devtypes._diagnostics import excerpts
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import Identity, identity_of, kind_of

VERSION = 1
"""Projects commit their baselines, so every later release must read this version, and match as it does."""

_LOCK_SECONDS = 20


class BaselineError(DevtypesError):
    """A baseline cannot be read or written."""


class _NotABaseline(Exception):
    """A JSON file is of another kind. The message says what shows it."""


class Entry(NamedTuple):
    """One accepted finding in the baseline: its error code, function, source text, and the commands that found it."""

    code: str
    scope: str
    source: str
    found_by: tuple[str, ...] = ()
    """The labels of those commands. An entry that devtypes 0.1.0 wrote has none."""


class Baseline:
    """A baseline file, which lists the findings that a project has accepted.

    It names files from its own directory, and one entry accepts one finding.
    """

    def __init__(self, path: Path, is_new: bool = False) -> None:
        self.path = path
        self.is_new = is_new
        """Whether the file did not exist when the command began."""
        self._entries: dict[str, list[Entry]] = {}

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        """Read a baseline, or raise BaselineError."""
        baseline = cls(path)
        if not os.path.lexists(path):
            raise BaselineError(f"{path}: there is no such baseline; create it with `devtypes check --update-baseline`")
        try:
            for number, item in enumerate(_items(path, json.loads(read_bytes(path))), 1):
                entry = _entry(number, item)
                baseline._entries.setdefault(item["file"], []).append(entry)
        except SourceError as error:
            raise BaselineError(f"{path}: cannot read the baseline: {error}") from None
        except (ValueError, RecursionError) as error:
            raise BaselineError(f"{path}: the baseline is not valid JSON: {error}") from None
        except _NotABaseline as cause:
            raise BaselineError(f"{path}: this is not a devtypes baseline ({cause}), so it was left as it is") from None
        return baseline

    def entries(self, file: Path) -> list[Entry]:
        """Return the baseline's accepted findings for one source file."""
        return self._entries.get(self._name(file), [])

    def accepted(self, file: Path, findings: Sequence[Finding], source: Source) -> list[Finding]:
        """Return those of a file's findings that the baseline accepts."""
        matches = match_entries(self.entries(file), findings, source)
        return [finding for finding in findings if finding in matches]

    def update(self, revisions: Mapping[Path, Callable[[list[Entry]], list[Entry]]]) -> None:
        """Pass each file's baseline entries through its function in `revisions`, drop deleted files, and save."""
        try:
            with self._locked():
                if os.path.lexists(self.path):  # Another command may have saved since this one began.
                    self._entries = self.read(self.path)._entries
                for file, revise in revisions.items():
                    self._entries[self._name(file)] = revise(self.entries(file))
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


def _items(path: Path, document: Any) -> list[Any]:
    """Return the list of findings in a baseline's JSON."""
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is int and version > VERSION:
        raise BaselineError(f"{path}: this baseline is of version {version}, which needs a newer devtypes")
    if version != VERSION:
        raise _NotABaseline(f'its "version" is not the number {VERSION}')
    if not isinstance(items := document.get("findings"), list):
        raise _NotABaseline('it has no list of "findings"')
    return items


def _entry(number: int, item: Any) -> Entry:
    for key in ("file", *Identity._fields):
        if not isinstance(item, dict) or not isinstance(item.get(key), str):
            raise _NotABaseline(f'entry {number} has no text for "{key}"')
    labels = item.get("found_by", [])
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise _NotABaseline(f'"found_by" of entry {number} is no list of texts')
    return Entry(item["code"], item["scope"], item["source"], tuple(labels))


def match_entries(entries: Sequence[Entry], findings: Sequence[Finding], source: Source) -> dict[Finding, int]:
    """Return the index of the entry that accepts each finding, for the findings that have one.

    The closest matches are made first. What is left may have moved to another function, or another engine may have
    given it another code of the same kind.
    """
    matcher = _Matcher(entries, findings if entries else (), source)
    for read_code in (str, kind_of):
        for in_scope in (True, False):
            matcher.pair(read_code, in_scope, excerpts.excerpt_with_comments, excerpts.without_layout)
            matcher.pair(read_code, in_scope, excerpts.excerpt, excerpts.canonical)
    matcher.pair_partial_entries()
    return matcher.matches


class _Matcher:
    """Pairs findings with the baseline entries that accept them, using each at most once."""

    def __init__(self, entries: Sequence[Entry], findings: Sequence[Finding], source: Source) -> None:
        self._unused, self._waiting, self._source = dict(enumerate(entries)), dict.fromkeys(findings), source
        self.matches: dict[Finding, int] = {}

    def pair(
        self,
        read_code: Callable[[str], str],
        in_scope: bool,
        read_text: Callable[[Finding, Source], str],
        spell: Callable[[str], str],
    ) -> None:
        """Pair findings with baseline entries whose error code and source text agree, as the given functions read them.

        With `in_scope`, their enclosing functions must agree too.
        """

        def key(code: str, scope: str, text: str) -> Identity:
            return Identity(read_code(code), scope if in_scope else "", spell(text))

        if not (self._unused and self._waiting):
            return
        offers: dict[Identity, list[int]] = defaultdict(list)
        for index, entry in self._unused.items():
            offers[key(entry.code, entry.scope, entry.source)].append(index)
        for finding in list(self._waiting):
            if indices := offers.get(key(finding.code, finding.scope, read_text(finding, self._source))):
                self._take(finding, indices.pop())

    def pair_partial_entries(self) -> None:
        """Pair the entries whose text was cut short with findings that agree as far as it goes."""
        for index, entry in list(self._unused.items()):
            for finding in self._waiting if excerpts.is_partial(entry.source) else ():
                present = identity_of(finding, self._source)
                if kind_of(present.code) == kind_of(entry.code) and excerpts.may_be_same(entry.source, present.source):
                    self._take(finding, index)
                    break

    def _take(self, finding: Finding, index: int) -> None:
        self.matches[finding] = index
        del self._waiting[finding], self._unused[index]
