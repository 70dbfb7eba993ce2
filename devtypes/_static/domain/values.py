"""Defines the abstract values that can have a device, such as tensors, and the scopes, functions and classes."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Final, Literal, NamedTuple

from devtypes._ops import Exemption
from devtypes._rules.guesses import Assumption
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition
from devtypes._static.domain.devices import AbstractDevice
from devtypes._static.domain.structures import Store, Value, tick
from devtypes._static.source.index import Source

How = Literal["default", "literal", "given", "move", "layer", "load", "batch", "state", "parameter", "contract"]


class UnregisteredAttribute(NamedTuple):
    """Describes a module's plain attribute that holds a tensor or layer which `Module.to()` did not move."""

    site: Site
    name: str
    holder: Literal["tensor", "list", "tuple", "dict", "object"]
    bases: tuple[Source, ...] = ()
    """The files that define the module's class and its bases."""


class Place(NamedTuple):
    """The device that a value is on, with where and how the program chose that device."""

    device: AbstractDevice
    site: Site
    """The origin: the expression that decided the device."""
    how: How
    scope: Scope | None = None
    """The call in which the origin ran."""
    named_at: Site | None = None
    """Where a literal device was written."""
    previous: Place | None = None
    """The place that a move left."""
    left_behind: UnregisteredAttribute | None = None
    root: ast.arg | None = None
    """The parameter whose device this is assumed to be."""
    loader: Symbolic | None = None
    """A loader that is believed to yield CPU batches only once the code moves something that came from it."""
    is_default: bool = False
    """Whether it is the default device, which the program as a whole chooses."""
    others: tuple[Place, ...] = ()
    """The origins on other paths, which are on the same device."""
    leader: Place | None = None
    """The origin of the tensor whose device was followed, if the program itself chose that device."""
    copied_at: Site | None = None
    """Where the value was computed from a parameter, which a later move takes along without it."""
    assumption: Assumption | None = None
    """What the analysis supposed in order to arrive at this device."""


@dataclass(slots=True, eq=False)
class Const(Value):
    """The abstract value of a literal. A string that names a device has a `place`."""

    value: object
    place: Place | None = None


NONE: Final = Const(None)
TRUE: Final = Const(True)
FALSE: Final = Const(False)


Holds = Literal["", "mask", "positions"]


@dataclass(slots=True, eq=False)
class Array(Value):
    """The abstract value of a tensor, or of another framework's array.

    It has at least `rank` dimensions, or just that many if `exact`.
    """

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
    """The abstract value of a device object, or of a `part` of one, such as its type or its index."""

    place: Place | None
    part: Part = "device"


class Cell(Store):
    """The base class of abstract values whose device can change in place, such as parameters."""

    __slots__ = ()

    @property
    def array(self) -> Array:
        array = self.slots.get("array")
        return array if isinstance(array, Array) else NOWHERE


NOWHERE: Final = Array(None)


class Param(Cell):
    """The abstract value of an `nn.Parameter`, or one that stands for all of its `members`."""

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


class Declared(NamedTuple):
    """An annotated type, with the devices that its device variables, such as "d" in `Device["d"]`, were bound to."""

    hint: Any
    """A `resolve.hints.Hint`, which is defined on a higher layer."""
    bindings: dict[str, Operand]


Role = Literal["", "model", "declared model", "layer class", "layer", "plugin"]
"""What a value of unknown class has shown itself to be. A layer is one of `torch.nn`, and a plugin is an object that
the user attaches to another."""


