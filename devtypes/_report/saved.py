"""The file that `--save` writes and `devtypes report` reads: engines' results, before ignores and the baseline.

It is one JSON object. "devtypes_results" is the version of the format, "sources" has a hash of each file that the
results are about, and "parts" has one object for each engine that ran. Paths in the project start from its root, so
that results can be merged on another machine.
"""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

from devtypes._core.codes import CODES
from devtypes._core.errors import DevtypesError
from devtypes._core.options import CONFIDENCES
from devtypes._core.settings import Settings
from devtypes._core.sources import Source, SourceError
from devtypes._diagnostics.display import relative, shown
from devtypes._diagnostics.finding import Finding, Fix, Note, Passage
from devtypes._diagnostics.journal import NotChecked, Protected
from devtypes._diagnostics.observed_calls import ObservedCall
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.reading import decode, read_source
from devtypes._report.coverage import Coverage, CoveredFile
from devtypes._report.results import Engine, Results

VERSION = 1
_TEXT_LISTS = ("unfinished", "errors", "details", "refused", "selection")
_SWITCHES = ("ran_on_gpu", "has_passed")


class SavedResultsError(DevtypesError):
    """A file of saved results cannot be used."""


def as_text(parts: Sequence[Results], root: Path, started: float = math.inf) -> str:
    """Return the JSON text that `--save` writes for the engines' results.

    A file that was edited after the time `started` gets a hash that nothing matches, as its new code was not checked.
    """
    paths = {path for part in parts for path in _files_of(part)}
    sources = {path: "edited" if _was_edited(path, started) else _digest(read_source(path)) for path in paths}
    document = {
        "devtypes_results": VERSION,
        "sources": {relative(path, root): digest for path, digest in sorted(sources.items()) if digest},
        "parts": [_part_as_data(part, lambda path: relative(path, root)) for part in parts],
    }
    return json.dumps(document) + "\n"


def load(file: Path, settings: Settings, edited: Mapping[Path, bytes] | None = None) -> list[Results]:
    """Read the results that `--save` wrote. Raise an error if the file holds none, or the code has changed since.

    `edited` has the files that the run saw with other contents than they have on disk.
    """
    document = _document(file)
    try:
        if not document["parts"]:
            raise ValueError("it holds no results")
        sources = _unchanged_sources(document["sources"], file, settings.root, edited or {})
        return [_Reader(sources, settings).part(part) for part in document["parts"]]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise SavedResultsError(f"{shown(file)} is damaged: {error!r}") from None


def load_calls(file: Path, root: Path) -> list[ObservedCall]:
    """Return the function calls recorded in a saved results file, each with the devices of its tensors.

    They name no line, so the code may have been annotated since.
    """
    document = _document(file)
    try:
        return [call for part in document["parts"] for call in _calls_in(part, root)]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SavedResultsError(f"{shown(file)} is damaged: {error!r}") from None


