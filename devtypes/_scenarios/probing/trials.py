"""Runs one trial: builds a module, calls it as training and evaluation would, and notes what goes wrong."""

import ast
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch
from torch import Tensor

from devtypes._core import codes
from devtypes._diagnostics.emit import Event
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._rules import guesses
from devtypes._rules.guesses import Guess
from devtypes._runtime import session
from devtypes._runtime.device import gpus
from devtypes._runtime.events.faults import Fault
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.objects import tensors_and_modules_in
from devtypes._runtime.tracking.placement import CPU, first_gpu
from devtypes._scenarios import errors
from devtypes._scenarios.probing.made_up import MadeUpCall, ProbedModule
from devtypes._scenarios.probing.search import code
from devtypes._scenarios.probing.search.attempts import seed
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import MadeUp, Maker, Placing
from devtypes._scenarios.probing.values import Plan
from devtypes._scenarios.runner import CallError, Runner
from devtypes._scenarios.scenario import Scenario, Use
from devtypes._scenarios.ways.moved import MOVED

_Result = TypeVar("_Result")

_CALLS_FOR_RANDOM_BRANCH = 8
_OUTPUT_DEPTH = 4
_SEEDS_FOR_ERRORS = (0, 1, 2)
"""A GPU draws other random numbers than the CPU, so one run on each could differ by chance."""
_CAUSED_BY_PROBE = re.compile(r"only be called in training mode|backward through the graph a second time")
"""What backward raises only because the probe asks for it in eval mode, or again with state that was kept."""


@dataclass(frozen=True)
class Setup:
    """All that decides a trial."""

    plan: Plan
    placing: Placing
    current_gpu: int
    """The index of the GPU that a bare `.cuda()` means."""
    device_attributes: tuple[str, ...] = ()
    """The attributes to set as a GPU user would, on the module and on its parts."""
    scenario: Scenario = MOVED
    seed: int = 0


@dataclass
class Sighting:
    """The findings for one cause, and how a trial met it."""

    findings: list[Finding]
    plan: Plan
    step: str
    """When it was first met, in words such as "in eval mode"."""
    needs_input_on_cpu: bool = False
    """Whether the code wants one of its inputs, untouched, on the CPU."""
    doubts: tuple[Guess, ...] = ()
    """The guesses that lower it to `possible`."""


@dataclass
class Trial:
    """What one trial has shown."""

    seen: dict[CauseKey, Sighting] = field(default_factory=dict)
    """The device faults of which there is no doubt so far."""
    possible: list[Sighting] = field(default_factory=list)
    """The device faults that may come from the probe's own choices."""
    errors: dict[str, CallError] = field(default_factory=dict)
    """For each step that raised something other than a device fault, that exception."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For each of those steps, why the project is not blamed for its exception."""
    passed: set[str] = field(default_factory=set)
    """The steps that ran to their end."""
    calls: int = 0
    """How many calls of the module returned."""
    ends_on_gpu: bool = False
    """Whether any call returned a tensor on a GPU."""
    classes_run: set[type] = field(default_factory=set)


class SilentRecorder(Recorder):
    """A recorder that goes on past every fault, and records none."""

    def __init__(self) -> None:
        super().__init__(MemoryJournal(), keep_going=True)

    def record(self, event: Event, doubts: tuple[Guess, ...] = ()) -> None:
        """Ignore the event."""


def run(candidates: Candidates, setup: Setup) -> Trial:
    """Run a trial on the simulated GPU that `setup` names. An exception that only the GPU raises is a finding too."""
    trial = _run_on_gpu(candidates, setup)
    findings = {}
    for step, raised in trial.errors.items():
        verdict = errors.examine(raised, setup.placing.device, frames.is_users_file)
        trial.reasons[step] = verdict.doubt
        if verdict.finding is not None:
            findings[step] = verdict.finding
    for number in _SEEDS_FOR_ERRORS if findings else ():
        on_cpu = _run_on_cpu(candidates, replace(setup, seed=number))
        on_gpu = trial if number == setup.seed else _run_on_gpu(candidates, replace(setup, seed=number))
        for step in list(findings):
            if step in on_cpu.errors or step not in on_cpu.passed or step not in on_gpu.errors:
                trial.reasons[step] = "the CPU can fail too" if step in on_gpu.errors else "it fails only at times"
                del findings[step]
    for step, finding in findings.items():
        del trial.errors[step]
        trial.seen.setdefault(cause_of(finding), Sighting([finding], setup.plan, step))
    return trial


def _run_on_gpu(candidates: Candidates, setup: Setup) -> Trial:
    with torch.accelerator.device_index(setup.current_gpu):
        return _TrialRun(candidates, setup).run()


def _run_on_cpu(candidates: Candidates, setup: Setup) -> Trial:
    """Run the same trial as on a machine with no GPU."""
    assert gpus.simulated is not None
    with ExitStack() as stack:
        stack.callback(gpus.simulated.show, True)
        gpus.simulated.show(False)
        return _TrialRun(candidates, replace(setup, placing=Placing(CPU, has_no_gpu=True))).run()


