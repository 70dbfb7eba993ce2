"""Search for the fixes that running the code proves. The user's files change only at the end."""

import tempfile
from collections.abc import Collection, Iterable, Sequence, Sized
from dataclasses import replace
from pathlib import Path

from devtypes._audit.auditing import Audit
from devtypes._audit.fixing.candidates import Attempt, Patch, Place, Workbench
from devtypes._audit.fixing.trials import Trials
from devtypes._audit.fixing.verdicts import Objection, Standard
from devtypes._audit.progress import Progress
from devtypes._audit.units import SHARED
from devtypes._core.sources import SourceError
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.layout import is_test_file
from devtypes._report.fixing import Fixed, deliver
from devtypes._report.formats.places import label


def prove_fixes(audit: Audit, outcomes: list[Outcome]) -> Fixed:
    """Make the fixes that running proves, or return them as a patch. An interrupted search makes none."""
    if audit.interruption is not None:
        return Fixed(outcomes, notes=["Fixed nothing, as the audit did not finish"])
    search = _Search(audit, [finding for outcome in outcomes for finding in outcome.findings])
    try:
        search.run()
    except KeyboardInterrupt as interruption:
        audit.interruption = interruption

    fixed, bench, as_patch = Fixed(outcomes), search.bench, audit.settings.diff
    changes = {path: (bench.originals[path], new) for path, new in bench.contents(search.kept).items()}
    refused = bench.refused | deliver(changes, fixed, as_patch, {})
    done = {cause for cause, patch in search.proved.items() if not any(Path(file) in refused for file, _ in patch)}
    for outcome in outcomes:
        for finding in outcome.findings:
            if cause_of(finding) not in done and (reason := search.reason_for(finding)):
                fixed.notes.append(
                    f"{label(outcome, finding.file, finding.line)}: note: not fixed: {printable(reason)}"
                )
    fixed.notes += [f"{shown(path)}: error: cannot fix: {printable(str(refused[path]))}" for path in sorted(refused)]
    total = f"{count(len(done), 'finding')} in {count(len(changes.keys() - refused), 'file')}"
    fixed.notes.append(f"{'Would fix' if as_patch else 'Fixed'} {total}{', proved by running again' if done else ''}")
    if done and SHARED in audit.tests:
        fixed.notes += [f"The proof lacks some tests: {reason}" for reason in audit.tests[SHARED].not_run]
    fixed.has_failed = bool(refused) or audit.interruption is not None
    if not as_patch:
        fixed.outcomes = [
            replace(outcome, findings=[finding for finding in outcome.findings if cause_of(finding) not in done])
            for outcome in outcomes
        ]
    return fixed


