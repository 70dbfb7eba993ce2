"""Search for the largest set of fixes that running the code proves. The user's files change only at the end."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from devtypes._audit.auditing import Audit
from devtypes._audit.fixing.candidates import Attempt, Patch, Place, Workbench
from devtypes._audit.fixing.trials import Trials
from devtypes._audit.fixing.verdicts import Objection, Standard
from devtypes._audit.progress import Progress
from devtypes._core.sources import SourceError
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.layout import is_test_file
from devtypes._report.fixing import Fixed, deliver
from devtypes._report.formats.places import label

_MOST_TRIES = 5
"""The most candidates that are run for one finding."""


def prove_fixes(audit: Audit, outcomes: list[Outcome]) -> Fixed:
    """Make the fixes that running proves, or return them as a patch. After an interruption, those proved so far."""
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
    fixed.has_failed = bool(refused) or audit.interruption is not None
    if not as_patch:
        fixed.outcomes = [
            replace(outcome, findings=[finding for finding in outcome.findings if cause_of(finding) not in done])
            for outcome in outcomes
        ]
    return fixed


class _Search:
    """Searches for the fixes that running the code proves, trying one for every finding in each batch.

    A batch is kept only if nothing in its trial run speaks against it.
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
        self.kept: dict[Place, str] = {}
        """All the edits that are proved."""

    def reason_for(self, finding: Finding) -> str:
        """Return why a finding's fix was not kept. It is empty if it has none."""
        fixes = list(filter(None, (finding.fix, *finding.other_fixes)))
        attempt = self._attempts.get(cause_of(finding))
        if attempt is None:
            return "no run has seen it fail, so none can prove its fix" if fixes else ""
        if not self._audit.settings.unsafe_fixes and any(fix.changes_checkpoint for fix in fixes):
            return "its fix changes what a checkpoint holds; --unsafe-fixes allows that"
        if attempt.patches:
            return "the search was interrupted"
        return attempt.reason or ("its fix is in a file that this audit may not edit" if fixes else "")

    def run(self) -> None:
        """Try fixes until each finding is fixed or has no candidate left."""
        if not self._open():
            return
        self._progress = Progress()
        try:
            with tempfile.TemporaryDirectory(prefix="devtypes-", ignore_cleanup_errors=True) as folder:
                self._trials = Trials(self._audit, self.bench.function_at, Path(folder), self._progress)
                self._run_control()
                while attempts := self._open():
                    self._settle(self._without_overlaps(attempts))
        finally:
            self._progress.close()

    def _open(self) -> list[Attempt]:
        return [attempt for cause, attempt in self._attempts.items() if attempt.patches and cause not in self.proved]

    def _run_control(self) -> None:
        """Rerun the affected tests, probes and scripts with no fixes, and give up on findings that do not recur."""
        attempts, first = self._open(), self._trials.first
        places = {place for attempt in attempts for patch in attempt.patches for place in patch}
        places |= {place for attempt in attempts for place in attempt.finding.places}
        names = first.bearing_on(self._attempts, set(map(self.bench.function_at, places)))
        self._progress.begin(f"reproducing {count(len(attempts), 'finding')}")
        control = self._trials.run(names, {})
        known = set(map(cause_of, (*first.findings, *control.findings, *control.static)))
        shown_again = {cause_of(finding) for finding in control.findings}
        # A later candidate may edit a further function. Its tests are held to their outcomes in the audit.
        for name in first.pieces.keys() - names - control.pieces.keys():
            control.pieces[name] = replace(first.pieces[name], findings=[], on_gpu=set())
        self._standard = Standard(control, known, self.bench.function_at)
        for attempt in attempts:
            if cause_of(attempt.finding) not in shown_again:
                attempt.patches, attempt.reason = [], "it did not show again, so its absence would prove nothing"

    def _without_overlaps(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Return the attempts that can be tried together. Two may make the same edit, but not two edits of one line."""
        batch, patch = list[Attempt](), dict(self.kept)
        for attempt in attempts:
            if all(patch.get(place, text) == text for place, text in attempt.patches[0].items()):
                batch.append(attempt)
                patch |= attempt.patches[0]
            elif not batch:
                self._reject(attempt, Objection("another fix has changed its line", [attempt]), {})
        return batch

    def _settle(self, batch: Sequence[Attempt]) -> None:
        """Try a batch of fixes, and keep them all or reject at least one. If it is unclear which, try each half."""
        if not batch:
            return
        patch = self.kept | {place: text for attempt in batch for place, text in attempt.patches[0].items()}
        objections = self._try(batch, patch)
        if not objections:
            self.kept = patch
            self.proved |= {cause_of(attempt.finding): attempt.patches[0] for attempt in batch}
            return
        clear = {objection.suspects[0]: objection for objection in objections[::-1] if len(objection.suspects) == 1}
        for attempt, objection in clear.items():
            self._reject(attempt, objection, patch)
        if not clear:
            suspects = objections[0].suspects
            first_half = suspects[: len(suspects) // 2]
            self._settle(first_half)
            self._settle([attempt for attempt in batch if attempt not in first_half])

    def _try(self, batch: Sequence[Attempt], patch: Patch) -> list[Objection]:
        self._progress.begin(f"trying {'1 fix' if len(batch) == 1 else f'{len(batch)} fixes'}")
        causes = {cause_of(attempt.finding) for attempt in batch}
        functions = {self.bench.function_at(place) for attempt in batch for place in attempt.places}
        names = self._standard.control.bearing_on(causes, functions)
        names |= self._trials.first.bearing_on((), functions)
        try:
            trial = self._trials.run(names, self.bench.contents(patch))
        except SourceError as error:
            return [Objection(str(error), batch)]
        return list(self._standard.objections(trial, names, batch, self.proved))

    def _reject(self, attempt: Attempt, objection: Objection, tried: Patch) -> None:
        """Drop a finding's failed fix, and queue it again with the fixes of any finding that it left or caused."""
        failed = attempt.patches.pop(0)
        attempt.reason = attempt.reason or objection.reason
        attempt.tries += 1
        if objection.finding is not None and objection.finding.confidence == "seen":
            attempt.patches += [{**failed, **more} for more in self.bench.patches_for(objection.finding, tried)]
        if attempt.tries >= _MOST_TRIES:
            attempt.patches.clear()
