"""What the analysis can say of the devices of a function, as plain data for `devtypes annotate`."""

from pathlib import Path
from typing import Literal, NamedTuple

from devtypes._source.syntax import Position

RESULT = "return"
"""The name of the slot of a whole result. The members of a tuple are "return.0", "return.1" and so on."""

OWN, ON_CPU = "self", "on the CPU"
"""The two groups that mean more than that their slots agree."""


class Leaf(NamedTuple):
    """The source range of a tensor type inside an annotation, to which a `Device[...]` tag can be added."""

    start: Position
    end: Position
    is_plain: bool
    """Whether it is just a name of `torch.Tensor`, with no shape, subclass or container."""


class Slot(NamedTuple):
    """A parameter, a result, a member of a result or a field, which holds tensors or may do so."""

    name: str
    kind: Literal["tensors", "device", "batch", "object", "any", "unannotated"]
    """What its annotation says. A "batch" has its tags on the fields of its class, and an "object" is no tensor.

    "any" is an annotation that tells nothing here, such as `Any`, a type variable or another library's tensor type.
    """
    leaves: tuple[Leaf, ...] = ()
    """Where its annotation takes the tag. It is empty if it has no annotation, or none that can take one."""
    group: str = ""
    """The slots of one group are on one device. It is empty where nothing is known."""
    is_tensor: bool = False
    """For an unannotated slot, whether the code shows it to be one tensor, unless it is None."""
    is_optional: bool = False
    tag: str = ""
    """The alias of the tag that it has already, such as "Same". It is "?" for any other contract."""
    whole: Leaf | None = None
    """All of its annotation, unless that names arrays of another framework. A tag there holds for all in the value."""
    has_other_default: bool = False
    """Whether it is a parameter whose default is a number or the like, and so not always a tensor."""


class Base(NamedTuple):
    """A method that another one overrides."""

    file: Path
    name: str
    parameters: tuple[tuple[str, str], ...]
    """Pairs of a parameter's name in the override and its name here."""


class InferredFunction(NamedTuple):
    """The inferred devices of one function's parameters and results, or the fields of one class."""

    name: str
    """Its qualified name."""
    line: int
    slots: tuple[Slot, ...]
    is_complete: bool = False
    """Whether every step of it was understood, so that slots of different groups need not agree."""
    has_conflict: bool = False
    """Whether it fails, or may, for some device of its arguments."""
    kind: Literal["function", "abstract", "class", "batch"] = "function"
    """A "batch" is a class whose constructor is made from its fields, such as a dataclass."""
    bases: tuple[Base, ...] = ()
