"""Counts the operations of a file whose devices the analysis knew."""

import ast
import builtins
from collections.abc import Sequence

from devtypes._source import imports
from devtypes._source.syntax import last_name
from devtypes._static.checks.checker import Checker
from devtypes._static.domain.values import NOT_TORCH, Operand, Symbolic
from devtypes._static.source import api_names

_OPERATIONS = (ast.BinOp, ast.AugAssign, ast.Compare, ast.Subscript, ast.Call, ast.Assign, ast.Expr)


def note(checker: Checker, operands: Sequence[Operand], node: ast.AST) -> None:
    """Record for the statistics whether the devices of all of an operation's operands were known, in any call."""
    operations = checker.evidence.operations
    if checker.ctx.scope.source is checker.ctx.source and not operations.get(node):
        arrays = [
            operand
            for operand in operands
            if type(operand.value) is not Symbolic or operand.value.evidence != NOT_TORCH
        ]
        if len(arrays) > 1:
            places = [place for operand in arrays if (place := operand.array.place) is not None]
            operations[node] = len(places) == len(arrays)
            if len({place.root for place in places if place.device.is_free}) > 1:
                checker.evidence.assumed_to_agree.add(node)


def counts(checker: Checker) -> tuple[int, int]:
    """Return how many operations combine arrays, and in how many of them every device was known."""
    return len(checker.evidence.operations), sum(checker.evidence.operations.values())


def open_lines(checker: Checker) -> tuple[int, ...] | None:
    """Return the lines that a run or another file's check may blame, or None if the file has no ignore comment."""
    source = checker.ctx.source
    if "devtypes:" not in source.text:
        return None
    nodes = (node for kind in _OPERATIONS for node in source.nodes[kind] if _is_open(checker, node))
    return tuple(sorted({*source.deciding_lines, *(node.lineno for node in nodes)}))


def _is_open(checker: Checker, node: ast.AST) -> bool:
    """Return whether an operation may have a device bug that the static analysis cannot see."""
    if (is_known := checker.evidence.operations.get(node)) is not None:
        return not is_known or node in checker.evidence.assumed_to_agree
    if isinstance(node, ast.Assign):  # Moving a module may leave it behind.
        return any(type(part) is ast.Attribute for part in node.targets) and type(node.value) is not ast.Constant
    if isinstance(node, ast.Expr):  # It may drop a move.
        return api_names.is_move(last_name(getattr(node.value, "func", None)))
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        name, is_torch = last_name(node.func), imports.meaning(checker.ctx.source, node.func).startswith("torch.")
        if (is_torch and api_names.is_factory(name)) or (type(node.func) is ast.Name and name in vars(builtins)):
            return False
        is_method = type(node.func) is ast.Attribute and bool(checker.rules.lookup(f"torch.Tensor.{name}"))
        if not is_method and not (is_torch and checker.rules.lookup(f"torch.{name}")):
            return True
        parts = [*node.args, *(part.value for part in node.keywords), *([] if is_torch else [node.func])]
    variable = [part for part in parts if any(type(inner) is ast.Name for inner in ast.walk(part))]
    return len(variable) > 1