class _Search:
    """Searches for the fixes that running the code proves.

    Quick trials choose a candidate for each finding: they replay only the test or the call that showed it. A full trial
    of all that runs the edited functions then proves the chosen ones together.
    """

    def __init__(self, audit: Audit, findings: Sequence[Finding]) -> None:
        self._audit, settings = audit, audit.settings
        editable = {path for path in audit.scope.found.files if not is_test_file(path, settings.root)}
        self.bench = Workbench(settings.root, audit.started, settings.unsafe_fixes, editable.__contains__)
        self._attempts = {
            cause_of(finding): Attempt(finding, list(self.bench.patches_for(finding, {})))
            for finding in findings
            if finding.confidence == "seen"
        }
        self.proved: dict[CauseKey, Patch] = {}
        self._chosen: list[Attempt] = []
        """The attempts whose first candidate has passed a quick trial."""
        self._objectors: set[str] = set()
        """The tests, probes and scripts that have spoken against a fix in a full trial. Quick trials run them too."""

    @property
    def kept(self) -> Patch:
        """All the edits that are proved."""
        return {place: text for patch in self.proved.values() for place, text in patch.items()}

    def reason_for(self, finding: Finding) -> str:
        """Return why a finding's fix was not kept. It is empty for one that has none and was not seen."""
        fixes = list(filter(None, (finding.fix, *finding.other_fixes)))
        attempt = self._attempts.get(cause_of(finding))
        if attempt is None:
            return "no run has seen it fail, so none can prove its fix" if fixes else ""
        if attempt.patches:
            return "the search was interrupted"
        reasons = [attempt.reason] if attempt.reason else []
        if not self._audit.settings.unsafe_fixes and any(fix.changes_checkpoint for fix in fixes):
            which = "another" if reasons else "its"
            reasons.append(f"{which} fix changes what a checkpoint holds; --unsafe-fixes allows that")
        return "; ".join(reasons) or ("this audit cannot make its fix in that file" if fixes else "no edit is known")

    def run(self) -> None:
        """Try fixes until each finding is fixed or has no candidate left."""
        if not self._open():
            return
        self._progress = Progress()
        try:
            with tempfile.TemporaryDirectory(prefix="devtypes-", ignore_cleanup_errors=True) as folder:
                self._trials = Trials(self._audit, self.bench.function_at, Path(folder), self._progress)
                self._reproduce()
                self._choose_and_prove()
        finally:
            self._progress.close()

    def _open(self) -> list[Attempt]:
        return [attempt for attempt in self._attempts.values() if attempt.patches and attempt not in self._chosen]

    def _reproduce(self) -> None:
        """Rerun what showed each finding, with no fixes, and give up on the findings that do not recur."""
        attempts, first = self._open(), self._trials.first
        for attempt in attempts:
            attempt.shown_by = first.name_that_shows(attempt.finding)
        self._standard = Standard.from_audit(first, self.bench.function_at)
        self._progress.begin(f"reproducing {count(len(attempts), 'finding')}")
        reproducers = {attempt.shown_by for attempt in attempts}
        control = self._trials.run(reproducers, {}, on_cpu=first.running(self._functions_of(_edited(attempts))))
        self._standard.learn(control, reproducers)
        shown_again = {cause_of(finding) for finding in control.findings}
        for attempt in attempts:
            if cause_of(attempt.finding) not in shown_again:
                attempt.patches, attempt.reason = [], "it did not show again, so its absence would prove nothing"

    def _choose_and_prove(self) -> None:
        """Alternate quick trials and a full one, until that has no objection. It repeats only what has changed."""
        last_tried: Patch = {}
        while True:
            while attempts := self._open():
                self._choose(self._without_overlaps(attempts))
            if not (patch := _edited(self._chosen)):
                return
            changed = {place for place, _ in patch.items() ^ last_tried.items()}
            objections = self._try_in_full(patch, changed)
            if not objections:
                self.proved = {cause_of(attempt.finding): attempt.patches[0] for attempt in self._chosen}
                return
            last_tried = patch
            suspects = [attempt for attempt in self._chosen if any(attempt in found.suspects for found in objections)]
            self._chosen = [attempt for attempt in self._chosen if attempt not in suspects]
            for attempt in self._reject_sole_suspects(suspects, objections, patch):
                # A quick trial has to find which of these is at fault. One that cannot must not be tried for ever.
                reason = next(found.reason for found in objections if attempt in found.suspects)
                attempt.count_try(reason)

    def _without_overlaps(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Return the attempts that can be tried together. Two may make the same edit, but not two edits of one line."""
        batch, patch = list[Attempt](), dict(_edited(self._chosen))
        for attempt in attempts:
            if all(patch.get(place, text) == text for place, text in attempt.patches[0].items()):
                batch.append(attempt)
                patch |= attempt.patches[0]
            elif not batch:
                self._reject(attempt, Objection("another fix has changed its line", [attempt]), {})
        return batch

    def _choose(self, batch: Sequence[Attempt]) -> None:
        """Give a batch of fixes a quick trial, and choose those that nothing speaks against.

        If an objection fits several, try each half of those.
        """
        if not batch:
            return
        patch = _edited([*self._chosen, *batch])
        objections = self._try_quickly(batch, patch)
        suspects = [attempt for attempt in batch if any(attempt in found.suspects for found in objections)]
        self._chosen += [attempt for attempt in batch if attempt not in suspects]
        if (unclear := self._reject_sole_suspects(suspects, objections, patch)) == suspects:
            self._choose(unclear[: len(unclear) // 2])
            self._choose(unclear[len(unclear) // 2 :])

    def _try_quickly(self, batch: Sequence[Attempt], patch: Patch) -> list[Objection]:
        self._progress.begin(f"trying {_fixes(batch)}")
        reaching = self._trials.first.running(self._functions_of(_edited(batch)))
        names = {attempt.shown_by for attempt in batch} | (self._objectors & reaching)
        try:
            trial = self._trials.run(names, self.bench.contents(patch), on_cpu=reaching)
        except SourceError as error:
            return [Objection(str(error), batch)]
        return list(self._standard.objections(trial, batch, self._chosen))

    def _try_in_full(self, patch: Patch, changed: Collection[Place]) -> list[Objection]:
        """Run all that reaches the `changed` lines with the chosen fixes, and return the objections to those."""
        self._progress.begin(f"proving {_fixes(self._chosen)}")
        reproducers = {attempt.shown_by for attempt in self._chosen}
        names = reproducers | self._objectors | self._trials.first.running(self._functions_of(changed))
        trial = self._trials.run(names, self.bench.contents(patch))
        objectors = names & {found.source for found in self._standard.objections(trial, self._chosen, ())}
        if unknown := objectors - self._objectors - reproducers:
            # The audit may have run these with other samples, so what they show need not come from a fix.
            self._standard.learn(self._trials.run(unknown, {}), unknown)
        # A run that has stopped has not shown that the others have no objection.
        self._objectors |= names if trial.problems - self._standard.control.problems else objectors
        return list(self._standard.objections(trial, self._chosen, ()))

    def _functions_of(self, places: Iterable[Place]) -> set[Place]:
        return set(map(self.bench.function_at, places))

    def _reject_sole_suspects(
        self, suspects: Sequence[Attempt], objections: Sequence[Objection], tried: Patch
    ) -> list[Attempt]:
        """Reject each fix that is the only suspect of an objection, and return the other suspects."""
        sole = {objection.suspects[0]: objection for objection in objections[::-1] if len(objection.suspects) == 1}
        for attempt, objection in sole.items():
            self._reject(attempt, objection, tried)
        return [attempt for attempt in suspects if attempt not in sole]

    def _reject(self, attempt: Attempt, objection: Objection, tried: Patch) -> None:
        """Drop a finding's failed fix, and queue it again with the fixes of any finding that it left or caused."""
        failed = attempt.patches.pop(0)
        if objection.finding is not None and objection.finding.confidence == "seen":
            attempt.patches += [{**failed, **more} for more in self.bench.patches_for(objection.finding, tried)]
        attempt.count_try(objection.reason)


def _edited(attempts: Iterable[Attempt]) -> Patch:
    """Return the edits of the next candidate of each attempt, together."""
    return {place: text for attempt in attempts for place, text in attempt.patches[0].items()}


def _fixes(attempts: Sized) -> str:
    return "1 fix" if len(attempts) == 1 else f"{len(attempts)} fixes"
