"""Tell an edit inside functions from any other, and follow a line through such an edit."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from devtypes._project.files import digest

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_WORDS_THAT_CHOOSE = re.compile(rb"set_default_\w+|get_default_device|torch\.device\(.*\):")
"""Code that merely mentions a default device turns a scenario on, whether it runs or not."""


class Function(NamedTuple):
    """An outermost function or method of a file, with its lines and a hash by which an edit to it is noticed."""

    name: str
    first: int
    """Its first line, which may be a decorator's."""
    last: int
    digest: str
    calls: list[str]
    """The names that it calls."""
    is_remembered: bool
    """Whether a decorator such as `functools.cache` keeps its results, so that its later callers do not run it."""


@dataclass(frozen=True)
class Outline:
    """A Python file, as its functions and a hash of all that lies outside their bodies."""

    digest: str
    frame: str
    functions: list[Function]

    @classmethod
    def of(cls, data: bytes) -> Self:
        """Return the outline of a file's content. A file that does not compile has no functions."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(data)
                compile(tree, "", "exec", dont_inherit=True)  # Only this refuses a stray `await` or `break`.
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            tree = ast.Module([], [])
        lines, functions = data.splitlines(keepends=True), list[Function]()
        frame = [*lines, *sorted(set(_WORDS_THAT_CHOOSE.findall(data)))]
        for node in _outermost_functions(tree):
            start, last = node.body[0].lineno - 1, node.end_lineno or node.lineno
            if lines[start][: node.body[0].col_offset].strip():
                continue  # Its body shares a line with its signature.
            frame[start:last] = [b""] * (last - start)
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            is_remembered = any(re.search("cache|memo|lazy", ast.unparse(part)) for part in node.decorator_list)
            body = digest(b"".join(lines[start:last]))
            functions.append(Function(node.name, first, last, body, _called_names(node), is_remembered))
        return cls(digest(data), digest(b"".join(frame)), functions)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        """Return an outline that has been written as JSON."""
        return cls(data["digest"], data["frame"], [Function(*function) for function in data["functions"]])

    def function_at(self, line: int) -> Function | None:
        """Return the function that holds a line."""
        return next((function for function in self.functions if function.first <= line <= function.last), None)


class Edits:
    """The functions that were edited between two versions of a project that differ only inside function bodies.

    Its methods take the old version's line numbers.
    """

    def __init__(self, old: Mapping[str, Outline], new: Mapping[str, Outline]) -> None:
        self._old = old
        self._pairs = {
            file: [
                pair
                for pair in zip(old[file].functions, new[file].functions, strict=True)
                if pair[0].digest != pair[1].digest
            ]
            for file in old
            if old[file].digest != new[file].digest
        }
        self.files = set(self._pairs)
        self.calls = {name for pairs in self._pairs.values() for pair in pairs for side in pair for name in side.calls}
        """The names that an edited function calls, or has called."""

    def touch(self, file: str, line: int) -> bool:
        """Return whether a line lies in an edited function."""
        return any(before.first <= line <= before.last for before, _ in self._pairs.get(file, ()))

    def moved(self, file: str, line: int) -> int:
        """Return the new number of a line that lies outside the edited functions."""
        above = [(before, after) for before, after in self._pairs.get(file, ()) if before.last < line]
        return line + above[-1][1].last - above[-1][0].last if above else line

    def is_remembered(self, file: str, line: int) -> bool:
        """Return whether a line lies in a function whose results are kept for later callers."""
        function = self._old[file].function_at(line) if file in self._old else None
        return function is not None and function.is_remembered


def _outermost_functions(node: ast.AST) -> Iterator[_Definition]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Definition):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _outermost_functions(child)


def _called_names(function: _Definition) -> list[str]:
    callees = (node.func for node in ast.walk(function) if isinstance(node, ast.Call))
    return sorted({str(getattr(callee, "attr", getattr(callee, "id", ""))) for callee in callees})
