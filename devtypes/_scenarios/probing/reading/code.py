"""Finds the syntax and the prose of the project's functions."""

import ast
import functools
import inspect
import linecache
from types import CodeType, FunctionType
from typing import Any

from devtypes._runtime.base import internals
from devtypes._source.instructions import file_of, functions_in
from devtypes._source.syntax import Definition, without_docstring

_MOST_DECORATORS = 16
_WRAPPERS = (FunctionType, type(functools.cache(len)))
_indexes: dict[str, dict[int, Definition]] = {}


def is_projects(kind: type) -> bool:
    """Return whether a class is the project's or a library's, and not one of torch's."""
    return kind is not object and kind.__module__.partition(".")[0] != "torch"


def unscripted(member: Any) -> Any:
    """Return the Python function from which a TorchScript function was compiled. Anything else is returned as it is."""
    return (internals.python_function_of(member) if type(member).__name__ == "ScriptFunction" else None) or member


def function_of(member: object) -> FunctionType | None:
    """Return the Python function behind a function, a method or a property, without its decorators."""
    member = unscripted(member)
    for _ in range(_MOST_DECORATORS):
        kind = type(member)
        if issubclass(kind, property):
            member = getattr(member, "fget", None)
        elif issubclass(kind, functools.cached_property):
            member = getattr(member, "func", None)
        elif issubclass(kind, staticmethod | classmethod):
            member = getattr(member, "__func__", None)
        elif issubclass(kind, _WRAPPERS) and "__wrapped__" in vars(member):
            member = vars(member)["__wrapped__"]
        else:
            break
    return member if type(member) is FunctionType else None


def node_of(function: object) -> Definition | None:
    """Return a function's `def` statement, or None if it has no source."""
    function = inspect.unwrap(function) if isinstance(function, FunctionType) else None
    if not isinstance(function, FunctionType):
        return None
    code = function.__code__
    return _functions(code).get(code.co_firstlineno)


def _functions(code: CodeType) -> dict[int, Definition]:
    """Return the functions of a code object's file, by their first lines."""
    if (file := code.co_filename) not in _indexes:
        found = functions_in(file_of(code))
        _indexes[file] = {min(part.lineno for part in (node, *node.decorator_list)): node for node in found}
    return _indexes[file]


def is_stub(member: object) -> bool:
    """Return whether a method does nothing but raise, as one does that subclasses must provide."""
    node = node_of(function_of(member))
    return node is not None and [type(statement) for statement in without_docstring(node.body)] == [ast.Raise]


def methods_of(kind: type) -> list[Definition]:
    """Return the `def` statements of a class's methods and properties, inherited ones too, unless from torch."""
    members = (member for base in kind.__mro__ if is_projects(base) for member in vars(base).values())
    return [node for member in members if (node := node_of(function_of(member))) is not None]


def prose_of(function: object, owner: type) -> str:
    """Return the docstrings and comments that may describe a function's parameters."""
    lines: list[str] = []
    if (node := node_of(function)) is not None and isinstance(function, FunctionType):
        source = linecache.getlines(inspect.unwrap(function).__code__.co_filename)[node.lineno - 1 : node.end_lineno]
        lines = [line.partition("#")[2] for line in source if "#" in line]
    texts = (
        getattr(function, "__doc__", None) if node else None,
        "".join(lines),
        None if owner is object else owner.__doc__,
    )
    return "\n".join(text for text in texts if isinstance(text, str))
