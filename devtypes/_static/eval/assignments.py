"""Binding a value to a target: a name, an attribute, a subscript, or a pattern of them."""

import ast

from devtypes._static.domain.joins import blend
from devtypes._static.domain.values import Seq, Symbolic, Value
from devtypes._static.machine import Machine
from devtypes._static.resolve import names
from devtypes._static.semantics import subscripts, symbols


def assign(m: Machine, target: ast.expr, value: Value) -> None:
    if type(target) is ast.Name:
        names.bind(m, target.id, value)
    elif type(target) is ast.Attribute:
        m.set_attribute(m.evaluate(target.value), target.attr, value, target)
    elif type(target) is ast.Subscript:
        subscripts.write(m, target, value)
    elif isinstance(target, ast.Tuple | ast.List):
        for part, item in zip(target.elts, _unpacked(m, target, m.present(value)), strict=True):
            assign(m, part.value if type(part) is ast.Starred else part, item)


def _unpacked(m: Machine, target: ast.Tuple | ast.List, value: Value) -> list[Value]:
    parts = target.elts
    star = next((position for position, part in enumerate(parts) if type(part) is ast.Starred), None)
    if type(value) is Symbolic and star is None:
        return [symbols.item(value, position, getattr(part, "id", "")) for position, part in enumerate(parts)]
    items = m.items_of(value, target)
    values = items.values
    if items.exact and star is None and len(values) == len(parts):
        return list(values)
    if items.exact and star is not None and len(values) >= len(parts) - 1:
        end = len(values) - (len(parts) - star - 1)
        return [*values[:star], Seq(values[star:end]), *values[end:]]
    element = blend(values)
    return [Seq((element,), False) if position == star else element for position in range(len(parts))]
