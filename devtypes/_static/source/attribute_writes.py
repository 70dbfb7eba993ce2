"""Searches a file for code that moves or replaces an object's attribute, wherever that code is called from."""

import ast
from collections.abc import Iterable, Iterator
from typing import TypeVar

from devtypes._source.parsed import ParsedFile
from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.source import api_names

_Node = TypeVar("_Node", bound=ast.AST)


def is_moved(stored: Site, name: str, sources: Iterable[ParsedFile], or_replaced: bool = False) -> bool:
    """Return whether a line other than `stored` puts the attribute `name` on some device.

    With `or_replaced`, a line that gives the attribute a new value counts too, and a move in place does not.
    """
    for source in dict.fromkeys((stored.source, *sources)):
        if _is_moved_indirectly(source, name):
            return True
        for node in _stores(source, stored, name):
            is_built = isinstance(node.value, (ast.Call, ast.IfExp, ast.ListComp, ast.DictComp))
            if (is_built or or_replaced) and _moves(node.value):
                return True
            if or_replaced and not _mentions(node.value, name) and not _in_one_function(stored, Site(source, node)):
                return True
        if not or_replaced and _is_moved_in_place(source, name):
            return True
    return False


def _is_moved_indirectly(source: ParsedFile, name: str) -> bool:
    """Return whether a file moves attributes through `setattr`, or moves the elements of this one in a loop."""
    calls = (node for node in source.around("setattr") if type(node) is ast.Call)
    if any(last_name(call.func) == "setattr" and _moves(call) for call in calls):
        return True
    loops = (node for node in source.around(name) if type(node) is ast.For)
    return any(_mentions(loop.iter, name) and _moves_its_variable(loop) for loop in loops)


def _is_moved_in_place(source: ParsedFile, name: str) -> bool:
    """Return whether a file has a statement such as `self.name.to(device)`."""
    values = (node.value for node in source.around(name) if type(node) is ast.Expr)
    return any(type(call) is ast.Call and _mentions(call.func, name) and _moves(call.func) for call in values)


def is_replaced_elsewhere(stored: Site, name: str, method: Site) -> bool:
    """Return whether code outside `method` sets the attribute to anything but a new CPU tensor or a value made from
    itself.
    """
    return any(
        (method.source is not stored.source or method.node not in stored.source.ancestors(node))
        and any(type(target) is ast.Attribute and target.attr == name for target in node.targets)
        and not _mentions(node.value, name)
        and not api_names.is_factory(last_name(getattr(node.value, "func", None)))
        for node in _stores(stored.source, stored, name)
    )


def _stores(source: ParsedFile, stored: Site, name: str) -> Iterator[ast.Assign]:
    for node in source.around(name):
        is_another = not stored.shares_line(Site(source, node))
        if type(node) is ast.Assign and is_another:
            targets = [target for target in node.targets if _mentions(target, name)]
            site = Site(source, node)
            is_own = all(_is_on_self(site, target, name) for target in targets)
            if targets and not (is_own and _are_in_unrelated_classes(stored, site)):
                yield node


def _is_on_self(store: Site, target: ast.expr, name: str) -> bool:
    """Return whether an assignment sets the attribute `name` of its method's first parameter.

    Setting an entry of it does not count, since the container may be shared.
    """
    method = _innermost(store, ast.FunctionDef)
    owners = {last_name(node.value) for node in ast.walk(target) if type(node) is ast.Attribute and node.attr == name}
    is_entry = type(target) is ast.Subscript
    return method is not None and not is_entry and owners == {parameter.arg for parameter in method.args.args[:1]}


def _innermost(site: Site, kind: type[_Node]) -> _Node | None:
    return next((node for node in reversed(site.source.ancestors(site.node)) if isinstance(node, kind)), None)


def _in_one_function(one: Site, other: Site) -> bool:
    """Return whether two lines are in the same function.

    The analysis ran that function to its end, so it knows which of its stores came last.
    """
    return (function := _innermost(one, ast.FunctionDef)) is not None and function is _innermost(other, ast.FunctionDef)


def _are_in_unrelated_classes(one: Site, other: Site) -> bool:
    """Return whether two lines are in classes of which no object can be both.

    A class with no base may be mixed into any.
    """
    first, second = _innermost(one, ast.ClassDef), _innermost(other, ast.ClassDef)
    if first is None or second is None or one.source is not other.source:
        return False
    theirs = _ancestry(other.source, second.name)
    return len(theirs) > 1 and first.name not in theirs and second.name not in _ancestry(one.source, first.name)


def _ancestry(source: ParsedFile, cls: str) -> list[str]:
    """Return the names of a class and of its bases, as far as its own file tells."""
    names = [cls]
    for name in names:
        bases = {last_name(base) for node in source.bound(name) if type(node) is ast.ClassDef for base in node.bases}
        names += bases.difference(names)
    return names


def _mentions(node: ast.AST, attribute: str) -> bool:
    return any(isinstance(inner, ast.Attribute) and inner.attr == attribute for inner in ast.walk(node))


def _is_move(node: ast.AST) -> bool:
    return api_names.may_move_to_gpu(getattr(node, "attr", ""))


def _moves(node: ast.AST) -> bool:
    return any(_is_move(inner) or getattr(inner, "arg", "") == "device" for inner in ast.walk(node))


def _moves_its_variable(loop: ast.For) -> bool:
    variables = {inner.id for inner in ast.walk(loop.target) if type(inner) is ast.Name}
    moved = (inner.value for inner in ast.walk(loop) if type(inner) is ast.Attribute and _is_move(inner))
    return any(type(receiver) is ast.Name and receiver.id in variables for receiver in moved)
