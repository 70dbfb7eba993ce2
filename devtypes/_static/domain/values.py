"""The abstract values that stand in for a program's real ones."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Literal, NamedTuple

from devtypes._ops import Excuse
from devtypes._static.domain.devices import Device
from devtypes._static.source.index import Definition, Site, Source

tick = itertools.count(1).__next__

How = Literal["default", "literal", "given", "move", "layer", "load", "batch", "state", "parameter", "contract"]


class Stuck(NamedTuple):
    """The plain attribute through which a module holds something that `Module.to()` left behind."""

    site: Site
    name: str
    holder: Literal["tensor", "list", "tuple", "dict", "object"]


class Place(NamedTuple):
    """A device, with the story of how a value came to be there."""

    device: Device
    site: Site
    """The origin: the expression that decided the device."""
    how: How
    scope: Scope | None = None
    """The call in which the origin ran."""
    named_at: Site | None = None
    """Where a literal device was written."""
    previous: Place | None = None
    """The place that a move left."""
    stuck: Stuck | None = None
    root: ast.arg | None = None
    """The parameter whose device this is assumed to be."""
    loader: Symbolic | None = None
    """A loader that is believed to yield CPU batches only once the code moves something that came from it."""


class Value:
    """Anything that an expression can evaluate to."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class Plain(Value):
    """A value of which only the kind is known."""

    kind: str


UNKNOWN: Final = Plain("unknown")
NUMBER: Final = Plain("number")
DTYPE: Final = Plain("dtype")
TEXT: Final = Plain("text")
SLICE: Final = Plain("slice")


@dataclass(slots=True, eq=False)
class Const(Value):
    """A literal. A string that names a device has a `place`."""

    value: object
    place: Place | None = None


NONE: Final = Const(None)
TRUE: Final = Const(True)
FALSE: Final = Const(False)


@dataclass(slots=True, eq=False)
class Template(Value):
    """A formatted string, with `{}` for each part that is not known."""

    pattern: str
    parts: tuple[Value, ...]


Holds = Literal["", "mask", "positions"]


@dataclass(slots=True, eq=False)
class Array(Value):
    """A tensor, or another framework's array. It has at least `rank` dimensions, or just that many if `exact`."""

    place: Place | None
    rank: int = 0
    exact: bool = False
    framework: str | None = "torch"
    grad: Literal["", "leaf", "copy"] = ""
    """Whether it is a leaf that requires a gradient, or a moved copy of one."""
    holds: Holds = ""
    """What it is as an index, if that is known."""

    def at(self, place: Place | None) -> Array:
        return Array(place, self.rank, self.exact, self.framework, self.grad, self.holds)


Part = Literal["device", "type", "index", "tensor type", "generator", "context", "current", "mover"]


@dataclass(slots=True, eq=False)
class DeviceValue(Value):
    """A device object, or the `part` of one that the program took."""

    place: Place | None
    part: Part = "device"


@dataclass(slots=True, eq=False)
class Test(Value):
    """A truth value that is not known. Tests with equal keys have the same outcome."""

    key: Hashable
    about_device: bool = False
    gpu: bool | None = None
    """The outcome that means that a GPU is in use."""
    stands_for: Device | None = None
    """What a literal GPU amounts to in code that runs only on that outcome."""


@dataclass(slots=True, eq=False)
class Choice(Value):
    """One of two values, depending on a test."""

    test: Test
    then: Value
    otherwise: Value
    size: int = 2


@dataclass(slots=True, eq=False)
class Items(Value):
    """The contents of a sequence: all of them in order if `exact`, else samples."""

    values: tuple[Value, ...]
    exact: bool


class Store(Value):
    """Something mutable. Its slots change through `State.write`, so that a branch can be taken back."""

    __slots__ = ("born", "slots")

    def __init__(self, slots: dict[Hashable, Value]) -> None:
        self.slots = slots
        self.born = tick()


class Seq(Store):
    """A "list", a "tuple", an "iterator", or a "sequence" of unknown type."""

    __slots__ = ("kind",)

    def __init__(self, values: tuple[Value, ...], exact: bool = True, kind: str = "list") -> None:
        super().__init__({"items": Items(values, exact)})
        self.kind = kind

    @property
    def items(self) -> Items:
        items = self.slots["items"]
        return items if isinstance(items, Items) else Items((), False)


OPEN: Final = ("open",)
"""The slot that marks a `Dict` or an `Instance` as having further entries, which are not known."""


class Dict(Store):
    """A dictionary. A key that is not a literal is a tuple that describes it."""

    __slots__ = ()

    @classmethod
    def of(cls, named: Mapping[str, Value], is_open: bool = False) -> Dict:
        dictionary = cls({OPEN: TRUE} if is_open else {})
        dictionary.slots.update(named.items())
        return dictionary


class Cell(Store):
    """Something that can change device in place."""

    __slots__ = ()

    @property
    def array(self) -> Array:
        array = self.slots.get("array")
        return array if isinstance(array, Array) else NOWHERE


NOWHERE: Final = Array(None)


