"""`device-discarded-move`: a statement moves a tensor and drops the result."""

import ast

from devtypes._rules.diagnoses import DroppedMove
from devtypes._rules.fixes import aliases
from devtypes._rules.phrases import excerpt
from devtypes._rules.rulings import Repair, Ruling
from devtypes._source import edits, syntax


def dropped_move(diagnosis: DroppedMove) -> Ruling:
    """Return the message, advice and fix for a move such as `x.to(device)` whose result is dropped.

    The fix assigns the result to `x`, unless that would not help or would do harm.
    """
    site, name = diagnosis.site, diagnosis.site.text(diagnosis.receiver)
    message = f'the result of "{excerpt(site)}" is dropped, and "{name}" stays where it was'
    if advice := _instead_of_assigning(diagnosis):
        return Ruling(message, advice=advice)
    statement = site.parent
    repairs = []
    if diagnosis.can_assign and isinstance(statement, ast.Expr):
        repairs = [Repair(site.source, edits.insert(syntax.start(statement), f"{name} = "))]
    return Ruling(message, advice=f'write "{name} = {excerpt(site)}"', repairs=repairs)


def _instead_of_assigning(diagnosis: DroppedMove) -> str:
    """Return the advice for a move that a plain assignment does not fix, or "" if one does."""
    if diagnosis.is_harmful:
        return "remove it, or give the result a name of its own"
    if diagnosis.holds == "parameter":
        return "move the module that owns this parameter"
    if _is_lost_in_loop(diagnosis):
        return "keep the results: collect the moved tensors in a new list"
    if diagnosis.holds == "trained tensor":
        return "create it on the device, since a moved copy of a trainable tensor gets no gradient"
    if diagnosis.holds == "frozen field":
        return "build the record from the moved tensor, since its fields cannot be assigned"
    if not isinstance(diagnosis.receiver, ast.Name | ast.Attribute | ast.Subscript):
        return "keep the result, and use it in place of the old tensor"
    if aliases.rebinding_loses_write(diagnosis.site, diagnosis.receiver):
        return "move it where it is made, since it is written in place below, and a copy would hide that from others"
    return ""


def _is_lost_in_loop(diagnosis: DroppedMove) -> bool:
    """Return whether the `x` of a dropped `x.to(...)` is a loop variable that the loop does not use again."""
    if not isinstance(diagnosis.receiver, ast.Name):
        return False
    name, site = diagnosis.receiver.id, diagnosis.site
    loops = [node for node in site.ancestors() if isinstance(node, ast.For)]
    if not any(getattr(node, "id", "") == name for loop in loops for node in ast.walk(loop.target)):
        return False
    mentions = [node for node in ast.walk(loops[0]) if isinstance(node, ast.Name) and node.id == name]
    return not any(syntax.start(node) >= syntax.end(site.node) for node in mentions)
