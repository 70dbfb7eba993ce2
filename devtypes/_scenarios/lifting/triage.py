"""Sorts the device faults of lifted calls into findings, possible findings, and side effects of the lift."""

from collections.abc import Hashable, Iterator
from types import FrameType

from torch import nn

from devtypes._core import codes
from devtypes._diagnostics.emit import Event
from devtypes._diagnostics.journal import Journal
from devtypes._rules import guesses
from devtypes._rules.guesses import Guess
from devtypes._runtime.base import internals
from devtypes._runtime.blame.catching import is_handled
from devtypes._runtime.blame.holders import running_modules
from devtypes._runtime.events.faults import Fault
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.objects import is_a
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import Cause, Placement, holder
from devtypes._scenarios.lifting import doubts
from devtypes._scenarios.lifting.calls import Lifter
from devtypes._scenarios.lifting.gate import gate
from devtypes._scenarios.lifting.intercepted import InterceptedCall
from devtypes._source.instructions import site_at


class Triage(Recorder):
    """The recorder of lifted tests. It leaves out only the faults for which no line of the project's is to blame."""

    def __init__(self, journal: Journal, lifter: Lifter) -> None:
        super().__init__(journal, keep_going=True)
        self._lifter = lifter
        self._sorted: set[Hashable] = set()
        """The faults that have been dealt with, each with the outermost function under which it was met."""

    def hear(self, event: Event) -> bool:
        """Record a fault of the running lifted call, and return whether the call is to go on past it."""
        call = self._lifter.call
        if call is None or not call.is_on_gpu or gate.frame is None:
            return False
        if not isinstance(event, Fault):
            return True  # A contract that asks for the CPU is broken by the lift, not by the project.
        frame = frames.user_frame()
        if frame is not None and frame.f_code.co_filename not in self._lifter.files:
            frame = None  # The fault is in a callback of the test's.
        if is_handled(event.error, up_to=gate.frame):
            if frame is not None:
                self._note_gap(frame, "it fails on the GPU, and the error is caught")
            return False
        self._lifter.runner.note_fault(event.error)
        if frame is not None and (key := (event.key, id(call.code))) not in self._sorted:
            self._sorted.add(key)
            with internals.unwatched():
                self._sort(event, call, frame)
        return True

    def _sort(self, fault: Fault, call: InterceptedCall, frame: FrameType) -> None:
        """Record a fault at a line of the project's as a finding, unless its cause lies outside the project."""
        wrong, reference = fault.sides
        if wrong is not None and reference is not None:
            if wrong.place.root.cause is Cause.GIVEN:
                return  # It was lifted earlier, and kept out of reach, as autograd keeps what it saves.
            on_cpu = [] if reference.place.on_gpu else [reference]
            if not all(self._was_placed_by_project(operand.place.root) for operand in (wrong, *on_cpu)):
                self._note_gap(frame, "it meets a tensor that the test left on the CPU")
                return
        reasons = dict.fromkeys((*call.doubts, *self._doubts(fault, call, frame)))
        self.record(fault, tuple(guess for guess in reasons if guess.is_on))

    def _was_placed_by_project(self, origin: Placement) -> bool:
        is_known = origin.cause not in (Cause.UNKNOWN, Cause.GIVEN)
        return is_known and origin.line is not None and origin.line[0].co_filename in self._lifter.files

    def _doubts(self, fault: Fault, call: InterceptedCall, frame: FrameType) -> Iterator[Guess]:
        """Yield the guesses by which a GPU user would not meet this fault."""
        wrong, reference = fault.sides
        if _is_in_module_constructor():
            yield guesses.BUILT_ON_CPU
        if wrong is None:
            return
        if reference is None:
            if fault.code is codes.HOST_ONLY:
                site = site_at((frame.f_code, frame.f_lasti))
                yield from doubts.from_libraries(site)
                if _is_argument(wrong, call) and not doubts.detaches(site):
                    yield guesses.CPU_ARGUMENT
            return
        if wrong.place.root.cause is Cause.HOST and any(map(call.contents.is_left_behind, running_modules())):
            yield guesses.MODULE_LEFT_ON_CPU
        yield from doubts.from_origin(wrong.place.root, self._lifter.files)
        if not reference.place.on_gpu:
            yield guesses.DEVICE_FROM_CALLER

    def _note_gap(self, frame: FrameType, reason: str) -> None:
        self._lifter.leave(frame.f_code.co_filename, reason, frame.f_lineno)


def _is_in_module_constructor() -> bool:
    constructors = (frame for frame in frames.stack() if frame.f_code.co_name == "__init__")
    return any(is_a(frame.f_locals.get("self"), nn.Module) for frame in constructors)


def _is_argument(operand: Party, call: InterceptedCall) -> bool:
    """Return whether an operand is a tensor that the test passed, or a view of one, and no weight."""
    if operand.tensor is None:
        return False
    storage = holder(operand.tensor)
    return any(holder(tensor) is storage for tensor in call.contents.free if not isinstance(tensor, nn.Parameter))
