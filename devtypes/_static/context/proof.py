"""Records what stands in the way of proving a function's contract, while that function runs."""

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

from devtypes._source.sites import Site
from devtypes._static.domain.devices import AbstractDevice


class Obstacle(NamedTuple):
    """One place at which the analysis did not know a device, or guessed it."""

    site: Site
    reason: str


@dataclass(slots=True)
class Attempt:
    """Records the unknowns, guesses and conflicts met while proving a function's device annotations.

    The proof succeeds if nothing is recorded.
    """

    unknown: Obstacle | None = None
    """The first value whose device was not known."""
    guess: Obstacle | None = None
    """The first step that rested on a guess."""
    has_conflict: bool = False
    """Whether two devices met that can differ."""
    has_merged: bool = False
    """Whether a device that differs between two paths was taken from one of them."""
    combined: set[ast.arg] = field(default_factory=set)
    """The untagged parameters that have met another tensor, and so are where that is."""
    ties: list[tuple[AbstractDevice, AbstractDevice]] | None = None
    """When annotations are being inferred, the pairs of devices that the code needs to be one."""
