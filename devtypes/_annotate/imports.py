"""Adds imports to a file, each where isort and ruff would put it, and changes no other line."""

import ast
import sys
from collections.abc import Callable, Iterable

from devtypes._source.edits import Edit
from devtypes._source.syntax import end, last_name, start, without_docstring

_Import = ast.Import | ast.ImportFrom
_FUTURE, _STANDARD, _INSTALLED, _PROJECT = range(4)


class Importer:
    """Makes the edits that add imports to one file. `is_own` tells the names of the project's own packages."""

    def __init__(self, tree: ast.Module, lines: list[str], is_own: Callable[[str], bool]) -> None:
        self._tree, self._lines, self._is_own = tree, lines, is_own
        self._leading = _leading_imports(without_docstring(tree.body))

    def edits(self, wanted: dict[str, set[str]], deferred: dict[str, set[str]], guard: str) -> list[Edit]:
        """Return the edits that import names, by module. The name "" stands for the module itself.

        Those in `deferred` go under `if TYPE_CHECKING:`, which the file spells `guard`.
        """
        first = without_docstring(self._tree.body)[0]
        line = end(self._leading[-1])[0] + 1 if self._leading else self._line_above(first)
        edits = self._add(self._leading, wanted, line, "")
        guarded = (
            node for node in self._tree.body if isinstance(node, ast.If) and last_name(node.test) == "TYPE_CHECKING"
        )
        block = next((node for node in guarded if node.body[0].lineno > node.lineno), None)
        if deferred and block is not None:
            indent = self._lines[block.body[0].lineno - 1][: block.body[0].col_offset]
            present = _leading_imports(block.body)
            edits += self._add(present, deferred, end(present[-1])[0] + 1 if present else block.body[0].lineno, indent)
        elif deferred:
            body = "".join(edit.text for edit in self._add([], deferred, line, "    "))
            edits.append(_before(line, f"\nif {guard}:\n{body}"))
        if not self._leading and edits:
            gap = "\n\n" if isinstance(first, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)) else "\n"
            edits.append(_before(line, gap))
        return edits

    def _add(self, block: list[_Import], wanted: dict[str, set[str]], end_line: int, indent: str) -> list[Edit]:
        """Return the edits that add imports to a block of them, which ends before `end_line`."""
        edits, statements = [], []
        for module, names in wanted.items():
            if "" in names:
                statements.append(((self._section(module), False, module), f"import {module}"))
            members = sorted(names - {""}, key=_member_order)
            present = (
                node for node in block if isinstance(node, ast.ImportFrom) and node.module == module and not node.level
            )
            existing = next((node for node in present if all(a.name != "*" and not a.asname for a in node.names)), None)
            if members and existing is not None:
                edits += [self._add_member(existing, name) for name in members]
            elif members:
                statements.append(((self._section(module), True, module), f"from {module} import {', '.join(members)}"))
        sections = {self._order(node)[0] for node in block}
        for order, text in sorted(statements):
            earlier = [node for node in block if self._order(node) < order]
            neighbours = [node for node in block if self._order(node)[0] == order[0]]
            later = [node for node in neighbours or block if self._order(node) > order]
            line = f"{indent}{text}\n"
            if neighbours:
                edits.append(_before(self._line_above(later[0]) if later else end(neighbours[-1])[0] + 1, line))
            elif later and not earlier:
                edits.append(_before(later[0].lineno, line + "\n"))
            else:
                gap = "\n" if sections and order[0] not in sections else ""
                edits.append(_before(end(earlier[-1])[0] + 1 if earlier else end_line, gap + line))
            sections.add(order[0])
        return edits

    def _add_member(self, statement: ast.ImportFrom, name: str) -> Edit:
        following = next((alias for alias in statement.names if _member_order(alias.name) > _member_order(name)), None)
        alias = following or statement.names[-1]
        indent = self._lines[alias.lineno - 1][: alias.col_offset]
        has_own_line = indent.isspace() and sum(other.lineno == alias.lineno for other in statement.names) == 1
        if has_own_line and following is not None:
            return _before(alias.lineno, f"{indent}{name},\n")
        if following is not None:
            return Edit(*start(alias), *start(alias), f"{name}, ")
        if (
            has_own_line
            and self._lines[alias.lineno - 1][end(alias)[1] :].startswith(",")
            and end(statement)[0] > alias.lineno
        ):
            return _before(alias.lineno + 1, f"{indent}{name},\n")
        return Edit(*end(alias), *end(alias), f", {name}")

    def _line_above(self, statement: ast.stmt) -> int:
        """Return the first line of a statement with its decorators and comments. Those at the file's top stay there."""
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        line = first
        while line > 1 and self._lines[line - 2].lstrip().startswith("#"):
            line -= 1
        return line if line > 1 else first

    def _section(self, module: str) -> int:
        package = module.partition(".")[0]
        if package == "__future__":
            return _FUTURE
        if package in sys.stdlib_module_names:
            return _STANDARD
        return _PROJECT if package != "devtypes" and self._is_own(package) else _INSTALLED

    def _order(self, node: _Import) -> tuple[int, bool, str]:
        if isinstance(node, ast.Import):
            return self._section(node.names[0].name), False, node.names[0].name.lower()
        return _PROJECT if node.level else self._section(node.module or ""), True, (node.module or "").lower()


def _leading_imports(body: Iterable[ast.stmt]) -> list[_Import]:
    found: list[_Import] = []
    for statement in body:
        if not isinstance(statement, (ast.Import, ast.ImportFrom)):
            break
        found.append(statement)
    return found


def _member_order(name: str) -> tuple[int, str]:
    """Return the key by which isort sorts the names of one import: constants, classes, and then the rest."""
    return 0 if name.isupper() and len(name) > 1 else 1 if name[0].isupper() else 2, name.lower()


def _before(line: int, text: str) -> Edit:
    return Edit(line, 0, line, 0, text)
