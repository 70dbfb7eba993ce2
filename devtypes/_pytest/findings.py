"""Ends a test session with its findings, and with what it covered."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pytest

from devtypes._core.errors import DevtypesError
from devtypes._core.settings import Settings
from devtypes._diagnostics.journal import Journal, Seen
from devtypes._project.layout import is_test_file
from devtypes._project.runs import ReportOptions, RunReport

_VARIABLE = "DEVTYPES_JOURNAL"
_NOTHING_RAN = "If these tests choose no GPU, run them with --devtypes-on cuda."


class Findings:
    def __init__(self, config: pytest.Config, settings: Settings, stack: ExitStack) -> None:
        options = config.known_args_namespace
        if options.devtypes_unsafe_fixes and not options.devtypes_fix:
            raise DevtypesError("--devtypes-unsafe-fixes has no effect without --devtypes-fix")
        output, baseline = (
            name and Path(os.path.abspath(name)) for name in (options.devtypes_output, options.devtypes_baseline)
        )
        switches = map(bool, (options.devtypes_update_baseline, options.devtypes_fix, options.devtypes_unsafe_fixes))
        self._report = RunReport(
            settings, ReportOptions(options.devtypes_format, output or None, baseline or None, *switches)
        )
        self._config, self._page = config, ""
        self.is_binding = False
        """Whether findings fail the session."""
        self.roots: Callable[[], list[Path] | None] = lambda: None
        """The project's own files and folders, where they are known."""
        self.advice = _NOTHING_RAN
        self.remarks: Callable[[Seen, bool], list[str]] = lambda seen, in_full: []
        self.before_report: Callable[[pytest.Session, bool], None] = lambda session, is_terminating: None
        """Adds to the journal once the tests have run. It is told whether a signal such as SIGTERM is ending them."""
        # The folder of an xdist worker lies in its controller's, which reads and removes it.
        above = os.environ.get(_VARIABLE) if "PYTEST_XDIST_WORKER" in os.environ else None
        self.journal = Journal(
            Path(tempfile.mkdtemp(prefix="devtypes-", dir=above if above and os.path.isdir(above) else None))
        )
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv(_VARIABLE, str(self.journal.folder))
        stack.callback(self._remove_journal, os.getpid())

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self._config
        if hasattr(config, "workerinput") or config.option.collectonly or not session.testscollected:
            return
        self.before_report(session, False)
        seen, in_full = self.journal.read(), config.get_verbosity() > 0
        has_color = config.pluginmanager.has_plugin("terminalreporter") and config.get_terminal_writer().hasmarkup
        conclusion = self._report.conclude(seen, has_color, "--devtypes-fix")
        coverage = self._report.coverage(seen, self.roots(), lambda path: not is_test_file(path, config.rootpath))
        advice = "Only the tests' own lines did." if seen.lines["gpu"] else self.advice
        lines = [*coverage.describe(advice, in_full, "-v"), *self.remarks(seen, in_full)]
        self._page = conclusion.for_programs + conclusion.for_people + "\n".join(lines)
        if session.exitstatus == pytest.ExitCode.OK and (
            conclusion.has_failed or (conclusion.findings and self.is_binding)
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._page:
            terminalreporter.section("devtypes")
            terminalreporter.line(self._page)

    def _remove_journal(self, process: int) -> None:
        if os.getpid() == process and not hasattr(self._config, "workerinput"):
            shutil.rmtree(self.journal.folder, ignore_errors=True)
