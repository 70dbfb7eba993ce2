"""Finds the cases of a parametrized test that reach nothing new, so that they need not be replayed.

It measures with coverage.py, under which tests commonly run anyway. Only the cases of one function are compared, since
two tests that run the same lines can still send different tensors through them.
"""

import linecache
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from coverage import Coverage

_FEWEST_CASES = 4
_LEAST_SECONDS = 0.01
"""A quicker case costs less to replay than to measure."""
_CHOICE_IN_LINE = re.compile(r"\bif\b.*\belse\b")
_TENSOR_WORK = re.compile(r"torch\.|device|cuda|cpu|numpy|np\.|\.to\(")


class Repeats:
    """The plugin that sets `devtypes_is_repeat` on the report of a parametrized case that reaches no new branch.

    xdist sends that on to its controller.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        """Measure coverage only in the project's files, which `patterns` match."""
        self._patterns = list(patterns)
        self._coverage: Coverage | None = None
        self._cases: Counter[str] = Counter()
        self._reached: dict[Hashable, set[Hashable]] = defaultdict(set)
        """For each value of a parameter, the branches that the running function's cases have taken with it."""
        self._function = ""
        self._is_measuring = False
        self._seconds = 0.0

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._cases.update(_function_of(item) for item in session.items if hasattr(item, "callspec"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Start measuring a parametrized case's coverage before its fixtures, which may build the model."""
        if (function := _function_of(item)) != self._function:
            self._function = function
            self._reached.clear()  # Memory must not grow with the suite, and a function's cases come together.
        self._seconds = 0.0
        if self._cases[function] >= _FEWEST_CASES and is_lifted(item):
            with self._never_failing():
                if not _is_traced():
                    from coverage import Coverage

                    self._coverage = self._coverage or Coverage(
                        None, branch=True, config_file=False, include=self._patterns
                    )
                    self._coverage.start()
                    self._is_measuring = True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        """Stop measuring after the teardown, when the test's patches are undone, and mark a case that adds nothing."""
        report = yield
        self._seconds += call.duration
        if self._is_measuring and (call.when == "teardown" or not report.passed):
            self._is_measuring = False
            with self._never_failing():
                assert self._coverage is not None
                reached, has_hidden_branch = _stop(self._coverage)
                if report.passed:
                    report.devtypes_is_repeat = self._is_repeat(reached, _choices_of(item, has_hidden_branch))
            if self._seconds < _LEAST_SECONDS:
                self._cases.pop(self._function, None)
        return report

    def _is_repeat(self, reached: set[Hashable], choices: set[Hashable]) -> bool:
        known = [self._reached[choice] for choice in choices or [None]]
        is_repeat = all(reached <= branches for branches in known)
        for branches in known:
            branches |= reached
        return is_repeat

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        """Give up measuring, so that all cases are replayed, if the project has patched what coverage.py needs."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception:
            self._cases.clear()


def is_lifted(item: pytest.Item) -> bool:
    """Return False if a marker leaves a test out of the replay."""
    wishes = (marker.kwargs["lift"] for marker in item.iter_markers("devtypes") if "lift" in marker.kwargs)
    return bool(next(wishes, True))


def _function_of(item: pytest.Item) -> str:
    return item.nodeid.partition("[")[0]


def _is_traced() -> bool:
    """Return whether a debugger or the user's own coverage is at work, which a second tracer would disturb."""
    module = sys.modules.get("coverage")
    return sys.gettrace() is not None or (module is not None and module.Coverage.current() is not None)


def _stop(measuring: "Coverage") -> tuple[set[Hashable], bool]:
    """Stop coverage. Return the jumps between lines that ran, and whether one line had two ways to make a tensor."""
    measuring.stop()
    data = measuring.get_data()
    arcs = [(file, arc) for file in data.measured_files() for arc in data.arcs(file) or ()]
    data.erase()
    lines = (linecache.getline(file, end) for file, (_, end) in arcs)
    has_hidden_branch = any(_CHOICE_IN_LINE.search(line) and _TENSOR_WORK.search(line) for line in lines)
    # If the project's files were not found, nothing is known to repeat.
    return {*map(hash, arcs)} or {object()}, has_hidden_branch


def _choices_of(item: pytest.Item, with_sizes: bool) -> set[Hashable]:
    """Return a case's parameters, less numbers and shapes unless asked for. A dtype, say, changes what a GPU does."""
    parameters = item.callspec.params.items()  # type: ignore[attr-defined]
    sizes: set[Hashable] = {(name, repr(value)) for name, value in parameters if with_sizes and _is_size(value)}
    return sizes | {(name, _identity(value)) for name, value in parameters if not _is_size(value)}


def _identity(value: object) -> Hashable:
    """Return a key by which to compare a test parameter's values. Tensors and arrays differ only by their kind."""
    if hasattr(type(value), "dtype") and hasattr(type(value), "ndim"):
        return id(type(value)), str(value.dtype), value.ndim  # type: ignore[attr-defined]
    return value if type(value) in (str, bool) else id(value)


def _is_size(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_size, value))
    return type(value) in (int, float)
