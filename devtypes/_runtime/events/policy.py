"""What one run listens for."""

import warnings

from devtypes._runtime.base.errors import SimulationWarning
from devtypes._runtime.events.tally import Tally


class Policy:
    __slots__ = ("_said", "careful", "tally")

    def __init__(self) -> None:
        self.careful: set[object] = set()
        """The reasons for which GPU operations must all take the slow path, such as a watch for syncs."""
        self.tally: Tally | None = None
        self._said: set[str] = set()

    def say_once(self, message: str) -> None:
        """Warn that part of the program runs unchecked."""
        if message not in self._said:
            self._said.add(message)
            warnings.warn(message, SimulationWarning, stacklevel=2)


current = Policy()
