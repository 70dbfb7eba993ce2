"""Looks up variables and call chains in the interpreter's active scopes, without evaluating anything."""

import ast

from devtypes._source.sites import Site
from devtypes._static.context import Context
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Scope


def with_enclosing(scope: Scope) -> list[Scope]:
    """Return the scope of a comprehension and those around it, out to its function's or module's."""
    is_inner = scope.parent is not None and scope.bindings is scope.parent.bindings
    return [scope, *with_enclosing(scope.parent)] if is_inner and scope.parent else [scope]


def route_to(ctx: Context, scope: Scope | None, node: ast.AST) -> tuple[Site, ...]:
    """Return the calls that lead from the running `scope` to `node`, and `node`. Empty if `scope` has returned."""
    depth = next((at for at, frame in enumerate(ctx.frames) if frame.scope is scope), None)
    if depth is None:
        return ()
    calls = [frame.called_at for frame in ctx.frames[depth + 1 :]]
    return () if None in calls else (*filter(None, calls), ctx.site(node))


def peek(scope: Scope, node: ast.AST) -> Value | None:
    """Return the present value of a variable, or of an attribute of one. For any other expression, return None."""
    if isinstance(node, ast.Name):
        return next((layer.slots[node.id] for layer in with_enclosing(scope) if node.id in layer.slots), None)
    if isinstance(node, ast.Attribute) and type(owner := peek(scope, node.value)) is Instance:
        return owner.slots.get(node.attr)
    return None
