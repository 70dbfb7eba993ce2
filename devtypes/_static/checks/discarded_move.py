"""`device-discarded-move`: a statement that moves a tensor and drops the result."""

import ast

from devtypes._core import codes
from devtypes._source.edits import Edits, between
from devtypes._source.syntax import last_name, start
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.checks.phrases import excerpt, text
from devtypes._static.context import Context
from devtypes._static.domain.devices import CPU
from devtypes._static.domain.queries import array_of, place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import ARRAY_LIKE, TENSOR, Array, Class, Param, Symbolic
from devtypes._static.fixes.flow import peek
from devtypes._static.fixes.repair import Repair


def check(checker: Checker, statement: ast.Expr, written: ast.expr, receiver: Value, moved: Value) -> bool:
    """Judge `statement`, in which `receiver`, written as `written`, was moved to give `moved`.

    Tell whether to go on as if `moved` had been assigned to `written`.
    """
    place, array = place_of(moved), array_of(moved)
    receiver = checker.state.present(receiver)
    is_move = place is not None and place.how == "move" and place.site.node is statement.value
    if type(receiver) is Symbolic and array is not None and (is_move or place is None):
        # If it is no tensor it is a module or a batch, and those move in place.
        checker.state.write(receiver, "array", array)
        receiver.moved = True
    if not is_move or not isinstance(receiver, (Array, Param, Symbolic)) or array is None or array.framework != "torch":
        return False
    if not isinstance(written, (ast.Name, ast.Attribute, ast.Subscript)):
        return False  # a value that was computed only to be moved: a warm-up, or a wait for the GPU
    scope = checker.ctx.scope
    if scope.parent is None and scope.source.path.suffix == ".ipynb" and place and place.device == CPU:
        return False  # a cell that shows a tensor
    site, name = checker.ctx.site(statement.value), text(checker.ctx.site(written))
    message = f'the result of "{excerpt(site)}" is dropped, and "{name}" stays where it was'
    advice = f'write "{name} = {excerpt(site)}"'
    edits: Edits = ()
    if type(receiver) is Param:
        advice = "move the module that owns this parameter"
    elif _is_lost_in_loop(checker.ctx, statement, written):
        advice = "collect the moved tensors in a new list"
    elif array.grad:
        advice = "create it on the device, since a moved copy of a trainable tensor gets no gradient"
    elif _is_frozen(checker.ctx, written):
        advice = "build the record from the moved tensor, since its fields cannot be assigned"
    elif checker.ctx.scope.source is checker.ctx.source and _can_rebind(checker.ctx, written):
        edits = between(start(statement), start(statement), f"{name} = ")
    candidate = Candidate(codes.DISCARDED_MOVE.name, site, message, [Remark(site, advice)], repair=Repair(edits))
    if type(receiver) is Symbolic:
        # What a loop's batch holds is data, so it is enough that it has a device or a shape.
        is_data = receiver.is_used and _is_entry_of_loop_variable(checker.ctx, statement, written)
        candidate.doubts, candidate.proof = (receiver,), ARRAY_LIKE if is_data else TENSOR
    checker.propose(candidate, statement.value)
    # Go on as if it had been kept, so that the mismatches that follow from it are not reported as well.
    if type(receiver) is Param:
        checker.state.write(receiver, "array", receiver.array.at(None))
    elif type(receiver) is Array and receiver.place is not None:
        checker.evidence.explained.setdefault(receiver.place.site.node, len(checker.evidence.candidates))
    return type(receiver) is Array and not isinstance(written, ast.Subscript)


def _can_rebind(ctx: Context, written: ast.expr) -> bool:
    """Whether assigning to `written` keeps the move: not so for a property, or for another scope's name."""
    if isinstance(written, ast.Attribute):
        owner = written.value
        holder = ctx.scope.slots.get(owner.id) if isinstance(owner, ast.Name) else None
        return written.attr in getattr(holder, "sites", ())
    return isinstance(written, ast.Name) and written.id in ctx.scope.slots


def _is_frozen(ctx: Context, written: ast.expr) -> bool:
    """Whether `written` is a field of a NamedTuple, or of a class that a decorator freezes."""
    holder = peek(ctx.scope, written.value) if isinstance(written, ast.Attribute) else None
    if type(holder) is not Instance or holder.cls is None:
        return False
    nodes = [each.node for each in holder.cls.lineage or [holder.cls] if type(each) is Class]
    marks = [inner for node in nodes for each in node.decorator_list + node.keywords for inner in ast.walk(each)]
    is_marked = any("frozen" in (last_name(mark), getattr(mark, "arg", "")) for mark in marks)
    return is_marked or holder.library.endswith("NamedTuple")


def _is_entry_of_loop_variable(ctx: Context, statement: ast.Expr, written: ast.expr) -> bool:
    if type(written) is not ast.Subscript or type(written.value) is not ast.Name:
        return False
    loops = [node for node in ctx.scope.source.ancestors(statement) if isinstance(node, ast.For)]
    return any(getattr(node, "id", "") == written.value.id for loop in loops for node in ast.walk(loop.target))


def _is_lost_in_loop(ctx: Context, statement: ast.Expr, written: ast.expr) -> bool:
    """Whether `written` is a loop's variable that the loop does not use again."""
    name = getattr(written, "id", None)
    loops = [node for node in ctx.scope.source.ancestors(statement) if isinstance(node, ast.For)]
    if not any(getattr(node, "id", "") == name for loop in loops for node in ast.walk(loop.target)):
        return False
    return not any(type(n) is ast.Name and n.id == name and n.lineno > statement.lineno for n in ast.walk(loops[-1]))
