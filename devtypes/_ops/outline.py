"""An index of the statements in a stub. Each is parsed only when asked for, since a run needs few of them."""

import ast
import re
import tokenize
from functools import cached_property
from pathlib import Path

from devtypes._core.errors import AnnotationError

_STRINGS = r'"""(?s:.*?)"""' + r"|'''(?s:.*?)'''"
_HEAD = r"(?P<decorator>@)|(?:async +def|def|class|type) +(?P<defined>\w+)|(?P<word>\w+)"
_FIRST_INDENT = re.compile(r":[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*([ \t]+)\S")


def malformed(path: Path, line: int, problem: str) -> AnnotationError:
    error: AnnotationError = AnnotationError(f"{path}:{line}: {problem}")
    return error


class Statement:
    """The text of one statement, with its decorators."""

    def __init__(self, path: Path, source: str, start: int, indent: str) -> None:
        self.path = path
        self.source = source
        self.start = start
        self.end = len(source)
        self.indent = indent
        self.is_class = False

    @cached_property
    def node(self) -> ast.stmt:
        """The syntax tree, with the file's line numbers. That of a class has an empty body."""
        text = self.source[self.start : self.end]
        if self.is_class and (body := _FIRST_INDENT.search(text)):
            text = text[: body.start()] + ": ..."
        above = self.source.count("\n", 0, self.start)
        if self.indent:
            text, above = "if 1:\n" + text, above - 1
        try:
            node = ast.parse(text).body[0]
        except SyntaxError as error:
            raise malformed(self.path, above + (error.lineno or 1), error.msg) from None
        ast.increment_lineno(node, above)
        return node.body[0] if self.indent and isinstance(node, ast.If) else node

    @cached_property
    def members(self) -> "Outline":
        """The statements in the body of this class."""
        body = _FIRST_INDENT.search(self.source, self.start, self.end)
        if body is None:
            return Outline(self.path, "")
        return Outline(self.path, self.source, body.start(1), self.end, body[1])


class Outline:
    """The statements of a module or of a class body, by the name that each defines."""

    def __init__(self, path: Path, source: str, start: int = 0, end: int | None = None, indent: str = "") -> None:
        self.path = path
        self.named: dict[str, list[Statement]] = {}
        end = len(source) if end is None else end
        pattern = re.compile(f"{_STRINGS}|\\n{indent}(?:{_HEAD})")
        current: Statement | None = None
        decorated = False
        # Searching for a newline is much faster than for "^", so the first line gets one too.
        for match in pattern.finditer("\n" + source, start, end + 1):
            if match.lastgroup is None:
                continue
            if current is None or not decorated:
                if current is not None:
                    current.end = match.start()
                current = Statement(path, source, match.start(), indent)
                current.end = end
            decorated = match.lastgroup == "decorator"
            if not decorated:
                current.is_class = match[0].lstrip().startswith("class ")
                self.named.setdefault(match[match.lastgroup], []).append(current)

    @classmethod
    def read(cls, path: Path, *, validate: bool) -> "Outline":
        """Index a file. With `validate`, a syntax error anywhere in it is reported now."""
        try:
            with tokenize.open(path) as file:
                source = file.read()
            if validate:
                ast.parse(source)
        except SyntaxError as error:
            raise malformed(path, error.lineno or 1, error.msg) from None
        except (OSError, ValueError) as error:
            raise malformed(path, 1, f"cannot read this stub: {error}") from None
        return cls(path, source)

    @cached_property
    def imports(self) -> dict[str, tuple[int, str]]:
        """For each name bound by `from ... import`, the number of leading dots and the dotted name after them."""
        found = {}
        for statement in self.named.get("from", ()):
            if isinstance(node := statement.node, ast.ImportFrom):
                for alias in node.names:
                    target = f"{node.module}.{alias.name}" if node.module else alias.name
                    found[alias.asname or alias.name] = (node.level, target)
        return found

    def assigned(self, name: str) -> ast.expr | None:
        """The right side of `name = ...`, if that is how `name` is defined."""
        statements = self.named.get(name)
        if not statements or statements[-1].is_class:
            return None
        node = statements[-1].node
        return node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
