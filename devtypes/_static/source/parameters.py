"""Identifies functions and their parameters by file and name, which stay valid when lines are edited."""

from typing import NamedTuple


class FunctionName(NamedTuple):
    file: str
    name: str
    """Its qualified name."""


class Parameter(NamedTuple):
    file: str
    function: str
    """Its qualified name."""
    name: str
