"""Edits of single expressions. None adds or removes a line, and one that cannot be made is empty."""

import ast
import re
from typing import NamedTuple

from devtypes._diagnostics.finding import Edit, Fix
from devtypes._static.source.index import Source

Edits = tuple[Edit, ...]
_PRIMARY = (ast.Name, ast.Attribute, ast.Call, ast.Subscript)


class Repair(NamedTuple):
    """The ways to mend a candidate. Which one serves is known only once the whole file has been seen."""

    edits: Edits = ()
    safe: bool = False
    """Whether `edits` change nothing in any run that gets past the fault."""
    at_use: Edits = ()
    """A move where the tensor is used, which leaves the tensor itself as it is."""

    def fix(self, must_stay: bool) -> Fix | None:
        if self.edits and not must_stay:
            return Fix(self.edits, self.safe)
        return Fix(self.at_use, safe=False) if self.at_use else None


def start(node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
    return node.lineno, node.col_offset


def end(node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def between(first: tuple[int, int], last: tuple[int, int], text: str) -> Edits:
    return (Edit(*first, *last, text),) if first[0] == last[0] else ()


def replace(node: ast.expr, text: str) -> Edits:
    return between(start(node), end(node), text)


def surround(node: ast.expr, before: str, after: str) -> Edits:
    return (between(start(node), start(node), before) if before else ()) + between(end(node), end(node), after)


def append(node: ast.expr, call: str) -> Edits:
    """Call a method, such as ".cpu()", on the value of `node`."""
    return surround(node, "", call) if isinstance(node, _PRIMARY) else surround(node, "(", f"){call}")


def append_to_operand(source: Source, node: ast.expr, call: str) -> Edits:
    """The same for an operand of an operator, which may have its parentheses already."""
    (first, opening), (last, closing) = start(node), end(node)
    before, after = source.lines[first - 1].encode()[:opening], source.lines[last - 1].encode()[closing:]
    if before.endswith(b"(") and after.startswith(b")"):
        return between((last, closing + 1), (last, closing + 1), call)
    return append(node, call)


def replace_method(source: Source, call: ast.Call, text: str) -> Edits:
    """Write `text` in place of the last `.name(...)` of a call."""
    if not isinstance(call.func, ast.Attribute):
        return ()
    line, offset = end(call.func)
    dot = offset - len(call.func.attr.encode()) - 1
    if dot < 0 or source.lines[line - 1].encode()[dot : dot + 1] != b".":
        return ()
    return between((line, dot), end(call), text)


def add_keywords(source: Source, call: ast.Call, keywords: str) -> Edits:
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if not arguments:
        closing = (end(call)[0], end(call)[1] - 1)
        return between(closing, closing, keywords)
    last = max(arguments, key=end)
    line, offset = end(last)
    # Parentheses around the last argument are no part of its node, and the keyword must not go inside them.
    lines = [text.encode() for text in source.lines[line - 1 : call.end_lineno]]
    lines[-1] = lines[-1][: call.end_col_offset]
    tail = re.sub(rb"#.*", b"", b"\n".join(lines)[offset:])
    if tail.count(b")") != 1 or isinstance(last, ast.GeneratorExp):
        return ()
    return between(end(last), end(last), f", {keywords}")


def keyword(call: ast.Call, name: str | None) -> ast.expr | None:
    """The value of a keyword argument; for None, that of a `**`."""
    return next((given.value for given in call.keywords if given.arg == name), None)
