"""A parsed file, and what is looked up in it."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_ATTRIBUTE_STORE = re.compile(r"\.(\w+)\s*[-+*/|]?=(?!=)")
_COLLATE = re.compile(r"collate_fn\s*=\s*self\.(\w+)")
_GLOBAL = re.compile(r"^\s+global\s+([\w, ]+)", re.MULTILINE)
Definition = ast.FunctionDef | ast.AsyncFunctionDef


class Source:
    """One parsed file."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.deciding_lines: list[int] | None = None
        """The lines that choose a device; see `inlining`."""
        self.mentions_devtypes = "devtypes" in text
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(self.text, str(path))

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def binders(self) -> dict[str, list[ast.stmt]]:
        """The top-level statements that bind each name; star imports are under "*"."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in top_level(self.tree.body):
            for name in _bound_names(statement):
                found.setdefault(name, []).append(statement)
        return found

    @cached_property
    def attribute_stores(self) -> Counter[str]:
        """How often each attribute name is assigned to, on any object."""
        return Counter(_ATTRIBUTE_STORE.findall(self.text))

    @cached_property
    def attribute_changes(self) -> list[ast.AST]:
        """The assignments, loops, bare expressions and calls of `setattr`, any of which may change an attribute."""
        return [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Assign | ast.For | ast.Expr)
            or (isinstance(node, ast.Call) and getattr(node.func, "id", "") == "setattr")
        ]

    @cached_property
    def collating_methods(self) -> frozenset[str]:
        """The methods that are given to a loader to make its batches."""
        return frozenset(_COLLATE.findall(self.text))

    @cached_property
    def rebound_globals(self) -> frozenset[str]:
        """The names in `global` statements, whose value depends on what has been called."""
        if "global " not in self.text:
            return frozenset()
        return frozenset(name.strip() for names in _GLOBAL.findall(self.text) for name in names.split(","))

    def column(self, line: int, offset: int) -> int:
        """Turn `ast`'s byte offset into a character column, counted from 1."""
        return len(self.lines[line - 1].encode(errors="replace")[:offset].decode(errors="ignore")) + 1

    def ancestors(self, node: ast.AST) -> list[ast.AST]:
        """The nodes that contain `node`, outermost first."""
        line = getattr(node, "lineno", 0)
        pending: list[tuple[ast.AST, list[ast.AST]]] = [(self.tree, [])]
        while pending:
            current, path = pending.pop()
            if current is node:
                return path
            if (getattr(current, "end_lineno", None) or line) >= line:
                inner = [*path, current]
                children = ast.iter_child_nodes(current)
                pending += [(child, inner) for child in children if _first_line(child, line) <= line]
        return []


class Site(NamedTuple):
    """A node in a file."""

    source: Source
    node: ast.AST

    @property
    def line(self) -> int:
        return int(getattr(self.node, "lineno", 1))


def _first_line(node: ast.AST, default: int) -> int:
    decorators = getattr(node, "decorator_list", None)
    return int(getattr(decorators[0] if decorators else node, "lineno", default))


def top_level(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of `body`, looking inside `if`, `try` and `with`."""
    for statement in body:
        if isinstance(statement, ast.If):
            yield from top_level(statement.body + statement.orelse)
        elif isinstance(statement, ast.Try):
            handled = [inner for handler in statement.handlers for inner in handler.body]
            yield from top_level(statement.body + statement.orelse + handled + statement.finalbody)
        elif isinstance(statement, ast.With):
            yield from top_level(statement.body)
        else:
            yield statement


def _bound_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, Definition | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        targets = [statement.target]
    else:
        name = getattr(statement, "name", None)  # a `type` statement
        targets = [name] if isinstance(name, ast.Name) else []
    parts = [part for target in targets for part in getattr(target, "elts", [target])]
    return [part.id for part in parts if isinstance(part, ast.Name)]
