"""Take any engine's results through exclusions, ignores, the baseline and fixes, to a report and an exit status."""

import importlib
import io
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from devtypes._core.codes import CODES
from devtypes._core.options import Command, SettingsError, flag_of
from devtypes._core.settings import Settings
from devtypes._diagnostics.baseline import Baseline, BaselineError
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.outcome import Outcome, enabled_codes
from devtypes._project.discovery import EXCLUDED
from devtypes._project.patterns import Patterns
from devtypes._report import statistics
from devtypes._report.baselines import Review, open_baseline
from devtypes._report.formats import text
from devtypes._report.output import OutputError, OutputFile
from devtypes._report.results import Recheck, Results
from devtypes._report.summary import Summary

if TYPE_CHECKING:
    from devtypes._report.fixing import Prove

CLEAN, FINDINGS, NOT_CHECKED = 0, 1, 2
"""The exit statuses."""


@dataclass
class Conclusion:
    """A finished report, in the order in which a front end prints it. Each text is empty or ends a line."""

    status: int = CLEAN
    notes: list[str] = field(default_factory=list)
    """The lines that say what was skipped, fixed and recorded."""
    patch: bytes = b""
    document: str | None = None
    """The findings for a program to read. It is None if they are wanted as text, or have gone to a file."""
    listing: str = ""
    """The findings for people to read. It is printed unless there is a `document`."""
    remarks: str = ""
    """The files and functions that the static checks could not finish."""
    summary: str = ""
    outcomes: Sequence[Outcome] = ()
    """The findings as data."""
    failures: Sequence[str] = ()
    """The reasons why the command could not do all that it was asked to."""

    def add_error(self, error: Exception) -> None:
        """Add an error about something that could not be written to the notes, and make the exit status a failure."""
        self.notes.append(f"devtypes: error: {printable(str(error))}")
        self.status = NOT_CHECKED

    def as_one_text(self) -> str:
        """Return the notes, patch, findings and summary as one text, for a front end that has one stream only."""
        notes = "".join(f"{note}\n" for note in self.notes)
        findings = self.listing if self.document is None else self.document
        return notes + self.patch.decode("utf-8", "replace") + findings + self.remarks + self.summary


