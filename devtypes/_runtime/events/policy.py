"""Holds the settings and the shared state of the current run."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from devtypes._runtime.base.errors import SimulationWarning
from devtypes._runtime.events.tally import Tally

if TYPE_CHECKING:  # This module is imported before torch is.
    from devtypes._runtime.blame.context import Evidence


class Policy:
    """The settings and the shared state of one run."""

    __slots__ = ("_said", "careful", "default_gpu", "evidence", "say", "tally", "watches_new_threads")

    def __init__(self, default_gpu: int = 0) -> None:
        self.default_gpu = default_gpu
        """The GPU that is current until the program chooses another."""
        self.evidence: Evidence | None = None
        self.careful: set[object] = set()
        """The reasons for which GPU operations must all take the slow path, such as a watch for syncs."""
        self.tally: Tally | None = None
        self.watches_new_threads = True
        self.say: Callable[[str, type[Warning]], None] = functools.partial(warnings.warn, stacklevel=3)
        self._said: set[str] = set()

    def say_once(self, message: str) -> None:
        """Issue `message`, saying that part of the program runs unchecked, as a `SimulationWarning` once per run."""
        self.warn_once(message, SimulationWarning)

    def warn_once(self, message: str, category: type[Warning] = UserWarning) -> None:
        """Issue a warning, unless this run has issued the same one."""
        if message not in self._said:
            self._said.add(message)
            self.say(message, category)


current = Policy()
