"""Assigns an abstract value to a target: a name, an attribute, a subscript, or a tuple or list of them."""

import ast

from devtypes._static.domain.joins import blend
from devtypes._static.domain.structures import Seq, Value
from devtypes._static.domain.values import Symbolic
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.resolve import names
from devtypes._static.semantics import subscripts, symbols
from devtypes._static.semantics.evaluator import Evaluator


def assign(ev: Interpreter, target: ast.expr, value: Value) -> None:
    if type(target) is ast.Name:
        names.bind(ev.ctx, target.id, value)
    elif type(target) is ast.Attribute:
        ev.set_attribute(ev.evaluate(target.value), target.attr, value, target)
    elif type(target) is ast.Subscript:
        subscripts.write(ev, target, value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        for part, item in zip(target.elts, _unpacked(ev, target, ev.state.present(value)), strict=True):
            assign(ev, part.value if type(part) is ast.Starred else part, item)


def _unpacked(ev: Evaluator, target: ast.Tuple | ast.List, value: Value) -> list[Value]:
    parts = target.elts
    star = next((position for position, part in enumerate(parts) if type(part) is ast.Starred), None)
    if type(value) is Symbolic and star is None:
        return [symbols.item(value, position, getattr(part, "id", "")) for position, part in enumerate(parts)]
    items = ev.items_of(value, target)
    values = items.values
    if items.exact and star is None and len(values) == len(parts):
        return list(values)
    if items.exact and star is not None and len(values) >= len(parts) - 1:
        end = len(values) - (len(parts) - star - 1)
        return [*values[:star], Seq(values[star:end]), *values[end:]]
    element = blend(values)
    return [Seq((element,), False) if position == star else element for position in range(len(parts))]
