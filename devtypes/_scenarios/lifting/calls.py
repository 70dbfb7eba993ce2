"""Lifts one call onto a simulated GPU, and lowers all of it again at the end.

No data moves. The storages are tagged anew, so identity, views and gradients are as they would be without the lift.
"""

import inspect
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from devtypes._diagnostics.finding import Note
from devtypes._diagnostics.journal import Journal
from devtypes._runtime.base import internals, mode
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.events import policy
from devtypes._runtime.tracking import frames, placement
from devtypes._runtime.tracking.placement import CPU, Cause, Placement, holder, mark, on_record
from devtypes._scenarios.lifting import intent
from devtypes._scenarios.lifting.arguments import Arguments, is_movable, moves_itself
from devtypes._scenarios.lifting.gate import gate
from devtypes._scenarios.lifting.sampling import Sampler
from devtypes._source.instructions import site_at

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_ASKS_FOR_CPU = "told to use the CPU"
_LOWERED = torch.device("cpu")
"""Takes the place of the GPU in what the project has stored, until the next lift."""


class Call:
    """The outermost one into the project."""

    def __init__(self, roots: list[tuple[list[Any], bool]], arguments: Arguments, is_lifted: bool) -> None:
        self.roots, self.arguments, self.is_lifted = roots, arguments, is_lifted
        self.undo = ExitStack()
        self.is_construction = arguments.is_building


class Lifter:
    def __init__(self, gpus: Gpus, index: int, journal: Journal) -> None:
        self.files: set[str] = set()
        """The project's."""
        self.call: Call | None = None
        self._sampler = Sampler()
        self._gpus, self._device, self._journal = gpus, gpus.devices[index], journal
        self._process = os.getpid()
        self.thread = threading.get_ident()
        self._gaps: set[tuple[str, int, str]] = set()
        self._host_functions: dict[CodeType, bool] = {}
        self._told_cpu: Any = WeakIdKeyDictionary()
        gpus.show(False)

    def start_test(self, is_lifted: bool) -> None:
        """A test that is not lifted is not watched either, and has Dynamo as it would without the plugin."""
        gate.keeper, self._gpus.may_compile = self if is_lifted else None, not is_lifted
        self._sampler.forget()
        self.thread = threading.get_ident()

    def adopt(self, file: str) -> None:
        self.files.add(file)

    def leave(self, file: str, reason: str, line: int = 1) -> None:
        """Note what was not lifted."""
        if (file, line, reason) not in self._gaps:
            self._gaps.add((file, line, reason))
            self._journal.add_gap(Note(os.path.abspath(file), line, 1, reason))

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Watch a module's own tensors being made. What it decides now lasts, so it sees no GPU, as the tests do."""
        if threading.get_ident() != self.thread:
            yield
            return
        is_outermost, was_shown = gate.frame is None, bool(self._gpus.count)
        gate.frame = gate.frame or sys._getframe()
        self._gpus.show(False)
        try:
            with mode.switched_on():
                yield
        finally:
            self._gpus.show(was_shown)
            gate.frame = None if is_outermost else gate.frame

    def miss(self, frame: FrameType) -> None:
        self.leave(frame.f_code.co_filename, "called in a thread of the test's", frame.f_code.co_firstlineno)

    def begin(self, frame: FrameType) -> bool:
        if os.getpid() != self._process or _is_traced():
            return False
        with internals.unwatched():
            variables = dict(frame.f_locals)
            if not self._sampler.takes(frame.f_code, variables):
                return True
            roots = _roots(frame.f_code, variables)
            arguments = _arguments(roots)
            obstacle = self._obstacle(frame, variables, arguments)
            call = self.call = Call(roots, arguments, is_lifted=obstacle is None)
            if call.is_lifted:
                self._lift(call)
            else:
                self._mark(arguments.free, Placement(CPU, False, Cause.GIVEN))
                if obstacle and (arguments.free or arguments.held):
                    self.leave(frame.f_code.co_filename, obstacle, frame.f_code.co_firstlineno)
        call.undo.enter_context(mode.switched_on())
        return True

    def hand_back(self, result: Any) -> Any:
        """What the test gets, it can move."""
        if self.call is None:
            return result
        with internals.unwatched():
            if type(result) is Tensor:
                self._mark([result], Placement(CPU, False, Cause.GIVEN))
            elif is_movable(result):
                self._mark(Arguments().add([result], True).free, Placement(CPU, False, Cause.GIVEN))
            if self.call.is_lifted:
                self.call.roots.append(([result], False))
                return _lowered(result)
        return result

    def end(self) -> None:
        if (call := self.call) is None:
            return
        self.call = None
        call.undo.close()
        with internals.unwatched():
            if call.is_construction:
                self._mark(_arguments(call.roots).free, Placement(CPU, False, Cause.GIVEN))
            elif call.is_lifted:
                for _, values, name in _arguments(call.roots).devices:
                    if _is_gpu(values[name]):
                        values[name] = _LOWERED if isinstance(values[name], torch.device) else "cpu"

    def _obstacle(self, frame: FrameType, variables: dict[str, Any], arguments: Arguments) -> str | None:
        """Why a call stays on the CPU. It is empty where there is nothing to tell the user."""
        code, owner = frame.f_code, variables.get("self")
        devices = [name for name, value in variables.items() if "device" in name and _is_cpu(value)]
        if code.co_name == "__init__":
            if devices and _is_asked_for(frame):
                with suppress(TypeError):
                    self._told_cpu[owner] = True
                return _ASKS_FOR_CPU
            arguments.is_building |= isinstance(owner, nn.Module) or bool(devices)
        if arguments.is_building or code.co_name in (*intent.MOVERS, "cpu"):
            return ""  # A module is built on the CPU, and then moved.
        if code not in self._host_functions:
            self._host_functions[code] = intent.is_host_function(frame)
        if self._host_functions[code] or isinstance(owner, intent.HOST_TYPES):
            return "meant for the host"
        if not (arguments.free or arguments.held or arguments.has_modules):
            return ""
        if devices or arguments.is_switched_off or any(map(intent.is_switched_off, variables, variables.values())):
            return _ASKS_FOR_CPU
        if self._is_told_cpu(arguments):
            return _ASKS_FOR_CPU
        if torch.is_autocast_enabled("cpu") or torch.get_default_device() != CPU:
            return "called under the CPU's autocast or a default device"
        if not all(
            _can_be_lifted(each) and each.dtype not in self._gpus.kind.lacked_dtypes
            for each in (*arguments.free, *arguments.held)
        ):
            return "given a kind of tensor that the simulated GPU cannot hold"
        return None

    def _is_told_cpu(self, arguments: Arguments) -> bool:
        """The project's own objects get the GPU in place of a CPU that they chose by default. A test's do not."""
        if self._told_cpu and any(each in self._told_cpu for each in arguments.owners if type(each).__weakrefoffset__):
            return True
        stored = (
            owner
            for owner, values, name in arguments.devices
            if _is_cpu(values[name]) and values[name] is not _LOWERED and name in intent.DEVICE_ATTRIBUTES
        )
        return not all(moves_itself(type(owner)) or self._is_projects(type(owner)) for owner in stored)

    def _is_projects(self, kind: type) -> bool:
        return any(getattr(sys.modules.get(each.__module__), "__file__", None) in self.files for each in kind.__mro__)

    def _lift(self, call: Call) -> None:
        call.undo.enter_context(placement.lending())
        call.undo.callback(self._gpus.show, False)
        call.undo.callback(setattr, policy.current, "watches_new_threads", False)
        self._gpus.show(True)
        policy.current.watches_new_threads = True
        tensors = [*call.arguments.free, *filter(self._is_users, call.arguments.held)]
        tensors += [each.grad for each in tensors if each.is_leaf and each.grad is not None]
        self._mark(tensors, Placement(self._device, True, Cause.GIVEN))
        for _, values, name in call.arguments.devices:
            before = values[name]
            if before is _LOWERED or (name in intent.DEVICE_ATTRIBUTES and _is_cpu(before)):
                values[name] = self._device if isinstance(before, torch.device) else str(self._device)

    def _is_users(self, tensor: Tensor) -> bool:
        """Whether a held tensor has its device from the user, and not from a line of the project's."""
        place: Placement | None = on_record(holder(tensor))
        if place is None or (root := place.root).cause not in (Cause.DEFAULT, Cause.HOST):
            return True
        return root.line is None or root.line[0].co_filename not in self.files

    @staticmethod
    def _mark(tensors: list[Tensor], place: Placement) -> None:
        for tensor in tensors:
            if type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided and tensor.is_cpu:
                try:
                    mark(tensor.untyped_storage(), place)
                except RuntimeError:
                    mark(holder(tensor), place)
            elif _can_be_lifted(tensor):
                mark(holder(tensor), place)


