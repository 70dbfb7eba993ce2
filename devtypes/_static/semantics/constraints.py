"""Checks that the operands of an operation share a device, and picks the operand whose device the result gets."""

import ast
from collections.abc import Sequence

from devtypes._ops import Exemption
from devtypes._source.syntax import last_name
from devtypes._static.checks import coverage, framework_mismatch, mismatch, proofs
from devtypes._static.checks.checker import Checker
from devtypes._static.context import Context, guards
from devtypes._static.domain.devices import can_differ
from devtypes._static.domain.queries import array_of, is_number
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import NOT_TORCH, NOWHERE, Array, Operand, Param, Place, Symbolic
from devtypes._static.source import api_names

_SCALARS = Exemption.CPU_SCALAR | Exemption.ANY_SCALAR


def operand(state: State, value: Value, exemption: Exemption = Exemption.NONE) -> Operand | None:
    """Wrap `value` as an array input of an operation, for the device check, or return None if it is no array."""
    if type(value) is Array:
        return Operand(value, value, exemption)
    if type(value) is Symbolic:
        if value.evidence == NOT_TORCH:
            return Operand(value, NOWHERE, exemption)
        if value.type_tested and (is_one := state.known(("tensor", value))) is not None:
            return Operand(value.array, value.array, exemption) if is_one else Operand(value, NOWHERE, exemption)
        if value.parents and any(_is_numpy(state, parent) for parent in value.parents):
            return Operand(value, NOWHERE, exemption)
        return Operand(value, value.array, exemption)
    if type(value) is Param:
        return Operand(value, value.array, exemption)
    return None if is_number(value) else Operand(value, array_of(value) or NOWHERE, exemption)


def _is_numpy(state: State, value: Symbolic) -> bool:
    return value.type_tested and bool(state.known(("isinstance", value, ("numpy.ndarray",), True)))


def _is_exempt(operand: Operand, place: Place) -> bool:
    """Return whether an operation's input may be on another device than the others, as a 0-dim CPU tensor may."""
    exemption = operand.exemption
    if exemption is Exemption.NONE:
        return False
    if place.device.kind == "cpu":
        return Exemption.CPU in exemption or (operand.array.rank == 0 and bool(exemption & _SCALARS))
    return operand.array.rank == 0 and Exemption.ANY_SCALAR in exemption


def _may_be_large(operand: Operand, place: Place) -> bool:
    """Return whether a CPU tensor passes as a scalar only because its dimensions are not known."""
    is_exempt_as_scalar = Exemption.CPU not in operand.exemption and _is_exempt(operand, place)
    return place.device.kind == "cpu" and not operand.array.exact and is_exempt_as_scalar


def may_conflict(ctx: Context, one: Place, other: Place) -> bool:
    """Return whether two places can be different devices on this path, for some choice that the caller can make."""
    first, second = one.device, other.device
    if first == second:
        return False
    declared = ctx.own_is_declared and {first.kind, second.kind} == {"own", "variable"}
    return (declared or can_differ(first, second)) and not guards.known_to_agree(ctx.state, first, second)


def _reference_priority(operand: Operand, place: Place) -> tuple[bool, bool, bool]:
    """Return a sort key that is highest for the operand whose device the result should get.

    That is the one that is surest to be an array, on the device that is least to blame.
    """
    return not operand.doubts, place.device.kind != "cpu" and place.left_behind is None, place.device.is_free


def constrain(checker: Checker, operands: Sequence[Operand], node: ast.AST) -> Operand | None:
    """Report the operands that are on different devices, and return the one whose device the result has, if known."""
    if len(operands) == 1:
        return operands[0]
    coverage.note(checker, operands, node)
    if checker.ctx.attempt is not None:
        proofs.note_operands(checker.ctx, operands, node)
    placed = [(given, place) for given in operands if (place := given.array.place) is not None]
    binding = [(given, place) for given, place in placed if not _is_exempt(given, place)]
    if not binding:
        if len(placed) < len(operands) or not placed:
            return None
        return max(placed, key=lambda pair: _reference_priority(*pair))[0]
    anchor, home = binding[0] if len(binding) == 1 else max(binding, key=lambda pair: _reference_priority(*pair))
    _compare_with_anchor(checker, anchor, home, binding, node)
    if anchor.array.exact and not anchor.array.rank and any(_may_be_large(*pair) for pair in placed):
        return None  # either this fails, or something here is not what it seems
    if anchor.doubts and len(binding) < len(operands):
        return None  # it may be a number, and then the result follows one of the others
    return anchor


def _compare_with_anchor(
    checker: Checker, anchor: Operand, home: Place, placed: list[tuple[Operand, Place]], node: ast.AST
) -> None:
    """Report each input of an operation whose device can differ from that of the input `anchor`.

    Also record the CPU tensors that are used together, and so rely on each other to stay there.
    """
    for other, place in placed:
        if other is anchor:
            continue
        if may_conflict(checker.ctx, home, place):
            mismatch.report(checker, anchor, other, node)
        elif home.device.kind == "cpu" and place.site != home.site:
            checker.ctx.needed_on_cpu.update((home.site.node, place.site.node))


def _is_deliberately_on_cpu(place: Place | None) -> bool:
    """Return whether a tensor was moved to the CPU or made from data there, so that NumPy
    arrays may be mixed with it.
    """
    if place is None or place.device.kind != "cpu" or place.left_behind is not None:
        return False
    return place.how == "move" or api_names.is_conversion(last_name(getattr(place.site.node, "func", None)))


def same_framework(checker: Checker, operands: Sequence[Operand], node: ast.AST) -> bool:
    """Return whether the operands are of one framework, and report them if not.

    JAX is documented to take NumPy's arrays, and a NumPy scalar is a number.
    """
    known: dict[str, Operand] = {}
    for given in operands:
        framework = given.array.framework
        is_sure = type(given.value) in (Array, Param) or (type(given.value) is Symbolic and given.value.certainty > 1)
        is_sure = is_sure and (framework != "torch" or given.array.place is not None)
        if is_sure and framework is not None and (framework != "numpy" or given.array.rank):
            known.setdefault(framework, given)
    if len(known) < 2 or known.keys() == {"jax", "numpy"}:
        return True
    if known.keys() == {"torch", "numpy"} and _is_deliberately_on_cpu(known["torch"].array.place):
        return False
    one, other, *_ = known.values()
    if not checker.ctx.spreads and not checker.serves_several_frameworks:
        framework_mismatch.report(checker, one, other, node)
    return False
