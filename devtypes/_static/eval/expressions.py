"""Evaluates each kind of Python expression to an abstract value."""

import ast
import sys
from collections.abc import Callable, Hashable
from typing import Any

from devtypes._static.context import guards, placement
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain.devices import DEVICE_INITIALS
from devtypes._static.domain.joins import join, samples
from devtypes._static.domain.queries import array_of, is_none, string
from devtypes._static.domain.references import OPEN, Dict
from devtypes._static.domain.state import conjunction, negation
from devtypes._static.domain.structures import NUMBER, TEXT, UNKNOWN, Call, Choice, Items, Seq, Template, Test, Value
from devtypes._static.domain.values import NONE, TRUE, Const, Function, Symbolic
from devtypes._static.eval import loops
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.resolve import names
from devtypes._static.semantics import conditions, contracts, operators, subscripts
from devtypes._static.semantics.evaluator import Evaluator

_LONGEST = 128
"""Longer sequences and strings that the program builds are not kept whole."""


def _constant(ev: Interpreter, node: ast.Constant) -> Value:
    value = node.value
    if type(value) is str and 2 < len(value) < 11 and value[0] in DEVICE_INITIALS:
        return Const(value, placement.literal(ev.ctx, value, node))
    return NONE if value is None else Const(value)


def _name(ev: Interpreter, node: ast.Name) -> Value:
    value = names.lookup(ev.resolver, node.id)
    return ev.state.resolve(value) if type(value) is Choice else value


def _attribute(ev: Interpreter, node: ast.Attribute) -> Value:
    return ev.attribute(ev.evaluate(node.value), node.attr, node)


def _call(ev: Interpreter, node: ast.Call) -> Value:
    return ev.call(ev.evaluate(node.func), arguments(ev, node))


def arguments(ev: Evaluator, node: ast.Call) -> Call:
    call = Call(node, [], {})
    for argument in node.args:
        if type(argument) is ast.Starred:
            items = ev.items_of(ev.evaluate(argument.value), argument)
            if call.more_args or not items.exact:
                call.more_args, call.spread = True, (*call.spread, *(items.values or (UNKNOWN,)))
            else:
                call.args += items.values
        elif call.more_args:
            call.spread += (ev.evaluate(argument),)
        else:
            call.args.append(ev.evaluate(argument))
    for keyword in node.keywords:
        value = ev.evaluate(keyword.value)
        if keyword.arg is not None:
            call.kwargs[keyword.arg] = value
        elif type(value) is Dict:
            named = {key: item for key, item in value.slots.items() if isinstance(key, str)}
            call.kwargs |= named
            call.more_kwargs |= len(named) < len(value.slots)
        else:
            call.more_kwargs = True
    return call


def _sequence(ev: Interpreter, node: ast.List | ast.Tuple | ast.Set) -> Value:
    values: list[Value] = []
    exact = type(node) is not ast.Set
    for element in node.elts:
        if type(element) is ast.Starred:
            items = ev.items_of(ev.evaluate(element.value), element)
            values += items.values
            exact = exact and items.exact
        else:
            values.append(ev.evaluate(element))
    items = Items(tuple(values), exact) if len(values) <= max(len(node.elts), _LONGEST) else samples(tuple(values))
    return Seq(items.values, items.exact, "tuple" if type(node) is ast.Tuple else "list")


def _dict(ev: Interpreter, node: ast.Dict) -> Value:
    slots: dict[Hashable, Value] = {}
    for key, item in zip(node.keys, node.values, strict=True):
        if key is not None:
            name = subscripts.dictionary_key(ev.evaluate(key))
            slots[name] = ev.evaluate(item)
        else:
            value = ev.evaluate(item)
            slots |= value.slots if type(value) is Dict else {OPEN: TRUE}
    return Dict(slots)


def _formatted(ev: Interpreter, node: ast.JoinedStr) -> Value:
    pattern, parts = "", []
    for piece in node.values:
        value = ev.evaluate(piece.value if isinstance(piece, ast.FormattedValue) else piece)
        if type(value) is Const and isinstance(value.value, (str, int)):
            pattern += str(value.value)
        else:
            pattern += "{}"
            parts.append(value)
    return placement.formatted(ev.ctx, Template(pattern, tuple(parts)), node) if len(pattern) <= _LONGEST else TEXT


def _conditional(ev: Interpreter, node: ast.IfExp) -> Value:
    outcome = condition(ev, node.test)
    if isinstance(outcome, bool):
        return ev.evaluate(node.body if outcome else node.orelse)
    return ev.state.fork(outcome, lambda: ev.evaluate(node.body), lambda: ev.evaluate(node.orelse)) or UNKNOWN


def condition(ev: Interpreter, node: ast.expr) -> guards.Truth:
    """Evaluate an expression as a condition, and return True, False, or a test whose outcome is not known."""
    if type(node) is ast.BoolOp:
        return _connective(ev, node.values, type(node.op) is ast.And)
    if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
        return guards.negate(condition(ev, node.operand))
    return conditions.truth(ev.checker, ev.evaluate(node), node)


