"""Merge the results of several engines, or of several CI jobs, into one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from devtypes._core.settings import Settings
from devtypes._core.sources import Source
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.layout import is_test_file
from devtypes._project.reading import read_source
from devtypes._report.coverage import Coverage
from devtypes._report.judging import clear, judge
from devtypes._report.results import Results


def merge_results(parts: Sequence[Results], settings: Settings) -> Results:
    """Return one set of results, with one finding for each cause, and the coverage of all the runs together."""
    runs = [part for part in parts if part.coverage is not None]
    merged = Results(
        "audit",
        parts=parts,
        unfinished=_distinct(part.unfinished for part in parts),
        errors=_distinct(part.errors for part in parts),
        details=_distinct(part.details for part in parts),
        selection=_distinct(part.selection for part in parts) if all(part.selection for part in parts) else (),
        not_checked={case for part in parts for case in part.not_checked},
        protected={file for part in parts for file in part.protected},
        refused={action for part in parts for action in part.refused},
        files_read={path for part in parts for path in part.files_read},
        unsure_files={path for part in parts for path in part.unsure_files},
        has_passed=all(part.has_passed for part in parts),
        ran_on_gpu=any(part.ran_on_gpu for part in runs),
        advice=next((part.advice for part in runs if part.advice), ""),
    )
    for part in parts:
        merged.skipped |= part.skipped
        merged.left_out |= part.left_out
        for total, lines in ((merged.lines_on_gpu, part.lines_on_gpu), (merged.lines_on_cpu, part.lines_on_cpu)):
            for path, numbers in lines.items():
                total.setdefault(path, set()).update(numbers)
        for path, reasons in part.reasons.items():
            merged.reasons.setdefault(path, {}).update(reasons)
    # What one engine has left out, another may have checked.
    merged.skipped = {path: reason for path, reason in merged.skipped.items() if path not in merged.files_read}
    merged.left_out = {path: reason for path, reason in merged.left_out.items() if path not in merged.files_read}
    static, from_runs = _findings(parts)
    static, merged.cleared = clear(static, from_runs, {passage for part in parts for passage in part.passages})
    merged.outcomes = _outcomes(parts, judge(static, from_runs, merged.lines_on_gpu if runs else None))
    if runs or settings.min_coverage or settings.html:
        merged.coverage = _coverage(runs, merged, settings)
    return merged


def _distinct(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(text for texts in lists for text in texts))


def _findings(parts: Sequence[Results]) -> tuple[list[Finding], list[Finding]]:
    """Return the findings of the static checks and those of runs, each with its engine."""
    static: list[Finding] = []
    from_runs: list[Finding] = []
    for part in parts:
        found = (replace(finding, engines=(part.engine,)) for outcome in part.outcomes for finding in outcome.findings)
        (static if part.engine == "check" else from_runs).extend(found)
    return static, from_runs


def _outcomes(parts: Sequence[Results], findings: Iterable[Finding]) -> list[Outcome]:
    """Return the findings by file, keeping what the static checks said of the file as a whole."""
    outcomes: dict[Path, Outcome] = {}
    for part in sorted(parts, key=lambda part: part.engine != "check"):
        for outcome in part.outcomes:
            known = outcomes.setdefault(outcome.path, replace(outcome, findings=[]))
            if not known.source.saved:
                known.source = outcome.source
    for finding in findings:
        outcomes[Path(finding.file)].findings.append(finding)
    return [outcomes[path] for path in sorted(outcomes)]


def _coverage(runs: Sequence[Results], merged: Results, settings: Settings) -> Coverage:
    """Return the merged GPU coverage, over the files that any run counted and all other checked files but tests."""
    sources = {path: file.source for part in runs if part.coverage for path, file in part.coverage.files.items()}
    checked = {*merged.files_read, *(outcome.path for outcome in merged.outcomes if outcome.error)}
    for path in checked - sources.keys():
        if not is_test_file(path, settings.root):
            sources[path] = read_source(path) or Source("", "utf-8")
    coverage = Coverage(settings.stubs)
    for path, source in sorted(sources.items()):
        coverage.add(path, source, merged.lines_on_gpu.get(path, set()), merged.lines_on_cpu.get(path, set()))
    return coverage
