"""Lifts each outermost call that a test makes into the project: it runs in a scenario, on a simulated GPU."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

from devtypes._diagnostics.finding import Note
from devtypes._diagnostics.journal import Journal
from devtypes._runtime.base import internals, mode
from devtypes._runtime.device.gpus import Gpus
from devtypes._scenarios.lifting.gate import gate
from devtypes._scenarios.lifting.intercepted import InterceptedCall, Project
from devtypes._scenarios.lifting.sampling import Sampler
from devtypes._scenarios.moved import MOVED
from devtypes._scenarios.runner import CallError, Runner

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class Lifter:
    """Turns the calls that pass the gate into subjects, and hands them to the runner."""

    def __init__(self, gpus: Gpus, index: int, journal: Journal) -> None:
        self.files: set[str] = set()
        """The project's files whose functions pass the gate."""
        self.call: InterceptedCall | None = None
        """The outermost call that is running now."""
        self.runner = Runner(MOVED, gpus.devices[index])
        self.thread = threading.get_ident()
        self._gpus, self._journal = gpus, journal
        self._project = Project(gpus, self.leave, self._is_own_class, self.files)
        self._sampler = Sampler()
        self._process = os.getpid()
        self._gaps: set[tuple[str, int, str]] = set()
        gpus.show(False)

    def start_test(self, is_lifted: bool) -> None:
        """Prepare for the next test. One that is not lifted is not watched either, and can use `torch.compile`."""
        gate.handler = self if is_lifted else None
        self._gpus.may_compile = not is_lifted
        self._sampler.forget()
        self.runner.errors.clear()
        self.thread = threading.get_ident()

    def take_errors(self) -> list[CallError]:
        """Return the exceptions that have escaped from calls on the GPU since the test started, and forget them."""
        errors, self.runner.errors = self.runner.errors, []
        return errors

    def adopt(self, file: str) -> None:
        """Count a file as the project's own."""
        self.files.add(file)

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
        outer_frame, was_shown = gate.frame, bool(self._gpus.count)
        gate.frame = outer_frame or sys._getframe()
        self._gpus.show(False)
        try:
            with mode.switched_on():
                yield
        finally:
            self._gpus.show(was_shown)
            gate.frame = outer_frame

    def skip_other_thread(self, frame: FrameType) -> None:
        """Record that a call was not lifted because it is outside the test's thread."""
        code = frame.f_code
        self.leave(code.co_filename, "it is called in a thread that the test started", code.co_firstlineno)

    def begin(self, frame: FrameType) -> bool:
        """Arrange the call that runs in `frame`, and return whether `end` must be called for it."""
        if os.getpid() != self._process or _is_traced():
            return False
        with internals.unwatched():
            variables = dict(frame.f_locals)
            if not self._sampler.takes(frame.f_code, variables):
                return True
            call = self.call = InterceptedCall(frame, variables, self._project)
            if (obstacle := call.obstacle()) is None:
                self.runner.begin(call)
            else:
                call.stay_on_cpu(obstacle)
        call.undo.enter_context(mode.switched_on())
        return True

    def hand_back(self, result: Any) -> Any:
        """Return what the outermost call returns or yields, as the test is to see it."""
        if self.call is None:
            return result
        with internals.unwatched():
            return self.call.hand_back(result)

    def end(self, error: BaseException | None) -> None:
        """Bring everything of the outermost call back to the CPU. `error` is the exception that ends it, if any."""
        if (call := self.call) is None:
            return
        self.call = None
        self.runner.end(call, error if call.is_on_gpu else None)
        with internals.unwatched():
            call.finish()

    def _is_own_class(self, kind: type) -> bool:
        modules = (sys.modules.get(base.__module__) for base in kind.__mro__)
        return any(getattr(module, "__file__", None) in self.files for module in modules)


def _is_traced() -> bool:
    """Return whether a compiler is tracing the call. It would record what the simulation adds to a move."""
    return torch.compiler.is_compiling() or internals.is_tracing()