class Symbolic(Cell):
    """An abstract value of unknown type, such as an unannotated parameter.

    If it holds tensors, they are like its `array`.

    What the program does with it is `evidence` of whether it is a tensor itself.
    """

    __slots__ = (
        "children",
        "declared",
        "depth",
        "evidence",
        "is_entry",
        "is_model_input",
        "is_number",
        "is_optional",
        "is_sent",
        "is_used",
        "moved",
        "name",
        "parents",
        "role",
        "type_tested",
    )

    def __init__(self, array: Array | None = None, name: str = "", parents: tuple[Symbolic, ...] = ()) -> None:
        self.slots, self.born = {} if array is None else {"array": array}, tick()
        self.name = name
        self.parents = parents
        self.children: dict[Hashable, Value] = {}
        self.declared: Declared | None = None
        """Its class or its signature, if an annotation gives that."""
        self.evidence = 0
        self.is_entry = False
        """Whether it was taken out of its parent by indexing."""
        self.is_number = False
        self.is_optional = False
        """Whether it is a parameter that its caller may leave out."""
        self.is_used = False
        """Whether the program has used it as an array, and not just named it like one."""
        self.type_tested = False
        self.moved = False
        self.is_sent = False
        """Whether the program has moved it to what may be a GPU, and so had it on the CPU until then."""
        self.role: Role = ""
        self.depth = 0
        """How many attributes were read on the way from a parameter to it."""
        self.is_model_input = False
        """Whether a model was called on it."""

    @property
    def has_fields(self) -> bool:
        """Return whether the program has read an attribute of it that no tensor has."""
        return any(isinstance(key, tuple) and key[0] == "field" for key in self.children)

    @property
    def holds_tensor_fields(self) -> bool:
        """Return whether it, or a member of it at any depth, is an object that holds tensors in its attributes."""
        if self.certainty > 0:
            return False
        for key, part in self.children.items():
            is_field = isinstance(key, tuple) and key[0] == "field"
            if type(part) is Symbolic and ((is_field and part.certainty > 0) or part.holds_tensor_fields):
                return True
        return False

    @property
    def certainty(self) -> int:
        """Return how strong the evidence is that this value is a tensor: `TENSOR`, `ARRAY_LIKE`, 0 or `NOT_TORCH`.

        The evidence holds on every path. It is the value's own, or else that of the values it was computed from.
        """
        if self.type_tested:
            return 0
        if self.evidence or not self.parents:
            return self.evidence
        return max((0 if p.type_tested else p.evidence for p in self.parents), default=0)

    def note(self, evidence: int) -> None:
        self.is_used |= evidence > 0
        if self.evidence != NOT_TORCH and (evidence == NOT_TORCH or evidence > self.evidence):
            self.evidence = evidence


class Omitted(NamedTuple):
    """Records which parameters a call left to their defaults, and where that call is."""

    names: list[str]
    call: ast.AST
    caller: Scope


class Scope(Store):
    """Holds the abstract values of the variables of a module, a class body or a call."""

    __slots__ = ("arguments", "bindings", "function", "omitted", "outer", "parent", "source")

    def __init__(self, source: Source, parent: Scope | None, function: Function | None = None) -> None:
        super().__init__({})
        self.source = source
        self.parent = parent
        self.function = function
        self.arguments: dict[Hashable, Value] = {}
        """The parameters' values on entry."""
        self.omitted: Omitted | None = None
        self.outer: dict[str, Scope] = {}
        """The scope of each name declared `global` or `nonlocal`."""
        self.bindings: dict[str, Operand] = {}
        """What the variables of the function's annotations are bound to in this call."""


@dataclass(slots=True, eq=False)
class Function(Value):
    """The abstract value of one of the program's functions, with the scope that it closes over."""

    node: Definition | ast.Lambda
    scope: Scope
    owner: Class | None = None
    kind: str | None = None
    """What its decorators make of it; see `functions.kind_of`."""
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = getattr(self.node, "name", "<lambda>")


@dataclass(slots=True, eq=False)
class Class(Value):
    """The abstract value of one of the program's classes."""

    node: ast.ClassDef
    scope: Scope
    lineage: list[Value] | None = None
    """The class and its bases in resolution order; see `classes.lineage`."""
    members: dict[str, Value | ast.expr] | None = None
    library: str | None = None
    """The library class that it extends; see `classes.library_base`."""
    found: dict[str, Value | None] = field(default_factory=dict)
    methods: frozenset[str] | None = None

    def defines(self, name: str) -> bool:
        """Return whether the class, or a base of it in the program, has the method `name`."""
        if self.methods is None:
            bodies = [base.node.body for base in self.lineage or [self] if type(base) is Class]
            self.methods = frozenset(getattr(statement, "name", "") for body in bodies for statement in body)
        return name in self.methods


@dataclass(slots=True, eq=False)
class Operand:
    """A value that is passed to an operation as an array, with the exemptions that let it be on another device."""

    value: Value
    array: Array
    exemption: Exemption = Exemption.NONE
    label: str = ""
    """What to call it in a message, where the source does not say."""

    @property
    def doubts(self) -> tuple[Symbolic, ...]:
        """Return `(self.value,)` if the value is not yet known to be an array, and otherwise `()`."""
        return (self.value,) if type(self.value) is Symbolic and self.value.certainty < ARRAY_LIKE else ()
