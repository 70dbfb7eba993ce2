"""Keeps the calls that are known to work: those that tests have made, and those that the probe has found so far."""

import json
import math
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
_MOST_COMPARED, _MOST_UNLIKE = 64, 10
_CHEAP, _ELEMENTS_PER_CALL = 2000, 2
"""The number of Python calls below which no example is preferred for its speed, and what a large tensor counts as."""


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
        self._build_costs: dict[str, float] = {}
        """For each class that a test has built, the fewest Python calls that this took."""
        self._objects: dict[str, list[tuple[values.Instance, set[values.Feature]]]] = {}
        """The known objects of each class, with their features. As keys, they would be slow to hash."""

    def add(self, rows: Iterable[Row]) -> None:
        """Add calls, given as JSON data, to the index. Earlier ones are offered first, unless they are costly."""
        rows = list(rows)
        for row in rows:
            if row["class"] and not row["function"] and "calls" in row:
                self._build_costs[row["class"]] = min(self._build_costs.get(row["class"], math.inf), row["calls"])
        for row in sorted(rows, key=lambda row: _band(row.get("calls", 0) + self._cost(_arguments_in(row)))):
            if row["class"]:
                self._by_class.setdefault(row["class"], []).append(row)
                self._objects.pop(row["class"], None)
            if row["function"]:
                self._by_function.setdefault(row["function"], []).append(row)
            if row["is_from_test"]:
                for name, value in (*row["built_with"].items(), *row["arguments"].items()):
                    if len(known := self._by_parameter.setdefault(name, [])) < _MOST and value not in known:
                        known.append(value)

    def _cost(self, data: Any) -> float:
        """Return roughly how many Python calls it is worth to make some encoded arguments, and to compute with them."""
        match data:
            case ["tensor", shape, *_]:
                return math.prod(shape) / _ELEMENTS_PER_CALL
            case ["items", items, *_]:
                return sum(map(self._cost, items))
            case ["instance", [module, name, _], parts]:
                return self._build_costs.get(f"{module}:{name}", 0) + self._cost(parts)
            case dict():
                return sum(map(self._cost, data.values()))
        return 0

    def rank(self, kind: type) -> float:
        """Return a key by which classes that have been built sort first, and of those the quick ones."""
        return _band(self._build_costs.get(encoding.key_of(kind), 0)) if self.can_build(kind) else math.inf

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

    def unlike(self, held: values.Instance) -> list[values.Instance]:
        """Return known objects of the same class, each with as many features as possible that the earlier ones lack."""
        key = encoding.key_of(held.kind)
        if key not in self._objects:
            distinct = {json.dumps(row["built_with"]): row["built_with"] for row in self._by_class.get(key, [])}
            built_with = (encoding.decode_arguments(data) for data in list(distinct.values())[:_MOST_COMPARED])
            self._objects[key] = [
                (values.Instance(held.kind, tuple(arguments.items())), values.features_of(arguments))
                for arguments in built_with
            ]
        objects, met = self._objects[key], values.features_of(dict(held.parts))
        found: list[values.Instance] = []
        while objects and len(found) < _MOST_UNLIKE:
            best, features = max(objects, key=lambda other: len(other[1] - met))
            if features <= met:
                break
            found.append(best)
            met |= features
        return found

    def for_parameter(self, name: str) -> Iterator[Value]:
        """Yield what tests have passed to parameters of this name, in any function."""
        for data in self._by_parameter.get(name, ()):
            yield from encoding.decode_arguments({name: data}).values()


def _band(cost: float) -> int:
    """Return 0 for a cheap example, and one more for each factor of four."""
    return math.ceil(math.log(max(cost / _CHEAP, 1), 4))


def _arguments_in(row: Row) -> dict[str, Any]:
    return {part: row[part] for part in ("built_with", "arguments")}


def _decoded(row: Row) -> Example:
    built_with, arguments = (encoding.decode_arguments(row[part]) for part in ("built_with", "arguments"))
    return Example(built_with, arguments, row["is_from_test"])
