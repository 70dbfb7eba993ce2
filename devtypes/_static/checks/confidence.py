"""The guess that a finding rests on, if there is one."""

from devtypes._core import codes
from devtypes._static.checks.evidence import Candidate
from devtypes._static.domain.values import TENSOR, Place, Symbolic
from devtypes._static.source import heuristics


def guess(candidate: Candidate) -> str:
    """Words to follow "this assumes that"; none if the code itself shows all that the finding says."""
    for place in candidate.places:
        if place.guess:
            return place.guess
        if place.loader is not None:
            return "the loader's batches are on the CPU, since a part of them is moved"
    for place in candidate.places:
        if place.root is not None and _is_supposed(candidate, place):
            return f'a caller can pass "{place.root.arg}" on a GPU'
    for value in candidate.operands:
        if type(value) is Symbolic and not _is_shown_to_be_array(value, candidate):
            return f'"{value.name}" is a tensor, as its name suggests'
    if candidate.code == codes.DISCARDED_MOVE.name and any(each.certainty < TENSOR for each in candidate.doubts):
        return "this is a tensor, and not an object that moves in place"
    return "the loop runs more than once" if candidate.repeated else ""


def _is_supposed(candidate: Candidate, place: Place) -> bool:
    """A `device` argument is the caller's to choose, and so is the input of a module. Any other may be for the CPU."""
    assert place.root is not None
    return not heuristics.names_device(place.root.arg) and not _is_module_input(candidate, place)


def _is_module_input(candidate: Candidate, place: Place | None) -> bool:
    entry = candidate.entry
    if entry is None or place is None or place.device.kind != "chosen" or not heuristics.names_forward(entry.name):
        return False
    return place.root in entry.node.args.args[1:2]


def _is_shown_to_be_array(value: Symbolic, candidate: Candidate) -> bool:
    if value.is_used or _is_module_input(candidate, value.array.place):
        return True
    return any(parent.is_used for parent in value.parents) or not heuristics.names_tensor(value.name)
