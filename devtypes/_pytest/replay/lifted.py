"""Replays one test with the project's code on the GPU, and finds out why if it then fails."""

import random
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pytest

from devtypes._pytest.internals import run_quietly, tear_down_for

if TYPE_CHECKING:
    from devtypes._pytest.replay.child import Replay
    from devtypes._scenarios.lifting.calls import Lifter


class Lifted:
    """The plugin that runs each test of a replay."""

    def __init__(self, replay: "Replay", lifter: "Lifter") -> None:
        self._replay, self._lifter = replay, lifter
        self._failure: BaseException | None = None
        self._has_failed_in_setup = False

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

    def _explain(self, item: pytest.Item, failure: BaseException, restore: Callable[[], None]) -> None:
        """Run controls for a test that passed plainly and failed on the GPU, and record what they show."""
        from devtypes._scenarios.errors import describe

        restore()
        if (control := self._run(item, is_lifted=False)) is not None:
            reason = f"it cannot be run twice: {describe(control)}"
        else:
            reason = f"it fails on the GPU: {describe(failure)}"
        self._replay.journal.add_not_checked(item.nodeid, reason)

    def _run(self, item: pytest.Item, is_lifted: bool) -> BaseException | None:
        """Run a test, and return the exception with which it failed or was skipped, if it was."""
        if self._has_failed_in_setup:
            with suppress(Exception, pytest.fail.Exception):
                tear_down_for(item.session, None)  # A wider fixture would remember its error.
        self._failure, self._has_failed_in_setup = None, False
        self._lifter.start_test(is_lifted)
        run_quietly(item)
        return self._failure


def _snapshot(item: pytest.Item) -> Callable[[], None]:
    """Return a function that lets the test start again as it starts now: with the same random numbers and names."""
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
            example.globs = dict(names)

    return restore
