"""`device-sync`: the host waiting for the GPU where that costs most."""

import ast

from devtypes._core import codes
from devtypes._static.checks.evidence import Candidate
from devtypes._static.checks.phrases import excerpt
from devtypes._static.domain.queries import is_tensor, place_of
from devtypes._static.domain.values import ARRAY_LIKE, Symbolic, Value
from devtypes._static.machine import Machine
from devtypes._static.source.index import Site


def check(m: Machine, value: Value, node: ast.AST, doing: str = "") -> None:
    """Record that evaluating `node` makes the host wait for the tensor `value`."""
    place = place_of(value)
    if place is None or place.device.kind == "cpu" or m.muted or m.scope.source is not m.source:
        return
    is_array = is_tensor(value) or (type(value) is Symbolic and value.certainty >= ARRAY_LIKE)
    if is_array and hasattr(node, "lineno") and (where := _hot_code(m)):
        site = m.site(node)
        message = f'{doing} "{excerpt(site)}" makes the host wait for the GPU, inside {where}'.lstrip()
        m.seen.candidates.append(Candidate(codes.SYNC.name, site, message))


def _hot_code(m: Machine) -> str | None:
    if any(frame.scope.function and frame.scope.function.name == "forward" for frame in m.frames):
        return "forward"
    # Only the innermost loop counts: once an epoch, a sync is harmless.
    return "a training loop" if m.loops and _trains(m, m.loops[-1]) else None


def _trains(m: Machine, loop: Site) -> bool:
    key = ("trains", loop.node)
    if key not in m.memo:
        m.memo[key] = _calls_backward(loop.node)
    return bool(m.memo[key])


def _calls_backward(node: ast.AST) -> bool:
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.For | ast.While))
    return (isinstance(node, ast.Attribute) and node.attr == "backward") or any(map(_calls_backward, inner))
