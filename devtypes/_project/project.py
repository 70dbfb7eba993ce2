"""Decides which findings to show for a file: those of its report, less what the project has silenced."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from devtypes._core.codes import UNKNOWN, UNUSED_IGNORE
from devtypes._core.settings import Settings
from devtypes._core.sources import Source, SourceError
from devtypes._diagnostics.baseline import Baseline
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.ignores import Ignores
from devtypes._diagnostics.outcome import Outcome
from devtypes._diagnostics.unused_ignores import unknown_codes, unused
from devtypes._project.callers import weighed
from devtypes._project.engine import Setup
from devtypes._project.reports import Reports
from devtypes._rules import guesses
from devtypes._static.report import Report
from devtypes._static.source.environments import package_folders


class Project:
    """The static findings of a project's files, with what the files say about each other taken into account.

    `is_reported` says whether this command reports on a file. `codes` are the codes to report.
    """

    def __init__(
        self,
        settings: Settings,
        codes: Collection[str],
        baseline: Baseline | None,
        is_reported: Callable[[Path], bool],
        overlay: Mapping[Path, bytes | Source],
    ) -> None:
        installed = package_folders(settings.python) if settings.python else []
        search_paths = list(dict.fromkeys([*settings.search_path, settings.root, settings.root / "src", *installed]))
        cache = (settings.cache_dir or settings.root / ".devtypes_cache") if settings.cache else None
        self._disabled_guesses = tuple(sorted(set(settings.disabled_guesses)))
        setup = Setup(tuple(search_paths), settings.stubs, self._disabled_guesses, settings.accelerator == "mps")
        self.reports = Reports(setup, cache, overlay)
        self._codes, self._min_confidence = codes, settings.min_confidence
        self._baseline = baseline
        self._is_reported = is_reported
        self._weighed: dict[Finding, Finding] = {}

    def supposes_callers(self, path: Path) -> bool:
        """Return whether a file has findings that assume a caller with a GPU, which other files may contradict."""
        try:
            return bool(self.reports.report(path).callers.premises)
        except SourceError:
            return False

    def weigh_callers(self, paths: Iterable[Path], others: Mapping[Path, Report] | None = None) -> None:
        """Lower to `possible`, from now on, the findings whose code `paths` and `others` do not use on a GPU."""
        reports = dict(others or {})
        for path in paths:
            with contextlib.suppress(SourceError):
                reports[path] = self.reports.report(path)
        with guesses.disabled(self._disabled_guesses):
            self._weighed = weighed(reports)

    def check(self, path: Path) -> Outcome:
        """Return a file's findings with ignore comments and the baseline applied, as mypy and an editor show them."""
        return self.examine(path).sifted(self._baseline, self._min_confidence)

    def examine(self, path: Path) -> Outcome:
        """Return a file's findings before its ignore comments and the baseline are applied."""
        try:
            report = self.reports.report(path)
            return self._outcome(path, report, self._unsettled(report))
        except SourceError as error:
            return Outcome(path, error=error)

    def grounds(self, path: Path) -> str:
        """Return a string that changes when a file's findings would, apart from edits to the file itself."""
        try:
            report = self.reports.report(path)
        except SourceError as error:
            return str(error)
        entries = self._baseline.entries(path) if self._baseline else []
        return repr(
            (
                self._unsettled(report),
                report.revealed,
                report.unchecked,
                report.faults,
                entries,
                self._min_confidence,
                report.open_lines,
                report.contracts if UNKNOWN.name in self._codes else (),
            )
        )

    def _unsettled(self, report: Report) -> list[Finding]:
        """Return a file's findings, less those that other files report or silence, and with confidences adjusted."""
        standing = (self._weighed.get(finding, finding) for finding in report.findings)
        return [
            finding
            for finding in standing
            if not (self._is_settled_elsewhere(finding) or self._is_ignored_at_cause(finding))
        ]

    def _is_ignored_at_cause(self, finding: Finding) -> bool:
        """Return whether a comment silences the finding on the line to change, which is in another file."""
        if (cause := finding.cause) is None:
            return False
        there = replace(finding, line=cause.line, end_line=cause.end_line)
        try:
            return bool(Ignores.concerning(self.reports.source(Path(cause.file)).text, [there]).covering(there))
        except SourceError:
            return False

    def _outcome(self, path: Path, report: Report, findings: Sequence[Finding]) -> Outcome:
        gaps = sorted(report.unchecked + report.faults)
        outcome = Outcome(path, revealed=report.revealed, gaps=gaps, operations=report.operations)
        outcome.contracts = [verdict.status for verdict in report.contracts]
        unproved = [verdict.finding for verdict in report.contracts if verdict.finding is not None]
        findings = [finding for finding in (*findings, *unproved) if finding.code in self._codes]
        if not (findings or gaps or report.revealed) and report.open_lines is None:
            return outcome
        outcome.source = self.reports.source(path)
        if report.open_lines is not None:
            ignores = Ignores(outcome.source.text)
            outcome.warnings = list(unknown_codes(path, ignores))
            if UNUSED_IGNORE.name in self._codes and not gaps:
                findings += unused(path, outcome.source, ignores, (*report.findings, *unproved), set(report.open_lines))
        outcome.findings = findings
        return outcome

    def _is_settled_elsewhere(self, finding: Finding) -> bool:
        """Return whether the finding's cause is in another file, and is reported or silenced there.

        Otherwise a run on a few files, as under pre-commit, would raise again what a run on all has accepted.
        """
        if not finding.repeats:
            return False
        other = Path(finding.repeats)
        if self._is_reported(other):
            return True
        try:
            report = self.reports.report(other)
            remaining = (
                self._outcome(other, report, report.findings).sifted(self._baseline, self._min_confidence).findings
            )
        except SourceError:
            return False
        lines = {related.line for related in finding.related if related.file == finding.repeats}
        causes = {cause for cause in report.findings if cause.line in lines} or set(report.findings)
        return bool(causes) and causes.isdisjoint(remaining)
