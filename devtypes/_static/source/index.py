"""A parsed file, and what is looked up in it. Every answer comes from the tree, so comments have no say."""

import ast
import sys
import warnings
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from devtypes._static.source import heuristics, registries
from devtypes._static.source.shapes import shape
from devtypes._static.source.tracking import Tracked, index, local, question

_LINE = attrgetter("lineno")
_END_LINE = attrgetter("end_lineno")
_IN_ORDER = frozenset({"body", "orelse", "elts"})
_LEAVES = frozenset({"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment"})
_CHILDREN: dict[type, tuple[str, ...]] = {ast.Constant: (), ast.Name: ()}
"""The fields of each type of node that can hold further nodes."""

Definition = ast.FunctionDef | ast.AsyncFunctionDef


class Source(Tracked):
    """One parsed file. Whatever it tells of the code is an `index`, a `question` or `local`; see `tracking`."""

    def __init__(self, path: Path, text: str) -> None:
        super().__init__()
        self.path = path
        self._ancestors: dict[ast.AST, list[ast.AST]] = {}
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(self.text, str(path))

    @property
    def mentions_devtypes(self) -> bool:
        return self.mentions("devtypes")

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @index
    def binders(self) -> dict[str, list[ast.stmt]]:
        """The top-level statements that bind each name; star imports are under "*"."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in top_level(self.tree.body):
            for name in _bound_names(statement):
                found.setdefault(name, []).append(statement)
        return found

    @index
    def nodes(self) -> Mapping[type, list[Any]]:
        """The nodes of each type, in no order."""
        return _nodes_by_type(self.tree)

    @index
    def names(self) -> frozenset[str]:
        """Every identifier, with the parts of imported names."""
        nodes = self.nodes
        dotted = [node.name for node in nodes[ast.alias]] + [node.module or "" for node in nodes[ast.ImportFrom]]
        return frozenset(".".join(dotted).split(".")).union(
            [node.id for node in nodes[ast.Name]],
            [node.attr for node in nodes[ast.Attribute]],
            [node.arg or "" for node in nodes[ast.arg] + nodes[ast.keyword]],
        )

    @question
    def mentions(self, *names: str) -> bool:
        """Whether the code has one of these identifiers. The text is searched first only to spare the index."""
        return any(name in self.text and name in self.names for name in names)

    @question
    def assigns(self, name: str) -> bool:
        return any(type(node.ctx) is ast.Store for node in self.bindings(name))

    @local
    def bindings(self, name: str, first: int = 1, last: int = sys.maxsize) -> list[ast.Name]:
        """The nodes that assign to a variable or delete it, on these lines of code that the caller has read."""
        nodes = self._bindings.get(name, [])
        return nodes[bisect_left(nodes, first, key=_LINE) : bisect_right(nodes, last, key=_LINE)]

    @index
    def _bindings(self) -> dict[str, list[ast.Name]]:
        found: dict[str, list[ast.Name]] = {}
        for node in sorted((node for node in self.nodes[ast.Name] if type(node.ctx) is not ast.Load), key=_LINE):
            found.setdefault(node.id, []).append(node)
        return found

    @index
    def strings(self) -> list[ast.Constant]:
        return [node for node in self.nodes[ast.Constant] if type(node.value) is str]

    @index
    def _calls(self) -> list[ast.Call]:
        return sorted(self.nodes[ast.Call], key=_LINE)

    @local
    def calls_in(self, node: ast.stmt | ast.expr) -> list[ast.Call]:
        """The calls that begin on the lines of `node`."""
        start = bisect_left(self._calls, node.lineno, key=_LINE)
        return self._calls[start : bisect_right(self._calls, node.end_lineno or 0, start, key=_LINE)]

    @local
    def is_called(self, node: ast.AST) -> bool:
        return node in self._callees

    @index
    def _callees(self) -> set[ast.AST]:
        return {call.func for call in self.nodes[ast.Call]}

    @local
    def decides_within(self, node: ast.stmt | ast.expr) -> bool:
        """Whether one of the lines of `node` is a deciding one."""
        position = bisect_left(self.deciding_lines, node.lineno)
        return position < len(self.deciding_lines) and self.deciding_lines[position] <= (node.end_lineno or 0)

    @index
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

    @question
    def stores(self, attribute: str) -> int:
        return self.attribute_stores[attribute]

    @index
    def attribute_stores(self) -> Counter[str]:
        """How often each attribute name is assigned to, on any object."""
        return Counter(node.attr for node in self.nodes[ast.Attribute] if type(node.ctx) is ast.Store)

    @question
    def collates(self, method: str) -> bool:
        return method in self.collating_methods

    @index
    def collating_methods(self) -> frozenset[str]:
        """The methods that are given to a loader to make its batches."""
        if not self.mentions("collate_fn"):
            return frozenset()
        given = [node.value for node in self.nodes[ast.keyword] if node.arg == "collate_fn"]
        given += [node.value for node in self.nodes[ast.Assign] if last_name(node.targets[0]).endswith("collate_fn")]
        return frozenset(node.attr for node in given if type(node) is ast.Attribute and last_name(node.value) == "self")

    @question
    def is_rebound(self, name: str) -> bool:
        return name in self.rebound_globals

    @index
    def rebound_globals(self) -> frozenset[str]:
        """The names in `global` statements, whose value depends on what has been called."""
        statements = self.nodes[ast.Global] if "global" in self.text else []
        return frozenset(name for statement in statements for name in statement.names)

    @question
    def registered(self, registry: str) -> list[tuple[str, str]]:
        """The key and the name of each definition that the file enters in one of its globals."""
        return registries.members([*top_level(self.tree.body)], self.binders, registry)

    @question
    def backend_of(self, function: str) -> str:
        """The class that `function` picks for tensors, if it chooses a backend."""
        return self._backend_choosers.get(function, "")

    @index
    def _backend_choosers(self) -> dict[str, str]:
        return registries.backend_choosers([*top_level(self.tree.body)], self.binders)

    def qualified_name(self, definition: ast.AST) -> str:
        """Empty for one that lies inside a function."""
        return self._qualified.get(definition, "")

    def bound(self, name: str) -> list[ast.stmt]:
        """The top-level statements that bind `name`. The bodies of their functions need `read_body`."""
        self.asked.add(("_outline_shape", name))
        return self._bound(name)

    @local
    def _bound(self, name: str) -> list[ast.stmt]:
        return self.binders.get(name, [])

    def read_body(self, function: ast.AST) -> None:
        """Record that a function runs. One that is nested was read with the code around it."""
        if (name := self._qualified.get(function)) is not None:
            self.asked.add(("_body_shape", name))

    def read_calls(self, definition: ast.AST) -> None:
        """Record that a function or a class was searched with `calls_in` and `decides_within` alone."""
        if (name := self._qualified.get(definition)) is not None:
            self.asked.add(("_calls_shape", name))

    def around(self, name: str) -> list[ast.AST]:
        """The nodes that contain an attribute `name`, or a call of a function of that name."""
        self.asked.add(("_uses_shape", name))
        return list(dict.fromkeys(node for path in self._uses(name) for node in path))

    @local
    def _uses(self, name: str) -> list[list[ast.AST]]:
        return [self.ancestors(node) for node in self._by_name.get(name, ())]

    @local
    def attributes(self, name: str, within: ast.AST) -> list[ast.Attribute]:
        """The attributes of this name inside code that the caller has read."""
        found = (node for node in self._by_name.get(name, ()) if type(node) is ast.Attribute)
        return [node for node in found if within in self.ancestors(node)]

    @index
    def _by_name(self) -> dict[str, list[ast.AST]]:
        found: dict[str, list[ast.AST]] = {}
        for node in self.nodes[ast.Attribute] + [c.func for c in self.nodes[ast.Call] if type(c.func) is ast.Name]:
            found.setdefault(last_name(node), []).append(node)
        return found

    @cached_property
    def _definitions(self) -> dict[str, list[Definition | ast.ClassDef]]:
        """The functions and classes that lie in no function, by qualified name."""
        found: dict[str, list[Definition | ast.ClassDef]] = {}
        pending = [("", self.tree.body)]
        for prefix, body in pending:
            for node in top_level(body):
                if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                    found.setdefault(prefix + node.name, []).append(node)
                    if type(node) is ast.ClassDef:
                        pending.append((f"{prefix}{node.name}.", node.body))
        return found

    @cached_property
    def _qualified(self) -> dict[ast.AST, str]:
        return {node: name for name, nodes in self._definitions.items() for node in nodes}

    @cached_property
    def _functions(self) -> set[ast.AST]:
        return {node for node in self._qualified if type(node) is not ast.ClassDef}

    @question
    def _outline_shape(self, name: str) -> str:
        return shape(self._bound(name), self._functions)

    @question
    def _body_shape(self, name: str) -> str:
        return shape(self._definitions.get(name, ()))

    @question
    def _calls_shape(self, name: str) -> object:
        nodes = self._definitions.get(name, [])
        parts: list[ast.stmt] = [
            part for node in nodes for part in (node.body if type(node) is ast.ClassDef else [node])
        ]
        callees = [[call.func for call in self.calls_in(part)] for part in parts]
        named = [
            sorted({(last_name(getattr(f, "value", None)) == "self", type(f) is ast.Name, last_name(f)) for f in some})
            for some in callees
        ]
        return [*map(self.decides_within, nodes)], named

    @question
    def _uses_shape(self, name: str) -> object:
        # The first node of a path that is no module or class is a whole function, or a statement outside any.
        holders = {next((n for n in path[1:] if type(n) is not ast.ClassDef), path[-1]) for path in self._uses(name)}
        return sorted((self._qualified.get(holder, ""), shape([holder])) for holder in holders)

    def column(self, line: int, offset: int) -> int:
        """Turn `ast`'s byte offset into a character column, counted from 1."""
        return len(self.lines[line - 1].encode(errors="replace")[:offset].decode(errors="ignore")) + 1

    def ancestors(self, node: ast.AST) -> list[ast.AST]:
        """The nodes that contain `node`, outermost first."""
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


class Site(NamedTuple):
    """A node in a file."""

    source: Source
    node: ast.AST

    @property
    def line(self) -> int:
        return int(getattr(self.node, "lineno", 1))

    def shares_line(self, other: "Site") -> bool:
        return self.source is other.source and self.line == other.line


def _children_at(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """The children that begin at or before `line`, less most of those that end before it."""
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
