"""Records the expressions, such as `x.device`, in scope where a tensor is made, so that a fix can suggest one.

By the time of the fault that function may have returned, so its variables are read when it makes the tensor.
"""

import inspect
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from devtypes._core.private_names import BUFFERS, MODULES, PARAMETERS
from devtypes._rules import guesses
from devtypes._rules.diagnoses import Basis, Target
from devtypes._rules.fixes.targets import LAYERS_WITH_WEIGHT
from devtypes._runtime.base import internals
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.objects import can_hold_tensors, is_a, stored
from devtypes._runtime.tracking.placement import Placement, recorded

_DEVICE_NAME = re.compile(r"(cpu|cuda|mps)(:[1-9]?[0-9])?")
_MOST_CALLERS = 5
_MEMBER_DEPTH, _MOST_MEMBERS, _MOST_ATTRIBUTES = 3, 2, 12
"""How deep into one variable to look, how many tensors to take from it, and how many unnamed attributes to read."""


class DeviceExpression(NamedTuple):
    """An expression, such as "x.device", with the device that it gave."""

    expression: str
    variable: str
    """The variable that it reads."""
    device: torch.device
    basis: Basis
    origin: Placement | None = None
    """For a tensor's device, the placement that decided it."""


class _Visits:
    """How often one instruction has made a tensor, and which expressions, such as `x.device`, were in scope there."""

    def __init__(self, code: CodeType) -> None:
        self.code = code  # Held, since its id is the key.
        self.count = 0
        self.expressions: list[DeviceExpression] = []
        self.has_gpu = False


class Scopes:
    """Records, for each instruction that made a tensor, the expressions in scope that give a device, as `x.device`."""

    def __init__(self) -> None:
        self._visits: dict[tuple[int, int], _Visits] = {}

    def survey(self, place: Placement) -> None:
        """Record the expressions, such as `x.device`, in scope in the user's function that has just made a tensor."""
        if (line := place.line) is None:
            return
        self._visit(line)
        if place.caller is not None and _takes_device(line[0]) and (frame := frames.user_frame()) is not None:
            callers = list(_callers_that_may_pass_device(frame))
            place.callers = tuple((caller.f_code, caller.f_lasti) for caller in callers)
            for call, caller in zip(place.callers, callers, strict=True):
                self._visit(call, caller)

    def _visit(self, line: frames.Line, frame: FrameType | None = None) -> None:
        if (visits := self._visits.get((id(line[0]), line[1]))) is None:
            visits = self._visits[id(line[0]), line[1]] = _Visits(line[0])
        visits.count += 1
        # A line that has seen no GPU yet is looked at ever more rarely.
        if not visits.has_gpu and visits.count.bit_count() == 1 and (frame := frame or frames.user_frame()):
            visits.expressions = list(device_expressions(frame))
            visits.has_gpu = any(option.device.type != "cpu" for option in visits.expressions)

    def at(self, line: frames.Line) -> list[DeviceExpression]:
        """Return the expressions, such as `x.device`, that were in scope when the instruction `line` made a tensor."""
        visits = self._visits.get((id(line[0]), line[1]))
        return [] if visits is None else visits.expressions


def _takes_device(code: CodeType) -> bool:
    """Return whether a function has a parameter for a device, or `**kwargs`, which may hold one."""
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return bool(code.co_flags & inspect.CO_VARKEYWORDS) or any(map(guesses.concerns_device, parameters))


def _callers_that_may_pass_device(frame: FrameType) -> Iterator[FrameType]:
    """Yield the user's frames above one, for as long as the frame below takes a device."""
    for _ in range(_MOST_CALLERS):
        if frame.f_back is None or frames.owner_of(frame.f_back) is not frames.Owner.USER:
            return
        yield (frame := frame.f_back)
        if not _takes_device(frame.f_code):
            return


def device_expressions(frame: FrameType) -> Iterator[DeviceExpression]:
    """Yield the expressions that give a device in a frame. Only what is stored is read, so no property runs."""
    own, words = frames.variables_of(frame), _words_of(frame.f_code)
    while frame.f_code.co_name.endswith("comp>") and frame.f_back is not None:
        frame = frame.f_back
        own, words = frames.variables_of(frame) | own, words | _words_of(frame.f_code)
    own = {name: value for name, value in own.items() if name.isidentifier()}
    parameters = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    is_method_of_module = parameters[:1] == ("self",) and _is_built_module(own.get("self"))
    for name, value in own.items():
        is_first_input = is_method_of_module and parameters[1:2] == (name,)
        yield from _of_tensor(name, name, value, Basis.INPUT if is_first_input else Basis.OTHER_TENSOR)
    yield from _of_devices(own)
    yield from _of_devices({f"self.{name}": value for name, value in stored(own.get("self")).items()})
    yield from _of_devices({f"{name}.device": stored(value).get("device") for name, value in own.items()})
    yield from _of_devices({name: value for name, value in dict(frame.f_globals).items() if name not in own})
    if is_method_of_module:
        yield from _of_own_weights(own["self"])
    for name, value in stored(own.get("self")).items():
        basis = Basis.USED_MEMBER if name in words else Basis.OTHER_ATTRIBUTE
        yield from _of_attribute(name, value, basis)
    for name, value in own.items():
        for text, tensor, is_used in islice(_members(name, value, words, _MEMBER_DEPTH), _MOST_MEMBERS):
            yield from _of_tensor(text, name, tensor, Basis.USED_MEMBER if is_used else Basis.OTHER_MEMBER)
    for name, value in own.items():
        if _is_built_module(value):
            first = next(nn.Module.parameters(value), None)
            yield from _of_tensor(f"next({name}.parameters())", name, first, Basis.OWN_PARAMETERS)


