"""How much of a file the analysis could judge."""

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
    """Record an operation whose operands must share a device. It is known if they all had one, in any call."""
    operations = checker.evidence.operations
    if checker.ctx.scope.source is checker.ctx.source and not operations.get(node):
        arrays = [each for each in operands if type(each.value) is not Symbolic or each.value.evidence != NOT_TORCH]
        if len(arrays) > 1:
            places = [place for each in arrays if (place := each.array.place) is not None]
            operations[node] = len(places) == len(arrays)
            if len({place.root for place in places if place.device.is_free}) > 1:
                checker.evidence.assumed_to_agree.add(node)


def counts(checker: Checker) -> tuple[int, int]:
    return len(checker.evidence.operations), sum(checker.evidence.operations.values())


def open_lines(checker: Checker) -> tuple[int, ...] | None:
    """The lines that a run, or the check of another file, may blame though this analysis does not."""
    source = checker.ctx.source
    if "devtypes:" not in source.text:
        return None
    nodes = (node for kind in _OPERATIONS for node in source.nodes[kind] if _is_open(checker, node))
    return tuple(sorted({*source.deciding_lines, *(node.lineno for node in nodes)}))


def _is_open(checker: Checker, node: ast.AST) -> bool:
    if (is_known := checker.evidence.operations.get(node)) is not None:
        return not is_known or node in checker.evidence.assumed_to_agree
    if isinstance(node, ast.Assign):  # Moving a module may leave it behind.
        return any(type(each) is ast.Attribute for each in node.targets) and type(node.value) is not ast.Constant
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
        parts = [*node.args, *(each.value for each in node.keywords), *([] if is_torch else [node.func])]
    variable = [part for part in parts if any(type(inner) is ast.Name for inner in ast.walk(part))]
    return len(variable) > 1
