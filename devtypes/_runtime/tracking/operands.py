"""Describes the tensors that a fault is about, each with the history of its device."""

from dataclasses import dataclass
from opcode import opmap

from torch import Tensor
from torch.nn import Parameter

from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import PlacedBy, Placement, holder, on_record, placement_of, put_on_record

_CACHE, _POP_TOP = bytes([opmap["CACHE"]]), bytes([opmap["POP_TOP"]])


@dataclass(frozen=True)
class FaultOperand:
    """A tensor or random generator involved in a device error, with its device's history and a label for messages."""

    label: str
    place: Placement
    tensor: Tensor | None = None

    @classmethod
    def of(cls, label: str, tensor: Tensor) -> "FaultOperand":
        """Describe `tensor` for an error message, with `label` as its name and the device that it is on now."""
        return cls(label, placement_of(tensor), tensor)

    @property
    def moved_copy(self) -> Placement | None:
        """Return the device and source line of the latest move, such as `.to()`, that copied this tensor, or None."""
        return None if self.tensor is None else on_record(holder(self.tensor), "moved")

    @property
    def left_behind(self) -> tuple[frames.Line | None, frames.Line] | None:
        """If this tensor was copied from a module's before the module moved, return the lines of the copy and the move.

        The first is None if the line that made the copy is not known.
        """
        move = self.place.root.left_by
        if move is None or move.line is None or not frames.is_users(move.line) or self.moved_copy is not None:
            return None
        made = self.place.copied or self.place.via
        return made if made is not None and frames.is_users(made) else None, move.line

    def origin(self) -> str:
        """Return the lines of an error's note that say where this tensor is, and which line decided that."""
        place = self.place
        text = f"{self.label} is on {place.device}"
        if place.line is None:
            return text
        if place.cause is PlacedBy.UNKNOWN:
            return f"{text}; it was made before the watched run or out of its sight, and first seen at " + frames.quote(
                place.line
            )
        if (lines := self.left_behind) is not None and lines[0] is not None:
            return f"{text}, copied at {frames.quote(lines[0])}\n    before the move at {frames.quote(lines[1])}"
        text += f", decided at {frames.quote(place.line)}"
        if (copy := self.moved_copy) is not None and copy.line not in (None, place.line):
            return f"{text}\n    a copy of it went to {copy.device} at {frames.quote(copy.line or place.line)}"
        if place.via is not None and frames.name_of(place.via) != frames.name_of(place.line):
            return f"{text}\n    and passed on at {frames.quote(place.via)}"
        return text if place.caller is None else f"{text}\n    called from {frames.quote(place.caller)}"

    def where(self) -> str:
        """Return words for the line that decided the device, such as "at file.py:12"."""
        known = self.place.line is not None and self.place.cause is not PlacedBy.UNKNOWN
        return f"at {frames.name_of(self.place.line)}" if known and self.place.line else f"where {self.label} is made"


def remember_move(tensor: Tensor, source: Placement, target: Placement) -> None:
    """Record a move that has copied `tensor`, so that a later fault can be traced to it."""
    put_on_record(holder(tensor), "moved", target)
    if isinstance(tensor, Parameter) and frames.is_author_a_library():
        source.left_by = target
    elif target.line is not None and _is_dropped(target.line) and not frames.is_author_a_library():
        source.dropped = target


def _is_dropped(line: frames.Line) -> bool:
    """Return whether the instruction after a call throws its result away."""
    code, offset = line
    return code.co_code[offset + 2 : offset + 32].lstrip(_CACHE)[:1] == _POP_TOP
