"""Evaluates binary operators and comparisons on abstract values."""

import ast

from devtypes._rules import guesses
from devtypes._static.checks import naming, proofs
from devtypes._static.checks.checker import Checker
from devtypes._static.context import Context, placement
from devtypes._static.domain import objects
from devtypes._static.domain.joins import samples
from devtypes._static.domain.queries import alternatives, array_of, integer, is_number, string
from devtypes._static.domain.references import Alias, Dict, External, Instance
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import NUMBER, TEXT, UNKNOWN, Call, Choice, Items, Seq, Template, Value
from devtypes._static.domain.values import (
    ARRAY_LIKE,
    NOWHERE,
    Array,
    Class,
    Const,
    DeviceValue,
    Operand,
    Param,
    Symbolic,
)
from devtypes._static.semantics import contracts, operations
from devtypes._static.semantics.evaluator import Evaluator

_NAMES: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def _may_be_array(value: Value) -> bool:
    if type(value) is Choice:
        return _may_be_array(value.then) or _may_be_array(value.otherwise)
    return type(value) is Array or type(value) is Param or (type(value) is Symbolic and value.array.place is not None)


def compares_arrays(state: State, operator: ast.cmpop, left: Value, right: Value) -> bool:
    """Return whether a comparison gives an array, and not a truth value."""
    if type(operator) not in _NAMES or type(left) is DeviceValue or string(right) is not None:
        return False
    sides = [option for side in (left, right) for option in alternatives(side)]
    return any(isinstance(side, (Array, Param)) or (type(side) is Symbolic and side.certainty > 0) for side in sides)


def binary(ev: Evaluator, operator: ast.operator | ast.cmpop, left: Value, right: Value, node: ast.AST) -> Value:
    """Return the abstract result of a binary operator, or of a comparison of arrays, and check its operands."""
    if is_number(left) and is_number(right):
        return NUMBER
    left, right = ev.state.present(left), ev.state.present(right)
    name = _NAMES[type(operator)]
    if type(left) is Instance or type(right) is Instance:
        return _on_objects(ev, name, left, right, node)
    if type(left) is Seq or type(right) is Seq:
        if name in ("add", "mul") and Array not in (type(left), type(right)):
            return _on_sequences(ev.ctx, name, left, right, node)
    elif string(left) is not None or type(left) is Template or left is TEXT:
        return _on_text(ev.ctx, name, left, right, node)
    if _may_be_array(left) or _may_be_array(right):
        result = _on_arrays(ev, name, left, right, node)
        is_logical = name in ("and", "or", "xor") and getattr(array_of(left), "holds", "") == "mask"
        return _as_mask(result) if is_logical or isinstance(operator, ast.cmpop) else result
    return _on_other_values(ev.ctx, name, left, right, node)


def _on_other_values(ctx: Context, name: str, left: Value, right: Value, node: ast.AST) -> Value:
    """Return the result of a union of types, a merge of dictionaries, or arithmetic on what may be numbers."""
    if name == "or" and isinstance(node, ast.BinOp) and isinstance(left, (Alias, External, Class)):
        return Alias(node, ctx.scope)
    if name == "or" and type(left) is Dict and type(right) is Dict:
        return Dict(left.slots | right.slots)
    if ctx.attempt is not None and all(side is UNKNOWN or type(side) is Symbolic for side in (left, right)):
        proofs.note_operands(ctx, [Operand(side, NOWHERE) for side in (left, right)], node)
    return NUMBER if _is_numeric(left) and _is_numeric(right) else UNKNOWN


def _as_mask(value: Value) -> Value:
    if type(value) is Array:
        return Array(value.place, value.rank, value.exact, value.framework, holds="mask")
    if type(value) is Symbolic:  # the operation has just made it, so no other path has it
        value.slots["array"] = _as_mask(value.array)
    return value


def _is_numeric(value: Value) -> bool:
    return is_number(value) or (type(value) is Symbolic and value.is_number)


