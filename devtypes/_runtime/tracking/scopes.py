"""Records the expressions, such as `x.device`, in scope where a tensor is made, so that a fix can suggest one.

By the time of the fault that function may have returned, so its variables are read when it makes the tensor.
"""

import keyword
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from devtypes._core.private_names import BUFFERS, MODULES, PARAMETERS
from devtypes._rules.diagnoses import Basis
from devtypes._rules.fixes.targets import LAYERS_WITH_WEIGHT
from devtypes._runtime.base import internals
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.objects import is_a, stored
from devtypes._runtime.tracking.placement import Placement, recorded

_DEVICE_NAME = re.compile(r"(cpu|cuda|mps)(:[1-9]?[0-9])?")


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
        if (visits := self._visits.get((id(line[0]), line[1]))) is None:
            visits = self._visits[id(line[0]), line[1]] = _Visits(line[0])
        visits.count += 1
        # A line that has seen no GPU yet is looked at ever more rarely.
        if not visits.has_gpu and visits.count.bit_count() == 1 and (frame := frames.user_frame()) is not None:
            visits.expressions = list(device_expressions(frame))
            visits.has_gpu = any(option.device.type != "cpu" for option in visits.expressions)

    def at(self, line: frames.Line) -> list[DeviceExpression]:
        """Return the expressions, such as `x.device`, that were in scope when the instruction `line` made a tensor."""
        visits = self._visits.get((id(line[0]), line[1]))
        return [] if visits is None else visits.expressions


def device_expressions(frame: FrameType) -> Iterator[DeviceExpression]:
    """Yield the expressions that give a device in a frame. Only what is stored is read, so no property runs."""
    own = dict(frame.f_locals)
    while frame.f_code.co_name.endswith("comp>") and frame.f_back is not None:
        frame = frame.f_back
        own = dict(frame.f_locals) | own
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
        yield from _of_tensor(f"self.{name}", "self", value, Basis.OTHER_ATTRIBUTE)
    for name, value in own.items():
        if _is_built_module(value):
            first = next(nn.Module.parameters(value), None)
            yield from _of_tensor(f"next({name}.parameters())", name, first, Basis.OWN_PARAMETERS)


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
    is_writable = basis is Basis.OWN_PARAMETERS or _is_dotted_name(text)
    if type(value) in (Tensor, nn.Parameter) and is_writable and (place := recorded(value)) is not None:
        yield DeviceExpression(f"{text}.device", variable, place.device, basis, place.root)


def _of_own_weights(module: nn.Module) -> Iterator[DeviceExpression]:
    """Yield the devices of a module's own parameters and buffers, and of the weights of its plain layers."""
    tables = vars(module)
    for name, tensor in (*tables[PARAMETERS].items(), *tables[BUFFERS].items()):
        yield from _of_tensor(f"self.{name}", "self", tensor, Basis.OWN_WEIGHT)
    for name, layer in tables[MODULES].items():
        if type(layer).__name__ in LAYERS_WITH_WEIGHT:
            yield from _of_tensor(f"self.{name}.weight", "self", stored(layer).get("weight"), Basis.OWN_WEIGHT)


def _is_dotted_name(text: str) -> bool:
    """Return whether text is valid as code. An attribute that was set by `setattr` can have any name."""
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in text.split("."))
