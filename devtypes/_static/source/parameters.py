"""Identifies a function's parameter by file, function and name, which stay valid when lines are edited."""

from typing import NamedTuple


class Parameter(NamedTuple):
    file: str
    function: str
    """Its qualified name."""
    name: str
