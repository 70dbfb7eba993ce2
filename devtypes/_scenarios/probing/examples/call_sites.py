"""Finds the arguments with which the project's source, its tests and its doctests call a class or a function."""

import ast
import doctest
import itertools
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from devtypes._core.sources import SourceError, decode_python, read_bytes
from devtypes._scenarios.probing import files, values
from devtypes._scenarios.probing.reading import signatures
from devtypes._scenarios.probing.reading.classes import Classes
from devtypes._scenarios.probing.reading.signatures import Slot
from devtypes._scenarios.probing.search import names
from devtypes._scenarios.probing.values import Value
from devtypes._source.syntax import Definition, keyword, last_name

_MOST, _MOST_CASES = 24, 4
"""How many calls of one name are kept, and how many cases of one parametrized test."""
_MOST_ELEMENTS = 1 << 20
_Known = dict[str, ast.expr]
_UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, IndexError, ArithmeticError, RuntimeError)
_FILLS = {"rand": None, "randn": None, "empty": None, "zeros": 0, "ones": 1}
_CASTS = {"float": "float32", "double": "float64", "long": "int64", "int": "int32", "bool": "bool"}


class CallSites:
    """The calls of some names in the project's files."""

    def __init__(self, paths: Iterable[Path], called_names: Collection[str]) -> None:
        self._calls: dict[str, list[tuple[ast.Call, _Known]]] = {name: [] for name in called_names}
        for path in paths:
            with suppress(SourceError, SyntaxError, ValueError, RecursionError):
                text = decode_python(read_bytes(path)).text
                if not self._calls.keys().isdisjoint(re.findall(r"\b(\w+)\(", text)):
                    tree = files.parse(path)
                    for scope in (*(_doctests(tree) if ">>>" in text else ()), tree):
                        self._collect(scope, {}, {})

    def _collect(self, scope: ast.Module | Definition, outer: _Known, given: _Known) -> None:
        """Gather the calls in a scope. A variable stands for its given, its default or its first value."""
        known, pending = dict[str, ast.expr](), list[ast.AST](scope.body[::-1])
        if isinstance(scope, Definition):
            outer = {name: value for name, value in outer.items() if name not in {arg.arg for arg in scope.args.args}}
            known = {
                arg.arg: default for arg, default in zip(scope.args.args[::-1], scope.args.defaults[::-1], strict=False)
            } | given
        while pending:
            match node := pending.pop():
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    for case in _cases(node, outer | known):
                        self._collect(node, outer | known, case)
                    continue
                case ast.Assign([ast.Name(name)], value):
                    known.setdefault(name, value)
                case ast.Call(func) if (calls := self._calls.get(last_name(func))) is not None and len(calls) < _MOST:
                    calls.append((node, outer | known))
            pending += list(ast.iter_child_nodes(node))[::-1]

    def passes_device(self, kind: type) -> bool:
        """Return whether some call of a class's constructor mentions a device."""
        return any("device" in ast.unparse(call) for call, _ in self._calls.get(kind.__name__, []))

    def arguments(self, called: Any, slots: list[Slot], classes: Classes) -> Iterator[dict[str, Value]]:
        """Yield, for each call of a class or a function, those of its arguments that can be read without running it."""
        scope = getattr(sys.modules.get(called.__module__), "__dict__", {})
        reader, met = _Reader(scope, classes), set[values.Feature]()
        readings = [reader.arguments(call, slots, known) for call, known in self._calls.get(called.__name__, [])]
        for position, found in enumerate(filter(None, readings)):
            if position < _MOST_CASES or not values.features_of(found) <= met:  # The later ones must differ.
                met |= values.features_of(found)
                yield found


def _cases(function: Definition, known: _Known) -> list[_Known]:
    """Return the arguments of the first cases of a test with `pytest.mark.parametrize`, or else one empty case."""
    cases: list[_Known] = [{}]
    for decorator in function.decorator_list:
        match decorator:
            case ast.Call(ast.Attribute(_, "parametrize"), [ast.Constant(str(text)), listed, *_]):
                listed = known.get(listed.id, listed) if isinstance(listed, ast.Name) else listed
                rows = listed.elts[:_MOST_CASES] if isinstance(listed, ast.List | ast.Tuple) else []
                cases += [dict(cases[-1]) for _ in range(len(rows) - len(cases))]
                parameters = text.replace(",", " ").split()
                for case, row in zip(cases, itertools.cycle(rows), strict=False):
                    items = getattr(row, "elts", []) if len(parameters) > 1 else [row]
                    case.update(zip(parameters, items, strict=False))
    return cases


