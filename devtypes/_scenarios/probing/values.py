"""Describes arguments as plain data, so that a search can compare them and a trial can make them on any device."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

SIZE = 4
"""Every size starts as this one, so that those which must agree do."""


@dataclass(frozen=True)
class Constant:
    """A Python value that is passed as it is, with the text that shows it."""

    text: str
    value: Any = field(compare=False)


@dataclass(frozen=True)
class Tensor:
    """A tensor or a NumPy array, by its shape and dtype."""

    shape: tuple[int, ...] = (SIZE,) * 4
    dtype: str = "float32"
    fill: int | None = None
    """The value of every element, or None for random ones."""
    is_numpy: bool = False


@dataclass(frozen=True)
class DefaultTensor:
    """A tensor that is a parameter's default. It is on the CPU only because it was made on import."""

    tensor: Any = field(compare=False)


@dataclass(frozen=True)
class Items:
    """A list, a tuple or a dict of values."""

    items: tuple["Value", ...]
    kind: type = list
    keys: tuple[str, ...] = ()
    """The keys, if it is a dict."""


@dataclass(frozen=True)
class Record:
    """A configuration or a batch, which has whatever attribute or key it is asked for."""


@dataclass(frozen=True)
class Layer:
    """A stand-in for a module, a function or the class of a layer."""


@dataclass(frozen=True)
class Instance:
    """An object of a class, whose constructor's arguments lie under its path in the plan."""

    kind: type


@dataclass(frozen=True)
class Device:
    """An argument that chooses the GPU: a `torch.device`, "cuda:1", 1, [1], or a constant such as True."""

    form: Literal["device", "name", "index", "indices", "switch"]
    switch: Constant | None = None
    """For the form "switch", the value that chooses the GPU."""
    switch_for_cpu: Constant | None = None


Value = Constant | Tensor | DefaultTensor | Items | Record | Layer | Instance | Device
Path = tuple[str, ...]
"""Names an argument or a part of one, as ("init", "config", "width") and ("call", "features", "0") do."""
Plan = Mapping[Path, Value]
"""The arguments of a constructor and of a call. One that is left out keeps its default or gets its first candidate."""
INIT: Path = ("init",)
CALL: Path = ("call",)


def constant(value: object) -> Constant:
    """Return the description of a value that is passed as it is."""
    return Constant(getattr(value, "__name__", None) or repr(value), value)


def of(value: object) -> Value:
    """Return the description of a Python value. A description is returned unchanged."""
    if isinstance(value, Value):
        return value
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return Items(tuple(map(of, value)), type(value))
    return constant(value)


def changed(plan: Plan, changes: Plan) -> Plan:
    """Return a plan with some values replaced. The old values' parts go with them."""
    kept = {path: value for path, value in plan.items() if not any(path[: len(prefix)] == prefix for prefix in changes)}
    return {**kept, **changes}


def parts(plan: Plan, path: Path) -> list[Path]:
    """Return the paths in a plan that lie directly under this one."""
    return [part for part in plan if part[:-1] == path]


def integer(value: Value) -> int | None:
    """Return the integer that a value describes, or None if it is no integer."""
    return value.value if isinstance(value, Constant) and type(value.value) is int else None
