"""The syntax of the project's functions."""

import inspect
import linecache
from types import CodeType, FunctionType

from devtypes._source.instructions import file_of, functions_in
from devtypes._source.syntax import Definition

_indexes: dict[str, dict[int, Definition]] = {}


def is_projects(kind: type) -> bool:
    return kind is not object and kind.__module__.partition(".")[0] != "torch"


def node_of(function: object) -> Definition | None:
    function = inspect.unwrap(function) if isinstance(function, FunctionType) else None
    if not isinstance(function, FunctionType):
        return None
    code = function.__code__
    return _functions(code).get(code.co_firstlineno)


def _functions(code: CodeType) -> dict[int, Definition]:
    """By their first lines."""
    if (file := code.co_filename) not in _indexes:
        found = functions_in(file_of(code))
        _indexes[file] = {min(each.lineno for each in (node, *node.decorator_list)): node for node in found}
    return _indexes[file]


def methods_of(kind: type) -> list[Definition]:
    members = (member for each in kind.__mro__ if is_projects(each) for member in vars(each).values())
    return [node for member in members if (node := node_of(getattr(member, "fget", member))) is not None]


def prose_of(function: object, owner: type) -> str:
    """The docstrings and comments that may describe a function's parameters."""
    lines: list[str] = []
    if (node := node_of(function)) is not None and isinstance(function, FunctionType):
        source = linecache.getlines(inspect.unwrap(function).__code__.co_filename)[node.lineno - 1 : node.end_lineno]
        lines = [line.partition("#")[2] for line in source if "#" in line]
    texts = (getattr(function, "__doc__", None) if node else None, "".join(lines), owner.__doc__)
    return "\n".join(each for each in texts if isinstance(each, str))
