"""Runs each kind of Python statement on abstract values. Each handler returns None if no path reaches its end."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

from devtypes._rules import guesses
from devtypes._source.syntax import Definition, last_name
from devtypes._static.checks import discarded_move
from devtypes._static.context import Context
from devtypes._static.domain.queries import place_of
from devtypes._static.domain.references import Alias
from devtypes._static.domain.structures import UNKNOWN, Test, Value, tick
from devtypes._static.domain.values import NONE, Class, DeviceValue, Function, Scope
from devtypes._static.eval import expressions, functions, inlining, loops
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.resolve import names
from devtypes._static.semantics import contracts, operators, subscripts, transfers
from devtypes._static.source import api_names

_DEVICE_ERRORS = frozenset({"RuntimeError", "TypeError", "DeviceMismatchError", "FrameworkMismatchError"})
_DEVICE_ERRORS |= {"DevtypesError", "StrictError"}


def _expression(ev: Interpreter, node: ast.Expr) -> Value:
    value = node.value
    if type(value) is ast.Call and type(value.func) is ast.Attribute and transfers.is_move(ev.rules, value.func.attr):
        receiver = ev.evaluate(value.func.value)
        moved = ev.call(ev.attribute(receiver, value.func.attr, value.func), expressions.arguments(ev, value))
        if discarded_move.check(ev.checker, node, value.func.value, receiver, moved):
            ev.assign(value.func.value, moved)
    elif type(value) is not ast.Constant:
        ev.evaluate(value)
    return UNKNOWN


def _assign(ev: Interpreter, node: ast.Assign) -> Value:
    is_global = ev.ctx.scope.parent is None
    if is_global and _is_lazy(ev.ctx, getattr(node.targets[-1], "id", "")) and inlining.is_table(ev.ctx, node):
        return UNKNOWN
    value = ev.evaluate(node.value)
    if is_global:
        names.register(ev.resolver, ev.ctx.scope, last_name(node.targets[-1]), value)
    last = (
        [(part, ev.evaluate(written)) for part, written in _after_star(node)] if type(node.value) is ast.Tuple else ()
    )
    for target in node.targets:
        ev.assign(target, value)
    for part, known in last:
        ev.assign(part, known)
    return UNKNOWN


def _after_star(node: ast.Assign) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield the targets and values after a star that pair up from the end, as in `b, *_, d = *x.shape, x.device`."""
    target, value = node.targets[0], node.value
    if type(target) is ast.Tuple and type(value) is ast.Tuple and ast.Starred in map(type, value.elts):
        for part, written in zip(reversed(target.elts), reversed(value.elts), strict=False):
            if ast.Starred in (type(part), type(written)):
                return
            yield part, written


def _annotated(ev: Interpreter, node: ast.AnnAssign) -> Value:
    if node.value is not None:
        ev.assign(node.target, contracts.annotated_assignment(ev, node, ev.evaluate(node.value)))
    return UNKNOWN


def _augmented(ev: Interpreter, node: ast.AugAssign) -> Value:
    value = operators.binary(ev, node.op, ev.evaluate(node.target), ev.evaluate(node.value), node)
    ev.assign(node.target, value)
    return UNKNOWN


def _return(ev: Interpreter, node: ast.Return) -> None:
    functions.leave(ev, NONE if node.value is None else ev.evaluate(node.value), node)


def _jump(ev: Interpreter, node: ast.Break | ast.Continue) -> None:
    if ev.ctx.frames[-1].loops:
        block = ev.ctx.frames[-1].loops[-1]
        block.exits.append(ev.state.exit(block.mark, block.depth, loops.BREAK if type(node) is ast.Break else UNKNOWN))


def _if(ev: Interpreter, node: ast.If) -> Value | None:
    outcome = ev.condition(node.test)
    if isinstance(outcome, bool):
        return ev.execute(node.body if outcome else node.orelse)
    if node.orelse:
        return ev.state.fork(outcome, lambda: ev.execute(node.body), lambda: ev.execute(node.orelse))
    ev.state.branch(outcome, lambda: ev.execute(node.body))
    return UNKNOWN


def _assert(ev: Interpreter, node: ast.Assert) -> Value | None:
    outcome = ev.condition(node.test)
    if isinstance(outcome, Test):
        ev.state.assume(outcome.key, True)
    return None if isinstance(node.test, ast.Constant) and outcome is False else UNKNOWN


