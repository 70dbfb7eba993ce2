"""The scenario `moved-after-use`: call on one device, move with the object's own `.to()`, and call again."""

from devtypes._rules import guesses
from devtypes._rules.guesses import Guess
from devtypes._runtime.base import internals
from devtypes._runtime.events.faults import Fault
from devtypes._runtime.tracking.placement import CPU
from devtypes._scenarios.movers import can_be_moved, has_own_to
from devtypes._scenarios.scenario import Scenario, Use
from devtypes._scenarios.subject import Subject
from devtypes._scenarios.ways import moved

TO_GPU, TO_CPU, BEFORE_USE = range(3)
"""The variants. The last moves an unused object, to try a `.to()` that its class has written itself."""


def _arrange(subject: Subject, use: Use) -> None:
    subject.blames = "stale"
    if subject.is_constructor or subject.asks_for_cpu or not can_be_moved(subject.owner):
        moved.arrange(subject, use)
        return
    first, second = (use.device, CPU) if use.variant == TO_CPU else (CPU, use.device)
    if use.variant != BEFORE_USE and not subject.owner_was_used:
        if subject.traits.is_followed or not subject.traits.keeps_tensors:
            subject.move_owner(first)
            subject.place_arguments(first)
            return
        subject.rehearse(first)
    subject.move_after_use(second)
    subject.place_arguments(second)


def doubts_about(fault: Fault) -> tuple[Guess, ...]:
    """Return the guess that a tensor which a move left behind is an intermediate of one step, and no cache."""
    stale = (operand.tensor for operand in fault.operands if operand.place.root.stale is not None)
    with internals.unwatched():
        is_in_graph = any(tensor is not None and tensor.grad_fn is not None for tensor in stale)
    return (guesses.MOVED_MID_STEP,) if is_in_graph and guesses.MOVED_MID_STEP.is_on else ()


def _variants(subject: Subject) -> list[int]:
    if not subject.is_on_gpu or subject.is_constructor or not can_be_moved(subject.owner):
        return []
    variants = [TO_GPU, TO_CPU] if subject.traits.keeps_tensors else []
    return [*variants, BEFORE_USE] if has_own_to(type(subject.owner)) else variants


MOVED_AFTER_USE = Scenario("moved-after-use", _arrange, _variants, reports_errors=False)
