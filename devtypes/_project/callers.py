"""Weighs the findings that assume a caller with a GPU against what the rest of the project does with their code."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from devtypes._diagnostics.finding import Finding
from devtypes._project.layout import is_library_file
from devtypes._rules import guesses
from devtypes._static.report import Callers, Premise, Report
from devtypes._static.source.parameters import FunctionName


def weighed(reports: Mapping[Path, Report]) -> dict[Finding, Finding]:
    """Map each finding that assumes a caller with a GPU to the form that the project's calls give it.

    That is a `possible` finding if they speak against it, and else one that names what speaks for it. Calls from tests
    on the CPU do not count, since tests run there whatever the code is meant for.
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
    paths = _TensorPaths([report.callers for report in reports.values()], [user.callers for user in users.values()])
    found = {}
    for premise in premises:
        file = premise.finding.file
        backing = paths.signs_for(premise)
        doubts = {
            guesses.CALLED_ON_CPU: bool(premise.parameters) and on_cpu.issuperset(premise.parameters),
            guesses.DEFAULT_IS_GPU: premise.needs_cpu_default and file in under_default,
            guesses.CPU_PROGRAM: premise.needs_gpu_user and file in cpu_files,
            guesses.INTEGER_BOOKKEEPING: premise.is_about_integers and backing == [guesses.LIBRARY_FUNCTION],
            guesses.NO_GPU_PATH: not backing and paths.miss(premise) and programs.import_file(file),
        }
        reasons = [guess for guess, applies in doubts.items() if applies and guess.is_on]
        if reasons:
            found[premise.finding] = guesses.lowered(premise.finding, reasons)
        elif backing:
            found[premise.finding] = guesses.backed(premise.finding, backing)
    return found


class _TensorPaths:
    """The functions to which the project's calls can bring a GPU tensor. `users` are the files that are no tests."""

    def __init__(self, files: Collection[Callers], users: Collection[Callers]) -> None:
        self._callees: dict[FunctionName, set[FunctionName]] = {}
        for file in files:
            for caller, callee in file.handed_on:
                self._callees.setdefault(caller, set()).add(callee)
        self._given_gpu = self._reached_from(function for file in files for function in file.given_gpu)
        self._given_unknown = self._reached_from(function for user in users for function in user.given_unknown)

    def signs_for(self, premise: Premise) -> list[guesses.Guess]:
        """Return the sign that one of a premise's functions gets GPU tensors, if the project shows any."""
        if guesses.GPU_CALLER.is_trusted and not self._given_gpu.isdisjoint(premise.functions):
            return [guesses.GPU_CALLER]
        if guesses.LIBRARY_FUNCTION.is_trusted and premise.functions and is_library_file(Path(premise.finding.file)):
            return [guesses.LIBRARY_FUNCTION]
        return []

    def miss(self, premise: Premise) -> bool:
        """Return whether a premise needs a GPU argument, and no call passes even one whose device is unknown."""
        # A nested function has no name, and its callers are not recorded.
        are_named = bool(premise.functions) and all(function.name for function in premise.functions)
        return are_named and self._given_unknown.isdisjoint(premise.functions)

    def _reached_from(self, starts: Iterable[FunctionName]) -> set[FunctionName]:
        """Return these functions, and those to which they hand their arguments on, directly or not."""
        reached = set(starts)
        pending = list(reached)
        for function in pending:
            new = self._callees.get(function, set()) - reached
            reached |= new
            pending += new
        return reached


class _Programs:
    """Which files import which, and so which programs can run a file's code."""

    def __init__(self, files: Mapping[str, Callers]) -> None:
        self._files = files
        self._importers: dict[str, set[str]] = {}
        for file, callers in files.items():
            if callers.may_choose_gpu or not guesses.is_test(Path(file)):
                for imported in callers.imports:
                    self._importers.setdefault(imported, set()).add(file)

    def import_file(self, file: str) -> bool:
        """Return whether another script imports a file, directly or not."""
        return any(self._files[user].is_script for user in self._users_of(file)[1:])

    def keep_on_cpu(self, file: str) -> bool:
        """Return whether every program that uses a file is known, and none of them asks for a GPU.

        They are in sight if the file is no part of a library, and each chain of imports of it begins at a script.
        """
        if file not in self._files:
            return False
        users = self._users_of(file)
        if any(self._files[user].may_choose_gpu for user in users):
            return False
        if len(users) == 1:
            # Running a file by itself is as a rule a quick test, which says nothing of its real users.
            is_all_in_sight = self._files[file].is_complete_program
        else:
            starts = [user for user in users if user not in self._importers]
            is_all_in_sight = bool(starts) and all(self._files[start].is_script for start in starts)
        return is_all_in_sight and not any(is_library_file(Path(user)) for user in users)

    def _users_of(self, file: str) -> list[str]:
        """Return a file, and then all that import it, directly or not."""
        users = [file]
        for user in users:
            users += self._importers.get(user, set()).difference(users)
        return users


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
