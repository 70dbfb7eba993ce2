"""Describes arguments as plain data, so that a search can compare them and they can be created on any device."""

import enum
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

SIZE = 4
"""Every size starts as this one, so that those which must agree do."""

Pattern = Literal["signed", "identity", "definite", "simplex", "sorted", "missing", "weight"]
"""Numbers of both signs, identity or positive definite matrices, rows that sum to one, rows in rising order, numbers
with a NaN among them, or a parameter that has a gradient."""
Parts = tuple[tuple[str, "Value"], ...]
"""The named parts that a value starts with. A plan's own entries for them go first."""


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
    pattern: Pattern | None = None
    data: tuple[float, ...] = ()
    """The numbers of a real tensor. If they do not fill the shape, others of their range are made."""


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

    parts: Parts = ()


@dataclass(frozen=True)
class Layer:
    """A stand-in for a module, a function or the class of a layer."""

    gives: Literal["input", "mean", "result"] = "input"
    """What it returns: its first tensor, the mean of that as a loss would, or its made-up part named "result"."""
    parts: Parts = ()


@dataclass(frozen=True)
class Instance:
    """Describes an argument that is an object of a class. Its constructor's arguments lie under its path."""

    kind: type
    parts: Parts = ()


@dataclass(frozen=True)
class Optimizer:
    """A real optimizer, for the weights of the called object and of the modules among the earlier arguments."""


@dataclass(frozen=True)
class Supplied:
    """Describes an argument whose value comes from the user's `probe-arguments` function."""

    callee: str
    parameter: str


@dataclass(frozen=True)
class File:
    """The path of a file, or of a folder, in which one made-up call can save what another loads."""

    is_folder: bool = False


@dataclass(frozen=True)
class Earlier:
    """Describes a call that is made before the probed one, such as `fit`. Its arguments lie under its path."""

    attribute: str
    """The name of a method of the same class, or of a function of the same file."""


@dataclass(frozen=True)
class DeviceArgument:
    """An argument that chooses the GPU: a `torch.device`, "cuda:1", 1, [1], or a constant such as True."""

    form: Literal["device", "name", "index", "indices", "switch"]
    switch: Constant | None = None
    """For the form "switch", the value that chooses the GPU."""
    switch_for_cpu: Constant | None = None


Value = (
    Constant
    | Tensor
    | DefaultTensor
    | Items
    | Record
    | Layer
    | Instance
    | Optimizer
    | Supplied
    | File
    | Earlier
    | DeviceArgument
)
Path = tuple[str, ...]
"""Names an argument or a part of one, as ("init", "config", "width") and ("call", "features", "0") do."""
Plan = Mapping[Path, Value]
"""The arguments of a constructor and of a call. One that is left out keeps its default or gets its first candidate."""
Feature = tuple[str, ...]
"""The path of an argument, followed by one thing that is true of its value."""
INIT: Path = ("init",)
CALL: Path = ("call",)
DOUBLE: Path = ("double",)
"""If a plan has this path, its module is converted with `.double()` once it is built."""


def constant(value: object) -> Constant:
    """Return the description of a value that is passed as it is."""
    name = getattr(value, "__name__", None)
    return Constant(name if isinstance(name, str) else re.sub(r" at 0x\w+", "", repr(value)), value)


def of(value: object) -> Value:
    """Return the description of a Python value. A description is returned unchanged."""
    if isinstance(value, Value):
        return value
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return Items(tuple(map(of, value)), type(value))
    return constant(value)


def changed(plan: Plan, changes: Plan, without: Collection[Path] = ()) -> Plan:
    """Return a copy of a set of arguments with some values replaced and some left out, along with their parts."""
    gone = (*changes, *without)
    return {**{path: value for path, value in plan.items() if not is_under(path, gone)}, **changes}


def is_under(path: Path, prefixes: Collection[Path]) -> bool:
    """Return whether a path is one of some others, or names a part of one."""
    return any(path[:length] in prefixes for length in range(1, len(path) + 1)) if prefixes else False


def parts(plan: Plan, path: Path) -> list[Path]:
    """Return the paths of the arguments, fields or items that lie directly under `path`."""
    return [part for part in plan if part[:-1] == path]


def path_of_attribute(name: str) -> Path:
    """Return the path of a value that is stored in an attribute of the object just before the call."""
    return *CALL, f"self.{name}"


def attribute_at(path: Path) -> str:
    """Return the attribute whose value lies at or above a path, or "" if the path is that of an argument."""
    return path[1].removeprefix("self.") if path[:1] == CALL and path[1:] and path[1].startswith("self.") else ""


def is_input(path: Path) -> bool:
    """Return whether a path lies among the arguments of a call, and not those of the object's constructor."""
    return path[:1] != INIT


def earlier_calls(plan: Plan) -> list[tuple[Path, str]]:
    """Return the path and the name of each call that comes before the probed one, in their order."""
    return sorted((path, value.attribute) for path, value in plan.items() if isinstance(value, Earlier))


def as_earlier(plan: Plan, attribute: str) -> Plan:
    """Return the arguments with their main call turned into the last preparatory one, so that another can follow."""
    root = (f"earlier {len(earlier_calls(plan))}",)
    moved = {(*root, *path[1:]) if path[:1] == CALL else path: value for path, value in plan.items()}
    return {root: Earlier(attribute), **moved}


def folded(plan: Plan, root: Path) -> dict[str, Value]:
    """Return the values directly under a path by their names, each with all of its parts inside it."""
    return {path[-1]: whole(plan, path) for path in parts(plan, root)}


def whole(plan: Plan, path: Path) -> Value:
    """Return the value at a path, with all of its parts inside it."""
    value = plan[path]
    if isinstance(value, Items):
        inner, names = folded(plan, path), value.keys or map(str, range(len(value.items)))
        return replace(value, items=tuple(inner.get(name, item) for name, item in zip(names, value.items, strict=True)))
    if isinstance(value, Instance | Record | Layer):
        return replace(value, parts=tuple((dict(value.parts) | folded(plan, path)).items()))
    return value


def features_of(arguments: Mapping[str, Value], root: Path = ()) -> set[Feature]:
    """Return what a branch might tell apart in some arguments: their classes, ranks, flags and modes, but no sizes."""
    return {feature for name, value in arguments.items() for feature in _features((*root, name), value)}


def _features(path: Path, value: Value) -> Iterator[Feature]:
    match value:
        case Constant(_, dict() as held):
            yield from ((*path, "dict", item if type(item) is str else type(item).__name__) for item in held.values())
            yield *path, "dict", "mixed" if len({type(item) for item in held.values()}) > 1 else "uniform"
        case Constant(text, held):
            yield *path, text if isinstance(held, bool | str | enum.Enum) else type(held).__name__
        case Tensor(shape, dtype, is_numpy=is_numpy):
            yield *path, f"{len(shape)} axes"
            yield *path, "array" if is_numpy else dtype
        case Items(items, _, keys):
            yield *path, "items"
            for key, item in zip(keys or ("",) * len(items), items, strict=True):
                yield from _features((*path, key), item)
        case Instance(kind, inner):
            yield *path, kind.__qualname__
            yield from features_of(dict(inner), path)
        case _:
            yield *path, type(value).__name__


def integer(value: Value) -> int | None:
    """Return the integer that a value describes, or None if it is no integer."""
    return value.value if isinstance(value, Constant) and type(value.value) is int else None
