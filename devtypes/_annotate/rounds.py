"""Annotates a project in memory, round by round, and keeps only the tags with which no checker finds anything new.

The tags of one round let the next prove more. It ends when a round changes nothing, so a second run does not either.
"""

import dataclasses
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from devtypes._annotate.decisions import Decision, Limits, NewTypes, decide, tensor_slots
from devtypes._annotate.evidence import Evidence, Observations
from devtypes._annotate.judges import OWN_CHECKS, Judges
from devtypes._annotate.objections import Objection, Suspect, circles
from devtypes._annotate.spelling import Style, Writer
from devtypes._annotate.wrapping import line_length
from devtypes._core.settings import Settings
from devtypes._core.sources import Source, SourceError, decode_python, read_bytes
from devtypes._diagnostics.observed_calls import ObservedCall
from devtypes._project.checking import StaticCheck
from devtypes._static.inferred import Base, InferredFunction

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
    others: int = 0
    """How many fields, and results that are modules, got a tag."""
    left_out: dict[_Key, str] = field(default_factory=dict)
    """The functions whose tags are known but were not written, each with the reason."""
    left_untyped: dict[_Key, str] = field(default_factory=dict)
    """The functions whose unannotated parameters and results stay so for a type checker's sake, with the reason."""
    left_partly: dict[_Key, str] = field(default_factory=dict)
    """The functions that get no tag on a result, each with the reason."""
    failed_checkers: dict[str, str] = field(default_factory=dict)
    """The type checkers that could not check the project, each with the reason."""
    errors: dict[Path, str] = field(default_factory=dict)
    """The files that could not be read or changed, each with the reason."""