def _roots(code: CodeType, variables: dict[str, Any]) -> list[tuple[list[Any], bool]]:
    """The arguments, which are free, and what the function has by itself."""
    count = code.co_argcount + code.co_kwonlyargcount
    count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    given = {name for name in code.co_varnames[:count] if name != "self" or is_movable(variables.get(name))}
    free = [value for name, value in variables.items() if name in given]
    return [(free, True), ([value for name, value in variables.items() if name not in given], False)]


def _arguments(roots: list[tuple[list[Any], bool]]) -> Arguments:
    arguments = Arguments()
    for values, is_free in roots:
        arguments.add(values, is_free)
    return arguments


def _is_asked_for(frame: FrameType) -> bool:
    """Whether the caller names a device, as against leaving the parameter at its default."""
    caller = next(
        (
            each
            for each in frames.stack()
            if each.f_code.co_name != "__init__" and frames.owner_of(each) is frames.Owner.USER
        ),
        frame,
    )
    return intent.names_device(site_at((caller.f_code, caller.f_lasti)))


def _is_cpu(value: object) -> bool:
    return (type(value) is torch.device and value.type == "cpu") or (type(value) is str and value == "cpu")


def _is_gpu(value: object) -> bool:
    kind = value.type if isinstance(value, torch.device) else str(value).partition(":")[0]
    return kind in ("cuda", "mps")


def _lowered(result: Any) -> Any:
    if type(result) is torch.device:
        return _LOWERED if _is_gpu(result) else result
    has_device = type(result) in (tuple, list) and any(type(each) is torch.device for each in result)
    return type(result)(map(_lowered, result)) if has_device else result


def _can_be_lifted(tensor: Tensor) -> bool:
    is_plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    return is_plain and tensor.is_cpu and not (tensor.is_quantized or tensor.is_mkldnn or tensor.is_nested)


def _is_traced() -> bool:
    """A tracer would record what the simulation adds to a move."""
    return torch.compiler.is_compiling() or internals.is_tracing()
