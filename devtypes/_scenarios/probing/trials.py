"""Makes the calls of one set of made-up arguments in one scenario, and notes what goes wrong. Such a run is a trial."""

import ast
import re
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from devtypes._core import codes
from devtypes._diagnostics.emit import Event
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._rules.guesses import Guess
from devtypes._runtime import session
from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus
from devtypes._runtime.events.faults import Fault
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.objects import tensors_and_modules_in
from devtypes._runtime.tracking.placement import CPU, first_gpu
from devtypes._scenarios import checkpoints, errors, results
from devtypes._scenarios.probing import doubts as probe_doubts
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.made_up import Action, Building, MadeUpCall, ProbedObject
from devtypes._scenarios.probing.reading import code
from devtypes._scenarios.probing.search import order
from devtypes._scenarios.probing.search.attempts import seed
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import MadeUp, Placing
from devtypes._scenarios.probing.values import CALL, INIT, Plan
from devtypes._scenarios.runner import CallError, Runner
from devtypes._scenarios.scenario import Scenario, Use
from devtypes._scenarios.subject import Subject, Traits
from devtypes._scenarios.ways import default_device, moved_after_use
from devtypes._scenarios.ways.load_on_cpu import LOAD_ON_CPU
from devtypes._scenarios.ways.moved import MOVED
from devtypes._scenarios.ways.moved_after_use import MOVED_AFTER_USE
from devtypes._source.instructions import site_of_function
from devtypes._source.sites import Site

_Result = TypeVar("_Result")

_CALLS_FOR_RANDOM_BRANCH = 8
_OUTPUT_DEPTH = 4
_SEEDS_FOR_ERRORS = (0, 1, 2)
"""A GPU draws other random numbers than the CPU, so one run on each could differ by chance."""
_CAUSED_BY_PROBE = re.compile(r"only be called in training mode|backward through the graph a second time")
"""What backward raises only because the probe asks for it in eval mode, or again with state that was kept."""


@dataclass(frozen=True)
class Setup:
    """The made-up arguments, the devices, the scenario and the seed for one run of probed code."""

    plan: Plan
    placing: Placing
    current_gpu: int
    """The index of the GPU that a bare `.cuda()` means."""
    building: Building = field(default_factory=Building)
    scenario: Scenario = MOVED
    variant: int = 0
    known: frozenset[CauseKey] = frozenset()
    """The causes that another trial has settled."""
    ends_at: frozenset[CauseKey] = frozenset()
    """The causes after all of which a control has nothing more to tell, since it has avoided none."""
    keeps_tensors: bool = False
    """Whether the calls were seen to store a tensor in a plain attribute of their object."""
    seed: int = 0

    @property
    def use(self) -> Use:
        """The scenario, with its device."""
        return Use(self.scenario, self.placing.device, self.variant, self.placing.is_bare)


@dataclass
class Sighting:
    """The findings for one device bug in probed code, with the arguments and the actions that showed it."""

    findings: list[Finding]
    setup: Setup
    step: str
    """When it was first met, in words such as "in eval mode"."""
    actions: tuple[Action, ...]
    """What the trial had done by then."""
    needs_input_on_cpu: bool = False
    """Whether the code wants one of its inputs, untouched, on the CPU."""
    doubts: tuple[Guess, ...] = ()
    """The guesses that lower it to `possible`."""


@dataclass
class Trial:
    """The outcome of running one set of made-up arguments in one scenario: its faults, errors and finished calls."""

    seen: dict[CauseKey, Sighting] = field(default_factory=dict)
    """The device faults of which there is no doubt so far."""
    possible: list[Sighting] = field(default_factory=list)
    """The device faults that may come from the probe's own choices."""
    known: set[CauseKey] = field(default_factory=set)
    """The causes that it has met, and that another trial has settled."""
    errors: dict[str, CallError] = field(default_factory=dict)
    """For each step that raised something other than a device fault, that exception."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For each of those steps, why the project is not blamed for its exception."""
    passed: set[str] = field(default_factory=set)
    """The steps that ran to their end."""
    calls: int = 0
    """How many of the probed calls returned."""
    subjects: list[Subject] = field(default_factory=list)
    """The constructor's step and that of the first probed call, which tell the scenarios that are worth a run."""
    is_on_gpu: bool = False
    """Whether the probed call, or for a constructor the building, was given anything that is on a GPU or names one."""
    has_gpu_input: bool = False
    """Whether any argument, or any weight of the object, was on a GPU."""
    keeps_tensors: bool = False
    actions: dict[str, tuple[Action, ...]] = field(default_factory=dict)
    """For each step that raised, what had been done by then."""
    ends_on_gpu: bool = False
    """Whether any call returned a tensor on a GPU."""
    classes_run: set[type] = field(default_factory=set)


