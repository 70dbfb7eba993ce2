"""Decides which of two operands on different devices is the wrong one."""

from torch.nn import Parameter

from devtypes._runtime.blame.literals import spells_gpu
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import PlacedBy, Placement


def wrong_and_reference(
    first: FaultOperand, second: FaultOperand, *, default_gpu: int
) -> tuple[FaultOperand, FaultOperand]:
    """Return the operand that is more likely misplaced, and then the other. In a tie the second is wrong."""
    if _blame_priority(first, second.place.root, default_gpu) > _blame_priority(second, first.place.root, default_gpu):
        return first, second
    return second, first


def _blame_priority(operand: FaultOperand, other: Placement, default_gpu: int) -> tuple[bool, ...]:
    """Return a value that is greater for the likelier cause: a stale cache, a forced GPU, the CPU, the first GPU."""
    place = operand.place
    # A module moved by .cuda() and a tensor left behind is more likely than the reverse.
    is_forced = place.cause is PlacedBy.CURRENT_GPU and not isinstance(operand.tensor, Parameter)
    if default_gpu and place.on_gpu and other.on_gpu:
        is_forced = place.device.index == 0  # Then it is the literal "cuda:0" that is out of step.
    if not other.on_gpu:
        is_forced = is_forced and other.cause is PlacedBy.CHOSEN and (place.line is None or spells_gpu(place.line))
    return place.root.stale is not None, is_forced, not place.on_gpu, place.device.index == 0
