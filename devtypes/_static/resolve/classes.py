"""Resolves the base classes and the members of the program's classes."""

import ast
from collections.abc import Iterator
from functools import partial

from devtypes._source.syntax import Definition, last_name, top_level
from devtypes._static.domain.references import Dict, External, Instance
from devtypes._static.domain.structures import UNKNOWN, Seq, Value
from devtypes._static.domain.values import Class, Function
from devtypes._static.resolve.resolver import Resolver
from devtypes._static.source import api_names

_HARMLESS_BASES = ("builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol")
_MOST_BASES = 40


def lineage(resolver: Resolver, cls: Class) -> list[Value]:
    """Return the class and its bases, in the order in which an attribute is looked up."""
    if cls.lineage is None:
        cls.lineage = [cls]  # a class that leads back to itself ends here
        order: list[Value] = [cls]
        for node in cls.node.bases:
            written = node.value if type(node) is ast.Subscript else node
            base = resolver.ctx.detached(cls.scope, partial(resolver.evaluate, written))
            if type(base) is not External or base.name not in _HARMLESS_BASES:
                order += (
                    lineage(resolver, base) if type(base) is Class else [base if type(base) is External else UNKNOWN]
                )
        # Keeping the last of each repeated base gives Python's order for the usual diamonds.
        cls.lineage = list(dict.fromkeys(reversed(order[1:])))[::-1][:_MOST_BASES]
        cls.lineage = [cls, *(base for base in cls.lineage if base is not cls)]
    return cls.lineage


def members(cls: Class) -> dict[str, Value | ast.expr]:
    """Return the methods, classes and attributes that a class's body defines, by name.

    An assigned value stays a syntax node until it is first used.
    """
    if cls.members is None:
        cls.members = {}
        for statement in top_level(cls.node.body):
            if isinstance(statement, Definition):
                is_accessor = any(getattr(d, "attr", "") in ("setter", "deleter") for d in statement.decorator_list)
                name = f"{statement.name}.setter" if is_accessor else statement.name
                cls.members[name] = Function(statement, cls.scope, cls)
            elif isinstance(statement, ast.ClassDef):
                cls.members[statement.name] = Class(statement, cls.scope)
            elif isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
                for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                    if isinstance(target, ast.Name):
                        cls.members[target.id] = statement.value
    return cls.members


def find(resolver: Resolver, cls: Class, name: str, after: Class | None = None) -> Value | None:
    """Return the member `name` from the first class in the lineage that has it, or None.

    With `after`, only the classes past that one are searched.
    """
    if after is None and name in cls.found:
        return cls.found[name]
    order = lineage(resolver, cls)
    found = None
    for base in order[order.index(after) + 1 :] if after in order else order:
        if type(base) is Class and name in members(base):
            found = _member(resolver, base, name)
            break
    if after is None:
        cls.found[name] = found
    return found


def _member(resolver: Resolver, cls: Class, name: str) -> Value:
    defined = members(cls)
    node = defined[name]
    if isinstance(node, Value):
        return node
    defined[name] = UNKNOWN
    if type(node) is ast.Name and node.id in defined and node.id != name:
        value = _member(resolver, cls, node.id)
    else:
        value = resolver.ctx.detached(cls.scope, lambda: resolver.evaluate(node))
    if isinstance(value, (Seq, Dict, Instance)):
        value.born = 0
    defined[name] = value
    return value


def library_base(resolver: Resolver, cls: Class) -> str:
    """Return the dotted name of the library class that `cls` extends: "?" if that is unknown, "" if there is none."""
    if cls.library is not None:
        return cls.library
    foreign = [base for base in lineage(resolver, cls) if type(base) is not Class]
    named = [base.name for base in foreign if type(base) is External]
    named.sort(key=lambda name: (not name.startswith("torch.nn."), not name.startswith("torch.")))
    if not foreign:
        return ""  # This is not kept, since the bases may still be being resolved.
    cls.library = named[0] if named else "?"
    return cls.library


def is_module(resolver: Resolver, cls: Class) -> bool:
    base = library_base(resolver, cls)
    if base.startswith("torch."):
        return base.startswith("torch.nn.") and not base.endswith("Parameter")
    return bool(base) and any(find(resolver, cls, name) is not None for name in api_names.MODULE_METHODS)


def fields(resolver: Resolver, cls: Class) -> Iterator[tuple[Class, ast.AnnAssign, str]]:
    """Yield each annotated attribute of the class and its bases, bases first, as its class, its
    statement and its name.
    """
    for base in reversed(lineage(resolver, cls)):
        if type(base) is Class:
            for statement in base.node.body:
                if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                    yield base, statement, statement.target.id


def is_record(resolver: Resolver, cls: Class) -> bool:
    """Return whether a class's constructor is generated from its fields, as that of a dataclass or NamedTuple is."""
    called = [getattr(decorator, "func", decorator) for decorator in cls.node.decorator_list]
    decorators = {last_name(node) for node in called}
    generated = any(map(api_names.makes_constructor, decorators)) or library_base(resolver, cls) == "typing.NamedTuple"
    # pydantic may convert what it is given, so its fields are followed only for the sake of their tags.
    generated = generated or (resolver.reads_devtypes and library_base(resolver, cls) == "pydantic.BaseModel")
    return generated and "__init__" not in members(cls)
