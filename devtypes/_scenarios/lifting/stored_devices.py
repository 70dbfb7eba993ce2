"""Swaps stored devices such as `self.device`: a GPU while the project's code runs, and the CPU while the test does."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from devtypes._rules import guesses
from devtypes._scenarios.device_arguments import is_cpu, replacements

# These stand for a GPU between two lifted calls. They equal the CPU, and are told from it by their identity.
_DEVICE, _NAME = torch.device("cpu"), "".join(["c", "pu"])
_LONGEST_WITH_DEVICE = 16


class Stored(NamedTuple):
    """A device, a string that names one, or a flag that chooses one, in an attribute or under a key."""

    owner: Any
    table: dict[Any, Any]
    key: Any

    @property
    def value(self) -> Any:
        """The current value of the attribute or the key."""
        return self.table.get(self.key)

    @property
    def is_compute_device(self) -> bool:
        """Whether the name of the attribute or key says that its object computes on this device."""
        return type(self.key) is str and guesses.names_device_attribute(self.key)


def is_cpu_choice(stored: Stored) -> bool:
    """Return whether a stored value says that its object was set up to compute on the CPU."""
    return stored.is_compute_device and is_cpu(stored.value) and not _stands_for_gpu(stored.value)


def choose(devices: Iterable[Stored], gpu: torch.device) -> None:
    """Write the GPU into each stored device that chooses the CPU to compute on, or that `take_away` has reset."""
    for stored in devices:
        if _stands_for_gpu(stored.value) or is_cpu_choice(stored):
            stored.table[stored.key] = gpu if isinstance(stored.value, torch.device) else str(gpu)


def put_back(devices: Iterable[Stored], gpu: torch.device) -> None:
    """Write the GPU back into the stored devices that `take_away` has reset. A CPU that the code chose stays."""
    choose((stored for stored in devices if _stands_for_gpu(stored.value)), gpu)


def take_away(devices: Iterable[Stored]) -> None:
    """Replace each GPU among the stored devices with the CPU, in a form that `put_back` can recognise."""
    for stored in devices:
        if _is_gpu(stored.value):
            stored.table[stored.key] = _DEVICE if isinstance(stored.value, torch.device) else _NAME


def turn_flags_on(flags: Iterable[Stored], gpu: torch.device) -> None:
    """Set flags such as `use_cuda` and `accelerator` for the GPU."""
    for stored in flags:
        stored.table.update(replacements({stored.key: stored.value}, gpu, is_own_choice=True))


def with_cpu_for_gpu(result: Any) -> Any:
    """Return a device, or a tuple or a list that has some, with the CPU in place of each GPU."""
    if type(result) is torch.device:
        return _DEVICE if _is_gpu(result) else result
    if type(result) in (tuple, list) and any(type(item) is torch.device for item in result[:_LONGEST_WITH_DEVICE]):
        return type(result)(map(with_cpu_for_gpu, result))
    return result


def _stands_for_gpu(value: object) -> bool:
    return value is _DEVICE or value is _NAME


def _is_gpu(value: object) -> bool:
    kind = value.type if isinstance(value, torch.device) else str(value).partition(":")[0]
    return kind in ("cuda", "mps")
