"""Defines the ways in which a value can violate its annotation, and writes the error message for each."""

from typing import Any, NamedTuple

from devtypes._core import origins as _origins
from devtypes._core.errors import DeviceMismatchError, DevtypesError, FrameworkMismatchError, TypeMismatchError
from devtypes._core.private_names import MODULES
from devtypes._core.tags import DeviceTag, FrameworkTag
from devtypes._frameworks import lookup
from devtypes._frameworks.location import Where
from devtypes._frameworks.tracing import is_compiling

RESULT = "the return value"
YIELDED = "the yielded value"
SENT = "the sent value"

_CONVERSIONS = {
    "torch": "torch.as_tensor",
    "numpy": "numpy.asarray",
    "jax": "jax.numpy.asarray",
    "tensorflow": "tf.convert_to_tensor",
}


class Use(NamedTuple):
    """Records an argument or other checked value, with its name and the device or framework that it had."""

    path: str
    """How the function's author would write it, such as `feats[1]`."""
    value: Any
    found: Where
    """Its place, or the name of its framework."""


class Violation:
    """Describes one way in which a value violates its annotation.

    Trying the arms of a union makes many, so the message is written only when it is shown.
    """

    error: type[DevtypesError] = TypeMismatchError
    is_wrong_type = False
    """Whether the value is of another type altogether, as against the right type in the wrong place or shape."""
    path: str

    def message(self) -> str:
        raise NotImplementedError


class WrongType(Violation):
    """A violation by a value whose type is not the annotated one."""

    is_wrong_type = True

    def __init__(self, path: str, value: object, expected: str) -> None:
        self.path, self.value, self.expected = path, value, expected

    def message(self) -> str:
        kind = type(self.value)
        if self.value is None:
            found = "None"
        else:
            found = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
        return f"{quoted(self.path)} must be {self.expected}, not {found}"


class WrongContent(Violation):
    """A violation by a value of the right type that has a wrong shape, dtype, length or key."""

    def __init__(self, path: str, problem: str, is_wrong_type: bool = False) -> None:
        self.path, self.problem, self.is_wrong_type = path, problem, is_wrong_type

    def message(self) -> str:
        return f"{quoted(self.path)} {self.problem}"


class NotADevice(WrongContent):
    """A violation by a string that is tagged as a device but names none."""

    error = DeviceMismatchError


class WrongDevice(Violation):
    """Describes a value on another device than its annotation names, or than the value `first` that it must match."""

    error = DeviceMismatchError

    def __init__(self, use: Use, tag: DeviceTag, first: Use | None = None) -> None:
        self.path, self.use, self.tag, self.first = use.path, use, tag, first

    def message(self) -> str:
        use, first = self.use, self.first
        text = f"{quoted(use.path)} is on {use.found}, but "
        if first is None:
            text += f"it must be on {' or '.join([str(spec) for spec in self.tag.specs])}"
        else:
            text += f'{quoted(first.path)} is on {first.found}, and both are Device["{self.tag.variable}"]'
        for side in (use,) if first is None else (use, first):
            if origin := origin_of(side.value):
                text += f"\n  {quoted(side.path)} got its device at {origin}"
        return f"{text}\n  fix: {self._fix()}"

    def _fix(self) -> str:
        use, first = self.use, self.first
        if not lookup.is_tensor(use.value):
            return f"put {quoted(use.path)} on {self.tag.specs[0] if first is None else first.found}"
        if first is None:
            target = f'"{self.tag.specs[0]}"'
        elif lookup.is_tensor(first.value) and not _is_prose(first.path):
            target = f"{first.path}.device"
        else:
            target = f'"{first.found}"'
        origin = origin_of(use.value)
        create = f"give it that device at {origin}" if origin else f"create it with device={target}"
        return f"{'move it with ' if _is_prose(use.path) else 'use ' + use.path}.to({target}), or {create}"


class WrongFramework(Violation):
    """Describes a value of another framework than its annotation names, or than the value `first` it must match."""

    error = FrameworkMismatchError

    def __init__(self, use: Use, tag: FrameworkTag, first: Use | None = None, is_wrong_type: bool = False) -> None:
        self.path, self.use, self.tag, self.first, self.is_wrong_type = use.path, use, tag, first, is_wrong_type

    def message(self) -> str:
        use, first = self.use, self.first
        text = f"{quoted(use.path)} is from {use.found}, but "
        if first is None:
            text += f"it must be from {' or '.join(self.tag.names)}"
        else:
            text += f'{quoted(first.path)} is from {first.found}, and both are Framework["{self.tag.variable}"]'
        if origin := origin_of(use.value):
            text += f"\n  {quoted(use.path)} got its device at {origin}"
        wanted = self.tag.names[0] if first is None else first.found
        if lookup.array_framework(use.value) is None or wanted not in _CONVERSIONS:
            return f"{text}\n  fix: build it from {wanted} arrays"
        return f"{text}\n  fix: convert it with {_CONVERSIONS[wanted]}(...)"


def _is_prose(path: str) -> bool:
    return path.startswith("the ")


def quoted(path: str) -> str:
    return path if _is_prose(path) else f'"{path}"'


def origin_of(value: Any) -> str | None:
    """Return the "file:line" that decided the device of a tensor, a module or an optimizer, if that was recorded."""
    torch = lookup.TORCH.loaded()
    if torch is None or is_compiling():
        return None
    if isinstance(value, torch.nn.Module) and MODULES in vars(value):
        value = next(value.parameters(), next(value.buffers(), None))
    elif isinstance(value, torch.optim.Optimizer):
        value = next((parameter for group in value.param_groups for parameter in group["params"]), None)
    return _origins.describe(value) if isinstance(value, torch.Tensor) else None
