"""Proposes changes to working arguments that may take a call to lines which have not run yet.

The conditions on the way to such a line say which arguments to change, and to what.
"""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.reading.reach import Body
from devtypes._scenarios.probing.reading.tensor_lines import lines_of
from devtypes._scenarios.probing.search import hints, names
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.values import CALL, SIZE, Path, Plan, Tensor, Value
from devtypes._source.syntax import last_name

Line = tuple[str, int]

_DEEPEST_CALL = 3
_ABOUT_RANK = re.compile(r"\.dim\(\)|\.ndim|len\([\w.]+\.(shape|size\(\))\)")
_ABOUT_SIZE = re.compile(r"\.shape|\.size\(|len\(|\.numel|\.nelement")
_LEAVING = (ast.Return, ast.Raise, ast.Continue, ast.Break)


class Aim(NamedTuple):
    """A source line that the probe wants a call to reach, with the further lines of its expression."""

    body: Body
    lines: range

    def is_in(self, reached: Collection[Line]) -> bool:
        """Return whether any of its lines has run."""
        return any((self.body.file, line) in reached for line in self.lines)


class _Guard(NamedTuple):
    """A condition on the way to a line."""

    body: Body
    test: ast.expr


def changes(candidates: Candidates, plan: Plan, aims: Sequence[Aim], reached: Collection[Line]) -> list[Plan]:
    """Return changes of one argument each that may reach the lines in `aims`.

    Those that a condition on the way to such a line suggests come first.
    """
    bodies = candidates.bodies
    guards = [guard for aim in aims for guard in _guards(aim.body, aim.lines.start, bodies, reached, _DEEPEST_CALL)]
    held = _held_values(candidates, plan)
    sources = _sources(bodies)
    found: list[tuple[Path, Value]] = []
    for guard in dict.fromkeys(guards):
        expressions = _with_sources(guard.test, sources)
        words = [word.strip("_") for expression in expressions for word in _words(expression)]
        involved = [path for word in dict.fromkeys(words) for path in held if path[-1].strip("_") == word]
        for path in involved or [path for path in held if path[:1] == CALL and isinstance(held[path], Tensor)][:2]:
            found += [(path, value) for value in _for_guard(candidates, path, held[path], guard, expressions)]
    for path, value in held.items():
        found += [(path, other) for other in _other_modes(candidates, path, value)]
    return [{path: value} for path, value in dict.fromkeys(found) if value != held[path]]


def _held_values(candidates: Candidates, plan: Plan) -> dict[Path, Value]:
    """Return the current value of each argument that may be changed: the made-up one, or else its default."""
    held = {}
    for path in dict.fromkeys((*candidates.slots, *plan)):
        slot = candidates.slots.get(path)
        is_free = candidates.forced(path) is None and not names.asks_for_download(path[-1])
        if is_free and not path[-1].isdecimal() and (path in plan or len(path) == 2):
            held[path] = plan.get(path) or values.of(slot.default if slot else None)
    return held


def _guards(body: Body, line: int, bodies: list[Body], reached: Collection[Line], depth: int) -> Iterator[_Guard]:
    """Yield the conditions that have run and may have kept a line from running, the nearest first."""
    has_run = {number for number in lines_of(body.node) if (body.file, number) in reached}
    if has_run:
        tests = [test for node in ast.walk(body.node) if (test := _deciding_test(node, line)) is not None]
        tests.sort(key=lambda test: -test.lineno)
        yield from (_Guard(body, test) for test in tests if not has_run.isdisjoint(lines_of(test)))
        return
    for caller in bodies if depth else ():
        if caller is not body and body.node.name in caller.words:
            mentions = [node for node in ast.walk(caller.node) if last_name(node) == body.node.name]
            for mention in mentions[:2]:
                yield from _guards(caller, lines_of(mention).start, bodies, reached, depth - 1)


def _deciding_test(node: ast.AST, line: int) -> ast.expr | None:
    """Return a statement's condition if the line lies in one of its branches, or follows a branch that leaves."""
    is_inside = line in lines_of(node)
    match node:
        case ast.If(test, body) if is_inside or (node.lineno < line and isinstance(body[-1], _LEAVING)):
            return test
        case ast.IfExp(test) | ast.While(test) | ast.For(iter=test) if is_inside:
            return test
        case ast.Match(subject, cases) if is_inside:
            patterns = (part for case in cases for part in ast.walk(case.pattern))
            options = [part.value for part in patterns if isinstance(part, ast.MatchValue)]
            return ast.copy_location(ast.Compare(subject, [ast.In()], [ast.Tuple(options, ast.Load())]), subject)
    return None


def _sources(bodies: list[Body]) -> dict[str, list[ast.expr]]:
    """Return what is assigned to each variable and attribute, by its name."""
    sources: dict[str, list[ast.expr]] = {}
    for node in (node for body in bodies for node in ast.walk(body.node)):
        if isinstance(node, ast.Assign):
            for target in node.targets:
                for part in target.elts if isinstance(target, ast.Tuple) else [target]:
                    sources.setdefault(last_name(part), []).append(node.value)
    return sources


