"""Finds the class that defines a method, and the methods of base classes that it overrides."""

import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

_NOT_INHERITED = ("__init__", "__new__", "__post_init__", "__init_subclass__")
"""The methods that need not take what their base's do."""


def defining_class(kind: type, qualname: str) -> type | None:
    """Return the class, among `kind` and its bases, whose body holds the method of this qualified name."""
    owner, _, name = qualname.rpartition(".")
    return next((base for base in kind.__mro__ if base.__qualname__ == owner and name in vars(base)), None)


def overridden(owner: type, name: str) -> Iterator[tuple[type, Any]]:
    """Yield each base class that defines the method or property `name`, with its function, the nearest first."""
    if name in _NOT_INHERITED or getattr(vars(owner).get(name), "fset", None) is not None:
        return  # A setter has the name of its getter, and another signature.
    for base in owner.__mro__[1:]:
        member = vars(base).get(name)
        if isinstance(member, (staticmethod, classmethod)):
            member = member.__func__
        elif isinstance(member, property):
            member = member.fget
        elif isinstance(member, functools.cached_property):
            member = member.func
        is_function = callable(member) and isinstance(inspect.unwrap(member), types.FunctionType)
        if is_function and base.__module__.partition(".")[0] != "torch":
            yield base, member


def positions(override: inspect.Signature, base: inspect.Signature) -> list[int | None]:
    """Return, for each parameter of an override, the position of the base's parameter that it stands for.

    That is the one of the same name, or else the one in the same place, if the override has renamed it.
    """
    theirs = list(base.parameters.values())
    found: list[int | None] = []
    for position, ours in enumerate(override.parameters.values()):
        match = base.parameters.get(ours.name)
        if match is None and ours.kind < ours.VAR_POSITIONAL and position < len(theirs):
            renamed = theirs[position]
            match = renamed if renamed.kind < ours.VAR_POSITIONAL and renamed.name not in override.parameters else None
        fits = match is not None and (match.kind == ours.kind or not (_is_variadic(ours) or _is_variadic(match)))
        found.append(theirs.index(match) if match is not None and fits else None)
    return found


def _is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
