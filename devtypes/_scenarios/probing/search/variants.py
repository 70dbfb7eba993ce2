"""Other arguments that lead to lines which make or move tensors, and which the first ones did not reach."""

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
    """The lines in and next to such calls. `reached` has those of the class's file on which an operation has run."""
    found = set[int]()
    for method in code.methods_of(kind):
        branches = (each for each in ast.walk(method) if isinstance(each, ast.If))
        inner = {node for branch in branches for each in (*branch.body, *branch.orelse) for node in ast.walk(each)}
        is_called = method.name in ("__init__", "forward") or not reached.isdisjoint(_lines(method))
        for lines in (_lines(each) for each in (inner if is_called else ast.walk(method)) if _places(each)):
            if reached.isdisjoint(lines) and (is_called or _is_used(method.name, kind)):
                found.update(range(lines.start, lines.stop + 2))
    return found - reached


def _lines(node: ast.AST) -> range:
    return range(getattr(node, "lineno", 0), getattr(node, "end_lineno", 0) + 1)


def _places(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(_, name), keywords=keywords):
            return bool(_PLACING.fullmatch(name)) and not any(each.arg == "device" for each in keywords)
    return False


def _is_used(name: str, kind: type) -> bool:
    calls = (each for method in code.methods_of(kind) for each in ast.walk(method) if isinstance(each, ast.Call))
    return any(last_name(each.func) == name for each in calls)


def changes(candidates: Candidates, plan: Plan) -> list[Plan]:
    """One argument at a time: a flag turned, another of the modes that it is compared with, an optional input given."""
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
            yield from ({path: values.of(each)} for each in candidates.choices(path)[:4] if each != held.value)
        elif (
            held.value is None and path[:1] == CALL and isinstance(first := candidates.options(path)[0], values.Tensor)
        ):
            yield {path: first}
