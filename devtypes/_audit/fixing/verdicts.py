"""Compare a run that has candidate fixes with a control run that has none, and say which fixes it does not prove."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from devtypes._audit.fixing.candidates import Attempt, Place
from devtypes._audit.fixing.trials import Trial
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of


@dataclass(frozen=True)
class Objection:
    """A reason to reject a candidate fix after a trial run, with the fixes that may be to blame."""

    reason: str
    suspects: Sequence[Attempt]
    finding: Finding | None = None
    """A finding that is left or new. Fixing that as well may answer the objection."""


@dataclass(frozen=True)
class Standard:
    """The results of a run without fixes, against which a run with candidate fixes is compared."""

    control: Trial
    known: Collection[CauseKey]
    """The findings that the code has without the fixes."""
    function_at: Callable[[Place], Place]

    def objections(
        self, trial: Trial, names: Collection[str], attempts: Sequence[Attempt], fixed: Collection[CauseKey]
    ) -> Iterator[Objection]:
        """Yield each reason that a trial run gives to reject a fix. `names` are the tests and others asked to run."""
        for problem in sorted(trial.problems - self.control.problems):
            yield Objection(f"with its fix, {problem}", attempts)
        yield from self._changed_outcomes(trial, names, attempts)
        yield from self._findings(trial, attempts, fixed)
        for attempt in attempts:
            if not self._has_run_on_gpu(attempt, trial):
                yield Objection("with its fix, the code no longer runs on the GPU as far as before", [attempt])

    def _changed_outcomes(
        self, trial: Trial, names: Collection[str], attempts: Sequence[Attempt]
    ) -> Iterator[Objection]:
        for name in sorted(self.control.pieces.keys() & names):
            before, after = self.control.pieces[name], trial.pieces.get(name)
            suspects = self._touching(attempts, before.functions)
            if after is None:
                if before.findings or before.must_run:
                    yield Objection(f"with its fix, {before.label} does not run", suspects)
            elif after.outcome not in (before.outcome, "passed"):
                yield Objection(f"with its fix, {before.label} has {after.outcome or 'not run'}", suspects)
            elif after.is_cut_short and not before.is_cut_short:
                yield Objection(f"with its fix, {before.label} stops on the GPU", suspects)

    def _findings(self, trial: Trial, attempts: Sequence[Attempt], fixed: Collection[CauseKey]) -> Iterator[Objection]:
        by_cause = {cause_of(attempt.finding): attempt for attempt in attempts}
        # The static checks may not follow a fix that works. They can only show that it brings something new.
        from_static = [finding for finding in trial.static if cause_of(finding) not in self.known]
        for finding in (*trial.findings, *from_static):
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
        places = attempt.finding.places
        if not (places & self.control.on_gpu) - attempt.patches[0].keys() <= trial.on_gpu:
            return False
        functions = set(map(self.function_at, places))
        before, after = (not functions.isdisjoint(map(self.function_at, run.on_gpu)) for run in (self.control, trial))
        return after or not before

    def _touching(self, attempts: Sequence[Attempt], functions: set[Place] | None) -> Sequence[Attempt]:
        """Return the candidate fixes that edit one of `functions`, or all of them if none does."""
        edits = {attempt: set(map(self.function_at, attempt.patches[0])) for attempt in attempts}
        return [attempt for attempt in attempts if not edits[attempt].isdisjoint(functions or ())] or attempts
