"""A parsed file, and what is looked up in it. Every answer comes from the tree, so comments have no say."""

import ast
import sys
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from operator import attrgetter
from typing import NamedTuple

from devtypes._static.source import heuristics, registries
from devtypes._static.source.definitions import Definitions
from devtypes._static.source.tracking import index, local, question
from devtypes._static.source.tree import Definition, last_name, top_level, without_docstring

__all__ = ["Definition", "Site", "Source", "last_name", "top_level", "without_docstring"]

_LINE = attrgetter("lineno")


class Source(Definitions):
    """One parsed file. Whatever it tells of the code is an `index`, a `question` or `local`; see `tracking`."""

    @property
    def mentions_devtypes(self) -> bool:
        return self.mentions("devtypes")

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

    @index
    def knows_of_devices(self) -> bool:
        return any(map(heuristics.concerns_gpu, (*self.names, *(str(node.value) for node in self.strings))))

    @index
    def unfetched_conversions(self) -> int:
        """How many calls of `.numpy()` have no `.cpu()` before them."""
        calls = (call.func for call in self.nodes[ast.Call] if last_name(call.func) == "numpy")
        return sum(all(last_name(node) != "cpu" for node in ast.walk(callee)) for callee in calls)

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

    def read_calls(self, definition: ast.AST) -> None:
        """Record that a function or a class was searched with `calls_in` and `decides_within` alone."""
        if (name := self._qualified.get(definition)) is not None:
            self.asked.add(("_calls_shape", name))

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


class Site(NamedTuple):
    """A node in a file."""

    source: Source
    node: ast.AST

    @property
    def line(self) -> int:
        return int(getattr(self.node, "lineno", 1))

    def shares_line(self, other: "Site") -> bool:
        return self.source is other.source and self.line == other.line
