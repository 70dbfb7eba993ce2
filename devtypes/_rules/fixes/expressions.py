"""Follows a device through an expression, by its text alone."""

import ast
import functools
from collections.abc import Callable, Iterator

from devtypes._core.spellings import MOVE_METHODS
from devtypes._ops import Role, RuleBook
from devtypes._source import syntax

_SIZE_QUERIES = ("size", "shape", "dtype", "device", "dim", "ndim", "numel")
_LEAVES_DEVICE = (*MOVE_METHODS, *_SIZE_QUERIES, "numpy", "item", "tolist", "get_device", "ndimension", "nelement")
"""The methods whose result is no tensor, or may be on another device than their receiver."""


@functools.cache
def built_in_rules() -> RuleBook:
    """Return the operator rules that ship with devtypes."""
    return RuleBook()


def is_made_of(node: ast.AST, name: str) -> bool:
    """Return whether an expression is a tensor variable, or comes of it by operators and methods that move nothing."""
    return comes_from(node, lambda inner: type(inner) is ast.Name and inner.id == name)


def comes_from(node: ast.AST, is_source: Callable[[ast.AST], bool]) -> bool:
    """Return whether an expression has its device from a part that `is_source` accepts."""
    if is_source(node):
        return True
    if isinstance(node, ast.BinOp):
        return comes_from(node.left, is_source) or comes_from(node.right, is_source)
    if isinstance(node, ast.UnaryOp) and not isinstance(node.op, ast.Not):
        return comes_from(node.operand, is_source)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        names_device = any(given.arg in ("device", None) for given in node.keywords)
        return node.func.attr not in _LEAVES_DEVICE and not names_device and comes_from(node.func.value, is_source)
    return isinstance(node, ast.Subscript) and comes_from(node.value, is_source)


def value_parts(node: ast.AST) -> Iterator[ast.AST]:
    """Yield an expression and its parts, less those of which it asks only the size, the dtype or the device."""
    is_query = isinstance(node, ast.Attribute) and node.attr in _SIZE_QUERIES
    if not is_query and syntax.callee_name(node) != "len":
        yield node
        for child in ast.iter_child_nodes(node):
            yield from value_parts(child)


def combined_variables(node: ast.AST, skip: ast.AST | None = None) -> Iterator[ast.Name | ast.Attribute]:
    """Yield the variables and attributes that an expression may combine as tensors, less those inside `skip`.

    Sizes, the bounds of slices, and the arguments of a method that takes no second tensor are left out.
    """
    is_query = isinstance(node, ast.Attribute) and node.attr in _SIZE_QUERIES
    if node is skip or is_query or isinstance(node, ast.Slice) or syntax.callee_name(node) == "len":
        return
    if isinstance(node, ast.Name | ast.Attribute):
        yield node
    parts = [node.func] if isinstance(node, ast.Call) and _takes_one_tensor(node) else ast.iter_child_nodes(node)
    for part in parts:
        yield from combined_variables(part, skip)


def _takes_one_tensor(call: ast.Call) -> bool:
    """Return whether a call is of a tensor method whose only tensor is its receiver, as `view` is."""
    is_method = syntax.last_name(syntax.receiver(call)) not in ("torch", "F", "np") and syntax.receiver(call)
    overloads = built_in_rules().lookup(f"torch.Tensor.{syntax.callee_name(call)}") if is_method else ()
    others = [parameter for rule in overloads for parameter in rule.parameters[1:]]
    return bool(overloads) and not any(parameter.role is Role.ARRAY for parameter in others)
