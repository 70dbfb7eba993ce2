"""Random generators on simulated GPUs.

A GPU draws from the CPU's stream for as long as the two are seeded together, so that a program computes the same
numbers on either. Once the program seeds or restores a GPU by itself, that GPU has a stream of its own.
"""

import sys
from typing import Any

import torch
from torch import Tensor

from devtypes._core import codes
from devtypes._runtime.base import internals
from devtypes._runtime.base.errors import refusal
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus, requests
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.device.randomness import place_of
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import CPU, Cause, Placement, mark, placement_of, real

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_Real: Any = internals.Generator
_refuse_offset = refusal("code that uses the offset of a Philox generator")


class _Meta(type(_Real)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _Real) if cls is Generator else type.__instancecheck__(cls, value)


class Generator(_Real, metaclass=_Meta):  # type: ignore[misc]
    """`torch.Generator` during a simulation: a CPU generator that knows the device that it stands for."""

    def __new__(cls, device: Any = "cpu") -> Any:
        asked = requests.parse(device)
        is_simulated = gpus.simulated is not None and asked.type == "cuda"
        if gpus.simulated is None and cls is Generator:
            return _Real(device)
        generator = super().__new__(cls, CPU if is_simulated else asked)
        mark(generator, Placement(asked if is_simulated else real(asked), is_simulated, Cause.CHOSEN))
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass

    @property
    def device(self) -> torch.device:
        return place_of(self).device

    def set_state(self, state: Tensor) -> Any:
        return super().set_state(_on_host(state))

    def get_offset(self) -> Any:
        return _refuse_offset() if place_of(self).simulated else super().get_offset()

    def set_offset(self, offset: int) -> Any:
        return _refuse_offset() if place_of(self).simulated else super().set_offset(offset)

    def clone_state(self) -> "Generator":
        copy = Generator(self.device)
        copy.set_state(self.get_state())
        return copy

    def __reduce__(self) -> Any:
        return (_restored, (self.device, self.get_state())) if place_of(self).simulated else _Real.__reduce__(self)


def _on_host(state: Any) -> Any:
    if isinstance(state, Tensor) and placement_of(state).simulated:
        error = TypeError("RNG state must be a torch.ByteTensor")
        faults.fail(
            error, [Party.of("the state", state)], "call .cpu() on it; map_location moves it too", codes.HOST_ONLY
        )
    return state


def _restored(device: torch.device, state: Tensor) -> Any:
    return Generator(device).set_state(state)


class _DefaultGenerator(Generator):
    """The generator that a GPU uses when it is given none."""

    is_own = False
    """Whether it has parted from the CPU's stream."""

    def _compare_with_cpu(self, together: bool = False) -> Any:
        with internals.unwatched():
            self.is_own = not together and not _Real.get_state(self).equal(torch.default_generator.get_state())
        if gpus.simulated is not None:
            gpus.simulated.be_careful(self, needed=self.is_own)
        return self

    def manual_seed(self, seed: int) -> Any:
        super().manual_seed(seed)
        # torch.manual_seed seeds the GPUs first, so the CPU's state cannot tell yet.
        frame: Any = sys._getframe(1)
        while frame is not None and str(frame.f_globals.get("__name__")).startswith("torch.cuda"):
            frame = frame.f_back
        together = frame is not None and frame.f_globals.get("__name__") == "torch.random"
        if together and gpus.simulated is not None:
            gpus.simulated.seeded = Placement(CPU, False, Cause.DEFAULT)
        return self._compare_with_cpu(together)

    def seed(self) -> int:
        seed: int = super().seed()
        self._compare_with_cpu()
        return seed

    def set_state(self, state: Tensor) -> Any:
        super().set_state(state)
        return self._compare_with_cpu()

    def get_state(self) -> Tensor:
        state: Tensor = super().get_state() if self.is_own else torch.default_generator.get_state()
        return state

    def initial_seed(self) -> int:
        seed: int = super().initial_seed() if self.is_own else torch.default_generator.initial_seed()
        return seed


def install(patches: Patches, simulated: Gpus) -> None:
    patches.replace("torch.Generator", Generator)
    for name in ("torch.set_rng_state", "torch.random.set_rng_state"):
        patches.around(name, lambda original, new_state: original(_on_host(new_state)))
    patches.replace("torch.cuda.default_generators", tuple(map(_DefaultGenerator, simulated.devices)))
