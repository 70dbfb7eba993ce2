"""End a test session with its report, however the session ends."""

import dataclasses
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path

import pytest

from devtypes._core.settings import Settings
from devtypes._diagnostics.display import encodable
from devtypes._diagnostics.journal import Journal, Seen
from devtypes._project.checking import recheck_for_run
from devtypes._pytest import junit
from devtypes._pytest.progress import Progress
from devtypes._pytest.watchdog import Watchdog
from devtypes._report import termination
from devtypes._report.pipeline import Pipeline
from devtypes._report.runs import results_of_run

_VARIABLE = "DEVTYPES_JOURNAL"
_LISTING_OPTIONS = (
    "collectonly",
    "help",
    "version",
    "markers",
    "cacheshow",
    "showfixtures",
    "show_fixtures_per_test",
    "setuponly",
    "setupplan",
)
"""The options with which pytest only lists something. Such a session gets no report, and replaces none."""


class Findings:
    """The plugin that owns a session's journal, and makes the report from it."""

    def __init__(self, config: pytest.Config, settings: Settings, stack: ExitStack) -> None:
        options = config.known_args_namespace
        verbosity = getattr(options, "verbose", 0) - getattr(options, "quiet", 0)
        self._config, self._settings = config, dataclasses.replace(settings, verbose=verbosity > 0)
        self.is_binding = False
        """Whether findings fail the session."""
        self.roots: Callable[[], list[Path] | None] = lambda: None
        """Gives the project's own files and folders, where they are known."""
        self.advice = "If these tests choose no GPU, run them with --devtypes-on cuda."
        """What to try if nothing ran on a GPU."""
        self.remarks: Callable[[Seen, bool], list[str]] = lambda seen, in_full: []
        """Gives further lines for the summary."""
        self.before_report: Callable[[pytest.Session, bool], None] = lambda session, is_terminating: None
        """Adds to the journal once the tests have run. It is told whether a signal such as SIGTERM is ending them."""

        self._process = os.getpid()
        self._session: pytest.Session | None = None
        self._progress = Progress()
        self._page = ""
        """The report, from when it is made until it is printed."""
        self._signal: signal.Signals | None = None
        self._on_signal: Callable[[signal.Signals], None] = self._report_and_die
        self._watchdog: Watchdog | None = None

        # The folder of an xdist worker lies in its controller's, which reads it and removes it.
        above = os.environ.get(_VARIABLE, "") if "PYTEST_XDIST_WORKER" in os.environ else ""
        self._is_worker = os.path.isdir(above)
        self._runs_tests = not any(getattr(options, name, None) for name in _LISTING_OPTIONS)
        self._pipeline = Pipeline("pytest", self._settings) if self._runs_tests and not self._is_worker else None
        self.journal = Journal(Path(tempfile.mkdtemp(prefix="devtypes-", dir=above if self._is_worker else None)))
        self.journal.reserve_space()
        stack.callback(self._close)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(_VARIABLE, str(self.journal.folder))
        if self._pipeline is not None:
            config.pluginmanager.register(self._progress, "devtypes-progress")
            with self._uncaptured():
                self._watchdog = Watchdog(self._settings, self.journal)
            stack.enter_context(termination.on_termination(lambda number: self._on_signal(number)))

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        # A pytest that a test starts from within a worker has a worker's environment, but is none.
        if self._runs_tests and self._is_worker and not hasattr(self._config, "workerinput"):
            self._is_worker, self._pipeline = False, Pipeline("pytest", self._settings)
            self._config.pluginmanager.register(self._progress, "devtypes-progress")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Make the report after every other plugin, even if one of them raises, as a fixture's teardown may."""
        try:
            return (yield)
        except BaseException as error:
            self.journal.add_unfinished(f"the session ended with {type(error).__name__}")
            raise
        finally:
            if not self._is_worker:  # A worker sees only its own share of the tests.
                for reason in self._progress.reasons_unfinished(session):
                    self.journal.add_unfinished(reason)
            self._finish(session)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._page:
            terminalreporter.section("devtypes")
            terminalreporter.line(encodable(self._page, sys.stdout).removesuffix("\n"))
            self._page = ""

    def pytest_unconfigure(self) -> None:
        """Print the report if pytest has shown no summary, as after an internal error or with --no-summary."""
        self._print_now()

    def _report_and_die(self, number: signal.Signals) -> None:
        """Report from within the signal's handler, since the test that it interrupts may never end."""
        self._signal = number
        self.journal.add_unfinished(f"pytest was ended by {number.name}")
        with self._uncaptured():
            os.chdir(self._config.invocation_params.dir)
            self._finish(self._session)

    def _finish(self, session: pytest.Session | None) -> None:
        """Make the report, unless that is done already. If a signal has come, print it and die of that signal."""
        pipeline, self._pipeline = self._pipeline, None
        try:
            if pipeline is not None and session is not None and os.getpid() == self._process:
                try:
                    self._complete_journal(session)
                finally:
                    self._conclude(pipeline, session)
        finally:
            self._on_signal = self._report_and_die
            if self._signal is not None:
                self._print_now()
                self._close()
                termination.die_of(self._signal)

    def _complete_journal(self, session: pytest.Session) -> None:
        """Call the `before_report` callback, and note in the journal if Ctrl-C, a signal or an error cuts it short."""
        self._on_signal = termination.interrupt
        try:
            self.before_report(session, self._signal is not None)
        except termination.Terminated as stop:
            self._signal = stop.number
            self.journal.add_unfinished(f"pytest was ended by {stop.number.name}")
        except KeyboardInterrupt:
            self.journal.add_unfinished("pytest was interrupted")
        except BaseException as error:
            self.journal.add_unfinished(f"a fault in devtypes: {error!r}")
            raise
        finally:
            self._on_signal = self._die_after_report

    def _die_after_report(self, number: signal.Signals) -> None:
        self._signal = number

    def _conclude(self, pipeline: Pipeline, session: pytest.Session) -> None:
        settings, seen = self._settings, self.journal.read()
        results = results_of_run("tests", seen, settings, self.roots())
        results.findings_fail = self.is_binding
        results.advice = "Only the tests' own lines did." if seen.lines["gpu"] else self.advice
        results.details = self.remarks(seen, settings.verbose)
        results.selection = self._progress.selection(self._config, settings)
        results.has_passed = session.exitstatus == pytest.ExitCode.OK
        conclusion = pipeline.conclude(results, recheck_for_run(settings, results.files), self._wants_color())
        self._page = conclusion.as_one_text()
        junit.add_failures(self._config, conclusion)
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode(conclusion.status)

    def _wants_color(self) -> bool:
        if self._settings.color != "auto":
            return self._settings.color == "always"
        has_terminal = self._config.pluginmanager.has_plugin("terminalreporter")
        return has_terminal and self._config.get_terminal_writer().hasmarkup

    def _print_now(self) -> None:
        page, self._page = self._page, ""
        if page:
            with self._uncaptured(), suppress(OSError):
                print(encodable(f"\n{page}", sys.stdout), end="", flush=True)

    def _uncaptured(self) -> AbstractContextManager[None]:
        """Return a context in which standard output is the real one."""
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        return nullcontext() if capture is None else capture.global_and_fixture_disabled()

    def _close(self) -> None:
        if os.getpid() == self._process and not self._is_worker:
            if self._watchdog is not None:
                self._watchdog.dismiss()
            shutil.rmtree(self.journal.folder, ignore_errors=True)
