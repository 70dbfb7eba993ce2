"""Makes a digest of code that ignores its comments, its docstrings and its position in the file."""

import ast
import hashlib
from collections.abc import Container, Iterable
from typing import Any

_FIELDS = {
    kind: tuple(name for name in kind._fields if name != "ctx")
    for kind in vars(ast).values()
    if type(kind) is type and issubclass(kind, ast.AST)
}
"""The fields of each type of node. Whether a name is read or written follows from where it stands."""


def shape(roots: Iterable[ast.AST], without_bodies: Container[ast.AST] = ()) -> str:
    """Return a digest of syntax trees. It keeps the order of their lines, since a few checks compare lines."""
    words: list[object] = []
    lines: list[int] = []
    pending: list[Any] = list(roots)
    for node in pending:
        kind = type(node)
        if kind is ast.Name:
            words.append((node.id,))
            lines.append(node.lineno)
        elif kind is list:
            words.append(len(node))
            pending += node
        elif (fields := _FIELDS.get(kind)) is None:
            words.append(hex(node) if kind is int else node)  # Python refuses to write a huge number in decimal.
        else:
            words.append(kind.__name__)
            if kind is ast.Expr and type(node.value) is ast.Constant:
                continue
            if kind._attributes:
                lines += (node.lineno, node.end_lineno)
            is_outline = node in without_bodies
            for name in fields:
                if not is_outline or name != "body":
                    pending.append(getattr(node, name))
    ranks = {line: rank for rank, line in enumerate(sorted(set(lines)))}
    return hashlib.blake2b(ascii((words, [*map(ranks.get, lines)])).encode(), digest_size=8).hexdigest()
