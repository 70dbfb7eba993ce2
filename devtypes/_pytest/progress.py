"""Follow a test session, to say afterwards which tests it was asked to run and whether it got through them."""

from collections.abc import Iterator

import pytest

from devtypes._core.settings import Settings
from devtypes._diagnostics.display import count
from devtypes._report.baselines import selection_of

_FILTERS = ("keyword", "markexpr", "deselect")
_PATH_FILTERS = ("ignore", "ignore_glob")
_STOPS = {
    pytest.ExitCode.INTERRUPTED: "pytest was interrupted",
    pytest.ExitCode.INTERNAL_ERROR: "pytest had an internal error",
    pytest.ExitCode.USAGE_ERROR: "pytest was given wrong arguments",
    pytest.ExitCode.NO_TESTS_COLLECTED: "pytest found no tests to run",
}


def has_not_run(report: pytest.TestReport) -> bool:
    """Return whether a test could not be set up, or has crashed, which xdist reports in a phase of its own."""
    return report.failed and report.when not in ("call", "teardown")


class Progress:
    """The plugin that counts what was collected, deselected and run."""

    def __init__(self) -> None:
        self._tests: set[str] = set()
        self._not_run: set[str] = set()
        self._not_collected = 0
        self._has_deselected = False

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._not_collected += report.failed

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._has_deselected = self._has_deselected or bool(items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._tests.add(report.nodeid)
        if has_not_run(report):
            self._not_run.add(report.nodeid)

    def reasons_unfinished(self, session: pytest.Session) -> Iterator[str]:
        """Yield each reason for which tests that were asked for did not run. A test that merely fails is none."""
        if not self._not_collected:  # Otherwise that is why it has stopped.
            yield from self.reasons_stopped(session)
        yield from self.reasons_not_run()

    def reasons_stopped(self, session: pytest.Session) -> Iterator[str]:
        """Yield the reason why the session ended early, if it did."""
        if session.shouldfail or session.shouldstop:
            if (left := session.testscollected - len(self._tests)) > 0:
                yield f"pytest stopped with {count(left, 'test')} left"
        elif session.exitstatus in _STOPS:
            yield _STOPS[pytest.ExitCode(session.exitstatus)]
        elif not self._tests and not self._not_collected:
            yield "pytest ran no test"

    def reasons_not_run(self) -> Iterator[str]:
        """Yield how many files and tests could not run. The other tests' results do not suffer from those."""
        if self._not_collected:
            yield f"pytest could not collect {count(self._not_collected, 'file')}"
        if self._not_run:
            yield f"{count(len(self._not_run), 'test')} crashed or could not be set up"

    def selection(self, config: pytest.Config, settings: Settings) -> list[str]:
        """Return the paths and filters that chose this session's tests. There are none if it ran the whole suite."""
        words = selection_of(config.args, settings) if config.args_source is config.ArgsSource.ARGS else []
        words = [] if words == ["."] else words
        for name in _PATH_FILTERS:
            words += [f"{name}={path}" for path in selection_of(config.getoption(name, None) or (), settings)]
        filters = [f"{name}={value}" for name in _FILTERS if (value := config.getoption(name, None))]
        # --lf, and plugins that split a suite, choose other tests each time that they are given.
        is_changeable = any(config.getoption(name, None) for name in ("lf", "stepwise"))
        if is_changeable or (self._has_deselected and not filters):
            filters += sorted(self._tests)
        return [*words, *filters]
