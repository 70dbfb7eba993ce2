"""Matches a call's arguments to one of its function's device rules, and finds the operand that breaks the rule."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from devtypes._core.spec import BARE_TYPES
from devtypes._ops import Exemption, Parameter, Role, Rule
from devtypes._runtime.base.mode import Args, Kwargs
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import CPU, UNSEEN, Placement, placement_of, tensors_in

_OPERANDS = {"self": "the first operand", "other": "the second operand"}
"""Labels for parameters in messages. In a method of a module, "self" would read as the module."""


@dataclass(frozen=True, slots=True)
class Operand:
    """One tensor argument of a torch call, with the parameter that it was passed for and the device that it is on."""

    parameter: Parameter
    tensor: Tensor
    place: Placement
    position: int | None
    """Its index in the list that the parameter was given, if it was given one."""

    @property
    def is_exempt(self) -> bool:
        """Return whether this operand may be on another device than the rest, as a CPU scalar often may."""
        exemption, on_cpu = self.parameter.exemption, self.place.device is CPU
        if self.place is UNSEEN or (on_cpu and Exemption.CPU in exemption):
            return True
        return (
            Exemption.ANY_SCALAR in exemption or (on_cpu and Exemption.CPU_SCALAR in exemption)
        ) and self.tensor.dim() == 0

    @property
    def for_fault(self) -> FaultOperand:
        suffix = "" if self.position is None else f"[{self.position}]"
        label = _OPERANDS.get(self.parameter.name + suffix, f'"{self.parameter.name}{suffix}"')
        return FaultOperand(label, self.place, self.tensor)


@dataclass(frozen=True, slots=True)
class Mismatch:
    """A tensor argument that is on the wrong device, with the argument, if any, whose device it should match."""

    wrong: Operand
    reference: Operand | None
    """The operand that it should be with, or None if its parameter demands a fixed device."""


@dataclass(slots=True)
class BoundCall:
    """A call of a torch function, with its arguments bound to the parameters of one device-annotated signature."""

    rule: Rule
    values: dict[str, Any]
    operands: list[Operand] = field(default_factory=list)
    numbers: list[Tensor] = field(default_factory=list)
    """The tensors that are read as numbers."""

    def reference(self, variable: str | None, operands: list[Operand] | None = None) -> Operand | None:
        """Return the tensor argument whose device the others annotated with `variable` must match, or None."""
        members = [operand for operand in operands or self.operands if operand.parameter.device == variable]
        on_gpu = [operand for operand in members if operand.place.on_gpu]
        if on_gpu and "first_gpu" in self.rule.traits:
            return on_gpu[0]
        return next(iter([operand for operand in members if not operand.is_exempt] or on_gpu or members), None)

    def groups(self) -> list[list[Operand]]:
        """Return the groups of tensor arguments that must share a device: one, or one per index in a foreach call."""
        if "foreach" not in self.rule.traits:
            return [self.operands]
        shared = [operand for operand in self.operands if operand.position is None]
        columns: dict[int, list[Operand]] = {}
        for operand in self.operands:
            if operand.position is not None:
                columns.setdefault(operand.position, []).append(operand)
        return [column + shared for column in columns.values()]

    def exempt(self, operand: Operand) -> None:
        """Exempt an operand from further checks, as if it had been moved to where it is needed."""
        self.operands = [replace(other, place=UNSEEN) if other is operand else other for other in self.operands]

    def mismatch(self) -> Mismatch | None:
        """Return the first operand that is on the wrong device, or None if the call obeys its rule."""
        for group in self.groups():
            references: dict[str, Operand | None] = {}
            for operand in group:
                if (demand := operand.parameter.device) is None or operand.is_exempt:
                    continue
                if is_fixed(demand):
                    if not _is_on(operand, demand):
                        return Mismatch(operand, None)
                    continue
                if demand not in references:
                    references[demand] = self.reference(demand, group)
                if (reference := references[demand]) is not None and reference.place.device is not operand.place.device:
                    return Mismatch(operand, reference)
        return None


def is_fixed(demand: str) -> bool:
    """Return whether a device annotation names a concrete device, such as "cpu", not a placeholder such as "same"."""
    return demand in BARE_TYPES or ":" in demand


def _is_on(operand: Operand, device: str) -> bool:
    """Return whether an operand is on a rule's concrete device, such as "cpu", "gpu" or "cuda:*"."""
    prefix = device.replace("gpu", "cuda").removesuffix(":*")
    return f"{operand.place.device}:".startswith(f"{prefix}:")


def bind(rules: tuple[Rule, ...], args: Args, kwargs: Kwargs) -> BoundCall | None:
    """Bind a call's arguments to the first overload in `rules` that they fit, as torch would, or return None."""
    candidates = [(rule, values) for rule in rules if (values := _by_name(rule, args, kwargs)) is not None]
    if not candidates:
        return None
    call = BoundCall(*next((candidate for candidate in candidates if _fits_exactly(*candidate)), candidates[0]))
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
    return None if left or any(isinstance(value, Tensor) for value in named.values()) else values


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
