"""Provides simple queries on any abstract value, such as whether it is None, a number or a tensor."""

from collections.abc import Iterator

from devtypes._static.domain.references import Dict
from devtypes._static.domain.structures import NUMBER, Choice, Seq, Value
from devtypes._static.domain.values import TENSOR, Array, Cell, Const, DeviceValue, Operand, Param, Place, Symbolic

_PLACED = (Array, DeviceValue, Const)
_HOLDERS = (Cell, Operand)
_NESTING = frozenset({Choice, Seq, Dict})


def is_none(value: Value | None) -> bool:
    """Return whether an argument is None or was left out."""
    return value is None or (type(value) is Const and value.value is None)


def integer(value: Value | None) -> int | None:
    return value.value if type(value) is Const and type(value.value) is int else None


def string(value: Value | None) -> str | None:
    return value.value if type(value) is Const and type(value.value) is str else None


def is_number(value: Value | None) -> bool:
    return value is NUMBER or (type(value) is Const and isinstance(value.value, (int, float, complex)))


def array_of(value: Value | None) -> Array | None:
    """Return the array that `value` is, or may be, or None if it is no array."""
    if type(value) is Array:
        return value
    return value.array if isinstance(value, Cell) else None


def place_of(value: Value | Operand | None) -> Place | None:
    """Return the device of an array or a device value, with its origin, or None if that is not known."""
    if type(value) is Symbolic:
        array = value.slots.get("array")
        return array.place if type(array) is Array else None
    if isinstance(value, _PLACED):
        return value.place
    return value.array.place if isinstance(value, _HOLDERS) else None


def is_tensor(value: Value | None) -> bool:
    """Return whether `value` is certainly a torch tensor."""
    if type(value) is Array:
        return value.framework == "torch"
    return type(value) is Param or (type(value) is Symbolic and value.certainty == TENSOR)


def alternatives(value: Value) -> Iterator[Value]:
    """Yield each value that `value` can be, by taking both sides of every choice."""
    if type(value) is Choice:
        yield from alternatives(value.then)
        yield from alternatives(value.otherwise)
    else:
        yield value


def contents(value: Value, depth: int = 3) -> list[Value]:
    """Return the values inside a container, through nested containers and choices, or else `value` itself."""
    if type(value) not in _NESTING:
        return [value]
    if type(value) is Choice:
        return contents(value.then, depth) + contents(value.otherwise, depth)
    found: list[Value] = []
    if depth and isinstance(value, (Seq, Dict)):
        for inner in value.items.values if isinstance(value, Seq) else value.slots.values():
            if type(inner) in _NESTING:
                found += contents(inner, depth - 1)
            else:
                found.append(inner)
    return found
