"""Defines `Source`, a parsed file with the indexes that the analysis looks things up in.

Every answer comes from the tree, so comments have no effect.
"""

import ast
from bisect import bisect_left
from collections import defaultdict
from operator import attrgetter

from devtypes._rules import guesses
from devtypes._source import imports
from devtypes._source.parsed import ParsedFile
from devtypes._source.recording import index, local, question
from devtypes._source.syntax import last_name, top_level
from devtypes._static.source import api_names, registries

_LINE = attrgetter("lineno")


class Source(ParsedFile):
    """A parsed Python file, with the extra indexes that the static analysis needs.

    `_source/recording` explains the decorators on its methods.
    """

    @property
    def mentions_devtypes(self) -> bool:
        return self.mentions("devtypes")

    @index
    def knows_of_devices(self) -> bool:
        return any(map(api_names.mentions_gpu, (*self.names, *(str(node.value) for node in self.strings))))

    @index
    def unfetched_conversions(self) -> int:
        """Return how many calls of `.numpy()` in the file have no `.cpu()` before them."""
        calls = (call.func for call in self.nodes[ast.Call] if last_name(call.func) == "numpy")
        return sum(all(last_name(node) != "cpu" for node in ast.walk(callee)) for callee in calls)

    @index
    def imports_plotting_library(self) -> bool:
        return imports.uses_package(self, guesses.names_plotting_library.matches)

    @index
    def strings(self) -> list[ast.Constant]:
        return [node for node in self.nodes[ast.Constant] if type(node.value) is str]

    @local
    def is_called(self, node: ast.AST) -> bool:
        return node in self._callees

    @index
    def _callees(self) -> set[ast.AST]:
        return {call.func for call in self.nodes[ast.Call]}

    @local
    def is_branch_test(self, node: ast.AST) -> bool:
        """Return whether an expression is the whole test of an `if`."""
        return node in self._branch_tests

    @index
    def _branch_tests(self) -> set[ast.AST]:
        return {branch.test for branch in self.nodes[ast.If] + self.nodes[ast.IfExp]}

    @local
    def decides_within(self, node: ast.stmt | ast.expr) -> bool:
        """Return whether any line of `node` may choose a device itself; see `deciding_lines`."""
        position = bisect_left(self.deciding_lines, node.lineno)
        return position < len(self.deciding_lines) and self.deciding_lines[position] <= (node.end_lineno or 0)

    @index
    def deciding_lines(self) -> list[int]:
        """Return the sorted numbers of the lines that may put a tensor on a device of their own choosing."""
        deciding: set[ast.AST] = {node for node in self.strings if str(node.value).startswith(("cuda", "cpu"))}
        settled: set[ast.AST] = set()
        by_name = defaultdict(list)
        for call in self.nodes[ast.Call]:
            by_name[last_name(call.func)].append(call)
        for name, calls in by_name.items():
            if api_names.chooses_device(name):
                deciding.update(calls)
            elif api_names.is_factory(name):
                deciding.update(call for call in calls if all(k.arg not in (None, "device") for k in call.keywords))
            elif api_names.is_registration(name):
                settled.update(inner for call in calls for inner in self.calls_in(call))
        return sorted(map(_LINE, deciding - settled))

    @question
    def collates(self, method: str) -> bool:
        return method in self.collating_methods

    @index
    def collating_methods(self) -> frozenset[str]:
        """Return the names of the methods that the file passes to a DataLoader as its `collate_fn`."""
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
        """Return the names in the file's `global` statements, whose values depend on what has been called."""
        statements = self.nodes[ast.Global] if "global" in self.text else []
        return frozenset(name for statement in statements for name in statement.names)

    @question
    def registered(self, registry: str) -> list[tuple[str, str]]:
        """Return the key and the name of each class or function that the file registers in its global `registry`."""
        return registries.members([*top_level(self.tree.body)], self.binders, registry)

    @question
    def backend_of(self, function: str) -> str:
        """Return the name of the backend class that `function` picks for torch tensors, or ""
        if it picks no backend.
        """
        return self._backend_choosers.get(function, "")

    @index
    def _backend_choosers(self) -> dict[str, str]:
        return registries.backend_choosers([*top_level(self.tree.body)], self.binders)

    def read_calls(self, definition: ast.AST) -> None:
        """Record, for the cache, that the result depends on which calls a function or class makes, and on no more of
        it.

        Use this when it was searched with `calls_in` and `decides_within` alone.
        """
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
