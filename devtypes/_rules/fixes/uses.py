"""Source edits that move a tensor where it is used, and leave the line that created it alone."""

import ast

from devtypes._rules.diagnoses import Clash
from devtypes._rules.fixes import aliases, targets
from devtypes._rules.rulings import Repair
from devtypes._source import edits, syntax

_UPDATES_STATISTICS = ("batch_norm", "instance_norm")
"""The functions that write to their running mean and variance, though their names do not say so."""


def move_operand(clash: Clash) -> list[Repair]:
    """Return the fix that adds `.to(...)` to the wrong operand, in the failing operation or a call that leads there."""
    if clash.move_at_use is None:
        return []
    site, operand, options = clash.move_at_use
    if site != clash.use and aliases.writes_to_parameter(clash.use):
        return []
    options = tuple(option for option in options if not targets.reads_source_of(option, operand))
    if (target := targets.choose(options, site, [site])) is None:
        return []
    move = f".to({target.expression})"
    if isinstance(site.node, (ast.BinOp, ast.Compare)):
        return [Repair(site.source, edits.append_to_operand(site.source, operand, move))]
    return [Repair(site.source, edits.append(operand, move))]


def movable_operands(node: ast.AST) -> list[ast.expr]:
    """Return an operation's operands, less any that it writes to, since it would then write to the copy."""
    parts: list[ast.expr] = []
    if isinstance(node, ast.BinOp):
        parts = [node.left, node.right]
    elif isinstance(node, ast.Compare):
        parts = [node.left, *node.comparators]
    elif isinstance(node, ast.AugAssign):
        parts = [node.value]
    elif isinstance(node, ast.Subscript):
        parts = [node.slice, node.value] if isinstance(node.ctx, ast.Load) else [node.slice]
    elif isinstance(node, ast.Call) and syntax.callee_name(node) not in _UPDATES_STATISTICS:
        parts = [*node.args, *(given.value for given in node.keywords if given.arg not in (None, "out"))]
        if (receiver := syntax.receiver(node)) is not None:
            parts.append(receiver)
        parts = [part for part in parts if part is not aliases.written_argument(node)]
    return [item for part in parts for item in (part.elts if isinstance(part, (ast.List, ast.Tuple)) else [part])]
