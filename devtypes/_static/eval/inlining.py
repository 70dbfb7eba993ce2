"""Decides which calls of the program's own functions are worth following into their bodies.

Every function is also checked by itself, with all of its arguments on the caller's device. So a call that passes
just such arguments can teach nothing new, unless the callee can hand back a tensor that is somewhere else.
"""

import ast
from collections.abc import Iterator
from functools import partial

from devtypes._rules import guesses
from devtypes._source.syntax import last_name
from devtypes._static.context import Context
from devtypes._static.domain import objects
from devtypes._static.domain.queries import contents, place_of
from devtypes._static.domain.references import HOME, Instance
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import Call, Value
from devtypes._static.domain.values import Class, Function
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.resolve import classes, names

# Statements run inside one function, or outside the checked file for one entry point. Past these, only calls that
# pass a tensor on some other device are followed.
_ALLOWANCE = 200
_DECIDING_ALLOWANCE = 500
_TABLE_SIZE = 16


def is_skipped(ev: Interpreter, function: Function, call: Call) -> bool:
    """Return whether to assume the result of a call, instead of running the function's body."""
    ctx, name = ev.ctx, function.name
    is_foreign = function.scope.source is not ctx.source
    is_remote = is_foreign and ctx.scope.source is not ctx.source
    spent = max(ev.budget.spent[function.node], ev.budget.foreign_steps if is_foreign else 0)
    if is_remote and spent > _DECIDING_ALLOWANCE:
        return not any(_is_placed_here(ctx, part) for part in _parts(call))
    is_unused = _is_result_unused(ctx, call.node)
    if not (is_remote or is_unused or spent > _ALLOWANCE) or name == "__init__" or guesses.concerns_device(name):
        return False
    parts = _parts(call)
    if any(map(_is_off_device, parts)):
        return False
    if is_unused and not any(type(part) is Instance or (place_of(part) and not is_foreign) for part in parts):
        return True
    is_method = function.owner is not None and bool(call.args) and type(call.args[0]) is Instance
    is_far = is_remote or (is_foreign and spent > _ALLOWANCE)
    if is_far and not any(_may_hold_tensor(ev.state, part) for part in parts):
        # Given no tensor, such a function matters only for one that it makes itself.
        return not _makes_tensor(function) or spent > (_ALLOWANCE if is_remote else _DECIDING_ALLOWANCE)
    if is_method and not is_routine(ctx, call):
        return False
    return _is_too_costly(ev, function, parts, spent, is_remote_function=is_remote and not is_method)


def _may_hold_tensor(state: State, value: Value) -> bool:
    """Return whether an argument has a device, is a module, or is an object that holds arrays."""
    is_module = type(value) is Instance and value.is_module
    return place_of(value) is not None or is_module or _stands_for_arrays(state, value)


def _makes_tensor(function: Function) -> bool:
    """Return whether a function's own lines put a tensor on a device of their choosing."""
    function.scope.source.read_calls(function.node)
    return function.scope.source.decides_within(function.node)


def _is_placed_here(ctx: Context, value: Value) -> bool:
    """Return whether the checked file has put a value on a device of its own choosing."""
    place = place_of(value)
    return place is not None and not place.device.is_free and place.site.source is ctx.source


def _is_too_costly(
    ev: Interpreter, function: Function, parts: list[Value], spent: int, *, is_remote_function: bool
) -> bool:
    """Return whether to skip the body of a called function, as analysing it would cost more than it is likely to find.

    A remote function is a plain function in another file, called from outside the checked file.
    """
    if is_remote_function and any(type(part) is Instance and part.is_module for part in parts):
        return True
    if spent > _ALLOWANCE:
        return spent > _DECIDING_ALLOWANCE or not decides_devices(ev, function)
    return is_remote_function and function.scope.parent is None and not decides_devices(ev, function)


def skips_constructor(ev: Interpreter, cls: Class, call: Call) -> bool:
    """Return whether to treat a new object as unknown, because much has already been built from other files."""
    is_foreign = cls.scope.source is not ev.ctx.source and ev.ctx.scope.source is not ev.ctx.source
    if not is_foreign or ev.budget.foreign_steps <= _ALLOWANCE:
        return False
    return not any(_is_off_device(part) or _stands_for_arrays(ev.state, part) for part in _parts(call))


