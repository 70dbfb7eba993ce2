"""Names abstract values and their devices, for diagnoses and for `reveal_device`."""

import ast

from devtypes._rules import diagnoses
from devtypes._rules.diagnoses import Step
from devtypes._rules.phrases import excerpt
from devtypes._static.context import Context
from devtypes._static.domain.devices import AbstractDevice
from devtypes._static.domain.queries import alternatives, array_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Array, DeviceValue, Operand, Place
from devtypes._static.fixes.scopes import peek


def describe(value: Value) -> str:
    """Return what `reveal_device` says of a value. An `Instance` must first be turned into the array for it."""
    return " or ".join(dict.fromkeys(_describe_one(option) for option in alternatives(value)))


def name_of(ctx: Context, operand: Operand, node: ast.AST) -> str:
    """Return the variable or attribute in `node` that holds the operand, in quotes, or else a description."""
    if operand.label:
        return operand.label
    for inner in ast.walk(node) if isinstance(node, (ast.expr, ast.AugAssign)) else ():
        if peek(ctx.scope, inner) is operand.value:
            return f'"{excerpt(ctx.site(inner))}"'
    return "a tensor"


def diagnosed_device(device: AbstractDevice) -> diagnoses.NamedDevice:
    """Return an inferred device as a finding names it: a label, and whether it is fixed or the caller's choice."""
    if device.kind == "cpu" or device.kind == "fixed":
        return diagnoses.NamedDevice(str(device), device.kind)
    return diagnoses.NamedDevice(str(device), "chosen" if device.is_free else "auto")


def diagnosed_operand(name: str, place: Place, *later_steps: Step) -> diagnoses.Operand:
    """Return a tensor as a finding describes it: its name, its device, and the lines that gave it that device."""
    history = [Step("declared" if place.how == "contract" else "decided", place.site)]
    if place.named_at is not None and place.named_at.line != place.site.line:
        history.append(Step("named", place.named_at))
    return diagnoses.Operand(name, diagnosed_device(place.device), (*history, *later_steps))


def _describe_one(value: Value) -> str:
    array = value if isinstance(value, DeviceValue) else array_of(value)
    if array is None or array.place is None:
        return "unknown" if not isinstance(value, Instance) else "none"
    place = array.place
    words = "cpu" if str(place.device) == "the CPU" else str(place.device)
    if isinstance(array, Array) and array.framework not in ("torch", None):
        words += f" ({array.framework})"
    return f"{words}, from {place.site.source.path.name}:{place.site.line}"