def _for(ev: Interpreter, node: ast.For | ast.AsyncFor) -> Value:
    def body(item: Value) -> Value | None:
        ev.assign(node.target, item)
        return ev.execute(node.body)

    loops.iterate(ev, ev.items_of(ev.evaluate(node.iter), node.iter), node, body)
    return _loop_else(ev, node)


def _while(ev: Interpreter, node: ast.While) -> Value:
    if ev.condition(node.test) is not False:
        loops.repeat(ev, node, lambda: ev.execute(node.body))
    return _loop_else(ev, node)


def _loop_else(ev: Interpreter, node: ast.For | ast.AsyncFor | ast.While) -> Value:
    if node.orelse:
        ev.state.fork(Test(tick()), lambda: ev.execute(node.orelse), lambda: UNKNOWN, sure=False)
    return UNKNOWN


def _with(ev: Interpreter, node: ast.With | ast.AsyncWith) -> Value | None:
    restore: dict[str, Value | None] = {}
    expects_error = False
    for item in node.items:
        manager, expression = ev.evaluate(item.context_expr), item.context_expr
        called = expression.func if isinstance(expression, ast.Call) else None
        name = last_name(called)
        expects_error |= api_names.expects_error(name)
        setting = None
        if type(manager) is DeviceValue:
            setting = {"current": "current", "context": "foreign"}.get(manager.part, "default")
        if setting is not None:
            restore.setdefault(setting, ev.ctx.settings.slots.get(setting))
            ev.state.write(ev.ctx.settings, setting, manager)
        if item.optional_vars is not None:
            ev.assign(item.optional_vars, manager if setting else UNKNOWN)
    ev.ctx.muted += expects_error
    ended = ev.execute(node.body)
    ev.ctx.muted -= expects_error
    _restore(ev.ctx, restore)
    return ended


def _restore(ctx: Context, settings: dict[str, Value | None]) -> None:
    """Restore the device settings that a `with` block changed, also on the paths that left it early."""
    frame = ctx.frames[-1]
    blocks = [block for block in (frame.body, *frame.loops) if block is not None]
    for setting, earlier in settings.items():
        ctx.state.write(ctx.settings, setting, earlier)
        for block in blocks:
            for leaving in block.exits:
                if (ctx.settings, setting) in leaving.changes:
                    leaving.changes[ctx.settings, setting] = earlier


def _try(ev: Interpreter, node: ast.Try | ast.TryStar) -> Value | None:
    def attempt() -> Value | None:
        expects_error = any(_catches_device_errors(handler, node) for handler in node.handlers)
        ev.ctx.muted += expects_error
        ended = ev.execute(node.body)
        ev.ctx.muted -= expects_error
        return ended and ev.execute(node.orelse)

    def handled(handlers: list[ast.ExceptHandler]) -> Value | None:
        if handlers[0].name:
            names.bind(ev.ctx, handlers[0].name, UNKNOWN)
        if len(handlers) == 1:
            return ev.execute(handlers[0].body)
        return ev.state.fork(
            Test(tick()), lambda: ev.execute(handlers[0].body), lambda: handled(handlers[1:]), sure=False
        )

    if not node.handlers or _only_guards_imports(node):
        ended = attempt()
    else:
        ended = ev.state.fork(Test(tick()), attempt, lambda: handled(node.handlers), sure=False)
    return ev.execute(node.finalbody) and ended


def _only_guards_imports(node: ast.Try | ast.TryStar) -> bool:
    """Return whether a `try` is only there for an optional import, so that its handlers can be skipped.

    The code that uses a library matters only where that is installed.
    """
    imports = [isinstance(inner, (ast.Import, ast.ImportFrom)) for inner in node.body]
    caught = {last_name(handler.type) for handler in node.handlers}
    return all(imports) or (any(imports) and caught <= {"ImportError", "ModuleNotFoundError"})


