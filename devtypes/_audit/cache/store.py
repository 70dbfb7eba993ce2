"""Cache the result of each test and probed function (a unit) for the next audit, and decide which are still valid.

A unit is valid if none of the functions that it has run was edited. Any other change makes them all invalid: to code
outside the bodies of functions, to a data file, a setting, a package or an environment variable.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from devtypes._audit.cache.outlines import Edits, Outline
from devtypes._audit.cache.surroundings import TooManyFilesError, files_under, setup_of, stamp
from devtypes._audit.scope import Scope
from devtypes._audit.units import SHARED, Unit
from devtypes._core.atomic import write_atomically
from devtypes._core.sources import SourceError, read_bytes
from devtypes._diagnostics.finding import Passage, Span
from devtypes._diagnostics.identity import kind_of
from devtypes._diagnostics.journal import Row
from devtypes._project.cache import make_cache_folder
from devtypes._project.files import digest, digest_words
from devtypes._project.layout import is_project


class Cache:
    """The cached test and probe results of the last audit with the same paths and tests. A damaged entry is a miss."""

    def __init__(self, scope: Scope) -> None:
        settings = self._settings = scope.settings
        self._folder = settings.cache_dir or settings.root / ".devtypes_cache"
        self._file = self._folder / f"audit-{digest(ascii((scope.paths, scope.pytest_call)).encode())}"
        self._tests: list[Unit] = []
        self._probes: list[Unit] = []
        self._order = ""
        self._stamps: set[str] = set()
        self._edits = Edits({}, {})
        self._outlines: dict[str, Outline] | None = None
        """The project's files as this audit has found them. It is None if the cache is off."""
        is_in_root = all(path.is_relative_to(settings.root) for path in scope.paths)
        if settings.cache and is_in_root and (is_project(settings.root) or settings.root != Path.home()):
            with suppress(TooManyFilesError):
                self._setup = setup_of(scope)
                self._load()

    def valid_tests(self) -> dict[str, Unit]:
        """Return the tests that need not run again, with their lines as they are now."""
        return {unit.name: self._moved(unit) for unit in self._valid(self._tests, self._tests[:1])}

    def has_all_tests(self) -> bool:
        """Return whether pytest need not be started at all."""
        return bool(self._tests) and not self._tests[0].not_run and len(self.valid_tests()) == len(self._tests)

    def with_known_tests(self, fresh: Mapping[str, Unit]) -> dict[str, Unit] | None:
        """Return the results of all tests, the `fresh` ones with the cached, or None if the cached must run again too.

        A line or a finding is recorded only for the first test that comes to it. If that test no longer does, one of
        the others may still.
        """
        if not (known := self.valid_tests()):
            return dict(fresh)
        before = known[SHARED]
        kept = [
            row for row in before.rows if row[0] not in ("finding", "not checked") and row not in fresh[SHARED].rows
        ]
        tests = known | dict(fresh) | {SHARED: replace(fresh[SHARED], rows=[*fresh[SHARED].rows, *kept])}
        edits = self._edits
        owed = {
            (kind, file, edits.moved(file, line))
            for kind, file, line in _facts(self._tests)
            if not edits.touch(file, line)
        }
        return dict(sorted(tests.items())) if owed <= _facts(tests.values()) else None

    def all_probes(self, order: str) -> list[Unit] | None:
        """Return all cached probe results, if no file has changed and `order`, the request's hash, is the same."""
        return self._probes if self._probes and order == self._order and not self._edits.files else None

    def valid_probes(self) -> dict[str, Unit]:
        """Return the cached probe results that no edit affects, with their line numbers updated."""
        traced = [unit for unit in self._probes if unit.probed["aims"] is not None]
        imports = [unit for unit in traced if not unit.probed["result"]["name"]]
        names = [unit.name for unit in traced]
        valid = (unit for unit in self._valid(traced, imports) if names.count(unit.name) == 1)
        return {unit.name: self._moved(unit) for unit in valid if not self._changes_search(unit)}

    def store(self, tests: Mapping[str, Unit], probes: Sequence[Unit], order: str) -> None:
        """Cache the results of the probe and of finished tests, unless a file has changed while they ran."""
        if self._outlines is None:
            return
        with suppress(OSError, TooManyFilesError):
            outlines, data_files = self._take_stock(self._outlines)
            # A new data file may be a test's output. One that has changed may have been read before it did.
            if outlines != self._outlines or not self._stamps <= set(data_files):
                return
            is_whole = not any(kind == "unfinished" for unit in tests.values() for kind, _ in unit.rows)
            entry = {
                "surroundings": [self._setup, digest_words(data_files)],
                "outlines": {file: asdict(outline) for file, outline in outlines.items()},
                "tests": [unit.as_data() for unit in tests.values()] if is_whole else [],
                "probes": [unit.as_data() for unit in probes],
                "order": order,
            }
            body = json.dumps(entry).encode()
            make_cache_folder(self._folder)
            if not self._file.is_symlink():
                write_atomically(self._file, digest(body).encode() + b"\n" + body)

    def _load(self) -> None:
        entry: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            seal, _, body = self._file.read_bytes().partition(b"\n")
            entry = json.loads(body) if seal == digest(body).encode() else {}
        if entry.get("surroundings", [""])[0] != self._setup:
            entry = {}
        old = {file: Outline.from_data(data) for file, data in entry.get("outlines", {}).items()}
        new, data_files = self._take_stock(old)
        self._outlines, self._stamps = new, set(data_files)
        has_same_frames = old.keys() == new.keys() and all(old[file].frame == new[file].frame for file in old)
        if entry and has_same_frames and entry["surroundings"][1] == digest_words(data_files):
            self._tests, self._probes = (list(map(Unit.from_data, entry[key])) for key in ("tests", "probes"))
            self._order, self._edits = entry["order"], Edits(old, new)

    def _take_stock(self, known: Mapping[str, Outline]) -> tuple[dict[str, Outline], list[str]]:
        """Return the outline of each Python file, and the stamps of all the other files."""
        settings, outlines, stamps = self._settings, dict[str, Outline](), list[str]()
        own = (self._folder, settings.output, settings.save, settings.html, settings.baseline)
        for path in files_under(settings.root, own):
            try:
                data = read_bytes(path) if path.suffix == ".py" else None
            except SourceError:
                data = None
            if data is None:
                stamps.append(stamp(path))
            elif (outline := known.get(str(path))) is not None and outline.digest == digest(data):
                outlines[str(path)] = outline
            else:
                outlines[str(path)] = Outline.of(data)
        return outlines, stamps

    def _valid(self, units: Sequence[Unit], shared: Iterable[Unit]) -> list[Unit]:
        """Return the cached results that no edit affects, or none if one affects `shared` work, which all rely on."""
        edits, affected = self._edits, [unit for unit in units if self._is_affected(unit)]
        functions = (function for unit in affected if self._ran_edited_code(unit) for function in unit.reach or ())
        if any(map(self._is_affected, shared)) or any(edits.is_remembered(*function) for function in functions):
            return []
        names = {unit.name for unit in affected}
        return [unit for unit in units if unit.name not in names]

    def _ran_edited_code(self, unit: Unit) -> bool:
        if unit.reach is None:
            return bool(self._edits.files)
        # Rows with no mark, as a test's own child process writes, may be all that shows what has run.
        return any(self._edits.touch(*place) for place in (*unit.reach, *unit.lines("cpu"), *unit.lines("gpu")))

    def _is_affected(self, unit: Unit) -> bool:
        """Return whether a cached test or probe ran an edited function, or has a finding that names an edited file.

        A finding's advice and fix rest on all of its files. A test that could not run counts too.
        """
        if unit.not_run and unit.name != SHARED:
            return True
        files = {file for finding in unit.findings for file, _ in finding.places}
        return self._ran_edited_code(unit) or not files.isdisjoint(self._edits.files)

    def _changes_search(self, unit: Unit) -> bool:
        """Return whether an edit may change a cached probe result, since the probe reads code that it does not run."""
        result, edits = unit.probed["result"], self._edits
        if edits.touch(result["file"], result["line"]) or not edits.calls.isdisjoint(result["name"].split(".")):
            return True
        return not result["call"] and result["file"] in edits.files

    def _moved(self, unit: Unit) -> Unit:
        """Return a cached test or probe result with its line numbers updated to the edited files."""
        move, probed = self._edits.moved, unit.probed
        if probed:
            result, file = probed["result"], probed["result"]["file"]
            result = result | {"line": move(file, result["line"])}
            result["unreached"] = [move(file, line) for line in result["unreached"]]
            probed = probed | {"result": result, "aims": [move(file, line) for line in probed["aims"]]}
        reach = unit.reach and {(file, move(file, line)) for file, line in unit.reach}
        return replace(unit, rows=list(map(self._moved_row, unit.rows)), reach=reach, probed=probed)

    def _moved_row(self, row: Row) -> Row:
        kind, value = row
        if kind in ("cpu", "gpu"):
            return kind, [value[0], self._edits.moved(*value)]
        if kind == "passage":
            return kind, [self._moved_span(span) for span in Passage.from_json(value)]
        if kind == "gap":
            return kind, value | {"line": self._edits.moved(value["file"], value["line"])}
        return kind, value

    def _moved_span(self, span: Span) -> Span:
        shift = self._edits.moved(span.file, span.line) - span.line
        return span._replace(line=span.line + shift, end_line=span.end_line + shift)


def _facts(units: Iterable[Unit]) -> set[tuple[str, str, int]]:
    """Return the findings, passages and lines run on a GPU of some tests or probes, each as (kind, file, line)."""
    facts: set[tuple[str, str, int]] = set()
    for unit in units:
        facts |= {("gpu", file, line) for file, line in unit.lines("gpu")}
        facts |= {(f"{found.confidence} {kind_of(found.code)}", found.file, found.line) for found in unit.findings}
        facts |= {("passage", use.file, use.line) for _, use in unit.passages}
    return facts
