"""Lists the parameters of a constructor or a method, with those that it hands on to its base class."""

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any, NamedTuple

from torch import nn

from devtypes._scenarios.probing.reading import code
from devtypes._source.syntax import Definition, last_name

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_Chain = list[tuple[type, Any]]
"""The classes that define a method, from the subclass up, each with its version of the method."""


@dataclass(frozen=True)
class Slot:
    """One parameter that the probe can give a value."""

    name: str
    """The parameter's name. That of `*args` has its star."""
    is_required: bool
    is_positional: bool
    default: Any = None
    hint: Any = None
    function: Any = None
    owner: type = object


class _BaseCall(NamedTuple):
    """The arguments that a method itself gives to its base class's version, beside its `*args` and `**kwargs`."""

    positional: int
    named: set[str]


def call_method(kind: type) -> str | None:
    """Return the name of the method that says what a module takes, or None if it defines none."""
    for name in ("forward", "__call__"):
        if getattr(kind, name) is not getattr(nn.Module, name):
            return name
    return None


def takes_any_keyword(kind: type) -> bool:
    """Return whether a class's constructor has a `**kwargs`."""
    node = code.node_of(next(vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)))
    return node is not None and node.args.kwarg is not None


def slots_of(kind: type, method: str) -> list[Slot]:
    """Return the parameters of a class's method, without `self`."""
    owners = [base for base in kind.__mro__ if method in vars(base) and base not in (nn.Module, object)]
    slots = _slots([(owner, getattr(owner, method)) for owner in owners], method)
    if method != "__init__" or not inspect.isfunction(kind.__new__):
        return slots
    # Both get the same arguments. A subclass of Tensor or of tuple is built in `__new__` alone.
    of_new = slots_of_function(kind.__new__)[1:]
    if not owners:
        return of_new
    if {slot.name for slot in of_new if slot.is_required} <= {slot.name for slot in slots}:
        return slots
    return [replace(slot, is_positional=False, owner=kind) for slot in of_new if not slot.name.startswith("*")]


def slots_of_function(function: Any) -> list[Slot]:
    """Return the parameters of a plain function."""
    return _slots([(object, function)], "")


def _slots(chain: _Chain, method: str) -> list[Slot]:
    if not chain:
        return []
    owner, function = chain[0]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    takes_self = bool(method) and not isinstance(vars(owner)[method], staticmethod | classmethod)
    if parameters and takes_self and parameters[0].kind not in _VARIADIC:
        del parameters[0]
    slots = [_slot(parameter, function, owner) for parameter in parameters if parameter.kind not in _VARIADIC]
    args, kwargs = (_name_of_kind(parameters, kind) for kind in _VARIADIC)
    if not args and not kwargs:
        return slots

    node = code.node_of(function)
    if kwargs and node:
        slots += [
            Slot(key, is_required, False, None, None, function, owner) for key, is_required in _keys(node, kwargs)
        ]
    if owner is nn.Sequential:
        return [Slot("*args", False, True, (), None, function, owner)]
    base_call = _BaseCall(0, set()) if node is None else _base_call(node, method)
    if base_call is not None:
        known = base_call.named | {slot.name for slot in slots}
        inherited = [slot for slot in _slots(chain[1:], method)[base_call.positional :] if slot.name not in known]
        slots += _reachable(inherited, takes_keywords=bool(kwargs))
    elif args:
        is_needed = method != "__init__" and not any(slot.is_positional for slot in slots)
        slots.append(Slot(f"*{args}", is_needed, True, (), None, function, owner))
    return list({slot.name: slot for slot in reversed(slots)}.values())[::-1]


def _name_of_kind(parameters: list[Parameter], kind: object) -> str | None:
    return next((parameter.name for parameter in parameters if parameter.kind is kind), None)


def _reachable(inherited: list[Slot], takes_keywords: bool) -> list[Slot]:
    """Return the base class's parameters that a caller can reach: by name through `**kwargs`, or else by position."""
    if not takes_keywords:
        return [slot for slot in inherited if slot.is_positional]
    return [replace(slot, is_positional=slot.is_positional and slot.name.startswith("*")) for slot in inherited]


def _slot(parameter: Parameter, function: Any, owner: type) -> Slot:
    hint = None if parameter.annotation is Parameter.empty else parameter.annotation
    if isinstance(hint, str):
        with suppress(Exception):
            hint = eval(hint, inspect.unwrap(function).__globals__)
    is_required = parameter.default is Parameter.empty
    is_positional = is_required and parameter.kind is not Parameter.KEYWORD_ONLY
    default = None if is_required else parameter.default
    return Slot(parameter.name, is_required, is_positional, default, hint, function, owner)


def _keys(function: Definition, kwargs: str) -> Iterator[tuple[str, bool]]:
    """Yield each key that a function reads from its `**kwargs`, and whether that key must be there."""
    for node in ast.walk(function):
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(str(key)), ast.Load()) if name == kwargs:
                yield key, f"{key!r} in {kwargs}" not in ast.unparse(function)
            case ast.Call(ast.Attribute(ast.Name(name), "get" | "pop" as how), [ast.Constant(str(key)), *default]):
                if name == kwargs:
                    yield key, how == "pop" and not default


def _base_call(function: Definition, method: str) -> _BaseCall | None:
    """Return the call by which a method hands its spare arguments to its base class, or None if it does not."""
    for call in ast.walk(function):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == method:
            is_super = isinstance(call.func.value, ast.Call) and last_name(call.func.value.func) == "super"
            plain = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
            has_star = len(plain) < len(call.args) or any(keyword.arg is None for keyword in call.keywords)
            if has_star and (is_super or method == "__init__"):
                positional = len(plain) if is_super else max(len(plain) - 1, 0)  # `Base.__init__(self, ...)`
                return _BaseCall(positional, {keyword.arg for keyword in call.keywords if keyword.arg})
    return None
