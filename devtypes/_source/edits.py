"""Edits of single expressions. None adds or removes a line, and one that cannot be made is an empty tuple."""

import ast
import re
from dataclasses import dataclass

from devtypes._source.parsed import ParsedFile
from devtypes._source.syntax import Position, end, start

_PRIMARY = (ast.Name, ast.Attribute, ast.Call, ast.Subscript)
"""The expressions after which a method call needs no parentheses."""


@dataclass(frozen=True, slots=True, order=True)
class Edit:
    """A replacement of a span of a file. Lines count from 1; offsets are `ast`'s: UTF-8 bytes from 0."""

    line: int
    offset: int
    end_line: int
    end_offset: int
    text: str


Edits = tuple[Edit, ...]


def between(first: Position, last: Position, text: str) -> Edits:
    """Return the edit that replaces the text between two positions, or none if they are on different lines."""
    return (Edit(*first, *last, text),) if first[0] == last[0] else ()


def insert(position: Position, text: str) -> Edits:
    """Return the edit that inserts text at a position."""
    return between(position, position, text)


def replace(node: ast.AST, text: str) -> Edits:
    """Return the edit that replaces a node's source with `text`, or none if the node spans several lines."""
    return between(start(node), end(node), text)


def surround(node: ast.expr, before: str, after: str) -> Edits:
    """Return the edits that insert text on both sides of an expression."""
    return (insert(start(node), before) if before else ()) + insert(end(node), after)


def append(node: ast.expr, call: str) -> Edits:
    """Return the edits that append a method call, such as ".cpu()", to an expression, in parentheses if needed."""
    return surround(node, "", call) if isinstance(node, _PRIMARY) else surround(node, "(", f"){call}")


def append_to_operand(source: ParsedFile, node: ast.expr, call: str) -> Edits:
    """Return the edits that append a method call to an operator's operand, reusing any parentheses that it has."""
    (first, opening), (last, closing) = start(node), end(node)
    before, after = source.lines[first - 1].encode()[:opening], source.lines[last - 1].encode()[closing:]
    if before.endswith(b"(") and after.startswith(b")"):
        return insert((last, closing + 1), call)
    return append(node, call)


def replace_method(source: ParsedFile, call: ast.Call, text: str) -> Edits:
    """Return the edit that writes `text` in place of the last `.name(...)` of a call."""
    if not isinstance(call.func, ast.Attribute):
        return ()
    line, offset = end(call.func)
    dot = offset - len(call.func.attr.encode()) - 1
    if dot < 0 or source.lines[line - 1].encode()[dot : dot + 1] != b".":
        return ()
    return between((line, dot), end(call), text)


def add_keywords(source: ParsedFile, call: ast.Call, keywords: str) -> Edits:
    """Return the edit that adds keyword arguments, such as "device=x.device", after a call's last argument."""
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if not arguments:
        return insert((end(call)[0], end(call)[1] - 1), keywords)
    last = max(arguments, key=end)
    if end(last) == end(call):
        return ()  # A lone generator expression shares the call's parentheses.
    # Parentheses around the last argument are no part of its node, and the keywords must go after them.
    closings = _closing_parentheses(source, end(last), end(call))
    return insert(closings[-2] if len(closings) > 1 else end(last), f", {keywords}")


def _closing_parentheses(source: ParsedFile, first: Position, last: Position) -> list[Position]:
    """Return the position just past each ")" in a span that holds only punctuation and comments."""
    found = []
    for number in range(first[0], last[0] + 1):
        begin = first[1] if number == first[0] else 0
        text = source.lines[number - 1].encode()[begin : last[1] if number == last[0] else None]
        found += [(number, begin + match.end()) for match in re.finditer(rb"\)", text.partition(b"#")[0])]
    return found
