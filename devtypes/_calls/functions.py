"""Wraps one function so that each of its calls is checked."""

import inspect
import os
import types
from dataclasses import dataclass, replace
from typing import Any

from devtypes._calls.call_check import CallCheck
from devtypes._calls.overloads import check_overloads
from devtypes._calls.wrapper import make_wrapper
from devtypes._core.errors import AnnotationError
from devtypes._core.tags import DeviceTag
from devtypes._frameworks.torch_internals import declare_tensor_hint
from devtypes._hints import shapes
from devtypes._hints.contract import Definition
from devtypes._hints.kinds import ArrayKind
from devtypes._hints.reader import possibly_tagged_fields
from devtypes._hints.written import annotations_of

_MARK = "__devtypes_wrapper__"


@dataclass(frozen=True)
class Options:
    """Holds the settings with which `@devchecked` or the import hook wraps a function, such as `devices_only`."""

    guard: DeviceTag | None = None
    demand_guard: bool = True
    """Whether a guard whose variable the function lacks is an error. A class's is for the methods that have it."""
    lenient: bool = False
    """Whether an annotation that does not resolve is a warning instead of an error."""
    has_locals: bool = False
    """Whether the body has been rewritten to check its annotated locals, for which it needs the call's bindings."""
    owner: type | None = None
    """The class that is being decorated as a whole. Its body has ended, so its names are not on the stack."""
    devices_only: bool = False
    adds_checks: bool = False
    """Whether the class adds checks that the function's own annotations lack, so that it must be wrapped anew."""
    checks_fields: bool = False
    """Whether it is a constructor, after which the tagged fields of its class are checked."""


def wants_devices_only(only: object) -> bool:
    """Validate the `only` argument, and return whether it asks for devices alone to be checked."""
    if only not in (None, "devices"):
        raise AnnotationError(f'only takes "devices" or None, not {only!r}')
    return only is not None


def is_disabled() -> bool:
    return os.environ.get("DEVTYPES_DISABLE", "").strip().lower() not in ("", "0", "false", "no", "off")


def check_function(function: Any, options: Options, definition: Definition | None = None) -> Any:
    """Return a wrapper that checks each call of a function, or the function itself if there is nothing to do."""
    if is_wrapper(function):
        if (merged := _merge_options(vars(function)[_MARK][1], options)) is None:
            return function
        function, options = function.__wrapped__, merged
    enforce = not is_disabled() and not getattr(function, "__no_type_check__", False)
    annotations = annotations_of(inspect.unwrap(function))
    if enforce and definition is None:
        function = check_overloads(function, options.devices_only)
    has_checks = annotations or options.has_locals or options.adds_checks or definition
    if options.guard is None and not (enforce and has_checks):
        return function

    definition = definition or Definition.of(function)
    if options.owner is not None:
        _set_owner(definition, options.owner, options.checks_fields)
    definition.lenient = options.lenient or options.devices_only or not enforce
    definition.devices_only = options.devices_only
    check = CallCheck(definition, options.guard, options.demand_guard, enforce)
    wrapper = make_wrapper(function, check, inline=not options.has_locals)
    vars(wrapper)[_MARK] = (wrapper, options)
    if not isinstance(function, types.FunctionType):
        _copy_methods(function, wrapper)
    for hint in annotations.values():
        if shapes.is_array_hint(hint) and isinstance(hint.array_type, ArrayKind) and hint.array_type.torch_only:
            declare_tensor_hint(hint)
    return wrapper


def _set_owner(definition: Definition, owner: type, checks_fields: bool) -> None:
    """Make `definition` a method of `owner`, which sees that class's names and may also check its fields."""
    definition.owner = owner
    if checks_fields:
        fields = possibly_tagged_fields(owner, definition.scope)
        definition.overrides = {f"self.{name}": field for name, field in fields.items()}
        definition.late_fields = tuple(definition.overrides)
    definition.scope.classes += [vars(owner), {owner.__name__: owner}]


def _merge_options(earlier: Options, options: Options) -> Options | None:
    """Return the options for wrapping an already checked function again, or None if its wrapper will do."""
    # A function's own decorator overrules its class's, and either overrules the import hook.
    overrules = not options.lenient and (earlier.lenient or options.owner is None)
    devices_only = (options if overrules else earlier).devices_only
    if options.guard is None or (not options.demand_guard and earlier.guard):
        if devices_only == earlier.devices_only and not options.adds_checks:
            return None
        options = replace(options, guard=earlier.guard, demand_guard=earlier.demand_guard)
    return replace(
        options,
        has_locals=earlier.has_locals,
        checks_fields=options.checks_fields or earlier.checks_fields,
        devices_only=devices_only,
    )


def _copy_methods(function: Any, wrapper: types.FunctionType) -> None:
    """Copy a callable object's public methods, such as `cache_clear` of `functools.cache` or `lower` of `jax.jit`."""
    for name in dir(type(function)):
        if not name.startswith("_") and callable(getattr(type(function), name, None)):
            vars(wrapper)[name] = getattr(function, name)


def is_wrapper(function: object) -> bool:
    # `functools.wraps` copies the mark to other decorators' wrappers, so it has to name its owner.
    return getattr(function, "__dict__", {}).get(_MARK, (None,))[0] is function
