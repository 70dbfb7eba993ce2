"""What the tests on the present path tell about devices."""

from devtypes._static.domain.devices import AUTO, CALLER, CHOSEN, Device
from devtypes._static.domain.state import State, negation
from devtypes._static.domain.structures import Test, Value, tick
from devtypes._static.domain.values import FALSE, TRUE, Place

Truth = bool | Test
GPU_AVAILABLE = Test(("available",), about_device=True, gpu=True, stands_for=AUTO)
GPU_WANTED = Test(("wanted",), about_device=True, gpu=True, stands_for=CHOSEN)
"""Stands for every flag such as `use_cuda`."""


def as_value(outcome: Truth) -> Value:
    return outcome if isinstance(outcome, Test) else TRUE if outcome else FALSE


def negate(outcome: Truth) -> Truth:
    return negation(outcome) if isinstance(outcome, Test) else not outcome


def settled(state: State, test: Test) -> Truth:
    known = state.known(test.key)
    return test if known is None else known


def identity(device: Device) -> Device:
    """The key for facts about `device`. The caller's choices are assumed to agree, so they share one."""
    return CALLER if device.kind in ("chosen", "own") else device


def on_cpu(state: State, place: Place | None) -> Truth:
    """Whether a device is the CPU."""
    if place is None:
        return Test(tick(), about_device=True, gpu=False)
    if place.device.kind in ("cpu", "fixed"):
        return place.device.kind == "cpu"
    if place.device.kind == "auto":
        return settled(state, negation(GPU_AVAILABLE))
    return settled(state, Test(("cpu", identity(place.device)), about_device=True, gpu=False))


def uses_gpu(ordinal: int) -> Test:
    """Stands for every test such as `rank == 0`, which tells which GPU the caller chose."""
    return Test(("ordinal", ordinal))


def _is_unread_guard(test: Test) -> bool:
    """Whether a branch depends on a comparison of devices whose outcome the analysis cannot relate to its own."""
    return test.about_device and test.gpu is None and any(type(each.key) is int for each in (test, negation(test)))


def is_callers_choice(state: State, named: Device) -> bool:
    """Whether the path has asked about a device, so that a literal one only repeats the answer."""
    return bool(state.known(("same", frozenset((CALLER, named))))) or any(map(_is_unread_guard, state.tests))


def known_to_agree(state: State, one: Device, other: Device) -> bool:
    """Whether the tests on this path rule out that the two differ, or that a GPU is in use at all."""
    if not state.facts.slots:
        return False
    if state.known(GPU_AVAILABLE.key) is False or state.known(GPU_WANTED.key) is False:
        return True
    for named, free in ((one, other), (other, one)):
        if named.kind == "fixed" and free.is_free and state.known(uses_gpu(named.ordinal or 0).key):
            return True
    if any(map(_is_unread_guard, state.tests)):
        return True
    pair = frozenset((identity(one), identity(other)))
    return bool(state.known(("same", pair))) or any(state.known(("cpu", device)) for device in pair)
