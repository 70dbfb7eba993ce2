"""Resolves a file's imported names to dotted names and back, since an edit may use no name that the file lacks."""

import ast
from collections.abc import Callable, Iterator

from devtypes._source.parsed import ParsedFile


def meaning(source: ParsedFile, node: ast.expr) -> str:
    """Return the dotted name of what is imported as `node`, or "" if it is anything else."""
    if isinstance(node, ast.Attribute):
        return (owner := meaning(source, node.value)) and f"{owner}.{node.attr}"
    if not isinstance(node, ast.Name) or source.assigns(node.id):
        return ""
    statements = source.bound(node.id) or source.nodes[ast.Import] + source.nodes[ast.ImportFrom]
    meanings = {dotted for statement in statements for name, dotted in _imported(statement) if name == node.id}
    if not meanings and node.id == "torch" and not source.bindings("torch"):
        return "torch"  # A star import, or an earlier cell of a notebook, has brought it.
    return meanings.pop() if len(meanings) == 1 else ""


def spelling(source: ParsedFile, dotted: str) -> str | None:
    """Return the shortest way to write `dotted` with the imports at the file's top level, if there is one."""
    options = [
        name + dotted.removeprefix(prefix)
        for statement in source.tree.body
        for name, prefix in _imported(statement)
        if f"{dotted}.".startswith(f"{prefix}.") and not source.assigns(name)
    ]
    return min(options, key=len, default=None)


def uses_package(source: ParsedFile, is_wanted: Callable[[str], bool], within: ast.AST | None = None) -> bool:
    """Return whether a file, or a node of it, uses a name that is imported from a package that `is_wanted` accepts."""
    statements = source.nodes[ast.Import] + source.nodes[ast.ImportFrom]
    bound = (pair for statement in statements for pair in _imported(statement))
    names = {name for name, dotted in bound if is_wanted(dotted.partition(".")[0])}
    if not names:
        return False
    nodes = source.nodes[ast.Name] if within is None else ast.walk(within)
    return any(isinstance(node, ast.Name) and node.id in names for node in nodes)


def _imported(statement: ast.stmt) -> Iterator[tuple[str, str]]:
    """Yield each name that an import statement binds, with its dotted meaning."""
    if isinstance(statement, ast.Import):
        for alias in statement.names:
            top = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (top, top)
    elif isinstance(statement, ast.ImportFrom) and not statement.level:
        yield from ((alias.asname or alias.name, f"{statement.module}.{alias.name}") for alias in statement.names)
