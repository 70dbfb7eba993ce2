"""Works out what the conditions on the current path, such as `if x.is_cuda`, imply about devices."""

from devtypes._static.domain.devices import AUTO, CALLER, CHOSEN, AbstractDevice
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


def identity(device: AbstractDevice) -> AbstractDevice:
    """Return the key under which the outcomes of tests on `device`, such as `x.is_cuda`, are stored.

    The caller's choices are assumed to agree, so they share one.
    """
    return CALLER if device.kind in ("chosen", "own") else device


def on_cpu(state: State, place: Place | None) -> Truth:
    """Return whether a device is the CPU: True, False, or a test if that is not known on this path."""
    if place is None:
        return Test(tick(), about_device=True, gpu=False)
    if place.device.kind in ("cpu", "fixed"):
        return place.device.kind == "cpu"
    if place.device.kind == "auto":
        return settled(state, negation(GPU_AVAILABLE))
    return settled(state, Test(("cpu", identity(place.device)), about_device=True, gpu=False))


def uses_gpu(ordinal: int) -> Test:
    """Return the symbolic condition "the caller chose GPU number `ordinal`", which a test like `rank == 0` implies."""
    return Test(("ordinal", ordinal))


def _is_unread_guard(test: Test) -> bool:
    """Return whether a branch depends on a comparison of devices that the analysis cannot interpret."""
    return test.about_device and test.gpu is None and any(type(side.key) is int for side in (test, negation(test)))


def is_callers_choice(state: State, named: AbstractDevice) -> bool:
    """Return whether an enclosing test may show that the hard-coded device `named` equals the caller's device."""
    return bool(state.known(("same", frozenset((CALLER, named))))) or any(map(_is_unread_guard, state.tests))


def known_to_agree(state: State, one: AbstractDevice, other: AbstractDevice) -> bool:
    """Return whether the tests on this path rule out that two devices differ, or that a GPU is in use at all."""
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
