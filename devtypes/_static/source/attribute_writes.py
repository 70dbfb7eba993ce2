"""Searching a file for code that looks after the device of an attribute, wherever that code is called from."""

import ast
from collections.abc import Iterator

from devtypes._static.source import heuristics
from devtypes._static.source.index import Site, Source, last_name


def is_moved(stored: Site, name: str, checked: Source, or_replaced: bool = False) -> bool:
    """Whether a line other than `stored` puts the attribute `name` on some device, or else gives it a new value."""
    for source in {stored.source, checked}:
        calls = (node for node in source.around("setattr") if type(node) is ast.Call)
        if any(last_name(call.func) == "setattr" and _moves(call) for call in calls):
            return True
        around = source.around(name)
        if any(type(loop) is ast.For and _mentions(loop.iter, name) and _moves_its_variable(loop) for loop in around):
            return True
        for value in (node.value for node in _stores(source, stored, name)):
            is_built = isinstance(value, (ast.Call, ast.IfExp, ast.ListComp, ast.DictComp))
            if ((is_built or or_replaced) and _moves(value)) or (or_replaced and not _mentions(value, name)):
                return True
        # A statement such as `self.net.to(device)`.
        called = [node.value.func for node in around if type(node) is ast.Expr and type(node.value) is ast.Call]
        if not or_replaced and any(_mentions(callee, name) and _moves(callee) for callee in called):
            return True
    return False


def is_replaced_elsewhere(stored: Site, name: str, method: Site) -> bool:
    """Whether code outside `method` gives the attribute a value that is neither new on the CPU nor made from itself."""
    return any(
        (method.source is not stored.source or method.node not in stored.source.ancestors(node))
        and any(type(target) is ast.Attribute and target.attr == name for target in node.targets)
        and not _mentions(node.value, name)
        and not heuristics.names_factory(last_name(getattr(node.value, "func", None)))
        for node in _stores(stored.source, stored, name)
    )


def _stores(source: Source, stored: Site, name: str) -> Iterator[ast.Assign]:
    for node in source.around(name):
        is_another = not stored.shares_line(Site(source, node))
        if type(node) is ast.Assign and is_another and any(_mentions(target, name) for target in node.targets):
            yield node


def _mentions(node: ast.AST, attribute: str) -> bool:
    return any(isinstance(inner, ast.Attribute) and inner.attr == attribute for inner in ast.walk(node))


def _is_move(node: ast.AST) -> bool:
    return heuristics.names_move_to_gpu(getattr(node, "attr", ""))


def _moves(node: ast.AST) -> bool:
    return any(_is_move(inner) or getattr(inner, "arg", "") == "device" for inner in ast.walk(node))


def _moves_its_variable(loop: ast.For) -> bool:
    variables = {inner.id for inner in ast.walk(loop.target) if type(inner) is ast.Name}
    moved = (inner.value for inner in ast.walk(loop) if type(inner) is ast.Attribute and _is_move(inner))
    return any(type(receiver) is ast.Name and receiver.id in variables for receiver in moved)
