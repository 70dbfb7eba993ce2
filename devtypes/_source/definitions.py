"""Indexes a file's top-level definitions, so that a reader can depend on one of them and not on the whole file."""

import ast
from functools import cached_property

from devtypes._source.recording import index, local, question
from devtypes._source.shapes import shape
from devtypes._source.syntax import Definition, last_name, top_level
from devtypes._source.tree import Tree


class Definitions(Tree):
    """A syntax tree that can be asked for its functions, classes and globals by name."""

    @index
    def binders(self) -> dict[str, list[ast.stmt]]:
        """Return the top-level statements that bind each name. Star imports are under "*"."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in top_level(self.tree.body):
            for name in _bound_names(statement):
                found.setdefault(name, []).append(statement)
        return found

    def bound(self, name: str) -> list[ast.stmt]:
        """Return the top-level statements that bind `name`. To look inside a function, call `read_body` too."""
        self.asked.add(("_outline_shape", name))
        return self._bound(name)

    @local
    def _bound(self, name: str) -> list[ast.stmt]:
        return self.binders.get(name, [])

    def qualified_name(self, definition: ast.AST) -> str:
        """Return the dotted name of a function or class, or "" if it lies inside a function."""
        return self._qualified.get(definition, "")

    def read_body(self, function: ast.AST) -> None:
        """Record that the reader depends on a function's body. A nested one was read with the code around it."""
        if (name := self._qualified.get(function)) is not None:
            self.asked.add(("_body_shape", name))

    def around(self, name: str) -> list[ast.AST]:
        """Return the nodes that contain an attribute `name`, or a call of a function of that name."""
        self.asked.add(("_uses_shape", name))
        return list(dict.fromkeys(node for path in self._uses(name) for node in path))

    @local
    def attributes(self, name: str, within: ast.AST) -> list[ast.Attribute]:
        """Return the attributes of this name inside a node that the caller has already read."""
        found = (node for node in self._by_name.get(name, ()) if type(node) is ast.Attribute)
        return [node for node in found if within in self.ancestors(node)]

    @local
    def _uses(self, name: str) -> list[list[ast.AST]]:
        return [self.ancestors(node) for node in self._by_name.get(name, ())]

    @index
    def _by_name(self) -> dict[str, list[ast.AST]]:
        found: dict[str, list[ast.AST]] = {}
        for node in self.nodes[ast.Attribute] + [c.func for c in self.nodes[ast.Call] if type(c.func) is ast.Name]:
            found.setdefault(last_name(node), []).append(node)
        return found

    @cached_property
    def _definitions(self) -> dict[str, list[Definition | ast.ClassDef]]:
        """Return the functions and classes that lie in no function, by qualified name."""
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
    def _uses_shape(self, name: str) -> object:
        # The first node of a path that is no module or class is a whole function, or a statement outside any.
        holders = {next((n for n in path[1:] if type(n) is not ast.ClassDef), path[-1]) for path in self._uses(name)}
        return sorted((self._qualified.get(holder, ""), shape([holder])) for holder in holders)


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
