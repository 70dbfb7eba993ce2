"""The syntax at an instruction of the running program."""

import ast
import functools
import itertools
import linecache
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import CodeType

from devtypes._diagnostics.finding import Related
from devtypes._runtime.tracking import frames
from devtypes._source.edits import Edit

Function = ast.FunctionDef | ast.AsyncFunctionDef
_LONGEST_QUOTE = 60


class _File:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            self.tree = ast.Module([], [])  # It has been edited since it was imported.
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self.functions = [each for each in self.parents if isinstance(each, Function)]


_parsed = functools.lru_cache(maxsize=64)(_File)


@dataclass(frozen=True)
class Site:
    """A node of a file. Code with no source at hand has a line and no node."""

    path: str
    line: int
    file: _File
    node: ast.expr | ast.stmt | None

    @classmethod
    def at(cls, line: frames.Line) -> "Site":
        code, offset = line
        file = _parsed("".join(linecache.getlines(code.co_filename)))
        first, last, start, end = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
        node = None
        if first is not None and last is not None and start is not None and end is not None:
            node = _innermost(file.tree, (first, start), (last, end))
        return cls(frames.file_of(code), node.lineno if node else frames.number_of(line), file, node)

    @classmethod
    def of_function(cls, code: CodeType) -> "Site":
        file = _parsed("".join(linecache.getlines(code.co_filename)))
        functions = (each for each in file.functions if each.name == code.co_name)
        node = min((each for each in functions if each.lineno >= code.co_firstlineno), key=_end, default=None)
        return cls(frames.file_of(code), code.co_firstlineno, file, node)

    def on(self, node: ast.expr | ast.stmt) -> "Site":
        return replace(self, line=node.lineno, node=node)

    def ancestors(self) -> Iterator[ast.AST]:
        node: ast.AST | None = self.node
        while node is not None and (node := self.file.parents.get(node)) is not None:
            yield node

    @property
    def statement(self) -> ast.stmt | None:
        return next((each for each in (self.node, *self.ancestors()) if isinstance(each, ast.stmt)), None)

    @property
    def function(self) -> Function | None:
        return next((each for each in self.ancestors() if isinstance(each, Function)), None)

    @property
    def scope(self) -> str:
        return ".".join([each.name for each in self.ancestors() if isinstance(each, Function | ast.ClassDef)][::-1])

    @property
    def call(self) -> ast.Call | None:
        return self.node if isinstance(self.node, ast.Call) else None

    @property
    def callee(self) -> str:
        """The last name of what is called here, such as "zeros" or "cuda"."""
        return last_name(self.call.func) if self.call else ""

    def keyword(self, name: str | None) -> ast.expr | None:
        return next((each.value for each in self.call.keywords if each.arg == name), None) if self.call else None

    def text(self, node: ast.AST | None = None) -> str:
        node = node or self.node
        return ast.unparse(node) if node else ""

    def quoted(self, otherwise: str = "the tensor") -> str:
        text = self.text() if isinstance(self.node, ast.expr) else ""
        return f'"{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."}"' if text else otherwise

    def span(self) -> tuple[int, int, int, int]:
        """As a finding gives it. Of a compound statement, only the first line."""
        node, lines = self.node, self.file.lines
        if node is None or hasattr(node, "body"):
            text = lines[self.line - 1] if self.line <= len(lines) else ""
            return self.line, len(text) - len(text.lstrip()) + 1, self.line, len(text) + 1
        last, end = _end(node)
        return node.lineno, self._column(node.lineno, node.col_offset), last, self._column(last, end)

    def note(self, message: str) -> Related:
        return Related(self.path, self.line, message)

    def _column(self, line: int, offset: int) -> int:
        return len(self.file.lines[line - 1].encode()[:offset].decode()) + 1


@functools.lru_cache(maxsize=1024)
def spells_gpu(line: frames.Line) -> bool:
    """Whether the call at a line spells a GPU out, as against taking one from a variable. With no source, it may."""
    site = Site.at(line)
    if site.call is None:
        return True
    given = [*site.call.args, *(each.value for each in site.call.keywords)]
    return site.callee == "cuda" or site.callee.endswith("Tensor") or any("cuda" in site.text(each) for each in given)


def last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def parameters(function: Function | None) -> list[str]:
    given = function.args if function else None
    return [each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs)] if given else []


def replacing(node: ast.expr | ast.stmt, text: str) -> Edit:
    return Edit(node.lineno, node.col_offset, *_end(node), text)


def before(node: ast.expr | ast.stmt, text: str) -> Edit:
    return Edit(node.lineno, node.col_offset, node.lineno, node.col_offset, text)


def after(node: ast.expr | ast.stmt | ast.keyword, text: str) -> Edit:
    return Edit(*_end(node), *_end(node), text)


def with_keyword(site: Site, call: ast.Call, text: str) -> Edit:
    """Add a last argument, beyond any brackets around the one before it."""
    last, end = _end(call)
    given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    head = site.file.lines[last - 1].encode()[: end - 1].rstrip()
    if given and not head.strip():  # The closing bracket has a line to itself.
        return after(max(given, key=_end), f", {text}")
    separator = "" if not given else " " if head.endswith(b",") else ", "
    return Edit(last, len(head), last, len(head), separator + text)


def _end(node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def _innermost(tree: ast.AST, start: tuple[int, int], end: tuple[int, int]) -> ast.expr | ast.stmt | None:
    """The smallest node around a span. That of a method call on a later line starts at the method's name."""
    found: ast.expr | ast.stmt | None = None
    pending = deque(ast.iter_child_nodes(tree))
    while pending:
        node = pending.popleft()
        if not isinstance(node, ast.expr | ast.stmt):
            pending += ast.iter_child_nodes(node)
        elif (node.lineno, node.col_offset) <= start and end <= _end(node):
            # Before Python 3.12, each part of an f-string has the span of the whole.
            is_within = found is None or ((found.lineno, found.col_offset) <= (node.lineno, node.col_offset))
            found = node if is_within else found
            pending += ast.iter_child_nodes(node)
    return found
