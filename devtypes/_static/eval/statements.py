"""Running statements. Each handler gives None if no path reaches the statement's end."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

from devtypes._static.checks import discarded_move
from devtypes._static.domain.values import (
    NONE,
    UNKNOWN,
    Alias,
    Class,
    DeviceValue,
    Function,
    Instance,
    Scope,
    Test,
    Value,
    tick,
)
from devtypes._static.eval import expressions, functions, inlining, loops
from devtypes._static.machine import Machine
from devtypes._static.resolve import names
from devtypes._static.semantics import contracts, operators, subscripts
from devtypes._static.source.index import Definition

_DEVICE_ERRORS = frozenset({"RuntimeError", "TypeError", "DeviceMismatchError", "FrameworkMismatchError"})
_DEVICE_ERRORS |= {"DevtypesError", "StrictError"}
_EXPECTING = ("raises", "assertRaises", "assertRaisesRegex", "suppress")


def _expression(m: Machine, node: ast.Expr) -> Value:
    value = node.value
    if type(value) is ast.Call and type(value.func) is ast.Attribute and value.func.attr in discarded_move.MOVES:
        receiver = m.evaluate(value.func.value)
        moved = m.call(m.attribute(receiver, value.func.attr, value.func), expressions.arguments(m, value))
        if discarded_move.check(m, node, value.func.value, receiver, moved):
            m.assign(value.func.value, moved)
    elif type(value) is not ast.Constant:
        m.evaluate(value)
    return UNKNOWN


def _assign(m: Machine, node: ast.Assign) -> Value:
    if m.scope.parent is None and _is_lazy(m, getattr(node.targets[-1], "id", "")) and inlining.is_table(m, node):
        return UNKNOWN
    value = m.evaluate(node.value)
    last = [(part, m.evaluate(written)) for part, written in _after_star(node)]
    for target in node.targets:
        m.assign(target, value)
    for part, known in last:
        m.assign(part, known)
    return UNKNOWN


def _after_star(node: ast.Assign) -> Iterator[tuple[ast.expr, ast.expr]]:
    """In `b, *_, device = *x.shape, x.device`, the pairs that line up from the end whatever the shape's length."""
    target, value = node.targets[0], node.value
    if type(target) is ast.Tuple and type(value) is ast.Tuple and ast.Starred in map(type, value.elts):
        for part, written in zip(reversed(target.elts), reversed(value.elts), strict=False):
            if ast.Starred in (type(part), type(written)):
                return
            yield part, written


def _annotated(m: Machine, node: ast.AnnAssign) -> Value:
    if node.value is not None:
        m.assign(node.target, contracts.annotated_assignment(m, node, m.evaluate(node.value)))
    return UNKNOWN


def _augmented(m: Machine, node: ast.AugAssign) -> Value:
    value = operators.binary(m, node.op, m.evaluate(node.target), m.evaluate(node.value), node)
    m.assign(node.target, value)
    return UNKNOWN


def _return(m: Machine, node: ast.Return) -> None:
    functions.leave(m, NONE if node.value is None else m.evaluate(node.value), node)


def _jump(m: Machine, node: ast.Break | ast.Continue) -> None:
    if m.frames[-1].loops:
        block = m.frames[-1].loops[-1]
        block.exits.append(m.exit(block.mark, block.depth, loops.BREAK if type(node) is ast.Break else UNKNOWN))


def _if(m: Machine, node: ast.If) -> Value | None:
    outcome = m.condition(node.test)
    if isinstance(outcome, bool):
        return m.execute(node.body if outcome else node.orelse)
    return m.fork(outcome, lambda: m.execute(node.body), lambda: m.execute(node.orelse))


def _assert(m: Machine, node: ast.Assert) -> Value | None:
    outcome = m.condition(node.test)
    if isinstance(outcome, Test):
        m.assume(outcome.key, True)
    return None if isinstance(node.test, ast.Constant) and outcome is False else UNKNOWN


def _for(m: Machine, node: ast.For | ast.AsyncFor) -> Value:
    def body(item: Value) -> Value | None:
        m.assign(node.target, item)
        return m.execute(node.body)

    loops.iterate(m, m.items_of(m.evaluate(node.iter), node.iter), node, body)
    return _loop_else(m, node)


def _while(m: Machine, node: ast.While) -> Value:
    if m.condition(node.test) is not False:
        loops.repeat(m, node, lambda: m.execute(node.body))
    return _loop_else(m, node)


def _loop_else(m: Machine, node: ast.For | ast.AsyncFor | ast.While) -> Value:
    if node.orelse:
        m.fork(Test(tick()), lambda: m.execute(node.orelse), lambda: UNKNOWN, sure=False)
    return UNKNOWN


def _with(m: Machine, node: ast.With | ast.AsyncWith) -> Value | None:
    restore: dict[str, Value | None] = {}
    expects_error = False
    for item in node.items:
        manager, expression = m.evaluate(item.context_expr), item.context_expr
        called = expression.func if isinstance(expression, ast.Call) else None
        name = getattr(called, "attr", None) or getattr(called, "id", "")
        expects_error |= name in _EXPECTING
        setting = None
        if type(manager) is DeviceValue:
            setting = {"current": "current", "context": "foreign"}.get(manager.part, "default")
        elif type(manager) is not Instance and ("device" in name or "empty_weights" in name):
            setting, manager = "default", DeviceValue(None)
        if setting is not None:
            restore.setdefault(setting, m.settings.slots.get(setting))
            m.write(m.settings, setting, manager)
        if item.optional_vars is not None:
            m.assign(item.optional_vars, manager if setting else UNKNOWN)
    m.muted += expects_error
    ended = m.execute(node.body)
    m.muted -= expects_error
    _restore(m, restore)
    return ended


