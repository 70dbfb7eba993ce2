"""Run the project's tests in a child pytest, which replays them on a simulated GPU."""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from devtypes._audit.children import Child
from devtypes._audit.progress import Progress
from devtypes._audit.scope import Scope
from devtypes._audit.staging import Stage
from devtypes._audit.units import SHARED, Assignment, Unit, seen_by, units_of_tests
from devtypes._core.options import Command, flag_of
from devtypes._core.settings import Settings
from devtypes._diagnostics.journal import Journal
from devtypes._report.results import Results
from devtypes._report.runs import results_of_run
from devtypes._scenarios.probing.requests import KEEP_EXAMPLES


def flags_for(command: Command, settings: Settings) -> list[str]:
    """Return those of the audit's own flags that an engine in a child process needs too."""
    names = {"config": "config", "stubs": "stubs", "disabled_guesses": "disable-guess"}
    if command == "pytest":
        names["scenarios"] = "scenarios"
    flags = []
    for field, name in names.items():
        given = settings.flags.get(field, ())
        flags += [f"{flag_of(command, name)}={value}" for value in (given if isinstance(given, tuple) else [given])]
    return flags


class PytestRun:
    """A run of pytest in a child process, which starts at once. On a `stage`, it cannot change the user's files."""

    def __init__(self, scope: Scope, assignment: Assignment, work: Path, stage: Stage | None = None) -> None:
        assert scope.pytest_call is not None
        settings, (cwd, arguments) = scope.settings, scope.pytest_call
        self._folder = Path(tempfile.mkdtemp(prefix="tests-", dir=work))
        Journal(self._folder).reserve_space()
        assignment.save(self._folder)
        flags = [f"--devtypes-on={settings.accelerator or 'cuda'}", f"--devtypes-audit={self._folder}"]
        flags += [*flags_for("pytest", settings), "--continue-on-collection-errors", "--maxfail=0"]
        if settings.allow_writes or stage is not None:
            flags.append("--devtypes-allow-writes")
        variables = {KEEP_EXAMPLES: "1", "MPLBACKEND": os.environ.get("MPLBACKEND", "Agg")}
        self._child = Child([sys.executable, "-m", "pytest", *flags, *arguments], self._folder, cwd, variables, stage)

    def finish(self, progress: Progress) -> dict[str, Unit]:
        """Wait for pytest to end, and return the recorded result of each test by its id."""
        self._child.wait(lambda: progress.update("{} run, {} replayed".format(*Assignment.runs_so_far(self._folder))))
        units, has_finished = units_of_tests(Journal(self._folder).rows_by_process())
        if not has_finished:
            what = "ended early" if len(units) > 1 else "could not start"
            units[SHARED].rows.append(("unfinished", f"pytest {what}: {self._child.last_words()}"))
        return units

    def stop(self) -> dict[str, Unit]:
        """End pytest now, and return the results of the tests so far."""
        Assignment.cancel(self._folder)
        self._child.stop()
        return units_of_tests(Journal(self._folder).rows_by_process())[0]


def results_of_tests(units: Mapping[str, Unit], scope: Scope) -> Results:
    """Return the results of the tests, with a line that says how they ended on the CPU."""
    results = results_of_run("tests", seen_by(units.values()), scope.settings, scope.paths, scope.holds)
    results.unfinished += units[SHARED].not_run
    outcomes = Counter(unit.outcome for unit in units.values() if unit.outcome)
    results.has_passed = not outcomes["failed"]
    if outcomes:
        ends = ", ".join(f"{outcomes[end]} {end}" for end in ("passed", "failed", "skipped") if outcomes[end])
        results.details = [f"Tests: {ends} on the CPU"]
    elif scope.must_find_tests and not results.unfinished:
        results.unfinished.append("pytest found no tests to run")
    elif not results.unfinished:
        results.details = ["Tests: pytest found none"]
    return results
