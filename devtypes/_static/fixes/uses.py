"""Edits that move a tensor where it is used, and leave its origin alone."""

import ast
from collections.abc import Iterator

from devtypes._source import edits
from devtypes._source.edits import Edits
from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.context import Context
from devtypes._static.domain.queries import contents, is_tensor, place_of
from devtypes._static.domain.values import Operand, Place, Scope
from devtypes._static.fixes import flow
from devtypes._static.fixes.repair import Repair
from devtypes._static.fixes.targets import Search


def move_operand(ctx: Context, culprit: Operand, victim: Operand, node: ast.AST) -> Edits:
    """Move `culprit` to `victim`: as it leaves the function that made it, or else in the failing operation."""
    fault = culprit.array.place
    if fault is None or fault.how in ("layer", "state"):
        return ()
    route = flow.steps(ctx, fault.scope, node) if fault.stuck is None else []
    options = [(fault.scope, route[0])] if fault.scope is not None and len(route) > 1 else []
    for scope, site in [*options, (ctx.scope, ctx.site(node))]:
        written = _written(scope, site, culprit, fault, is_operation=site.node is node)
        if written is not None and site.source is ctx.source:
            target = Search(ctx, scope, site, victim, node).best(avoid=fault)
            if target is not None and isinstance(site.node, (ast.BinOp, ast.Compare)):
                return edits.append_to_operand(site.source, written, f".to({target.expression})")
            if target is not None:
                return edits.append(written, f".to({target.expression})")
    return ()


def to_host(ctx: Context, operand: Operand, node: ast.AST, collected: Site | None) -> Repair:
    """Add the `.cpu()` that `node` lacks; for tensors in a list, where they are `collected`."""
    place = operand.array.place
    if collected is not None and isinstance(call := collected.node, ast.Call) and last_name(call.func) == "append":
        written = _written(ctx.scope, ctx.site(node), operand, place, True) if place else None
        if written is None:
            return Repair(edits.append(call.args[0], ".cpu()") if collected.source is ctx.source else ())
    if ctx.scope.source is not ctx.source or place is None:
        return Repair()
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "numpy":
        # TensorFlow's tensors have `numpy()` too, so one call's argument proves nothing.
        is_detached = last_name(getattr(node.func.value, "func", None)) == "detach"
        is_torch = is_detached or (is_tensor(operand.value) and ctx.frames[-1].called_at is None and not ctx.spreads)
        return Repair(edits.append(node.func.value, ".cpu()"), safe=is_torch)
    written = _written(ctx.scope, ctx.site(node), operand, place, is_operation=True)
    return Repair(edits.append(written, ".cpu()") if written is not None else ())


def _written(scope: Scope, site: Site, operand: Operand, place: Place, is_operation: bool) -> ast.expr | None:
    """The one argument of an operation or a call that is `operand`."""
    parts = list(_movable(site.node))
    found = [part for part in parts if flow.peek(scope, part) is operand.value]
    if not found:
        found = [part for part in parts if _is_computed_from(scope, part, place, is_operation)]
    return found[0] if len(found) == 1 else None


def _is_computed_from(scope: Scope, part: ast.expr, place: Place, is_operation: bool) -> bool:
    if (value := flow.peek(scope, part)) is not None:
        return is_tensor(value) and _shares_origin(place_of(value), place)
    if not is_operation or not isinstance(part, (ast.Call, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Attribute)):
        return False  # the argument of the program's own function may be anything
    for inner in flow.values_in(part):
        held = flow.peek(scope, inner)
        if inner is place.site.node or (held and any(_shares_origin(place_of(each), place) for each in contents(held))):
            return True
    return False


def _shares_origin(one: Place | None, other: Place) -> bool:
    return one is not None and one.site == other.site


def _movable(node: ast.AST) -> Iterator[ast.expr]:
    """The operands, less any that the operation writes to: it would write to the copy."""
    parts: list[ast.expr] = []
    if isinstance(node, ast.BinOp):
        parts = [node.left, node.right]
    elif isinstance(node, ast.Compare):
        parts = [node.left, *node.comparators]
    elif isinstance(node, ast.AugAssign):
        parts = [node.value]
    elif isinstance(node, ast.Subscript):
        parts = [node.slice, node.value] if isinstance(node.ctx, ast.Load) else [node.slice]
    elif isinstance(node, ast.Call):
        parts = [*node.args, *(each.value for each in node.keywords if each.arg not in (None, "out"))]
        if isinstance(node.func, ast.Attribute) and not node.func.attr.endswith("_"):
            parts.append(node.func.value)
    for part in parts:
        yield from part.elts if isinstance(part, (ast.List, ast.Tuple)) else [part]
