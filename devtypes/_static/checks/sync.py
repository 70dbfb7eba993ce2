"""`device-sync`: the host waiting for the GPU where that costs most."""

import ast

from devtypes._core import codes
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.checks.phrases import excerpt
from devtypes._static.domain.queries import is_tensor, place_of
from devtypes._static.domain.values import ARRAY_LIKE, Symbolic, Value
from devtypes._static.source import heuristics
from devtypes._static.source.index import Site


def check(checker: Checker, value: Value, node: ast.AST, doing: str = "") -> None:
    """Record that evaluating `node` makes the host wait for the tensor `value`."""
    place = place_of(value)
    if (
        place is None
        or place.device.kind == "cpu"
        or checker.ctx.muted
        or checker.ctx.scope.source is not checker.ctx.source
    ):
        return
    is_array = is_tensor(value) or (type(value) is Symbolic and value.certainty >= ARRAY_LIKE)
    if is_array and hasattr(node, "lineno") and (where := _hot_code(checker)):
        site = checker.ctx.site(node)
        message = f'{doing} "{excerpt(site)}" makes the host wait for the GPU, inside {where}'.lstrip()
        checker.evidence.candidates.append(Candidate(codes.SYNC.name, site, message))


def _hot_code(checker: Checker) -> str | None:
    if any(
        frame.scope.function and heuristics.names_forward(frame.scope.function.name) for frame in checker.ctx.frames
    ):
        return "forward"
    # Only the innermost loop counts: once an epoch, a sync is harmless.
    return "a training loop" if checker.ctx.loops and _trains(checker, checker.ctx.loops[-1]) else None


def _trains(checker: Checker, loop: Site) -> bool:
    if loop.node not in checker.evidence.trains:
        checker.evidence.trains[loop.node] = _calls_backward(loop.node)
    return checker.evidence.trains[loop.node]


def _calls_backward(node: ast.AST) -> bool:
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.For | ast.While))
    return heuristics.names_backward(getattr(node, "attr", "")) or any(map(_calls_backward, inner))
