"""Naming a parameter in a way that outlives edits to its file."""

from typing import NamedTuple


class Parameter(NamedTuple):
    file: str
    function: str
    """Its qualified name."""
    name: str
