"""Puts the body of each of a module's functions inside the gate.

A function so keeps its identity, its signature and its source, and no frame is added. A profile hook would need no
rewriting, but would slow down every call of the run.
"""

import ast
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
"""Python and torch call these at moments of their own, and often."""
_COMPILERS = frozenset({"numba", "taichi", "warp", "cython"})
"""These read a function's bytecode or run it elsewhere, where there is no gate."""


def rewrite(tree: ast.Module, may_yield: bool) -> bool:
    """Change the tree in place, or say that it must be left alone."""
    statements = list(_statements(tree, into_definitions=True))
    if any(name.partition(".")[0] in _COMPILERS for each in statements for name in _imported(each)):
        return False
    for function in statements:
        if isinstance(function, ast.FunctionDef) and function.name not in _PLUMBING and not _is_trivial(function):
            _enclose(function, may_yield)
    start = sum(_is_preamble(each, position) for position, each in enumerate(tree.body))
    if tree.body[start:]:
        [statement] = ast.parse(f"from {gate.__name__} import gate as {GATE}").body
        tree.body.insert(start, _at(statement, tree.body[start], whole=True))
    return True


def _enclose(function: ast.FunctionDef, may_yield: bool) -> None:
    own = list(_own_nodes(function)) if may_yield else []
    if any(isinstance(each, ast.YieldFrom) for each in own):
        return  # It would be suspended with the gate open.
    for node in own:
        for field, value in ast.iter_fields(node):
            if isinstance(value, ast.Yield):
                setattr(node, field, _suspension(value))
            elif isinstance(value, list):
                value[:] = [_suspension(each) if isinstance(each, ast.Yield) else each for each in value]
    for statement in _statements(function, into_definitions=False):
        if isinstance(statement, ast.Return) and statement.value is not None:
            statement.value = _through("returned", statement.value)
    start = int(ast.get_docstring(function, clean=False) is not None)
    first = function.body[start]
    item = ast.withitem(_at(ast.Name(GATE, ast.Load()), first))
    function.body[start:] = [_at(ast.With([item], function.body[start:]), first)]


def _suspension(node: ast.Yield) -> ast.expr:
    node.value = _through("yielded", node.value or _at(ast.Constant(None), node))
    return _through("resumed", node)


def _through(method: str, value: ast.expr) -> ast.expr:
    name = _at(ast.Name(GATE, ast.Load()), value)
    return _at(ast.Call(_at(ast.Attribute(name, method, ast.Load()), value), [value], []), value)


def _at(node: _Node, model: ast.stmt | ast.expr, whole: bool = False) -> _Node:
    """On the first line of `model`, so that a tracer sees no line run that did not."""
    for each in ast.walk(node) if whole else [node]:
        vars(each).update(lineno=model.lineno, end_lineno=model.lineno, col_offset=0, end_col_offset=0)
    return node


def _is_trivial(function: ast.FunctionDef) -> bool:
    """Whether it does nothing, or only gives what is stored."""
    body = function.body[ast.get_docstring(function, clean=False) is not None :]
    value = getattr(body[0], "value", None) if len(body) == 1 else None
    while isinstance(value, ast.Attribute):
        value = value.value
    return not body or (isinstance(body[0], ast.Return | ast.Expr) and isinstance(value, ast.Name | ast.Constant))


def _is_preamble(statement: ast.stmt, position: int) -> bool:
    is_text = position == 0 and isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or "__future__" in _imported(statement)


def _imported(statement: ast.AST) -> list[str]:
    if isinstance(statement, ast.ImportFrom):
        return [statement.module or ""]
    return [each.name for each in statement.names] if isinstance(statement, ast.Import) else []


def _statements(node: ast.AST, into_definitions: bool) -> Iterator[ast.AST]:
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield child
            if into_definitions or not isinstance(child, _DEFINITIONS):
                yield from _statements(child, into_definitions)


def _own_nodes(function: ast.FunctionDef) -> Iterator[ast.AST]:
    pending: list[ast.AST] = [*function.body]
    while pending:
        if not isinstance(node := pending.pop(), _DEFINITIONS):
            yield node
            pending += ast.iter_child_nodes(node)
