"""Finds the source expression of a tensor in a failing operation, so that a fix can add `.to(...)` to it."""

import ast

from devtypes._rules.diagnoses import MoveAtUse
from devtypes._rules.fixes.expressions import combined_variables
from devtypes._rules.fixes.uses import movable_operands
from devtypes._source.sites import Site
from devtypes._static.context import Context
from devtypes._static.domain.queries import contents, is_tensor, place_of
from devtypes._static.domain.structures import UNKNOWN, Value
from devtypes._static.domain.values import Array, Operand, Param, Place, Scope, Symbolic
from devtypes._static.fixes.scopes import peek, route_to
from devtypes._static.fixes.targets import TargetSearch

_COMPUTED = (ast.Call, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Attribute)


def move_at_use(ctx: Context, wrong: Operand, reference: Operand, node: ast.AST) -> MoveAtUse | None:
    """Return the expression at which a fix can add `.to(...)` to the misplaced tensor `wrong`, or None.

    That is where it leaves the function that made it, or else in the failing operation `node`.
    """
    place = wrong.array.place
    if place is None or place.how in ("layer", "state"):
        return None
    route = route_to(ctx, place.scope, node) if place.left_behind is None else ()
    options = [(place.scope, route[0])] if place.scope is not None and len(route) > 1 else []
    for scope, site in [*options, (ctx.scope, ctx.site(node))]:
        written = expression_for(scope, site, wrong, is_operation=site.node is node)
        if written is not None and site.source is ctx.source:
            targets = TargetSearch(ctx, scope, site, reference, node).targets(leaving=place)
            if targets:
                return MoveAtUse(site, written, targets)
    return None


def expression_for(scope: Scope, site: Site, operand: Operand, is_operation: bool = True) -> ast.expr | None:
    """Return the argument expression at `site` that evaluates to `operand`, or None unless there is exactly one."""
    parts, place = movable_operands(site.node), operand.array.place
    found = [part for part in parts if peek(scope, part) is operand.value]
    if not found and place is not None:
        found = [part for part in parts if _is_computed_from(scope, part, place, is_operation)]
    return found[0] if len(found) == 1 else None


def _is_computed_from(scope: Scope, part: ast.expr, place: Place, is_operation: bool) -> bool:
    """Return whether an expression has its device from `place`, and cannot itself fail for mixing devices."""
    if (value := peek(scope, part)) is not None:
        return is_tensor(value) and _shares_origin(value, place)
    if not is_operation or not isinstance(part, _COMPUTED):
        return False  # The argument of the program's own function may be anything.
    is_found = place.site.node in ast.walk(part)
    for variable in combined_variables(part, skip=place.site.node):
        held = peek(scope, variable)
        values = list(contents(held)) if held is not None else []
        if any(_shares_origin(value, place) for value in values):
            is_found = True
        elif any(_may_be_elsewhere(value, place) for value in values):
            return False  # Moving the result would hide that failure from the analysis, and not prevent it.
    return is_found


def _shares_origin(value: Value, place: Place) -> bool:
    own = place_of(value)
    return own is not None and own.site == place.site


def _may_be_elsewhere(value: Value, place: Place) -> bool:
    """Return whether a value may be a tensor on another device than `place`."""
    if type(value) is Symbolic and value.is_number:
        return False
    own = place_of(value)
    may_be_tensor = value is UNKNOWN or isinstance(value, (Array, Param, Symbolic))
    return may_be_tensor and (own is None or own.device != place.device)
