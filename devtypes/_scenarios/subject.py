"""Defines `Subject`: one call into the project, with the means for a scenario to put its values on a device."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from devtypes._rules.guesses import Guess


@dataclass
class Traits:
    """What a function was seen to do in its first run, which is in the scenario `moved`."""

    asks_for_gpus: bool = False
    """Whether it would have chosen a device: it asked for GPUs while it was shown none, or read "cpu" as its choice."""
    keeps_tensors: bool = False
    """Whether it stored a tensor in a plain attribute of its owner, where `.to()` does not look."""
    is_followed: bool = False
    """Whether its owner was called again afterwards."""
    saves: bool = False
    loads: bool = False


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
    inputs: tuple[str, ...] = ()
    """The names of the arguments that hold a tensor or a module, or are callbacks."""
    is_constructor: bool = False
    """Whether the call builds a module, or another object that keeps a device."""
    has_tensors: bool = True
    """Whether the arguments or the owner hold a tensor or a module."""
    takes_device: bool = False
    """Whether an argument can name any GPU, as `device` can and `use_cuda` cannot."""
    asks_for_cpu: bool = False
    """Whether the caller has chosen the CPU, as with `device="cpu"` or `use_cuda=False`."""
    owner_was_told: bool = False
    """Whether `name_device` was called for the owner's constructor."""
    owner_was_used: bool = False
    """Whether an earlier call in this run has stored a tensor in the owner."""
    traits: Traits = field(default_factory=Traits)
    doubts: tuple[Guess, ...] = ()
    """The guesses by which this code is meant for the CPU. A failure in it is then only a `possible` finding."""

    # A scenario, or the runner, sets these.
    left_on_cpu: frozenset[str] = frozenset()
    """The inputs that `place_arguments` is to leave alone."""
    blames: Literal["project", "stale", "inputs", "loads"] = "project"
    """Which faults count: those of the project's own tensors, only those of tensors that a move has left behind, those
    of the inputs in `left_on_cpu`, or only a failure to load."""
    was_told: bool = False
    """Whether `name_device` has passed it a device."""
    is_on_gpu: bool = False
    """Whether the call sees GPUs."""
    undo: ExitStack = field(default_factory=ExitStack)
    """What to undo when the call ends."""

    @abstractmethod
    def move_owner(self, device: torch.device) -> None:
        """Move the called object as its user would with `.to(device)`, which leaves its plain attributes behind."""

    @abstractmethod
    def place_arguments(self, device: torch.device) -> None:
        """Put every tensor and module among the arguments on the device."""

    @abstractmethod
    def build_for(self, device: torch.device) -> None:
        """Give a constructor the arguments of a user who will move the new object to the device afterwards."""

    @abstractmethod
    def stay_on_cpu(self, reason: str = "") -> None:
        """Leave the call on the CPU, with no GPU in sight. The summary gives the reason, if there is one."""

    @abstractmethod
    def name_device(self, device: torch.device, is_own_choice: bool = False) -> None:
        """Pass the device for each argument that names one.

        With `is_own_choice`, flags such as `use_cuda` are turned on too, and a device of None is left to the code.
        """

    @abstractmethod
    def rehearse(self, device: torch.device) -> None:
        """Make the same call once beforehand, on this device, and throw its result away."""

    @abstractmethod
    def move_after_use(self, device: torch.device) -> None:
        """Move the called object with its own `.to()`, and mark the tensors that this leaves behind as stale."""
