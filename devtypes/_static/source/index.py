"""A parsed file, and what is looked up in it. Every answer comes from the tree, so comments have no say."""

import ast
import warnings
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from devtypes._static.source import heuristics

_LINE = attrgetter("lineno")
_LEAVES = frozenset({"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment"})
_CHILDREN: dict[type, tuple[str, ...]] = {ast.Constant: (), ast.Name: ()}
"""The fields of each type of node that can hold further nodes."""

Definition = ast.FunctionDef | ast.AsyncFunctionDef


class Source:
    """One parsed file."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(self.text, str(path))
        self.mentions_devtypes = self.mentions("devtypes")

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
    def nodes(self) -> Mapping[type, list[Any]]:
        """The nodes of each type, in no order."""
        return _nodes_by_type(self.tree)

    @cached_property
    def names(self) -> frozenset[str]:
        """Every identifier, with the parts of imported names."""
        nodes = self.nodes
        dotted = [node.name for node in nodes[ast.alias]] + [node.module or "" for node in nodes[ast.ImportFrom]]
        return frozenset(".".join(dotted).split(".")).union(
            [node.id for node in nodes[ast.Name]],
            [node.attr for node in nodes[ast.Attribute]],
            [node.arg or "" for node in nodes[ast.arg] + nodes[ast.keyword]],
        )

    def mentions(self, *names: str) -> bool:
        """Whether the code has one of these identifiers. The text is searched first only to spare the index."""
        return any(name in self.text and name in self.names for name in names)

    def assigns(self, name: str) -> bool:
        return any(node.id == name and type(node.ctx) is ast.Store for node in self.nodes[ast.Name])

    @cached_property
    def strings(self) -> list[ast.Constant]:
        return [node for node in self.nodes[ast.Constant] if type(node.value) is str]

    @cached_property
    def _calls(self) -> list[ast.Call]:
        return sorted(self.nodes[ast.Call], key=_LINE)

    def calls_in(self, node: ast.stmt | ast.expr) -> list[ast.Call]:
        """The calls that begin on the lines of `node`."""
        start = bisect_left(self._calls, node.lineno, key=_LINE)
        return self._calls[start : bisect_right(self._calls, node.end_lineno or 0, start, key=_LINE)]

    @cached_property
    def deciding_lines(self) -> list[int]:
        """The lines that may put a tensor on a device of their own choosing."""
        deciding: set[ast.AST] = {node for node in self.strings if str(node.value).startswith(("cuda", "cpu"))}
        settled: set[ast.AST] = set()
        by_name = defaultdict(list)
        for call in self.nodes[ast.Call]:
            by_name[last_name(call.func)].append(call)
        for name, calls in by_name.items():
            if heuristics.names_placing(name):
                deciding.update(calls)
            elif heuristics.names_factory(name):
                deciding.update(call for call in calls if all(k.arg not in (None, "device") for k in call.keywords))
            elif heuristics.names_registration(name):
                settled.update(inner for call in calls for inner in self.calls_in(call))
        return sorted(map(_LINE, deciding - settled))

    @cached_property
    def attribute_stores(self) -> Counter[str]:
        """How often each attribute name is assigned to, on any object."""
        return Counter(node.attr for node in self.nodes[ast.Attribute] if type(node.ctx) is ast.Store)

    @cached_property
    def collating_methods(self) -> frozenset[str]:
        """The methods that are given to a loader to make its batches."""
        if not self.mentions("collate_fn"):
            return frozenset()
        given = [node.value for node in self.nodes[ast.keyword] if node.arg == "collate_fn"]
        given += [node.value for node in self.nodes[ast.Assign] if last_name(node.targets[0]).endswith("collate_fn")]
        return frozenset(node.attr for node in given if type(node) is ast.Attribute and last_name(node.value) == "self")

    @cached_property
    def rebound_globals(self) -> frozenset[str]:
        """The names in `global` statements, whose value depends on what has been called."""
        statements = self.nodes[ast.Global] if "global" in self.text else []
        return frozenset(name for statement in statements for name in statement.names)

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
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, (ast.AnnAssign, ast.AugAssign)):
        targets = [statement.target]
    else:
        name = getattr(statement, "name", None)  # a `type` statement
        targets = [name] if isinstance(name, ast.Name) else []
    parts = [part for target in targets for part in getattr(target, "elts", [target])]
    return [part.id for part in parts if isinstance(part, ast.Name)]


def _nodes_by_type(tree: ast.AST) -> dict[type, list[Any]]:
    """Docstrings are left out. This takes a third of the time of `ast.walk`."""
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


def last_name(node: ast.AST | None) -> str:
    """`c` for both `c` and `a.b.c`; empty for any other expression."""
    return node.attr if type(node) is ast.Attribute else node.id if type(node) is ast.Name else ""


def without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    return body[1:] if body and type(body[0]) is ast.Expr and type(body[0].value) is ast.Constant else body
