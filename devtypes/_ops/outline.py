"""Indexes the statements of a stub file by the name that each defines."""

import ast
import gc
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from devtypes._core.errors import AnnotationError


def malformed(path: Path, line: int, problem: str) -> AnnotationError:
    error: AnnotationError = AnnotationError(f"{path}:{line}: {problem}")
    return error


class Function(NamedTuple):
    """A `def` in a stub, kept as text until it is needed.

    A run needs few, and the trees of all torch's would slow every garbage collection.
    """

    decorators: list[ast.expr]
    line: int
    text: str

    def parse(self) -> ast.FunctionDef | ast.AsyncFunctionDef:
        tree = ast.parse(f"if 1:\n{self.text}" if self.text[0].isspace() else f"\n{self.text}")
        node = next(child for child in ast.walk(tree) if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef))
        ast.increment_lineno(node, self.line - 2).decorator_list = self.decorators
        return node


class Class(NamedTuple):
    bases: list[ast.expr]
    members: "Outline"


Statement = Function | Class | ast.Assign | ast.AnnAssign


class Outline:
    """An index, by name, of the definitions in a stub module or class body.

    What is under an `if` or a `try` is not read.
    """

    def __init__(self, path: Path, lines: list[str], body: list[ast.stmt]) -> None:
        self.path = path
        self.named: dict[str, list[Statement]] = {}
        self.imports: dict[str, tuple[int, str]] = {}
        """For each name bound by `from ... import`, the number of leading dots and the dotted name after them."""
        for node in body:
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    text = "\n".join(lines[node.lineno - 1 : node.end_lineno])
                    self.named.setdefault(node.name, []).append(Function(node.decorator_list, node.lineno, text))
                case ast.ClassDef():
                    self.named.setdefault(node.name, []).append(Class(node.bases, Outline(path, lines, node.body)))
                case ast.Assign(targets=[ast.Name(id=name), *_]) | ast.AnnAssign(target=ast.Name(id=name)):
                    self.named.setdefault(name, []).append(node)
                case ast.ImportFrom():
                    for alias in node.names:
                        target = f"{node.module}.{alias.name}" if node.module else alias.name
                        self.imports[alias.asname or alias.name] = (node.level, target)

    @classmethod
    def read(cls, path: Path, *, trusted: bool = False) -> "Outline":
        """Read and index a stub file. Unless it is `trusted`, a syntax error anywhere in it is reported now."""
        was_collecting = gc.isenabled()
        gc.disable()  # Collecting while the tree grows takes several times as long as parsing.
        try:
            lines = decode_source(path.read_bytes()).split("\n")
            return cls(path, lines, ast.parse("\n".join(map(_without_signature, lines) if trusted else lines)).body)
        except SyntaxError as error:
            raise malformed(path, error.lineno or 1, error.msg) from None
        except (OSError, ValueError, RecursionError) as error:
            raise malformed(path, 1, f"cannot read this stub: {error}") from None
        finally:
            if was_collecting:
                gc.enable()

    def assigned(self, name: str) -> ast.expr | None:
        """Return the right side of `name = ...`, or None if `name` is not defined by an assignment."""
        node = self.named[name][-1] if name in self.named else None
        return node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None


def _without_signature(line: str) -> str:
    """Shorten a `def` on one line to its name. The signatures are most of the time that torch's stub takes to parse."""
    return line.partition("(")[0] + "(): ..." if line.endswith(": ...") and line.lstrip().startswith("def ") else line