class _TrialRun(Recorder):
    """Takes a module through the steps of a trial, and records the faults of each."""

    def __init__(self, candidates: Candidates, setup: Setup) -> None:
        self._rows = MemoryJournal()
        super().__init__(self._rows, keep_going=True)
        self._candidates, self._setup = candidates, setup
        self._maker = Maker(candidates, setup.plan, setup.placing)
        self._module = ProbedModule(candidates.kind, self._maker, setup.device_attributes)
        self._runner = Runner(Use(setup.scenario, setup.placing.device))
        self._trial = Trial(classes_run=self._module.classes_run)
        self._step = ""

    def run(self) -> Trial:
        """Run every step, and return what they have shown."""
        with session.recording(self), torch.enable_grad():
            seed(self._setup.seed)
            self._run_step("as it is built", "__init__", lambda _: self._module.build())
            if not self._runner.errors:
                self._run_step("as it is moved", "to", lambda _: None)  # The scenario moves it before any call.
            if not self._runner.errors:
                self._run_mode("train")
                self._run_mode("eval")
        return self._trial

    def _run_mode(self, mode: str) -> None:
        forward = self._candidates.method
        self._run_step(f"in {mode}()", "train", lambda call: call.owner.train(mode == "train"))
        if self._run_step(f"in {mode} mode", forward, self._call) is None:
            return
        outputs = self._run_step(f"on its second call in {mode} mode", forward, self._call_with_gradients)
        if outputs is None:
            return
        self._run_step(f"in the backward pass in {mode} mode", forward, lambda _: _backward(outputs))
        if mode == "train" and _has_random_branch(self._trial):
            for _ in range(_CALLS_FOR_RANDOM_BRANCH):
                self._run_step("on a later call in train mode, by chance", forward, self._call)

    def _run_step(self, step: str, method: str, action: Callable[[MadeUpCall], _Result]) -> _Result | None:
        """Run one subject, and return the action's result, or None if it raised."""
        self._step, errors_before = step, len(self._runner.errors)
        subject = MadeUpCall(self._module, method, step)
        result = self._runner.run(subject, lambda: action(subject))
        if len(self._runner.errors) == errors_before:
            self._trial.passed.add(step)
        elif not (raised := self._runner.errors[-1]).is_fault and not _CAUSED_BY_PROBE.search(str(raised.error)):
            self._trial.errors[step] = raised
        return result

    def _call(self, subject: MadeUpCall) -> list[Tensor]:
        """Call the module, and return the tensors in its result."""
        found = tensors_and_modules_in(subject.call_module(), _OUTPUT_DEPTH)
        outputs = [value for value in found if isinstance(value, Tensor)]
        self._trial.calls += 1
        self._trial.ends_on_gpu |= first_gpu(outputs) is not None
        return outputs

    def _call_with_gradients(self, subject: MadeUpCall) -> list[Tensor]:
        """Call it with inputs that need gradients, if it takes such. Else one with no weights has no backward."""
        self._maker.wants_gradients = True
        try:
            return self._call(subject)
        except RuntimeError as error:
            if "grad" not in str(error):
                raise
        finally:
            self._maker.wants_gradients = False
        return self._call(subject)

    def record(self, event: Event, doubts: tuple[Guess, ...] = ()) -> None:
        """Add an event's finding to the trial, unless the probe itself has caused it."""
        operands = event.operands if isinstance(event, Fault) else ()
        made_up = [root for operand in operands if isinstance(root := operand.place.root, MadeUp)]
        if isinstance(event, Fault):
            self._runner.note_fault(event.error)
            is_left_from_search = any(root.maker is not self._maker for root in made_up)  # It lay in a cache.
            if is_left_from_search or _CAUSED_BY_PROBE.search(str(event.error)):
                return
            has_unusual_dtype = any(self._maker.has_unusual_dtype(root.path) for root in made_up)
            if event.code is codes.UNSUPPORTED and has_unusual_dtype and guesses.UNUSUAL_DTYPE.is_on:
                doubts = (*doubts, guesses.UNUSUAL_DTYPE)
        super().record(event, doubts)
        is_about_input = any(operand.tensor is tensor for operand in operands for tensor in self._maker.tensors)
        for _, row in self._rows.take():
            finding, sighting = Finding.from_dict(row), Sighting([], self._setup.plan, self._step)
            if doubts:
                self._trial.possible.append(sighting)
            else:
                sighting = self._trial.seen.setdefault(cause_of(finding), sighting)
            sighting.findings.append(finding)
            sighting.needs_input_on_cpu |= is_about_input and finding.code == codes.HOST_ONLY.name


def _has_random_branch(trial: Trial) -> bool:
    """Return whether a part of the module has a branch that only some calls take, as an augmentation does."""
    tests = (
        node.test
        for kind in trial.classes_run
        for method in code.methods_of(kind)
        for node in ast.walk(method)
        if isinstance(node, ast.If | ast.IfExp)
    )
    return any(re.search(r"\brand|\.uniform|bernoulli", ast.unparse(test)) for test in tests)


def _backward(outputs: list[Tensor]) -> None:
    if ends := [output for output in outputs if output.requires_grad and output.layout is torch.strided]:
        torch.autograd.backward(ends, [torch.ones_like(end) for end in ends])
