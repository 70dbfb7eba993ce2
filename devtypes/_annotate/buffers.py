"""Declares a module's buffers in its class, for the methods that are about to get their first types.

A type checker then starts to read those methods, and takes an undeclared attribute of a module for `Tensor | Module`.
"""

import ast
import keyword
from collections.abc import Iterator, Sequence

from devtypes._source.edits import Edit
from devtypes._source.syntax import Definition, defaults, end, last_name


def declarations(cls: ast.ClassDef, readers: Sequence[Definition], tensor: str, lines: list[str]) -> Iterator[Edit]:
    """Yield the edit, if any, that declares those of a class's buffers which `readers` use, with the type `tensor`.

    A class with a decorator is left alone, as `@dataclass` would make a parameter of each declaration.
    """
    read = {node.attr for reader in readers for node in ast.walk(reader) if isinstance(node, ast.Attribute)}
    names = [name for name in _undeclared_buffers(cls) if name in read]
    first = cls.body[0]
    indent = lines[first.lineno - 1][: first.col_offset]
    if not names or cls.decorator_list or not indent.isspace():
        return
    text = "".join(f"{indent}{name}: {tensor}\n" for name in names)
    if ast.get_docstring(cls) is not None:
        line = end(first)[0] + 1
        text = "\n" + text + ("\n" if lines[line - 1].strip() else "")
    else:
        line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
        while lines[line - 2].lstrip().startswith("#"):
            line -= 1
        text += "" if isinstance(first, ast.AnnAssign) else "\n"
    yield Edit(line, 0, line, 0, text)


def _undeclared_buffers(cls: ast.ClassDef) -> list[str]:
    """Return the buffers that a class registers, less those that it gives a type, or that may be None."""
    buffers, excluded = list[str](), set[str]()
    for statement in cls.body:
        if isinstance(statement, Definition):
            excluded.add(statement.name)
        else:
            excluded.update(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
    for method in (statement for statement in cls.body if isinstance(statement, Definition)):
        optional = _names_beside_none(method)
        excluded |= optional
        for node in ast.walk(method):
            match node:
                case ast.AnnAssign(target=ast.Attribute(attr=name)):
                    excluded.add(name)
                case ast.Call(ast.Attribute(ast.Name("self"), "register_buffer"), [ast.Constant(str(name)), value, *_]):
                    buffers.append(name)
                    if _may_be_none(value) or (isinstance(value, ast.Name) and value.id in optional):
                        excluded.add(name)
    usable = (name for name in buffers if name.isidentifier() and not keyword.iskeyword(name))
    return [name for name in dict.fromkeys(usable) if name not in excluded]


def _names_beside_none(method: Definition) -> set[str]:
    """Return the variables and attributes that a method sets to None, compares with it, or gives it as a default."""
    names = {name for name, default in defaults(method).items() if _may_be_none(default)}
    for node in ast.walk(method):
        match node:
            case ast.Assign(targets, value) if _may_be_none(value):
                names.update(map(last_name, targets))
            case ast.Compare(left, _, [ast.Constant(None)]):
                names.add(last_name(left))
    return names


def _may_be_none(value: ast.expr) -> bool:
    if isinstance(value, ast.IfExp):
        return _may_be_none(value.body) or _may_be_none(value.orelse)
    return isinstance(value, ast.Constant) and value.value is None
