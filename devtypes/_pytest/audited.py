"""The plugin in a pytest that the audit has started. It runs the tests that are asked for, and notes what each does."""

import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from devtypes._audit.reach import Reach, Tracer, joined, names_under
from devtypes._audit.units import SHARED, Assignment
from devtypes._diagnostics.journal import Journal
from devtypes._pytest.progress import Progress, has_not_run
from devtypes._pytest.replay.recording import Recording
from devtypes._runtime.launch import children


class Audited:
    """Marks the journal with the start of each test, the functions that it has run, and its outcome on the CPU.

    It is at work in the user's pytest, in xdist's workers and in the replays, and registers itself.
    """

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        self._config, self._folder, self._journal = config, folder, Journal(folder)
        self.assignment = Assignment.load(folder)
        self._is_replay = config.pluginmanager.has_plugin("devtypes-replay")
        self._recording: Recording | None = None
        self._progress = Progress()
        self._by_fixture: dict[str, Reach] = {}
        """What the fixtures that tests share have run. Only the first of those tests sees them set up."""
        self._before_fixture: Reach = set()
        wants_reach = self.assignment.traces_replay if self._is_replay else self.assignment.traces_tests
        self._tracer = Tracer(self.assignment.root, wants_reach)
        config.add_cleanup(self._tracer.stop)
        config.pluginmanager.register(self, "devtypes-audited")

    def record(self, device: str, allow_writes: bool) -> None:
        """Record the tests of this session, and replay them at its end."""
        children.start_afresh()
        self._tracer.watch_for_children()
        self._recording = Recording(self._config, device, self._journal, allow_writes)
        self._config.pluginmanager.register(self._recording, "devtypes-recording")
        self._config.pluginmanager.register(self._progress, "devtypes-progress")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        unwanted = {item for item in items if not self.assignment.wants(item.nodeid)}
        config.hook.pytest_deselected(items=list(unwanted))
        items[:] = [item for item in items if item not in unwanted]

    def pytest_collection_finish(self) -> None:
        self._mark_reach(SHARED, self._tracer.take())

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        before = self._tracer.take()
        try:
            return (yield)
        finally:
            reach = self._tracer.take()
            self._by_fixture[fixturedef.argname] = joined(self._by_fixture.get(fixturedef.argname, set()), reach)
            self._before_fixture = joined(self._before_fixture, before, reach)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self._journal.add_mark({"begins": item.nodeid})
        self._tracer.take()
        self._before_fixture = set()
        try:
            return (yield)
        finally:
            shared = (self._by_fixture.get(name, set()) for name in getattr(item, "fixturenames", ()))
            self._mark_reach(item.nodeid, joined(self._tracer.take(), self._before_fixture, *shared))
            self._journal.add_mark({"begins": SHARED})
            Assignment.count_run(self._folder, self._is_replay)

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """Note where a test raises on the CPU, which tells which of several fixes on trial has broken it."""
        if call.excinfo is not None and not self._is_replay:
            places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(call.excinfo.tb)]
            own = [(name, line) for file, line in places for name in names_under(self.assignment.root, file)]
            if own:
                self._journal.add_mark({"failed_at": own[-1]})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_decisive = report.when == "call" or not report.passed
        if is_decisive and not self._is_replay and not hasattr(self._config, "workerinput"):
            self._journal.add_mark({"unit": report.nodeid, "outcome": report.outcome})
            if has_not_run(report):
                self._journal.add_mark({"unit": report.nodeid, "not_run": ["it crashed or could not be set up"]})

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Replay the tests. A worker of xdist leaves that to its controller."""
        self._tracer.stop()
        if self._recording is None or hasattr(self._config, "workerinput"):
            return
        if session.exitstatus != pytest.ExitCode.NO_TESTS_COLLECTED:  # The audit knows whether there ought to be any.
            for reason in self._progress.reasons_stopped(session):
                self._journal.add_unfinished(reason)
        self._journal.add_mark({"unit": SHARED, "not_run": list(self._progress.reasons_not_run())})
        if not Assignment.is_cancelled(self._folder):
            if self.assignment.replayed is not None:
                self._recording.forget_all_but(set(self.assignment.replayed))
            self._recording.replay(session, False, self.assignment.jobs)
            self._journal.add_mark({"finished": True})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and not self._is_replay:
            cause = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E").strip()
            self._journal.add_not_checked(report.nodeid, f"pytest could not collect it: {cause}")

    def _mark_reach(self, unit: str, reach: Reach) -> None:
        self._journal.add_mark({"unit": unit, "reach": None if reach is None else sorted(reach)})
