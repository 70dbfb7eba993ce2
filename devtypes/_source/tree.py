"""Parses a file, and finds its nodes by type or by what contains them."""

import ast
import warnings
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from devtypes._source.recording import Tracked, index

_END_LINE = attrgetter("end_lineno")
_IN_ORDER = frozenset({"body", "orelse", "elts"})
_LEAVES = frozenset({"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment"})
_CHILDREN: dict[type, tuple[str, ...]] = {ast.Constant: (), ast.Name: ()}
"""The fields of each type of node that can hold further nodes."""


class Tree(Tracked):
    """A file's syntax tree, with its path and its text."""

    def __init__(self, path: Path, text: str) -> None:
        super().__init__()
        self.path = path
        self._ancestors: dict[ast.AST, list[ast.AST]] = {}
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(self.text, str(path))

    @cached_property
    def lines(self) -> list[str]:
        """Return the file's lines, without their ends."""
        return self.text.split("\n")

    @index
    def nodes(self) -> Mapping[type, list[Any]]:
        """Return the file's nodes, grouped by type and in no order."""
        return _nodes_by_type(self.tree)

    def column(self, line: int, offset: int) -> int:
        """Turn `ast`'s byte offset into a character column, counted from 1."""
        return len(self.lines[line - 1].encode(errors="replace")[:offset].decode(errors="ignore")) + 1

    def ancestors(self, node: ast.AST) -> list[ast.AST]:
        """Return the nodes that contain `node`, outermost first."""
        if node not in self._ancestors:
            self._ancestors[node] = self._search(node)
        return self._ancestors[node][:]

    def _search(self, node: ast.AST) -> list[ast.AST]:
        line = getattr(node, "lineno", 0)
        pending: list[tuple[ast.AST, list[ast.AST]]] = [(self.tree, [])]
        while pending:
            current, path = pending.pop()
            if current is node:
                return path
            if (getattr(current, "end_lineno", None) or line) >= line:
                inner = [*path, current]
                pending += [(child, inner) for child in _children_at(current, line)]
        return []


def _children_at(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """Yield the children that begin at or before `line`, less most of those that end before it."""
    for name, field in ast.iter_fields(node):
        children = field if type(field) is list else [field]
        is_sorted = name in _IN_ORDER
        for position in range(bisect_left(children, line, key=_END_LINE) if is_sorted else 0, len(children)):
            if isinstance(child := children[position], ast.AST) and _first_line(child, line) <= line:
                yield child
            elif is_sorted:
                break


def _first_line(node: ast.AST, default: int) -> int:
    decorators = getattr(node, "decorator_list", None)
    return int(getattr(decorators[0] if decorators else node, "lineno", default))


def _nodes_by_type(tree: ast.AST) -> dict[type, list[Any]]:
    """Return a tree's nodes by type, without docstrings. This takes a third of the time of `ast.walk`."""
    found: dict[type, list[Any]] = defaultdict(list)
    pending: list[Any] = [tree]
    for node in pending:
        kind = type(node)
        if kind is ast.Expr and type(node.value) is ast.Constant:
            continue
        found[kind].append(node)
        if (fields := _CHILDREN.get(kind)) is None:
            fields = _CHILDREN[kind] = tuple(name for name in getattr(kind, "_fields", ()) if name not in _LEAVES)
        for name in fields:
            if type(child := getattr(node, name)) is list:
                pending += child
            elif child is not None:
                pending.append(child)
    return found
