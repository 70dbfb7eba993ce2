"""Represents devices in the static analysis, and decides whether two of them can differ."""

import re
from typing import Literal, NamedTuple

ANY_INDEX = -1
_TYPES = ("cpu", "cuda", "mps", "xpu", "xla", "hpu", "mtia", "npu", "meta")
_LITERAL = re.compile(rf"({'|'.join(_TYPES)})(?::(\d{{1,4}}))?")
DEVICE_INITIALS = frozenset(name[0] for name in _TYPES)
"""The letters with which a string that names a device can begin."""


class AbstractDevice(NamedTuple):
    """A device as the analysis knows it: a concrete one, or a symbol for one that someone else chooses. Its kinds are:

    - cpu, fixed: the CPU, or the accelerator `name`. A fixed index of None is the current GPU.
    - auto: the GPU if the machine has one, as in `"cuda" if torch.cuda.is_available() else "cpu"`.
    - first: where JAX and TensorFlow put an array that nobody placed.
    - caller: wherever the caller keeps its arguments, with no sign that this is ever a GPU.
    - chosen: the same, in code that is meant to run on a GPU too: a `device` argument, a module's input.
    - own: wherever the module under analysis has been moved.
    - variable: the variable `name` of an annotation.
    """

    kind: Literal["cpu", "fixed", "auto", "first", "caller", "chosen", "own", "variable"]
    name: str = ""
    ordinal: int | None = None

    @property
    def is_free(self) -> bool:
        """Return whether the device is chosen by the code's caller or user, and not by the code itself."""
        return self.kind in ("caller", "chosen", "own", "variable")

    @property
    def is_anywhere(self) -> bool:
        """Return whether it is the variable that a value, or a field of one, gets when it may be on any device."""
        return self.kind == "variable" and " of " in f" {self.name}"

    def __str__(self) -> str:
        if self.kind == "variable":
            is_of_parameter = self.name.startswith("of ")
            return f'the device of "{self.name[3:]}"' if is_of_parameter else f'device "{self.name}"'
        if self.kind in _DESCRIPTIONS:
            return _DESCRIPTIONS[self.kind]
        if self.ordinal in (None, ANY_INDEX):
            return self.name or "the CPU"
        return f"{self.name or 'cpu'}:{self.ordinal}" if self.name or self.kind == "cpu" else f"device {self.ordinal}"


_DESCRIPTIONS = {
    "auto": "the default GPU",
    "first": "the default device",
    "caller": "the caller's device",
    "chosen": "the caller's device",
    "own": "the module's device",
}
CPU = AbstractDevice("cpu")
CUDA = AbstractDevice("fixed", "cuda")
AUTO = AbstractDevice("auto")
FIRST = AbstractDevice("first")
CALLER = AbstractDevice("caller")
CHOSEN = AbstractDevice("chosen")
OWN = AbstractDevice("own")


def parse_literal(text: str) -> AbstractDevice | None:
    """Return the device that a torch device string such as "cuda:1" names, or None if it names none."""
    match = _LITERAL.fullmatch(text)
    if match is None:
        return None
    return CPU if match[1] == "cpu" else AbstractDevice("fixed", match[1], None if match[2] is None else int(match[2]))


def can_differ(one: AbstractDevice, other: AbstractDevice) -> bool:
    """Return whether the two can be different devices, for some choice that the caller can make."""
    if one == other:
        return False
    kinds = {one.kind, other.kind}
    if "first" in kinds:
        return max(one.ordinal or 0, other.ordinal or 0) > 0
    if one.is_free and other.is_free:
        return kinds == {"variable"}
    if kinds <= {"cpu", "fixed"}:
        return _fixed_differ(one, other)
    # An annotation that demands some GPU is the caller's promise, and overrides nothing.
    return "variable" in kinds or ANY_INDEX not in (one.ordinal, other.ordinal)


def _fixed_differ(one: AbstractDevice, other: AbstractDevice) -> bool:
    types = {"cpu" if device.kind == "cpu" else device.name for device in (one, other)} - {""}
    if len(types) > 1:
        return True
    if ANY_INDEX in (one.ordinal, other.ordinal):
        return False
    if types == {"cpu"} and None in (one.ordinal, other.ordinal):
        return False
    return (one.ordinal or 0) != (other.ordinal or 0)
