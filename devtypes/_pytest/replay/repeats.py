"""Finds the cases of a parametrized test that reach nothing new, so that they need not be replayed.

It measures with coverage.py, under which tests commonly run anyway. Only the cases of one function are compared, since
two tests that run the same lines can still send different tensors through them.
"""

import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from coverage import Coverage

_FEWEST_CASES = 4
_LEAST_SECONDS = 0.01
"""A quicker case costs less to replay than to measure."""


class Repeats:
    """The plugin that sets `devtypes_is_repeat` on the report of such a case. xdist sends that on to its controller."""

    def __init__(self, patterns: Sequence[str]) -> None:
        """`patterns` match the project's files."""
        self._patterns = list(patterns)
        self._coverage: Coverage | None = None
        self._cases: Counter[str] = Counter()
        self._reached: dict[Hashable, set[Hashable]] = defaultdict(set)
        """For each value of a parameter, the branches that the running function's cases have taken with it."""
        self._is_repeat, self._function = False, ""

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._cases.update(_function_of(item) for item in session.items if hasattr(item, "callspec"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        self._is_repeat = False
        if (function := _function_of(item)) != self._function:
            self._function = function
            self._reached.clear()  # Memory must not grow with the suite, and a function's cases come together.
        if self._cases[_function_of(item)] < _FEWEST_CASES or _is_traced():
            return (yield)
        from coverage import Coverage

        measuring = self._coverage or Coverage(None, branch=True, config_file=False, include=self._patterns)
        self._coverage = measuring
        with warnings.catch_warnings(action="ignore"):
            measuring.start()
        try:
            yield
        finally:
            reached = _stop(measuring)
        known = [self._reached[choice] for choice in _choices_of(item) or [None]]
        self._is_repeat = all(reached <= branches for branches in known)
        for branches in known:
            branches |= reached

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if call.when == "call":
            if self._is_repeat:
                report.devtypes_is_repeat = True
            if call.duration < _LEAST_SECONDS:
                self._cases.pop(_function_of(item), None)
        return report


def _function_of(item: pytest.Item) -> str:
    return item.nodeid.partition("[")[0]


def _is_traced() -> bool:
    """Return whether a debugger or the user's own coverage is at work, which a second tracer would disturb."""
    module = sys.modules.get("coverage")
    return sys.gettrace() is not None or (module is not None and module.Coverage.current() is not None)


def _stop(measuring: "Coverage") -> set[Hashable]:
    """Stop measuring, and return each step from one line to another that was taken."""
    with warnings.catch_warnings(action="ignore"):
        measuring.stop()
        data = measuring.get_data()
        arcs: set[Hashable] = {hash((file, arc)) for file in data.measured_files() for arc in data.arcs(file) or ()}
        data.erase()
    return arcs or {object()}  # If the project's files were not found, nothing is known to repeat.


def _choices_of(item: pytest.Item) -> set[Hashable]:
    """Return the parameters of a case that are no numbers or shapes. A dtype, say, changes what a GPU does."""
    callspec = item.callspec  # type: ignore[attr-defined]
    return {(name, _identity(value)) for name, value in callspec.params.items() if not _is_size(value)}


def _identity(value: object) -> Hashable:
    """Return what tells one choice from another. Tensors and arrays differ only by their kind."""
    if hasattr(type(value), "dtype") and hasattr(type(value), "ndim"):
        return type(value), str(value.dtype), value.ndim  # type: ignore[attr-defined]
    return value if type(value) in (str, bool) else id(value)


def _is_size(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_size, value))
    return type(value) in (int, float)
