"""Evaluating expressions."""

import ast
from collections.abc import Callable, Hashable
from typing import Any

from devtypes._static.context import guards, placement
from devtypes._static.domain.joins import join, samples
from devtypes._static.domain.queries import array_of, is_none, string
from devtypes._static.domain.state import conjunction, negation
from devtypes._static.domain.values import (
    NONE,
    NUMBER,
    OPEN,
    TEXT,
    TRUE,
    UNKNOWN,
    Call,
    Choice,
    Const,
    Dict,
    Function,
    Items,
    Seq,
    Symbolic,
    Template,
    Test,
    Value,
)
from devtypes._static.eval import loops
from devtypes._static.machine import Machine
from devtypes._static.resolve import names
from devtypes._static.semantics import conditions, operators, subscripts

_LONGEST = 128
"""Longer sequences and strings that the program builds are not kept whole."""


def _constant(m: Machine, node: ast.Constant) -> Value:
    value = node.value
    if type(value) is str and 2 < len(value) < 11:
        return Const(value, placement.literal(m, value, node))
    return NONE if value is None else Const(value)


def _name(m: Machine, node: ast.Name) -> Value:
    value = names.lookup(m, node.id)
    return m.resolve(value) if type(value) is Choice else value


def _attribute(m: Machine, node: ast.Attribute) -> Value:
    return m.attribute(m.evaluate(node.value), node.attr, node)


def _call(m: Machine, node: ast.Call) -> Value:
    return m.call(m.evaluate(node.func), arguments(m, node))


def arguments(m: Machine, node: ast.Call) -> Call:
    call = Call(node, [], {})
    for argument in node.args:
        if type(argument) is ast.Starred:
            items = m.items_of(m.evaluate(argument.value), argument)
            if call.more_args or not items.exact:
                call.more_args, call.spread = True, (*call.spread, *(items.values or (UNKNOWN,)))
            else:
                call.args += items.values
        elif call.more_args:
            call.spread += (m.evaluate(argument),)
        else:
            call.args.append(m.evaluate(argument))
    for keyword in node.keywords:
        value = m.evaluate(keyword.value)
        if keyword.arg is not None:
            call.kwargs[keyword.arg] = value
        elif type(value) is Dict:
            named = {key: item for key, item in value.slots.items() if isinstance(key, str)}
            call.kwargs |= named
            call.more_kwargs |= len(named) < len(value.slots)
        else:
            call.more_kwargs = True
    return call


def _sequence(m: Machine, node: ast.List | ast.Tuple | ast.Set) -> Value:
    values: list[Value] = []
    exact = type(node) is not ast.Set
    for element in node.elts:
        if type(element) is ast.Starred:
            items = m.items_of(m.evaluate(element.value), element)
            values += items.values
            exact = exact and items.exact
        else:
            values.append(m.evaluate(element))
    items = Items(tuple(values), exact) if len(values) <= max(len(node.elts), _LONGEST) else samples(tuple(values))
    return Seq(items.values, items.exact, "tuple" if type(node) is ast.Tuple else "list")


def _dict(m: Machine, node: ast.Dict) -> Value:
    slots: dict[Hashable, Value] = {}
    for key, item in zip(node.keys, node.values, strict=True):
        if key is not None:
            name = subscripts.dictionary_key(m.evaluate(key))
            slots[name] = m.evaluate(item)
        else:
            value = m.evaluate(item)
            slots |= value.slots if type(value) is Dict else {OPEN: TRUE}
    return Dict(slots)


def _formatted(m: Machine, node: ast.JoinedStr) -> Value:
    pattern, parts = "", []
    for piece in node.values:
        value = m.evaluate(piece.value if isinstance(piece, ast.FormattedValue) else piece)
        if type(value) is Const and isinstance(value.value, str | int):
            pattern += str(value.value)
        else:
            pattern += "{}"
            parts.append(value)
    return placement.formatted(m, Template(pattern, tuple(parts)), node) if len(pattern) <= _LONGEST else TEXT


def _conditional(m: Machine, node: ast.IfExp) -> Value:
    outcome = condition(m, node.test)
    if isinstance(outcome, bool):
        return m.evaluate(node.body if outcome else node.orelse)
    return m.fork(outcome, lambda: m.evaluate(node.body), lambda: m.evaluate(node.orelse)) or UNKNOWN


def condition(m: Machine, node: ast.expr) -> guards.Truth:
    """The truth of an expression."""
    if type(node) is ast.BoolOp:
        return _connective(m, node.values, type(node.op) is ast.And)
    if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
        return guards.negate(condition(m, node.operand))
    return conditions.truth(m, m.evaluate(node), node)


