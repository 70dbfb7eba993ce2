"""Simulates the random number generators of GPUs.

A GPU draws from the CPU's stream for as long as the two are seeded together, so that a program computes the same
numbers on either. Once the program seeds or restores a GPU by itself, that GPU has a stream of its own.
"""

import hashlib
import sys
from collections import OrderedDict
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
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import CPU, PlacedBy, Placement, holder, mark, placement_of, real

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_Real: Any = internals.Generator
_refuse_offset = refusal("code that uses the offset of a Philox generator")
_FORWARDING_MODULES = ("torch.cuda", "torch.mps", "devtypes.")
_WORD = 8
_MAX_STATES = 256
_states: OrderedDict[bytes, Tensor] = OrderedDict()
"""The full CPU states of the latest shortened states, for a program that copies one and so loses its attribute."""


def _digest(state: Tensor) -> bytes:
    return hashlib.blake2b(bytes(state.tolist()), digest_size=_WORD).digest()


def _to_gpu_state(state: Tensor, seed: int, size: int) -> Tensor:
    """Convert a CPU generator state to a `size`-byte GPU state that can be converted back.

    A GPU's state has a few bytes and the CPU's has thousands, so the result is a digest that carries the whole.
    """
    with internals.unwatched():
        key = (seed.to_bytes(_WORD, "little") + _digest(state)).ljust(size, b"\0")
        short = torch.tensor(list(key), dtype=torch.uint8, device=CPU)
    mark(holder(short), Placement(CPU, False, PlacedBy.HOST))
    vars(short)["host_state"] = _states[key] = state
    _states.move_to_end(key)
    if len(_states) > _MAX_STATES:
        _states.popitem(last=False)
    return short


def _to_cpu_state(short: Tensor) -> Tensor:
    """Convert a GPU generator state back to a full CPU state.

    A state that a real GPU saved gives a stream that depends on all of its bytes.
    """
    with internals.unwatched():
        key = bytes(short.tolist())
        state: Tensor | None = vars(short).get("host_state", _states.get(key))
        if state is not None:
            return state.clone()
        if _digest(host := torch.default_generator.get_state()) == key[_WORD : 2 * _WORD]:
            return host  # It was saved with the CPU's, which has been restored already.
        seed = int.from_bytes(_digest(short))
        made_up: Tensor = _Real().manual_seed(seed).get_state()
        made_up[:_WORD] = short[:_WORD]  # What `initial_seed` answers.
        return made_up


class _Meta(type(_Real)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _Real) if cls is Generator else type.__instancecheck__(cls, value)


class Generator(_Real, metaclass=_Meta):  # type: ignore[misc]
    """Replaces `torch.Generator` during a simulation: a CPU generator that reports the device it was created for."""

    __module__ = "torch"

    def __new__(cls, device: Any = None) -> Any:
        device, cause = ("cpu", PlacedBy.DEFAULT) if device is None else (device, PlacedBy.CHOSEN)
        if gpus.simulated is None and cls is Generator:
            return _Real(device)
        asked, is_simulated = requests.parse(device), requests.names_gpu(device)
        if is_simulated and not requests.is_simulated(asked):
            asked = requests.destination(asked).device
        generator = super().__new__(cls, CPU if is_simulated else asked)
        mark(generator, Placement(asked if is_simulated else real(asked), is_simulated, cause))
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass

    @property
    def device(self) -> torch.device:
        return place_of(self).device

    def _state_size(self) -> int | None:
        return gpus.simulated.kind.generator_state if gpus.simulated and place_of(self).simulated else None

    def _cpu_state(self) -> Tensor:
        state: Tensor = super().get_state()
        return state

    def get_state(self) -> Tensor:
        size = self._state_size()
        return self._cpu_state() if size is None else _to_gpu_state(self._cpu_state(), self.initial_seed(), size)

    def set_state(self, state: Tensor) -> Any:
        size, state = self._state_size(), _require_cpu_state(state)
        if size is not None and isinstance(state, Tensor) and state.dtype is torch.uint8:
            if state.numel() in (size, size // 2):  # CUDA takes a seed without an offset too.
                state = _to_cpu_state(state)
            else:
                advice = "give a GPU's generator the state of a GPU's generator; the CPU's is of another kind"
                faults.fail(RuntimeError("RNG state is wrong size"), (), advice)
        return super().set_state(state)

    def get_offset(self) -> Any:
        return _refuse_offset() if place_of(self).simulated else super().get_offset()

    def set_offset(self, offset: int) -> Any:
        return _refuse_offset() if place_of(self).simulated else super().set_offset(offset)

    def clone_state(self) -> Any:
        return _Real.set_state(Generator(self.device), self._cpu_state())

    def __reduce__(self) -> Any:
        """Return pickle data that names only torch's classes, so that a checkpoint loads without devtypes."""
        if self._state_size() is None:
            return _Real, *_Real.__reduce__(self)[1:]
        return Generator, (self.device,), (self.initial_seed(), None, self.get_state())

    def __setstate__(self, state: tuple[int, int | None, Tensor]) -> None:
        self.set_state(state[-1])


def _require_cpu_state(state: Any) -> Any:
    if isinstance(state, Tensor) and placement_of(state).simulated:
        error = TypeError("RNG state must be a torch.ByteTensor")
        faults.fail(
            error,
            [FaultOperand.of("the state", state)],
            "call .cpu() on it; map_location moves it too",
            codes.HOST_ONLY,
        )
    return state


class _DefaultGenerator(Generator):
    """The random generator that a simulated GPU uses when an operation is given none."""

    is_own = False
    """Whether it has its own random stream, and no longer follows the CPU's."""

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
        while frame is not None and str(frame.f_globals.get("__name__")).startswith(_FORWARDING_MODULES):
            frame = frame.f_back
        together = frame is not None and frame.f_globals.get("__name__") == "torch.random"
        if together and gpus.simulated is not None:
            gpus.simulated.seeded = Placement(CPU, False, PlacedBy.DEFAULT)
        return self._compare_with_cpu(together)

    def seed(self) -> int:
        seed: int = super().seed()
        self._compare_with_cpu()
        return seed

    def set_state(self, state: Tensor) -> Any:
        super().set_state(state)
        return self._compare_with_cpu()

    def _cpu_state(self) -> Tensor:
        return super()._cpu_state() if self.is_own else torch.default_generator.get_state()

    def initial_seed(self) -> int:
        seed: int = super().initial_seed() if self.is_own else torch.default_generator.initial_seed()
        return seed


def install(patches: Patches, simulated: Gpus) -> None:
    patches.replace("torch.Generator", Generator)
    for name in ("torch.set_rng_state", "torch.random.set_rng_state"):
        patches.around(name, lambda original, new_state: original(_require_cpu_state(new_state)))
    simulated.generators = tuple(map(_DefaultGenerator, simulated.devices))
