"""Diagnoses a statement that moves a tensor and drops the result."""

import ast
from typing import Literal

from devtypes._rules.diagnoses import DroppedMove
from devtypes._source.syntax import last_name
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.context import Context
from devtypes._static.domain.devices import CPU
from devtypes._static.domain.queries import array_of, place_of
from devtypes._static.domain.references import Dict, Instance
from devtypes._static.domain.structures import Seq, Value
from devtypes._static.domain.values import ARRAY_LIKE, TENSOR, Array, Class, Param, Symbolic
from devtypes._static.fixes.scopes import peek


def check(checker: Checker, statement: ast.Expr, written: ast.expr, receiver: Value, moved: Value) -> bool:
    """Report `statement` if it drops the result of a move: `receiver`, written as `written`, moved to give `moved`.

    Return whether to go on as if `moved` had been assigned to `written`, so that the mismatches which follow from a
    dropped move are not reported as well.
    """
    ctx, place, array = checker.ctx, place_of(moved), array_of(moved)
    receiver = checker.state.present(receiver)
    is_move = place is not None and place.how == "move" and place.site.node is statement.value
    if type(receiver) is Symbolic and array is not None and (is_move or place is None):
        # If it is no tensor it is a module or a batch, and those move in place.
        checker.state.write(receiver, "array", array)
        receiver.moved = True
    if not is_move or not isinstance(receiver, (Array, Param, Symbolic)) or array is None or array.framework != "torch":
        return False
    if _is_dropped_on_purpose(ctx, written, array):
        return False

    holds, can_assign = _kind_of_receiver(ctx, written, receiver, array), _can_assign(ctx, written)
    diagnosis = DroppedMove(site=ctx.site(statement.value), receiver=written, holds=holds, can_assign=can_assign)
    candidate = Candidate(diagnosis)
    if type(receiver) is Symbolic:
        # What a loop's batch holds is data, so it is enough that it has a device or a shape.
        is_data = receiver.is_used and _is_entry_of_loop_variable(ctx, statement, written)
        candidate.doubts, candidate.proof = (receiver,), ARRAY_LIKE if is_data else TENSOR
    checker.propose(candidate, statement.value)

    if type(receiver) is Param:
        checker.state.write(receiver, "array", receiver.array.at(None))
    elif type(receiver) is Array and receiver.place is not None:
        checker.evidence.explained.setdefault(receiver.place.site.node, len(checker.evidence.candidates))
    return type(receiver) is Array and not isinstance(written, ast.Subscript)


def _is_dropped_on_purpose(ctx: Context, written: ast.expr, moved: Array) -> bool:
    """Return whether a move is a warm-up or a wait for the GPU, or fetches a tensor for a notebook's cell to show."""
    if not isinstance(written, (ast.Name, ast.Attribute, ast.Subscript)):
        return True
    is_cell = ctx.scope.parent is None and ctx.scope.source.path.suffix == ".ipynb"
    return is_cell and moved.place is not None and moved.place.device == CPU


def _kind_of_receiver(
    ctx: Context, written: ast.expr, receiver: Value, moved: Array
) -> Literal["tensor", "parameter", "trained tensor", "frozen field"]:
    if type(receiver) is Param:
        return "parameter"
    if moved.grad:
        return "trained tensor"
    return "frozen field" if _is_frozen(ctx, written) else "tensor"


def _can_assign(ctx: Context, written: ast.expr) -> bool:
    """Return whether assigning to `written` keeps the move: not so for a property, a tuple or another scope's name."""
    if isinstance(written, ast.Subscript):
        holder = peek(ctx.scope, written.value)
        return type(holder) is Dict or (type(holder) is Seq and holder.kind == "list")
    if isinstance(written, ast.Attribute):
        holder = ctx.scope.slots.get(written.value.id) if isinstance(written.value, ast.Name) else None
        return written.attr in getattr(holder, "sites", ())
    return isinstance(written, ast.Name) and written.id in ctx.scope.slots


def _is_frozen(ctx: Context, written: ast.expr) -> bool:
    """Return whether `written` is a field of a NamedTuple, or of a class that a decorator freezes."""
    holder = peek(ctx.scope, written.value) if isinstance(written, ast.Attribute) else None
    if type(holder) is not Instance or holder.cls is None:
        return False
    classes = [base.node for base in holder.cls.lineage or [holder.cls] if type(base) is Class]
    marks = [node for cls in classes for option in cls.decorator_list + cls.keywords for node in ast.walk(option)]
    is_marked = any("frozen" in (last_name(mark), getattr(mark, "arg", "")) for mark in marks)
    return is_marked or holder.library.endswith("NamedTuple")


def _is_entry_of_loop_variable(ctx: Context, statement: ast.Expr, written: ast.expr) -> bool:
    """Return whether `written` is like `batch["x"]`, inside `for batch in ...`."""
    if type(written) is not ast.Subscript or type(written.value) is not ast.Name:
        return False
    loops = [node for node in ctx.scope.source.ancestors(statement) if isinstance(node, ast.For)]
    return any(getattr(node, "id", "") == written.value.id for loop in loops for node in ast.walk(loop.target))