def _connective(m: Machine, operands: list[ast.expr], is_and: bool) -> guards.Truth:
    """`or` is handled as `not (not a and not b)`. Each operand is evaluated knowing the outcome of those before."""
    passed: Test | None = None
    earlier = set(m.facts.slots)
    result: guards.Truth = True
    for operand in operands:
        outcome = condition(m, operand)
        outcome = outcome if is_and else guards.negate(outcome)
        if outcome is False:
            result = False
            break
        if isinstance(outcome, Test):
            result = passed = outcome if passed is None else conjunction(passed, outcome)
            m.assume(outcome.key, True)
    for key in m.facts.slots.keys() - earlier:
        m.write(m.facts, key, None)
    return result if is_and else guards.negate(result)


def _boolean(m: Machine, node: ast.BoolOp, start: int = 0) -> Value:
    first = m.evaluate(node.values[start])
    if start == len(node.values) - 1:
        return first
    outcome = conditions.truth(m, first, node.values[start])
    is_and = type(node.op) is ast.And
    if isinstance(outcome, bool):
        return _boolean(m, node, start + 1) if outcome == is_and else first
    going_on = outcome if is_and else negation(outcome)
    rest: list[Value] = []

    def go_on() -> Value:
        rest.append(_boolean(m, node, start + 1))
        return UNKNOWN

    m.fork(going_on, go_on, lambda: UNKNOWN)
    if type(rest[0]) is Test or (outcome.about_device and not is_none(rest[0]) and string(rest[0]) is None):
        second = conditions.truth(m, rest[0], node)
        if isinstance(second, Test):
            both = conjunction(going_on, second if is_and else negation(second))
            return both if is_and else negation(both)
    return join(going_on, rest[0], first if is_and else m.present(first))


def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    if type(node.op) is ast.Not:
        return guards.as_value(condition(m, node))
    value = m.evaluate(node.operand)
    if type(value) is Const:
        negative = type(node.op) is ast.USub and isinstance(value.value, int | float)
        return Const(-value.value) if negative else NUMBER  # type: ignore[operator]
    return value if value is NUMBER or type(value) is Choice or array_of(value) is not None else UNKNOWN


def _binary(m: Machine, node: ast.BinOp) -> Value:
    # A long sum nests to the left; walking it as a chain keeps the depth of the analysis flat.
    chain = [node]
    while type(chain[-1].left) is ast.BinOp:
        chain.append(chain[-1].left)
    value = m.evaluate(chain[-1].left)
    for link in reversed(chain):
        value = operators.binary(m, link.op, value, m.evaluate(link.right), link)
    return value


def _compare(m: Machine, node: ast.Compare) -> Value:
    left, right = m.evaluate(node.left), m.evaluate(node.comparators[0])
    if len(node.ops) > 1:
        for further in node.comparators[1:]:
            m.evaluate(further)
        return UNKNOWN
    operator = node.ops[0]
    if operators.compares_arrays(m, operator, left, right):
        return operators.binary(m, operator, left, right, node)
    return guards.as_value(conditions.compare(m, operator, left, right))


def _named(m: Machine, node: ast.NamedExpr) -> Value:
    value = m.evaluate(node.value)
    value = Symbolic(name=node.target.id) if value is UNKNOWN else value
    names.bind(m, node.target.id, value)
    return value


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = NONE if node.value is None else m.evaluate(node.value)
    m.frames[-1].yielded += m.items_of(value, node).values if type(node) is ast.YieldFrom else [value]
    return UNKNOWN


EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    ast.Constant: _constant,
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Call: _call,
    ast.Subscript: subscripts.read,
    ast.Slice: subscripts.evaluate_slice,
    ast.List: _sequence,
    ast.Tuple: _sequence,
    ast.Set: _sequence,
    ast.Dict: _dict,
    ast.JoinedStr: _formatted,
    ast.IfExp: _conditional,
    ast.BoolOp: _boolean,
    ast.UnaryOp: _unary,
    ast.BinOp: _binary,
    ast.Compare: _compare,
    ast.NamedExpr: _named,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Await: lambda m, node: m.evaluate(node.value),
    ast.Lambda: lambda m, node: Function(node, m.scope),
    ast.ListComp: loops.comprehension,
    ast.SetComp: loops.comprehension,
    ast.GeneratorExp: loops.comprehension,
    ast.DictComp: loops.comprehension,
}
