"""What an engine has found out about a bug, as data with no wording. `findings.finding_for` turns it into words."""

import ast
import enum
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from devtypes._core.codes import Code
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition


class NamedDevice(NamedTuple):
    """A device as a finding names it, with who decides it."""

    label: str
    """Such as "the CPU", "cuda:1" or "the caller's device"."""
    kind: Literal["cpu", "fixed", "auto", "chosen"]
    """The CPU; a GPU that the code names; a GPU if the machine has one; or whatever the code's caller chooses."""

    def __str__(self) -> str:
        return self.label


CPU = NamedDevice("the CPU", "cpu")


Event = Literal["decided", "declared", "named", "computed", "called", "passed on", "collected", "passed in"]
"""What happened to a tensor or to its device at one line. `phrases` has the sentence for each."""


class Step(NamedTuple):
    """One thing that happened to a tensor or its device, such as being computed or passed in, and the line."""

    event: Event
    site: Site


@dataclass(frozen=True)
class Operand:
    """A tensor in a failing operation: its name, its device, and the lines by which it got there."""

    name: str
    """Its variable in quotes, or a description such as "a tensor"."""
    device: NamedDevice
    history: tuple[Step, ...] = ()


class Basis(enum.IntEnum):
    """Why an expression gives the right device, from the best reason to the worst."""

    REFERENCE = enum.auto()
    """It is a tensor variable from which the reference operand has its device."""
    INPUT = enum.auto()
    """It is the first input of a module's method, and the reference operand belongs to that module."""
    DEVICE_VARIABLE = enum.auto()
    OWN_WEIGHT = enum.auto()
    """It is a parameter or a buffer that the module around the site always has."""
    REFERENCE_MEMBER = enum.auto()
    """It is a tensor inside a variable, such as `batch["x"]`, from which the reference operand has its device."""
    OTHER_TENSOR = enum.auto()
    USED_MEMBER = enum.auto()
    """It is a tensor inside a variable, in attributes or under keys that the function itself names."""
    OTHER_ATTRIBUTE = enum.auto()
    OWN_PARAMETERS = enum.auto()
    """It is `next(module.parameters())`, which fails in the replicas of `nn.DataParallel`."""
    OTHER_MEMBER = enum.auto()
    LITERAL = enum.auto()


class Target(NamedTuple):
    """An expression, such as `x.device`, that gives the right device at some line."""

    expression: str
    basis: Basis
    is_proven: bool = False
    """Whether the engine has shown that it reads a tensor which is on that device in every call."""


class MoveAtUse(NamedTuple):
    """An operand of a failing operation that a fix could wrap in `.to(...)`, with the devices that it could name."""

    site: Site
    """The failing operation, or the call that leads to it."""
    operand: ast.expr
    targets: tuple[Target, ...]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """The cause of a device bug, with the line to change. Each subclass is one kind of cause."""

    site: Site
    """The line to change."""


@dataclass(frozen=True, kw_only=True)
class Clash(Diagnosis):
    """Two tensors on different devices meet in one operation."""

    wrong: Operand
    reference: Operand
    """The operand whose device is taken to be right."""
    use: Site
    """The operation that fails."""
    contract: str = ""
    """The description of the annotation that this breaks, if there is one."""
    move_at_use: MoveAtUse | None = None
    operator_advice: str = ""
    """What the operator's own rule advises, for when nothing better is known."""


class ClashFields(TypedDict):
    """The fields of `Clash`, which an engine gathers before it knows the kind of cause."""

    wrong: Operand
    reference: Operand
    use: Site
    contract: str
    move_at_use: MoveAtUse | None
    operator_advice: str


@dataclass(frozen=True, kw_only=True)
class Meeting(Clash):
    """A device mismatch that no earlier line is to blame for, so the failing operation itself is reported."""

    reference_variable: str = ""
    """The variable that holds the reference operand there."""


Origin = Literal["default", "literal", "given", "move", "layer", "layer in call", "load", "batch", "state"]
"""How a tensor came to its device.

It was made with no device, with a literal one, or with one from a variable; it was moved; it belongs to a layer that
nobody moved, or to one that a module builds as it runs; it was loaded; it is part of a batch; or it is an
optimizer's state.
"""