def _doctests(tree: ast.Module) -> Iterator[ast.Module]:
    """Yield the examples of each docstring in a file, as one program."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | Definition) and ">>>" in (
            text := ast.get_docstring(node) or ""
        ):
            with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
                yield ast.parse("".join(example.source for example in doctest.DocTestParser().get_examples(text)))


class _Reader:
    """Turns argument expressions into descriptions of their values, without running them.

    It raises one of `_UNREADABLE` for those that would have to be run.
    """

    def __init__(self, scope: dict[str, Any], classes: Classes) -> None:
        self._scope, self._classes = {"torch": torch, "nn": torch.nn} | scope, classes

    def arguments(self, call: ast.Call, slots: list[Slot], known: _Known) -> dict[str, Value]:
        """Return the arguments of a call that can be read, by the names of their parameters."""
        wanted = {slot.name for slot in slots if not names.is_path(slot.name) and not slot.name.startswith("*")}
        given = dict(zip((slot.name for slot in slots), call.args, strict=False))
        if any(isinstance(argument, ast.Starred) for argument in call.args):
            given = {}
        given |= {named.arg: named.value for named in call.keywords if named.arg}
        found = {}
        for name, node in given.items():
            with suppress(*_UNREADABLE):
                if name in wanted:
                    found[name] = values.of(self._evaluate(node, known))
        return found

    def _evaluate(self, node: ast.expr, known: _Known) -> Any:
        match node:
            case ast.Name(name) if name in known:
                return self._evaluate(known[name], {other: value for other, value in known.items() if other != name})
            case ast.Name(name) if callable(self._scope[name]) or isinstance(self._scope[name], ModuleType):
                return self._scope[name]
            case ast.Attribute(owner, name) if isinstance(module := self._evaluate(owner, known), ModuleType):
                return getattr(module, name)
            case ast.List(items) | ast.Tuple(items):
                found = [self._evaluate(item, known) for item in items]
                return found if isinstance(node, ast.List) else tuple(found)
            case ast.Dict(keys, items) if any(isinstance(item, ast.Name | ast.Call) for item in items):
                texts = tuple(key.value for key in keys if isinstance(key, ast.Constant) and type(key.value) is str)
                if len(texts) == len(items):
                    return values.Items(tuple(values.of(self._evaluate(item, known)) for item in items), dict, texts)
            case ast.BinOp(left, ast.Mult(), right):
                return self._evaluate(left, known) * self._evaluate(right, known)
            case ast.Call():
                return self._result(node, known)
        return ast.literal_eval(node)

    def _result(self, call: ast.Call, known: _Known) -> Value:
        """Return the tensor, the array or the object that a call makes."""
        name = last_name(call.func)
        owner = ast.unparse(call.func).partition(".")[0]
        if isinstance(call.func, ast.Attribute) and name in (*_CASTS, "to", "cuda", "cpu", "requires_grad_"):
            found = self._evaluate(call.func.value, known)
            if isinstance(found, values.Tensor):
                return values.Tensor(found.shape, _CASTS.get(name, found.dtype), found.fill, data=found.data)
            return values.of(found)
        if owner in ("torch", "np", "numpy") and not name[:1].isupper():
            return self._tensor(call, name, owner != "torch", known)
        own = [kind for kind in self._classes.named(name) if kind.__name__ == name]
        kind = own[0] if own and owner not in ("torch", "nn") else self._evaluate(call.func, known)
        if not isinstance(kind, type) or not (own or issubclass(kind, torch.nn.Module)):
            raise ValueError(name)
        if kind is torch.nn.Sequential:
            layers = tuple(values.of(self._evaluate(argument, known)) for argument in call.args)
            return values.Instance(kind, (("*args", values.Items(layers, tuple)),))
        return values.Instance(kind, tuple(self.arguments(call, signatures.slots_of(kind, "__init__"), known).items()))

    def _tensor(self, call: ast.Call, name: str, is_numpy: bool, known: _Known) -> values.Tensor:
        given = [self._evaluate(argument, known) for argument in call.args]
        asked = last_name(keyword(call, "dtype"))
        dtype = _CASTS.get(asked) or (asked if asked in _CASTS.values() else None)
        if name in ("tensor", "array", "as_tensor", "asarray"):
            shape, numbers = _flattened(given[0])
            of_numbers = "bool" if type(numbers[0]) is bool else "int64"
            of_numbers = "float32" if float in map(type, numbers) else of_numbers
            return values.Tensor(shape, dtype or of_numbers, is_numpy=is_numpy, data=numbers)
        if name == "randint":
            sizes = self._evaluate(keyword(call, "size") or call.args[-1], known)
            return values.Tensor(_shape([sizes]), dtype or "int64", is_numpy=is_numpy)
        if name == "eye":
            return values.Tensor(_shape(given[:1] * 2), dtype or "float32", is_numpy=is_numpy, pattern="identity")
        return values.Tensor(_shape(given), dtype or "float32", _FILLS[name], is_numpy)


def _shape(given: list[Any]) -> tuple[int, ...]:
    shape = tuple(given[0] if isinstance(given[0], list | tuple) else given)
    if not all(type(size) is int and size >= 0 for size in shape) or torch.Size(shape).numel() > _MOST_ELEMENTS:
        raise ValueError(shape)
    return shape


def _flattened(nested: Any) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the shape and the numbers of nested lists."""
    if type(nested) in (int, float, bool):
        return (), (nested,)
    if not isinstance(nested, list | tuple):
        raise TypeError(nested)
    rows = list(map(_flattened, nested))
    return (len(rows), *rows[0][0]), tuple(number for _, numbers in rows for number in numbers)