class Settled(BaseException):
    """Raised to end a run that has shown what it was to show."""


class SilentRecorder(Recorder):
    """A recorder that goes on past every fault, and records none."""

    def __init__(self) -> None:
        super().__init__(MemoryJournal(), keep_going=True)

    def record(self, event: Event, doubts: tuple[Guess, ...] = ()) -> None:
        """Ignore the event."""


def run(candidates: Candidates, setup: Setup) -> Trial:
    """Make the calls that `setup` describes on a simulated GPU, and return the faults and errors that they show.

    An exception that only the GPU raises is a finding too.
    """
    trial = _run_on_gpu(candidates, setup)
    if not setup.scenario.reports_errors or (setup.ends_at and setup.ends_at <= trial.seen.keys()):
        trial.errors.clear()
    findings = {}
    for step, raised in trial.errors.items():
        verdict = errors.examine(raised, setup.placing.device, frames.is_users_file)
        trial.reasons[step] = verdict.doubt
        if verdict.finding is not None:
            findings[step] = verdict.finding
    for step in [step for step, finding in findings.items() if cause_of(finding) in setup.known]:
        trial.known.add(cause_of(findings[step]))
        del findings[step], trial.errors[step]
    for number in _SEEDS_FOR_ERRORS if findings else ():
        on_cpu = _run_on_cpu(candidates, replace(setup, seed=number))
        on_gpu = trial if number == setup.seed else _run_on_gpu(candidates, replace(setup, seed=number))
        for step in list(findings):
            if step in on_cpu.errors or step not in on_cpu.passed or step not in on_gpu.errors:
                trial.reasons[step] = "the CPU can fail too" if step in on_gpu.errors else "it fails only at times"
                del findings[step]
    for step, finding in findings.items():
        del trial.errors[step]
        trial.seen.setdefault(cause_of(finding), Sighting([finding], setup, step, trial.actions[step]))
    return trial


def _run_on_gpu(candidates: Candidates, setup: Setup) -> Trial:
    with torch.accelerator.device_index(setup.current_gpu):
        return _TrialRun(candidates, setup).run()


def _run_on_cpu(candidates: Candidates, setup: Setup) -> Trial:
    """Make the calls that `setup` describes as on a machine with no GPU, and return the outcome."""
    assert gpus.simulated is not None
    with ExitStack() as stack:
        stack.callback(gpus.simulated.show, True)
        gpus.simulated.show(False)
        return _TrialRun(candidates, replace(setup, placing=Placing(CPU, has_no_gpu=True))).run()


