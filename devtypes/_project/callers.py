"""Finds the findings that are refuted by the way in which the rest of the project calls their code."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from devtypes._diagnostics.finding import Finding
from devtypes._rules.guesses import is_test
from devtypes._static.report import Report


def refuted(reports: Mapping[Path, Report]) -> set[Finding]:
    """Return the findings that assume a caller with a GPU, where the project's real callers use only the CPU.

    Calls from tests do not count, since tests run on the CPU whatever the code is meant for.
    """
    premises = [premise for report in reports.values() for premise in report.callers.premises]
    if not premises:
        return set()
    users = {str(path): report for path, report in reports.items() if not is_test(path)}
    on_cpu = {parameter for report in users.values() for parameter in report.callers.on_cpu}
    on_cpu -= {parameter for report in reports.values() for parameter in report.callers.on_gpu}
    under_default = _under_default(users)
    return {
        premise.finding
        for premise in premises
        if (premise.parameters and on_cpu.issuperset(premise.parameters))
        or (premise.needs_cpu_default and premise.finding.file in under_default)
    }


def _under_default(reports: Mapping[str, Report]) -> set[str]:
    """Return the files that are used only by programs that make a GPU the default device."""
    setters = {file for file, report in reports.items() if report.callers.sets_default}
    theirs = _used_by(setters, reports)
    return theirs - (_used_by(reports.keys() - theirs, reports) - setters) if setters else set()


def _used_by(files: Iterable[str], reports: Mapping[str, Report]) -> set[str]:
    """Return these files and all that they import, directly or not."""
    found = set(files)
    pending = list(found)
    for file in pending:
        new = reports[file].reads.files.keys() - found if file in reports else set()
        found |= new
        pending += new
    return found
