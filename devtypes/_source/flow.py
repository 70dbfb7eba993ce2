"""What the shape of a function proves about the order in which its parts run."""

import ast
from bisect import bisect_left
from collections.abc import Sequence

from devtypes._source.sites import Site
from devtypes._source.syntax import start

MOST_STATEMENTS = 50
"""The furthest that a proof looks, so that a long script costs no more than a short one."""

_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)
_EAGER = (*_SIMPLE, ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Attribute, ast.Subscript, ast.Tuple, ast.List)
"""The nodes that evaluate all of their parts."""
_LEAVING = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)


def always_leads(origin: Site, route: Sequence[Site]) -> bool:
    """Return whether the value made at `origin` always goes on to the end of `route`, unless something raises.

    The route begins in the origin's own function, and each later site is in the function that the one before calls.
    """
    return bool(route) and _follows(origin.nesting(), route[0].nesting()) and all(map(_always_runs, route[1:]))


def block_of(parent: ast.AST, statement: ast.AST) -> list[ast.stmt]:
    """Return the list of statements in `parent` that holds `statement`: its body, its `else` or its `finally`."""
    for field in ("orelse", "finalbody"):
        block: list[ast.stmt] = getattr(parent, field, [])
        if statement in block:
            return block
    return getattr(parent, "body", [])


def _is_eager(nesting: list[ast.AST]) -> bool:
    """Return whether evaluating the first node always evaluates the last, with no short circuit between."""
    return all(isinstance(node, _EAGER) or len(getattr(node, "ops", ())) == 1 for node in nesting[:-1])


def _follows(first: list[ast.AST], second: list[ast.AST]) -> bool:
    """Return whether the innermost node of `second` runs whenever that of `first` has run."""
    depth = max((at for at, node in enumerate(first) if isinstance(node, ast.stmt) and at), default=0)
    if not depth or len(second) <= depth or first[depth - 1] is not second[depth - 1]:
        return False
    if any(isinstance(node, ast.Try) for node in first):
        return False
    if not _is_eager(first[depth:]) or not _is_eager(second[depth:]):
        return False
    block = block_of(first[depth - 1], first[depth])
    begin, finish = _position_in(block, first[depth]), _position_in(block, second[depth])
    return 0 <= begin <= finish and _run_straight_through(block[begin:finish], set())


def _position_in(block: list[ast.stmt], statement: ast.AST) -> int:
    """Return the index of a statement in a block, or -1 if it is not there."""
    at = bisect_left(block, start(statement), key=start) if isinstance(statement, ast.stmt) else len(block)
    return at if block[at : at + 1] == [statement] else -1


def _always_runs(site: Site) -> bool:
    """Return whether every call of the function around `site` reaches that code, still with the caller's arguments."""
    function, *rest = site.nesting()
    if not isinstance(function, ast.FunctionDef) or function.decorator_list or not _is_eager(rest):
        return False
    if rest[0] not in function.body:
        return False
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return _run_straight_through(function.body[: function.body.index(rest[0])], parameters)


def _run_straight_through(statements: list[ast.stmt], carriers: set[str]) -> bool:
    """Return whether no statement leaves the block, or assigns under a condition a variable that may hold the value."""
    if len(statements) > MOST_STATEMENTS:
        return False
    for statement in statements:
        nodes = list(ast.walk(statement))
        if any(isinstance(node, _LEAVING) for node in nodes):
            return False
        stored = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
        is_simple = isinstance(statement, _SIMPLE)
        has_choice = not is_simple or any(isinstance(node, (ast.IfExp, ast.BoolOp)) for node in nodes)
        if has_choice and stored & carriers:
            return False
        if is_simple:
            carriers |= stored
    return True