def _connective(ev: Interpreter, operands: list[ast.expr], is_and: bool) -> guards.Truth:
    """Return the truth of an `and` or an `or`, evaluating each operand with the outcome of those before it assumed.

    `or` is handled as `not (not a and not b)`.
    """
    passed: Test | None = None
    earlier = set(ev.state.facts.slots)
    result: guards.Truth = True
    for operand in operands:
        outcome = condition(ev, operand)
        outcome = outcome if is_and else guards.negate(outcome)
        if outcome is False:
            result = False
            break
        if isinstance(outcome, Test):
            result = passed = outcome if passed is None else conjunction(passed, outcome)
            ev.state.assume(outcome.key, True)
    for key in ev.state.facts.slots.keys() - earlier:
        ev.state.write(ev.state.facts, key, None)
    return result if is_and else guards.negate(result)


def _boolean(ev: Interpreter, node: ast.BoolOp, start: int = 0) -> Value:
    first = ev.evaluate(node.values[start])
    if start == len(node.values) - 1:
        return first
    outcome = conditions.truth(ev.checker, first, node.values[start])
    is_and = type(node.op) is ast.And
    if isinstance(outcome, bool):
        return _boolean(ev, node, start + 1) if outcome == is_and else first
    going_on = outcome if is_and else negation(outcome)
    rest: list[Value] = []

    def go_on() -> Value:
        rest.append(_boolean(ev, node, start + 1))
        return UNKNOWN

    ev.state.fork(going_on, go_on, lambda: UNKNOWN)
    if type(rest[0]) is Test or (outcome.about_device and not is_none(rest[0]) and string(rest[0]) is None):
        second = conditions.truth(ev.checker, rest[0], node)
        if isinstance(second, Test):
            both = conjunction(going_on, second if is_and else negation(second))
            return both if is_and else negation(both)
    return join(going_on, rest[0], first if is_and else ev.state.present(first))


def _unary(ev: Interpreter, node: ast.UnaryOp) -> Value:
    if type(node.op) is ast.Not:
        return guards.as_value(condition(ev, node))
    value = ev.evaluate(node.operand)
    if type(value) is Const:
        negative = type(node.op) is ast.USub and isinstance(value.value, (int, float))
        return Const(-value.value) if negative else NUMBER  # type: ignore[operator]
    return value if value is NUMBER or type(value) is Choice or array_of(value) is not None else UNKNOWN


def _binary(ev: Interpreter, node: ast.BinOp) -> Value:
    # A long sum nests to the left; walking it as a chain keeps the depth of the analysis flat.
    chain = [node]
    while type(chain[-1].left) is ast.BinOp:
        chain.append(chain[-1].left)
    value = ev.evaluate(chain[-1].left)
    for link in reversed(chain):
        value = operators.binary(ev, link.op, value, ev.evaluate(link.right), link)
    return value


def _compare(ev: Interpreter, node: ast.Compare) -> Value:
    left, right = ev.evaluate(node.left), ev.evaluate(node.comparators[0])
    if len(node.ops) > 1:
        for further in node.comparators[1:]:
            ev.evaluate(further)
        return UNKNOWN
    operator = node.ops[0]
    if operators.compares_arrays(ev.state, operator, left, right):
        return operators.binary(ev, operator, left, right, node)
    return guards.as_value(conditions.compare(ev.checker, operator, left, right))


def _named(ev: Interpreter, node: ast.NamedExpr) -> Value:
    value = ev.evaluate(node.value)
    value = Symbolic(name=node.target.id) if value is UNKNOWN else value
    names.bind(ev.ctx, node.target.id, value)
    return value


def _yield(ev: Interpreter, node: ast.Yield | ast.YieldFrom) -> Value:
    value = NONE if node.value is None else ev.evaluate(node.value)
    values, frame = ev.items_of(value, node).values if type(node) is ast.YieldFrom else (value,), ev.ctx.frames[-1]
    if frame.called_at is None:
        contracts.check_yielded(ev, frame.scope, values, node)
    frame.yielded += values
    return UNKNOWN


EVALUATORS: dict[type, Callable[[Interpreter, Any], Value]] = {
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
    ast.Await: lambda ev, node: ev.evaluate(node.value),
    ast.Lambda: lambda ev, node: Function(node, ev.ctx.scope),
    ast.ListComp: loops.comprehension,
    ast.SetComp: loops.comprehension,
    ast.GeneratorExp: loops.comprehension,
    ast.DictComp: loops.comprehension,
}

if sys.version_info >= (3, 14):

    def _template(ev: Interpreter, node: ast.TemplateStr) -> Value:
        fields = [ev.evaluate(piece.value) for piece in node.values if isinstance(piece, ast.Interpolation)]
        return unfollowed(ev.ctx, Call(node, fields))

    EVALUATORS[ast.TemplateStr] = _template