def _on_arrays(ev: Evaluator, name: str, left: Value, right: Value, node: ast.AST) -> Value:
    for side in (left, right) if name == "matmul" else ():
        if type(side) is Symbolic:
            side.note(ARRAY_LIKE)  # no number has this operator
    if _is_numeric(left):
        left, right, name = right, NUMBER, "mul"  # a number constrains no device, so any operator will do
    elif _is_numeric(right):
        right, name = NUMBER, "mul"
    elif isinstance(node, ast.AugAssign) and name != "matmul" and isinstance(left, (Array, Param)):
        name = f"i{name}"
    if right is NUMBER and type(left) is Array:
        return Array(left.place, left.rank, left.exact, left.framework) if left.grad or left.holds else left
    rules = ev.rules.lookup(f"torch.Tensor.__{name}__")
    return operations.apply(ev.checker, rules, Call(node, [left, right]))


def _on_sequences(ctx: Context, name: str, left: Value, right: Value, node: ast.AST) -> Value:
    sequence, other = (left, right) if type(left) is Seq else (right, left)
    assert type(sequence) is Seq
    values, exact = sequence.items.values, sequence.items.exact
    if name == "mul":
        count = integer(other)
        exact = exact and count is not None and count * len(values) <= 16
        return Seq(values * (count or 0) if exact else values, exact, sequence.kind)
    more = other.items if type(other) is Seq else Items((UNKNOWN,), False)
    values = values + more.values if sequence is left else more.values + values
    items = Items(values, True) if exact and more.exact and not ctx.loops and len(values) <= 64 else samples(values)
    if isinstance(node, ast.AugAssign) and sequence is left and sequence.kind == "list":
        ctx.state.write(sequence, "items", items)
        return sequence
    return Seq(items.values, items.exact, sequence.kind)


def _on_text(ctx: Context, name: str, left: Value, right: Value, node: ast.AST) -> Value:
    prefix = string(left)
    if prefix is None or len(prefix) > 200 or name not in ("add", "mod"):
        return TEXT
    pattern = prefix + "{}" if name == "add" else prefix.replace("%d", "{}").replace("%s", "{}")
    return substituted(ctx, pattern, right, node)


def substituted(ctx: Context, pattern: str, value: Value, node: ast.AST) -> Value:
    """Return the abstract string that results from putting `value` into the one `{}` of `pattern`."""
    if pattern.count("{}") != 1:
        return TEXT
    if type(value) is Const and isinstance(value.value, (str, int)):
        return placement.formatted(ctx, Template(pattern.replace("{}", str(value.value)), ()), node)
    return placement.formatted(ctx, Template(pattern, (value,)), node)


def _on_objects(ev: Evaluator, name: str, left: Value, right: Value, node: ast.AST) -> Value:
    in_place = [(left, f"__i{name}__", right)] if isinstance(node, ast.AugAssign) else []
    for receiver, method, other in (*in_place, (left, f"__{name}__", right), (right, f"__r{name}__", left)):
        if type(receiver) is Instance and receiver.cls is not None and receiver.cls.defines(method):
            reported = len(ev.evidence.candidates)
            result = ev.call_method(receiver, method, node, other)
            if len(ev.evidence.candidates) == reported:
                _check_combination(ev.checker, result, left, right, node)
            return result
    if type(left) is Instance and left.is_module and isinstance(node, ast.AugAssign):
        ev.call_method(left, "extend", node, right)
        return left
    return UNKNOWN


def _check_combination(checker: Checker, result: Value, left: Value, right: Value, node: ast.AST) -> None:
    """Report two objects on different devices that an operator has combined into one, as in a sum of cost functions.

    The combined object will later apply both to one array.
    """
    if type(left) is not Instance or type(right) is not Instance or type(result) is not Instance:
        return
    if result.is_module or guesses.names_dataset(result.library) or not objects.holds(result, left, right):
        return
    one, other = objects.representative_array(checker.state, left), objects.representative_array(checker.state, right)
    if one is None or other is None:
        return
    if any(array.framework is None and array.place and array.place.how == "parameter" for array in (one, other)):
        return  # nothing shows that it holds an array at all
    operands = [Operand(left, one), Operand(right, other)]
    for operand in operands:
        operand.label = naming.name_of(checker.ctx, operand, node).replace("a tensor", "a term")
    contracts.check_agreement(checker, operands[0], operands[1], node)
