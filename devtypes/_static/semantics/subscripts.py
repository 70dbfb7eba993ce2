"""Evaluates reads, writes and deletions of subscripts, `x[i]`, on abstract values."""

import ast
from collections.abc import Hashable

from devtypes._ops import Exemption
from devtypes._source.syntax import last_name
from devtypes._static.checks import host_only, proofs, sync
from devtypes._static.checks.checker import Checker
from devtypes._static.context import Context, guards
from devtypes._static.domain import objects
from devtypes._static.domain.devices import CPU
from devtypes._static.domain.joins import blend, samples
from devtypes._static.domain.queries import (
    alternatives,
    array_of,
    contents,
    integer,
    is_none,
    is_number,
    place_of,
    string,
)
from devtypes._static.domain.references import CONTENTS, OPEN, Alias, Dict, External, Instance, Method
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import SLICE, UNKNOWN, Call, Choice, Items, Seq, Template, Value
from devtypes._static.domain.values import ARRAY_LIKE, NONE, TRUE, Array, Class, Const, DeviceValue, Operand, Symbolic
from devtypes._static.semantics import constraints, symbols
from devtypes._static.semantics.evaluator import Evaluator
from devtypes._static.source import api_names

_INDEX = Exemption.CPU | Exemption.ANY_SCALAR
_MAX_REPLACED = 64


def evaluate_slice(ev: Evaluator, node: ast.Slice) -> Value:
    bounds = [NONE if bound is None else ev.evaluate(bound) for bound in (node.lower, node.upper, node.step)]
    if all(is_none(bound) or integer(bound) is not None for bound in bounds) and integer(bounds[2]) != 0:
        return Const(tuple(map(integer, bounds)))
    return SLICE


def _is_slice(index: Value) -> bool:
    return index is SLICE or (type(index) is Const and type(index.value) is tuple)


def dictionary_key(key: Value) -> Hashable:
    """Return the slot under which an abstract dictionary stores `key`.

    Keys that are not literals share one, unless they hold different devices.
    """
    if type(key) is Const:
        return key.value
    parts = key.parts if type(key) is Template else contents(key)
    devices = (part.place and guards.identity(part.place.device) for part in parts if type(part) is DeviceValue)
    return ("key", key.pattern if type(key) is Template else "", *devices)


def read(ev: Evaluator, node: ast.Subscript) -> Value:
    base = ev.evaluate(node.value)
    if isinstance(base, (External, Class, Alias)):
        return Alias(node, ev.ctx.scope)
    if getattr(node.value, "attr", "") == "data" and getattr(node.slice, "value", None) == 0 and _may_be_scalar(base):
        return UNKNOWN  # the spelling of `.item()` before torch 0.4, which has since failed on any device
    value = get(ev, base, ev.evaluate(node.slice), node)
    if type(node.slice) is ast.Slice and _keeps_one(node.slice) and (place := place_of(value)) and place.device != CPU:
        # NumPy reads a tensor of one element as a number, from any device, so it must not be sure of a dimension.
        if type(value) is Symbolic:
            return symbols.item(value, None)
        return Array(place, framework=value.framework) if type(value) is Array else value
    return value


def _may_be_scalar(value: Value) -> bool:
    return any(type(side) is Symbolic or (type(side) is Array and not side.rank) for side in alternatives(value))


def _keeps_one(node: ast.Slice) -> bool:
    """Return whether a slice keeps one element, as `i : i + 1` or `2:3` does."""
    lower, upper = node.lower or ast.Constant(0), node.upper
    if type(upper) is ast.BinOp and type(upper.op) is ast.Add and getattr(upper.right, "value", None) == 1:
        return ast.dump(upper.left) == ast.dump(lower)
    first, end = getattr(lower, "value", None), getattr(upper, "value", None)
    return type(first) is int and end == first + 1


