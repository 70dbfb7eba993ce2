"""A device fault: what torch raises on a real GPU, and the tensors that it is about."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from devtypes._core import codes
from devtypes._core.codes import Code
from devtypes._diagnostics.emit import emit
from devtypes._diagnostics.finding import Finding
from devtypes._rules.findings import finding_for
from devtypes._runtime.blame.causes import diagnose
from devtypes._runtime.blame.context import FaultContext
from devtypes._runtime.events import policy
from devtypes._runtime.events.notes import by_suspicion, note_for
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.parties import Party

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


@dataclass
class Fault:
    error: Exception
    parties: Sequence[Party]
    """Two that ought to be on one device, or one that may not be where it is."""
    advice: str | None
    code: Code
    can_go_on: bool
    note: str | None = None
    """Takes the place of the note on the parties."""

    @cached_property
    def sides(self) -> tuple[Party | None, Party | None]:
        """The party at fault, and the one that it meets."""
        if len(self.parties) == 2 and self.code is not codes.HOST_ONLY:
            return by_suspicion(self.parties)
        return self.parties[0] if self.parties else None, None

    @property
    def key(self) -> Hashable:
        """Equal for faults that would give the same finding, and much cheaper than making it."""
        place = self.sides[0] and self.sides[0].place
        lines = (
            (place.root.line, place.root.caller, place.root.batch, place.dropped and place.dropped.line)
            if place
            else ()
        )
        return self.code.name, *(line and (id(line[0]), line[1]) for line in (frames.user_lines()[0], *lines))

    def exception(self) -> Exception:
        self.error.add_note(self.note or note_for(self.parties, self.advice))
        return self.error

    def finding(self) -> Finding:
        wrong, reference = self.sides
        if self.code is codes.HOST_ONLY and len(self.parties) == 2:
            reference = self.parties[1]  # The tensor on the CPU that `wrong` indexes.
        context = FaultContext(wrong, reference, policy.current.evidence, self.advice or "")
        return finding_for(diagnose(context, self.code, self.error), "seen")


def fail(
    error: Exception, parties: Sequence[Party], advice: str | None = None, code: Code = codes.MISMATCH
) -> Party | None:
    """Fail as a real GPU would. If the run keeps going, this returns the one of two parties that is to blame."""
    fault = Fault(error, parties, advice, code, can_go_on=True)
    emit(fault)
    return fault.sides[0]


def explain(error: Exception, parties: Sequence[Party], advice: str | None = None, code: Code = codes.MISMATCH) -> None:
    """Raise again what torch itself has raised, with the reason."""
    if not any(note.startswith("devtypes") for note in getattr(error, "__notes__", ())):
        emit(Fault(error, parties, advice, code, can_go_on=False))


def bad_index(error: RuntimeError, remark: str) -> None:
    line, _ = frames.user_lines()
    note = f"devtypes: {remark}" + (f"; the index is given at {frames.quote(line)}" if line else "")
    emit(Fault(error, (), remark, codes.HARDCODED, can_go_on=True, note=note))
