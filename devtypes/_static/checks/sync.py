"""Diagnoses the operations that make the CPU wait for the GPU, where that costs most."""

import ast
from typing import Literal

from devtypes._ops import Condition, Parameter, Question, Rule
from devtypes._rules.diagnoses import HostWaits
from devtypes._source.sites import Site
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.domain.devices import can_differ
from devtypes._static.domain.queries import array_of, integer, is_none, is_number, is_tensor, place_of
from devtypes._static.domain.structures import UNKNOWN, Call, Seq, Value
from devtypes._static.domain.values import ARRAY_LIKE, Array, Const, Place, Symbolic
from devtypes._static.source import api_names


def check(checker: Checker, value: Value, node: ast.AST, doing: str = "") -> None:
    """Record that evaluating `node` makes the CPU wait for the tensor `value`."""
    ctx = checker.ctx
    if ctx.muted or ctx.scope.source is not ctx.source or not _is_on_gpu(value) or not hasattr(node, "lineno"):
        return
    if where := _hot_code(checker):
        checker.evidence.candidates.append(Candidate(HostWaits(site=ctx.site(node), inside=where, action=doing)))


def check_rule(checker: Checker, rule: Rule, arguments: list[tuple[Parameter, Value]], call: Call) -> None:
    """Record that a call makes the CPU wait for the GPU, if the operator's stub says so.

    A condition in the stub counts only where the call decides it.
    """
    values = {parameter.name: checker.state.resolve(value) for parameter, value in arguments}
    is_whole = not call.more_args and not call.more_kwargs
    if "syncs" in rule.traits or (is_whole and all(_holds(condition, values) for condition in rule.syncs_if)):
        check(checker, next(filter(_is_on_gpu, values.values()), UNKNOWN), call.node)


def _holds(condition: Condition, values: dict[str, Value]) -> bool:
    """Return whether the call's arguments are known to meet one of the stub's conditions for a wait."""
    given = [values.get(name) for name in condition.parameters]
    first = given[0]
    match condition.question:
        case Question.ON_GPU:
            return any(is_tensor(value) and _is_on_gpu(value) for value in given)
        case Question.ON_CPU:
            return any(map(_is_on_cpu, given))
        case Question.UNSET:
            return is_none(first) or integer(first) == -1 or (type(first) is Const and first.value is False)
        case Question.EQUAL:
            numbers = {0 if value is None else getattr(value, "value", value) for value in given}
            return len(numbers) == 1
        case Question.ON_OTHER_GPU:
            one, other = place_of(first), place_of(given[-1])
            if one and other and is_tensor(first) and one.device.kind == other.device.kind == "fixed":
                return can_differ(one.device, other.device)
    return False


def check_copy(checker: Checker, value: Value, target: Place, node: ast.AST) -> None:
    """Record that a blocking copy makes the CPU wait for the GPU, unless it copies a batch, as every loop must."""
    if target.device.kind == "cpu":
        check(checker, value, node)
    elif _is_on_cpu(value) and (source := place_of(value)) is not None and source.how != "batch":
        check(checker, Array(target), node)


def check_index(checker: Checker, base: Value, parts: list[Value], node: ast.AST, put: Value | None = None) -> None:
    """Record where reading `base[parts]`, or writing `put` there, makes the CPU wait for the GPU.

    The GPU must count a mask's elements, and an index on the CPU must be copied.
    """
    for part in parts:
        if _index_waits(part, put):
            check(checker, base, node)
    if is_number(put) and type(base) is Array and base.exact and base.rank == len(parts) and all(map(is_number, parts)):
        check(checker, base, node)  # a number is copied into a single element


def _index_waits(index: Value, put: Value | None) -> bool:
    """Return whether one part of a subscript makes the CPU wait. `put` is the value that is written, if any."""
    array = array_of(index)
    if array is None:
        members = index.items.values if type(index) is Seq and index.kind == "list" else ()
        return bool(members) and all(map(is_number, members))  # A list of slices is read as a tuple.
    if not _is_on_gpu(index):
        return _is_on_cpu(index) and array.holds == "positions" and array.rank > 0
    if array.holds == "mask":
        return put is None or (is_tensor(put) and _is_on_gpu(put))  # A number is filled in by a kernel.
    return (array.exact and not array.rank) or (array.holds == "positions" and is_number(put))


def _is_on_gpu(value: Value | None) -> bool:
    place = place_of(value)
    is_array = is_tensor(value) or (type(value) is Symbolic and value.certainty >= ARRAY_LIKE)
    return is_array and place is not None and place.device.kind != "cpu"


def _is_on_cpu(value: Value | None) -> bool:
    return is_tensor(value) and (place := place_of(value)) is not None and place.device.kind == "cpu"


def _hot_code(checker: Checker) -> Literal["forward", "a training loop"] | None:
    """Return "forward" or "a training loop" if the code being analysed is in one, and so runs at every step."""
    if any(frame.scope.function and api_names.is_forward(frame.scope.function.name) for frame in checker.ctx.frames):
        return "forward"
    # Only the innermost loop counts: once an epoch, a sync is harmless.
    return "a training loop" if checker.ctx.loops and _trains(checker, checker.ctx.loops[-1]) else None


def _trains(checker: Checker, loop: Site) -> bool:
    """Return whether a loop is a training loop: it calls `backward` outside any inner loop."""
    if loop.node not in checker.evidence.trains:
        checker.evidence.trains[loop.node] = _calls_backward(loop.node)
    return checker.evidence.trains[loop.node]


def _calls_backward(node: ast.AST) -> bool:
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, (ast.For, ast.While)))
    return api_names.is_backward(getattr(node, "attr", "")) or any(map(_calls_backward, inner))
