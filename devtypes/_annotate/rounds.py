"""Annotates a project in memory, round by round, and keeps only the tags with which the static checks find nothing new.

The tags of one round let the next prove more. It ends when a round changes nothing, so a second run does not either.
"""

import dataclasses
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from devtypes._annotate.decisions import Decision, decide, tensor_slots
from devtypes._annotate.spelling import Style, Writer
from devtypes._core.settings import Settings
from devtypes._core.sources import Source, SourceError, decode_python, read_bytes
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.observed_calls import ObservedCall
from devtypes._project.checking import StaticCheck
from devtypes._static.inferred import InferredFunction

_MAX_ROUNDS = 20

_Key = tuple[Path, str]
"""A file, and the qualified name of a function in it."""
_Proposals = dict[Path, dict[InferredFunction, list[Decision]]]


@dataclass
class Annotated:
    """The result of annotating a project: the changed files, the counts of annotations, and what was left out."""

    changes: dict[Path, tuple[bytes, bytes]] = field(default_factory=dict)
    """The old and the new content of each file that changes."""
    written: int = 0
    """How many parameters and results got a tag."""
    tagged: int = 0
    """How many have one now."""
    total: int = 0
    """How many are known to hold tensors."""
    left_out: dict[_Key, str] = field(default_factory=dict)
    """The functions whose tags are known but were not written, each with the reason."""
    errors: dict[Path, str] = field(default_factory=dict)
    """The files that could not be read or changed, each with the reason."""


class Annotator:
    """Works out the annotated content of some files. It writes nothing."""

    def __init__(
        self, settings: Settings, files: Sequence[Path], calls: Iterable[ObservedCall], for_type_checking: bool
    ) -> None:
        self._result = Annotated()
        self._originals: dict[Path, bytes] = {}
        for path in files:
            try:
                self._originals[path] = read_bytes(path)
            except SourceError as error:
                self._result.errors[path] = str(error)
        self._contents = dict(self._originals)
        self._functions: dict[Path, list[InferredFunction]] = {}
        self._finished: dict[Path, bytes] = {}
        self._check = StaticCheck(dataclasses.replace(settings, cache=False), list(self._contents), None, {})
        self._calls: dict[tuple[str, str], list[ObservedCall]] = defaultdict(list)
        for call in calls:
            self._calls[os.path.realpath(call.file), call.function].append(call)
        roots = (settings.root, settings.root / "src", *settings.search_path)
        self._style = Style(
            lambda package: any((root / package).is_dir() or (root / f"{package}.py").is_file() for root in roots),
            for_type_checking,
            is_scripted=any(re.search(rb"\bjit\.script\(|\bScriptModule\b", data) for data in self._contents.values()),
        )
        stars = (re.findall(rb"(\w*)\s+import\s+\*", data) for data in self._contents.values())
        self._star_imported = {name.decode() for names in stars for name in names}

    def run(self) -> Annotated:
        """Add device annotations in memory until no more can be added, and return the changed files and the counts."""
        result, findings = self._result, self._findings(self._contents)
        counts = []
        for _ in range(_MAX_ROUNDS):
            functions = self._infer()
            slots = [
                slot
                for path, found in functions.items()
                for function in found
                for slot in tensor_slots(function, self._observed(path, function))
            ]
            result.tagged = sum(bool(slot.tag) for slot in slots)
            result.total = len(slots)
            counts.append(result.tagged)
            was_left_out = bool(result.left_out)
            contents, findings = self._accepted(self._propose(functions), findings)
            if contents == self._contents and was_left_out:
                result.left_out.clear()  # A second run would try those again, beside the tags that have come since.
                contents, findings = self._accepted(self._propose(functions), findings)
            if contents == self._contents:
                break
            self._contents = contents
        result.written = counts[-1] - counts[0]
        result.changes = {
            path: (old, self._contents[path]) for path, old in self._originals.items() if old != self._contents[path]
        }
        return result

    def _observed(self, path: Path, function: InferredFunction) -> list[ObservedCall]:
        return self._calls.get((os.path.realpath(path), function.name), [])

    def _infer(self) -> dict[Path, list[InferredFunction]]:
        """Return the functions of each file. A file is not looked at again once it has nothing left to tag."""
        reports = self._check.project.reports
        reports.refresh(self._contents)
        for path, content in self._contents.items():
            if self._finished.get(path) is content:
                continue
            try:
                found = self._functions[path] = reports.infer(path)
            except SourceError as error:
                self._result.errors[path] = str(error)
                continue
            if all(slot.tag for function in found for slot in tensor_slots(function, self._observed(path, function))):
                self._finished[path] = content
        return self._functions

    def _propose(self, functions: dict[Path, list[InferredFunction]]) -> _Proposals:
        proposals: _Proposals = defaultdict(dict)
        for path, found in functions.items():
            for function in found if path not in self._result.errors else ():
                decisions = decide(function, self._observed(path, function))
                if decisions and (path, function.name) not in self._result.left_out:
                    proposals[path][function] = decisions
        return proposals

    def _accepted(self, proposals: _Proposals, known: list[Finding]) -> tuple[dict[Path, bytes], list[Finding]]:
        """Return the files' contents with all proposed annotations that cause no new finding, and the findings then."""
        tries: Counter[tuple[str, str, str]] = Counter()
        while True:
            contents = self._contents | {path: self._write(path, proposed) for path, proposed in proposals.items()}
            if contents == self._contents:
                return contents, known
            findings = self._findings(contents)
            added = Counter(map(_identity, findings)) - Counter(map(_identity, known))
            if not added:
                return contents, findings
            new = [finding for finding in findings if _identity(finding) in added]
            suspects = {
                suspect: finding
                for finding in reversed(new)
                for suspect in _suspects(finding, proposals, tries[_identity(finding)])
            }
            tries.update(added.keys())
            for (path, function), finding in suspects.items():
                del proposals[path][function]
                self._result.left_out[path, function.name] = f"with them, {finding.message} [{finding.code}]"

    def _write(self, path: Path, proposed: dict[InferredFunction, list[Decision]]) -> bytes:
        """Return a file's content with the proposed tags. Those that cannot be written are taken out of `proposed`."""
        try:
            source = _decoded(self._contents[path])
            names = {path.parent.name, ""} if path.stem == "__init__" else {path.stem}
            style = dataclasses.replace(self._style, is_star_imported=bool(names & self._star_imported))
            with warnings.catch_warnings(action="ignore"):  # Python's warnings of bad escapes are not our business.
                writer = Writer(source, style, {function.line: tags for function, tags in proposed.items()})
                content = writer.content()
        except SourceError as error:
            self._result.errors[path] = str(error)
            proposed.clear()
            return self._contents[path]
        for function in [function for function in proposed if function.line in writer.refused]:
            self._result.left_out[path, function.name] = writer.refused[function.line]
            del proposed[function]
        return content

    def _findings(self, contents: dict[Path, bytes]) -> list[Finding]:
        return [finding for outcome in self._check.examine(contents) for finding in outcome.failing]


