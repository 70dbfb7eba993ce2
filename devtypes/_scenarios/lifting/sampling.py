"""Spares a test most of the cost of a call that it repeats, as a gradient check or a training loop does."""

from collections import Counter
from collections.abc import Hashable
from types import CodeType
from typing import Any

from torch import Tensor

from devtypes._runtime.tracking.scopes import stored

_ALWAYS, _THEN_EVERY = 8, 37
"""The period is a prime, so that it keeps out of step with a loop's own."""
_OPTIONS = frozenset({str, bool, type(None)})


class Sampler:
    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()

    def forget(self) -> None:
        self._counts.clear()

    def takes(self, code: CodeType, variables: dict[str, Any]) -> bool:
        """Calls count as the same if nothing but numbers and sizes tells them apart."""
        options = (
            [each for each in stored(variables["self"]).values() if type(each) in _OPTIONS]
            if "self" in variables
            else ()
        )
        key = id(code), *map(_kind, variables.values()), *options
        count = self._counts[key] = self._counts[key] + 1
        return count <= _ALWAYS or count % _THEN_EVERY == 0


def _kind(value: Any) -> Hashable:
    kind = type(value)
    if kind is Tensor:
        return value.ndim, value.dtype, value.requires_grad
    return value if kind in _OPTIONS else id(kind)
