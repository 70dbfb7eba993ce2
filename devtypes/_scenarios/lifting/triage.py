"""Turns the device faults of tests' calls on the simulated GPU into findings, with the reasons to doubt each."""

import ast
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from torch import Tensor, nn

from devtypes._core import codes
from devtypes._diagnostics.emit import Event
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.journal import Journal
from devtypes._rules import guesses
from devtypes._rules.diagnoses import Refused
from devtypes._rules.findings import finding_for
from devtypes._rules.guesses import Guess
from devtypes._runtime.base import internals
from devtypes._runtime.blame.catching import is_handled
from devtypes._runtime.blame.holders import is_registered, running_modules
from devtypes._runtime.events.faults import Fault
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import PlacedBy, Placement, first_gpu, holder, tensors_in
from devtypes._scenarios import results
from devtypes._scenarios.lifting import doubts
from devtypes._scenarios.lifting.calls import Lifter
from devtypes._scenarios.lifting.gate import gate
from devtypes._scenarios.lifting.intercepted import InterceptedCall
from devtypes._scenarios.movers import can_be_moved
from devtypes._scenarios.ways import default_device, moved_after_use
from devtypes._source.instructions import file_of, site_at, site_of_function
from devtypes._source.sites import BareLine, Site


@dataclass(frozen=True)
class Sighting:
    """A finding from one run of a test, before reruns have checked whether a GPU user could avoid it."""

    finding: Finding
    key: Hashable = None
    """The key of its fault, by which a control tells whether it is still there."""
    inputs_to_try: frozenset[tuple[str, str]] = frozenset()
    """The inputs that a GPU user might leave on the CPU, each as its subject's name and its own."""
    was_told: bool = False
    """Whether the code was given a GPU with an index, for which it may want plain "cuda"."""


