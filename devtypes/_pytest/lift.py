"""`--devtypes-on`: the tests stay on the CPU, and their calls into the project run on a simulated GPU."""

import random
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.journal import Seen
from devtypes._pytest.internals import run_quietly, tear_down_all

if TYPE_CHECKING:
    from devtypes._scenarios.lifting.calls import Lifter

_SHOWN = 5
_RERUN = "failed on the GPU, and so ran again on the CPU"


class Lift:
    def __init__(self, lifter: "Lifter", device: str) -> None:
        self._lifter, self._device = lifter, device
        self._is_first_try = False
        self._in_call = False
        self._has_passed = True
        self._trouble: BaseException | None = None

    def pytest_report_header(self) -> str:
        return f"devtypes: the tests' calls into the project run on a simulated {self._device}"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        self._in_call = True
        try:
            return (yield)
        finally:
            self._in_call = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        self._has_passed &= report.passed
        if not report.passed and self._is_first_try and not (report.skipped and call.when == "setup"):
            self._trouble = self._trouble or (call.excinfo.value if call.excinfo else AssertionError())
            if self._in_call:  # A subtest's report is published at once. If it fails by itself, the second run says so.
                report.outcome, report.longrepr = "passed", None
        return report

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """A test that does not pass runs again without the lift, and that outcome is the one which counts."""
        lifter = self._lifter
        markers = [marker.kwargs["lift"] for marker in item.iter_markers("devtypes") if "lift" in marker.kwargs]
        is_lifted = bool(next(iter(markers), True))
        lifter.start_test(is_lifted)
        # A plugin that repeats or forks tests has a protocol of its own.
        is_taken = any(map(item.get_closest_marker, ("flaky", "forked"))) or item.config.getoption("reruns", None)
        if not is_lifted or is_taken:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        restore = _snapshot(item)
        self._is_first_try = True
        reports = run_quietly(item, nextitem, runs_again=lambda: self._trouble is not None)
        self._is_first_try = False
        if (trouble := self._trouble) is not None:
            lifter.start_test(is_lifted=False)
            self._has_passed = True
            if not reports[0].passed:
                tear_down_all(item.session)  # A wider fixture would remember its error.
            restore()
            reports = run_quietly(item, nextitem, runs_again=lambda: False)
            if self._has_passed:
                cause = f"{type(trouble).__name__}: {str(trouble).strip().partition(chr(10))[0][:100]}"
                lifter.leave(str(item.path), f"{_RERUN}\n{item.name}: {cause}", (item.location[1] or 0) + 1)
            self._trouble = None
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True


def holds_tests(path: Path, config: pytest.Config) -> bool:
    """Whether pytest finds tests in a file whose name does not show it, by a setting or because it is named."""
    named = {Path(each.partition("::")[0]).name for each in config.invocation_params.args}
    is_collected = path.name in named or any(map(path.match, config.getini("python_files")))
    starts = [*config.getini("python_functions"), *config.getini("python_classes")]
    definitions = "|".join(re.escape(each.partition("*")[0]) for each in starts)
    return is_collected and re.search(rf"^\s*(def|class) ({definitions})".encode(), path.read_bytes(), re.M) is not None


def describe_gaps(seen: Seen, in_full: bool) -> list[str]:
    """What was not lifted, by its reason. The second line of a gap's message is its detail."""
    groups: dict[str, list[str]] = defaultdict(list)
    for gap in sorted(seen.gaps):
        reason, _, detail = gap.message.partition("\n")
        groups[reason].append(f"  {shown(gap.file)}:{gap.line}{f': {printable(detail)}' * bool(detail)}")
    lines = []
    for reason, places in sorted(groups.items()):
        listed = places if in_full else places[:_SHOWN]
        lines += [f"Not lifted: {count(len(places), 'test' if reason == _RERUN else 'place')}: {reason}", *listed]
        lines += [f"  and {len(places) - len(listed)} more, which -v lists"] * (listed != places)
    return lines


def _snapshot(item: pytest.Item) -> Callable[[], None]:
    """Give a function that lets the test start again as it starts now: with the same random numbers and names."""
    import torch

    numpy_random, example = sys.modules.get("numpy.random"), getattr(item, "dtest", None)
    states = random.getstate(), torch.default_generator.get_state(), numpy_random and numpy_random.get_state()
    names = dict(example.globs) if example else {}

    def restore() -> None:
        random.setstate(states[0])
        torch.default_generator.set_state(states[1])
        if numpy_random:
            numpy_random.set_state(states[2])
        if example:
            example.globs = names

    return restore
