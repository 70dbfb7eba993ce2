"""Searching a file for code that looks after the device of an attribute, wherever that code is called from."""

import ast
import re
from collections.abc import Iterator

from devtypes._static.source.index import Site, Source

_MOVES = frozenset({"to", "cuda", "type_as"})
_FACTORY = re.compile(r"zeros|ones|empty|full|eye|rand|randn|\w*[tT]ensor")


def is_moved(stored: Site, name: str, checked: Source) -> bool:
    """Whether a line other than `stored` puts the attribute `name` on some device."""
    for node in _nodes(stored, checked):
        if isinstance(node, ast.Assign) and _stores(node, stored, name):
            if isinstance(node.value, ast.Call | ast.IfExp | ast.ListComp | ast.DictComp) and _moves(node.value):
                return True
        elif _moves_indirectly(node, name) or _moves_in_place(node, name):
            return True
    return False


def is_replaced_elsewhere(stored: Site, name: str, method: ast.AST) -> bool:
    """Whether code outside `method` gives the attribute a value that is neither new on the CPU nor made from itself."""
    lines = range(getattr(method, "lineno", 0), getattr(method, "end_lineno", 0) + 1)
    return any(
        isinstance(node, ast.Assign)
        and node.lineno != stored.line
        and node.lineno not in lines
        and any(getattr(target, "attr", None) == name for target in node.targets)
        and not _mentions(node.value, name)
        and not _FACTORY.fullmatch(getattr(getattr(node.value, "func", None), "attr", ""))
        for node in stored.source.attribute_changes
    )


def is_moved_or_replaced(stored: Site, name: str, checked: Source) -> bool:
    for node in _nodes(stored, checked):
        if isinstance(node, ast.Assign) and _stores(node, stored, name):
            if _moves(node.value) or not _mentions(node.value, name):
                return True
        elif _moves_indirectly(node, name):
            return True
    return False


def _nodes(stored: Site, checked: Source) -> Iterator[ast.AST]:
    for source in {stored.source, checked}:
        yield from source.attribute_changes


def _stores(node: ast.Assign, stored: Site, name: str) -> bool:
    return node.lineno != stored.line and any(_mentions(target, name) for target in node.targets)


def _moves_indirectly(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.For):
        return _mentions(node.iter, name) and any(_moves_variable(inner, node.target) for inner in ast.walk(node))
    return isinstance(node, ast.Call) and _moves(node)


def _moves_in_place(node: ast.AST, name: str) -> bool:
    """Whether this is a statement such as `self.net.to(device)`."""
    if not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Call):
        return False
    return _moves(node.value.func) and _mentions(node.value.func, name)


def _mentions(node: ast.AST, attribute: str) -> bool:
    return any(isinstance(inner, ast.Attribute) and inner.attr == attribute for inner in ast.walk(node))


def _moves(node: ast.AST) -> bool:
    return any(
        getattr(inner, "attr", "") in _MOVES or getattr(inner, "arg", "") == "device" for inner in ast.walk(node)
    )


def _moves_variable(node: ast.AST, target: ast.AST) -> bool:
    if not isinstance(node, ast.Attribute) or node.attr not in _MOVES or not isinstance(node.value, ast.Name):
        return False
    return any(getattr(inner, "id", "") == node.value.id for inner in ast.walk(target))
