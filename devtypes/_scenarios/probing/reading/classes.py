"""Finds the project's classes that an argument could be an object of, from the attributes that the code asks it for."""

import ast
import functools
import inspect
import re
from collections.abc import Collection, Iterable

from devtypes._scenarios.probing.reading import code
from devtypes._source.syntax import Definition


class Classes:
    """An index of the project's classes, by their attributes and their names."""

    def __init__(self, kinds: Iterable[type]) -> None:
        self._by_attribute: dict[str, dict[type, None]] = {}
        self._by_name: dict[str, list[type]] = {}
        self._order: dict[type, int] = {}
        for kind in kinds:
            self._order[kind] = len(self._order)
            self._by_name.setdefault(_simplified(kind.__name__), []).append(kind)
            for name in _attributes_of(kind):
                self._by_attribute.setdefault(name, {})[kind] = None

    def with_attributes(self, names: Collection[str]) -> list[type]:
        """Return the classes that are not abstract and have all of these attributes, at least one of them their own."""
        rarest = min(
            (self._by_attribute[name] for name in sorted(names) if name in self._by_attribute), key=len, default={}
        )
        return [kind for kind in rarest if not inspect.isabstract(kind) and not self.lacks_any(kind, names)]

    def lacks_any(self, kind: type, names: Collection[str]) -> bool:
        """Return whether one of the project's classes lacks one of these attributes, or leaves it to its subclasses."""
        if kind not in self._order:
            return False
        has_all = all(kind in self._by_attribute.get(name, ()) or hasattr(kind, name) for name in names)
        return not has_all or any(code.is_stub(inspect.getattr_static(kind, name, None)) for name in names)

    def named(self, name: str) -> list[type]:
        """Return the classes with this name, whatever its case and its underscores."""
        return self._by_name.get(_simplified(name), [])

    def below(self, base: type) -> list[type]:
        """Return the subclasses of a class that are not abstract, in the order of their files."""
        found, pending = set[type](), [base]
        while pending:
            subclasses: list[type] = type.__subclasses__(pending.pop())
            pending += [kind for kind in subclasses if kind not in found]
            found.update(subclasses)
        known = [kind for kind in found if kind in self._order and not inspect.isabstract(kind)]
        return sorted(known, key=self._order.__getitem__)


def _simplified(name: str) -> str:
    return re.sub(r"[_\d]", "", name).lower()


@functools.cache
def _assigned_in(method: Definition) -> set[str]:
    """Return the attributes of `self` that a method gives a value."""
    names = set()
    for node in ast.walk(method):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                names.add(name)
            case ast.Call(ast.Attribute(_, "register_buffer"), [ast.Constant(str(name)), *_]):
                names.add(name)
    return names


def _attributes_of(kind: type) -> set[str]:
    """Return the names that a class defines or assigns to, without those that it inherits from torch."""
    own_bases = [base for base in kind.__mro__ if code.is_projects(base)]
    names = {name for base in own_bases for name in (*vars(base), *vars(base).get("__annotations__", ()))}
    return names.union(*map(_assigned_in, code.methods_of(kind)))