def _stands_for_arrays(state: State, value: Value) -> bool:
    """Return whether `value` is an object, not an `nn.Module`, whose arrays have a known device or framework.

    It passes those on to whatever wraps it.
    """
    return type(value) is Instance and not value.is_module and objects.representative_array(state, value) is not None


def _parts(call: Call) -> list[Value]:
    return [part for value in (*call.args, *call.kwargs.values(), *call.spread) for part in contents(value, 2)]


def _is_off_device(value: Value) -> bool:
    place = place_of(value)
    return place is not None and not place.device.is_free


def is_routine(ctx: Context, call: Call) -> bool:
    """Return whether all arguments of a call are on the device that the checked function's caller chose.

    The separate check of the callee already covers that case.
    """
    for part in _parts(call):
        if type(part) is Instance:
            home = place_of(part.slots.get(HOME))
            if not part.is_module or (not ctx.constructing if home is None else not home.device.is_free):
                return False
        elif _is_off_device(part):
            return False
    return True


def is_table(ctx: Context, statement: ast.Assign) -> bool:
    """Return whether a statement only builds a long table of settings, whose evaluation can wait until it is used."""
    value = statement.value
    literal = value.args[0] if isinstance(value, ast.Call) and len(value.args) == 1 else value
    if not isinstance(literal, (ast.Dict, ast.List)):
        return False
    size = len(literal.keys if isinstance(literal, ast.Dict) else literal.elts) + len(
        ctx.scope.source.calls_in(literal)
    )
    return size >= _TABLE_SIZE and not ctx.scope.source.decides_within(statement)


def decides_devices(ev: Interpreter, callee: Function | Class, depth: int = 2) -> bool:
    """Return whether `callee`, or a function that it calls, puts a tensor on a device of its own choosing."""
    if callee.node not in ev.decides:
        ev.decides[callee.node] = False
        ev.decides[callee.node] = _decides(ev, callee, depth)
    return ev.decides[callee.node]


def _decides(ev: Interpreter, callee: Function | Class, depth: int) -> bool:
    source = callee.scope.source
    source.read_calls(callee.node)
    if source.decides_within(callee.node):
        return True
    if not depth:
        return False
    others = [*_bases_or_own_methods(ev, callee), *_called_globals(ev, callee)]
    return any(decides_devices(ev, other, depth - 1) for other in others if isinstance(other, (Function, Class)))


def _bases_or_own_methods(ev: Interpreter, callee: Function | Class) -> list[Value]:
    """Return the bases of a class, or the methods that a method calls on `self`."""
    if isinstance(callee, Class):
        return classes.lineage(ev.resolver, callee)[1:]
    if callee.owner is None:
        return []
    methods = (call.func for call in callee.scope.source.calls_in(callee.node) if type(call.func) is ast.Attribute)
    own = {method.attr for method in methods if last_name(method.value) == "self"}
    return list(filter(None, (classes.find(ev.resolver, callee.owner, name) for name in sorted(own))))


def _called_globals(ev: Interpreter, callee: Function | Class) -> Iterator[Value]:
    """Yield the global functions that a function or a class calls by name, outside any constructor."""
    source, node = callee.scope.source, callee.node
    for part in node.body if isinstance(node, ast.ClassDef) else [node]:
        if getattr(part, "name", "") == "__init__":
            continue
        called = {call.func.id for call in source.calls_in(part) if type(call.func) is ast.Name}
        for name in sorted(name for name in called if not name[0].isupper() and source.bound(name)):
            yield ev.ctx.within(callee.scope, partial(names.lookup, ev.resolver, name))


def _is_result_unused(ctx: Context, node: ast.AST) -> bool:
    """Return whether the entry point does nothing with the result of the call `node` but return it."""
    if ctx.attempt is not None:
        return False
    for frame in reversed(ctx.frames):
        if frame.body is None or frame.scope.bindings or not _is_returned(frame.scope.function, node):
            return False
        if frame.called_at is None:
            return True
        node = frame.called_at.node
    return False


def _is_returned(function: Function | None, node: ast.AST) -> bool:
    """Return whether a function ends by returning the expression `node`, directly or through a variable."""
    if function is None or isinstance(function.node, ast.Lambda):
        return False
    body = function.node.body
    if not isinstance(last := body[-1], ast.Return):
        return False
    if len(body) > 1 and isinstance(before := body[-2], ast.Assign) and before.value is node:
        return isinstance(last.value, ast.Name) and isinstance(before.targets[0], ast.Name)
    return last.value is node