def _catches_device_errors(handler: ast.ExceptHandler, block: ast.Try | ast.TryStar) -> bool:
    """Return whether a handler looks meant to recover from a device error.

    A catch-all around a statement or two is a fallback; around more, it is there to log.
    """
    if isinstance(handler.body[-1], ast.Raise):
        return False
    kinds = getattr(handler.type, "elts", [handler.type])
    caught = {getattr(kind, "attr", None) or getattr(kind, "id", "Exception") for kind in kinds}
    has_fallback = any(isinstance(inner, (ast.Assign, ast.Return, ast.Pass)) for inner in handler.body)
    return bool(caught & _DEVICE_ERRORS - {"RuntimeError"}) or (
        bool(caught & {"Exception", "RuntimeError"})
        and (has_fallback or "RuntimeError" in caught)
        and len(block.body) < 3
    )


def _match(ev: Interpreter, node: ast.Match, start: int = 0) -> Value | None:
    if start == 0:
        ev.evaluate(node.subject)
    if start == len(node.cases):
        return UNKNOWN
    case = node.cases[start]

    def matched() -> Value | None:
        for pattern in ast.walk(case.pattern):
            if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                names.bind(ev.ctx, name, UNKNOWN)
        return ev.execute(case.body)

    if isinstance(case.pattern, ast.MatchAs) and case.pattern.pattern is None and case.guard is None:
        return matched()
    # A match on a device type is a guard that the analysis cannot read, so its arms are not judged.
    on_device = any(guesses.concerns_device(last_name(inner)) for inner in ast.walk(node.subject))
    values = (ev.evaluate(inner.value) for inner in ast.walk(case.pattern) if type(inner) is ast.MatchValue)
    on_device = on_device or any(map(place_of, values))
    ev.ctx.muted += on_device
    ended = ev.state.fork(Test(tick()), matched, lambda: _match(ev, node, start + 1), sure=False)
    ev.ctx.muted -= on_device
    return ended


def _is_lazy(ctx: Context, name: str) -> bool:
    """Return whether `name` is a global with a single definition, which is evaluated only when it is first used."""
    return ctx.scope.parent is None and len(ctx.scope.source.bound(name)) == 1


def _import(ev: Interpreter, node: ast.Import | ast.ImportFrom) -> Value:
    for alias in node.names:
        name = alias.asname or alias.name.partition(".")[0]
        if name != "*" and not _is_lazy(ev.ctx, name):
            names.bind(ev.ctx, name, names.imported(ev.resolver, ev.ctx.scope, node, alias))
    return UNKNOWN


def _definition(ev: Interpreter, node: Definition | ast.ClassDef) -> Value:
    if not _is_lazy(ev.ctx, node.name):
        value = Class(node, ev.ctx.scope) if isinstance(node, ast.ClassDef) else Function(node, ev.ctx.scope)
        names.bind(ev.ctx, node.name, value)
        if ev.ctx.scope.source is ev.ctx.source:
            ev.defined.setdefault(node, value)
    return UNKNOWN


def _outer_names(ev: Interpreter, node: ast.Global | ast.Nonlocal) -> Value:
    for name in node.names:
        scope: Scope = ev.ctx.scope.parent or ev.ctx.scope
        while scope.parent is not None and (type(node) is ast.Global or name not in scope.slots):
            scope = scope.parent
        ev.ctx.scope.outer[name] = scope
    return UNKNOWN


def _delete(ev: Interpreter, node: ast.Delete) -> Value:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            subscripts.delete(ev, target)
        elif isinstance(target, (ast.Name, ast.Attribute)):
            ev.assign(target, UNKNOWN)
    return UNKNOWN


def _type_alias(ev: Interpreter, node: Any) -> Value:
    names.bind(ev.ctx, node.name.id, Alias(node.value, ev.ctx.scope))
    return UNKNOWN


EXECUTORS: dict[type, Callable[[Interpreter, Any], Value | None]] = {
    ast.Expr: _expression,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.Raise: lambda ev, node: None,
    ast.Break: _jump,
    ast.Continue: _jump,
    ast.If: _if,
    ast.Assert: _assert,
    ast.For: _for,
    ast.AsyncFor: _for,
    ast.While: _while,
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.Try: _try,
    ast.TryStar: _try,
    ast.Match: _match,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.FunctionDef: _definition,
    ast.AsyncFunctionDef: _definition,
    ast.ClassDef: _definition,
    ast.Global: _outer_names,
    ast.Nonlocal: _outer_names,
    ast.Delete: _delete,
}
if hasattr(ast, "TypeAlias"):
    EXECUTORS[ast.TypeAlias] = _type_alias
