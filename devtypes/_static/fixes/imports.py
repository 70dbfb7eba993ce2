"""What the checked file calls the parts of torch. An edit may use no name that the file lacks."""

import ast
from collections.abc import Iterator

from devtypes._static.source.index import Source


def _imported(statement: ast.stmt) -> Iterator[tuple[str, str]]:
    """Each name that a statement binds, with its dotted meaning."""
    if isinstance(statement, ast.Import):
        for alias in statement.names:
            top = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (top, top)
    elif isinstance(statement, ast.ImportFrom) and not statement.level:
        yield from ((alias.asname or alias.name, f"{statement.module}.{alias.name}") for alias in statement.names)


def meaning(source: Source, node: ast.expr) -> str:
    """The dotted name of what is imported as `node`, or "" if it is anything else."""
    if isinstance(node, ast.Attribute):
        return (owner := meaning(source, node.value)) and f"{owner}.{node.attr}"
    if not isinstance(node, ast.Name) or source.assigns(node.id):
        return ""
    statements = source.bound(node.id) or source.nodes[ast.Import] + source.nodes[ast.ImportFrom]
    meanings = {dotted for each in statements for name, dotted in _imported(each) if name == node.id}
    return meanings.pop() if len(meanings) == 1 else ""


def spelling(source: Source, dotted: str) -> str | None:
    """The shortest way to write `dotted` with the imports at the file's top level."""
    statements = (each for each in source.tree.body if isinstance(each, (ast.Import, ast.ImportFrom)))
    options = [
        name + dotted.removeprefix(prefix)
        for statement in statements
        for name, prefix in _imported(statement)
        if f"{dotted}.".startswith(f"{prefix}.") and not source.assigns(name)
    ]
    return min(options, key=len, default=None)