class Pipeline:
    """Turns one command's results into a report and an exit status, applying ignores, the baseline and fixes.

    Make it before anything runs: it refuses whatever would lose the findings.
    """

    def __init__(self, command: Command, settings: Settings) -> None:
        self._command, self._settings = command, settings
        self._started = time.time()
        self._excluded = Patterns(settings.root, settings.exclude)
        # A run meets a code that is off by default only if it was asked to look for it.
        every_code = set(CODES).difference(settings.disable).union(settings.enable)
        self._codes = enabled_codes(settings) if command == "check" else every_code
        if settings.statistics and settings.format not in ("text", "json"):
            flag, format_flag = flag_of(command, "statistics"), flag_of(command, "format")
            raise SettingsError(f"{flag} has no {settings.format} form; add {format_flag} text or {format_flag} json")
        self._output = None if settings.output is None else OutputFile(settings.output, settings)
        if self._output is not None:
            self._output.start("" if settings.format == "json" else self._document([], ["the run did not finish"]))
        self._saved = None if settings.save is None else OutputFile(settings.save, settings)
        if self._saved is not None:
            if settings.save == settings.output:
                raise SettingsError(f"{flag_of(command, 'save')} and {flag_of(command, 'output')} name the same file")
            self._saved.start("")
        if settings.html is not None:
            from devtypes._report.html import folder

            folder.start(settings.html)
        self._baseline = open_baseline(command, settings)

    @property
    def accepting_baseline(self) -> Baseline | None:
        """The baseline whose findings count as accepted, or None if there is none or this command rewrites it."""
        is_recording = self._baseline is not None and (self._baseline.is_new or self._settings.update_baseline)
        return None if is_recording else self._baseline

    @property
    def prints_for_programs(self) -> bool:
        """Whether standard output gets a patch or a document, and so must get nothing else."""
        return self._settings.diff or (self._settings.format != "text" and self._output is None)

    def conclude(
        self, results: Results, recheck: Recheck | None, color: bool, prove: "Prove | None" = None
    ) -> Conclusion:
        """Fix, record and write what the settings ask for, and return what is to be printed.

        `recheck` tries the fixes, or else `prove` makes them. Without either, none is made.
        """
        conclusion = Conclusion()
        self._save(results, conclusion)
        skipped = sorted(results.skipped.items())
        conclusion.notes += [f"{shown(path)}: note: skipped: {printable(reason)}" for path, reason in skipped]
        outcomes = self._sifted(results.outcomes, results)
        if self._settings.fix or self._settings.diff:
            outcomes = self._fix(results, outcomes, recheck, prove, conclusion)
        entries_gone = self._review_baseline(results, outcomes, conclusion)

        summary = Summary(self._command, self._settings, results, outcomes)
        failures = [f"the run did not finish: {reason}" for reason in results.unfinished]
        if (too_little := summary.coverage_failure()) is not None:
            failures.append(too_little)
        conclusion.outcomes, conclusion.failures = outcomes, [*results.errors, *failures]
        self._write(outcomes, [*conclusion.failures], conclusion, color)
        lines = [*results.errors, *summary.lines(entries_gone), *results.details]
        lines += [f"devtypes: error: {printable(failure)}" for failure in failures]
        lines += self._write_html(results, outcomes, summary.verdict(), conclusion)
        conclusion.summary = "".join(f"{line}\n" for line in lines)

        is_unaccepted = self._baseline is not None and self._baseline.is_new
        if failures or results.errors or any(outcome.error for outcome in outcomes):
            conclusion.status = NOT_CHECKED
        elif any(outcome.failing for outcome in outcomes) and (results.findings_fail or is_unaccepted):
            conclusion.status = max(conclusion.status, FINDINGS)
        return conclusion

    def _save(self, results: Results, conclusion: Conclusion) -> None:
        """Save the results as the engines gave them, so that whoever merges them applies the ignores and baseline."""
        if self._saved is None:
            return
        from devtypes._report import saved

        try:
            self._saved.write(saved.as_text(results.parts or [results], self._settings.root, self._started))
        except OutputError as error:
            conclusion.add_error(error)

    def _write_html(self, results: Results, outcomes: list[Outcome], verdict: str, conclusion: Conclusion) -> list[str]:
        """Write the HTML report, if that is asked for, and return the summary's line about it."""
        if self._settings.html is None:
            return []
        from devtypes._report.html import folder, pages

        report = pages.Report(results, outcomes, verdict, conclusion.failures, self._settings.root)
        try:
            index = folder.write(self._settings.html, report.pages())
        except OutputError as error:
            conclusion.add_error(error)
            return []
        return [f"Wrote {shown(index)}"]

    def _sifted(self, outcomes: Sequence[Outcome], results: Results) -> list[Outcome]:
        """Return each file's findings without the excluded or disabled ones, with ignores and the baseline applied."""
        sifted = []
        for outcome in outcomes:
            # The static checks were given no excluded file.
            if results.engine != "check" and self._excluded.cover(outcome.path):
                results.left_out[outcome.path] = EXCLUDED
                continue
            reported = [finding for finding in outcome.findings if finding.code in self._codes]
            findings = [replace(finding, engines=finding.engines or (results.engine,)) for finding in reported]
            sifted.append(replace(outcome, findings=findings).sifted(self._baseline, self._settings.min_confidence))
        return sifted

    def _fix(
        self,
        results: Results,
        outcomes: list[Outcome],
        recheck: Recheck | None,
        prove: "Prove | None",
        conclusion: Conclusion,
    ) -> list[Outcome]:
        """Apply the fixes, and return each file's findings that remain."""
        from devtypes._report.fixing import fix

        def recheck_and_sift(contents: Mapping[Path, bytes]) -> list[Outcome]:
            assert recheck is not None
            return self._sifted(recheck(contents), Results("check"))

        if prove is not None:
            fixed = prove(outcomes)
        elif recheck is not None:
            fixed = fix(results, outcomes, recheck_and_sift, self._settings, self._started)
        else:
            return outcomes
        conclusion.patch = fixed.patch
        conclusion.notes += fixed.notes
        if fixed.has_failed:
            conclusion.status = NOT_CHECKED
        return fixed.outcomes

    def _review_baseline(self, results: Results, outcomes: list[Outcome], conclusion: Conclusion) -> int:
        """Update or create the baseline if that is asked for. Otherwise return how many of its entries are gone."""
        if (baseline := self._baseline) is None:
            return 0
        review = Review(baseline, results, outcomes, self._settings, self._codes)
        if self.accepting_baseline is not None:
            return review.count_gone()
        try:
            recorded = review.update()
        except BaselineError as error:
            conclusion.add_error(error)
            return 0
        note = f"Recorded {count(recorded, 'finding')} in {shown(baseline.path)}"
        if self._settings.update_baseline:
            for outcome in outcomes:
                outcome.accept_all()
        elif any(outcome.failing for outcome in outcomes):
            flag = flag_of(self._command, "update-baseline")
            note += f", which did not exist. This command still fails; commit the file, or pass {flag}"
        conclusion.notes.append(note)
        return 0

    def _write(self, outcomes: list[Outcome], failures: list[str], conclusion: Conclusion, color: bool) -> None:
        """Put the findings into the output file and the conclusion, in the formats that each needs."""
        settings = self._settings
        if self._output is not None:
            try:
                self._output.write(self._document(outcomes, failures))
            except OutputError as error:
                conclusion.add_error(error)
        elif settings.format != "text" and not settings.diff:
            conclusion.document = self._document(outcomes, failures)
        listing, remarks = io.StringIO(), io.StringIO()
        if settings.statistics:
            statistics.write(outcomes, listing, as_json=False)
        else:
            text.write(outcomes, listing, color=color)
        is_without_notes = settings.statistics or (conclusion.document is not None and settings.format != "github")
        text.write_remarks(outcomes, remarks, with_revealed=is_without_notes)
        conclusion.listing, conclusion.remarks = listing.getvalue(), remarks.getvalue()

    def _document(self, outcomes: Sequence[Outcome], failures: Sequence[str]) -> str:
        """Return the findings in the chosen format, with the reasons for which the command could not do its job."""
        document = io.StringIO()
        if self._settings.statistics and (outcomes or not failures or self._settings.format == "json"):
            statistics.write(outcomes, document, as_json=self._settings.format == "json")
        else:
            module = importlib.import_module(f"devtypes._report.formats.{self._settings.format}")
            module.write(outcomes, document, failures)
        return document.getvalue()