def get(ev: Evaluator, base: Value, index: Value, node: ast.AST) -> Value:
    base = ev.state.present(base)
    if type(base) is Seq:
        return _of_sequence(base, index)
    if type(base) is Choice:
        return ev.ctx.spread(base, lambda side: get(ev, side, index, node))
    if type(base) is Dict:
        return ev.state.resolve(entry(base, index) or UNKNOWN)
    if type(base) is Instance:
        return _of_instance(ev, base, index, node)
    if type(index) is not Const:
        sync.check_index(ev.checker, base, _index_parts(ev.state, index), node)
        if ev.ctx.attempt is not None and (array_of(base) is not None or base is UNKNOWN):
            proofs.note_indexing(ev.ctx, base, _index_parts(ev.state, index), node)
    if type(base) is Symbolic:
        if type(index) is Seq and any(map(_is_slice, index.items.values)):
            base.note(ARRAY_LIKE)
        elif string(index) is not None or not any(type(part) is Array for part in contents(index, 1)):
            if _is_slice(index):
                return base
            return symbols.item(base, index.value if type(index) is Const else None)
    array = array_of(base)
    return UNKNOWN if array is None else _of_array(ev.checker, base, array, index, node)


def _of_sequence(base: Seq, index: Value) -> Value:
    values, exact = base.items.values, base.items.exact
    position = integer(index)
    if exact and position is not None:
        return values[position] if -len(values) <= position < len(values) else UNKNOWN
    if not _is_slice(index):
        return blend(values)
    if exact and type(index) is Const and isinstance(index.value, tuple):
        return Seq(values[slice(*index.value)], True, base.kind)
    # Which of them a slice keeps is not known, so they must not be held against each other.
    return Seq((blend(values),) if values else (), False, base.kind)


def entry(base: Dict, index: Value) -> Value | None:
    """Return what a dictionary holds under the key `index`, or None if it may hold nothing there."""
    key = dictionary_key(index)
    if key in base.slots:
        return base.slots[key]
    if OPEN in base.slots or (isinstance(key, tuple) and len(key) > 2):
        return None
    candidates = [value for slot, value in base.slots.items() if isinstance(key, tuple) or isinstance(slot, tuple)]
    return blend(candidates) if candidates else None


def _of_instance(ev: Evaluator, base: Instance, index: Value, node: ast.AST) -> Value:
    if base.cls is not None and base.cls.defines("__getitem__"):
        return ev.call_method(base, "__getitem__", node, index)
    if base.library == "jax.devices":
        return ev.call(Method(base, "__getitem__"), Call(node, [index]))
    if CONTENTS not in base.slots or (base.is_module and _is_slice(index)):
        return UNKNOWN
    return get(ev, base.slots[CONTENTS], index, node)


def row(array: Array) -> Array:
    """Return the element that iterating over an array yields: an array on the same device with one dimension fewer."""
    return Array(array.place, max(array.rank - 1, 0), array.exact, array.framework)


def _index_parts(state: State, index: Value) -> list[Value]:
    is_tuple = type(index) is Seq and index.kind == "tuple"
    return [state.present(part) for part in (index.items.values if type(index) is Seq and is_tuple else (index,))]


def _index_operands(state: State, parts: list[Value]) -> list[Operand]:
    candidates = (part for part in parts if isinstance(part, (Array, Symbolic)))
    operands = [operand for part in candidates if (operand := constraints.operand(state, part, _INDEX))]
    return [operand for operand in operands if operand.array.framework == "torch" and operand.array.place]


def _of_array(checker: Checker, base: Value, array: Array, index: Value, node: ast.AST) -> Value:
    parts = _index_parts(checker.state, index)
    if array.framework in ("torch", "numpy") and array.place is not None:
        for operand in _index_operands(checker.state, parts):
            if array.framework == "torch":
                constraints.constrain(
                    checker, [constraints.operand(checker.state, base) or Operand(base, array), operand], node
                )
            elif operand.array.rank:
                host_only.check(checker, operand, node, "indexing a NumPy array")
    rank, exact, kept = array.rank, array.exact and (type(index) is not Seq or index.items.exact), 0
    for part in parts:
        if is_none(part):
            rank, kept = rank + 1, kept + 1
        elif _is_slice(part):
            kept += 1
        elif is_number(part):
            rank -= 1
        elif type(part) is not Const:
            gathers = type(part) is Seq or ((inner := array_of(part)) and inner.rank and type(part) is not Symbolic)
            # A mask, or a tuple in a variable, can use up every dimension.
            rank, exact, kept = 0, False, max(kept, bool(gathers))
    result = Array(array.place, max(rank, kept), exact and rank >= kept, array.framework)
    return Symbolic(result, parents=(base,)) if type(base) is Symbolic and base.certainty < 2 else result


def write(ev: Evaluator, node: ast.Subscript, value: Value) -> None:
    put(ev, ev.evaluate(node.value), ev.evaluate(node.slice), value, node)