def _document(file: Path) -> Any:
    """Return the JSON object in a file, after checking that it holds results in this version's format."""
    try:
        document = json.loads(file.read_bytes())
        version = document["devtypes_results"]
    except OSError as error:
        raise SavedResultsError(f"cannot read {shown(file)}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise SavedResultsError(f"{shown(file)} holds no results that --save has written") from None
    if version != VERSION:
        problem = f"is in format {version}, and this version of devtypes reads format {VERSION}"
        raise SavedResultsError(f"{shown(file)} {problem}; use one version for all jobs")
    return document


def _calls_in(part: Mapping[str, Any], root: Path) -> list[ObservedCall]:
    calls = map(ObservedCall.from_json, part.get("calls", ()))
    return [call._replace(file=str(root / call.file)) for call in calls]


def _was_edited(path: Path, since: float) -> bool:
    return path.exists() and since < path.stat().st_mtime <= time.time()


def _files_of(part: Results) -> set[Path]:
    return {*part.files, *(part.coverage.files if part.coverage else ())}


def _digest(source: Source | None) -> str:
    """Return a hash of a file's code, whatever its line ends are. It is empty for a file that cannot be read."""
    return "" if source is None else hashlib.sha256(source.text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def _unchanged_sources(
    digests: Mapping[str, str], file: Path, root: Path, edited: Mapping[Path, bytes]
) -> dict[Path, Source]:
    """Read the source files that saved results refer to, and raise an error if one has changed since.

    The results' line numbers would mean nothing in another version of a file.
    """
    sources = {}
    for name, digest in digests.items():
        source = decode(root / name, edited[root / name]) if root / name in edited else read_source(root / name)
        if source is not None and _digest(source) == digest:
            sources[root / name] = source
        elif not os.path.isabs(name):  # Another machine need not have what lay outside the project.
            state = "is not in" if source is None else "has changed in"
            advice = "merge results in a checkout of the commit that they were made from"
            raise SavedResultsError(f"{shown(file)} is about {name}, which {state} {root}; {advice}")
    return sources


def _renamed(finding: Finding, rename: Callable[[str], str]) -> Finding:
    """Return a finding with each of its paths passed through `rename`."""

    def in_file(fix: Fix) -> Fix:
        return replace(fix, file=fix.file and rename(fix.file))

    return replace(
        finding,
        file=rename(finding.file),
        related=tuple(replace(note, file=rename(note.file)) for note in finding.related),
        repeats=finding.repeats and rename(finding.repeats),
        cause=finding.cause and replace(finding.cause, file=rename(finding.cause.file)),
        other_fixes=tuple(map(in_file, finding.other_fixes)),
        passages=tuple(passage.renamed(rename) for passage in finding.passages),
    )


def _part_as_data(part: Results, name: Callable[[Path | str], str]) -> dict[str, Any]:
    def names(paths: Iterable[Path]) -> list[str]:
        return sorted(map(name, paths))

    return {
        "engine": part.engine,
        "files": {name(outcome.path): _outcome_as_data(outcome, name) for outcome in part.outcomes},
        "counted": None if part.coverage is None else names(part.coverage.files),
        "lines_on_gpu": {name(path): sorted(lines) for path, lines in sorted(part.lines_on_gpu.items())},
        "lines_on_cpu": {name(path): sorted(lines) for path, lines in sorted(part.lines_on_cpu.items())},
        "reasons": {name(path): reasons for path, reasons in part.reasons.items()},
        "files_read": names(part.files_read),
        "unsure_files": names(part.unsure_files),
        "skipped": {name(path): reason for path, reason in part.skipped.items()},
        "left_out": {name(path): reason for path, reason in part.left_out.items()},
        "not_checked": [[case.subject, case.reason] for case in sorted(part.not_checked)],
        "protected": [[name(file.path), file.change] for file in sorted(part.protected)],
        "advice": part.advice,
        "calls": [call._replace(file=name(call.file)) for call in sorted(part.calls)],
        "passages": sorted(passage.renamed(name) for passage in part.passages),
        **{key: list(getattr(part, key)) for key in _TEXT_LISTS},
        **{key: getattr(part, key) for key in _SWITCHES},
    }


def _outcome_as_data(outcome: Outcome, name: Callable[[Path | str], str]) -> dict[str, Any]:
    return {
        "findings": [asdict(_renamed(finding, name)) for finding in outcome.findings],
        "gaps": [[note.line, note.column, note.message] for note in outcome.gaps],
        "warnings": [[note.line, note.column, note.message] for note in outcome.warnings],
        "operations": outcome.operations,
        "contracts": outcome.contracts,
        "error": outcome.error and [str(outcome.error), outcome.error.line],
    }


class _Reader:
    """Turns the JSON of a saved results file back into `Results`. Malformed data raises Python's own errors."""

    def __init__(self, sources: Mapping[Path, Source], settings: Settings) -> None:
        self._sources, self._root, self._stubs = sources, settings.root, settings.stubs

    def part(self, data: Mapping[str, Any]) -> Results:
        """Return one engine's results, rebuilt from their saved JSON data."""
        if data["engine"] not in get_args(Engine):
            raise ValueError(f"there is no engine {data['engine']}")
        root = self._root
        part = Results(
            data["engine"],
            [self._outcome(root / name, outcome) for name, outcome in data["files"].items()],
            lines_on_gpu={root / name: set(map(int, lines)) for name, lines in data["lines_on_gpu"].items()},
            lines_on_cpu={root / name: set(map(int, lines)) for name, lines in data["lines_on_cpu"].items()},
            reasons={root / name: dict(reasons) for name, reasons in data["reasons"].items()},
            files_read={root / name for name in data["files_read"]},
            unsure_files={root / name for name in data["unsure_files"]},
            skipped={root / name: str(reason) for name, reason in data["skipped"].items()},
            left_out={root / name: str(reason) for name, reason in data["left_out"].items()},
            not_checked={NotChecked(*map(str, case)) for case in data["not_checked"]},
            protected={Protected(str(root / name), change) for name, change in data["protected"]},
            advice=str(data["advice"]),
            calls=_calls_in(data, root),
            passages={Passage.from_json(row).renamed(self._in_root) for row in data.get("passages", ())},
        )
        for key in _TEXT_LISTS:
            setattr(part, key, list(map(str, data[key])))
        for key in _SWITCHES:
            setattr(part, key, bool(data[key]))
        if data["counted"] is not None:
            part.coverage = Coverage(self._stubs)  # Merging does the counting.
            counted = [root / name for name in data["counted"]]
            part.coverage.files = {path: CoveredFile(self._sources[path]) for path in counted if path in self._sources}
        return part

    def _in_root(self, name: str) -> str:
        return str(self._root / name)

    def _outcome(self, path: Path, data: Mapping[str, Any]) -> Outcome:
        source = self._sources.get(path) or Source("", "utf-8")
        findings = [_renamed(Finding.from_dict(row), self._in_root) for row in data["findings"]]
        for finding in findings:
            if finding.code not in CODES or finding.confidence not in CONFIDENCES or finding.file != str(path):
                raise ValueError(f"a finding in {path.name} is malformed")
            source.lines.extend([""] * (finding.end_line - len(source.lines)))  # Its file may not be on this machine.
        return Outcome(
            path,
            source,
            findings if path in self._sources else [replace(finding, fix=None) for finding in findings],
            gaps=[Note(str(path), int(line), int(column), str(text)) for line, column, text in data["gaps"]],
            warnings=[Note(str(path), int(line), int(column), str(text)) for line, column, text in data["warnings"]],
            operations=(int(data["operations"][0]), int(data["operations"][1])),
            contracts=data["contracts"],
            error=data["error"] and SourceError(*data["error"]),
        )
