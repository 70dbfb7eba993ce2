"""Defines a device fault, which is what torch raises on a real GPU, and the ways for handlers to report one."""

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
from devtypes._runtime.blame.priority import wrong_and_reference
from devtypes._runtime.events import policy
from devtypes._runtime.events.notes import fix_for, note_for
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import tracker

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


@dataclass
class Fault:
    """An error that a real GPU raises, with the tensors that it is about."""

    error: Exception
    operands: Sequence[FaultOperand]
    """Two operands that ought to be on one device, or one that may not be where it is."""
    advice: str | None
    code: Code
    can_go_on: bool
    note: str | None = None
    """The note to add to the error, in place of the usual one on the operands."""

    @cached_property
    def sides(self) -> tuple[FaultOperand | None, FaultOperand | None]:
        """Return the tensor on the wrong device and the one whose device it should match. Either may be None."""
        if len(self.operands) == 2 and self.code is not codes.HOST_ONLY:
            return wrong_and_reference(*self.operands, default_gpu=policy.current.default_gpu)
        return self.operands[0] if self.operands else None, None

    @property
    def indexed_on_cpu(self) -> FaultOperand | None:
        """Return the tensor that the code has put on the CPU, if this is about a GPU index into it."""
        return self.operands[1] if self.code is codes.HOST_ONLY and len(self.operands) == 2 else None

    @property
    def key(self) -> Hashable:
        """Return a key for deduplication: equal for errors that would give the same finding, and cheap to make."""
        lines = [frames.user_lines()[0]]
        if (wrong := self.sides[0]) is not None:
            origin, dropped = wrong.place.root, wrong.place.dropped
            lines += [origin.line, origin.caller, *origin.callers, origin.batch, dropped.line if dropped else None]
        return self.code.name, *(line and (id(line[0]), line[1]) for line in lines)

    def exception(self) -> Exception:
        """Return torch's error, with a note on its tensors and a likely fix."""
        self.error.add_note(self.note or note_for(self.operands, self.advice or self._likely_fix()))
        return self.error

    def _likely_fix(self) -> str:
        wrong, reference = self.sides
        assert wrong is not None and reference is not None
        return fix_for(wrong, reference)

    def finding(self) -> Finding:
        """Return this error as a finding with a blamed line and a fix. The failing call must be on the stack."""
        wrong, reference = self.sides
        context = FaultContext(wrong, reference or self.indexed_on_cpu, policy.current.evidence, self.advice or "")
        return finding_for(diagnose(context, self.code, self.error), "seen")


def fail(
    error: Exception, operands: Sequence[FaultOperand], advice: str | None = None, code: Code = codes.MISMATCH
) -> FaultOperand | None:
    """Raise `error` as a real GPU would. If the run keeps going, record it and return the tensor to blame, if any."""
    fault = Fault(error, operands, advice, code, can_go_on=True)
    emit(fault)
    tracker().faults += 1
    return fault.sides[0]


def explain(
    error: Exception, operands: Sequence[FaultOperand], advice: str | None = None, code: Code = codes.MISMATCH
) -> None:
    """Raise again an error that torch itself has raised, with a note on its cause."""
    if not any(note.startswith("devtypes") for note in getattr(error, "__notes__", ())):
        emit(Fault(error, operands, advice, code, can_go_on=False))


def bad_index(error: RuntimeError, remark: str) -> None:
    """Report a device index that names no GPU."""
    line, _ = frames.user_lines()
    note = f"devtypes: {remark}" + (f"; the index is given at {frames.quote(line)}" if line else "")
    emit(Fault(error, (), remark, codes.HARDCODED, can_go_on=True, note=note))
