"""The data that an engine hands to the report."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from devtypes._core.sources import SourceError
from devtypes._diagnostics.finding import Finding, Passage
from devtypes._diagnostics.journal import NotChecked, Protected
from devtypes._diagnostics.observed_calls import ObservedCall
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.discovery import Discovery
from devtypes._report.coverage import Coverage

Engine = Literal["check", "tests", "probe", "run", "audit"]
"""What has made some results. Those of "audit" are merged from the others."""
Recheck = Callable[[Mapping[Path, bytes]], list[Outcome]]
"""Gives the static findings of the files, as they would be with these contents."""


@dataclass
class Results:
    """What one command found and what it did not check, before ignores, exclusions and the baseline are applied."""

    engine: Engine
    outcomes: list[Outcome] = field(default_factory=list)
    """The findings, by file."""
    buffers: dict[Path, bytes] = field(default_factory=dict)
    """The files that were read from standard input. A fix changes them here, and not on disk."""
    findings_fail: bool = True
    """Whether findings make the command fail. They do not where the program or the tests decide the exit status."""

    # What went wrong. Each of these makes the command fail.
    unfinished: list[str] = field(default_factory=list)
    """The reasons for which the run stopped early."""
    errors: list[str] = field(default_factory=list)
    """Whole lines, each about something that was asked for and could not be done."""

    # What was not checked. The summary lists or counts these.
    skipped: dict[Path, str] = field(default_factory=dict)
    """The files that the user may well expect to be checked, each with the reason. All are named."""
    left_out: dict[Path, str] = field(default_factory=dict)
    """The files and folders that are left out on purpose, each with the reason. They are counted."""
    not_checked: Collection[NotChecked] = ()
    protected: Collection[Protected] = ()
    refused: Collection[str] = ()
    details: list[str] = field(default_factory=list)
    """The engine's own lines for the end of the summary."""

    files_read: Collection[Path] = ()
    """The files that the static checks have read."""
    parts: Sequence["Results"] = ()
    """The results from which these were merged."""
    passages: Collection[Passage] = ()
    """The uses that took a CPU tensor into work on a GPU, and did not fail."""
    cleared: Sequence[Finding] = ()
    """The static findings that a run has shown to be wrong."""

    calls: Collection[ObservedCall] = ()
    """Where the tensors of each function's calls were, for `devtypes annotate`."""

    # How far a run got. The static checks leave these as they are.
    coverage: Coverage | None = None
    ran_on_gpu: bool = True
    advice: str = ""
    """What to try if none of the project's code ran on a GPU."""
    advice_on_findings: str = ""
    """What to add if there are findings to show."""
    lines_on_gpu: dict[Path, set[int]] = field(default_factory=dict)
    """By file, the lines that worked on GPU tensors."""
    lines_on_cpu: dict[Path, set[int]] = field(default_factory=dict)
    reasons: dict[Path, dict[str, str]] = field(default_factory=dict)
    """Why a function or a class did not run on a GPU, by its file and its name. The name "" stands for the file."""
    selection: Sequence[str] = ()
    """The words that chose what to run, such as a script and its arguments. It is empty for the whole project."""
    has_passed: bool = True
    """Whether all that was selected ran to its end, so that a finding which is absent is really gone."""
    unsure_files: Collection[Path] = ()
    """The files for which that does not hold, even if it does for the rest."""

    @cached_property
    def lines_run(self) -> dict[Path, set[int]] | None:
        """By file, the lines that worked on tensors. It is None if nothing was meant to run."""
        if self.coverage is None:
            return None
        on_gpu, on_cpu = self.lines_on_gpu, self.lines_on_cpu
        return {path: on_gpu.get(path, set()) | on_cpu.get(path, set()) for path in (*on_gpu, *on_cpu)}

    @property
    def files(self) -> list[Path]:
        """The files that were checked, or that ran."""
        return sorted({*(outcome.path for outcome in self.outcomes), *(self.lines_run or ())})


def results_of_check(found: Discovery, outcomes: Sequence[Outcome]) -> Results:
    """Return the results of the static checks, from the search for files and from each file's outcome."""
    results = Results("check", skipped=found.skipped, left_out=found.left_out)
    for outcome in outcomes:
        if outcome.error is not None and outcome.error.foreign:
            results.skipped[outcome.path] = str(outcome.error)
        else:
            results.outcomes.append(outcome)
    results.files_read = {outcome.path for outcome in results.outcomes if outcome.error is None}
    results.outcomes += [Outcome(path, error=SourceError(cause)) for path, cause in found.unreadable.items()]
    return results
