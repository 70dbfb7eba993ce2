"""Try findings' fixes in memory, and keep those after which the static checks find less and nothing new."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from devtypes._core.sources import SourceError
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.fixes import BrokenRepairError, repair
from devtypes._report.results import Recheck

_UNCHECKED = "the result of its fix could not be checked"
_MAX_PASSES = 8
"""One fix can uncover the next, as when two tensors that were forced onto a GPU meet."""


class _Failure(NamedTuple):
    """Why some fixes cannot be kept, and the files that show it."""

    reason: str
    files: Collection[str]


class Repairs(ABC):
    """Searches for the largest set of fixes that pass a second check. `read` gives a checked file's bytes."""

    def __init__(
        self, outcomes: list[Outcome], recheck: Recheck, read: Callable[[Outcome], bytes], unsafe: bool
    ) -> None:
        self.outcomes = outcomes
        self._found = sum(len(outcome.findings) for outcome in outcomes)
        self._recheck, self._read, self._unsafe = recheck, read, unsafe
        self.originals: dict[Path, bytes] = {}
        self.contents: dict[Path, bytes] = {}
        """The files that the kept fixes change."""
        self.refused: dict[Path, SourceError] = {}
        """The files that cannot be edited at all."""
        self.undone: dict[CauseKey, str] = {}
        """The findings whose fixes were taken back, each with the reason."""

    def make(self) -> None:
        """Try all fixes at once. If that fails, split them until the bad ones stand alone."""
        fixable = {cause_of(finding) for outcome in self.outcomes for finding in self._fixable(outcome)}
        pending = [sorted(fixable)] if fixable else []
        while pending:
            causes = pending.pop()
            if (failure := self._try(set(causes))) is None:
                continue
            if len(causes) == 1:
                self.undone[causes[0]] = failure.reason
                continue
            elsewhere = [cause for cause in causes if cause.file not in failure.files]
            suspected = [cause for cause in causes if cause.file in failure.files]
            middle = len(causes) // 2
            pending += [suspected, elsewhere] if suspected and elsewhere else [causes[middle:], causes[:middle]]

    @abstractmethod
    def settle(self, contents: Mapping[Path, bytes]) -> tuple[list[Outcome], int]:
        """Return the findings left once the files in `contents` are saved, and how many findings that fixes."""

    @abstractmethod
    def _try(self, causes: set[CauseKey]) -> _Failure | None:
        """Add the fixes for `causes` to those kept so far, or else change nothing and return the reason."""

    def _fixable(self, outcome: Outcome) -> list[Finding]:
        return [finding for finding in outcome.findings if finding.fix and (finding.fix.safe or self._unsafe)]

    def _apply(self, outcome: Outcome, findings: list[Finding], content: bytes | None) -> tuple[bytes, int] | None:
        """Return a file's content with the fixes of `findings` applied, and their number, or None if none applies."""
        if not findings or outcome.path in self.refused:
            return None
        try:
            if outcome.path not in self.originals:
                self.originals[outcome.path] = self._read(outcome)
            return repair(content or self.originals[outcome.path], outcome.source, findings)
        except BrokenRepairError:
            raise
        except SourceError as error:
            self.refused[outcome.path] = error
            return None