class Param(Cell):
    """An `nn.Parameter`, or one that stands for all of its `members`."""

    __slots__ = ("members",)

    def __init__(self, array: Array, members: tuple[Param, ...] = ()) -> None:
        super().__init__({"array": array})
        self.members = members

    @property
    def array(self) -> Array:
        if not self.members:
            return super().array
        placed = [array for member in self.members if (array := member.array).place is not None]
        agree = len({array.place.device for array in placed if array.place}) == 1
        return Array(placed[0].place if agree else None, 1, grad="leaf")


NOT_TORCH: Final = -1
ARRAY_LIKE: Final = 1
TENSOR: Final = 2


class Symbolic(Cell):
    """A value of unknown type, such as an unannotated parameter. If it holds tensors, they are like its `array`.

    What the program does with it is `evidence` of whether it is a tensor itself.
    """

    __slots__ = ("children", "evidence", "is_entry", "is_number", "is_used", "moved", "name", "parents", "type_tested")

    def __init__(self, array: Array | None = None, name: str = "", parents: tuple[Symbolic, ...] = ()) -> None:
        super().__init__({} if array is None else {"array": array})
        self.name = name
        self.parents = parents
        self.children: dict[Hashable, Value] = {}
        self.evidence = 0
        self.is_entry = False
        """Whether it was taken out of its parent by indexing."""
        self.is_number = False
        self.is_used = False
        """Whether the program has used it as an array, and not just named it like one."""
        self.type_tested = False
        self.moved = False

    @property
    def certainty(self) -> int:
        """The evidence that holds on every path, its own or that of the values it was computed from."""
        if self.type_tested:
            return 0
        return self.evidence or max((0 if p.type_tested else p.evidence for p in self.parents), default=0)

    def note(self, evidence: int) -> None:
        self.is_used |= evidence > 0
        if self.evidence != NOT_TORCH and (evidence == NOT_TORCH or evidence > self.evidence):
            self.evidence = evidence


class Scope(Store):
    """The variables of a module, a class body or a call."""

    __slots__ = ("arguments", "bindings", "function", "outer", "parent", "source")

    def __init__(self, source: Source, parent: Scope | None, function: Function | None = None) -> None:
        super().__init__({})
        self.source = source
        self.parent = parent
        self.function = function
        self.arguments: dict[Hashable, Value] = {}
        """The parameters' values on entry."""
        self.outer: dict[str, Scope] = {}
        """The scope of each name declared `global` or `nonlocal`."""
        self.bindings: dict[str, Operand] = {}
        """What the variables of the function's annotations are bound to in this call."""


@dataclass(slots=True, eq=False)
class Function(Value):
    node: Definition | ast.Lambda
    scope: Scope
    owner: Class | None = None
    kind: str | None = None
    """What its decorators make of it; see `functions.kind_of`."""

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")


@dataclass(slots=True, eq=False)
class Class(Value):
    node: ast.ClassDef
    scope: Scope
    lineage: list[Value] | None = None
    """The class and its bases in resolution order; see `classes.lineage`."""
    members: dict[str, Value | ast.expr] | None = None
    found: dict[str, Value | None] = field(default_factory=dict)
    methods: frozenset[str] | None = None

    def defines(self, name: str) -> bool:
        """Whether the class, or a base of it in the program, has the method `name`."""
        if self.methods is None:
            bodies = [base.node.body for base in self.lineage or [self] if type(base) is Class]
            self.methods = frozenset(getattr(statement, "name", "") for body in bodies for statement in body)
        return name in self.methods


class Instance(Store):
    """An object of one of the program's classes, or of the library class `library`. Its slots are its attributes."""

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
CONTENTS: Final = ("contents",)
"""The slot of an `Instance` that holds what a library class keeps inside."""


@dataclass(slots=True, eq=False)
class Bound(Value):
    """A callable with some arguments already given: a bound method or a partial."""

    callee: Value
    args: tuple[Value, ...]
    kwargs: dict[str, Value] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Method(Value):
    """A method that the analysis models itself."""

    receiver: Value
    name: str


@dataclass(slots=True, eq=False)
class Super(Value):
    receiver: Value
    after: Class


@dataclass(slots=True, eq=False)
class External(Value):
    """Something in a library that is not read, by its dotted name."""

    name: str


@dataclass(slots=True, eq=False)
class Namespace(Value):
    """One of the program's modules: its file, or its folder if it has none."""

    path: Path


@dataclass(slots=True, eq=False)
class Alias(Value):
    """A type expression that was given a name."""

    node: ast.expr
    scope: Scope


@dataclass(slots=True, eq=False)
class Call:
    """The arguments of a call."""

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


@dataclass(slots=True, eq=False)
class Operand:
    """A value in the role of an array."""

    value: Value
    array: Array
    excuse: Excuse = Excuse.NONE
    label: str = ""
    """What to call it in a message, where the source does not say."""

    @property
    def doubts(self) -> tuple[Symbolic, ...]:
        """The value itself, if it is not yet known to be an array."""
        return (self.value,) if type(self.value) is Symbolic and self.value.certainty < ARRAY_LIKE else ()
