"""Defines the data classes that hold an operation's device rule, for both the static analysis and the simulator."""

import enum
from dataclasses import dataclass


class Role(enum.Enum):
    """Says what kind of value a parameter or result is: a tensor, a device, a random generator or something else."""

    ARRAY = enum.auto()
    """A tensor, or an optional or a sequence of them."""
    DEVICE = enum.auto()
    """A device, a device string or an index, which binds its variable."""
    GENERATOR = enum.auto()
    """A random generator, which must match its variable's device type."""
    OTHER = enum.auto()
    """Anything else. A tensor given here is read as a number, from any device."""


class Exemption(enum.Flag):
    """Flags the kinds of tensor that a parameter accepts even when they are on another device."""

    NONE = 0
    CPU_SCALAR = enum.auto()
    """`| CpuScalar`: a 0-dim CPU tensor."""
    ANY_SCALAR = enum.auto()
    """`| AnyScalar`: a 0-dim tensor on any device."""
    CPU = enum.auto()
    """`| Tensor[CPU]`: any CPU tensor."""


@dataclass(frozen=True, slots=True)
class Parameter:
    """Describes one parameter of an operation, and the device that its argument must be on."""

    name: str
    role: Role
    device: str | None = None
    """The text of its `Device` tag: a variable ("same", "self") or a fixed device ("cpu"). None is anywhere."""
    exemption: Exemption = Exemption.NONE
    framework: str | None = None
    """The text of its `Framework` tag; "torch" for a `Tensor`."""
    default: str | None = None
    """The default's source text. A device parameter whose default names another parameter follows that one."""
    keyword_only: bool = False
    variadic: bool = False
    """Whether this is `*args`. A stub's `**kwargs` is left out."""
    many: bool = False
    """Whether it takes a sequence."""


@dataclass(frozen=True, slots=True)
class Result:
    """Describes one value that an operation returns, and the device that it is on."""

    role: Role
    device: str | None = None
    framework: str | None = None
    many: bool = False
    """Whether it is a sequence of any length, such as `list[Tensor[Same]]`."""


class Question(enum.Enum):
    """Lists the tests that a stub's `@syncs_if` can apply to the arguments that it names."""

    ON_GPU = "on_gpu"
    """One of them is a GPU tensor."""
    ON_CPU = "on_cpu"
    """One of them is a CPU tensor."""
    UNSET = "unset"
    """It is left out, or is None, False or -1."""
    EQUAL = "equal"
    """Two numbers are equal, where one that is left out is 0."""
    ON_OTHER_GPU = "on_other_gpu"
    """The first is on a GPU that the second is not on."""
    OUTNUMBERS = "outnumbers"
    """The first has so many elements for the size of the second that `isin` sorts them."""
    PUTS_FROM_HOST = "puts_from_host"
    """Among indices and values is a GPU mask as an index, or a CPU tensor that is no mask."""


@dataclass(frozen=True, slots=True)
class Condition:
    """One test of a `@syncs_if` decorator, with the parameters that it applies to."""

    question: Question
    parameters: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Rule:
    """The device rule of one signature of an operation: its parameters, its results and its traits."""

    name: str
    """The dotted name, such as "torch.cat" or "torch.Tensor.add"."""
    parameters: tuple[Parameter, ...]
    """For a method, `self` comes first."""
    results: tuple[Result, ...]
    """One for each member of a fixed-size tuple, else exactly one."""
    traits: frozenset[str] = frozenset()
    """The names of its decorators, such as "pointwise", "reduction", "syncs" or "property"."""
    syncs_if: tuple[Condition, ...] = ()
    """The CPU waits for the GPU when all of these hold, if there are any."""

    @property
    def is_in_place(self) -> bool:
        """Return whether the operation changes and returns its first argument.

        A stub may leave that to torch's naming: `add_`.
        """
        return "inplace" in self.traits or (self.name.endswith("_") and not self.name.endswith("__"))
