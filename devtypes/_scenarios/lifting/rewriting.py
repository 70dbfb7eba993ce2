"""Rewrites a module so that calls can be intercepted: each function's body is wrapped in `with gate:`.

A function so keeps its identity, its signature and its source, and no frame is added. A profile hook would need no
rewriting, but would slow down every call of the run.
"""

import ast
import itertools
from collections.abc import Iterator
from typing import TypeVar

from devtypes._scenarios.lifting import gate

GATE = "__devtypes_gate__"

_Node = TypeVar("_Node", bound=ast.AST)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_PLUMBING = frozenset(
    {"__del__", "__getattr__", "__getattribute__", "__setattr__", "__delattr__", "__hash__", "__repr__", "__str__"}
    | {"__torch_dispatch__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__init_subclass__"}
)
"""The methods that stay outside the gate. Python and torch call them at moments of their own, and often."""
_COMPILERS = frozenset({"numba", "taichi", "warp", "cython"})
"""The packages that read a function's bytecode or run it elsewhere, where there is no gate."""
_branch_numbers = itertools.count()


def rewrite(tree: ast.Module, may_yield: bool) -> bool:
    """Wrap the body of each function in `with gate:`, in place. Return False if the module must be left alone."""
    statements = list(_statements(tree, into_definitions=True))
    if any(name.partition(".")[0] in _COMPILERS for statement in statements for name in _imported(statement)):
        return False
    for function in statements:
        if isinstance(function, ast.FunctionDef) and function.name not in _PLUMBING and not _is_trivial(function):
            _enclose(function, may_yield)
    start = sum(_is_preamble(statement, position) for position, statement in enumerate(tree.body))
    if tree.body[start:]:
        [statement] = ast.parse(f"from {gate.__name__} import gate as {GATE}").body
        tree.body.insert(start, _at(statement, tree.body[start], whole=True))
    return True


def _enclose(function: ast.FunctionDef, may_yield: bool) -> None:
    """Wrap a function's body in `with gate:`, and pass what it returns and yields through the gate."""
    _mark_branches(function)
    own = list(_own_nodes(function)) if may_yield else []
    if any(isinstance(node, ast.YieldFrom) for node in own):
        return  # It would be suspended with the gate open.
    for node in own:
        for field, value in ast.iter_fields(node):
            if isinstance(value, ast.Yield):
                setattr(node, field, _suspension(value))
            elif isinstance(value, list):
                value[:] = [_suspension(item) if isinstance(item, ast.Yield) else item for item in value]
    for statement in _statements(function, into_definitions=False):
        if isinstance(statement, ast.Return) and statement.value is not None:
            statement.value = _through("returned", statement.value)
    start = int(ast.get_docstring(function, clean=False) is not None)
    first = function.body[start]
    item = ast.withitem(_at(ast.Name(GATE, ast.Load()), first))
    function.body[start:] = [_at(ast.With([item], function.body[start:]), first)]


def _mark_branches(function: ast.FunctionDef) -> None:
    """Insert a call that records that a branch is taken into each branch of a function, and each missing `else`."""
    for node in list(_own_nodes(function)):
        if isinstance(node, ast.IfExp):
            node.body, node.orelse = (
                _at(ast.BoolOp(ast.Or(), [_taking(arm), arm]), arm) for arm in (node.body, node.orelse)
            )
        elif isinstance(node, ast.If | ast.For | ast.While | ast.ExceptHandler | ast.match_case):
            blocks = [node.body, node.orelse] if isinstance(node, ast.If) else [node.body]
            for block in blocks:
                first = block[0] if block else node
                assert isinstance(first, ast.stmt)
                block.insert(0, _at(ast.Expr(_taking(first)), first))


def _taking(model: ast.stmt | ast.expr) -> ast.expr:
    """Return the syntax of `gate.take(N)` for a new number, whose value is None."""
    return _through("take", _at(ast.Constant(next(_branch_numbers)), model))


def _suspension(node: ast.Yield) -> ast.expr:
    """Return a `yield` that ends the intercepted call before it suspends, and begins a new one afterwards."""
    node.value = _through("yielded", node.value or _at(ast.Constant(None), node))
    return _through("resumed", node)


def _through(method: str, value: ast.expr) -> ast.expr:
    """Return the syntax of `gate.method(value)`."""
    name = _at(ast.Name(GATE, ast.Load()), value)
    return _at(ast.Call(_at(ast.Attribute(name, method, ast.Load()), value), [value], []), value)


def _at(node: _Node, model: ast.stmt | ast.expr, whole: bool = False) -> _Node:
    """Give a new node the first line of `model`, so that a tracer sees no extra line run, and return it."""
    for part in ast.walk(node) if whole else [node]:
        vars(part).update(lineno=model.lineno, end_lineno=model.lineno, col_offset=0, end_col_offset=0)
    return node


def _is_trivial(function: ast.FunctionDef) -> bool:
    """Return whether a function does nothing, or only returns something that is stored."""
    body = function.body[ast.get_docstring(function, clean=False) is not None :]
    value = getattr(body[0], "value", None) if len(body) == 1 else None
    while isinstance(value, ast.Attribute):
        value = value.value
    return not body or (isinstance(body[0], ast.Return | ast.Expr) and isinstance(value, ast.Name | ast.Constant))


def _is_preamble(statement: ast.stmt, position: int) -> bool:
    """Return whether a statement must stay at the top of its module: the docstring, or an import from `__future__`."""
    is_text = position == 0 and isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or "__future__" in _imported(statement)


def _imported(statement: ast.AST) -> list[str]:
    if isinstance(statement, ast.ImportFrom):
        return [statement.module or ""]
    return [alias.name for alias in statement.names] if isinstance(statement, ast.Import) else []


def _statements(node: ast.AST, into_definitions: bool) -> Iterator[ast.AST]:
    """Yield the statements under a node, and those of its functions and classes if asked."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield child
            if into_definitions or not isinstance(child, _DEFINITIONS):
                yield from _statements(child, into_definitions)


def _own_nodes(function: ast.FunctionDef) -> Iterator[ast.AST]:
    """Yield the nodes of a function's body, without those of the definitions inside it."""
    pending: list[ast.AST] = [*function.body]
    while pending:
        if not isinstance(node := pending.pop(), _DEFINITIONS):
            yield node
            pending += ast.iter_child_nodes(node)