class Annotator:
    """Works out the annotated content of some files. It changes none of them.

    `checkers` has the program of each type checker that must report nothing new, by its name.
    """

    def __init__(
        self,
        settings: Settings,
        files: Sequence[Path],
        calls: Iterable[ObservedCall],
        for_type_checking: bool,
        checkers: Mapping[str, str],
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
        self._observations = Observations(calls)
        self._evidence: dict[tuple[Path, int], Evidence] = {}
        self._limits: dict[_Key, Limits] = {}
        """What some functions may not get, since a checker has objected."""
        self._cleanup = ExitStack()
        self._judges = Judges(self._check, checkers, settings.root, self._originals, self._cleanup)
        roots = (settings.root, settings.root / "src", *settings.search_path)
        self._style = Style(
            lambda package: any((root / package).is_dir() or (root / f"{package}.py").is_file() for root in roots),
            for_type_checking,
            is_scripted=any(re.search(rb"\bjit\.script\(|\bScriptModule\b", data) for data in self._contents.values()),
            line_length=line_length(settings.root),
        )
        stars = (re.findall(rb"(\w*)\s+import\s+\*", data) for data in self._contents.values())
        self._star_imported = {name.decode() for names in stars for name in names}
        words = (re.findall(rb"\b(Same|Own|CPU|Anywhere)\b", data) for data in self._contents.values())
        self._may_collide = {"Tensor", *(word.decode() for found in words for word in found)}

    def run(self) -> Annotated:
        """Add device annotations in memory until no more can be added, and return the changed files and the counts."""
        result, counts = self._result, []
        with self._cleanup:
            for _ in range(_MAX_ROUNDS):
                self._infer()
                counts.append(self._count())
                was_restrained = bool(result.left_out or self._limits)
                contents = self._accepted()
                if contents == self._contents and was_restrained:
                    # A second run would try those again, beside the tags that have come since.
                    result.left_out, result.left_untyped, result.left_partly, self._limits = {}, {}, {}, {}
                    contents = self._accepted()
                if contents == self._contents:
                    break
                self._contents = contents
        (first_tagged, _, first_others), (result.tagged, result.total, others) = counts[0], counts[-1]
        result.written, result.others = result.tagged - first_tagged, others - first_others
        result.failed_checkers = self._judges.failures
        result.changes = {
            path: (old, self._contents[path]) for path, old in self._originals.items() if old != self._contents[path]
        }
        return result

    def _count(self) -> tuple[int, int, int]:
        """Return how many parameters and results have tags, how many hold tensors, and how many others have tags."""
        slots, others = [], []
        for path, functions in self._functions.items():
            for function in functions:
                slots += tensor_slots(function, self._evidence[path, function.line])
                is_class = function.kind in ("class", "batch")
                others += [slot for slot in function.slots if slot.kind == "object" or is_class]
        tagged_others = sum(bool(slot.tag) and slot.kind != "batch" for slot in others)
        return sum(bool(slot.tag) for slot in slots), len(slots), tagged_others

    def _infer(self) -> None:
        """Analyse the functions of each file. A file is not looked at again once it has nothing left to tag."""
        reports = self._check.project.reports
        reports.refresh(self._contents)
        for path, content in self._contents.items():
            try:
                if self._finished.get(path) is not content:
                    self._functions[path] = reports.infer(path)
            except SourceError as error:
                self._result.errors[path] = str(error)
        self._evidence = self._observations.evidence(self._functions)
        for path, functions in self._functions.items():
            slots = (slot for found in functions for slot in tensor_slots(found, self._evidence[path, found.line]))
            if all(slot.tag for slot in slots):
                self._finished[path] = self._contents[path]

    def _propose(self) -> _Proposals:
        proposals: _Proposals = defaultdict(dict)
        anywhere: dict[_Key, set[str]] = {}
        readable = (path for path in self._functions if path not in self._result.errors)
        functions = [(path, function) for path in readable for function in self._functions[path]]
        for path, function in sorted(functions, key=lambda pair: len(pair[1].bases)):  # A base before its overrides.
            left_free = {
                ours
                for base in function.bases
                for ours, theirs in base.parameters
                if theirs in anywhere.get((base.file, base.name), ())
            }
            decisions = self._decide(path, function, left_free) if self._may_tag(path, function) else []
            tags = {slot.name: slot.tag for slot in function.slots} | {slot.name: tag for slot, tag in decisions}
            anywhere[path, function.name] = {name for name, tag in tags.items() if tag == "Anywhere"}
            if decisions:
                proposals[path][function] = decisions
        return proposals

    def _may_tag(self, path: Path, function: InferredFunction) -> bool:
        # TorchScript reads the fields of a class, and so may whatever makes a constructor from them.
        is_read = self._style.is_scripted or (function.kind == "batch" and self._style.for_type_checking)
        is_class = function.kind in ("class", "batch")
        return not (is_class and is_read) and (path, function.name) not in self._result.left_out

    def _decide(self, path: Path, function: InferredFunction, left_free: set[str]) -> list[Decision]:
        limits = self._limits.get((path, function.name), Limits())
        types = limits.types & NewTypes.TENSOR if self._style.is_scripted else limits.types
        return decide(
            function, self._evidence[path, function.line], Limits(types, limits.withheld, frozenset(left_free))
        )

    def _accepted(self) -> dict[Path, bytes]:
        """Return the files' contents with all the tags that can be proposed now, and that give no new report."""
        tries: Counter[Hashable] = Counter()
        while True:
            proposals = self._propose()
            contents = self._contents | {path: self._write(path, proposed) for path, proposed in proposals.items()}
            if contents == self._contents:
                return contents
            decided = {(path, function): tags for path in proposals for function, tags in proposals[path].items()}
            typed = {suspect: tags for suspect, tags in decided.items() if _new_types(tags)}
            judge, objections = self._judges.objections(self._contents, contents, adds_types=bool(typed))
            if not objections:
                return contents
            last_resorts = set()
            for objection in objections:
                # Each try needs a check, so the circle widens quickly once leaving the nearest out has not helped.
                around = circles(objection, decided if judge == OWN_CHECKS else typed, self._bases_at(objection))
                suspects = [one for circle in around[: 2 ** max(tries[objection.identity] - 1, 0)] for one in circle]
                if self._withholds_result(objection, suspects, decided, judge):
                    continue
                if judge == OWN_CHECKS:
                    self._leave_out(objection, suspects)
                elif self._restrain(objection, {suspect: typed[suspect] for suspect in suspects}):
                    continue
                last_resorts.add(objection.identity)
            tries.update(last_resorts)

    def _bases_at(self, objection: Objection) -> list[Base]:
        functions = self._functions.get(Path(objection.file), ())
        return [base for function in functions if function.name == objection.scope for base in function.bases]

    def _withholds_result(
        self, objection: Objection, suspects: list[Suspect], decided: Mapping[Suspect, list[Decision]], judge: str
    ) -> bool:
        """Take back only the tag of the result that an objection is about, and return whether there is such a tag."""
        path, function = suspects[0]
        decisions = decided[path, function]
        names = {name for slot, tag in decisions if tag for name in (slot.name, slot.name.partition(".")[0])}
        contracts = {(Path(objection.file), objection.scope), *((b.file, b.name) for b in self._bases_at(objection))}
        may_become_any = judge != OWN_CHECKS and NewTypes.TENSOR in _new_types(decisions)
        if (path, function.name) not in contracts or objection.result not in names or may_become_any:
            return False
        limits = self._limits.get((path, function.name), Limits())
        self._limits[path, function.name] = limits._replace(withheld=limits.withheld | {objection.result})
        self._result.left_partly.setdefault((path, function.name), objection.reason)
        return True

    def _leave_out(self, objection: Objection, suspects: list[Suspect]) -> None:
        for path, function in suspects:
            self._result.left_out.setdefault((path, function.name), f"with them, {objection.reason}")

    def _restrain(self, objection: Objection, suspects: Mapping[Suspect, list[Decision]]) -> bool:
        """Have the functions to which a type checker objects typed with `Any`, or if they are already, not at all.

        Return whether they keep their tags.
        """
        exact = [suspect for suspect, decisions in suspects.items() if NewTypes.TENSOR in _new_types(decisions)]
        for path, function in exact or suspects:
            key = (path, function.name)
            limits = self._limits.get(key, Limits())
            self._limits[key] = limits._replace(types=limits.types & (NewTypes.ANY if exact else NewTypes.NONE))
            if not exact or self._style.is_scripted:
                self._result.left_untyped.setdefault(key, objection.reason)
        return bool(exact)

    def _write(self, path: Path, proposed: dict[InferredFunction, list[Decision]]) -> bytes:
        """Return a file's content with the proposed tags. Those that cannot be written are taken out of `proposed`."""
        try:
            source = _decoded(self._contents[path])
            names = {path.parent.name, ""} if path.stem == "__init__" else {path.stem}
            style = dataclasses.replace(self._style, exported=self._may_collide if names & self._star_imported else ())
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


def _decoded(data: bytes) -> Source:
    source = decode_python(data)
    if source.saved.encode(source.encoding) != data:
        raise SourceError(f"its encoding, {source.encoding}, would not keep its bytes as they are")
    return source


def _new_types(decisions: list[Decision]) -> NewTypes:
    """Return the types that decisions give to what has no annotation."""
    types = NewTypes.NONE
    for slot, _ in decisions:
        if slot.kind == "unannotated":
            types |= NewTypes.TENSOR if slot.is_tensor else NewTypes.ANY
    return types
