"""The child pytest, which reruns the recorded tests with the project's code on a simulated GPU.

Usage: python -m devtypes._pytest.replay.child PLAN
"""

import importlib
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Generator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pytest

from devtypes._diagnostics.journal import Journal
from devtypes._pytest.replay.plan import Plan, Progress, RecordedTest, Step

_OPTIONS_OFF: dict[str, Any] = {
    # The plan chooses the tests and the processes.
    "lf": False,
    "failedfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "maxfail": 0,
    "numprocesses": None,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    # Nobody is at the terminal, and the parent keeps the time.
    "usepdb": False,
    "trace": False,
    "timeout": 0,
    # These belong to the user's own run, also when writes are allowed.
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    "json_report": False,
    "allure_report_dir": None,
    "cov_source": [],
    "cacheclear": False,
    "pastebin": None,
    "log_file": os.devnull,
}


class Replay:
    """The plugin that makes a child pytest rerun the recorded tests on a simulated GPU. `start` finds it by name."""

    __name__ = "devtypes-replay"

    def __init__(self, plan: Plan, own_folder: str) -> None:
        self.journal = Journal(Path(plan.journal))
        self.plan, self.progress = plan, Progress(plan)
        self.step = Step(0)
        """The step that is being taken."""
        self._parent = os.getppid()
        self._own_folder = own_folder
        """For the tests' temporary folders, which would otherwise be listed as the user's files."""
        self._import_errors: dict[str, str] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, None, None]:
        _turn_options_off(early_config.known_args_namespace)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        _turn_options_off(config.option)
        config.option.basetemp = os.path.join(self._own_folder, "tmp")
        return (yield)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Keep out of the scratch folder, which is inside the project if TMPDIR is."""
        return (collection_path.name.startswith("devtypes-") and (collection_path / "layers").is_dir()) or None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            last_line = report.longreprtext.strip().rpartition("\n")[2]
            self._import_errors[report.nodeid] = last_line.removeprefix("E").strip()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for name in ("lfplugin", "nfplugin"):  # They would save the replay's tests in the user's .pytest_cache.
            if session.config.pluginmanager.has_plugin(name):
                session.config.pluginmanager.unregister(name=name)
        items = _items_for(self.plan.tests, session.items)
        while group := self.progress.next_group(self.plan.imports_see_gpus):
            for step in group:
                if items[step.test] is None:
                    self._skip(step)
            found = [(step, item) for step in group if (item := items[step.test]) is not None]
            # The last has no next test, so the next group builds its wider fixtures anew.
            for (self.step, item), (_, following) in zip_longest(found, found[1:], fillvalue=(None, None)):  # type: ignore[assignment]
                if os.getppid() != self._parent:  # The parent was killed.
                    return True
                assert item is not None
                self.progress.add("started", self.step)
                item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
                self.progress.add("ended", self.step)
            self.progress.read()
        return True

    def _skip(self, step: Step) -> None:
        nodeid = self.plan.tests[step.test].nodeid
        reason = f"the replay could not collect it in the scenario {step.scenario}"
        cause = self._import_errors.get(nodeid.partition("::")[0])
        self.journal.add_not_checked(nodeid, f"{reason}: {cause}" if cause else reason)
        self.progress.add("started", step)
        self.progress.add("ended", step)


def _turn_options_off(options: object) -> None:
    vars(options).update((name, value) for name, value in _OPTIONS_OFF.items() if hasattr(options, name))


def _items_for(tests: list[RecordedTest], collected: list[pytest.Item]) -> list[pytest.Item | None]:
    """Return the collected item for each test, or None if it has none.

    A test whose parameters' ids change from run to run, as random ones do, gets another item of its function.
    """
    by_id, wanted = {item.nodeid: item for item in collected}, {test.nodeid for test in tests}
    spare: dict[str, list[pytest.Item]] = defaultdict(list)
    for item in reversed(collected):
        if item.nodeid not in wanted:
            spare[item.nodeid.partition("[")[0]].append(item)
    items: list[pytest.Item | None] = []
    for test in tests:
        others = spare[test.nodeid.partition("[")[0]]
        items.append(by_id.get(test.nodeid) or (others.pop() if others else None))
    return items


def main(path: str) -> int:
    plan = Plan.load(Path(path))
    # Once it has started, pytest would rewrite all these modules, and the scratch folder keeps none of that work.
    for module in ("devtypes._pytest.replay.lifted", "devtypes._scenarios.lifting.session"):
        importlib.import_module(module)
    sys.argv[:], sys.path[:] = plan.invocation.argv, plan.invocation.search_path
    with tempfile.TemporaryDirectory(prefix="devtypes-", ignore_cleanup_errors=True) as folder:
        return pytest.main(plan.invocation.arguments, [*plan.invocation.plugins, Replay(plan, folder)])


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1]))
