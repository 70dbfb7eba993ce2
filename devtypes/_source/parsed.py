"""A parsed file, with indexes of the names that it uses and binds."""

import ast
import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from operator import attrgetter

from devtypes._source.definitions import Definitions
from devtypes._source.recording import index, local, question
from devtypes._source.syntax import last_name

_LINE = attrgetter("lineno")
_NAMED_BINDERS = (ast.MatchAs, ast.MatchStar, ast.ExceptHandler, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
"""The nodes that bind the variable in their field `name`."""


class ParsedFile(Definitions):
    """One parsed Python file, with lookups of the names that it uses, binds and calls.

    Every answer comes from the tree, so comments have no say. `recording` explains the decorators.
    """

    @index
    def names(self) -> frozenset[str]:
        """Return every identifier in the file, with the parts of imported names."""
        nodes = self.nodes
        dotted = [node.name for node in nodes[ast.alias]] + [node.module or "" for node in nodes[ast.ImportFrom]]
        return frozenset(".".join(dotted).split(".")).union(
            [node.id for node in nodes[ast.Name]],
            [node.attr for node in nodes[ast.Attribute]],
            [node.arg or "" for node in nodes[ast.arg] + nodes[ast.keyword]],
        )

    @question
    def mentions(self, *names: str) -> bool:
        """Return whether the code has one of these identifiers. The text is searched first only to spare the index."""
        return any(name in self.text and name in self.names for name in names)

    @question
    def assigns(self, name: str) -> bool:
        """Return whether any code assigns to a variable of this name. An import or a definition does not count."""
        return any(type(node) is ast.Name and type(node.ctx) is ast.Store for node in self.bindings(name))

    @local
    def bindings(self, name: str, first: int = 1, last: int = sys.maxsize) -> list[ast.AST]:
        """Return the nodes from line `first` to `last` that bind or delete a variable, in order, without parameters."""
        nodes = self._bindings.get(name, [])
        return nodes[bisect_left(nodes, first, key=_LINE) : bisect_right(nodes, last, key=_LINE)]

    @index
    def _bindings(self) -> dict[str, list[ast.AST]]:
        nodes = self.nodes
        pairs = [(node.id, node) for node in nodes[ast.Name] if type(node.ctx) is not ast.Load]
        pairs += [(node.name, node) for kind in _NAMED_BINDERS for node in nodes[kind] if node.name]
        pairs += [(node.rest, node) for node in nodes[ast.MatchMapping] if node.rest]
        pairs += [(node.asname or node.name.partition(".")[0], node) for node in nodes[ast.alias]]
        found: dict[str, list[ast.AST]] = {}
        for name, node in sorted(pairs, key=lambda pair: (pair[1].lineno, pair[1].col_offset)):
            found.setdefault(name, []).append(node)
        return found

    @local
    def mentions_of(self, name: str) -> list[ast.Name | ast.Attribute]:
        """Return the variables and attributes of this name, in no order."""
        return self._mentions.get(name, [])

    @index
    def _mentions(self) -> dict[str, list[ast.Name | ast.Attribute]]:
        found: dict[str, list[ast.Name | ast.Attribute]] = {}
        for node in self.nodes[ast.Name] + self.nodes[ast.Attribute]:
            found.setdefault(last_name(node), []).append(node)
        return found

    @index
    def _calls(self) -> list[ast.Call]:
        return sorted(self.nodes[ast.Call], key=_LINE)

    @local
    def calls_in(self, node: ast.stmt | ast.expr) -> list[ast.Call]:
        """Return the calls that begin on the lines of `node`."""
        first = bisect_left(self._calls, node.lineno, key=_LINE)
        return self._calls[first : bisect_right(self._calls, node.end_lineno or 0, first, key=_LINE)]

    @question
    def stores(self, attribute: str) -> int:
        """Return how often the file assigns to an attribute of this name, on any object."""
        return self.attribute_stores[attribute]

    @index
    def attribute_stores(self) -> Counter[str]:
        """Return how often each attribute name is assigned to, on any object."""
        return Counter(node.attr for node in self.nodes[ast.Attribute] if type(node.ctx) is ast.Store)
