"""Going into data that may be nested to any depth, or may contain itself, on a stack of bounded size.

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
"""What lies deeper is put off until the stack has unwound."""
_LONGEST_PATH = 200


def descend(check: Check, node: object, value: Any, path: str, call: Bindings) -> Violation | None:
    """Run `check`, which belongs to `node`, on a value that it has not met yet."""
    if is_compiling():  # Dynamo would recompile for each new id.
        return check(value, path, call)
    if call.descent is not None:
        descent: Descent = call.descent
        return descent.enter(check, node, value, path, call)
    call.descent = descent = Descent()
    try:
        return descent.enter(check, node, value, path, call) or descent.finish(call)
    finally:
        call.descent = None


class Descent:
    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], object] = {}
        self._put_off: list[tuple[Check, Any, str, Axes]] = []
        self._room = _LEVELS
        self._is_glancing = False

    def enter(self, check: Check, node: object, value: Any, path: str, call: Bindings) -> Violation | None:
        if (key := (id(node), id(value))) in self._seen or (self._is_glancing and not self._room):
            return None
        self._seen[key] = value  # Holding it keeps its id from being used again.
        if self._room:
            self._room -= 1
            violation = check(value, path, call)
            self._room += 1
            return violation
        # A union above must hear now if the value is of another kind altogether.
        if (violation := self._glance(check, value, path, call, levels=0)) is None:
            if len(path) > _LONGEST_PATH:  # Or the paths of a chain would take the square of its length.
                path = f"{path[: _LONGEST_PATH // 4]}...{path[-_LONGEST_PATH // 4 :]}"
            self._put_off.append((check, value, path, call.axes))
        return violation

    def finish(self, call: Bindings) -> Violation | None:
        axes, violation = call.axes, None
        while self._put_off and violation is None:
            check, value, path, call.axes = self._put_off.pop()
            violation = check(value, path, call)
        call.axes = axes
        return violation

    def mark(self) -> tuple[int, int]:
        return len(self._seen), len(self._put_off)

    def take_back(self, mark: tuple[int, int]) -> None:
        """Forget what was met since `mark`, in an arm of a union that has failed."""
        while len(self._seen) > mark[0]:
            self._seen.popitem()
        del self._put_off[mark[1] :]

    def commit(self, mark: tuple[int, int], rivals: Iterable[Check], value: Any, path: str, call: Bindings) -> None:
        """An arm of a union has passed so far. A fault in what it put off is one only if no other arm could serve."""
        if len(self._put_off) > mark[1] and any(self._glance(each, value, path, call, 2) is None for each in rivals):
            del self._put_off[mark[1] :]
            message = f"devtypes cannot check all of {path}: it is deeply nested, and fits several arms of a union"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _glance(self, check: Check, value: Any, path: str, call: Bindings, levels: int) -> Violation | None:
        """Check the top of a value, and leave no trace."""
        saved = (self._seen, self._room, self._is_glancing, call.devices, call.frameworks, call.axes)
        self._seen, self._room, self._is_glancing = {}, levels, True
        call.devices, call.frameworks = dict(call.devices), dict(call.frameworks)
        violation = check(value, path, call)
        self._seen, self._room, self._is_glancing, call.devices, call.frameworks, call.axes = saved
        return violation