class StaticRepairs(Repairs):
    """Tries the fixes of static findings by checking again. `outcomes` always describes the present `contents`."""

    def settle(self, contents: Mapping[Path, bytes]) -> tuple[list[Outcome], int]:
        after = self.outcomes if contents == self.contents else self._check(contents)
        return after, self._found - sum(len(outcome.findings) for outcome in after)

    def _try(self, causes: set[CauseKey]) -> _Failure | None:
        """Keep the fixes for `causes` and for findings that they uncover, or change nothing and return the reason."""
        known = {cause_of(finding) for outcome in self.outcomes for finding in outcome.findings + outcome.accepted}
        passed_over = known - causes
        contents, outcomes, edited = dict(self.contents), self.outcomes, set[CauseKey]()
        for _ in range(_MAX_PASSES):
            changed = {}
            for outcome in outcomes:
                chosen = [finding for finding in self._fixable(outcome) if cause_of(finding) not in passed_over]
                try:
                    applied = self._apply(outcome, chosen, contents.get(outcome.path))
                except BrokenRepairError:
                    return _syntax_error(outcome)
                if applied is not None:
                    changed[outcome.path] = applied[0]
                    edited.update(map(cause_of, chosen))
            if not changed:
                break
            contents |= changed
            outcomes = self._check(contents)
        failure = _compare(self.outcomes, outcomes, edited & causes, ())
        if failure is None:
            self.contents, self.outcomes = contents, outcomes
        return failure

    def _check(self, contents: Mapping[Path, bytes]) -> list[Outcome]:
        fresh = {outcome.path: outcome for outcome in self._recheck(contents)}
        return [outcome if outcome.error else fresh[outcome.path] for outcome in self.outcomes]


class RunRepairs(Repairs):
    """Tries the fixes of a run's findings with the static checks, since a second run could repeat side effects."""

    _kept: frozenset[CauseKey] = frozenset()
    _numbers: Mapping[Path, int] = {}
    """How many findings the kept fixes remove from each file."""

    @cached_property
    def _before(self) -> list[Outcome]:
        return self._recheck({})

    def settle(self, contents: Mapping[Path, bytes]) -> tuple[list[Outcome], int]:
        """Return the findings unchanged, since only another run can confirm a fix, and the number of fixes made."""
        return self.outcomes, sum(self._numbers[path] for path in contents)

    def _try(self, causes: set[CauseKey]) -> _Failure | None:
        wanted = self._kept | causes
        contents, numbers, edited = {}, {}, set[CauseKey]()
        for outcome in self.outcomes:
            chosen = [finding for finding in self._fixable(outcome) if cause_of(finding) in wanted]
            try:
                applied = self._apply(outcome, chosen, None)
            except BrokenRepairError:
                return _syntax_error(outcome)
            if applied is not None:
                contents[outcome.path], numbers[outcome.path] = applied
                edited.update(map(cause_of, chosen))
        after = self._recheck(contents)
        if unchecked := [str(outcome.path) for outcome in after if outcome.error and outcome.path in contents]:
            return _Failure(_UNCHECKED, unchecked)
        known = {cause_of(finding) for outcome in self.outcomes for finding in outcome.findings + outcome.accepted}
        failure = _compare(self._before, after, edited, known - edited)
        if failure is None:
            self._kept, self.contents, self._numbers = wanted, contents, numbers
        return failure


def _syntax_error(outcome: Outcome) -> _Failure:
    return _Failure("its fix would bring a syntax error", [str(outcome.path)])


def _compare(
    before: Sequence[Outcome], after: Sequence[Outcome], edited: set[CauseKey], known: Collection[CauseKey]
) -> _Failure | None:
    """Return why fixes must be undone, or None: they left their findings, brought new ones, or broke the check."""
    blinded = [
        str(new.path)
        for old, new in zip(before, after, strict=True)
        if (new.error and not old.error) or len(new.gaps) > len(old.gaps)
    ]
    if blinded:
        return _Failure(_UNCHECKED, blinded)
    findings = [finding for outcome in after for finding in outcome.findings]
    old_counts = Counter(cause_of(finding) for outcome in before for finding in outcome.findings)
    new_counts = Counter(map(cause_of, findings))
    if brought := (new_counts - old_counts).keys() - set(known):
        code = min(finding for finding in findings if cause_of(finding) in brought).code
        return _Failure(f"its fix would bring a new {code}", {cause.file for cause in brought})
    if left := {cause.file for cause in edited if 0 < new_counts[cause] == old_counts[cause]}:
        return _Failure("its fix would not be enough", left)
    return None
