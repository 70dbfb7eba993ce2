"""Defines an objection to proposed tags, and finds the functions whose tags are likeliest to have caused it."""

import re
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import NamedTuple

from devtypes._diagnostics.finding import Finding
from devtypes._static.inferred import RESULT, Base, InferredFunction

Suspect = tuple[Path, InferredFunction]


class Objection(NamedTuple):
    """A finding of devtypes, or an error of a type checker, in a version of the project's files."""

    identity: Hashable
    """What stays the same of it when tags are added. Its line and its words do not."""
    file: str
    scope: str
    """The qualified name of the function that it is in."""
    reason: str
    names: frozenset[str]
    """The names that its message quotes."""
    calls: frozenset[str] = frozenset()
    """The names that its function calls or reads as attributes."""
    other_files: frozenset[str] = frozenset()
    result: str = ""
    """The result of its function that it is about, such as "return" or "return.1", if it is about one."""

    @classmethod
    def of_finding(cls, finding: Finding) -> "Objection":
        """Return the objection that a static finding is."""
        about = re.match(r"the result(?:\[(\d+)\])?", finding.message)
        return cls(
            (finding.file, finding.scope, finding.code),
            finding.file,
            finding.scope,
            f"{finding.message} [{finding.code}]",
            quoted_names(finding.message, *(related.message for related in finding.related)),
            other_files=frozenset(related.file for related in finding.related),
            result="" if about is None else f"{RESULT}.{about[1]}" if about[1] else RESULT,
        )


def quoted_names(*messages: str) -> frozenset[str]:
    """Return the last part of each dotted name that stands in quotes in the messages."""
    return frozenset(name.rpartition(".")[2] for text in messages for name in re.findall(r'"([\w.]+)"', text))


def circles(objection: Objection, suspects: Collection[Suspect], bases: Collection[Base]) -> list[list[Suspect]]:
    """Return the suspects in groups by their distance from an objection, the nearest first.

    `bases` are the methods that the objection's function overrides, and so may inherit tags from.
    """
    inherited = {(base.file, base.name) for base in bases}
    by_distance: dict[tuple[bool, ...], list[Suspect]] = {}
    for path, function in suspects:
        name = function.name.rpartition(".")[2]
        distance = (
            (str(path), function.name) != (objection.file, objection.scope),
            name not in objection.names,
            (path, function.name) not in inherited,
            name not in objection.calls,
            str(path) not in {objection.file, *objection.other_files},
            name != objection.scope.rpartition(".")[2],  # It may override that method, or be its base.
            not any(slot.name in objection.names for slot in function.slots),
        )
        by_distance.setdefault(distance, []).append((path, function))
    return [by_distance[distance] for distance in sorted(by_distance)]
