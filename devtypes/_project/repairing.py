"""Try findings' fixes in memory, and keep those after which a fresh check finds less and nothing new."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from devtypes._core.sources import SourceError
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.fixes import BrokenRepairError, repair
from devtypes._project.project import Project

_MAX_PASSES = 8
"""One repair can uncover the next, as when two tensors that were forced onto a GPU meet."""


class Spot(NamedTuple):
    """What identifies a finding across edits, none of which adds or removes a line."""

    path: Path
    line: int
    code: str


class _Failure(NamedTuple):
    reason: str
    paths: Collection[Path]


@dataclass
class Repairs:
    """`project_with` gives `project` as it would be with other contents."""

    outcomes: list[Outcome]
    """Those of the files with their present `contents`."""
    project: Project
    project_with: Callable[[Mapping[Path, bytes]], Project]
    unsafe: bool
    originals: dict[Path, bytes] = field(default_factory=dict)
    contents: dict[Path, bytes] = field(default_factory=dict)
    refused: dict[Path, SourceError] = field(default_factory=dict)
    """The files that cannot be edited at all."""
    undone: dict[Spot, str] = field(default_factory=dict)
    """The findings whose fixes were taken back, each with the reason."""

    def make(self) -> None:
        """Try all fixes at once. If that fails, split them until the culprits stand alone."""
        fixable = {_spot(each, finding) for each in self.outcomes for finding in each.findings if self._offers(finding)}
        pending = [sorted(fixable)] if fixable else []
        while pending:
            spots = pending.pop()
            if (failure := self._try(set(spots))) is None:
                continue
            if len(spots) == 1:
                self.undone[spots[0]] = failure.reason
                continue
            spots.sort(key=lambda spot: spot.path in failure.paths)
            middle = sum(spot.path not in failure.paths for spot in spots) % len(spots) or len(spots) // 2
            pending += [spots[middle:], spots[:middle]]

    def _offers(self, finding: Finding) -> bool:
        return finding.fix is not None and (finding.fix.safe or self.unsafe)

    def _try(self, spots: set[Spot]) -> _Failure | None:
        """Fix these findings and any that this uncovers, or else change nothing."""
        before = _count(self.outcomes)
        known = {_spot(each, finding) for each in self.outcomes for finding in each.findings + each.accepted}
        contents, outcomes, edited = dict(self.contents), self.outcomes, set[Spot]()
        for _ in range(_MAX_PASSES):
            changed = {}
            for outcome in outcomes:
                offered = {each: _spot(outcome, each) for each in outcome.findings if self._offers(each)}
                chosen = [each for each, spot in offered.items() if spot in spots or spot not in known]
                if not chosen or outcome.path in self.refused:
                    continue
                try:
                    old = contents.get(outcome.path) or self._original(outcome.path)
                    changed[outcome.path], _ = repair(old, outcome.source, chosen)
                    edited.update(offered[each] for each in chosen)
                except BrokenRepairError:
                    return _Failure("its fix would bring a syntax error", [outcome.path])
                except SourceError as error:
                    self.refused[outcome.path] = error
            if not changed:
                break
            contents |= changed
            outcomes = self.check(contents)
        failure = self._judge(before, outcomes, edited & spots)
        if failure is None:
            self.contents, self.outcomes = contents, outcomes
        return failure

    def check(self, contents: Mapping[Path, bytes]) -> list[Outcome]:
        project = self.project_with(dict(contents))
        return [outcome if outcome.error else project.check(outcome.path) for outcome in self.outcomes]

    def _original(self, path: Path) -> bytes:
        if path not in self.originals:
            self.originals[path] = self.project.reports.content(path)
        return self.originals[path]

    def _judge(self, before: Counter[Spot], outcomes: Sequence[Outcome], edited: set[Spot]) -> _Failure | None:
        pairs = zip(self.outcomes, outcomes, strict=True)
        if blind := [new.path for old, new in pairs if new.error is not old.error or len(new.gaps) > len(old.gaps)]:
            return _Failure("the result of its fix could not be checked", blind)
        after = _count(outcomes)
        if new := after - before:
            return _Failure(f"its fix would bring a new {min(new).code}", {spot.path for spot in new})
        if left := {spot.path for spot in edited if after[spot] == before[spot]}:
            return _Failure("its fix would not be enough", left)
        return None


def _spot(outcome: Outcome, finding: Finding) -> Spot:
    return Spot(outcome.path, finding.line, finding.code)


def _count(outcomes: Sequence[Outcome]) -> Counter[Spot]:
    return Counter(_spot(outcome, finding) for outcome in outcomes for finding in outcome.findings)