@dataclass(frozen=True, kw_only=True)
class Misplaced(Clash):
    """A device mismatch caused by the line that made, loaded or moved a tensor onto the wrong device."""

    origin: Origin
    targets: tuple[Target, ...] = ()
    """The ways to name the right device at the site."""
    route: tuple[Site, ...] = ()
    """The calls that lead from the site's function to the use, and the use. Empty if that function has returned."""
    named_at: Site | None = None
    """Where the literal device or the legacy type was written."""
    was_right_before: bool = False
    """Whether it is a move that took the tensor away from the right device."""
    moves_to_tensor: bool = False
    """Whether it is `.to(other)` with a tensor, which sets the dtype too."""
    is_value_of_site: bool = True
    """Whether the site's own value is the layer, which some other object may have built for itself."""
    is_only_source: bool = False
    """Whether the engine has shown that the operand comes from the site on every path."""
    is_needed_on_cpu: bool = False
    """Whether other code relies on the tensor being on the CPU."""


@dataclass(frozen=True, kw_only=True)
class OmittedDevice(Clash):
    """A device mismatch caused by a call that leaves out the device argument of the function that it calls."""

    parameter: str
    made_at: Site
    """Where the tensor is made."""
    callee: Definition | None = None
    """The function that is called, if it may only pass the device on to the one that makes the tensor."""
    targets: tuple[Target, ...] = ()
    """The ways to name the right device at the call. Empty if the parameter takes a tensor and not a device."""
    route: tuple[Site, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CopiedBeforeMove(Clash):
    """A device mismatch caused by making a tensor from a module's parameter before the module was moved."""

    moved_at: Site


Holder = Literal["tensor", "list", "tuple", "dict", "object"]
"""What a plain attribute is."""

Contents = Literal["tensors", "trained tensors", "layers", "parameters", "mixed"]
"""What a plain attribute is, or holds, on every path."""


@dataclass(frozen=True, kw_only=True)
class LeftBehind(Clash):
    """A device mismatch caused by a plain attribute of a module, which `Module.to()` does not move."""

    attribute: str
    holder: Holder
    contents: Contents
    made_at: Site
    """Where the tensor got its device."""
    keys: tuple[object, ...] = ()
    """The keys, if the holder is a dict."""
    is_set_by_base: bool = False
    """Whether a base class sets an attribute of the same name."""
    owner_has_parameters: bool = True


@dataclass(frozen=True, kw_only=True)
class IndexOnGpu(Clash):
    """A GPU tensor indexes one that the program put on the CPU on purpose. The index is the wrong operand."""

    index: ast.expr | None


@dataclass(frozen=True, kw_only=True)
class NeedsCpu(Diagnosis):
    """A bug in which a tensor that is not on the CPU is given to something that reads CPU memory, such as NumPy."""

    wrong: Operand
    consumer: str
    """Such as "numpy()", "NumPy" or "pack_padded_sequence"."""
    operand: ast.expr | None = None
    """The argument that is the tensor."""
    collected_at: Site | None = None
    """The call that added the tensor to a list, if the site gets that list."""
    is_always_tensor: bool = False
    """Whether the engine has shown that the operand is a torch tensor in every call."""
    operator_advice: str = ""


@dataclass(frozen=True, kw_only=True)
class DroppedMove(Diagnosis):
    """A bug in which a statement such as `x.to(device)` moves a tensor and throws the result away."""

    receiver: ast.expr
    holds: Literal["tensor", "parameter", "trained tensor", "frozen field"] = "tensor"
    can_assign: bool = False
    """Whether assigning to the receiver is possible, and reaches its later uses."""
    is_harmful: bool = False
    """Whether keeping the result would make other code fail."""


@dataclass(frozen=True, kw_only=True)
class MovedParameter(Diagnosis):
    """A bug in which a new `nn.Parameter` is moved, and the copy, which is a plain tensor, is stored in a module."""

    stored_at: Site


@dataclass(frozen=True, kw_only=True)
class MovedLeaf(Diagnosis):
    """A bug in which a trainable tensor is moved, and the copy, which is no leaf, is given to an optimizer."""

    use: Site


@dataclass(frozen=True, kw_only=True)
class GpuIndexOfTensor(Diagnosis):
    """A bug in which a GPU's index is taken from a tensor that can be on the CPU, as in `.cuda(x.get_device())`."""

    tensor: ast.expr


@dataclass(frozen=True, kw_only=True)
class DeviceNotPassedOn(Diagnosis):
    """A bug in which a function that has a `device` leaves its callee's `device` to a hardcoded default."""

    callee: str
    device: NamedDevice
    default_at: Site


@dataclass(frozen=True, kw_only=True)
class LegacyDefaultQuery(Diagnosis):
    """A bug in which code asks `torch.Tensor().device` for the default device, ignoring `torch.set_default_device`."""


@dataclass(frozen=True, kw_only=True)
class ShufflesOnCpu(Diagnosis):
    """A bug in which a loader shuffles with a generator on the CPU while the default device is a GPU."""

    device: NamedDevice
    default_at: Site


class ForeignArray(NamedTuple):
    """An array in an operation that mixes frameworks: its name, its framework and the line that made it."""

    name: str
    framework: str | None
    made_at: Site | None


@dataclass(frozen=True, kw_only=True)
class MixedFrameworks(Diagnosis):
    """A bug in which one operation combines arrays of two frameworks, such as torch and JAX."""

    arrays: tuple[ForeignArray, ...]
    contract: str = ""


@dataclass(frozen=True, kw_only=True)
class HostWaits(Diagnosis):
    """A slowdown in which an expression makes the CPU wait for the GPU, in code that runs at every step."""

    inside: Literal["forward", "a training loop"]
    action: str = ""
    """What is done with the site's value, such as "testing", if the site itself does not show it."""


@dataclass(frozen=True, kw_only=True)
class Stale(Clash):
    """A device mismatch caused by a tensor in an attribute, which stayed on its device when the object was moved."""

    attribute: str
    is_cache: bool
    """Whether a call stored it. Otherwise the class has a `.to()` of its own, which misses it."""


@dataclass(frozen=True, kw_only=True)
class UnchosenResult(Diagnosis):
    """A bug in which a tensor is put on another device than the caller's, and reaches the caller at `use`."""

    use: Site
    device: str
    wanted: str
    is_for_callback: bool
    targets: tuple[Target, ...] = ()
    """The ways to name the caller's device at the site."""


@dataclass(frozen=True, kw_only=True)
class LoadsGpuFile(Diagnosis):
    """A bug in which code loads tensors that were saved on a GPU, and gives its caller no way to put them elsewhere."""

    device: str


@dataclass(frozen=True, kw_only=True)
class WrongGenerator(Diagnosis):
    """A bug in which a library draws random numbers on one kind of device from a generator on another.

    `site` is the line that makes the generator, or that builds the loader which does.
    """

    use: Site
    device: str
    wanted: str
    is_given: bool
    """Whether the site makes the generator itself."""


@dataclass(frozen=True, kw_only=True)
class UnsupportedData(Diagnosis):
    """A bug in which code makes data of a dtype that the GPU lacks, and a library moves it there."""

    use: Site
    dtype: str
    device: str


@dataclass(frozen=True, kw_only=True)
class RefusedKernel(Diagnosis):
    """A bug in which a call asks for work that the GPU cannot do and the CPU can, such as a product of integers."""

    reason: str
    operator_advice: str
    wrong: Operand
    operands: tuple[ast.expr, ...]
    """The arguments that are tensors."""
    targets: tuple[Target, ...]
    """The ways to name their GPU at the site."""


@dataclass(frozen=True, kw_only=True)
class RaisedOnGpu(Diagnosis):
    """A bug in which a line raises an error on a GPU, in a call that works on the CPU."""

    error_type: str
    error_message: str
    device: str


@dataclass(frozen=True, kw_only=True)
class Refused(Diagnosis):
    """A problem that comes with its own code and message, from an operator, `strict()` or the reader of annotations."""

    code: Code
    reason: str
    operator_advice: str = ""
    wrong: Operand | None = None
