"""Gathers what is known of a function beside its own code: the calls that runs saw, and its overrides."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from devtypes._diagnostics.observed_calls import OBJECT, STATE, ObservedCall, ObservedValue
from devtypes._static.inferred import OWN, RESULT, InferredFunction

_T = TypeVar("_T")

Call = dict[str, ObservedValue]
"""The values of one observed call, by name."""


class Evidence(NamedTuple):
    """The calls of a function and of its overrides, and the tags of those, all under its own parameters' names."""

    calls: list[Call]
    overrides: list[dict[str, str]]
    """For each method that overrides it, the tag of each parameter and result."""
    tied: set[str]
    """The parameters that its code, or that of an override, needs on the device of something else."""


class Observations:
    """The calls that runs saw, by function."""

    def __init__(self, calls: Iterable[ObservedCall]) -> None:
        self._calls: dict[tuple[str, str], list[Call]] = defaultdict(list)
        for call in calls:
            self._calls[os.path.realpath(call.file), call.function].append({value.name: value for value in call.values})

    def evidence(self, files: Mapping[Path, Sequence[InferredFunction]]) -> dict[tuple[Path, int], Evidence]:
        """Return the evidence for the function on each line of each file.

        An override without tags inherits those of its base, and callers of the base rely on them. So a call of an
        override counts as a call of each method that it overrides.
        """
        found: dict[tuple[Path, int], Evidence] = {}
        by_name: dict[tuple[str, str], Evidence] = {}
        overrides = []
        for path, functions in files.items():
            file = os.path.realpath(path)
            for function in functions:
                names = {slot.name for slot in function.slots if not is_result(slot.name)}
                # The other calls are of a setter, or of an older version.
                calls = [call for call in self._calls.get((file, function.name), ()) if names <= call.keys()]
                found[path, function.line] = Evidence(list(calls), [], _tied(function))
                by_name.setdefault((file, function.name), found[path, function.line])
                overrides += [(function, calls, base) for base in function.bases]
        for function, calls, base in overrides:
            if (theirs := by_name.get((os.path.realpath(base.file), base.name))) is not None:
                renaming = dict(base.parameters)
                theirs.calls.extend(_renamed(call, renaming) for call in calls)
                theirs.overrides.append(_renamed({slot.name: slot.tag for slot in function.slots}, renaming))
                theirs.tied.update(renaming[name] for name in _tied(function) if name in renaming)
        return found


def _tied(function: InferredFunction) -> set[str]:
    groups = {slot.name: slot.group for slot in function.slots if slot.group and not is_result(slot.name)}
    sizes = Counter(groups.values())
    return {name for name, group in groups.items() if group == OWN or sizes[group] > 1}


def is_result(name: str) -> bool:
    """Return whether a name is that of a result, or of a member of one."""
    return name.partition(".")[0] == RESULT


def _renamed(values: dict[str, _T], parameters: dict[str, str]) -> dict[str, _T]:
    """Return an override's values under the names of its base, without the parameters that the base lacks."""
    kept = {name: value for name, value in values.items() if is_result(name) or name in (OBJECT, STATE)}
    return kept | {parameters[name]: value for name, value in values.items() if name in parameters}
