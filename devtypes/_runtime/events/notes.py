"""Writes the note that is added to a device error: where each tensor got its device, and a likely fix."""

from collections.abc import Sequence

from torch.nn import Parameter

from devtypes._rules.likely_fixes import OriginKind, likely_fix
from devtypes._runtime.events.tally import current_rank
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import PlacedBy


def note_for(operands: Sequence[FaultOperand], fix: str) -> str:
    """Return the note to add to a device error: where each tensor got its device, and then the likely fix."""
    rank = current_rank()
    heading = "devtypes:" if rank is None else f"devtypes, on rank {rank}:"
    return "\n  ".join([heading, *(operand.origin() for operand in operands), f"likely fix: {fix}"])


def fix_for(wrong: FaultOperand, reference: FaultOperand) -> str:
    """Return advice on how to get the tensor `wrong` onto the device of the tensor `reference`."""
    kind, where = _kind_of_origin(wrong, reference), wrong.where()
    if kind == "moved copy" and wrong.moved_copy is not None and wrong.moved_copy.line is not None:
        where = f"at {frames.name_of(wrong.moved_copy.line)}"
    forced_where = reference.where() if reference.place.cause is PlacedBy.CURRENT_GPU else ""
    return likely_fix(kind, wrong.label, where, str(reference.place.device), forced_where)


def _kind_of_origin(wrong: FaultOperand, reference: FaultOperand) -> OriginKind:
    cause, copy, is_weight = wrong.place.cause, wrong.moved_copy, isinstance(wrong.tensor, Parameter)
    if wrong.place.on_gpu:
        return "gpu"
    if cause is PlacedBy.UNKNOWN and not is_weight and reference.place.simulated:
        return "unseen"
    if copy is not None and copy.device is reference.place.device and copy.line is not None:
        return "moved copy"
    if wrong.left_behind is not None:
        return "copied before move"
    if is_weight:
        return "layer"
    if cause is PlacedBy.LOADED:
        return "load"
    return "move to cpu" if cause is PlacedBy.HOST else "default"
