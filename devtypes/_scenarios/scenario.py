"""The interface of a scenario."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from devtypes._scenarios.subject import Subject


@dataclass(frozen=True)
class Scenario:
    """One way in which a GPU user uses code. It serves both tests and the probe, since it only sees subjects."""

    name: str
    description: str
    """What the user does, in one sentence."""
    arrange: Callable[[Subject, torch.device], None]
    """Prepares one call for a device. What must be undone after the call goes on the subject's `undo`."""
