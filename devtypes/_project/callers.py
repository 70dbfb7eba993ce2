"""Lowers a finding's confidence to `possible` when the rest of the project never uses its code on a GPU."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from devtypes._diagnostics.finding import Finding
from devtypes._project.layout import is_library_file
from devtypes._rules import guesses
from devtypes._static.report import Callers, Report


def lowered(reports: Mapping[Path, Report]) -> dict[Finding, Finding]:
    """Map each finding that assumes a caller with a GPU, where the project has none, to its `possible` form.

    Calls from tests on the CPU do not count, since tests run there whatever the code is meant for.
    """
    premises = [premise for report in reports.values() for premise in report.callers.premises]
    if not premises:
        return {}
    users = {str(path): report for path, report in reports.items() if not guesses.is_test(path)}
    on_cpu = {parameter for report in users.values() for parameter in report.callers.on_cpu}
    on_cpu -= {parameter for report in reports.values() for parameter in report.callers.on_gpu}
    under_default = _under_default(users)
    programs = _Programs({str(path): report.callers for path, report in reports.items()})
    cpu_files = set(filter(programs.keep_on_cpu, {premise.finding.file for premise in premises}))
    found = {}
    for premise in premises:
        signs = {
            guesses.CALLED_ON_CPU: bool(premise.parameters) and on_cpu.issuperset(premise.parameters),
            guesses.DEFAULT_IS_GPU: premise.needs_cpu_default and premise.finding.file in under_default,
            guesses.CPU_PROGRAM: premise.needs_gpu_user and premise.finding.file in cpu_files,
        }
        if reasons := [guess for guess, applies in signs.items() if applies and guess.is_on]:
            found[premise.finding] = guesses.lowered(premise.finding, reasons)
    return found


class _Programs:
    """Which files import which, and so which programs can run a file's code."""

    def __init__(self, files: Mapping[str, Callers]) -> None:
        self._files = files
        self._importers: dict[str, set[str]] = {}
        for file, callers in files.items():
            if callers.may_choose_gpu or not guesses.is_test(Path(file)):
                for imported in callers.imports:
                    self._importers.setdefault(imported, set()).add(file)

    def keep_on_cpu(self, file: str) -> bool:
        """Return whether every program that uses a file is known, and none of them asks for a GPU.

        They are in sight if the file is no part of a library, and each chain of imports of it begins at a script.
        """
        if file not in self._files:
            return False
        users = [file]
        for user in users:
            users += self._importers.get(user, set()).difference(users)
        if any(self._files[user].may_choose_gpu for user in users):
            return False
        if len(users) == 1:
            # Running a file by itself is as a rule a quick test, which says nothing of its real users.
            is_all_in_sight = self._files[file].exports_on_cpu
        else:
            starts = [user for user in users if user not in self._importers]
            is_all_in_sight = bool(starts) and all(self._files[start].is_script for start in starts)
        return is_all_in_sight and not any(is_library_file(Path(user)) for user in users)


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
