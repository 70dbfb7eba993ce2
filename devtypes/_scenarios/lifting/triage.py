"""Records the faults of lifted calls that are the project's own, and none that the test or the lift brought about."""

import ast

from torch import nn

from devtypes._core import codes
from devtypes._diagnostics.emit import Event
from devtypes._diagnostics.journal import Journal
from devtypes._runtime.base import internals
from devtypes._runtime.blame.catching import is_handled
from devtypes._runtime.blame.holders import running_modules
from devtypes._runtime.events.faults import Fault
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import Cause, Placement, holder
from devtypes._runtime.tracking.scopes import is_a
from devtypes._scenarios.lifting import intent
from devtypes._scenarios.lifting.calls import Call, Lifter
from devtypes._scenarios.lifting.gate import gate
from devtypes._source.instructions import site_at
from devtypes._source.sites import Site
from devtypes._source.syntax import parameters

_UNREACHED = "met a tensor that the test left on the CPU"
_ON_HOST = "meant for the host"


class Judge(Recorder):
    def __init__(self, journal: Journal, lifter: Lifter) -> None:
        super().__init__(journal, keep_going=True)
        self._lifter = lifter
        self._dismissed: set[object] = set()

    def hear(self, event: Event) -> bool:
        call = self._lifter.call
        if call is None or not call.is_lifted or gate.frame is None:
            return False
        if not isinstance(event, Fault):
            return True  # A contract that asks for the CPU is broken by the lift, not by the project.
        if is_handled(event.error, up_to=gate.frame):
            if (frame := frames.user_frame()) is not None and frame.f_code.co_filename in self._lifter.files:
                self._lifter.leave(
                    frame.f_code.co_filename, "fails on the GPU, and the error is caught", frame.f_lineno
                )
            return False
        if (key := event.key) not in self._dismissed and not self.knows(key):
            with internals.unwatched():
                excuse = self._excuse(event, call)
            if excuse is None:
                self.record(event)
            elif (frame := frames.user_frame()) is not None:
                self._dismissed.add(key)
                if excuse and frame.f_code.co_filename in self._lifter.files:
                    self._lifter.leave(frame.f_code.co_filename, excuse, frame.f_lineno)
        return True

    def _excuse(self, fault: Fault, call: Call) -> str | None:
        """Why a fault is no finding. It is empty where there is nothing to tell the user."""
        frame, (suspect, other) = frames.user_frame(), fault.sides
        if frame is None or frame.f_code.co_filename not in self._lifter.files or _is_building():
            return ""
        if suspect is None:
            return None
        if other is None:
            here = site_at((frame.f_code, frame.f_lasti))
            return _ON_HOST if fault.code is codes.HOST_ONLY and _takes_host_data(suspect, here, call) else None
        if suspect.place.root.cause is Cause.GIVEN:
            return ""  # It was lifted earlier, and kept out of reach, as autograd keeps what it saves.
        if suspect.place.root.cause is Cause.HOST and not call.arguments.held_modules.isdisjoint(
            map(id, running_modules())
        ):
            return _ON_HOST  # The project takes data to a module that it knows to have stayed on the CPU.
        return None if other.place.on_gpu and self._is_projects_choice(suspect.place.root) else _UNREACHED

    def _is_projects_choice(self, place: Placement) -> bool:
        """Whether a GPU user, whatever they passed, would have this tensor where it is."""
        if place.line is None or place.line[0].co_filename not in self._lifter.files or place.batch is not None:
            return False
        site = site_at(place.line)
        if place.cause is Cause.CHOSEN:
            return any(_is_device_literal(each) for each in ast.walk(site.node))
        if place.cause is not Cause.DEFAULT:
            return place.cause in (Cause.HOST, Cause.CURRENT_GPU)
        if (given := site.keyword("device") or site.keyword(None)) is not None:
            # It was None. That is a fault only if a caller in the project could have passed one on.
            is_ours = place.caller is not None and place.caller[0].co_filename in self._lifter.files
            caller = site_at(place.caller) if is_ours and place.caller else None
            is_parameter = site.text(given) in parameters(site.function)
            return caller is not None and is_parameter and not intent.names_device(caller)
        return not (intent.is_moved_on_request(site) or intent.converts_argument(site))


def _is_building() -> bool:
    """A module is built on the CPU, even by a function that was given GPU tensors."""
    constructors = (each for each in frames.stack() if each.f_code.co_name == "__init__")
    return any(is_a(each.f_locals.get("self"), nn.Module) for each in constructors)


def _takes_host_data(suspect: Party, here: Site, call: Call) -> bool:
    """Whether the function wants on the CPU what the test has passed, as lengths or as data to look at."""
    if intent.draws(here):
        return True
    if suspect.tensor is None or intent.expects_results(here):
        return False
    keeper = holder(suspect.tensor)
    return any(holder(each) is keeper for each in call.arguments.free if not isinstance(each, nn.Parameter))


def _is_device_literal(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and str(node.value).partition(":")[0] in ("cpu", "cuda")