class _TrialRun(Recorder):
    """Builds, moves and calls the probed code in one scenario, and records the device faults on the way."""

    def __init__(self, candidates: Candidates, setup: Setup) -> None:
        self._rows = MemoryJournal()
        super().__init__(self._rows, keep_going=True)
        self._candidates, self._setup = candidates, setup
        self._probed = ProbedObject(candidates, setup.plan, setup.placing, setup.building)
        self._maker = self._probed.maker
        self._runner = Runner(setup.use)
        self._trial = Trial(classes_run=self._probed.classes_run)
        self._step, self._faults = "", 0
        self._doubts: dict[Hashable, tuple[Guess, ...]] = {}
        """The doubts about each fault so far, which a loop meets many times."""
        has_flag = any(isinstance(value, values.DeviceArgument) and value.switch for value in setup.plan.values())
        self._traits = Traits(
            asks_for_gpus=has_flag or any("is_available" in body.words for body in candidates.bodies),
            keeps_tensors=setup.keeps_tensors,
            loads=bool(values.earlier_calls(setup.plan)) and order.only_loads(candidates.callee, candidates.knowledge),
        )

    def run(self) -> Trial:
        """Build the object, make all the calls, and return the faults and errors that they have shown."""
        with suppress(Settled), session.recording(self), torch.enable_grad(), Patches() as patches:
            if self._setup.scenario is LOAD_ON_CPU:
                checkpoints.install(patches, self._runner, self._add)
            seed(self._setup.seed)
            self._prepare()
            if not self._runner.errors and self._candidates.callee.style != "constructor":
                self._use()
        self._trial.keeps_tensors = self._traits.keeps_tensors = bool(self._probed.kept)
        self._trial.has_gpu_input |= first_gpu(self._maker.tensors) is not None
        return self._trial

    def _prepare(self) -> None:
        """Build the object, move it, and make the calls that come before the probed one."""
        if self._candidates.kind is not None:
            self._trial.subjects.append(building := MadeUpCall(self._probed, INIT, Traits()))
            self._run_step("as it is built", building, self._probed.build)
            if self._candidates.callee.style == "constructor":
                self._trial.calls, self._trial.is_on_gpu = len(self._trial.passed), building.is_on_gpu
            if not self._runner.errors and self._setup.scenario is MOVED:
                self._run_step("as it is moved", self._subject(), lambda: None)  # The scenario moves it before a call.
        for root, name in values.earlier_calls(self._setup.plan):
            if not self._runner.errors:
                subject = MadeUpCall(self._probed, root, Traits(is_followed=True))
                self._run_step(f"in {name}()", subject, partial(self._probed.call, root))
        self._probed.was_used = bool(values.earlier_calls(self._setup.plan))

    def _use(self) -> None:
        """Make the probed call in each way that the scenario needs."""
        is_forward = self._candidates.callee.style == "module"
        has_modes = isinstance(self._probed.instance, nn.Module)
        self._run_mode("train" if is_forward else None)
        if self._setup.scenario in (MOVED_AFTER_USE, LOAD_ON_CPU) and self._trial.calls:
            return
        if is_forward or (has_modes and (not self._trial.calls or self._candidates.reach.mentions("training"))):
            self._run_mode("eval")

    def _run_mode(self, mode: str | None) -> None:
        in_mode = f" in {mode} mode" if mode else ""
        if mode is not None and self._setup.scenario is MOVED:
            self._run_step(f"in {mode}()", self._subject(), partial(self._set_mode, mode))
        elif mode is not None:
            with suppress(Exception):
                self._set_mode(mode)
        if (
            self._run_call(in_mode.strip() or "when it is called", self._call) is None
            or self._setup.scenario is not MOVED
        ):
            return
        outputs = self._run_call(f"on its second call{in_mode}", self._call_with_gradients)
        if outputs is None:
            return
        self._run_step(f"in the backward pass{in_mode}", self._subject(), partial(self._backward, outputs))
        if mode != "eval" and _has_random_branch(self._trial, self._candidates):
            for _ in range(_CALLS_FOR_RANDOM_BRANCH):
                self._run_call(f"on a later call{in_mode}, by chance", self._call)

    def _set_mode(self, mode: str) -> None:
        if mode == "eval":
            self._probed.actions.append(Action("eval", self._maker.placing))
        self._probed.instance.train(mode == "train")

    def _backward(self, outputs: list[Tensor]) -> None:
        if ends := [output for output in outputs if output.requires_grad and output.layout is torch.strided]:
            self._probed.actions.append(Action("backward", self._maker.placing))
            torch.autograd.backward(ends, [torch.ones_like(end) for end in ends])

    def _subject(self) -> MadeUpCall:
        return MadeUpCall(self._probed, CALL, self._traits)

    def _run_call(self, step: str, call: Callable[[], list[Tensor]]) -> list[Tensor] | None:
        """Make the probed call, labelled `step`, and return the tensors in its result, or None if it raised."""
        subject = self._subject()
        if not any(not known.is_constructor for known in self._trial.subjects):
            self._trial.subjects.append(subject)
        outputs = self._run_step(step, subject, call)
        self._trial.is_on_gpu |= subject.is_on_gpu
        if outputs and not self._faults and subject.is_on_gpu and subject.blames == "project":
            self._check_results(subject, outputs)
        return outputs

    def _run_step(self, step: str, subject: MadeUpCall, action: Callable[[], _Result]) -> _Result | None:
        """Run `action` with the scenario's device setup, and return its result, or None if it raised."""
        self._step, errors_before = step, len(self._runner.errors)
        subject.undo.callback(default_device.forget)
        result = self._runner.run(subject, action)
        if len(self._runner.errors) == errors_before:
            self._trial.passed.add(step)
        elif not (raised := self._runner.errors[-1]).is_fault and not _CAUSED_BY_PROBE.search(str(raised.error)):
            self._trial.errors[step], self._trial.actions[step] = raised, tuple(self._probed.actions)
        return result

    def _call(self) -> list[Tensor]:
        """Make the probed call, and return the tensors in its result."""
        self._trial.has_gpu_input |= self._has_gpu_weights()
        found = tensors_and_modules_in(self._probed.call(CALL), _OUTPUT_DEPTH)
        outputs = [value for value in found if isinstance(value, Tensor)]
        self._probed.was_used = True
        self._trial.calls += 1
        self._trial.ends_on_gpu |= first_gpu(outputs) is not None
        return outputs

    def _call_with_gradients(self) -> list[Tensor]:
        """Make the probed call with inputs that need gradients, if it takes such, and return its output tensors.

        Otherwise code with no weights would have no backward pass.
        """
        self._maker.wants_gradients = True
        try:
            return self._call()
        except RuntimeError as error:
            if "grad" not in str(error):
                raise
        finally:
            self._maker.wants_gradients = False
        return self._call()

    def _check_results(self, subject: MadeUpCall, outputs: list[Tensor]) -> None:
        """Add a finding for each result that is on a device which nobody chose."""
        function, device = self._candidates.callee.function, self._setup.placing.device
        has_gpu_input = first_gpu(self._maker.tensors) is not None or subject.was_told or self._has_gpu_weights()
        if function is None or not has_gpu_input or self._setup.placing.on_cpu:
            return
        definition = site_of_function(function.__code__)
        returns = [node for node in ast.walk(definition.node) if isinstance(node, ast.Return)]
        use = Site(definition.source, returns[0]) if len(returns) == 1 else definition
        subject.arguments = {"inputs": self._maker.tensors}
        with internals.unwatched():
            for tensor in outputs:
                origin = results.misplacement(tensor, device, self._candidates.knowledge.files.__contains__)
                if origin is not None and (finding := results.finding_of(tensor, origin, subject, device, use)):
                    self._add(finding)

    def _has_gpu_weights(self) -> bool:
        owner = self._probed.instance
        return isinstance(owner, nn.Module) and first_gpu([*owner.parameters(), *owner.buffers()]) is not None

    def record(self, event: Event, doubts: tuple[Guess, ...] = ()) -> None:
        """Keep the finding for an event, unless the probe has caused it or the scenario is not about it."""
        operands = event.operands if isinstance(event, Fault) else ()
        if isinstance(event, Fault):
            self._runner.note_fault(event.error)
            self._faults += 1
            if not self._counts(event):
                return
            if (key := event.key) not in self._doubts or event.code is codes.UNSUPPORTED:
                self._doubts[key] = tuple(probe_doubts.about_fault(event, self._probed, self._setup.scenario))
            doubts = (*doubts, *self._doubts[key], *moved_after_use.doubts_about(event))
        super().record(event, doubts)
        is_about_input = any(operand.tensor is tensor for operand in operands for tensor in self._maker.tensors)
        for _, row in self._rows.take():
            self._add(Finding.from_dict(row), is_about_input)
        if self._setup.ends_at and self._setup.ends_at <= self._trial.seen.keys():
            raise Settled

    def _counts(self, fault: Fault) -> bool:
        places = [operand.place for operand in fault.operands]
        made_up = [root for place in places if isinstance(root := place.root, MadeUp)]
        is_left_from_search = any(root.maker is not self._maker for root in made_up)  # It lay in a cache.
        if is_left_from_search or _CAUSED_BY_PROBE.search(str(fault.error)):
            return False
        blames = self._runner.subject.blames if self._runner.subject else "project"
        if blames == "stale":
            return any(place.stale or place.root.stale for place in places)
        if blames == "inputs":
            return any(not root.on_gpu for root in made_up)
        return blames == "project"

    def _add(self, finding: Finding, is_about_input: bool = False) -> None:
        if cause_of(finding) in self._setup.known:
            self._trial.known.add(cause_of(finding))
            return
        sighting = Sighting([], self._setup, self._step, tuple(self._probed.actions))
        if finding.confidence == "possible":
            self._trial.possible.append(sighting)
        else:
            sighting = self._trial.seen.setdefault(cause_of(finding), sighting)
        if finding not in sighting.findings:
            sighting.findings.append(finding)
        sighting.needs_input_on_cpu |= is_about_input and finding.code == codes.HOST_ONLY.name


def _has_random_branch(trial: Trial, candidates: Candidates) -> bool:
    """Return whether the code that ran has a branch that only some calls take, as an augmentation does."""
    functions = [body.node for body in candidates.reach.close]
    functions += [method for kind in trial.classes_run for method in code.methods_of(kind)]
    nodes = (node for function in functions for node in ast.walk(function))
    tests = (node.test for node in nodes if isinstance(node, ast.If | ast.IfExp))
    return any(re.search(r"\brand|\.uniform|bernoulli", ast.unparse(test)) for test in tests)
