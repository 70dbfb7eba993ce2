"""The parameters of a constructor or a method, with those that it hands on to its base class."""

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

from torch import nn

from devtypes._scenarios.probing.search import code
from devtypes._source.syntax import Definition, last_name

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Slot:
    name: str
    """That of `*args` has its star."""
    is_required: bool
    is_positional: bool
    default: Any = None
    hint: Any = None
    function: Any = None
    owner: type = object


def call_method(kind: type) -> str | None:
    """The method that says what a module takes."""
    for name in ("forward", "__call__"):
        if getattr(kind, name) is not getattr(nn.Module, name):
            return name
    return None


def takes_any_keyword(kind: type) -> bool:
    node = code.node_of(next(vars(each).get("__init__") for each in kind.__mro__ if "__init__" in vars(each)))
    return node is not None and node.args.kwarg is not None


def slots_of(kind: type, method: str) -> list[Slot]:
    chain = [each for each in kind.__mro__ if method in vars(each) and each not in (nn.Module, object)]
    return _slots([(each, getattr(each, method)) for each in chain], method)


def _slots(chain: list[tuple[type, Any]], method: str) -> list[Slot]:
    if not chain:
        return []
    owner, function = chain[0]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    is_bound = isinstance(vars(owner)[method], staticmethod | classmethod)
    parameters = parameters[1:] if parameters and not is_bound and parameters[0].kind not in _VARIADIC else parameters
    slots = [_slot(each, function, owner) for each in parameters if each.kind not in _VARIADIC]
    rest, keywords = (next((each.name for each in parameters if each.kind is kind), None) for kind in _VARIADIC)
    node = code.node_of(function)
    if keywords and node:
        slots += (Slot(*each, False, None, None, function, owner) for each in _keys(node, keywords))
    passed = _passed_up(node, method) if rest or keywords else None
    if passed is not None or (node is None and (rest or keywords)):
        taken, named = passed or (0, set())
        known = named | {each.name for each in slots}
        for each in _slots(chain[1:], method)[taken:]:
            if each.name not in known and (keywords or each.is_positional):
                is_positional = each.is_positional and (not keywords or each.name.startswith("*"))
                slots.append(replace(each, is_positional=is_positional))
    elif rest:
        is_needed = method != "__init__" and not any(each.is_positional for each in slots)
        slots.append(Slot(f"*{rest}", is_needed, True, (), None, function, owner))
    return list({each.name: each for each in reversed(slots)}.values())[::-1]


def _slot(parameter: Parameter, function: Any, owner: type) -> Slot:
    hint = None if parameter.annotation is Parameter.empty else parameter.annotation
    if isinstance(hint, str):
        with suppress(Exception):
            hint = eval(hint, inspect.unwrap(function).__globals__)
    is_required = parameter.default is Parameter.empty
    is_positional = is_required and parameter.kind is not Parameter.KEYWORD_ONLY
    default = None if is_required else parameter.default
    return Slot(parameter.name, is_required, is_positional, default, hint, function, owner)


def _keys(function: Definition, keywords: str) -> Iterator[tuple[str, bool]]:
    """The keys that it reads from `**keywords`, and whether each must be there."""
    for node in ast.walk(function):
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(str(key)), ast.Load()) if name == keywords:
                yield key, f"{key!r} in {keywords}" not in ast.unparse(function)
            case ast.Call(ast.Attribute(ast.Name(name), "get" | "pop" as how), [ast.Constant(str(key)), *rest]):
                if name == keywords:
                    yield key, how == "pop" and not rest


def _passed_up(function: Definition | None, method: str) -> tuple[int, set[str]] | None:
    """If it hands its spare arguments to its base class: how many others it passes by position, and which by name."""
    for call in ast.walk(function) if function else ():
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == method:
            is_super = isinstance(call.func.value, ast.Call) and last_name(call.func.value.func) == "super"
            plain = [each for each in call.args if not isinstance(each, ast.Starred)]
            is_spread = len(plain) < len(call.args) or any(each.arg is None for each in call.keywords)
            if is_spread and (is_super or method == "__init__"):
                return max(len(plain) - (not is_super), 0), {each.arg for each in call.keywords if each.arg}
    return None