def targets_on(device: torch.device, options: Iterable[DeviceExpression]) -> tuple[Target, ...]:
    """Return those of the expressions that give a device, as choices for a fix."""
    return tuple(Target(option.expression, option.basis) for option in options if option.device == device)


def _words_of(code: CodeType) -> set[str]:
    """Return the attributes and the string keys that a function may name."""
    return {*code.co_names, *(constant for constant in code.co_consts if type(constant) is str)}


def _members(text: str, value: Any, words: set[str], depth: int) -> Iterator[tuple[str, Any, bool]]:
    """Yield the tensors inside a value, each with its expression and whether the function names all of its way.

    Those that it names come first. Of a list only the first item is read, and only if the others are of its type.
    """
    parts: list[tuple[str, Any, bool]] = []
    if type(value) in (list, tuple):
        is_uniform = len({type(item) for item in value[:_MOST_ATTRIBUTES]}) == 1
        parts = [(f"{text}[0]", value[0], True)] if is_uniform else []
    elif type(value) is dict:
        keys = sorted(word for word in words if word.isidentifier() and word in value)
        parts = [(f'{text}["{key}"]', value[key], True) for key in keys]
    elif can_hold_tensors(value) and not is_a(value, Tensor):
        # A module's other attributes are those that `.to()` leaves behind.
        is_closed = is_a(value, nn.Module)
        attributes = [(name, part) for name, part in stored(value).items() if _is_dotted_name(str(name))]
        parts = [(f"{text}.{name}", part, True) for name, part in attributes if name in words]
        others = [(name, part) for name, part in attributes if name not in words and not name.startswith("_")]
        parts += [] if is_closed else [(f"{text}.{name}", part, False) for name, part in others[:_MOST_ATTRIBUTES]]
    for expression, part, is_named in parts:
        if not is_a(part, Tensor) and depth > 1:
            yield from (
                (inner, tensor, is_named and is_used)
                for inner, tensor, is_used in _members(expression, part, words, depth - 1)
            )
        elif is_a(part, Tensor) and not (text == "self" and depth == _MEMBER_DEPTH):
            yield expression, part, is_named


def _is_built_module(value: object) -> bool:
    return is_a(value, nn.Module) and MODULES in stored(value)


def _of_devices(values: Mapping[str, object]) -> Iterator[DeviceExpression]:
    for text, value in values.items():
        if type(value) is str and "dev" in text.lower() and _DEVICE_NAME.fullmatch(value):
            with internals.unwatched():
                value = torch.device(value)
        if type(value) is torch.device and _is_dotted_name(text):
            yield DeviceExpression(text, text.partition(".")[0], value, Basis.DEVICE_VARIABLE)


def _of_tensor(text: str, variable: str, value: Any, basis: Basis) -> Iterator[DeviceExpression]:
    if type(value) in (Tensor, nn.Parameter) and (place := recorded(value)) is not None:
        yield DeviceExpression(f"{text}.device", variable, place.device, basis, place.root)


def _of_attribute(path: str, value: Any, basis: Basis) -> Iterator[DeviceExpression]:
    if _is_dotted_name(path):
        yield from _of_tensor(f"self.{path}", "self", value, basis)


def _of_own_weights(module: nn.Module) -> Iterator[DeviceExpression]:
    """Yield the devices of a module's own parameters and buffers, and of the weights of its plain layers."""
    tables = vars(module)
    for name, tensor in (*tables[PARAMETERS].items(), *tables[BUFFERS].items()):
        yield from _of_attribute(name, tensor, Basis.OWN_WEIGHT)
    for name, layer in tables[MODULES].items():
        if type(layer).__name__ in LAYERS_WITH_WEIGHT:
            yield from _of_attribute(f"{name}.weight", stored(layer).get("weight"), Basis.OWN_WEIGHT)


def _is_dotted_name(text: str) -> bool:
    """Return whether text is valid as code. An attribute that was set by `setattr` can have any name."""
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in text.split("."))
