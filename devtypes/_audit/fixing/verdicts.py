"""Compare a run that has candidate fixes with a control run that has none, and say which fixes it does not prove."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from devtypes._audit.fixing.candidates import Attempt, Place
from devtypes._audit.fixing.trials import Piece, Trial
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of


@dataclass(frozen=True)
class Objection:
    """A reason to reject a candidate fix after a trial run, with the fixes that may be to blame."""

    reason: str
    suspects: Sequence[Attempt]
    finding: Finding | None = None
    """A finding that is left or new. Fixing that as well may answer the objection."""
    source: str | None = None
    """The name of the test, probe or script that gives the reason, if one does."""


@dataclass(frozen=True)
class Standard:
    """What the code does without fixes, against which a run with candidate fixes is compared."""

    control: Trial
    known: set[CauseKey]
    """The findings that the code has without the fixes."""
    function_at: Callable[[Place], Place]

    @classmethod
    def from_audit(cls, audit: Trial, function_at: Callable[[Place], Place]) -> Self:
        """Return a standard that holds each test, probe and script to its outcome in the audit."""
        pieces = {name: replace(piece, findings=[], on_gpu=set()) for name, piece in audit.pieces.items()}
        return cls(Trial(pieces), set(map(cause_of, audit.findings)), function_at)

    def learn(self, control: Trial, on_gpu: Collection[str]) -> None:
        """Take over the results of a run without fixes. Its tests that are not `on_gpu` ran on the CPU only."""
        self.known.update(map(cause_of, (*control.findings, *control.static)))
        self.control.problems |= control.problems
        for name in self.control.pieces.keys() & control.pieces.keys():
            before, now = self.control.pieces[name], control.pieces[name]
            learned = replace(now, functions=before.functions)
            self.control.pieces[name] = learned if name in on_gpu else replace(before, outcome=now.outcome)

    def objections(self, trial: Trial, attempts: Sequence[Attempt], earlier: Sequence[Attempt]) -> Iterator[Objection]:
        """Yield each reason that a trial gives to reject one of `attempts`. It also had the fixes of `earlier`."""
        for problem in sorted(trial.problems - self.control.problems):
            yield Objection(f"with its fix, {problem}", attempts)
        yield from (changes := list(self._changed_outcomes(trial, attempts)))
        fixed = {cause_of(attempt.finding) for attempt in earlier}
        for name, piece in trial.pieces.items():
            yield from (replace(found, source=name) for found in self._findings(piece.findings, attempts, fixed))
        # The static checks may not follow a fix that works. They can only show that it brings something new.
        yield from self._findings([new for new in trial.static if cause_of(new) not in self.known], attempts, fixed)
        for attempt in attempts:
            if not self._has_run_on_gpu(attempt, trial):
                # Another fix may have broken the code on the way there.
                suspects = dict.fromkeys([attempt, *(other for change in changes for other in change.suspects)])
                yield Objection("with its fix, the code no longer runs on the GPU as far as before", list(suspects))
            elif (stopped := self._still_stopped(attempt, trial)) is not None:
                yield Objection(f"with its fix, {stopped.label} still does not pass on the GPU", [attempt])

    def _still_stopped(self, attempt: Attempt, trial: Trial) -> Piece | None:
        """Return the test or probe that showed a finding, if it stops on the GPU both without the fix and with it.

        The run without fixes gets past a fault by making a copy. A fix that makes the same copy fails in the same way.
        """
        before, after = (run.pieces.get(attempt.shown_by) for run in (self.control, trial))
        return after if before and after and before.is_cut_short and after.is_cut_short else None

    def _changed_outcomes(self, trial: Trial, attempts: Sequence[Attempt]) -> Iterator[Objection]:
        for name in sorted(self.control.pieces.keys() & trial.asked):
            before, after = self.control.pieces[name], trial.pieces.get(name)
            if change := _change(before, after):
                raising = [attempt for attempt in attempts if after and after.failed_at in attempt.patches[0]]
                suspects = raising or self._touching(attempts, before.functions)
                yield Objection(f"with its fix, {before.label} {change}", suspects, source=name)

    def _findings(
        self, findings: Sequence[Finding], attempts: Sequence[Attempt], fixed: Collection[CauseKey]
    ) -> Iterator[Objection]:
        by_cause = {cause_of(attempt.finding): attempt for attempt in attempts}
        for finding in findings:
            cause = cause_of(finding)
            if cause in by_cause:
                yield Objection("its fix is not enough", [by_cause[cause]], finding)
            elif cause in fixed or cause not in self.known:
                related = [attempt for attempt in attempts if not finding.places.isdisjoint(attempt.places)]
                if related or finding.confidence != "possible":
                    suspects = related or self._touching(attempts, set(map(self.function_at, finding.places)))
                    place = f"{Path(finding.file).name}:{finding.line}"
                    yield Objection(f"its fix would bring a new {finding.code} at {place}", suspects, finding)

    def _has_run_on_gpu(self, attempt: Attempt, trial: Trial) -> bool:
        """Return whether the finding's lines have run on a GPU again. Otherwise its absence shows nothing."""
        piece, cause = self.control.pieces.get(attempt.shown_by), cause_of(attempt.finding)
        shown = (finding for finding in (piece.findings if piece else ()) if cause_of(finding) == cause)
        places = next(shown, attempt.finding).places
        if not (places & self.control.on_gpu) - attempt.patches[0].keys() <= trial.on_gpu:
            return False
        functions = set(map(self.function_at, places))
        before, after = (not functions.isdisjoint(map(self.function_at, run.on_gpu)) for run in (self.control, trial))
        return after or not before

    def _touching(self, attempts: Sequence[Attempt], functions: set[Place] | None) -> Sequence[Attempt]:
        """Return the candidate fixes that edit one of `functions`, or all of them if none does."""
        edits = {attempt: set(map(self.function_at, attempt.patches[0])) for attempt in attempts}
        return [attempt for attempt in attempts if not edits[attempt].isdisjoint(functions or ())] or attempts


def _change(before: Piece, after: Piece | None) -> str:
    """Return how a test, probe or script has become worse, or "" if it has not."""
    if after is None:
        return "does not run" if before.findings or before.must_run else ""
    if after.outcome not in (before.outcome, "passed"):
        return f"has {after.outcome or 'not run'}"
    return "stops on the GPU" if after.is_cut_short and not before.is_cut_short else ""