def put(ev: Evaluator, base: Value, index: Value, value: Value, node: ast.AST) -> Value:
    base = ev.state.present(base)
    if type(base) is Choice:
        ev.ctx.spread(base, lambda side: put(ev, side, index, value, node))
    elif type(base) is Dict:
        _put_entry(ev.state, base, index, value)
    elif type(base) is Seq:
        values, position = list(base.items.values), integer(index)
        if base.items.exact and position is not None and -len(values) <= position < len(values):
            values[position] = value
            ev.state.write(base, "items", Items(tuple(values), True))
        else:
            kept = [old for old in values if not is_none(old)]
            ev.state.write(base, "items", samples((UNKNOWN if _is_slice(index) else blend([*kept, value]),)))
    elif type(base) is Instance:
        if base.cls is not None and base.cls.defines("__setitem__"):
            ev.call_method(base, "__setitem__", node, index, value)
        elif CONTENTS in base.slots:
            put(ev, base.slots[CONTENTS], index, objects.kept(base, value), node)
    elif type(base) is Symbolic and base.certainty < ARRAY_LIKE and type(index) is not Seq:
        _put_symbolic(ev.ctx, base, value)
    elif (array := array_of(base)) is not None:
        sync.check_index(ev.checker, base, _index_parts(ev.state, index), node, value)
        if ev.ctx.attempt is not None:
            proofs.note_indexing(ev.ctx, base, _index_parts(ev.state, index), node, value)
        _put_array(ev.checker, Operand(base, array), _index_parts(ev.state, index), ev.state.present(value), node)
    return UNKNOWN


def _put_symbolic(ctx: Context, base: Symbolic, value: Value) -> None:
    """Forget the device of a container of unknown type if the value stored into it may be on another device.

    Its entries were taken to share one device.
    """
    old, new = base.array.place, array_of(value)
    if old is not None and (new is None or new.place is None or constraints.may_conflict(ctx, old, new.place)):
        ctx.state.write(base, "array", base.array.at(None))


def _put_entry(state: State, base: Dict, index: Value, value: Value) -> None:
    key = dictionary_key(index)
    if isinstance(key, tuple) and len(key) == 2 and not key[1]:
        for slot, old in list(base.slots.items())[:_MAX_REPLACED]:
            if not isinstance(slot, tuple):
                state.write(base, slot, blend((old, value)))
    state.write(base, key, value)


def _put_array(checker: Checker, target: Operand, parts: list[Value], value: Value, node: ast.AST) -> None:
    source = constraints.operand(checker.state, value, Exemption.ANY_SCALAR)
    home, place = target.array.place, place_of(source)
    if source is None or home is None or place is None or source.array.framework != "torch":
        return
    if target.array.framework == "numpy":
        # One element is read from the tensor as a number.
        is_element = target.array.rank < 2 and all(is_number(part) or type(part) is Symbolic for part in parts)
        if source.array.rank and not is_element:
            host_only.check(checker, source, node, "assigning to a NumPy array")
    elif any(type(part) is Seq or (type(part) is Array and part.rank) for part in parts):
        # With a tensor or a list as index this is index_put_, which copies only a single element across devices.
        if target.array.framework == "torch" and not _has_one_element(place.site.node):
            constraints.constrain(checker, [target, source], node)
    elif home.device.kind == "fixed" and place.device.is_free:
        checker.evidence.filled.setdefault(home.site.node, (source, checker.ctx.site(node)))


def _has_one_element(origin: ast.AST) -> bool:
    """Return whether a factory call is written with a size of ones, or with a list of one number."""
    if not isinstance(origin, ast.Call) or not origin.args:
        return False
    first = origin.args[0]
    while isinstance(first, (ast.List, ast.Tuple)) and len(first.elts) == 1:
        first = first.elts[0]
    is_data = api_names.takes_data(last_name(origin.func))
    return isinstance(first, ast.Constant) and (is_data or all(getattr(size, "value", 1) == 1 for size in origin.args))


def delete(ev: Evaluator, node: ast.Subscript) -> None:
    base, index = ev.state.present(ev.evaluate(node.value)), ev.evaluate(node.slice)
    if type(base) is Dict:
        ev.state.write(base, *((index.value, None) if type(index) is Const else (OPEN, TRUE)))
    elif type(base) is Seq:
        ev.state.write(base, "items", samples((blend(base.items.values),)))
