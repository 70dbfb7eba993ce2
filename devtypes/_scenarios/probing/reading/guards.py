"""Finds the conditions that have kept a line from running, and the values on which they depend."""

import ast
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from devtypes._scenarios.probing.reading.reach import Body
from devtypes._scenarios.probing.reading.tensor_lines import lines_of
from devtypes._source.syntax import Definition, last_name, parameters

Line = tuple[str, int]

_DEEPEST_CALL, _DEEPEST_SOURCE, _MOST_SOURCES = 3, 3, 3
_LEAVING = (ast.Return, ast.Raise, ast.Continue, ast.Break)


class Aim(NamedTuple):
    """A source line that the probe wants a call to reach, with the further lines of its expression."""

    body: Body
    lines: range

    def is_in(self, reached: Collection[Line]) -> bool:
        """Return whether any of its lines has run."""
        return _has_run(self.body, self.lines, reached)


class Guard(NamedTuple):
    """A condition on the way to a line."""

    body: Body
    test: ast.expr


class _Fork(NamedTuple):
    """A condition, with the lines of the branch that must be taken, or must be avoided, to reach some line."""

    test: ast.expr
    branch: range
    must_be_taken: bool


def blocking(aim: Aim, bodies: Sequence[Body], reached: Collection[Line]) -> list[Guard]:
    """Return the conditions that went the wrong way for an aim in a run of these lines, the nearest first."""
    return list(dict.fromkeys(_blocking(aim.body, aim.lines.start, bodies, reached, _DEEPEST_CALL)))


def _blocking(body: Body, line: int, bodies: Sequence[Body], reached: Collection[Line], depth: int) -> Iterator[Guard]:
    function = innermost_function(body.node, line)
    if _has_run(body, range(function.body[0].lineno, lines_of(function).stop), reached):
        for test, branch, must_be_taken in _forks(function, line):
            # A branch on its condition's own line cannot be told from it.
            is_wrong = _has_run(body, branch, reached) != must_be_taken or branch.start in lines_of(test)
            if is_wrong and _has_run(body, lines_of(test), reached):
                yield Guard(body, test)
        return
    for caller in (bodies if function is body.node else [body]) if depth else ():
        if function.name in caller.words and (caller is not body or function is not body.node):
            mentions = [node for node in ast.walk(caller.node) if last_name(node) == function.name]
            lines = [lines_of(mention).start for mention in mentions]
            for number in [number for number in lines if caller is not body or number not in lines_of(function)][:2]:
                yield from _blocking(caller, number, bodies, reached, depth - 1)


def _has_run(body: Body, lines: range, reached: Collection[Line]) -> bool:
    return any((body.file, line) in reached for line in lines)


@functools.cache
def innermost_function(function: Definition, line: int) -> Definition:
    """Return the function whose own body holds a line: the given one, or one that is defined inside it."""
    inside = (node for node in ast.walk(function) if isinstance(node, Definition))
    return [function, *(node for node in inside if node.body[0].lineno <= line < lines_of(node).stop)][-1]


@functools.cache
def _forks(function: Definition, line: int) -> list[_Fork]:
    """Return the conditions around a line, and those before it whose branches leave, the nearest first."""
    found: list[_Fork] = []
    for node in ast.walk(function):
        match node:
            case ast.If(test, body, orelse):
                for branch in filter(None, (body, orelse)):
                    if line in _span(branch):
                        found.append(_Fork(test, _span(branch), True))
                    elif lines_of(node).stop <= line and isinstance(branch[-1], _LEAVING):
                        found.append(_Fork(test, lines_of(branch[-1]), False))
            case ast.While(test, body) | ast.For(iter=test, body=body) if line in _span(body):
                found.append(_Fork(test, _span(body), True))
            case ast.IfExp(test) if line in lines_of(node):
                found.append(_Fork(test, lines_of(test), True))
            case ast.Match(subject, cases):
                patterns = (part for case in cases for part in ast.walk(case.pattern))
                options = [part.value for part in patterns if isinstance(part, ast.MatchValue)]
                test = ast.copy_location(ast.Compare(subject, [ast.In()], [ast.Tuple(options, ast.Load())]), subject)
                found += [_Fork(test, _span(case.body), True) for case in cases if line in _span(case.body)]
    return sorted(found, key=lambda fork: -fork.test.lineno)


def _span(statements: Sequence[ast.stmt]) -> range:
    return range(statements[0].lineno, lines_of(statements[-1]).stop)


class Sources:
    """The expressions from which each variable, attribute and parameter of some functions gets its value."""

    def __init__(self, bodies: Sequence[Body]) -> None:
        self._by_name: dict[str, list[ast.expr]] = {}
        nodes = [node for body in bodies for node in ast.walk(body.node)]
        functions = {node.name: node for node in nodes if isinstance(node, Definition) and parameters(node) != ["self"]}
        for node in nodes:
            match node:
                case ast.Assign(targets, value):
                    self._add(targets, value)
                    if isinstance(targets[0], ast.Attribute) and (setter := functions.get(targets[0].attr)):
                        self._by_name.setdefault("".join(parameters(setter)[-1:]), []).append(value)
                case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                    self._add([target], value)
                case ast.For(target, value) | ast.comprehension(target, value):
                    self._add([target], value)
                case ast.Call(func, args, keywords) if last_name(func) in functions:
                    names = [name for name in parameters(functions[last_name(func)]) if name not in ("self", "cls")]
                    for name, value in (*zip(names, args, strict=False), *((k.arg, k.value) for k in keywords)):
                        self._by_name.setdefault(name or "", []).append(value)

    def _add(self, targets: Sequence[ast.expr], value: ast.expr) -> None:
        for target in targets:
            if isinstance(target, ast.Tuple | ast.List):
                self._add(target.elts, value)
            elif not isinstance(value, ast.Constant):
                self._by_name.setdefault(last_name(target), []).append(value)

    def behind(self, test: ast.expr) -> list[list[ast.expr]]:
        """Return a condition, then the expressions that gave its variables their values, and so on, step by step."""
        steps, met = [[test]], set[str]()
        for _ in range(_DEEPEST_SOURCE):
            words = [word for word in words_in(steps[-1]) if word not in met]
            met.update(words)
            steps.append([source for word in words for source in self._by_name.get(word, [])[:_MOST_SOURCES]])
        return steps


def words_in(expressions: Sequence[ast.expr]) -> list[str]:
    """Return the names, the attributes and the strings in some expressions, each once."""
    nodes = (node for expression in expressions for node in ast.walk(expression))
    found = (node.value if isinstance(node, ast.Constant) else last_name(node) for node in nodes)
    return list(dict.fromkeys(word for word in found if word and isinstance(word, str)))
