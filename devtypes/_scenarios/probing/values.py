"""Describes arguments as plain data, so that a search can compare them and a trial can make them on any device."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

SIZE = 4
"""Every size starts as this one, so that those which must agree do."""


@dataclass(frozen=True)
class Constant:
    text: str
    value: Any = field(compare=False)


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...] = (SIZE,) * 4
    dtype: str = "float32"
    fill: int | None = None
    """The value of every element, where any will not do."""
    is_numpy: bool = False


@dataclass(frozen=True)
class DefaultTensor:
    """A parameter's default, which is on the CPU only because it was made when its file was imported."""

    tensor: Any = field(compare=False)


@dataclass(frozen=True)
class Items:
    items: tuple["Value", ...]
    kind: type = list
    keys: tuple[str, ...] = ()
    """Those of a dict."""


@dataclass(frozen=True)
class Record:
    """A configuration or a batch, which has whatever attribute or key it is asked for."""


@dataclass(frozen=True)
class Layer:
    """Stands in for a module, a function or the class of a layer."""


@dataclass(frozen=True)
class Instance:
    kind: type


@dataclass(frozen=True)
class Device:
    """What a GPU's user passes to say so: `torch.device`, "cuda:1", 1, [1], or a constant such as True."""

    form: Literal["device", "name", "index", "indices", "switch"]
    switch: Constant | None = None
    """For the form "switch", the value that chooses the GPU."""
    switch_for_cpu: Constant | None = None


Value = Constant | Tensor | DefaultTensor | Items | Record | Layer | Instance | Device
Path = tuple[str, ...]
"""Names an argument or a part of one, as ("init", "config", "width") and ("call", "features", "0") do."""
Plan = Mapping[Path, Value]
"""The arguments of a constructor and of a call. What it leaves out is left to its default, or gets its first guess."""
INIT: Path = ("init",)
CALL: Path = ("call",)


def constant(value: object) -> Constant:
    return Constant(getattr(value, "__name__", None) or repr(value), value)


def of(value: object) -> Value:
    if isinstance(value, Value):
        return value
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return Items(tuple(map(of, value)), type(value))
    return constant(value)


def changed(plan: Plan, changes: Plan) -> Plan:
    """A new value takes the place of the old one's parts too."""
    kept = {path: value for path, value in plan.items() if not any(path[: len(each)] == each for each in changes)}
    return {**kept, **changes}


def parts(plan: Plan, path: Path) -> list[Path]:
    return [each for each in plan if each[:-1] == path]


def integer(value: Value) -> int | None:
    return value.value if isinstance(value, Constant) and type(value.value) is int else None
