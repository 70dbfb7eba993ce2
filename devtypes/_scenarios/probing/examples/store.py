"""Keeps the calls that are known to work: those that tests have made, and those that the probe has found so far."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.examples import encoding
from devtypes._scenarios.probing.values import Value

Arguments = dict[str, Value]
Row = dict[str, Any]
"""One call as JSON data. `row_of` makes it."""

_MOST = 6
"""How many calls are kept for each function, each class and each parameter's name."""


@dataclass(frozen=True)
class Example:
    """The arguments of one call that has worked, and those with which its object was built."""

    built_with: Arguments
    """The arguments of the constructor of its object."""
    arguments: Arguments
    is_from_test: bool


def row_of(
    kind: type | None,
    built_with: Mapping[str, Value],
    function: object,
    arguments: Mapping[str, Value],
    is_from_test: bool,
) -> Row:
    """Return a constructor call, a function call or a method call as JSON data."""
    return {
        "class": encoding.key_of(kind) if kind else None,
        "built_with": encoding.encode_arguments(built_with),
        "function": encoding.key_of(function) if function else None,
        "arguments": encoding.encode_arguments(arguments),
        "is_from_test": is_from_test,
    }


class Examples:
    """An index of calls that have worked, by class, function and parameter name.

    They are decoded only when asked for, since that may import a file of tests.
    """

    def __init__(self) -> None:
        self._by_class: dict[str, list[Row]] = {}
        self._by_function: dict[str, list[Row]] = {}
        self._by_parameter: dict[str, list[Any]] = {}

    def add(self, rows: Iterable[Row]) -> None:
        """Add calls, given as JSON data, to the index. Earlier ones are offered first."""
        for row in rows:
            if row["class"]:
                self._by_class.setdefault(row["class"], []).append(row)
            if row["function"]:
                self._by_function.setdefault(row["function"], []).append(row)
            if row["is_from_test"]:
                for name, value in (*row["built_with"].items(), *row["arguments"].items()):
                    if len(known := self._by_parameter.setdefault(name, [])) < _MOST and value not in known:
                        known.append(value)

    def can_build(self, kind: type) -> bool:
        """Return whether arguments are known that have built an object of this class."""
        return encoding.key_of(kind) in self._by_class

    def of_class(self, kind: type) -> list[Example]:
        """Return some uses of a class's objects: the calls of their methods, and then their mere building."""
        rows = sorted(self._by_class.get(encoding.key_of(kind), []), key=lambda row: not row["arguments"])
        return list(map(_decoded, rows[:_MOST]))

    def of_function(self, function: object, kind: type | None) -> list[Example]:
        """Return some calls of a function or, with a class, of a method on that class's objects."""
        key = encoding.key_of(kind) if kind else None
        rows = [row for row in self._by_function.get(encoding.key_of(function), []) if row["class"] == key]
        return list(map(_decoded, rows[:_MOST]))

    def instance_of(self, kind: type) -> values.Instance:
        """Return an object of a class, with the arguments that have built one, if there are any."""
        rows = self._by_class.get(encoding.key_of(kind))
        return values.Instance(kind, tuple(encoding.decode_arguments(rows[0]["built_with"]).items()) if rows else ())

    def for_parameter(self, name: str) -> Iterator[Value]:
        """Yield what tests have passed to parameters of this name, in any function."""
        for data in self._by_parameter.get(name, ()):
            yield from encoding.decode_arguments({name: data}).values()


def _decoded(row: Row) -> Example:
    built_with, arguments = (encoding.decode_arguments(row[part]) for part in ("built_with", "arguments"))
    return Example(built_with, arguments, row["is_from_test"])