class Triage(Recorder):
    """Collects a finding for each new device fault of a test on the simulated GPU, and lets the test go on."""

    def __init__(self, journal: Journal, lifter: Lifter) -> None:
        super().__init__(journal, keep_going=True)
        self.sightings: list[Sighting] = []
        self.keys: set[Hashable] = set()
        """The keys of all the faults of this run, whether new or not."""
        self.ended_on_gpu: set[str] = set()
        """In a control, the subjects that still had work on a GPU: they were told of one, given it, or returned it."""
        self.is_control = False
        """Whether only the keys are wanted."""
        self.wants_another_run = False
        self._lifter, self._files = lifter, lifter.stage.files
        self._sorted: set[Hashable] = set()
        self._caught: list[tuple[Fault, Hashable, Sighting | None]] = []
        """The faults that were raised in the running call, because it has a handler for them."""
        self._never_handled: set[Hashable] = set()
        lifter.on_result = self._check_result
        lifter.on_end.append(self._settle_caught)

    def start_run(self, is_control: bool) -> None:
        self.sightings, self.keys, self.is_control, self.wants_another_run = [], set(), is_control, False
        self.ended_on_gpu = set()

    def add(self, finding: Finding) -> None:
        """Keep a finding that comes from no device fault, such as a result on the wrong device, if it is new."""
        if not self.is_control and self._is_new((finding.file, finding.line, finding.code, finding.confidence)):
            self.sightings.append(Sighting(finding))

    def on_event(self, event: Event) -> bool:
        """Note a device fault of the running call, and return whether the code is to go on past it."""
        call = self._lifter.call
        if call is None or not call.is_on_gpu or gate.frame is None:
            return isinstance(event, Fault)  # It is the test's, or the leftover of an earlier call.
        if not isinstance(event, Fault):
            return True  # A contract that asks for the CPU is broken by the lift, not by the project.
        self.keys.add(key := event.key)
        is_caught = key not in self._never_handled and is_handled(event.error, up_to=gate.frame)
        sighting = None
        if not self.is_control and self._is_new((key, id(call.code), self._lifter.runner.use.scenario.name)):
            with internals.unwatched():
                sighting = self._sort(event, key, call)
        if is_caught:
            self._caught.append((event, key, sighting))
            return False
        self._lifter.runner.note_fault(event.error)
        self.sightings += [sighting] if sighting else []
        return True

    def check_callback(self, frame: FrameType, arguments: Any) -> None:
        """Check the tensors of an operation on the CPU, if it is in code that the test has passed to the project."""
        call = self._lifter.call
        if call is not None and frame.f_code.co_filename not in self._files and self._checks_results(call):
            callers = (caller for caller in frames.stack() if caller.f_code.co_filename in self._files)
            self._check_tensors(tensors_in(arguments), call, next(callers, None), is_for_callback=True)

    def _is_new(self, key: Hashable) -> bool:
        is_new = key not in self._sorted
        self._sorted.add(key)
        return is_new

    def _settle_caught(self, call: InterceptedCall, error: BaseException | None) -> None:
        """Report the device faults that a finished call caught, as only `possible` unless they escaped after all."""
        if call.left_on_cpu and (call.was_told or call.owner_was_told or call.computes_with_gpu_input()):
            self.ended_on_gpu.add(call.name)
        caught, self._caught = self._caught, []
        for fault, key, sighting in caught:
            has_escaped = error is not None and fault.error in (error, error.__cause__, error.__context__)
            if has_escaped:
                self._never_handled.add(key)
                self.wants_another_run = True  # The rest of the test has not run.
            if sighting is not None:
                reasons = () if has_escaped or not guesses.ERROR_IS_HANDLED.is_on else (guesses.ERROR_IS_HANDLED,)
                self.sightings.append(replace(sighting, finding=guesses.lowered(sighting.finding, reasons)))

    def _check_result(self, call: InterceptedCall, result: Any) -> None:
        if self.is_control and first_gpu(list(results.tensors_in_result(result))) is not None:
            self.ended_on_gpu.add(call.name)
        if self._checks_results(call):
            self._check_tensors(results.tensors_in_result(result), call, gate.frame, is_for_callback=False)

    def _checks_results(self, call: InterceptedCall) -> bool:
        """Return whether to check the devices of a call's results, as when it was given a GPU or a value on one."""
        has_device = call.was_told or call.owner_was_told or bool(call.contents.free) or can_be_moved(call.owner)
        return call.is_on_gpu and has_device and call.blames == "project" and not call.left_on_cpu

    def _check_tensors(
        self, tensors: Iterator[Tensor], call: InterceptedCall, frame: FrameType | None, is_for_callback: bool
    ) -> None:
        device = self._lifter.runner.use.device
        for tensor in tensors if frame is not None and not self.is_control else ():
            origin = results.misplacement(tensor, device, self._files.__contains__)
            if origin is None or origin.line is None or not self._is_new((origin.line, call.code, call.was_told)):
                continue
            assert frame is not None
            use = site_at((frame.f_code, frame.f_lasti)) if is_for_callback else _returning_site(frame)
            if (finding := results.finding_of(tensor, origin, call, device, use, is_for_callback)) is not None:
                self.add(guesses.lowered(finding, self._on(self._doubts_from_origin(origin, call))))

    def _sort(self, fault: Fault, key: Hashable, call: InterceptedCall) -> Sighting | None:
        """Return the finding for a device fault, or None if the scenario is not about faults of its kind."""
        wrong, reference = fault.sides
        frame = next((frame for frame in frames.stack() if frame.f_code.co_filename in self._files), None)
        if frame is None or not self._counts(fault, call):
            return None
        if wrong is not None and wrong.place.root.cause is PlacedBy.GIVEN and wrong.place.root.line is not None:
            return None  # An earlier run left it on the GPU, in a cache, and it was brought back to the CPU since.
        reasons = [*call.doubts, *moved_after_use.doubts_about(fault)]
        if call.blames == "project":
            if wrong is not None and reference is not None and not self._is_projects_fault(wrong, reference, call):
                reasons.append(guesses.TEST_TENSOR)
            elif frame is not frames.user_frame() and reference is None:
                return None  # The test's own callback wants the CPU.
            else:
                reasons += self._doubts(fault, call, frame)
        finding = fault.finding()
        if finding.file not in self._files:
            use = site_at((frame.f_code, frame.f_lasti))
            reason = str(fault.error).partition("\n")[0]
            finding = finding_for(Refused(site=use, code=fault.code, reason=reason), "seen")
        was_told = call.was_told or call.owner_was_told
        return Sighting(guesses.lowered(finding, self._on(reasons)), key, self._inputs_to_try(fault, call), was_told)

    @staticmethod
    def _on(reasons: Any) -> list[Guess]:
        return [guess for guess in dict.fromkeys(reasons) if guess.is_on]

    @staticmethod
    def _counts(fault: Fault, call: InterceptedCall) -> bool:
        origins = [operand.place.root for operand in fault.operands]
        if call.blames == "stale":
            return len(origins) == 2 and any(origin.stale is not None for origin in origins)
        if call.blames == "inputs":
            return any(call.input_names.get(origin) in call.left_on_cpu for origin in origins)
        return call.blames == "project"

    def _is_projects_fault(self, wrong: FaultOperand, reference: FaultOperand, call: InterceptedCall) -> bool:
        """Return whether lines of the project's have placed the wrong operand, and the other if that is on the CPU."""
        for origin in (wrong.place.root, *([] if reference.place.on_gpu else [reference.place.root])):
            line = origin.batch if origin.batch is not None and self._moves_own_data(call) else origin.line
            is_known = origin.cause not in (PlacedBy.UNKNOWN, PlacedBy.GIVEN) or line is origin.batch
            if not is_known or line is None or line[0].co_filename not in self._files:
                return False
        return True

    def _moves_own_data(self, call: InterceptedCall) -> bool:
        """Return whether the code knows its device, and so must take a loader's batches there."""
        return call.was_told or call.owner_was_told or self._lifter.stage.always_shows_gpus

    def _doubts(self, fault: Fault, call: InterceptedCall, frame: FrameType) -> Iterator[Guess]:
        """Yield the reasons to doubt that a GPU user would meet this fault."""
        wrong, reference = fault.sides
        if wrong is None:
            return
        if reference is None:
            if (indexed := fault.indexed_on_cpu) is not None:
                yield from self._doubts_from_origin(indexed.place.root, call, wrong)
            if fault.code is codes.HOST_ONLY:
                site = site_at((frame.f_code, frame.f_lasti))
                yield from doubts.from_libraries(site)
                name = _argument_that_is(wrong, call)
                if name is not None and not doubts.detaches(site) and not _expects_gpu(call, name):
                    call.inputs_used_on_cpu.add(wrong.place.root)
                if wrong.place.root in call.inputs_used_on_cpu:
                    yield guesses.CPU_ARGUMENT
            return
        modules = running_modules()
        if wrong.place.root.cause is PlacedBy.HOST and any(map(call.contents.is_left_behind, modules)):
            yield guesses.MODULE_LEFT_ON_CPU
        parameters = self._lifter.stage.told_of_gpu.get(call.owner)
        # With `dtype` beside it, `device` is torch's own promise to make the weights there.
        if parameters and "dtype" not in parameters and is_registered(wrong.place, modules):
            yield guesses.MOVED_AFTER_BUILDING
        yield from self._doubts_from_origin(wrong.place.root, call, reference)
        if not reference.place.on_gpu and not self._moves_own_data(call):
            yield guesses.DEVICE_FROM_CALLER

    def _doubts_from_origin(
        self, origin: Placement, call: InterceptedCall, other: FaultOperand | None = None
    ) -> Iterator[Guess]:
        """Yield reasons to doubt the line that put a tensor on its device, except those this scenario rules out.

        `other` is the operand that the tensor meets.
        """
        stage, settled = self._lifter.stage, set[Guess]()
        knows_device = self._moves_own_data(call) or stage.keeping_default_device.has_any(running_modules())
        if stage.always_shows_gpus and other is not None and doubts.was_placed_by_devtypes(other):
            knows_device = False
        if knows_device and not call.cpu_arguments:
            settled.add(guesses.DEVICE_FROM_CALLER)
        if origin.batch is not None and self._moves_own_data(call):
            return
        if stage.always_shows_gpus:
            settled.add(guesses.GPU_BRANCH)
        if stage.project_sets_default and default_device.would_place(origin):
            yield guesses.PROJECT_SETS_DEFAULT
        if origin.line is not None:
            yield from (guess for guess in doubts.from_origin(origin, self._files) if guess not in settled)
            if origin.line[0].co_name == "<module>" and self._lifter.runner.use.scenario.name == "default-device":
                yield guesses.DEFAULT_SET_BEFORE_IMPORT

    @staticmethod
    def _inputs_to_try(fault: Fault, call: InterceptedCall) -> frozenset[tuple[str, str]]:
        """Return the inputs in a fault that the call could take on the CPU while it still works on a GPU."""
        names = {call.input_names.get(operand.place.root, "") for operand in fault.operands} & {*call.inputs}
        if call.blames != "project":
            return frozenset()
        if call.was_told or call.owner_was_told:  # It may be written to move its inputs by itself.
            names = {name for name in call.inputs if not isinstance(call.arguments[name], nn.Module)}
        elif len(call.inputs) < 2 and (call.is_constructor or not isinstance(call.owner, nn.Module)):
            return frozenset()
        else:
            names = {name for name in names if not _expects_gpu(call, name)}
        return frozenset((call.name, name) for name in names if not isinstance(call.arguments[name], nn.Module))


