"""Runs each outermost call that a test makes into the project on a simulated GPU. This is called lifting the call."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch

from devtypes._diagnostics.finding import Note
from devtypes._diagnostics.journal import Journal
from devtypes._runtime.base import internals, mode
from devtypes._runtime.device.gpus import Gpus
from devtypes._scenarios.lifting.gate import gate
from devtypes._scenarios.lifting.intercepted import InterceptedCall
from devtypes._scenarios.lifting.sampling import Goal, GoalReached, Sampler
from devtypes._scenarios.lifting.stage import Stage
from devtypes._scenarios.runner import Runner
from devtypes._scenarios.scenario import Use
from devtypes._scenarios.subject import Traits
from devtypes._scenarios.ways import default_device
from devtypes._scenarios.ways.moved import MOVED

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

TraitTable = dict[CodeType, Traits]


@dataclass
class Run:
    """One run of one test, and what has been seen of it so far."""

    sampler: Sampler
    traits: TraitTable = field(default_factory=dict)
    branches: set[int] = field(default_factory=set)
    """The branches of the project's code that it has taken."""
    watched: set[CodeType] = field(default_factory=set)
    """The functions of which one call was watched for tensors that it stores. That takes two more walks."""
    goal: Goal | None = None
    """It is only set while the test's own body runs, so that no fixture is cut short."""


class Lifter:
    """Runs a test's outermost calls into the project on a simulated GPU, in the current scenario."""

    def __init__(self, gpus: Gpus, index: int, journal: Journal, always_shows_gpus: bool) -> None:
        self.stage = Stage(gpus, self.leave, always_shows_gpus)
        self.runner = Runner(Use(MOVED, gpus.devices[index]))
        self.call: InterceptedCall | None = None
        """The outermost call that is running now."""
        self.run = Run(Sampler(set()))
        self.thread = threading.get_ident()
        self.mentioned_defaults: set[int] = set()
        """The variants of `default-device` that the project's files speak of."""
        self.on_result: Callable[[InterceptedCall, Any], None] = lambda call, result: None
        self.on_end: list[Callable[[InterceptedCall, BaseException | None], None]] = []
        """These are told of each call that has ended, and of the exception that ended it."""
        self._journal, self._process = journal, os.getpid()
        self._branches_on_gpu: dict[tuple[str, int], set[int]] = defaultdict(set)
        self._gaps: set[tuple[str, int, str]] = set()
        self._is_importing = False
        gpus.may_compile = False

    def start_run(self, use: Use, traits: TraitTable, forced: frozenset[int] = frozenset()) -> Run:
        """Reset the state for a new run of a test, and return its record.

        `traits` is what the test's first run has shown, and `forced` numbers the calls that must run on the GPU.
        """
        self.stage.start_run()
        if gate.observer is not None:
            gate.observer.begin_test()
        self.runner.use = use
        self.runner.errors.clear()
        self.run = Run(Sampler(self._branches_on_gpu[use.scenario.name, use.variant], forced), traits)
        self.thread = threading.get_ident()
        return self.run

    def note_question(self) -> None:
        """Note that the running code would choose a GPU if it were shown one."""
        if self._is_importing:
            self.stage.import_asked_for_gpus = True
        elif self.call is not None and not self.call.is_on_gpu:
            self.call.has_asked_for_gpus = True

    def adopt(self, file: str, source: bytes) -> None:
        """Count a file as the project's own."""
        self.stage.files.add(file)
        self.stage.project_sets_default |= default_device.sets_gpu(source)
        self.mentioned_defaults |= default_device.variants_mentioned(source)

    def leave(self, file: str, reason: str, line: int = 1) -> None:
        """Record, once, that the code at this line was not checked on a GPU, and why."""
        if (file, line, reason) not in self._gaps:
            self._gaps.add((file, line, reason))
            self._journal.add_gap(Note(os.path.abspath(file), line, 1, reason))

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Track the tensors that a module makes as it is imported. What it decides lasts, so it is shown no GPU."""
        if threading.get_ident() != self.thread:
            yield
            return
        before = gate.frame, self._is_importing, bool(self.stage.gpus.count)
        gate.frame, self._is_importing = gate.frame or sys._getframe(), True
        self.stage.show_gpus(False)
        try:
            with mode.switched_on():
                yield
        finally:
            gate.frame, self._is_importing, was_shown = before
            self.stage.show_gpus(was_shown)

    def skip_other_thread(self, frame: FrameType) -> None:
        """Record that a call was not checked on a GPU because it is outside the test's thread."""
        code = frame.f_code
        self.leave(code.co_filename, "it is called in a thread that the test started", code.co_firstlineno)

    def begin(self, frame: FrameType) -> bool:
        """Put the values of the call in `frame` on the scenario's devices, and return whether `end` must follow."""
        if os.getpid() != self._process or _is_traced():
            return False
        gate.branches.clear()
        gate.branches.add(id(frame.f_code))
        if (goal := self.run.goal) is not None:
            goal.count_call(self.run.branches)
        with internals.unwatched():
            variables = dict(frame.f_locals)
            if not self.run.sampler.takes(frame.f_code, variables):
                return True
            if (traits := self.run.traits.get(frame.f_code)) is None:
                traits = self.run.traits[frame.f_code] = Traits()
            call = InterceptedCall(frame, variables, traits, self.stage)
            # A call with no input may be one that restores some state, as `__exit__` does.
            if goal is not None and goal.is_reached and call.inputs and not internals.is_in_backward():
                self.run.goal = None
                raise GoalReached
            self.call = call
            obstacle = call.obstacle()
        if obstacle is None:
            call.undo.callback(default_device.forget)  # The project may set one, and the test has no GPU.
        call.undo.enter_context(mode.switched_on())
        if obstacle is not None:
            call.stay_on_cpu(obstacle)
        elif not internals.is_in_backward():
            self._begin_in_scenario(call)
        elif self.stage.has_tensors_on_gpu:
            call.continue_backward_pass(self.runner.use.device)
        return True

    def _begin_in_scenario(self, call: InterceptedCall) -> None:
        if (earlier := self.stage.last_traits.get(call.owner)) is not None:
            earlier.is_followed = True
        self.stage.last_traits.add(call.owner, call.traits)
        self.runner.begin(call)
        is_first = self.runner.use.scenario is MOVED and call.code not in self.run.watched
        if is_first or (call.blames == "stale" and not call.owner_was_used):
            self.run.watched.add(call.code)
            call.watch_for_kept_tensors()

    def hand_back(self, result: Any) -> Any:
        """Return what the outermost call returns or yields, as the test is to see it."""
        if self.call is None:
            return result
        with internals.unwatched():
            self.on_result(self.call, result)
            return self.call.hand_back(result)

    def end(self, error: BaseException | None) -> None:
        """Undo the device setup of the outermost call, and record what it did.

        `error` is the exception that ends it, if any.
        """
        self.run.branches |= gate.branches
        if (call := self.call) is None:
            self.run.sampler.note_left_out(gate.branches)
            return
        self.call = None
        self.runner.end(call, error if call.is_on_gpu else None)
        if call.is_on_gpu:
            self.run.sampler.note_lifted(gate.branches)
        with internals.unwatched():
            call.finish()
            call.traits.asks_for_gpus |= call.has_asked_for_gpus or self.stage.import_asked_for_gpus
            for listener in self.on_end:
                listener(call, error)


def _is_traced() -> bool:
    """Return whether a compiler is tracing the call. It would record what the simulation adds to a move."""
    return torch.compiler.is_compiling() or internals.is_tracing()
