"""The expressions that give a device where a tensor is made, so that a finding can say which to write.

By the time of the fault that function may have returned, so its variables are read when it makes the tensor.
"""

import re
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from devtypes._core.private_names import BUFFERS, MODULES, PARAMETERS
from devtypes._runtime.base import internals
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import Placement, recorded

MODULE_MACHINERY = frozenset(vars(nn.Module()))
"""The attributes that every module has."""
_DEVICE = re.compile(r"(cpu|cuda|mps)(:[1-9]?[0-9])?")


class Choice(NamedTuple):
    expression: str
    """Such as "x.device"."""
    device: torch.device


class _Survey:
    def __init__(self, code: CodeType) -> None:
        self.code = code  # Held, since its id is the key.
        self.visits = 0
        self.choices: list[Choice] = []
        self.has_gpu = False


class Scopes:
    def __init__(self) -> None:
        self._sites: dict[tuple[int, int], _Survey] = {}

    def survey(self, place: Placement) -> None:
        if (line := place.line) is None:
            return
        if (site := self._sites.get((id(line[0]), line[1]))) is None:
            site = self._sites[id(line[0]), line[1]] = _Survey(line[0])
        site.visits += 1
        # A line that has seen no GPU yet is looked at ever more rarely.
        if not site.has_gpu and site.visits.bit_count() == 1 and (frame := frames.user_frame()) is not None:
            site.choices = list(choices_in(frame))
            site.has_gpu = any(each.device.type != "cpu" for each in site.choices)

    def at(self, line: frames.Line) -> list[Choice]:
        site = self._sites.get((id(line[0]), line[1]))
        return [] if site is None else site.choices


def choices_in(frame: FrameType) -> Iterator[Choice]:
    """The best first. Only what is stored is read, so no property of the user's runs."""
    own = dict(frame.f_locals)
    while frame.f_code.co_name.endswith("comp>") and frame.f_back is not None:
        frame = frame.f_back
        own = dict(frame.f_locals) | own
    own = {name: value for name, value in own.items() if name.isidentifier()}
    attributes = {f"self.{name}": value for name, value in stored(own.get("self")).items()}
    yield from (Choice(*each) for each in (*_devices(own), *_tensors(own)))
    kept = {f"{name}.device": stored(value).get("device") for name, value in own.items() if name != "self"}
    others = (*_devices(attributes | kept), *_tensors(attributes), *_modules(own), *_devices(dict(frame.f_globals)))
    yield from (Choice(*each) for each in others)


def stored(value: object) -> dict[str, Any]:
    """An object's attributes, with a module's parameters and buffers."""
    try:
        found = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}
    return {**found.get(PARAMETERS, {}), **found.get(BUFFERS, {})} | found if is_a(value, nn.Module) else found


def is_a(value: object, kind: type | tuple[type, ...]) -> bool:
    """`isinstance` would ask a proxy or a mock for its `__class__`."""
    return issubclass(type(value), kind)


def _devices(variables: Mapping[str, object]) -> Iterator[tuple[str, torch.device]]:
    for name, value in variables.items():
        if type(value) is torch.device:
            yield name, value
        elif type(value) is str and "dev" in name.lower() and _DEVICE.fullmatch(value):
            with internals.unwatched():
                device = torch.device(value)
            yield name, device


def _tensors(variables: Mapping[str, Any]) -> Iterator[tuple[str, torch.device]]:
    for name, value in variables.items():
        if type(value) in (Tensor, nn.Parameter) and (place := recorded(value)) is not None:
            yield f"{name}.device", place.device


def _modules(variables: Mapping[str, Any]) -> Iterator[tuple[str, torch.device]]:
    for name, value in variables.items():
        if is_a(value, nn.Module) and MODULES in stored(value):
            first = next(nn.Module.parameters(value), None)
            if first is not None and (place := recorded(first)) is not None:
                yield f"next({name}.parameters()).device", place.device