def _returning_site(frame: FrameType) -> Site:
    """Return the `return` or `yield` that a frame is at. Its running instruction is the gate's, which has no source."""
    file = file_of(frame.f_code)
    exits = file.nodes[ast.Return] + file.nodes[ast.Yield]
    node = next((node for node in exits if node.lineno <= frame.f_lineno <= node.end_lineno), None)
    return Site(file, node or BareLine(frame.f_lineno))


def _argument_that_is(operand: FaultOperand, call: InterceptedCall) -> str | None:
    """Return the name of the input that holds an operand or a tensor of which it is a view, unless that is a weight."""
    name = call.input_names.get(operand.place.root, "self")
    tensors = (tensor for tensor in call.contents.free if not isinstance(tensor, nn.Parameter))
    is_given = operand.tensor is not None and any(holder(tensor) is holder(operand.tensor) for tensor in tensors)
    return name if is_given else None


def _expects_gpu(call: InterceptedCall, name: str) -> bool:
    """Return whether there is evidence that users pass an input on the GPU: it is a layer's, or declared a tensor."""
    if guesses.names_cpu_input(name):
        return False
    is_layer = isinstance(call.owner, nn.Module) and call.code.co_name == "forward"
    return is_layer or doubts.is_declared_tensor(site_of_function(call.code), name)
