"""What the whole process knows about the watched run."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from devtypes._runtime.base.errors import SimulationWarning

if TYPE_CHECKING:
    from devtypes._runtime.backends.cuda.memory import Ledger
    from devtypes._runtime.device.gpus import Gpus
    from devtypes._runtime.events.tally import Tally
    from devtypes._runtime.tracking.placement import Placement


class Run:
    __slots__ = ("active", "asked", "careful", "gpus", "key", "ledger", "packages", "said", "stubs", "tally")

    def __init__(self) -> None:
        self.active = False
        self.key = "_devtypes"
        """The attribute that holds a storage's placement. Changing it forgets every placement at once."""
        self.gpus: Gpus | None = None
        """The simulated GPUs, if there are any."""
        self.careful: set[object] = set()
        """The reasons for which GPU operations must all take the slow path, such as a watch for syncs."""
        self.asked: dict[int, Placement] = {}
        """For each device object that `.device` has returned, by its id, the last tensor to be asked."""
        self.ledger: Ledger | None = None
        self.tally: Tally | None = None
        self.stubs: tuple[Path, ...] = ()
        self.packages: tuple[str, ...] = ()
        """Packages that are the user's own code, wherever they are installed."""
        self.said: set[str] = set()

    def say_once(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            warnings.warn(message, SimulationWarning, stacklevel=2)


run = Run()
