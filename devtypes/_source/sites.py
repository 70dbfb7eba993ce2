"""A place in the source: one syntax node of one parsed file."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from devtypes._source import syntax
from devtypes._source.parsed import ParsedFile
from devtypes._source.syntax import Definition

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)


class BareLine(ast.AST):
    """Stands for a line whose syntax is not at hand, such as one of code that was compiled from a string."""

    def __init__(self, line: int) -> None:
        super().__init__()
        self.lineno = line


class Site(NamedTuple):
    """A place in the source: one syntax node, with the parsed file that holds it."""

    source: ParsedFile
    node: ast.AST

    @property
    def path(self) -> str:
        """Return the file's name."""
        return str(self.source.path)

    @property
    def line(self) -> int:
        """Return the number of the line on which the node begins."""
        return int(getattr(self.node, "lineno", 1))

    @property
    def has_syntax(self) -> bool:
        """Return whether the node is real. For code with no source only the line is known."""
        return type(self.node) is not BareLine

    def shares_line(self, other: "Site") -> bool:
        """Return whether both sites begin on one line of one file."""
        return self.source is other.source and self.line == other.line

    def on(self, node: ast.AST) -> "Site":
        """Return the place of another syntax node in the same file."""
        return Site(self.source, node)

    def ancestors(self) -> Iterator[ast.AST]:
        """Yield the nodes that contain this one, innermost first."""
        return reversed(self.source.ancestors(self.node))

    def nesting(self) -> list[ast.AST]:
        """Return the nodes from the innermost function, class or module down to this one."""
        nodes = [*self.source.ancestors(self.node), self.node]
        return nodes[max((depth for depth, node in enumerate(nodes[:-1]) if isinstance(node, _SCOPES)), default=0) :]

    @property
    def parent(self) -> ast.AST | None:
        """Return the node directly around this one."""
        return next(self.ancestors(), None)

    @property
    def statement(self) -> ast.stmt | None:
        """Return the innermost statement that is or holds the node. The body of a lambda has none."""
        return next((node for node in reversed(self.nesting()[1:]) if isinstance(node, ast.stmt)), None)

    @property
    def function(self) -> Definition | None:
        """Return the innermost `def` around the node."""
        return next((node for node in self.ancestors() if isinstance(node, Definition)), None)

    @property
    def scope(self) -> str:
        """Return the qualified name of the function or class around the node."""
        around = self.source.ancestors(self.node)
        return ".".join(node.name for node in around if isinstance(node, Definition | ast.ClassDef))

    @property
    def call(self) -> ast.Call | None:
        """Return the node if it is a call."""
        return self.node if isinstance(self.node, ast.Call) else None

    @property
    def callee(self) -> str:
        """Return the last name of what is called here, such as "zeros" or "cuda"."""
        return syntax.callee_name(self.node)

    def keyword(self, name: str | None) -> ast.expr | None:
        """Return the value of a keyword argument of the call here. The name None asks for a `**` argument."""
        return syntax.keyword(self.node, name)

    def text(self, node: ast.AST | None = None) -> str:
        """Return the source text of this node, or of another `node` of the same file, on one line."""
        node = node or self.node
        if isinstance(node, BareLine):
            return ""
        if isinstance(node, ast.arg):
            return node.arg
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            return node.name
        if isinstance(node, ast.expr | ast.stmt) and node.lineno == node.end_lineno:
            line = self.source.lines[node.lineno - 1].encode(errors="replace")
            return line[node.col_offset : node.end_col_offset].decode(errors="replace")
        return " ".join(ast.unparse(node).split())

    def span(self) -> tuple[int, int, int, int]:
        """Return the first line and column and the last ones, as a finding has them.

        Of a compound statement only the first line is covered.
        """
        node, source = self.node, self.source
        is_compound = isinstance(node, ast.stmt) and hasattr(node, "body")
        if is_compound or not isinstance(node, ast.expr | ast.stmt | ast.arg):
            text = source.lines[self.line - 1] if self.line <= len(source.lines) else ""
            return self.line, len(text) - len(text.lstrip()) + 1, self.line, len(text) + 1
        last_line, last_offset = syntax.end(node)
        return self.line, source.column(self.line, node.col_offset), last_line, source.column(last_line, last_offset)
