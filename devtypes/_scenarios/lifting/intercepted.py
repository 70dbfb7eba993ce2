"""A test's call into the project, as the subject of a scenario.

No data moves. The storages are tagged anew, so identity, views and gradients are as they would be without the lift.
"""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from devtypes._rules import guesses
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.events import policy
from devtypes._runtime.tracking import frames, placement
from devtypes._runtime.tracking.placement import CPU, Cause, Placement, holder, mark, on_record
from devtypes._scenarios.lifting import doubts
from devtypes._scenarios.lifting.contents import DATA_LOADING_TYPES, MOVE_METHODS, Contents, is_movable, moves_itself
from devtypes._scenarios.subject import Subject
from devtypes._source.instructions import site_at

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_LOWERED = torch.device("cpu")
"""The CPU device that takes the place of a GPU which the project has stored, until the next lifted call."""


@dataclass
class Project:
    """What all the intercepted calls of one process share."""

    gpus: Gpus
    note_gap: Callable[[str, str, int], None]
    """Records that code ran on the CPU only. It takes a file, a reason and a line."""
    is_own_class: Callable[[type], bool]
    files: set[str]
    built_for_cpu: Any = field(default_factory=WeakIdKeyDictionary)
    """The objects whose constructor a test has told to use the CPU."""


class InterceptedCall(Subject):
    """The outermost call into the project, caught in its own frame before its first line runs."""

    def __init__(self, frame: FrameType, variables: dict[str, Any], project: Project) -> None:
        code, owner = frame.f_code, variables.get("self")
        arguments = {name: variables[name] for name in _parameter_names(code) if name in variables and name != "self"}
        super().__init__(
            name=code.co_qualname,
            file=code.co_filename,
            line=code.co_firstlineno,
            owner=owner,
            arguments=arguments,
            doubts=doubts.from_names(frame, owner),
        )
        self.code, self._project = code, project
        closure = [value for name, value in variables.items() if name not in arguments and name != "self"]
        if "self" in _parameter_names(code) and is_movable(owner):
            self._own = Contents([owner], closure)
        else:
            self._own = Contents([], [owner, *closure])
        self._given = Contents(arguments.values())
        self._results: list[Any] = []
        self.contents = contents = self._own.joined(self._given)
        self.has_tensors = bool(contents.free or contents.held or contents.modules)

        is_given_cpu = any(_is_cpu(value) and guesses.concerns_device(name) for name, value in variables.items())
        is_init = code.co_name == "__init__"
        self.is_constructor = contents.has_unbuilt_module or (
            is_init and (is_given_cpu or isinstance(owner, nn.Module))
        )
        if not self.is_constructor:
            self.asks_for_cpu = is_given_cpu or self._has_gpu_turned_off(variables) or self._has_object_for_cpu()
        elif is_init and is_given_cpu and _caller_names_device(frame):
            self.asks_for_cpu = True
            with suppress(TypeError):  # It takes no weak reference.
                project.built_for_cpu[owner] = True

    def obstacle(self) -> str | None:
        """Return why no scenario can lift this call, or None if one can. It is empty if the user need not be told."""
        if self.is_constructor:
            return None
        if self.code.co_name in (*MOVE_METHODS, "cpu"):
            return ""
        if isinstance(self.owner, DATA_LOADING_TYPES):
            return "it is a method of a Dataset, a DataLoader or a Sampler, which load data on the CPU"
        if torch.is_autocast_enabled("cpu") or torch.get_default_device() != CPU:
            return "it is called under CPU autocast, or with a default device set"
        lacked = self._project.gpus.kind.lacked_dtypes
        tensors = (*self.contents.free, *self.contents.held)
        if any(not _can_be_lifted(tensor) or tensor.dtype in lacked for tensor in tensors):
            return "it is given a kind of tensor that the simulated GPU cannot hold"
        return None

    def move_owner(self, device: torch.device) -> None:
        """Put on the device what the owner and the function's closure would have there after a move."""
        self._lift(self._own, device)

    def place_arguments(self, device: torch.device) -> None:
        """Put on the device what a user could move of the arguments."""
        self._lift(self._given, device)

    def build_for(self, device: torch.device) -> None:
        """Leave the constructor's arguments on the CPU. A later call finds them in the object, and lifts them."""
        self.stay_on_cpu("")

    def stay_on_cpu(self, reason: str) -> None:
        """Mark the arguments as the user's own, so that a later lifted call may move them."""
        _mark_as_given(self.contents.free)
        if reason and (self.contents.free or self.contents.held):
            self._project.note_gap(self.file, reason, self.line)

    def hand_back(self, result: Any) -> Any:
        """Return a result as the test is to see it: on the CPU, and its own to move."""
        if type(result) is Tensor:
            _mark_as_given([result])
        elif is_movable(result):
            _mark_as_given(Contents([result]).free)
        if not self.is_on_gpu:
            return result
        self._results.append(result)
        return _with_cpu_for_gpu(result)

    def finish(self) -> None:
        """Leave what the call has stored fit for the test, which has no GPU."""
        if self.is_on_gpu:
            for stored in self._contents_now().devices:
                if _is_gpu(stored.value):
                    stored.table[stored.key] = _LOWERED if isinstance(stored.value, torch.device) else "cpu"
        elif self.is_constructor:
            _mark_as_given(self._contents_now().free)

    def _contents_now(self) -> Contents:
        """Walk the call's values again, with its results, to find what the call has stored in them."""
        return Contents(self.contents.free_roots, [*self.contents.held_roots, *self._results])

    def _lift(self, contents: Contents, device: torch.device) -> None:
        """Tag the tensors as being on a device, and put a GPU in place of each stored device to compute on."""
        if device.type == "cpu":
            _mark_as_given(contents.free)
            return
        if not self.is_on_gpu:
            self._show_gpus()
        tensors = [*contents.free, *filter(self._came_from_user, contents.held)]
        tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
        _mark(tensors, Placement(device, True, Cause.GIVEN))
        for stored in contents.devices:
            if stored.value is _LOWERED or (stored.is_compute_device and _is_cpu(stored.value)):
                stored.table[stored.key] = device if isinstance(stored.value, torch.device) else str(device)

    def _show_gpus(self) -> None:
        """Let the project see GPUs until the call ends. Whatever is on one then is on the CPU again."""
        self.is_on_gpu = True
        self.undo.enter_context(placement.lending())
        self.undo.callback(self._project.gpus.show, False)
        self.undo.callback(setattr, policy.current, "watches_new_threads", False)
        self._project.gpus.show(True)
        policy.current.watches_new_threads = True

    def _came_from_user(self, tensor: Tensor) -> bool:
        """Return whether a held tensor has its device from the user, and not from a line of the project's."""
        place: Placement | None = on_record(holder(tensor))
        if place is None or place.root.cause not in (Cause.DEFAULT, Cause.HOST):
            return True
        return place.root.line is None or place.root.line[0].co_filename not in self._project.files

    def _has_gpu_turned_off(self, variables: dict[str, Any]) -> bool:
        """Return whether an argument or an attribute is a flag such as `use_cuda=False`."""
        flags = (name for name, value in variables.items() if value is False)
        return self.contents.has_gpu_turned_off or any(map(guesses.names_gpu_flag, flags))

    def _has_object_for_cpu(self) -> bool:
        """Return whether the test has set up one of the call's objects for the CPU.

        An object of the project's that chose the CPU by default does not count: it gets the GPU in its place.
        """
        built_for_cpu = self._project.built_for_cpu
        owners = (owner for owner in self.contents.owners if type(owner).__weakrefoffset__)
        if built_for_cpu and any(owner in built_for_cpu for owner in owners):
            return True
        for stored in self.contents.devices:
            if stored.is_compute_device and _is_cpu(stored.value) and stored.value is not _LOWERED:
                kind = type(stored.owner)
                if not moves_itself(kind) and not self._project.is_own_class(kind):
                    return True
        return False


