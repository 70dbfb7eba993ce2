"""The notes added to a device error: where each tensor got its device, and a likely fix."""

from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor
from torch.nn import Parameter

from devtypes._runtime.events.tally import current_rank
from devtypes._runtime.state import run
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import Cause, Placement, holder, placement_of

_Error = TypeVar("_Error", bound=BaseException)


@dataclass(frozen=True)
class Party:
    """A tensor or generator that an error is about."""

    label: str
    place: Placement
    tensor: Tensor | None = None

    @classmethod
    def of(cls, label: str, tensor: Tensor) -> "Party":
        return cls(label, placement_of(tensor), tensor)

    @property
    def moved_copy(self) -> Placement | None:
        """Where the latest move of this tensor put its copy."""
        return None if self.tensor is None else getattr(holder(self.tensor), f"{run.key}_moved", None)

    def origin(self) -> str:
        place = self.place
        text = f"{self.label} is on {place.device}"
        if place.line is None:
            return text
        if place.cause is Cause.UNKNOWN:
            return f"{text}; it was made before the watched run or out of its sight, and first seen at " + frames.quote(
                place.line
            )
        text += f", decided at {frames.quote(place.line)}"
        if (copy := self.moved_copy) is not None and copy.line not in (None, place.line):
            return f"{text}\n    a copy of it went to {copy.device} at {frames.quote(copy.line or place.line)}"
        if place.via is not None and frames.name_of(place.via) != frames.name_of(place.line):
            return f"{text}\n    and passed on at {frames.quote(place.via)}"
        return text if place.caller is None else f"{text}\n    called from {frames.quote(place.caller)}"

    def where(self) -> str:
        known = self.place.line is not None and self.place.cause is not Cause.UNKNOWN
        return f"at {frames.name_of(self.place.line)}" if known and self.place.line else f"where {self.label} is made"


def remember_move(source: Tensor, place: Placement) -> None:
    setattr(holder(source), f"{run.key}_moved", place)


def explained(error: _Error, parties: list[Party], fix: str | None = None) -> _Error:
    """`error` with its notes. Without `fix`, the parties are two tensors that ought to be on one device."""
    if any(note.startswith("devtypes") for note in getattr(error, "__notes__", ())):
        return error
    rank = current_rank()
    lines = [party.origin() for party in parties] + [f"likely fix: {fix or _likely_fix(*parties[:2])}"]
    heading = "devtypes:" if rank is None else f"devtypes, on rank {rank}:"
    error.add_note("\n  ".join([heading, *lines]))
    return error


def _likely_fix(first: Party, second: Party) -> str:
    def suspicion(party: Party) -> tuple[bool, ...]:
        place = party.place
        # A module moved by .cuda() and a tensor left behind is more likely than the reverse.
        forced = place.cause is Cause.CURRENT_GPU and not isinstance(party.tensor, Parameter)
        rival = (second if party is first else first).place
        return forced and (rival.on_gpu or rival.cause is Cause.CHOSEN), not place.on_gpu, place.device.index == 0

    suspect, other = sorted((second, first), key=suspicion, reverse=True)
    where, cause = suspect.where(), suspect.place.cause
    is_unseen = cause is Cause.UNKNOWN and not isinstance(suspect.tensor, Parameter)
    if is_unseen and not suspect.place.on_gpu and other.place.simulated:
        return (
            f"move {suspect.label} to {other.place.device}. But if compiled code made it from GPU tensors, "
            "it would be there on a real GPU, and the simulation has lost track of it"
        )
    if suspect.place.on_gpu:
        return f"{where}, take the device from the tensor that it meets, not from a fixed GPU"
    if (copy := suspect.moved_copy) is not None and copy.device is other.place.device and copy.line is not None:
        return f"use the result of the move at {frames.name_of(copy.line)}; moving a tensor leaves the old one behind"
    if isinstance(suspect.tensor, Parameter):
        advice = (
            f"move the module built {where} with .to(device); if a moved module owns it, build it in __init__ "
            "and keep it in an attribute, nn.ModuleList or nn.ModuleDict"
        )
    elif cause is Cause.LOADED:
        advice = f"{where}, pass map_location=device or move what is loaded"
    elif cause is Cause.HOST:
        advice = f"{where}, keep the tensor on its device (cast with .float() or .to(dtype)), or move it back"
    else:
        advice = f"{where}, give it the other's device with device= or .to(); in a module, make it a buffer"
        advice += " and move the module"
    if other.place.cause is Cause.CURRENT_GPU:
        advice += f". If the CPU was meant, do not force a GPU {other.where()}"
    return advice