def _decoded(data: bytes) -> Source:
    source = decode_python(data)
    if source.saved.encode(source.encoding) != data:
        raise SourceError(f"its encoding, {source.encoding}, would not keep its bytes as they are")
    return source


def _identity(finding: Finding) -> tuple[str, str, str]:
    """Return what stays the same of a finding when tags are added. Its line and its words do not."""
    return finding.file, finding.scope, finding.code


def _suspects(finding: Finding, proposals: _Proposals, failed_tries: int) -> list[tuple[Path, InferredFunction]]:
    """Return the functions whose proposed annotations may have caused a new finding: those it names, or the nearest.

    Each try needs a check of the project, so the circle widens quickly after one that did not remove the finding.
    """
    texts = [finding.message, *(related.message for related in finding.related)]
    quoted = {name.rpartition(".")[2] for text in texts for name in re.findall(r'"([\w.]+)"', text)}
    files = {finding.file, *(related.file for related in finding.related)}

    def distance(path: Path, function: InferredFunction) -> tuple[bool, ...]:
        name = function.name.rpartition(".")[2]
        is_its_own = (str(path), function.name) == (finding.file, finding.scope)
        is_namesake = name == finding.scope.rpartition(".")[2]  # It may override that method, or be its base.
        has_named_value = any(slot.name in quoted for slot in function.slots)
        return not is_its_own, name not in quoted, str(path) not in files, not is_namesake, not has_named_value

    distances = {(path, function): distance(path, function) for path in proposals for function in proposals[path]}
    nearest = sorted(set(distances.values()))[: 2**failed_tries]
    return [suspect for suspect, found in distances.items() if found in nearest]