def _parameter_names(code: CodeType) -> tuple[str, ...]:
    count = code.co_argcount + code.co_kwonlyargcount
    count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[:count]


def _caller_names_device(constructor: FrameType) -> bool:
    """Return whether the line that builds an object passes a device, and does not leave it at its default."""
    users = (frame for frame in frames.stack() if frames.owner_of(frame) is frames.Owner.USER)
    caller = next((frame for frame in users if frame.f_code.co_name != "__init__"), constructor)
    return doubts.may_pass_device(site_at((caller.f_code, caller.f_lasti)))


def _mark_as_given(tensors: Iterable[Tensor]) -> None:
    """Tag tensors as being on the CPU by the choice of the project's user."""
    _mark(tensors, Placement(CPU, False, Cause.GIVEN))


def _mark(tensors: Iterable[Tensor], place: Placement) -> None:
    for tensor in tensors:
        if type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided and tensor.is_cpu:
            try:
                mark(tensor.untyped_storage(), place)
            except RuntimeError:
                mark(holder(tensor), place)
        elif _can_be_lifted(tensor):
            mark(holder(tensor), place)


def _can_be_lifted(tensor: Tensor) -> bool:
    is_plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    return is_plain and tensor.is_cpu and not (tensor.is_quantized or tensor.is_mkldnn or tensor.is_nested)


def _is_cpu(value: object) -> bool:
    return (type(value) is torch.device and value.type == "cpu") or (type(value) is str and value == "cpu")


def _is_gpu(value: object) -> bool:
    kind = value.type if isinstance(value, torch.device) else str(value).partition(":")[0]
    return kind in ("cuda", "mps")


def _with_cpu_for_gpu(result: Any) -> Any:
    """Return a device, or a tuple or a list that has some, with the CPU in place of each GPU."""
    if type(result) is torch.device:
        return _LOWERED if _is_gpu(result) else result
    if type(result) in (tuple, list) and any(type(item) is torch.device for item in result):
        return type(result)(map(_with_cpu_for_gpu, result))
    return result
