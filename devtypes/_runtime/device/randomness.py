"""Checks that a random operation's generator matches its device, and selects the random stream that it draws from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from devtypes._runtime.base import internals
from devtypes._runtime.base.mode import Args, Kwargs
from devtypes._runtime.device import gpus
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import PlacedBy, Placement, on_record

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_Real: Any = internals.Generator
_ADVICE = "make the generator where it is used, with torch.Generator(device=device), or draw on its device and move"


@contextmanager
def drawing_from(generator: Any) -> Iterator[None]:
    """Make the CPU's kernels draw from a GPU generator's own random stream during the block, if it has one."""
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
    return known or Placement(_Real.device.__get__(generator), False, PlacedBy.UNKNOWN)


def among(args: Args, kwargs: Kwargs) -> Any:
    """Return the random generator among a call's arguments, or None."""
    return next((arg for arg in (*args, *kwargs.values()) if isinstance(arg, _Real)), None)


def check(generator: Any, operand: FaultOperand) -> None:
    """Report a fault if a generator's device type differs from the operand's.

    The index is not compared (Generator.h check_generator).
    """
    if gpus.simulated is not None and isinstance(generator, _Real):
        wanted, found = operand.place.device.type, place_of(generator).device.type
        if wanted not in (found, "meta"):
            error = RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
            faults.fail(error, [FaultOperand("the generator", place_of(generator)), operand], _ADVICE)


def explain(error: Exception, generator: Any, operand: FaultOperand) -> None:
    if "device type for generator" in str(error):
        faults.explain(error, [FaultOperand("the generator", place_of(generator)), operand], _ADVICE)
