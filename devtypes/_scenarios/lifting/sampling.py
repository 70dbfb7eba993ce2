"""Chooses which of a test's repeated calls run on the GPU, so that a gradient check or a training loop stays quick.

A call that is left out still tells which branches it takes. If one of them is new, the test runs again with that call.
"""

from collections import Counter
from collections.abc import Hashable
from types import CodeType
from typing import Any

from torch import Tensor

_ALWAYS_LIFTED = 4
_THEN_EVERY = 37
"""A prime, so that the lifted calls keep out of step with a loop's own period."""
_OPTION_TYPES = frozenset({str, bool, type(None)})
_MOST_ATTRIBUTES = 200
_CALLS_AFTER_GOAL = 50
"""A tensor that a new branch has made may only fail in a later call."""


class GoalReached(BaseException):
    """Ends a run of a test that has taken all the branches for which it was started."""


class Goal:
    """The branches for which a test runs once more, in another scenario. A long test ends soon after taking them."""

    def __init__(self, branches: set[int]) -> None:
        self._branches, self._calls_left = branches, _CALLS_AFTER_GOAL

    def count_call(self, taken: set[int]) -> None:
        """Count a call that is about to start, given the branches that the test has taken so far."""
        if self._calls_left < _CALLS_AFTER_GOAL or self._branches <= taken:
            self._calls_left -= 1

    @property
    def is_reached(self) -> bool:
        """Whether the test can end."""
        return self._calls_left <= 0


class Sampler:
    """Chooses which repeated calls of one test run go to the GPU.

    Two calls count as the same if nothing but numbers and sizes tells them apart.
    """

    def __init__(self, branches_on_gpu: set[int], forced: frozenset[int] = frozenset()) -> None:
        """Start counting. `branches_on_gpu` outlasts the run, and `forced` numbers the calls that must run on a GPU."""
        self.missed: set[int] = set()
        """The numbers of the calls that were left out, and took a branch that has not run on a GPU."""
        self._branches_on_gpu, self._forced = branches_on_gpu, forced
        self._missed_branches: set[int] = set()
        self._counts: Counter[Hashable] = Counter()
        self._on_gpu: set[Hashable] = set()
        self._number = 0
        self._key: Hashable = None

    def takes(self, code: CodeType, variables: dict[str, Any]) -> bool:
        """Count a call, and return whether to run it on the GPU."""
        owner = variables.get("self")
        attributes = object.__getattribute__(owner, "__dict__") if type(owner).__dictoffset__ else {}
        options = [value for value in attributes.values() if type(value) in _OPTION_TYPES][:_MOST_ATTRIBUTES]
        key = self._key = id(code), *map(_signature, variables.values()), *options
        count = self._counts[key] = self._counts[key] + 1
        self._number += 1
        return count <= _ALWAYS_LIFTED or count % _THEN_EVERY == 0 or self._number in self._forced

    def note_lifted(self, branches: set[int]) -> None:
        """Note the branches that the latest call took on a GPU."""
        self._on_gpu.add(self._key)
        self._branches_on_gpu |= branches

    def note_left_out(self, branches: set[int]) -> None:
        """Note the branches that the latest call took while it was left on the CPU."""
        if self._key in self._on_gpu and branches - self._branches_on_gpu - self._missed_branches:
            self._missed_branches |= branches
            self.missed.add(self._number)

    def has_missed_a_branch(self) -> bool:
        """Return whether a call that was left on the CPU took a branch that no call has taken on the GPU."""
        return not self._missed_branches <= self._branches_on_gpu


def _signature(value: Any) -> Hashable:
    """Return a key for an argument that ignores numbers and sizes, but keeps what may choose another branch."""
    kind = type(value)
    if kind is Tensor:
        return value.ndim, value.dtype, value.requires_grad
    return value if kind in _OPTION_TYPES else id(kind)
