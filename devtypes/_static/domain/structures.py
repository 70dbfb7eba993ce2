"""Defines the abstract values that have no device of their own: placeholders, choices, sequences and arguments."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Final

from devtypes._static.domain.devices import AbstractDevice

tick = itertools.count(1).__next__


class Value:
    """The base class of abstract values, which stand for whatever an expression can evaluate to."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class Plain(Value):
    """An abstract value of which only the kind is known, such as "number" or "text"."""

    kind: str


UNKNOWN: Final = Plain("unknown")
NUMBER: Final = Plain("number")
DTYPE: Final = Plain("dtype")
TEXT: Final = Plain("text")
SLICE: Final = Plain("slice")


@dataclass(slots=True, eq=False)
class Template(Value):
    """The abstract value of a formatted string, with `{}` in its pattern for each part that is not known."""

    pattern: str
    parts: tuple[Value, ...]


@dataclass(slots=True, eq=False)
class Test(Value):
    """The abstract value of a condition whose outcome is not known. Tests with equal keys have the same outcome."""

    key: Hashable
    about_device: bool = False
    gpu: bool | None = None
    """The outcome that means that a GPU is in use."""
    stands_for: AbstractDevice | None = None
    """What a literal GPU amounts to in code that runs only on that outcome."""


@dataclass(slots=True, eq=False)
class Choice(Value):
    """An abstract value that is `then` if `test` holds, and `otherwise` if it does not."""

    test: Test
    then: Value
    otherwise: Value
    size: int = 2


@dataclass(slots=True, eq=False)
class Items(Value):
    """The elements of an abstract sequence: all of them in order if `exact`, and otherwise samples of what it holds."""

    values: tuple[Value, ...]
    exact: bool


class Store(Value):
    """The base class of mutable abstract values.

    Its slots change through `State.write`, so that a branch can be undone.
    """

    __slots__ = ("born", "slots")

    def __init__(self, slots: dict[Hashable, Value]) -> None:
        self.slots = slots
        self.born = tick()


class Seq(Store):
    """The abstract value of a sequence. Its kind is "list", "tuple", "iterator", or "sequence" if that is not known."""

    __slots__ = ("kind",)

    def __init__(self, values: tuple[Value, ...], exact: bool = True, kind: str = "list") -> None:
        super().__init__({"items": Items(values, exact)})
        self.kind = kind

    @property
    def items(self) -> Items:
        items = self.slots["items"]
        return items if isinstance(items, Items) else Items((), False)


@dataclass(slots=True, eq=False)
class Call:
    """The abstract arguments of one call, with the call's syntax node."""

    node: ast.AST
    args: list[Value]
    kwargs: dict[str, Value] = field(default_factory=dict)
    more_args: bool = False
    """Whether a `*` passed positional arguments that are not known."""
    more_kwargs: bool = False
    spread: tuple[Value, ...] = ()
    """Samples of the positional arguments that are not known."""

    def get(self, position: int, name: str = "") -> Value | None:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    def first(self, name: str = "") -> Value:
        return self.get(0, name) or UNKNOWN

    def values(self) -> list[Value]:
        return [*self.args, *self.kwargs.values()]

    def with_args(self, args: list[Value]) -> Call:
        return Call(self.node, args, self.kwargs, self.more_args, self.more_kwargs, self.spread)