def _with_sources(test: ast.expr, sources: dict[str, list[ast.expr]]) -> list[ast.expr]:
    """Return a condition, and the expressions from which its variables got their values."""
    return [test, *(source for word in _words(test) for source in sources.get(word, [])[:2])]


def _words(expression: ast.expr) -> list[str]:
    found = (node.value if isinstance(node, ast.Constant) else last_name(node) for node in ast.walk(expression))
    return [word for word in found if word and isinstance(word, str)]


def _for_guard(
    candidates: Candidates, path: Path, held: Value, guard: _Guard, expressions: list[ast.expr]
) -> Iterator[Value]:
    """Yield the values of one argument that may change the outcome of a condition."""
    text = " ".join(map(ast.unparse, expressions))
    constants = [node.value for part in expressions for node in ast.walk(part) if isinstance(node, ast.Constant)]
    numbers = [constant for constant in constants if type(constant) is int or type(constant) is float]
    for kind in _tested_classes(guard):
        yield from candidates.of_class(kind, path)[:1]
    match held:
        case values.Constant(value=bool()):
            yield from _other_modes(candidates, path, held)
        case values.Constant(value=str() | None):
            yield from (values.of(constant) for constant in constants if type(constant) is str)
            yield from _other_modes(candidates, path, held)
            if held.value is None:
                options = [option for option in candidates.options(path) if hints.kind_of(option) != "none"]
                yield from [*dict.fromkeys(options)][:3]
        case values.Constant(value=int() | float() as number):
            nearby = [near for compared in numbers for near in (compared, compared + 1, compared - 1)]
            nearby = [*([0.5] if type(number) is float else []), *nearby, 0, 1]
            yield from (values.of(type(number)(near)) for near in nearby if -1 <= near <= 1 << 12)
        case Tensor():
            yield from _edge_tensors(held, text, [number for number in numbers if type(number) is int])
        case values.Items(items, kind, ()) if _ABOUT_SIZE.search(text) and items:
            lengths = [number for number in (*numbers, 1, 0) if type(number) is int and 0 <= number < 9]
            yield from (values.Items((items * length)[:length], kind) for length in lengths)
    if None in constants:
        yield values.of(None)


def _tested_classes(guard: _Guard) -> list[object]:
    """Return the classes that a condition tests for with `isinstance`."""
    found: list[object] = []
    for node in ast.walk(guard.test):
        match node:
            case ast.Call(ast.Name("isinstance"), [_, kinds]):
                with suppress(Exception):
                    value = eval(ast.unparse(kinds), guard.body.function.__globals__)
                    found += value if isinstance(value, tuple) else [value]
    return found


def _edge_tensors(tensor: Tensor, condition: str, numbers: list[int]) -> Iterator[Tensor]:
    """Yield a tensor with another rank, another size, another dtype or other values, as a condition suggests."""
    shape = tensor.shape
    if "isnan" in condition:
        yield replace(tensor, fill=None, data=(), pattern="missing")
    if _ABOUT_RANK.search(condition):
        ranks = [rank for number in numbers for rank in (number, number + 1, number - 1) if 0 <= rank < 7]
        yield from (replace(tensor, shape=((SIZE,) * rank + shape)[len(shape) :]) for rank in ranks)
    elif _ABOUT_SIZE.search(condition) and shape:
        sizes = [1, 0, *(size for number in numbers for size in (number, number + 1) if 0 < size <= 1 << 12), SIZE + 1]
        for size in dict.fromkeys(sizes):
            yield replace(tensor, shape=(size, *shape[1:]))
            if size:
                yield from (replace(tensor, shape=(*shape[:axis], size, *shape[axis + 1 :])) for axis in _inner(shape))
    elif re.search(r"isfinite|requires_grad", condition):
        yield replace(tensor, fill=None, data=(), pattern="weight" if "grad" in condition else "missing")
    elif re.search(r"dtype|is_floating|is_complex", condition):
        yield from (replace(tensor, dtype=dtype) for dtype in ("int64", "float64", "bool", "complex64"))
    else:
        yield from (replace(tensor, fill=fill) for fill in (0, 1, -1))
        yield from (replace(tensor, fill=None, data=(), pattern=pattern) for pattern in ("signed", "identity"))
        yield from (replace(tensor, fill=number + 1) for number in numbers[:1])


def _inner(shape: tuple[int, ...]) -> list[int]:
    """Return the last axis and the second, which are the ones besides the batch that conditions usually look at."""
    return [axis for axis in dict.fromkeys((len(shape) - 1, 1)) if 0 < axis < len(shape)]


def _other_modes(candidates: Candidates, path: Path, held: Value) -> Iterator[Value]:
    """Yield other values for an argument: the opposite flag, a string's other modes, or a tensor in place of None."""
    if not isinstance(held, values.Constant):
        return
    if isinstance(held.value, bool):
        yield values.of(not held.value)
    elif isinstance(held.value, str):
        yield from map(values.of, candidates.choices(path)[:4])
    elif held.value is None and path[:1] == CALL and isinstance(first := candidates.options(path)[0], Tensor):
        yield first