def _restore(m: Machine, settings: dict[str, Value | None]) -> None:
    """Undo a `with` block's settings, on the paths that left it early too."""
    frame = m.frames[-1]
    blocks = [block for block in (frame.body, *frame.loops) if block is not None]
    for setting, earlier in settings.items():
        m.write(m.settings, setting, earlier)
        for block in blocks:
            for leaving in block.exits:
                if (m.settings, setting) in leaving.changes:
                    leaving.changes[m.settings, setting] = earlier


def _try(m: Machine, node: ast.Try | ast.TryStar) -> Value | None:
    def attempt() -> Value | None:
        expects_error = any(_catches_device_errors(handler, node) for handler in node.handlers)
        m.muted += expects_error
        ended = m.execute(node.body)
        m.muted -= expects_error
        return ended and m.execute(node.orelse)

    def handled(handlers: list[ast.ExceptHandler]) -> Value | None:
        if handlers[0].name:
            names.bind(m, handlers[0].name, UNKNOWN)
        if len(handlers) == 1:
            return m.execute(handlers[0].body)
        return m.fork(Test(tick()), lambda: m.execute(handlers[0].body), lambda: handled(handlers[1:]), sure=False)

    if not node.handlers or all(isinstance(inner, ast.Import | ast.ImportFrom) for inner in node.body):
        ended = attempt()
    else:
        ended = m.fork(Test(tick()), attempt, lambda: handled(node.handlers), sure=False)
    return m.execute(node.finalbody) and ended


def _catches_device_errors(handler: ast.ExceptHandler, block: ast.Try | ast.TryStar) -> bool:
    """A catch-all around one statement is a fallback; around more, it is there to log."""
    if isinstance(handler.body[-1], ast.Raise):
        return False
    kinds = getattr(handler.type, "elts", [handler.type])
    caught = {getattr(kind, "attr", None) or getattr(kind, "id", "Exception") for kind in kinds}
    has_fallback = any(isinstance(inner, ast.Assign | ast.Return | ast.Pass) for inner in handler.body)
    return bool(caught & _DEVICE_ERRORS - {"RuntimeError"}) or (
        bool(caught & {"Exception", "RuntimeError"})
        and (has_fallback or "RuntimeError" in caught)
        and len(block.body) < 3
    )


def _match(m: Machine, node: ast.Match, start: int = 0) -> Value | None:
    if start == 0:
        m.evaluate(node.subject)
    if start == len(node.cases):
        return UNKNOWN
    case = node.cases[start]

    def matched() -> Value | None:
        for pattern in ast.walk(case.pattern):
            if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                names.bind(m, name, UNKNOWN)
        return m.execute(case.body)

    if isinstance(case.pattern, ast.MatchAs) and case.pattern.pattern is None and case.guard is None:
        return matched()
    # A match on a device type is a guard that the analysis cannot read, so its arms are not judged.
    on_device = "device" in ast.unparse(node.subject)
    m.muted += on_device
    ended = m.fork(Test(tick()), matched, lambda: _match(m, node, start + 1), sure=False)
    m.muted -= on_device
    return ended


def _is_lazy(m: Machine, name: str) -> bool:
    """A global with a single definition is evaluated when it is first used."""
    return m.scope.parent is None and len(m.scope.source.binders.get(name, ())) == 1


def _import(m: Machine, node: ast.Import | ast.ImportFrom) -> Value:
    for alias in node.names:
        name = alias.asname or alias.name.partition(".")[0]
        if name != "*" and not _is_lazy(m, name):
            names.bind(m, name, names.imported(m, m.scope, node, alias))
    return UNKNOWN


def _definition(m: Machine, node: Definition | ast.ClassDef) -> Value:
    if not _is_lazy(m, node.name):
        value = Class(node, m.scope) if isinstance(node, ast.ClassDef) else Function(node, m.scope)
        names.bind(m, node.name, value)
        if m.scope.source is m.source:
            m.seen.defined.setdefault(node, value)
    return UNKNOWN


def _outer_names(m: Machine, node: ast.Global | ast.Nonlocal) -> Value:
    for name in node.names:
        scope: Scope = m.scope.parent or m.scope
        while scope.parent is not None and (type(node) is ast.Global or name not in scope.slots):
            scope = scope.parent
        m.scope.outer[name] = scope
    return UNKNOWN


def _delete(m: Machine, node: ast.Delete) -> Value:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            subscripts.delete(m, target)
        elif isinstance(target, ast.Name | ast.Attribute):
            m.assign(target, UNKNOWN)
    return UNKNOWN


def _type_alias(m: Machine, node: Any) -> Value:
    names.bind(m, node.name.id, Alias(node.value, m.scope))
    return UNKNOWN


EXECUTORS: dict[type, Callable[[Machine, Any], Value | None]] = {
    ast.Expr: _expression,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.Raise: lambda m, node: None,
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
