"""Proposes variants of a working plan, to reach the lines that make or move tensors and have not run yet."""

import ast
import re
from collections.abc import Iterator

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.search import code, names
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.values import CALL, Plan
from devtypes._source.syntax import last_name

_PLACING = re.compile(
    r"zeros|ones|empty|full|eye|arange|range|linspace|rand[a-z]*|normal|[a-z]*_window|(as_)?tensor|[A-Za-z]*Tensor"
    r"|from_numpy|tri[lu]_indices|sample|cuda|cpu|numpy"
)
_MOST = 12


def unreached(kind: type, reached: set[int]) -> set[int]:
    """Return the lines of a class that make or move tensors, or follow one that does, and are not in `reached`."""
    found = set[int]()
    for method in code.methods_of(kind):
        has_run = method.name in ("__init__", "forward") or not reached.isdisjoint(_lines(method))
        if not has_run and not _is_used(method.name, kind):
            continue
        for call in filter(_makes_or_moves_tensor, _conditional_nodes(method) if has_run else ast.walk(method)):
            if reached.isdisjoint(lines := _lines(call)):
                found.update(range(lines.start, lines.stop + 2))
    return found - reached


def _conditional_nodes(method: ast.AST) -> set[ast.AST]:
    """Return the nodes of a method that lie in a branch of an `if` statement."""
    branches = [node for node in ast.walk(method) if isinstance(node, ast.If)]
    statements = [statement for branch in branches for statement in (*branch.body, *branch.orelse)]
    return {node for statement in statements for node in ast.walk(statement)}


def _lines(node: ast.AST) -> range:
    return range(getattr(node, "lineno", 0), getattr(node, "end_lineno", 0) + 1)


def _makes_or_moves_tensor(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(_, name), keywords=keywords):
            return bool(_PLACING.fullmatch(name)) and not any(keyword.arg == "device" for keyword in keywords)
    return False


def _is_used(name: str, kind: type) -> bool:
    """Return whether any method of a class calls one of this name."""
    calls = (node for method in code.methods_of(kind) for node in ast.walk(method) if isinstance(node, ast.Call))
    return any(last_name(call.func) == name for call in calls)


def changes(candidates: Candidates, plan: Plan) -> list[Plan]:
    """Return changes of one argument each: a flag turned, another mode, or an optional input given."""
    return list(_changes(candidates, plan))[:_MOST]


def _changes(candidates: Candidates, plan: Plan) -> Iterator[Plan]:
    for path in dict.fromkeys((*candidates.slots, *plan)):
        slot = candidates.slots.get(path)
        if candidates.forced(path) is not None or path[-1].isdecimal() or (path not in plan and len(path) > 2):
            continue
        held = plan.get(path) or values.of(slot.default if slot else None)
        if not isinstance(held, values.Constant):
            continue
        if isinstance(held.value, bool) and not names.asks_for_download(path[-1]):
            yield {path: values.of(not held.value)}
        elif isinstance(held.value, str):
            yield from ({path: values.of(mode)} for mode in candidates.choices(path)[:4] if mode != held.value)
        elif (
            held.value is None and path[:1] == CALL and isinstance(first := candidates.options(path)[0], values.Tensor)
        ):
            yield {path: first}
