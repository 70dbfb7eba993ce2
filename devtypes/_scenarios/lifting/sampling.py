"""Chooses which of a test's repeated calls to lift, so that a gradient check or a training loop stays quick."""

from collections import Counter
from collections.abc import Hashable
from types import CodeType
from typing import Any

from torch import Tensor

from devtypes._runtime.tracking.objects import stored

_ALWAYS_LIFTED = 8
_THEN_EVERY = 37
"""A prime, so that the lifted calls keep out of step with a loop's own period."""
_OPTION_TYPES = frozenset({str, bool, type(None)})


class Sampler:
    """Counts the calls of one test. Two count as the same if nothing but numbers and sizes tells them apart."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()

    def forget(self) -> None:
        """Start counting anew, for the next test."""
        self._counts.clear()

    def takes(self, code: CodeType, variables: dict[str, Any]) -> bool:
        """Count a call, and return whether to lift it."""
        attributes = stored(variables["self"]).values() if "self" in variables else ()
        options = [value for value in attributes if type(value) in _OPTION_TYPES]
        key = id(code), *map(_signature, variables.values()), *options
        count = self._counts[key] = self._counts[key] + 1
        return count <= _ALWAYS_LIFTED or count % _THEN_EVERY == 0


def _signature(value: Any) -> Hashable:
    """Return what tells this argument from others that may take the code another way."""
    kind = type(value)
    if kind is Tensor:
        return value.ndim, value.dtype, value.requires_grad
    return value if kind in _OPTION_TYPES else id(kind)
