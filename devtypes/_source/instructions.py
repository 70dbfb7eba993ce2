"""Finds the source of an instruction of the running program."""

import ast
import functools
import itertools
import linecache
import os
from collections import deque
from pathlib import Path
from types import CodeType

from devtypes._source.parsed import ParsedFile
from devtypes._source.sites import BareLine, Site
from devtypes._source.syntax import Definition, Position, end, start

Instruction = tuple[CodeType, int]
"""A code object and an offset in its bytecode, as a frame's `f_code` and `f_lasti` give them."""


def file_name(code: CodeType) -> str:
    """Return the absolute name of a code object's file, or a name such as "<string>" as it is."""
    return code.co_filename if code.co_filename.startswith("<") else os.path.abspath(code.co_filename)


def line_number(instruction: Instruction) -> int:
    """Return the number of the line that an instruction was compiled from."""
    code, offset = instruction
    numbers = (number for first, last, number in code.co_lines() if first <= offset < last and number)
    return next(numbers, code.co_firstlineno)


def file_of(code: CodeType) -> ParsedFile:
    """Return the parsed file that a code object was compiled from. It is empty if there is no source."""
    return _parse(file_name(code), "".join(linecache.getlines(code.co_filename)))


def functions_in(file: ParsedFile) -> list[Definition]:
    """Return every `def` of a file, nested ones too."""
    return file.nodes[ast.FunctionDef] + file.nodes[ast.AsyncFunctionDef]


def site_at(instruction: Instruction) -> Site:
    """Return the expression or statement that an instruction belongs to."""
    code, offset = instruction
    file = file_of(code)
    line, end_line, column, end_column = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
    node = None
    if line is not None and end_line is not None and column is not None and end_column is not None:
        node = _innermost(file.tree, (line, column), (end_line, end_column))
    return Site(file, node or BareLine(line_number(instruction)))


def site_of_function(code: CodeType) -> Site:
    """Return the `def` statement that a code object was compiled from."""
    file = file_of(code)
    namesakes = [node for node in functions_in(file) if node.name == code.co_name]
    node = min((node for node in namesakes if node.lineno >= code.co_firstlineno), key=end, default=None)
    return Site(file, node or BareLine(code.co_firstlineno))


@functools.lru_cache(maxsize=64)
def _parse(name: str, text: str) -> ParsedFile:
    try:
        return ParsedFile(Path(name), text)
    except (SyntaxError, ValueError, RecursionError):
        return ParsedFile(Path(name), "")  # It has been edited since it was imported.


@functools.lru_cache(maxsize=1024)
def _innermost(tree: ast.AST, first: Position, last: Position) -> ast.expr | ast.stmt | None:
    """Return the smallest node around a span. That of a method call on a later line starts at the method's name."""
    found: ast.expr | ast.stmt | None = None
    pending = deque(ast.iter_child_nodes(tree))
    while pending:
        node = pending.popleft()
        if not isinstance(node, ast.expr | ast.stmt):
            pending += ast.iter_child_nodes(node)
        elif start(node) <= first and last <= end(node):
            # Before Python 3.12, each part of an f-string has the span of the whole.
            if found is None or start(found) <= start(node):
                found = node
            pending += ast.iter_child_nodes(node)
    return found
