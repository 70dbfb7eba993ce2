"""A device fault: what torch raises on a real GPU, and the tensors that it is about."""

from collections.abc import Sequence
from dataclasses import dataclass

from devtypes._core import codes
from devtypes._core.codes import Code
from devtypes._diagnostics.emit import emit
from devtypes._diagnostics.finding import Finding, Related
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

    @property
    def suspect(self) -> Party | None:
        return by_suspicion(self.parties)[0] if len(self.parties) == 2 else None

    def exception(self) -> Exception:
        self.error.add_note(self.note or note_for(self.parties, self.advice))
        return self.error

    def finding(self) -> Finding:
        line = (self.suspect and self.suspect.place.line) or frames.user_lines()[0]
        file, number = (line[0].co_filename, frames.number_of(line)) if line else ("", 1)
        related = (Related(file, number, note_for(self.parties, self.advice)),)
        return Finding(file, number, 1, number, 1, self.code.name, str(self.error), related, confidence="seen")


def fail(
    error: Exception, parties: Sequence[Party], advice: str | None = None, code: Code = codes.MISMATCH
) -> Party | None:
    """Fail as a real GPU would. If the run keeps going, this returns the one of two parties that is to blame."""
    fault = Fault(error, parties, advice, code, can_go_on=True)
    emit(fault)
    return fault.suspect


def explain(error: Exception, parties: Sequence[Party], advice: str | None = None, code: Code = codes.MISMATCH) -> None:
    """Raise again what torch itself has raised, with the reason."""
    if not any(note.startswith("devtypes") for note in getattr(error, "__notes__", ())):
        emit(Fault(error, parties, advice, code, can_go_on=False))


def bad_index(error: RuntimeError, remark: str) -> None:
    line, _ = frames.user_lines()
    note = f"devtypes: {remark}" + (f"; the index is given at {frames.quote(line)}" if line else "")
    emit(Fault(error, (), remark, codes.HARDCODED, can_go_on=True, note=note))
