"""Keeps the state with which a test starts, so that it can start in the same way again."""

import random
import sys
from collections.abc import Callable
from functools import partial

import pytest
import torch


class Snapshot:
    """The random state of Python, torch and NumPy, and a doctest's globals, as they were when a test started."""

    def __init__(self, item: pytest.Item) -> None:
        self._example = getattr(item, "dtest", None)
        self._names = dict(self._example.globs) if self._example else {}
        self._is_current = True
        self._setters: list[Callable[[], object]] = [
            partial(random.setstate, random.getstate()),
            partial(torch.default_generator.set_state, torch.default_generator.get_state()),
        ]
        if (numpy_random := sys.modules.get("numpy.random")) is not None:
            self._setters.append(partial(numpy_random.set_state, numpy_random.get_state()))

    def restore(self) -> None:
        """Restore the saved random state and the doctest's globals, for another run of the test."""
        if not self._is_current:
            for setter in self._setters:
                setter()
            if self._example:
                self._example.globs = dict(self._names)
        self._is_current = False

    def forget_random_numbers(self) -> None:
        """Let the later runs draw other random numbers."""
        self._setters = []
