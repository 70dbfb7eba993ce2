"""Matches a call to one of its function's rules, and finds the operand that breaks it."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from devtypes._core.spec import BARE_TYPES
from devtypes._ops import Excuse, Parameter, Role, Rule
from devtypes._runtime.base.mode import Args, Kwargs
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import CPU, UNSEEN, Placement, placement_of, tensors_in

_OPERANDS = {"self": "the first operand", "other": "the second operand"}
"""In a method of a module, "self" would read as the module."""


@dataclass(frozen=True, slots=True)
class Operand:
    parameter: Parameter
    tensor: Tensor
    place: Placement
    position: int | None
    """Its place in the list that the parameter was given, if it was given one."""

    @property
    def is_excused(self) -> bool:
        """Whether it may be on another device than the rest."""
        excuse, on_cpu = self.parameter.excuse, self.place.device is CPU
        if self.place is UNSEEN or (on_cpu and Excuse.CPU in excuse):
            return True
        return (Excuse.ANY_SCALAR in excuse or (on_cpu and Excuse.CPU_SCALAR in excuse)) and self.tensor.dim() == 0

    @property
    def party(self) -> Party:
        suffix = "" if self.position is None else f"[{self.position}]"
        label = _OPERANDS.get(self.parameter.name + suffix, f'"{self.parameter.name}{suffix}"')
        return Party(label, self.place, self.tensor)


@dataclass(frozen=True, slots=True)
class Breach:
    offender: Operand
    anchor: Operand | None
    """The operand that it should be with, or None if its parameter demands a fixed device."""


@dataclass(slots=True)
class Call:
    rule: Rule
    values: dict[str, Any]
    operands: list[Operand] = field(default_factory=list)
    numbers: list[Tensor] = field(default_factory=list)
    """The tensors that are read as numbers."""

    def anchor(self, variable: str | None, operands: list[Operand] | None = None) -> Operand | None:
        """The operand whose device a variable takes."""
        members = [each for each in operands or self.operands if each.parameter.device == variable]
        on_gpu = [each for each in members if each.place.on_gpu]
        if on_gpu and "first_gpu" in self.rule.traits:
            return on_gpu[0]
        return next(iter([each for each in members if not each.is_excused] or on_gpu or members), None)

    def groups(self) -> list[list[Operand]]:
        """The sets of operands that meet: all of them, or for a foreach operator those at each position."""
        if "foreach" not in self.rule.traits:
            return [self.operands]
        shared = [each for each in self.operands if each.position is None]
        columns: dict[int, list[Operand]] = {}
        for each in self.operands:
            if each.position is not None:
                columns.setdefault(each.position, []).append(each)
        return [column + shared for column in columns.values()]

    def excuse(self, operand: Operand) -> None:
        """Go on as if the operand had been moved to where it is needed."""
        self.operands = [replace(each, place=UNSEEN) if each is operand else each for each in self.operands]

    def breach(self) -> Breach | None:
        for group in self.groups():
            anchors: dict[str, Operand | None] = {}
            for operand in group:
                if (demand := operand.parameter.device) is None or operand.is_excused:
                    continue
                if is_fixed(demand):
                    if not f"{operand.place.device}:".startswith(
                        demand.replace("gpu", "cuda").removesuffix(":*") + ":"
                    ):
                        return Breach(operand, None)
                    continue
                if demand not in anchors:
                    anchors[demand] = self.anchor(demand, group)
                if (anchor := anchors[demand]) is not None and anchor.place.device is not operand.place.device:
                    return Breach(operand, anchor)
        return None


def is_fixed(demand: str) -> bool:
    return demand in BARE_TYPES or ":" in demand


def bind(rules: tuple[Rule, ...], args: Args, kwargs: Kwargs) -> Call | None:
    """The first rule that the arguments fit, as torch's own parser would choose it."""
    candidates = [(rule, values) for rule in rules if (values := _by_name(rule, args, kwargs)) is not None]
    if not candidates:
        return None
    call = Call(*next((each for each in candidates if _fits_exactly(*each)), candidates[0]))
    for parameter in call.rule.parameters:
        value = call.values.get(parameter.name)
        if parameter.role is not Role.ARRAY:
            call.numbers += tensors_in(value)
        elif isinstance(value, Tensor):
            call.operands.append(Operand(parameter, value, placement_of(value), None))
        else:
            call.operands += (Operand(parameter, t, placement_of(t), n) for n, t in enumerate(tensors_in(value)))
    return call


def _by_name(rule: Rule, args: Args, kwargs: Kwargs) -> dict[str, Any] | None:
    values, left, named = {}, list(args), dict(kwargs)
    for parameter in rule.parameters:
        if parameter.variadic:
            values[parameter.name], left = left or named.pop(parameter.name, ()), []
        elif left and not parameter.keyword_only:
            values[parameter.name] = left.pop(0)
        elif parameter.name in named:
            values[parameter.name] = named.pop(parameter.name)
        elif parameter.name == "input" and "self" in named:
            values[parameter.name] = named.pop("self")
        elif parameter.default is None and not (parameter.name == "dim" and "axis" in named):
            return None
    return None if left or any(isinstance(each, Tensor) for each in named.values()) else values


def _fits_exactly(rule: Rule, values: dict[str, Any]) -> bool:
    for parameter in rule.parameters:
        value = values.get(parameter.name)
        if parameter.role is Role.ARRAY:
            is_empty = value is None or (isinstance(value, (tuple, list)) and not value)
            if not is_empty and next(tensors_in(value), None) is None:
                return False
            if not is_empty and isinstance(value, (tuple, list)) and not (parameter.many or parameter.variadic):
                return False
        elif isinstance(value, Tensor) and value.numel() != 1:
            return False
    return True
