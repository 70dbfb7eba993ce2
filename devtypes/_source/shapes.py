"""Makes a digest of code that ignores its comments, its docstrings and its position in the file."""

import ast
import hashlib
from collections.abc import Container, Iterable
from typing import Any


def shape(roots: Iterable[ast.AST], without_bodies: Container[ast.AST] = ()) -> str:
    """Return a digest of syntax trees. It keeps the order of their lines, since a few checks compare lines."""
    words: list[object] = []
    lines: list[int] = []
    pending: list[Any] = list(roots)
    for node in pending:
        kind = type(node)
        if kind is list:
            words.append(len(node))
            pending += node
        elif not issubclass(kind, ast.AST):
            words.append(hex(node) if kind is int else node)  # Python refuses to write a huge number in decimal.
        else:
            words.append(kind.__name__)
            if kind is ast.Expr and type(node.value) is ast.Constant:
                continue
            if kind._attributes:
                lines += (node.lineno, node.end_lineno)
            if node in without_bodies:
                pending += [getattr(node, name) for name in kind._fields if name != "body"]
            else:
                pending += [getattr(node, name) for name in kind._fields]
    ranks = {line: rank for rank, line in enumerate(sorted(set(lines)))}
    return hashlib.blake2b(ascii((words, [*map(ranks.get, lines)])).encode(), digest_size=8).hexdigest()
