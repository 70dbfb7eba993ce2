"""The plugin in the user's own pytest: it notes which tests ran and how they ended, and changes nothing."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Container

import pytest

from devtypes._diagnostics.display import count
from devtypes._diagnostics.journal import Journal
from devtypes._pytest.replay.driver import Driver
from devtypes._pytest.replay.plan import Invocation, RecordedTest

_SECONDS_WHEN_TERMINATED = 20.0
"""How long the replay may take after SIGTERM. A CI system kills a job some seconds later."""
_FEWEST_IN_SHARE = 10
"""For fewer tests than this, it is not worth starting another pytest."""


class Recording:
    """Records the tests of a session, and replays them when asked to."""

    def __init__(self, config: pytest.Config, device: str, journal: Journal, allow_writes: bool) -> None:
        given = config.invocation_params
        plugins = [plugin for plugin in given.plugins or () if isinstance(plugin, str)]
        # These are taken now, before a conftest or a test changes them.
        invocation = Invocation(list(map(os.fspath, given.args)), plugins, str(given.dir), sys.argv[:], sys.path[:])
        self._driver = Driver(invocation, dict(os.environ), journal, allow_writes)
        self._config, self._device = config, device
        self._started = time.monotonic()
        self._seconds_to_collect: float | None = None
        self._running: dict[str, RecordedTest] = {}
        self._skipped: set[str] = set()
        self._repeats = 0
        self._by_worker: dict[str, dict[str, RecordedTest]] = defaultdict(dict)

    def pytest_report_header(self) -> str:
        return f"devtypes: afterwards the tests are replayed, with the project's code on a simulated {self._device}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._seconds_to_collect = self._seconds_to_collect or time.monotonic() - self._started
        nodeid = report.nodeid
        if self._config.getoption("dist", None) == "loadgroup" and nodeid.rfind("@") > nodeid.rfind("]"):
            nodeid = nodeid.rpartition("@")[0]  # xdist has added the group's name.
        test = self._running.setdefault(nodeid, RecordedTest(nodeid))
        test.seconds += report.duration
        test.has_passed &= report.passed and not hasattr(report, "wasxfail")
        if getattr(report, "devtypes_is_repeat", False):
            self._repeats += 1
            self._skipped.add(nodeid)
        if (
            report.skipped
            and (report.when == "setup" or not hasattr(report, "wasxfail"))
            and not hasattr(report, "context")
        ):
            self._skipped.add(nodeid)
        # A test that crashed its worker, or never ended, has no teardown. It would do the same in the replay.
        if report.when == "teardown" and nodeid not in self._skipped:
            self._by_worker[getattr(report, "worker_id", "")][nodeid] = self._running.pop(nodeid)

    def forget_all_but(self, wanted: Container[str]) -> None:
        """Leave the tests whose ids are not among `wanted` out of the replay."""
        shares = ({name: test for name, test in tests.items() if name in wanted} for tests in self._by_worker.values())
        self._by_worker = {worker: tests for worker, tests in zip(self._by_worker, shares, strict=True) if tests}

    def replay(self, session: pytest.Session, is_terminating: bool, jobs: int = 1) -> None:
        """Replay the recorded tests, with one child for each xdist worker, or without xdist in up to `jobs`."""
        shares = [list(tests.values()) for tests in self._by_worker.values()]
        if len(shares) == 1:
            shares = _split(shares[0], jobs)
        self._by_worker.clear()
        if not shares or session.config.getoption("setuponly", False):
            return
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter is not None and self._config.get_verbosity() >= 0:
            reporter.ensure_newline()
            others = f"; {self._repeats} more reach nothing new" if self._repeats else ""
            reporter.write_line(
                f"\ndevtypes: replaying {count(sum(map(len, shares)), 'test')} on {self._device}{others}"
            )
            reporter.flush()
        seconds = _SECONDS_WHEN_TERMINATED if is_terminating else None
        self._driver.replay(shares, self._seconds_to_collect or 0.0, seconds)


def _split(tests: list[RecordedTest], jobs: int) -> list[list[RecordedTest]]:
    """Deal tests out into shares of about one size. Those of one file stay together, as they may rely on each other."""
    by_file: dict[str, list[RecordedTest]] = defaultdict(list)
    for test in tests:
        by_file[test.nodeid.partition("::")[0]].append(test)
    shares: list[list[RecordedTest]] = [[] for _ in range(max(1, min(jobs, len(tests) // _FEWEST_IN_SHARE)))]
    if len(shares) == 1:
        return [tests]
    for group in by_file.values():
        min(shares, key=len).extend(group)
    return [share for share in shares if share]
