"""Finds the arguments with which the project itself builds a class."""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from devtypes._core.sources import SourceError, decode_python, read_bytes
from devtypes._scenarios.probing import files, values
from devtypes._scenarios.probing.search import names
from devtypes._scenarios.probing.search.signatures import Slot
from devtypes._scenarios.probing.values import Value
from devtypes._source.syntax import Definition, last_name

_MOST = 8
"""How many calls of one class are kept."""
_Known = dict[str, ast.expr]


class CallSites:
    """The calls of some classes' constructors in the project's files."""

    def __init__(self, paths: Iterable[Path], classes: Collection[str]) -> None:
        self._calls: dict[str, list[tuple[ast.Call, _Known]]] = {name: [] for name in classes}
        for path in paths:
            with suppress(SourceError, SyntaxError, ValueError, RecursionError):
                if not self._calls.keys().isdisjoint(re.findall(r"\b(\w+)\(", decode_python(read_bytes(path)).text)):
                    self._collect(files.parse(path), {})

    def _collect(self, scope: ast.Module | Definition, outer: _Known) -> None:
        """Gather the calls in a scope. A variable stands for its default, or for the first value assigned to it."""
        known, pending = dict[str, ast.expr](), list[ast.AST](scope.body[::-1])
        if isinstance(scope, Definition):
            outer = {name: value for name, value in outer.items() if name not in {arg.arg for arg in scope.args.args}}
            known = {
                arg.arg: default for arg, default in zip(scope.args.args[::-1], scope.args.defaults[::-1], strict=False)
            }
        while pending:
            match node := pending.pop():
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    self._collect(node, outer | known)
                    continue
                case ast.Assign([ast.Name(name)], value):
                    known.setdefault(name, value)
                case ast.Call(func) if (calls := self._calls.get(last_name(func))) is not None and len(calls) < _MOST:
                    calls.append((node, outer | known))
            pending += list(ast.iter_child_nodes(node))[::-1]

    def arguments(self, kind: type, slots: list[Slot]) -> Iterator[dict[str, Value]]:
        """Yield, for each call of a class, those of its arguments that can be read without running anything."""
        scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        wanted = {slot.name for slot in slots if not names.is_path(slot.name) and not slot.name.startswith("*")}
        for call, known in self._calls.get(kind.__name__, []):
            given = dict(zip((slot.name for slot in slots), call.args, strict=False))
            given = {} if any(isinstance(argument, ast.Starred) for argument in call.args) else given
            found = {}
            for name, node in (
                given | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
            ).items():
                with suppress(ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError):
                    if name in wanted:
                        found[name] = values.of(_evaluate(node, known, scope))
            if found:
                yield found


def _evaluate(node: ast.expr, known: _Known, scope: dict[str, Any]) -> Any:
    """Return the value of a literal, a known variable or an imported name. Raise for any other expression."""
    match node:
        case ast.Name(name) if name in known:
            return _evaluate(known[name], {other: value for other, value in known.items() if other != name}, scope)
        case ast.Name(name) if callable(scope[name]) or isinstance(scope[name], type(ast)):
            return scope[name]
        case ast.Attribute(owner, name) if isinstance(module := _evaluate(owner, known, scope), type(ast)):
            return getattr(module, name)
        case ast.List(items) | ast.Tuple(items):
            found = [_evaluate(item, known, scope) for item in items]
            return found if isinstance(node, ast.List) else tuple(found)
        case ast.BinOp(left, ast.Mult(), right):
            return _evaluate(left, known, scope) * _evaluate(right, known, scope)
    return ast.literal_eval(node)
