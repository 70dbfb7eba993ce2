"""Checks data that is nested to any depth, or that contains itself, on a stack of bounded size.

Raising the recursion limit would not do: once Dynamo has hooked the interpreter, every call takes C stack.
"""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from devtypes._frameworks.tracing import is_compiling
from devtypes._hints.bindings import Bindings
from devtypes._hints.shapes import Axes
from devtypes._hints.violations import Violation

Check = Callable[[Any, str, Bindings], Violation | None]

_LEVELS = 16
"""How many levels are checked by recursion. What lies deeper is deferred until the stack has unwound."""
_LONGEST_PATH = 200


def descend(check: Check, node: object, value: Any, path: str, call: Bindings) -> Violation | None:
    """Run `check` on a nested value, unless `node` has checked that value already, and return the violation, if any."""
    if is_compiling():  # Dynamo would recompile for each new id.
        return check(value, path, call)
    if call.walk is not None:
        walk: NestedWalk = call.walk
        return walk.enter(check, node, value, path, call)
    call.walk = walk = NestedWalk()
    try:
        return walk.enter(check, node, value, path, call) or walk.finish(call)
    finally:
        call.walk = None


class NestedWalk:
    """Tracks one walk through nested data: the values already checked, and those deferred because they lie too deep."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], object] = {}
        self._deferred: list[tuple[Check, Any, str, Axes]] = []
        self._levels_left = _LEVELS
        self._is_checking_top = False

    def enter(self, check: Check, node: object, value: Any, path: str, call: Bindings) -> Violation | None:
        if (key := (id(node), id(value))) in self._seen or (self._is_checking_top and not self._levels_left):
            return None
        self._seen[key] = value  # Holding it keeps its id from being used again.
        if self._levels_left:
            self._levels_left -= 1
            violation = check(value, path, call)
            self._levels_left += 1
            return violation
        # A union above must hear now if the value is of another kind altogether.
        if (violation := self._check_top(check, value, path, call, levels=0)) is None:
            if len(path) > _LONGEST_PATH:  # Or the paths of a chain would take the square of its length.
                path = f"{path[: _LONGEST_PATH // 4]}...{path[-_LONGEST_PATH // 4 :]}"
            self._deferred.append((check, value, path, call.axes))
        return violation

    def finish(self, call: Bindings) -> Violation | None:
        axes, violation = call.axes, None
        while self._deferred and violation is None:
            check, value, path, call.axes = self._deferred.pop()
            violation = check(value, path, call)
        call.axes = axes
        return violation

    def mark(self) -> tuple[int, int]:
        return len(self._seen), len(self._deferred)

    def roll_back(self, mark: tuple[int, int]) -> None:
        """Forget the values seen and deferred since `mark`, because that arm of a union has failed."""
        while len(self._seen) > mark[0]:
            self._seen.popitem()
        del self._deferred[mark[1] :]

    def commit(self, mark: tuple[int, int], rivals: Iterable[Check], value: Any, path: str, call: Bindings) -> None:
        """Accept a member of a union type for a nested value whose deepest parts have not been checked yet.

        If another member could also fit, those deferred checks are dropped with a warning, since their failure would
        prove nothing.
        """
        if len(self._deferred) > mark[1] and any(
            self._check_top(rival, value, path, call, 2) is None for rival in rivals
        ):
            del self._deferred[mark[1] :]
            message = f"devtypes cannot check all of {path}: it is deeply nested, and fits several arms of a union"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _check_top(self, check: Check, value: Any, path: str, call: Bindings, levels: int) -> Violation | None:
        """Check only the top `levels` of a value, and leave the bindings unchanged."""
        saved = (self._seen, self._levels_left, self._is_checking_top, call.devices, call.frameworks, call.axes)
        self._seen, self._levels_left, self._is_checking_top = {}, levels, True
        call.devices, call.frameworks = dict(call.devices), dict(call.frameworks)
        violation = check(value, path, call)
        self._seen, self._levels_left, self._is_checking_top, call.devices, call.frameworks, call.axes = saved
        return violation
