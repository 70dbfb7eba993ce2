"""Defines abstract values that refer to other things: dicts, objects, bound callables, modules and library names."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from devtypes._source.sites import Site
from devtypes._static.domain.structures import Call, Store, Value
from devtypes._static.domain.values import TRUE, Class, Scope

OPEN: Final = ("open",)
"""The slot that marks a `Dict` or an `Instance` as having further entries, which are not known."""


class Dict(Store):
    """The abstract value of a dictionary. A key that is not a literal is a tuple that describes it."""

    __slots__ = ()

    @classmethod
    def of(cls, named: Mapping[str, Value], is_open: bool = False) -> Dict:
        dictionary = cls({OPEN: TRUE} if is_open else {})
        dictionary.slots.update(named.items())
        return dictionary


class Instance(Store):
    """The abstract value of an object of one of the program's classes, or of the library class `library`.

    Its slots are its attributes.
    """

    __slots__ = ("buffers", "built_with", "cls", "is_module", "library", "postponed", "sites")

    def __init__(self, cls: Class | None, library: str = "", is_module: bool = False) -> None:
        super().__init__({})
        self.cls = cls
        self.library = library
        self.is_module = is_module
        self.buffers: set[Hashable] = set()
        self.sites: dict[Hashable, Site] = {}
        self.built_with: tuple[Value, ...] = ()
        self.postponed: tuple[Scope, Call] | None = None
        """The call of the constructor, if that only runs once the object is used; see `instances`."""

    @property
    def is_built(self) -> bool:
        return self.postponed is None or BUILT in self.slots


HOME: Final = ("home",)
"""The slot of an `Instance` that holds the device it was last moved to."""
PENDING: Final = ("pending",)
"""The slot of a postponed module that holds a stand-in for its parameters, which is moved as they would be."""
BUILT: Final = ("built",)
"""The slot that marks a postponed module whose constructor has run."""
MODE: Final = ("mode",)
"""The slot of a module that holds what `train()` or `eval()` last made of `training`."""
CONTENTS: Final = ("contents",)
"""The slot of an `Instance` that holds what a library class keeps inside."""


@dataclass(slots=True, eq=False)
class Bound(Value):
    """The abstract value of a callable with some arguments already given: a bound method or a partial."""

    callee: Value
    args: tuple[Value, ...]
    kwargs: dict[str, Value] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Method(Value):
    """The abstract value of a bound library method, such as `x.to`, whose effect the analysis models itself."""

    receiver: Value
    name: str


@dataclass(slots=True, eq=False)
class Super(Value):
    """The abstract value of `super()`, which looks up the receiver's members past the class `after`."""

    receiver: Value
    after: Class


@dataclass(slots=True, eq=False)
class External(Value):
    """The abstract value of a module, function or class of a library whose code is not read, by its dotted name."""

    name: str


@dataclass(slots=True, eq=False)
class Namespace(Value):
    """The abstract value of one of the program's own modules, given by its file, or by its folder if it has none."""

    path: Path


@dataclass(slots=True, eq=False)
class Alias(Value):
    """The abstract value of a type alias: its expression, and the scope in which that is written."""

    node: ast.expr
    scope: Scope
