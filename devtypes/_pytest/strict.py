"""`--devtypes-strict`: every test and fixture runs under `strict()`, with GPUs."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import pytest

from devtypes._pytest.internals import is_meant_to_fail
from devtypes._runtime import strict
from devtypes._runtime.events.levels import DEFAULTS


@dataclass(frozen=True, eq=False)
class Strict:
    gpus: int
    is_simulated: bool
    levels: dict[Any, Any]
    unrecorded: Callable[[], AbstractContextManager[None]]

    def pytest_report_header(self) -> str:
        kind = "simulated" if self.is_simulated else "real"
        levels = ", ".join(f"{name}={level}" for name, level in self.levels.items())
        return f"devtypes: strict on the CPU and {self.gpus} {kind} GPU{'s' * (self.gpus != 1)} ({levels})"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        with self._for_fixtures(item):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        levels = dict(self.levels)
        for marker in reversed(list(item.iter_markers("devtypes"))):
            if marker.args or marker.kwargs.keys() - {*DEFAULTS, "lift"}:
                pytest.fail(
                    'the devtypes marker takes transfers=, syncs= and frameworks=, as in syncs="raise"', pytrace=False
                )
            levels |= {kind: level for kind, level in marker.kwargs.items() if kind in DEFAULTS}
        with self._at(levels, item):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        with self._for_fixtures(item):
            return (yield)

    def _for_fixtures(self, item: pytest.Item) -> AbstractContextManager[None]:
        """Return the strict-mode context for a test's fixtures.

        It has the project's levels, so a marker that forbids syncs leaves a fixture free to upload.
        """
        given = (each for marker in item.iter_markers("devtypes") for each in marker.kwargs.items())
        return self._at(
            self.levels | {kind: level for kind, level in given if kind in DEFAULTS and level == "allow"}, item
        )

    @contextmanager
    def _at(self, levels: dict[Any, Any], item: pytest.Item) -> Iterator[None]:
        with strict(**levels), self.unrecorded() if is_meant_to_fail(item) else nullcontext():
            yield
