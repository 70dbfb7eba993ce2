"""Which generator a random operation may use, and which stream it draws from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from devtypes._runtime.base import internals
from devtypes._runtime.base.mode import Args, Kwargs
from devtypes._runtime.device import gpus
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import Cause, Placement, on_record

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_Real: Any = internals.Generator
_ADVICE = "make the generator where it is used, with torch.Generator(device=device), or draw on its device and move"


@contextmanager
def drawing_from(generator: Any) -> Iterator[None]:
    """Have the CPU's kernels draw from a GPU's own stream, if it has one."""
    if not generator.is_own:
        yield
        return
    host = torch.default_generator
    before = host.get_state()
    host.set_state(_Real.get_state(generator))
    try:
        yield
    finally:
        _Real.set_state(generator, host.get_state())
        host.set_state(before)


def place_of(generator: Any) -> Placement:
    known: Placement | None = on_record(generator)
    if generator is torch.default_generator and gpus.simulated is not None:
        known = gpus.simulated.seeded
    return known or Placement(_Real.device.__get__(generator), False, Cause.UNKNOWN)


def among(args: Args, kwargs: Kwargs) -> Any:
    return next((each for each in (*args, *kwargs.values()) if isinstance(each, _Real)), None)


def check(generator: Any, party: Party) -> None:
    """A generator must match the device's type; its index is not compared (Generator.h check_generator)."""
    if gpus.simulated is not None and isinstance(generator, _Real):
        wanted, found = party.place.device.type, place_of(generator).device.type
        if wanted not in (found, "meta"):
            error = RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
            faults.fail(error, [Party("the generator", place_of(generator)), party], _ADVICE)


def explain(error: Exception, generator: Any, party: Party) -> None:
    if "device type for generator" in str(error):
        faults.explain(error, [Party("the generator", place_of(generator)), party], _ADVICE)
