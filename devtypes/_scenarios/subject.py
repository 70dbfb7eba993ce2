"""The subject of a scenario: one call into the project, with the means to put its values on a device."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch

from devtypes._rules.guesses import Guess


@dataclass(eq=False, kw_only=True)
class Subject(ABC):
    """A callable of the project's and its arguments, just before the call.

    A scenario decides where the values go, and the subject knows how to put them there. There are two sources of
    subjects: `lifting` intercepts the calls that tests make, and `probing` makes calls up.
    """

    name: str
    """The qualified name of what is called, such as "Encoder.forward"."""
    file: str
    line: int
    owner: Any = None
    """The object whose method is called, if there is one."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """The arguments by name. Those that the probe makes up are here once they have been placed."""
    is_constructor: bool = False
    """Whether the call builds a module, or another object that keeps a device."""
    has_tensors: bool = True
    """Whether the arguments or the owner hold a tensor or a module."""
    asks_for_cpu: bool = False
    """Whether the caller has chosen the CPU, as with `device="cpu"` or `use_cuda=False`."""
    doubts: tuple[Guess, ...] = ()
    """The guesses by which this code is meant for the CPU. A failure in it is then only a `possible` finding."""
    is_on_gpu: bool = False
    """Whether anything has been put on a GPU for this call."""
    undo: ExitStack = field(default_factory=ExitStack)
    """What to undo when the call ends."""

    @abstractmethod
    def move_owner(self, device: torch.device) -> None:
        """Move the owner as its user would with `.to(device)`, which leaves its plain attributes behind."""

    @abstractmethod
    def place_arguments(self, device: torch.device) -> None:
        """Put every tensor and module among the arguments on the device."""

    @abstractmethod
    def build_for(self, device: torch.device) -> None:
        """Give a constructor the arguments of a user who will move the new object to the device afterwards."""

    @abstractmethod
    def stay_on_cpu(self, reason: str) -> None:
        """Leave the call on the CPU. The summary gives the reason, unless it is empty."""
