"""Replays one test with the project's code on the GPU, and finds out why if it then fails."""

import doctest
import random
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest
import torch

from devtypes._diagnostics.finding import Finding, Related
from devtypes._diagnostics.identity import CauseKey, cause_of
from devtypes._pytest.internals import run_quietly, tear_down_for
from devtypes._rules import guesses
from devtypes._scenarios import errors
from devtypes._scenarios.lifting import doubts
from devtypes._scenarios.lifting.calls import Lifter
from devtypes._scenarios.lifting.intercepted import InterceptedCall

if TYPE_CHECKING:
    from devtypes._pytest.replay.child import Replay

_Restore = Callable[[bool], None]
"""Lets a test start again as it first did. It is told whether to restore the random numbers too."""


class Lifted:
    """The plugin that runs each test of a replay."""

    def __init__(self, replay: "Replay", lifter: Lifter) -> None:
        self._replay, self._lifter = replay, lifter
        self._failure: BaseException | None = None
        self._has_failed_in_setup = False
        self._reported: set[CauseKey] = set()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if not report.passed and self._failure is None:
            self._failure = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
            self._has_failed_in_setup = call.when == "setup"
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        assert self._replay.current is not None
        wishes = (marker.kwargs["lift"] for marker in item.iter_markers("devtypes") if "lift" in marker.kwargs)
        if next(wishes, True):
            restore = _snapshot(item)
            failure = self._run(item, is_lifted=True)
            if failure is not None and self._replay.current.has_passed:
                self._explain(item, failure, restore)
        with suppress(Exception, pytest.fail.Exception):  # The user's own run has reported it.
            tear_down_for(item.session, nextitem)
        return True

    def _explain(self, item: pytest.Item, failure: BaseException, restore: _Restore) -> None:
        """Run controls for a test that passed plainly and failed on the GPU, and record what they show."""
        verdict = self._examine(failure)
        if verdict.finding is not None and cause_of(verdict.finding) in self._reported:
            return
        restore(True)
        if (control := self._run(item, is_lifted=False)) is not None:
            reason = f"it fails when it runs a second time, on the CPU too: {errors.describe(control)}"
        elif verdict.finding is None:
            reason = f"it stops on the GPU with {errors.describe(failure)}; not reported, as {verdict.doubt}"
        elif not self._fails_again(item, verdict.finding, restore):
            reason = f"it stops on the GPU with {errors.describe(failure)}; not reported, as it did so only once"
        else:
            return self._report(verdict.finding, item)
        self._replay.journal.add_not_checked(item.nodeid, reason)

    def _examine(self, failure: BaseException) -> errors.Verdict:
        """Decide whether the exception that failed the latest run is the project's fault."""
        if isinstance(failure, doctest.UnexpectedException):
            failure = failure.exc_info[1]
        escaped = [raised for raised in self._lifter.take_errors() if raised.error in (failure, failure.__context__)]
        if not escaped:
            return errors.Verdict(doubt="the test itself raised that")
        raised = escaped[-1]
        verdict = errors.examine(raised, self._lifter.runner.device, self._lifter.files.__contains__)
        if verdict.finding is None:
            return verdict
        call = raised.subject
        assert isinstance(call, InterceptedCall)
        reasons = (*call.doubts, *doubts.from_missing_state(raised.error, call.code, call.contents))
        return errors.Verdict(guesses.lowered(verdict.finding, reasons))

    def _fails_again(self, item: pytest.Item, finding: Finding, restore: _Restore) -> bool:
        """Return whether the same line fails with other random numbers, since a GPU draws others than the CPU."""
        restore(False)
        failure = self._run(item, is_lifted=True)
        again = failure and self._examine(failure).finding
        return bool(again and cause_of(again) == cause_of(finding))

    def _report(self, finding: Finding, item: pytest.Item) -> None:
        if finding.confidence == "seen":
            self._reported.add(cause_of(finding))
        reproducer = Related(finding.file, finding.line, f"{item.nodeid} shows it")
        self._replay.journal.add_finding(replace(finding, related=(*finding.related, reproducer)))

    def _run(self, item: pytest.Item, is_lifted: bool) -> BaseException | None:
        """Run a test, and return the exception with which it failed or was skipped, if it was."""
        if self._has_failed_in_setup:
            with suppress(Exception, pytest.fail.Exception):
                tear_down_for(item.session, None)  # A wider fixture would remember its error.
        self._failure, self._has_failed_in_setup = None, False
        self._lifter.start_test(is_lifted)
        run_quietly(item)
        return self._failure


def _snapshot(item: pytest.Item) -> _Restore:
    """Note the state with which a test starts: the random numbers, and a doctest's names."""
    numpy_random, example = sys.modules.get("numpy.random"), getattr(item, "dtest", None)
    states = random.getstate(), torch.default_generator.get_state(), numpy_random and numpy_random.get_state()
    names = dict(example.globs) if example else {}

    def restore(with_random_numbers: bool) -> None:
        if with_random_numbers:
            random.setstate(states[0])
            torch.default_generator.set_state(states[1])
            if numpy_random:
                numpy_random.set_state(states[2])
        if example:
            example.globs = dict(names)

    return restore
